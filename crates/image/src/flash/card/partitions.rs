//! Which of an image's partitions a card's settings mean.

use super::{CardSettings, writable};
use crate::layout::Part;
use crate::manifest::MANIFEST_PATH;
use crate::reader::Reader;
use crate::roots;
use boardrig_core::{Class, Error, Result, text};
use std::collections::BTreeSet;

/// The root slots: the stated ones, or those that a build gave its manifest, or else those that look like it.
pub fn find_roots(image: &Reader, settings: &CardSettings) -> Result<Vec<usize>> {
    let parts = &image.partitions;
    let mut known = BTreeSet::new();
    for name in &settings.roots {
        known.extend(partitions_named(name, parts)?);
    }
    if known.is_empty() {
        let has_manifest = |part: &Part| part.volume.as_ref().is_some_and(|one| one.tree.find(MANIFEST_PATH).is_some());
        known.extend((0..parts.len()).filter(|index| has_manifest(&parts[*index])));
        // An older build gave its manifest to one slot alone.
        known.extend(known.clone().into_iter().flat_map(|index| roots::unlisted_slots(parts, index)));
    }
    let found = if known.is_empty() { roots::find(parts) } else { Ok(Vec::from_iter(known)) };
    if !settings.changes_root() && settings.files.iter().all(|file| file.partition.is_some()) {
        return Ok(found.unwrap_or_default());
    }
    let help = format!("name each root slot with `--root PARTITION`, or {}", writable::advice(image));
    let found = found.map_err(|error| error.with_class(Class::Usage).help(&help))?;
    for index in &found {
        writable::check_partition(image, *index)?;
        if parts[*index].volume.as_ref().is_some_and(|volume| !volume.is_posix()) {
            let message = format!("partition `{}` has FAT, and is no root filesystem", parts[*index].name);
            return Err(Error::usage(message).help(help));
        }
    }
    // It may be the other slot, which would boot without what this one gets.
    let is_guess = settings.roots.is_empty();
    for part in parts.iter().filter(|part| is_guess && part.slot.size() == parts[found[0]].slot.size()) {
        if let Some(why) = part.unreadable.clone() {
            return Err(why
                .during(format!("partition `{}` may be a root slot, and cannot be read", part.name))
                .help(help));
        }
    }
    Ok(found)
}

/// The partitions with this number, or else this GPT name or label, which A/B slots may share.
pub fn partitions_named(name: &str, parts: &[Part]) -> Result<Vec<usize>> {
    if let Some(index) = parts.iter().position(|part| part.slot.number.to_string() == name) {
        return Ok(vec![index]);
    }
    let mut found = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let has_label = part.volume.as_ref().is_some_and(|volume| volume.label.eq_ignore_ascii_case(name));
        if has_label || part.name.eq_ignore_ascii_case(name) {
            found.push(index);
        }
    }
    if found.is_empty() {
        let help = text::suggest(name, parts.iter().map(|part| &part.name));
        return Err(Error::usage(format!("the image has no partition `{name}`")).help(help));
    }
    Ok(found)
}
