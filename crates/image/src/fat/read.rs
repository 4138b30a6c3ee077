//! Reads a FAT filesystem into a tree whose files point into the image, and the settings to write it with again.
//!
//! A cluster may be met only once, which finds loops and shared clusters, and bounds the work on a damaged filesystem.

use super::boot_sector::{self, BootSector};
use super::entry::{Entry, LABEL};
use super::geometry::Geometry;
use super::{Base, Kept, LONG_NAME, Origin, SLOT, Settings, UNITS, checksum, damaged, latin1};
use crate::content::{Content, Run, Slice, push_run};
use crate::field::Field;
use crate::tree::{Kind, Meta, Node, ROOT, Tree};
use crate::volume::{Format, Volume};
use boardrig_core::{Cancel, Result};
use std::collections::HashMap;

const DELETED: u8 = 0xE5;
/// A folder has at most 65,536 entries.
const MAX_FOLDER: u64 = (SLOT as u64) << 16;
const MAX_PATH: usize = 4095;

struct Reader<'a> {
    from: &'a Slice,
    geometry: Geometry,
    table: Vec<u8>,
    /// By cluster.
    is_used: Vec<bool>,
}

/// Reads every name. File contents stay in `from`.
pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let boot = BootSector(from.read(0, boot_sector::SIZE as u64)?);
    let geometry = boot.geometry().ok_or_else(|| damaged("its boot sector makes no sense"))?;
    let entries = geometry.usable_clusters().min(from.len / geometry.cluster_bytes()) + 2;
    let table = from.read(geometry.table_offset(boot.active_table()), (entries * geometry.bits).div_ceil(8))?;
    let mut reader = Reader { from, geometry, table, is_used: vec![false; entries as usize] };
    let root = match geometry.bits {
        32 => reader.chain(boot.root_cluster(), None)?.bytes()?,
        _ => from.read(geometry.root_offset(), geometry.root_slots * SLOT as u64)?,
    };
    let mut base =
        Base { partition: from.clone(), geometry, label: boot.label(), label_entry: None, entries: HashMap::new() };
    let tree = reader.walk(root, &mut base, cancel)?;
    let mut uuid = [0; 16];
    uuid[..4].copy_from_slice(&boot.id());
    let label = base.label.clone();
    Ok(Volume { format: Format::Fat(Settings(Origin::Base(Box::new(base)))), label, uuid, tree })
}

impl Reader<'_> {
    fn walk(&mut self, root: Vec<u8>, base: &mut Base, cancel: &Cancel) -> Result<Tree> {
        let mut tree = Tree::new(true);
        let mut folders = vec![(ROOT, root, String::new())];
        while let Some((folder, bytes, path)) = folders.pop() {
            cancel.check()?;
            for kept in entries(&bytes) {
                let Kept { name, entry, .. } = &kept;
                if entry.attributes() & LABEL != 0 {
                    if entry.is_folder() || entry.size() > 0 {
                        return Err(damaged(format!("`{}` is marked as a label, but has data", name.escape_debug())));
                    } else if folder == ROOT && base.label_entry.is_none() {
                        base.label = latin1(&entry.short());
                        base.label_entry = Some(kept);
                    }
                    continue;
                }
                let path = format!("{path}/{name}");
                let key = path.to_lowercase();
                let is_invalid = matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\0']);
                if is_invalid || path.len() > MAX_PATH || base.entries.contains_key(&key) {
                    return Err(damaged(format!("the name `{}` is invalid, or is there twice", name.escape_debug())));
                }
                let size = if entry.is_folder() { None } else { Some(entry.size()) };
                let content =
                    self.chain(entry.cluster(self.geometry.bits), size).map_err(|error| error.during(&path))?;
                let mut meta = Meta::new(if entry.is_folder() { 0o755 } else { 0o644 });
                meta.mtime = entry.mtime().unwrap_or(meta.mtime);
                if entry.is_folder() {
                    folders.push((tree.add(folder, name, Node::folder(meta))?, content.bytes()?, path));
                } else {
                    tree.add(folder, name, Node { kind: Kind::File(content), meta })?;
                }
                base.entries.insert(key, kept);
            }
        }
        Ok(tree)
    }

    /// The clusters from `next` on. A folder has no size, and ends with its chain.
    fn chain(&mut self, mut next: u64, size: Option<u64>) -> Result<Content> {
        let Geometry { bits, .. } = self.geometry;
        let end = self.geometry.end_of_chain();
        let mut runs = Vec::new();
        let mut at = 0;
        while size.map_or(next < end - 7, |size| at < size) {
            if next < 2 || self.is_used.get(next as usize) != Some(&false) || (size.is_none() && at >= MAX_FOLDER) {
                return Err(damaged("a chain of clusters is broken, or shares a cluster"));
            }
            self.is_used[next as usize] = true;
            let len = self.geometry.cluster_bytes();
            push_run(&mut runs, Run { at, on_disk: self.geometry.offset_of(next), len });
            at += len;
            let entry = Field::new((next * bits / 8) as usize, bits.div_ceil(8) as usize);
            next = entry.get(&self.table) >> (next * bits % 8) & end;
        }
        Content::of_runs(self.from, size.unwrap_or(at), runs, Vec::new()).map_err(damaged)
    }
}

/// A folder's entries, without `.` and `..`.
fn entries(bytes: &[u8]) -> Vec<Kept> {
    let mut entries = Vec::new();
    let mut long: Vec<&[u8; SLOT]> = Vec::new();
    for slot in bytes.as_chunks::<SLOT>().0.iter().take_while(|slot| slot[0] != 0) {
        let entry = Entry(*slot);
        if slot[0] != DELETED && entry.attributes() & 0x3F == LONG_NAME {
            // The last part of a name is stored first, and is marked.
            if slot[0] & 0x40 != 0 {
                long.clear();
            }
            long.push(slot);
            continue;
        }
        let long_name = long_name(&entry, &std::mem::take(&mut long));
        if !matches!(slot[0], DELETED | b'.') {
            let has_long_name = long_name.is_some();
            let name = long_name.unwrap_or_else(|| entry.name());
            entries.push(Kept { position: entries.len(), name, has_long_name, entry });
        }
    }
    entries
}

/// The name in the slots before an entry, if they are all there and belong to it.
fn long_name(entry: &Entry, parts: &[&[u8; SLOT]]) -> Option<String> {
    let expected = checksum(&entry.short());
    let is_whole = (1..)
        .zip(parts.iter().rev())
        .all(|(number, part)| usize::from(part[0] & 0x3F) == number && part[13] == expected);
    if parts.is_empty() || !is_whole {
        return None;
    }
    let units = parts.iter().rev().flat_map(|part| UNITS.map(|at| u16::from_le_bytes([part[at], part[at + 1]])));
    Some(String::from_utf16_lossy(&units.take_while(|unit| *unit != 0).collect::<Vec<_>>()))
}
