//! Decides whether a disk may be overwritten, from what `/sys` and `/proc` say of it.
//!
//! A disk that is in use or unknown is always refused, and one that does not look like a card is refused without
//! `--any-disk`. Each error's message is the rest of a sentence that `Target` starts with the disk's name.

use super::card::Destination;
use boardrig_core::{Error, Result};
use boardrig_recipe::{SECTOR, exact_size};
use std::path::{Path, PathBuf};

/// A larger disk on USB is far more often a backup drive than a card.
const MAX_CARD_SIZE: u64 = 260_000_000_000;
const OVERRIDE: &str = "check the name with `lsblk`; if this is the right disk, add `--any-disk`";

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).trim().to_owned()
}

fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn sys_folder(root: &Path, device: u64) -> Option<PathBuf> {
    let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    root.join("sys/dev/block").join(number).canonicalize().ok()
}

/// The card's CID, and the serial number of the nearest device that has one, which may be a USB reader.
pub fn serials(root: &Path, device: u64) -> Destination {
    let Some(disk) = sys_folder(root, device) else { return Destination::default() };
    // A USB host controller gives its bus address as a serial number.
    let devices = disk.ancestors().take_while(|folder| folder.starts_with(root) && !name(folder).starts_with("usb"));
    Destination {
        cid: Some(text(disk.join("device/cid"))).filter(|cid| !cid.is_empty()),
        serial: devices.map(|folder| text(folder.join("serial"))).find(|serial| !serial.is_empty()),
        ..Destination::default()
    }
}

/// Checks the disk with this device number, and returns its model. `root` is the folder with `sys`, `proc` and `dev`.
pub fn check_disk(root: &Path, device: u64, any_disk: bool) -> Result<String> {
    let Some(disk) = sys_folder(root, device) else {
        let error = Error::usage("is unknown to /sys, so it may be in use");
        return Err(error.help("flash from a system that has /sys mounted"));
    };
    if disk.join("partition").exists() {
        let error = Error::usage(format!("is a partition of /dev/{}", disk.parent().map(name).unwrap_or_default()));
        return Err(error.help("an image has its own partitions: name the whole card"));
    }
    check_unused(root, &disk)?;
    if text(disk.join("ro")) == "1" {
        return Err(Error::usage("is read-only").help("check the card's lock switch"));
    }
    let size = text(disk.join("size")).parse::<u64>().unwrap_or(0).saturating_mul(SECTOR);
    let is_sd = text(disk.join("device/type")) == "SD";
    let buses = disk.strip_prefix(root).unwrap_or(&disk);
    let is_on_usb = buses.iter().any(|part| part.to_string_lossy().starts_with("usb"));
    let is_removable = is_sd || is_on_usb || text(disk.join("removable")) == "1" || disk.join("loop").exists();
    let model = ["device/vendor", "device/model", "device/name", "loop/backing_file"].map(|file| text(disk.join(file)));
    let model = Some(model.join(" ").trim().to_owned()).filter(|model| !model.is_empty()).unwrap_or(name(&disk));
    if !any_disk && !is_removable {
        return Err(Error::usage(format!("is a fixed disk of this system ({model})")).help(OVERRIDE));
    }
    if !any_disk && size > MAX_CARD_SIZE && !is_sd {
        return Err(Error::usage(format!("({model}) has {}, too much for a card", exact_size(size))).help(OVERRIDE));
    }
    Ok(model)
}

/// Checks a file that stands in for a card, and describes it. `path` has no links in it.
pub fn check_file(root: &Path, path: &Path) -> Result<String> {
    if path.starts_with(root.join("dev")) && !path.starts_with(root.join("dev/shm")) {
        let help = "a write to a missing device left it there: remove it, and insert the card again";
        return Err(Error::usage("is a plain file, not a device").help(help));
    }
    for disk in children(root.join("sys/block")) {
        if Path::new(&text(disk.join("loop/backing_file"))) == path {
            check_unused(root, &disk)?;
        }
    }
    Ok("a file".to_owned())
}

