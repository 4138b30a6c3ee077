//! What must differ from board to board. Boards with one machine-id derive the same MAC address and DHCP lease, and a
//! host key in an image is a private key that everyone with the image has.

use super::tree::{Node, Tree};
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

/// The paths of the machine-ids and private host keys in a filesystem.
pub fn find(tree: &Tree) -> Result<Vec<(BakedIn, String)>> {
    let mut found = Vec::new();
    for path in [MACHINE_ID, DBUS_COPY] {
        let is_alias =
            path == DBUS_COPY && tree.entry(path) != tree.find(path) && tree.find(path) == tree.find(MACHINE_ID);
        let id = tree.content(path).map(|content| content.bytes()).transpose()?.unwrap_or_default();
        if !is_alias && !matches!(id.trim_ascii(), b"" | b"uninitialized") {
            found.push((BakedIn::MachineId, path.to_owned()));
        }
    }
    for visit in tree.walk() {
        let is_key = visit.name.starts_with("ssh_host_") && visit.name.ends_with("_key")
            || visit.name.starts_with("dropbear_") && visit.name.ends_with("_host_key");
        if is_key && tree.content(&visit.path).is_some_and(|content| content.size > 0) {
            found.push((BakedIn::SshHostKeys, visit.path));
        }
    }
    Ok(found)
}

/// Removes the identity that is not `allowed`, and has the board make its own when it starts.
pub fn reset(tree: &mut Tree, allowed: &[BakedIn], ctx: &TaskContext) -> Result<()> {
    for (kind, path) in find(tree)?.into_iter().filter(|(kind, _)| !allowed.contains(kind)) {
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
    let has = |path: &str| tree.find(path).is_some();
    let (link, target) = if has("/lib/systemd/systemd") || has("/usr/lib/systemd/systemd") {
        let unit = "/etc/systemd/system/boardrig-first-boot.service";
        tree.put(unit, Node::file(UNIT, 0o644))?;
        ("/etc/systemd/system/multi-user.target.wants/boardrig-first-boot.service", unit)
    } else if has("/etc/rcS.d") {
        ("/etc/rcS.d/S99boardrig-first-boot", SCRIPT)
    } else if has("/etc/init.d/rcS") {
        ("/etc/init.d/S25boardrig-first-boot", SCRIPT)
    } else {
        if !tree.text("/etc/inittab")?.is_some_and(|inittab| inittab.contains(SCRIPT)) {
            ctx.warn(format!("the image has no init system that boardrig knows; have it run {SCRIPT} at boot"));
        }
        return Ok(());
    };
    tree.put(link, Node::link(target)).map(drop)
}
