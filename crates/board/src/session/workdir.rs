//! Where boardrig's folder is on a board, and what kind of file system holds it.
//!
//! Without `workdir`, it is the first of a few usual places that is on the board's own storage. `/var/tmp` alone will not
//! do: on Yocto and Buildroot it is RAM, and Android has none. `sh/workdir.sh` looks, and this file chooses.

use boardrig_core::text::shell_word;
use std::path::Path;

const SCRIPT: &str = include_str!("sh/workdir.sh");
/// The first choice, and the one that stands if no folder will do.
pub const FIRST_CHOICE: &str = "/var/tmp/boardrig";

const RAM_TYPES: [&str; 4] = ["tmpfs", "ramfs", "rootfs", "devtmpfs"];
const RAM_DEVICES: [&str; 3] = ["/dev/ram", "/dev/zram", "/dev/block/zram"];
/// Other boards may see the same folder there.
const NETWORK_TYPES: [&str; 7] = ["nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "fuse.sshfs"];

/// boardrig's folder on a board.
#[derive(Debug, PartialEq)]
pub struct Workdir {
    pub path: String,
    /// Whether the recipe names it.
    pub is_stated: bool,
    pub is_in_ram: bool,
}

/// A folder that `sh/workdir.sh` has described.
struct Candidate<'a> {
    path: &'a str,
    is_usable: bool,
    is_in_ram: bool,
    is_on_network: bool,
}

/// A line of `/proc/mounts`.
#[derive(Default)]
struct Mount<'a> {
    device: &'a str,
    point: String,
    kind: &'a str,
    options: Vec<&'a str>,
}

impl Workdir {
    /// The script whose output `choose` reads. `home` is that of the account that logged in.
    pub fn question(stated: Option<&str>, home: &str) -> String {
        let describe = match stated {
            Some(path) => format!("describe {}", shell_word(path)),
            None => format!("describe_defaults {}", shell_word(home)),
        };
        format!("{SCRIPT}{describe}\nlist_mounts")
    }

    /// The stated folder, or else the best of those in the answer. A claim finds out if it cannot be used.
    pub fn choose(stated: Option<&str>, answer: &str) -> Workdir {
        let candidates = candidates(answer);
        if let Some(path) = stated {
            let is_in_ram = candidates.first().is_some_and(|folder| folder.is_in_ram);
            return Workdir { path: path.to_owned(), is_stated: true, is_in_ram };
        }
        // A root file system on the network is one board's own, but a home folder there is often not.
        let usable = candidates.iter().filter(|one| one.is_usable && (!one.is_on_network || one.path == FIRST_CHOICE));
        match usable.min_by_key(|folder| folder.is_in_ram) {
            Some(best) => Workdir { path: best.path.to_owned(), is_stated: false, is_in_ram: best.is_in_ram },
            None => Workdir { path: FIRST_CHOICE.to_owned(), is_stated: false, is_in_ram: false },
        }
    }

    /// For a folder in RAM, a sentence that says so, what it costs and what to do.
    pub fn note(&self) -> Option<String> {
        if !self.is_in_ram {
            return None;
        }
        let remedy = if self.is_stated {
            "change the board's `workdir` to a folder on storage"
        } else {
            "if the board has writable storage, name a folder there as its `workdir`"
        };
        Some(format!(
            "the work folder {} is in RAM, so inputs take memory from the benchmark, and a restart loses them and the \
             record of what to undo; {remedy}",
            self.path
        ))
    }
}

fn candidates(answer: &str) -> Vec<Candidate<'_>> {
    let (folders, mounts) = answer.split_once("\n\n").unwrap_or((answer, ""));
    let mounts: Vec<Mount> = mounts.lines().filter_map(Mount::parse).collect();
    let unknown = Mount::default();
    let lines: Vec<&str> = folders.lines().collect();
    let mut candidates = Vec::new();
    for &[path, access, real] in lines.as_chunks::<3>().0 {
        let mount = mount_of(real, &mounts).unwrap_or(&unknown);
        // An overlay's writes go to its upper folder.
        let upper = mount.options.iter().find_map(|option| option.strip_prefix("upperdir="));
        let written = upper.and_then(|upper| mount_of(upper, &mounts)).unwrap_or(mount);
        candidates.push(Candidate {
            path,
            is_usable: access == "writable" && !mount.options.iter().any(|option| ["ro", "noexec"].contains(option)),
            is_in_ram: written.is_ram(),
            is_on_network: NETWORK_TYPES.contains(&written.kind),
        });
    }
    candidates
}

