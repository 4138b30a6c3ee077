//! Lists what differs between two images, for `compare` and for a rebuild that does not match.
//!
//! It reads the images themselves, so it needs no manifest and trusts none. Bytes are compared first; only a partition
//! whose bytes differ has its files listed.

use super::content::{Slice, gaps};
use super::inventory;
use super::layout::Part;
use super::manifest::{FileInfo, Listing, listing};
use super::reader::Reader;
use boardrig_core::{Cancel, Result};
use boardrig_recipe::exact_size;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

/// Empty only if the images have the same bytes. It prints as lines of text, and serialises as an object.
#[derive(Debug, Default, Serialize)]
pub struct Differences {
    pub identical: bool,
    pub layout: Vec<String>,
    pub regions: Vec<Region>,
    pub packages: Vec<PackageChange>,
    pub files: Vec<FileChange>,
}

/// A partition, or the space outside all of them, whose bytes differ.
#[derive(Debug, Serialize)]
pub struct Region {
    pub partition: Option<String>,
    /// Of the first byte that differs, from the start of the first image.
    pub offset: u64,
}

/// A package with its version in each image, where it has one.
#[derive(Debug, Serialize)]
pub struct PackageChange {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A path that is in only one image, or differs between them.
#[derive(Debug, Serialize)]
pub struct FileChange {
    pub partition: String,
    pub path: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
    pub details: Vec<String>,
}

/// Compares two image files, which may be compressed.
pub fn compare(a: &Path, b: &Path, cancel: &Cancel) -> Result<Differences> {
    let a = Reader::open(a, cancel)?;
    let b = Reader::open(b, cancel)?;
    let mut found = Differences::default();
    note(&mut found.layout, "the image's size:", exact_size(a.whole.len), exact_size(b.whole.len));
    note(&mut found.layout, "the table:", a.table.kind(), b.table.kind());
    let shared = a.whole.len.min(b.whole.len);
    let taken = a.partitions.iter().chain(&b.partitions).map(|part| part.slot.range.clone());
    for gap in gaps(taken.collect(), shared) {
        let offset = first_difference(&a.whole.part(&gap)?, &b.whole.part(&gap)?, cancel)?;
        found.regions.extend(offset.map(|offset| Region { partition: None, offset: gap.start + offset }));
    }
    let [old, new] =
        [&a, &b].map(|image| BTreeMap::from_iter(image.partitions.iter().map(|part| (part.slot.number, part))));
    for (_, old, new) in paired(&old, &new) {
        if let (Some(old), Some(new)) = (old, new) {
            let of = format!("of partition `{}`:", new.name);
            note(&mut found.layout, &format!("the name {of}"), &old.name, &new.name);
            note(&mut found.layout, &format!("the offset {of}"), old.slot.range.start, new.slot.range.start);
            note(&mut found.layout, &format!("the PARTUUID {of}"), &old.slot.partuuid, &new.slot.partuuid);
            note(&mut found.layout, &format!("the type {of}"), old.slot.type_text(), new.slot.type_text());
            let [before, after] = [old, new].map(|part| exact_size(part.slot.size()));
            note(&mut found.layout, &format!("the size {of}"), before, after);
            let old_bytes = a.whole.clipped(&old.slot.range);
            let new_bytes = b.whole.clipped(&new.slot.range);
            let Some(offset) = first_difference(&old_bytes, &new_bytes, cancel)? else { continue };
            found.regions.push(Region { partition: Some(new.name.clone()), offset: old.slot.range.start + offset });
        }
        found.note_files(old.copied(), new.copied(), cancel)?;
    }
    for (name, before, after) in paired(&versions(&a)?, &versions(&b)?).filter(|(_, before, after)| before != after) {
        found.packages.push(PackageChange { name: name.clone(), before: before.cloned(), after: after.cloned() });
    }
    found.regions.sort_by_key(|region| region.offset);
    found.identical = found.layout.is_empty() && found.regions.is_empty();
    Ok(found)
}

/// Each key of either map, with its value in each.
fn paired<'a, K: Ord, V>(
    a: &'a BTreeMap<K, V>,
    b: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    BTreeSet::from_iter(a.keys().chain(b.keys())).into_iter().map(|key| (key, a.get(key), b.get(key)))
}

