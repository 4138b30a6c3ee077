//! The machine-id and SSH host keys, which must differ from board to board.
//!
//! Boards with one machine-id derive the same MAC address and DHCP lease, and everyone with the image has its private
//! host key. `find` looks for both; `reset` removes them and installs `first-boot.sh`, which makes new ones.

use super::tree::{Node, ROOT, Tree};
use boardrig_core::{Result, TaskContext};
use boardrig_recipe::BakedIn;

const MACHINE_ID: &str = "/etc/machine-id";
/// systemd fills an empty machine-id from this copy.
const DBUS_COPY: &str = "/var/lib/dbus/machine-id";
const SCRIPT: &str = "/usr/sbin/boardrig-first-boot";
const UNIT: &str = "[Unit]
Description=Make this board's machine-id and SSH host keys
After=local-fs.target
Before=ssh.service sshd.service dropbear.service

[Service]
Type=oneshot
ExecStart=/usr/sbin/boardrig-first-boot

[Install]
WantedBy=multi-user.target
";

/// The paths of the machine-ids and private host keys in a filesystem, except the `allowed` kinds.
pub fn find(tree: &Tree, allowed: &[BakedIn]) -> Result<Vec<(BakedIn, String)>> {
    let mut found = Vec::new();
    for path in [MACHINE_ID, DBUS_COPY] {
        let is_alias =
            path == DBUS_COPY && tree.entry(path) != tree.find(path) && tree.find(path) == tree.find(MACHINE_ID);
        if !is_alias && !matches!(tree.bytes_or_empty(path)?.trim_ascii(), b"" | b"uninitialized") {
            found.push((BakedIn::MachineId, path.to_owned()));
        }
    }
    for visit in tree.walk(ROOT) {
        let is_key = visit.name.starts_with("ssh_host_") && visit.name.ends_with("_key")
            || visit.name.starts_with("dropbear_") && visit.name.ends_with("_host_key");
        if is_key && tree.content(&visit.path).is_some_and(|content| content.size > 0) {
            found.push((BakedIn::SshHostKeys, visit.path));
        }
    }
    found.retain(|(kind, _)| !allowed.contains(kind));
    Ok(found)
}

/// Removes the identity that is not `allowed`, and has the board make its own when it starts.
pub fn reset(tree: &mut Tree, allowed: &[BakedIn], ctx: &TaskContext) -> Result<()> {
    for (kind, path) in find(tree, allowed)? {
        // Emptied first, in case the path is a link to the real file.
        tree.write(&path, "", 0o444)?;
        if kind == BakedIn::SshHostKeys {
            tree.remove(&path);
            tree.remove(&format!("{path}.pub"));
        } else if path == DBUS_COPY {
            tree.put(DBUS_COPY, Node::link(MACHINE_ID))?;
        }
    }
    if tree.entry(MACHINE_ID).is_none() {
        tree.put(MACHINE_ID, Node::file("", 0o444))?;
    }
    tree.put(SCRIPT, Node::file(include_str!("first-boot.sh"), 0o755))?;
    if tree.find("/lib/systemd/systemd").or(tree.find("/usr/lib/systemd/systemd")).is_some() {
        let unit = "/etc/systemd/system/boardrig-first-boot.service";
        tree.put(unit, Node::file(UNIT, 0o644))?;
        tree.put("/etc/systemd/system/multi-user.target.wants/boardrig-first-boot.service", Node::link(unit))?;
    } else if tree.find("/etc/rcS.d").is_some() {
        tree.put("/etc/rcS.d/S99boardrig-first-boot", Node::link(SCRIPT))?;
    } else if tree.find("/etc/init.d/rcS").is_some() {
        tree.put("/etc/init.d/S25boardrig-first-boot", Node::link(SCRIPT))?;
    } else if !tree.text_or_empty("/etc/inittab")?.contains(SCRIPT) {
        ctx.warn(format!("the image has no init system that boardrig knows; have it run {SCRIPT} at boot"));
    }
    Ok(())
}
