//! Flattens a tree into the folders and files that get clusters, each folder with its entries.
//!
//! A base's entries keep their order, short names and attributes, and new ones follow by name.

use super::entry::{ARCHIVE, Entry, FOLDER, LABEL};
use super::names::{self, Name};
use super::{Base, Kept, SLOT, damaged, padded_label};
use crate::tree::{Id, Kind, ROOT, Tree};
use crate::volume::Volume;
use boardrig_core::{Error, Result, SOURCE_DATE_EPOCH};
use std::collections::VecDeque;
use std::ops::Range;

const MAX_SLOTS: usize = 65520;

/// A folder or a file. Hard links become separate objects.
#[derive(Default)]
pub struct Object {
    pub id: Id,
    parent: usize,
    /// In bytes, of a folder too.
    pub size: u64,
    children: Vec<Child>,
    pub clusters: Range<u64>,
}

/// A name in a folder.
struct Child {
    /// The entries of its long name.
    long: Vec<u8>,
    entry: Entry,
    /// The label has none.
    object: Option<usize>,
}

/// The tree's nodes, breadth first from the root, with no clusters yet.
pub fn objects(volume: &Volume, base: Option<&Base>) -> Result<Vec<Object>> {
    let tree = &volume.tree;
    let mut objects = vec![Object { id: ROOT, ..Object::default() }];
    let mut folders = VecDeque::from([(0, String::new())]);
    while let Some((folder, path)) = folders.pop_front() {
        let mut listed: Vec<(&str, Id, Option<&Kept>)> = Vec::new();
        for (name, id) in tree.children(objects[folder].id) {
            listed.push((name, id, base.and_then(|base| base.entries.get(&format!("{path}/{name}").to_lowercase()))));
        }
        listed.sort_by_key(|(_, _, kept)| kept.map_or(usize::MAX, |kept| kept.position));
        let names = names::of_folder(&listed.iter().map(|(name, _, kept)| (*name, *kept)).collect::<Vec<_>>());
        let mut children = Vec::new();
        for ((text, id, kept), name) in listed.iter().zip(names) {
            let path = format!("{path}/{text}");
            match (kept, names::why_invalid(text)) {
                (None, Some(why)) => return Err(cannot_store(&path, &why)),
                (Some(kept), _) if !names::is_valid_short(&kept.entry.short()) => {
                    return Err(damaged(format!("{} has an invalid short name", path.escape_debug())));
                }
                _ => {}
            }
            let size = size_of(tree, *id, &path)?;
            children.push(child(tree, *id, text, name, *kept, objects.len()));
            if tree.is_folder(*id) {
                folders.push_back((objects.len(), path));
            }
            objects.push(Object { id: *id, parent: folder, size, ..Object::default() });
        }
        if let (0, Some((position, entry))) = (folder, label_entry(&volume.label, base)) {
            let index = listed.partition_point(|(_, _, kept)| kept.is_some_and(|kept| kept.position < position));
            children.insert(index, Child { long: Vec::new(), entry, object: None });
        }
        let dots = if folder == 0 { 0 } else { 2 };
        let slots = dots + children.iter().map(|child| child.long.len() / SLOT + 1).sum::<usize>();
        let most = match base {
            Some(base) if folder == 0 && base.geometry.bits != 32 => base.geometry.root_slots as usize,
            _ => MAX_SLOTS,
        };
        if slots > most {
            let why = format!("its names take {slots} entries, and this folder has {most}");
            return Err(cannot_store(&format!("{path}/"), &why));
        }
        objects[folder].size = (slots.max(1) * SLOT) as u64;
        objects[folder].children = children;
    }
    Ok(objects)
}

fn size_of(tree: &Tree, id: Id, path: &str) -> Result<u64> {
    match &tree.nodes[id].kind {
        Kind::File(content) if content.size <= u32::MAX.into() => Ok(content.size),
        Kind::File(_) => Err(cannot_store(path, "a file must be smaller than 4 GiB")),
        Kind::Link(_) | Kind::Special(_) => Err(cannot_store(path, "it has no links and no devices")),
        Kind::Folder(_) => Ok(0),
    }
}

/// A node's entry, which is the base's as far as that still holds.
fn child(tree: &Tree, id: Id, text: &str, name: Name, kept: Option<&Kept>, object: usize) -> Child {
    let mtime = tree.nodes[id].meta.mtime;
    let mut entry = match kept {
        Some(kept) if kept.entry.is_folder() == tree.is_folder(id) => kept.entry,
        _ => Entry::new(&name.short, if tree.is_folder(id) { FOLDER } else { ARCHIVE }, mtime),
    };
    match kept {
        Some(kept) if kept.name == text => entry.take_name(&kept.entry),
        _ => entry.set_short(&name.short),
    }
    if entry.mtime() != Some(mtime) {
        entry.set_time(mtime);
    }
    Child { long: name.long, entry, object: Some(object) }
}

/// The root's entry with the label, and its position among a base's entries. A base that had none gets it last.
fn label_entry(label: &str, base: Option<&Base>) -> Option<(usize, Entry)> {
    let kept = base.and_then(|base| base.label_entry.as_ref());
    if base.is_some_and(|base| base.label == label) {
        return kept.map(|kept| (kept.position, kept.entry));
    }
    let entry = Entry::new(&padded_label(label), LABEL, SOURCE_DATE_EPOCH as i64);
    (!label.is_empty()).then_some((kept.map_or(usize::MAX, |kept| kept.position), entry))
}

fn cannot_store(path: &str, why: &str) -> Error {
    Error::failed(format!("FAT cannot store {path}: {why}")).help("leave it out, or put it on ext4")
}

/// The entries of one folder.
pub fn folder(tree: &Tree, objects: &[Object], index: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    if index > 0 {
        for (name, object) in [(b".          ", &objects[index]), (b"..         ", &objects[objects[index].parent])] {
            bytes.extend(pointing_at(Entry::new(name, FOLDER, tree.nodes[object.id].meta.mtime), object).0);
        }
    }
    for child in &objects[index].children {
        bytes.extend(&child.long);
        bytes.extend(child.object.map_or(child.entry, |object| pointing_at(child.entry, &objects[object])).0);
    }
    bytes
}

fn pointing_at(mut entry: Entry, object: &Object) -> Entry {
    // The root is always referred to as cluster 0, and so is an empty file.
    let cluster = if object.id == ROOT || object.clusters.is_empty() { 0 } else { object.clusters.start };
    entry.set_data(cluster, if entry.is_folder() { 0 } else { object.size });
    entry
}