/// Of several mounts at one point, the last hides the others.
fn mount_of<'a>(path: &str, mounts: &'a [Mount<'a>]) -> Option<&'a Mount<'a>> {
    mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.point)).max_by_key(|mount| mount.point.len())
}

impl Mount<'_> {
    fn parse(line: &str) -> Option<Mount<'_>> {
        let [device, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let point = point.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\134", r"\");
        Some(Mount { device, point, kind, options: options.split(',').collect() })
    }

    fn is_ram(&self) -> bool {
        RAM_TYPES.contains(&self.kind) || RAM_DEVICES.iter().any(|start| self.device.starts_with(start))
    }
}

/// The free KiB in the output of `df -Pk FOLDER`. Some root file systems have no size to report.
pub fn free_kib(df: &str) -> Option<u64> {
    // Names may hold blanks, so the columns are counted back from the percentage.
    let columns: Vec<&str> = df.lines().skip(1).flat_map(str::split_whitespace).collect();
    let percentage = columns.iter().position(|word| word.ends_with('%'))?;
    let [.., size, _used, free] = columns[..percentage] else { return None };
    if size.parse::<u64>().ok()? == 0 { None } else { free.parse().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLDERS: &str =
        "/var/tmp/boardrig\nwritable\n/var/volatile/tmp\n/home/a b/.boardrig-work\nwritable\n/home/a b\n";
    const YOCTO: &str = "rootfs / rootfs rw 0 0\n/dev/root / ext4 rw 0 0\ntmpfs /var/volatile tmpfs rw 0 0\n";

    #[test]
    fn a_home_folder_is_chosen_over_ram_only_on_storage_of_the_boards_own_that_runs_programs() {
        for (more, is_chosen) in [
            ("", true),
            ("tmpfs /home/a tmpfs rw 0 0", true),
            ("/dev/sda2 /data ext4 rw 0 0\noverlay /home overlay rw,upperdir=/data/up 0 0", true),
            (r"tmpfs /home/a\040b tmpfs rw 0 0", false),
            ("/dev/zram1 /home ext4 rw 0 0", false),
            ("overlay /home overlay rw,lowerdir=/home,upperdir=/var/volatile/up 0 0", false),
            ("/dev/sda2 /home ext4 rw,noexec 0 0", false),
            ("/dev/root / squashfs ro 0 0", false),
            ("server:/home /home nfs4 rw 0 0", false),
        ] {
            let chosen = Workdir::choose(None, &format!("{FOLDERS}\n{YOCTO}{more}\n"));
            let expected = if is_chosen { "/home/a b/.boardrig-work" } else { FIRST_CHOICE };
            assert_eq!((chosen.path.as_str(), chosen.is_in_ram), (expected, !is_chosen), "{more}");
        }
    }

    #[test]
    fn the_first_choice_stands_on_a_network_root_and_where_mounts_cannot_be_read() {
        for mounts in ["server:/board-7 / nfs rw 0 0\n", ""] {
            let chosen = Workdir::choose(None, &format!("{FOLDERS}\n{mounts}"));
            assert_eq!((chosen.path.as_str(), chosen.note()), (FIRST_CHOICE, None));
        }
    }

    #[test]
    fn free_space_is_unknown_on_a_file_system_without_a_size() {
        let header = "Filesystem 1024-blocks Used Available Capacity Mounted on\n";
        assert_eq!(free_kib(&format!("{header}my disk 900 200 700 23% /a b\n")), Some(700));
        assert_eq!(free_kib(&format!("{header}rootfs 0 0 0 0% /\n")), None);
        assert_eq!(free_kib(header), None);
    }
}
