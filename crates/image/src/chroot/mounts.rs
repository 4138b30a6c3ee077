//! Where the board mounts the image's other partitions, so that commands find them there too.
//!
//! A kernel package writes to `/boot`. In the root's own `/boot`, the board's mount would hide what it wrote.

use crate::layout::Part;
use boardrig_core::Result;

/// The mount points and the indexes of the partitions that the root's `/etc/fstab` names, outer ones first.
pub fn mounted_partitions(parts: &[Part], root: usize) -> Result<Vec<(String, usize)>> {
    let Some(volume) = &parts[root].volume else { return Ok(Vec::new()) };
    let fstab = volume.tree.bytes_or_empty("/etc/fstab")?;
    let mut mounts: Vec<(String, usize)> = Vec::new();
    for line in String::from_utf8_lossy(&fstab).lines() {
        let fields = Vec::from_iter(line.split_whitespace().map(|field| field.replace("\\040", " ").replace('"', "")));
        let [device, point, ..] = &fields[..] else { continue };
        let point = point.trim_end_matches('/');
        let Some(index) = parts.iter().position(|part| is_named(part, device)) else { continue };
        let is_taken = index == root || mounts.iter().any(|(taken, other)| taken == point || *other == index);
        if point.starts_with('/') && !is_taken {
            mounts.push((point.to_owned(), index));
        }
    }
    mounts.sort();
    Ok(mounts)
}

/// Whether fstab's first field means this partition.
fn is_named(part: &Part, device: &str) -> bool {
    let Some(volume) = &part.volume else { return false };
    let by_link = device.strip_prefix("/dev/disk/by-").and_then(|link| link.split_once('/'));
    let Some((tag, value)) = by_link.or(device.split_once('=')) else {
        let disk = device.strip_suffix(&part.slot.number.to_string()).unwrap_or_default();
        return disk.starts_with("/dev/mmcblk") && disk.ends_with('p') || matches!(disk, "/dev/sda" | "/dev/vda");
    };
    let own = match tag.to_uppercase().as_str() {
        "LABEL" => volume.label.clone(),
        "UUID" => volume.uuid_text(),
        "PARTLABEL" => part.slot.name.clone(),
        "PARTUUID" => part.slot.partuuid.clone(),
        _ => return false,
    };
    own.eq_ignore_ascii_case(value)
}