fn first_difference(a: &Slice, b: &Slice, cancel: &Cancel) -> Result<Option<u64>> {
    const STEP: u64 = 1 << 20;
    let shared = a.len.min(b.len);
    for at in (0..shared).step_by(STEP as usize) {
        cancel.check()?;
        let ours = a.read(at, STEP.min(shared - at))?;
        let theirs = b.read(at, STEP.min(shared - at))?;
        if ours != theirs {
            return Ok(ours.iter().zip(&theirs).position(|(a, b)| a != b).map(|index| at + index as u64));
        }
    }
    Ok((a.len != b.len).then_some(shared))
}

/// Versions by name; where a name has several architectures, by `name:architecture`.
fn versions(image: &Reader) -> Result<BTreeMap<String, String>> {
    let mut versions = BTreeMap::new();
    for volume in image.partitions.iter().flat_map(|part| &part.volume) {
        for package in inventory::installed(&volume.tree)? {
            let repeated = versions.contains_key(&package.name);
            let name = if repeated { format!("{}:{}", package.name, package.architecture) } else { package.name };
            versions.insert(name, package.version);
        }
    }
    Ok(versions)
}

/// Adds a line if a value has changed.
fn note<T: PartialEq + fmt::Display>(lines: &mut Vec<String>, what: &str, before: T, after: T) {
    if before != after {
        lines.push(format!("{what} {before} -> {after}"));
    }
}

impl Differences {
    fn note_files(&mut self, old: Option<&Part>, new: Option<&Part>, cancel: &Cancel) -> Result<()> {
        let partition = new.or(old).map(|part| part.name.clone()).unwrap_or_default();
        if old.is_none() || new.is_none() {
            let change = if old.is_none() { "added" } else { "removed" };
            self.layout.push(format!("partition `{partition}` was {change}"));
        }
        let mut listings = [Listing::new(), Listing::new()];
        for (part, files) in [old, new].into_iter().zip(&mut listings) {
            match part {
                Some(Part { volume: Some(volume), .. }) => *files = listing(&volume.tree, cancel)?,
                Some(Part { unreadable: Some(why), .. }) => {
                    self.layout.push(format!("the files of partition `{partition}` are not compared: {why}"));
                    return Ok(());
                }
                _ => {}
            }
        }
        for (path, old, new) in paired(&listings[0], &listings[1]).filter(|(_, old, new)| old != new) {
            let (change, details) = match (old, new) {
                (Some(old), Some(new)) => ("changed", details(old, new)),
                (None, _) => ("added", Vec::new()),
                (_, None) => ("removed", Vec::new()),
            };
            self.files.push(FileChange { partition: partition.clone(), path: path.clone(), change, details });
        }
        Ok(())
    }
}

fn details(old: &FileInfo, new: &FileInfo) -> Vec<String> {
    let mut details = Vec::new();
    for ((what, before), (_, after)) in attributes(old).into_iter().zip(attributes(new)) {
        if let (Some(before), Some(after)) = (before, after) {
            note(&mut details, what, before, after);
        }
    }
    details
}

fn attributes(file: &FileInfo) -> [(&'static str, Option<String>); 8] {
    [
        ("type", Some(file.kind.to_owned())),
        ("content", file.sha256.map(|sha256| sha256.short())),
        ("size", file.size.map(|size| size.to_string())),
        ("target", file.target.clone()),
        ("mode", Some(file.mode.clone())),
        ("owner", Some(file.owner.clone())),
        ("xattrs", Some(format!("{:?}", file.xattrs))),
        ("time", jiff::Timestamp::from_second(file.mtime).ok().map(|time| time.to_string())),
    ]
}

impl fmt::Display for Differences {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.identical {
            return writeln!(f, "the images have the same bytes");
        }
        self.layout.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        for Region { partition, offset } in &self.regions {
            match partition {
                Some(name) => writeln!(f, "partition `{name}` differs, first at offset {offset}"),
                None => writeln!(f, "the table or a loader differs, first at offset {offset}"),
            }?;
        }
        for PackageChange { name, before, after } in &self.packages {
            match (before, after) {
                (Some(before), Some(after)) => writeln!(f, "changed  package {name} {before} -> {after}"),
                (Some(version), None) => writeln!(f, "removed  package {name} {version}"),
                (None, version) => writeln!(f, "added    package {name} {}", version.as_deref().unwrap_or_default()),
            }?;
        }
        for FileChange { partition, path, change, details } in &self.files {
            let line = format!("{change:<8} {partition}:{}  {}", path.escape_debug(), details.join(", "));
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
