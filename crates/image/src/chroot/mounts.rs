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
    let mut rows = Vec::new();
    for line in String::from_utf8_lossy(&fstab).lines() {
        rows.push(Vec::from_iter(line.split_whitespace().map(|field| field.replace("\\040", " ").replace('"', ""))));
    }
    let root_row = rows.iter().find(|row| row.get(1).is_some_and(|point| point == "/") && !row[0].starts_with('#'));
    let card = root_row.and_then(|row| row[0].strip_suffix(&parts[root].slot.number.to_string()));
    for row in &rows {
        let [device, point, rest @ ..] = &row[..] else { continue };
        if rest.get(1).is_some_and(|options| options.split(',').any(|option| option == "noauto")) {
            continue;
        }
        let point = point.trim_end_matches('/');
        let Some(index) = parts.iter().position(|part| is_named(part, device, card)) else { continue };
        let is_taken = index == root || mounts.iter().any(|(taken, other)| taken == point || *other == index);
        if point.starts_with('/') && !is_taken {
            mounts.push((point.to_owned(), index));
        }
    }
    mounts.sort();
    Ok(mounts)
}

/// The mounted partition that a path of the root lies on, and the path there.
pub fn locate<'a>(path: &'a str, mounts: &[(String, usize)]) -> Option<(usize, &'a str)> {
    let mut below = mounts.iter().rev().filter_map(|(point, index)| Some((*index, path.strip_prefix(point.as_str())?)));
    below.find(|(_, rest)| rest.is_empty() || rest.starts_with('/'))
}

/// Whether fstab's first field means this partition. `card` is the root's own device, without its number.
fn is_named(part: &Part, device: &str, card: Option<&str>) -> bool {
    let Some(volume) = &part.volume else { return false };
    let by_link = device.strip_prefix("/dev/disk/by-").and_then(|link| link.split_once('/'));
    let Some((tag, value)) = by_link.or(device.split_once('=')) else {
        let disk = device.strip_suffix(&part.slot.number.to_string()).unwrap_or_default();
        return match card.filter(|card| card.starts_with("/dev/") && !card.starts_with("/dev/disk/")) {
            Some(card) => disk == card,
            None => disk.starts_with("/dev/mmcblk") && disk.ends_with('p'),
        };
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