fn check_unused(root: &Path, disk: &Path) -> Result<()> {
    let mounts = text(root.join("proc/self/mountinfo"));
    let swaps = text(root.join("proc/swaps"));
    let partitions = children(disk).into_iter().filter(|child| child.join("partition").exists());
    for part in partitions.chain([disk.to_owned()]) {
        let number = text(part.join("dev"));
        let node = format!("/dev/{}", name(&part));
        for fields in mounts.lines().map(|line| Vec::from_iter(line.split(' '))) {
            // btrfs shows a device number of its own, so the source counts too.
            if fields.len() > 4 && (fields[2] == number || fields[5..].contains(&node.as_str())) {
                let why = format!("is in use: {node} is mounted on {}", fields[4].replace("\\040", " "));
                return Err(Error::usage(why).help("if this is the right disk, unmount it first"));
            }
        }
        if swaps.lines().any(|line| line.split_whitespace().next() == Some(&node)) {
            let error = Error::usage(format!("is in use: {node} is swap space"));
            return Err(error.help("if this is the right disk, run `swapoff` first"));
        }
        if let Some(holder) = children(part.join("holders")).first() {
            let error = Error::usage(format!("is in use: {node} is part of {}", name(holder)));
            return Err(error.help("if this is the right disk, close that volume or array first"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine with one disk `sdb`, numbered 8:16, below `bus`, and with these further files.
    fn judge(
        bus: &str,
        sectors: u64,
        files: &[(&str, &str)],
        device: (u32, u32),
        any_disk: bool,
    ) -> Result<String, String> {
        let root = tempfile::tempdir().unwrap();
        let disk = format!("sys/devices/{bus}/block/sdb");
        let size = sectors.to_string();
        let usual = [
            ("@/dev", "8:16"),
            ("@/size", &size),
            ("@/device/model", "Reader"),
            ("@/sdb1/partition", "1"),
            ("@/sdb1/dev", "8:17"),
        ];
        for (path, content) in usual.iter().chain(files) {
            let path = root.path().join(path.replace('@', &disk));
            boardrig_core::fs::write_atomic(&path, content).unwrap();
        }
        std::fs::create_dir_all(root.path().join("sys/dev/block")).unwrap();
        for (number, below) in [("8:16", ""), ("8:17", "/sdb1")] {
            std::os::unix::fs::symlink(
                root.path().join(format!("{disk}{below}")),
                root.path().join("sys/dev/block").join(number),
            )
            .unwrap();
        }
        let device = rustix::fs::makedev(device.0, device.1);
        check_disk(root.path(), device, any_disk).map_err(|error| error.message)
    }

    const CARD: u64 = 31_116_288;

    #[test]
    fn only_what_looks_like_a_card_is_admitted_unasked() {
        assert_eq!(judge("usb1/1-1", CARD, &[], (8, 16), false).unwrap(), "Reader");
        assert!(judge("mmc0", CARD, &[("@/device/type", "SD")], (8, 16), false).is_ok());
        assert!(judge("mmc0", CARD, &[("@/device/type", "MMC")], (8, 16), false).unwrap_err().contains("fixed disk"));
        assert!(judge("ata1", CARD, &[], (8, 16), false).unwrap_err().contains("fixed disk"));
        assert!(judge("usb1/1-1", 23_437_770_752, &[], (8, 16), false).unwrap_err().contains("12000138625024 bytes"));
        assert!(judge("usb1/1-1", 23_437_770_752, &[], (8, 16), true).is_ok());
    }

    #[test]
    fn no_option_admits_a_disk_that_is_in_use_or_unknown() {
        let refusal = |files: &[(&str, &str)], device| judge("usb1/1-1", CARD, files, device, true).unwrap_err();
        let mounted = [("proc/self/mountinfo", "36 25 8:17 / /media/my\\040card rw - vfat /dev/disk/by-label/A rw")];
        assert!(refusal(&mounted, (8, 16)).ends_with("/dev/sdb1 is mounted on /media/my card"));
        assert!(
            refusal(&[("proc/self/mountinfo", "36 25 0:31 / / rw - btrfs /dev/sdb1 rw")], (8, 16))
                .ends_with("mounted on /")
        );
        assert!(refusal(&[("proc/swaps", "Filename Type\n/dev/sdb1 partition")], (8, 16)).contains("swap"));
        assert!(refusal(&[("@/sdb1/holders/dm-0", "")], (8, 16)).contains("part of dm-0"));
        assert!(refusal(&[("@/ro", "1")], (8, 16)).contains("read-only"));
        assert!(refusal(&[], (8, 17)).contains("partition of /dev/sdb"));
        assert!(refusal(&[], (8, 32)).contains("unknown"));
    }

    #[test]
    fn the_serial_is_that_of_the_nearest_device() {
        let root = tempfile::tempdir().unwrap();
        let disk = root.path().join("sys/devices/usb1/1-1/host0/block/sdb");
        boardrig_core::fs::write_atomic(&disk.join("device/cid"), "035344\n").unwrap();
        std::fs::write(root.path().join("sys/devices/usb1/serial"), "0000:00:14.0").unwrap();
        std::fs::create_dir_all(root.path().join("sys/dev/block")).unwrap();
        std::os::unix::fs::symlink(&disk, root.path().join("sys/dev/block/8:16")).unwrap();
        assert_eq!(serials(root.path(), rustix::fs::makedev(8, 16)).serial, None);
        std::fs::write(root.path().join("sys/devices/usb1/1-1/serial"), "R123\n").unwrap();
        let found = serials(root.path(), rustix::fs::makedev(8, 16));
        assert_eq!((found.cid.as_deref(), found.serial.as_deref()), (Some("035344"), Some("R123")));
    }

    #[test]
    fn a_file_left_in_dev_is_not_a_card() {
        let root = Path::new("/nowhere");
        assert!(check_file(root, Path::new("/nowhere/dev/sdb")).is_err());
        assert!(check_file(root, Path::new("/nowhere/dev/shm/card")).is_ok());
    }
}
