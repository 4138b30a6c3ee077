//! Removes a board's identity from an image, and installs `first-boot.sh`, which makes a new one when the board starts.

use super::find::{Finding, HostKeys};
use crate::layout::Part;
use crate::tree::{Node, Tree};
use boardrig_core::{Result, TaskContext};
use boardrig_recipe::BakedIn;

const MACHINE_ID: &str = "/etc/machine-id";
/// systemd fills an empty machine-id from this copy.
const DBUS_COPY: &str = "/var/lib/dbus/machine-id";
const SCRIPT: &str = "/usr/sbin/boardrig-first-boot";
/// The host keys that the configuration names, for the script.
const KEY_LIST: &str = "/etc/boardrig/host-keys";
const UNIT: &str = "[Unit]
Description=Make this board's machine-id and SSH host keys
After=local-fs.target
Before=ssh.service sshd.service dropbear.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/sbin/boardrig-first-boot

[Install]
WantedBy=multi-user.target
";

/// Removes one file, and what goes with it.
pub fn remove(finding: &Finding, tree: &mut Tree) -> Result<()> {
    let path = &finding.path;
    // Emptied first, for its other names. A machine-id stays so, since systemd mounts over it on a read-only root.
    tree.write(path, "", 0o444)?;
    if path == DBUS_COPY {
        tree.put(DBUS_COPY, Node::link(MACHINE_ID))?;
    } else if tree.find(path) != tree.find(MACHINE_ID) {
        tree.remove(path);
    }
    if finding.kind == BakedIn::SshHostKeys {
        tree.remove(&format!("{path}.pub"));
    } else if path.ends_with("/ssl-cert-snakeoil.key") {
        for certificate in tree.matching("/etc/ssl/certs/*")? {
            // The link to it is named after its hash.
            if tree
                .real_path(&certificate)
                .is_some_and(|real| real != certificate && real.ends_with("/ssl-cert-snakeoil.pem"))
            {
                tree.remove(&certificate);
            }
        }
        tree.remove("/etc/ssl/certs/ssl-cert-snakeoil.pem");
    }
    Ok(())
}

/// Has a root filesystem's init run the script. `keys` are those that its configuration named.
pub fn install(root: &mut Part, keys: &HostKeys, ctx: &TaskContext) -> Result<()> {
    root.rewrite = true;
    let kind = root.volume.as_ref().map_or("", |volume| volume.kind());
    if matches!(kind, "squashfs" | "erofs") {
        ctx.info(format!(
            "partition `{}` is {kind}: a board can make its keys only where it mounts something writable",
            root.name
        ));
    }
    let tree = root.tree();
    if tree.entry(MACHINE_ID).is_none() {
        tree.put(MACHINE_ID, Node::file("", 0o444))?;
    }
    let openssh = keys.openssh.iter().map(|path| format!("openssh {path}\n"));
    let list = String::from_iter(openssh.chain(keys.dropbear.iter().map(|path| format!("dropbear {path}\n"))));
    if !list.is_empty() {
        tree.put(KEY_LIST, Node::file(list, 0o644))?;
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
