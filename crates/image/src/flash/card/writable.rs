//! Refuses a change to a card that the board would never see, or that would keep it from booting.

use crate::layout::Part;
use crate::read_only::protection;
use crate::reader::Reader;
use crate::tree::{Kind, Tree, join};
use boardrig_core::{Cancel, Class, Error, Result, text};
use std::path::Path;

/// Fails unless this partition's filesystem can be written anew.
pub fn check_partition(image: &Reader, index: usize) -> Result<()> {
    let part = &image.partitions[index];
    let why = match &part.volume {
        None => part.unreadable.as_ref().map_or("it has no filesystem".to_owned(), |error| error.message.clone()),
        Some(volume) if volume.is_read_only() => format!("{} is read-only", volume.kind()),
        Some(_) => return Ok(()),
    };
    Err(Error::usage(format!("partition `{}` cannot be changed for one card: {why}", part.name)).help(advice(image)))
}

/// Fails if dm-verity protects a partition that is marked for a `rewrite`.
pub fn check_unprotected(image: &mut Reader, cancel: &Cancel) -> Result<()> {
    for part in &mut image.partitions {
        part.origin = Some(image.whole.clipped(&part.slot.range));
    }
    let checked = protection::check(&image.partitions, cancel);
    cancel.check()?;
    checked.map(drop).map_err(|error| error.with_class(Class::Usage).help(ADVICE))
}

const ADVICE: &str = "put files on a writable partition with `--file PARTITION:/PATH=LOCAL`";

/// What to do in place of changing the root.
pub fn advice(image: &Reader) -> String {
    let names = text::list(image.partitions.iter().filter(|part| is_writable(part)).map(|part| &part.name));
    format!("{ADVICE}; the image has: {}", if names.is_empty() { "none" } else { &names })
}

fn is_writable(part: &Part) -> bool {
    part.volume.as_ref().is_some_and(|volume| !volume.is_read_only())
}

/// Whether a path lies in a folder that the board keeps in memory, or empties when it boots.
pub fn is_volatile(path: &str) -> bool {
    ["/run", "/tmp", "/var/run"].iter().any(|folder| Path::new(path).starts_with(folder))
}

/// Fails if the board mounts something over this path, or over where the links on the way lead.
pub fn check_not_hidden(root: &Tree, path: &str) -> Result<()> {
    const MAX_LINKS: usize = 40;
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let real = join(&resolve(root, folder, MAX_LINKS), name);
    if is_volatile(path) || is_volatile(&real) {
        let error = Error::usage(format!("the board would not see {path}: /run and /tmp start empty at every boot"));
        return Err(error.help("choose a path that lasts; for a key, do so in the SSH server's configuration"));
    }
    for Mount { by, device, point, kind } in fstab_mounts(root)?.into_iter().chain(unit_mounts(root)?) {
        let covers = [path, real.as_str()].iter().any(|path| Path::new(path).starts_with(&point));
        // An overlay shows what lies below it.
        if covers && kind != "overlay" && point != "/" {
            let error = Error::usage(format!("the board would not see {path}: its {by} mounts {device} on {point}"));
            return Err(error.help("put the file on that partition with `--file PARTITION:/PATH=LOCAL`"));
        }
    }
    Ok(())
}

/// Where a folder lies or would be made, through at most this many links that lead nowhere yet.
fn resolve(root: &Tree, folder: &str, links: usize) -> String {
    if let Some(real) = root.real_path(folder) {
        return real;
    }
    let (parent, name) = folder.rsplit_once('/').unwrap_or(("", folder));
    match root.entry(folder).map(|id| &root.nodes[id].kind) {
        Some(Kind::Link(target)) if links > 0 && target.starts_with('/') => resolve(root, target, links - 1),
        Some(Kind::Link(target)) if links > 0 => resolve(root, &format!("{parent}/{target}"), links - 1),
        _ => format!("{}/{name}", resolve(root, parent, links)),
    }
}

/// What the board mounts when it boots.
struct Mount {
    /// The name of the file that says so.
    by: String,
    device: String,
    point: String,
    kind: String,
}

fn fstab_mounts(root: &Tree) -> Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    for line in String::from_utf8_lossy(&root.bytes_or_empty("/etc/fstab")?).lines() {
        let [device, point, kind, options, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        if !device.starts_with('#') && !options.split(',').any(|option| option == "noauto") {
            mounts.push(Mount { by: "fstab".into(), device: device.into(), point: point.into(), kind: kind.into() });
        }
    }
    Ok(mounts)
}

/// Those of systemd's enabled `.mount` and `.automount` units. A masked one has no text.
fn unit_mounts(root: &Tree) -> Result<Vec<Mount>> {
    const FOLDERS: [&str; 3] = ["/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
    let mut mounts = Vec::new();
    for folder in FOLDERS {
        for link in root.matching(&format!("{folder}/*.{{wants,requires}}/*.{{mount,automount}}"))? {
            let name = link.rsplit('/').next().unwrap_or_default().replace(".automount", ".mount");
            let unit = FOLDERS.iter().map(|folder| join(folder, &name)).find(|path| root.entry(path).is_some());
            let bytes = root.bytes_or_empty(&unit.unwrap_or(link))?;
            let text = String::from_utf8_lossy(&bytes);
            let [device, point, kind] = ["What", "Where", "Type"].map(|key| {
                let mut settings = text.lines().filter_map(|line| line.split_once('='));
                settings.rfind(|(name, _)| name.trim() == key).map_or("", |(_, value)| value.trim()).to_owned()
            });
            if !point.is_empty() {
                mounts.push(Mount { by: name, device, point, kind });
            }
        }
    }
    Ok(mounts)
}
