//! Whether a disk may be overwritten, judged from `/sys` and `/proc`. A disk that cannot be judged is refused.

use boardrig_recipe::{SECTOR, exact_size};
use std::path::{Path, PathBuf};

/// A larger disk on USB is far more often a backup drive than a card.
const LARGEST_CARD: u64 = 260_000_000_000;
const OVERRIDE: &str = "check the name with `lsblk`; if this is the right disk, add `--any-disk`";

/// The rest of a sentence about the target, and what to do.
pub type Refusal = (String, &'static str);

pub struct Machine {
    root: PathBuf,
}

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).trim().to_owned()
}

fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Machine {
    pub fn at(root: &Path) -> Machine {
        Machine { root: root.to_owned() }
    }

    /// Returns a description of the disk with this device number.
    pub fn admit_disk(&self, device: u64, any_disk: bool) -> Result<String, Refusal> {
        let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        let Ok(disk) = self.root.join("sys/dev/block").join(number).canonicalize() else {
            return Err((
                "is unknown to /sys, so it may be in use".to_owned(),
                "flash from a system that has /sys mounted",
            ));
        };
        if disk.join("partition").exists() {
            let whole = disk.parent().map(name).unwrap_or_default();
            return Err((
                format!("is a partition of /dev/{whole}"),
                "an image has its own partitions: name the whole card",
            ));
        }
        self.refuse_use(&disk)?;
        if text(disk.join("ro")) == "1" {
            return Err(("is read-only".to_owned(), "check the card's lock switch"));
        }
        let size = text(disk.join("size")).parse::<u64>().unwrap_or(0).saturating_mul(SECTOR);
        let is_sd = text(disk.join("device/type")) == "SD";
        let is_on_usb =
            disk.strip_prefix(&self.root).unwrap_or(&disk).iter().any(|part| part.to_string_lossy().starts_with("usb"));
        let is_removable = is_sd || is_on_usb || text(disk.join("removable")) == "1" || disk.join("loop").exists();
        let model =
            ["device/vendor", "device/model", "device/name", "loop/backing_file"].map(|file| text(disk.join(file)));
        let model = Some(model.join(" ").trim().to_owned()).filter(|model| !model.is_empty()).unwrap_or(name(&disk));
        match (is_removable, size > LARGEST_CARD && !is_sd) {
            (false, _) if !any_disk => Err((format!("is a fixed disk of this system ({model})"), OVERRIDE)),
            (_, true) if !any_disk => {
                Err((format!("({model}) has {}, too much for a card", exact_size(size)), OVERRIDE))
            }
            _ => Ok(model),
        }
    }

    /// `path` has no links in it.
    pub fn admit_file(&self, path: &Path) -> Result<String, Refusal> {
        if path.starts_with(self.root.join("dev")) && !path.starts_with(self.root.join("dev/shm")) {
            let help = "a write to a missing device left it there: remove it, and insert the card again";
            return Err(("is a plain file, not a device".to_owned(), help));
        }
        let backed = |disk: &PathBuf| Path::new(&text(disk.join("loop/backing_file"))) == path;
        children(self.root.join("sys/block")).into_iter().filter(backed).try_for_each(|disk| self.refuse_use(&disk))?;
        Ok("a file".to_owned())
    }

    fn refuse_use(&self, disk: &Path) -> Result<(), Refusal> {
        let (mounts, swaps) = (text(self.root.join("proc/self/mountinfo")), text(self.root.join("proc/swaps")));
        let partitions = children(disk).into_iter().filter(|child| child.join("partition").exists());
        for part in partitions.chain([disk.to_owned()]) {
            let (number, node) = (text(part.join("dev")), format!("/dev/{}", name(&part)));
            for fields in
                mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>()).filter(|fields| fields.len() > 4)
            {
                // btrfs shows a device number of its own, so the source counts too.
                if fields[2] == number || fields[5..].contains(&node.as_str()) {
                    let why = format!("is in use: {node} is mounted on {}", fields[4].replace("\\040", " "));
                    return Err((why, "if this is the right disk, unmount it first"));
                }
            }
            if swaps.lines().any(|line| line.split_whitespace().next() == Some(&node)) {
                return Err((
                    format!("is in use: {node} is swap space"),
                    "if this is the right disk, run `swapoff` first",
                ));
            }
            if let Some(holder) = children(part.join("holders")).first() {
                let why = format!("is in use: {node} is part of {}", name(holder));
                return Err((why, "if this is the right disk, close that volume or array first"));
            }
        }
        Ok(())
    }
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
        let (disk, size) = (format!("sys/devices/{bus}/block/sdb"), sectors.to_string());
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
        Machine::at(root.path()).admit_disk(rustix::fs::makedev(device.0, device.1), any_disk).map_err(|(why, _)| why)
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
    fn a_file_left_in_dev_is_not_a_card() {
        let machine = Machine::at(Path::new("/nowhere"));
        assert!(machine.admit_file(Path::new("/nowhere/dev/sdb")).is_err());
        assert!(machine.admit_file(Path::new("/nowhere/dev/shm/card")).is_ok());
    }
}
