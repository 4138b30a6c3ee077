//! Refuses a change to a card that the board would never see, or that would keep it from booting.

use crate::layout::Part;
use crate::read_only::protection;
use crate::reader::Reader;
use crate::tree::Tree;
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

/// Fails if the root's `fstab` mounts something over this path.
pub fn check_not_hidden(root: &Tree, path: &str) -> Result<()> {
    let fstab = root.bytes_or_empty("/etc/fstab")?;
    for line in String::from_utf8_lossy(&fstab).lines() {
        let [device, point, kind, options, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        let is_mounted = !device.starts_with('#') && !options.split(',').any(|option| option == "noauto");
        // An overlay shows what lies below it.
        if is_mounted && kind != "overlay" && point != "/" && Path::new(path).starts_with(point) {
            let error = Error::usage(format!("the board would not see {path}: its fstab mounts {device} on {point}"));
            return Err(error.help("put the file on that partition with `--file PARTITION:/PATH=LOCAL`"));
        }
    }
    Ok(())
}
