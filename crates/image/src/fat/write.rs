//! Writes a tree as a FAT filesystem.
//!
//! The tree is flattened into `Object`s, a `Geometry` is chosen for the partition's size, and every folder and file
//! gets consecutive clusters, in the order of their names.

use super::names::{self, Name};
use super::{ARCHIVE, FOLDER, LABEL, SLOT, bits};
use crate::disk::{Disk, Placed};
use crate::tree::{Id, Kind, ROOT, Tree};
use crate::volume::{Volume, overflow};
use boardrig_core::{Cancel, Context, Error, Result, SOURCE_DATE_EPOCH};
use boardrig_recipe::{Filesystem, SECTOR, exact_size};
use std::ops::Range;

const MAX_SLOTS: usize = 65520;
const SECTORS_PER_TRACK: u64 = 32;

/// The layout of a filesystem. Lengths are in sectors.
struct Geometry {
    bits: u64,
    total: u64,
    reserved: u64,
    table: u64,
    /// The fixed root folder of FAT12 and FAT16.
    root: u64,
    cluster: u64,
    clusters: u64,
}

impl Geometry {
    /// The first valid geometry, trying the usual entry widths and cluster sizes first.
    fn choose(filesystem: Filesystem, size: u64, root_slots: usize) -> Option<Geometry> {
        let widths: &[u64] = match filesystem {
            Filesystem::Fat16 => &[16],
            Filesystem::Fat32 => &[32],
            _ if size >= 512 << 20 => &[32],
            _ => &[16, 12],
        };
        let total = size / SECTOR / SECTORS_PER_TRACK * SECTORS_PER_TRACK;
        let usual = (size >> 30).next_power_of_two().clamp(8, 64);
        widths.iter().find_map(|&width| {
            let sizes: &[u64] = if width == 32 { &[usual, 4, 2, 1] } else { &[4, 8, 16, 32, 64, 2, 1] };
            sizes.iter().find_map(|&cluster| Geometry::new(width, cluster, total, root_slots))
        })
    }

    /// Nothing, if the number of clusters does not suit entries of this width.
    fn new(width: u64, cluster: u64, total: u64, root_slots: usize) -> Option<Geometry> {
        let root = if width == 32 { 0 } else { (root_slots.max(512) * SLOT).div_ceil(SECTOR as usize) as u64 };
        let table = ((total / cluster + 2) * width).div_ceil(8 * SECTOR);
        let data = (if width == 32 { 32 } else { 1 } + 2 * table + root).next_multiple_of(cluster);
        let clusters = total.checked_sub(data)? / cluster;
        // Drivers disagree about counts right at a limit.
        let is_valid = bits(clusters.checked_sub(4)?) == width && bits(clusters + 4) == width;
        let reserved = data - 2 * table - root;
        is_valid.then_some(Geometry { bits: width, total, reserved, table, root, cluster, clusters })
    }

    fn cluster_bytes(&self) -> u64 {
        self.cluster * SECTOR
    }

    fn root_offset(&self) -> u64 {
        (self.reserved + 2 * self.table) * SECTOR
    }

    fn offset_of(&self, cluster: u64) -> u64 {
        self.root_offset() + (self.root + (cluster - 2) * self.cluster) * SECTOR
    }
}

/// A folder or a file. Hard links become separate objects.
#[derive(Default)]
struct Object {
    id: Id,
    parent: usize,
    size: u64,
    children: Vec<(Name, usize)>,
    clusters: Range<u64>,
}

/// A size that holds the files.
pub fn min_size(volume: &Volume, settings: &super::Settings) -> Result<u64> {
    let files: u64 = objects(&volume.tree)?.iter().map(|object| object.size.next_multiple_of(32 << 10)).sum();
    let least = if settings.filesystem == Filesystem::Fat32 { 34 << 20 } else { 3 << 20 };
    Ok((files + files / 32 + (1 << 20)).next_multiple_of(SECTOR).max(least))
}

/// Writes the volume into this range of the disk.
pub fn write(
    volume: &Volume,
    settings: &super::Settings,
    disk: &mut Disk,
    range: &Range<u64>,
    cancel: &Cancel,
) -> Result<()> {
    let tree = &volume.tree;
    let size = range.end - range.start;
    let mut objects = objects(tree)?;
    let geometry = Geometry::choose(settings.filesystem, size, objects[0].size as usize / SLOT).ok_or_else(|| {
        Error::failed(format!("this kind of FAT cannot have {}", exact_size(size))).help("change its `size`")
    })?;
    let mut next = 2;
    for object in objects.iter_mut().skip(usize::from(geometry.bits != 32)) {
        object.clusters = next..next + object.size.div_ceil(geometry.cluster_bytes());
        next = object.clusters.end;
    }
    if next - 2 > geometry.clusters {
        let files = objects.iter().filter(|object| !tree.is_folder(object.id)).map(|file| file.size).sum();
        return Err(overflow(files, (next - 2) * geometry.cluster_bytes(), range));
    }

    disk.map(range.start..range.start + geometry.offset_of(next));
    let boot = boot_sectors(volume, &geometry, range.start / SECTOR, next);
    let table = table(&objects, geometry.bits);
    // FAT32 has a backup of its boot sectors, and every FAT has two tables.
    let boot_copies: &[u64] = if geometry.bits == 32 { &[0, 6] } else { &[0] };
    let mut metadata: Vec<_> = boot_copies.iter().map(|sector| (sector * SECTOR, boot.clone())).collect();
    metadata.extend([0, geometry.table].map(|copy| ((geometry.reserved + copy) * SECTOR, table.clone())));
    let mut files = Vec::new();
    for (index, object) in objects.iter().enumerate() {
        let offset = object.clusters.clone().next().map(|first| geometry.offset_of(first));
        match &tree.nodes[object.id].kind {
            Kind::File(content) => files.extend(offset.map(|offset| Placed::at(range.start + offset, content))),
            _ => metadata.push((offset.unwrap_or(geometry.root_offset()), folder(volume, &objects, index))),
        }
    }
    for (offset, bytes) in metadata {
        disk.write(range.start + offset, &bytes).context(|| "cannot write FAT")?;
    }
    disk.place(&files, geometry.cluster_bytes(), cancel)
}

/// The tree's nodes, breadth first from the root, with no clusters yet.
fn objects(tree: &Tree) -> Result<Vec<Object>> {
    let mut objects = vec![Object { id: ROOT, ..Object::default() }];
    let mut folders = std::collections::VecDeque::from([(0, String::new())]);
    while let Some((folder, path)) = folders.pop_front() {
        let (names, ids): (Vec<&str>, Vec<Id>) = tree.children(objects[folder].id).unzip();
        let first = objects.len();
        for (name, id) in names.iter().zip(ids) {
            let path = format!("{path}/{name}");
            if let Some(why) = names::why_invalid(name) {
                return Err(cannot_store(&path, &why));
            }
            let size = match &tree.nodes[id].kind {
                Kind::File(content) if content.size <= u32::MAX.into() => content.size,
                Kind::File(_) => return Err(cannot_store(&path, "a file must be smaller than 4 GiB")),
                Kind::Link(_) | Kind::Special(_) => return Err(cannot_store(&path, "it has no links and no devices")),
                Kind::Folder(_) => {
                    folders.push_back((objects.len(), path));
                    0
                }
            };
            objects.push(Object { id, parent: folder, size, ..Object::default() });
        }
        let names = names::of_folder(&names);
        // Two more for `.` and `..`, or for the label.
        let slots = 2 + names.iter().map(|name| name.long.len() / SLOT + 1).sum::<usize>();
        if slots > MAX_SLOTS {
            let why = format!("its names take {slots} entries, and a folder has {MAX_SLOTS}");
            return Err(cannot_store(&format!("{path}/"), &why));
        }
        objects[folder].size = (slots * SLOT) as u64;
        objects[folder].children = names.into_iter().zip(first..).collect();
    }
    Ok(objects)
}

fn cannot_store(path: &str, why: &str) -> Error {
    Error::failed(format!("FAT cannot store {path}: {why}")).help("leave it out, or put it on ext4")
}

/// The entries of one folder.
fn folder(volume: &Volume, objects: &[Object], index: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    if index > 0 {
        bytes.extend(object_entry(b".          ", &objects[index], &volume.tree));
        bytes.extend(object_entry(b"..         ", &objects[objects[index].parent], &volume.tree));
    } else if !volume.label.is_empty() {
        bytes.extend(entry(&label(&volume.label), LABEL, 0, 0, SOURCE_DATE_EPOCH as i64));
    }
    for (name, child) in &objects[index].children {
        bytes.extend(&name.long);
        bytes.extend(object_entry(&name.short, &objects[*child], &volume.tree));
    }
    bytes
}

fn object_entry(short: &[u8; 11], object: &Object, tree: &Tree) -> Vec<u8> {
    // The root is always referred to as cluster 0, and so is an empty file.
    let cluster = if object.id == ROOT || object.clusters.is_empty() { 0 } else { object.clusters.start };
    let (attribute, size) = if tree.is_folder(object.id) { (FOLDER, 0) } else { (ARCHIVE, object.size) };
    entry(short, attribute, cluster, size, tree.nodes[object.id].meta.mtime)
}

fn entry(short: &[u8; 11], attribute: u8, cluster: u64, size: u64, mtime: i64) -> Vec<u8> {
    const YEARS_1980_TO_2107: (i64, i64) = (315_532_800, 4_354_819_198);
    let moment = jiff::Timestamp::from_second(mtime.clamp(YEARS_1980_TO_2107.0, YEARS_1980_TO_2107.1));
    let utc = jiff::tz::Offset::UTC.to_datetime(moment.expect("the time was clamped"));
    let date = ((utc.year() - 1980) as u16) << 9 | (utc.month() as u16) << 5 | utc.day() as u16;
    let time = (utc.hour() as u16) << 11 | (utc.minute() as u16) << 5 | (utc.second() as u16 / 2);
    let words =
        [time, date, date, (cluster >> 16) as u16, time, date, cluster as u16, size as u16, (size >> 16) as u16];
    short.iter().copied().chain([attribute, 0, 0]).chain(words.into_iter().flat_map(u16::to_le_bytes)).collect()
}

fn label(text: &str) -> [u8; 11] {
    let mut bytes = text.chars().map(|c| u8::try_from(c).unwrap_or(b'_'));
    std::array::from_fn(|_| bytes.next().unwrap_or(b' '))
}

/// The used start of the allocation table.
fn table(objects: &[Object], bits: u64) -> Vec<u8> {
    let last = (1u64 << bits.min(28)) - 1;
    let chains = objects.iter().flat_map(|object| {
        object.clusters.clone().map(|cluster| if cluster + 1 == object.clusters.end { last } else { cluster + 1 })
    });
    let entries: Vec<u64> = [last - 7, last].into_iter().chain(chains).collect();
    let mut bytes = Vec::new();
    // Two entries fill whole bytes, also at 12 bits.
    for pair in entries.chunks(2) {
        let packed = pair[0] | pair.get(1).unwrap_or(&0) << bits;
        bytes.extend(&packed.to_le_bytes()[..(pair.len() * bits as usize).div_ceil(8)]);
    }
    bytes
}

/// The boot sector, and for FAT32 the information sector after it.
fn boot_sectors(volume: &Volume, geometry: &Geometry, first_sector: u64, next_free: u64) -> Vec<u8> {
    let is_fat32 = geometry.bits == 32;
    let mut bytes = vec![0; if is_fat32 { 1024 } else { 512 }];
    let mut set =
        |at: usize, width: usize, value: u64| bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
    let extension = if is_fat32 { 64 } else { 36 };
    set(0, 3, 0x9000EB | (extension as u64 + 24) << 8);
    set(11, 2, SECTOR);
    set(13, 1, geometry.cluster);
    set(14, 2, geometry.reserved);
    set(16, 1, 2);
    set(17, 2, geometry.root * SECTOR / SLOT as u64);
    match geometry.total {
        ..65536 => set(19, 2, geometry.total),
        _ => set(32, 4, geometry.total),
    }
    set(21, 1, 0xF8);
    set(24, 2, SECTORS_PER_TRACK);
    set(26, 2, 64);
    set(28, 4, first_sector);
    set(extension, 3, 0x29_00_80);
    set(extension + 3, 4, (u128::from_be_bytes(volume.uuid) >> 96) as u64);
    // Boot code that hands back to the firmware: `int 0x18`.
    set(extension + 26, 2, 0x18CD);
    set(510, 2, 0xAA55);
    if is_fat32 {
        set(36, 4, geometry.table);
        // The root's cluster, and the sectors of the information and of the backup.
        set(44, 4, 2);
        set(48, 2, 1);
        set(50, 2, 6);
        set(512, 4, 0x4161_5252);
        set(996, 4, 0x6141_7272);
        set(1000, 4, geometry.clusters + 2 - next_free);
        set(1004, 4, next_free - 1);
        set(1022, 2, 0xAA55);
    } else {
        set(22, 2, geometry.table);
    }
    bytes[3..11].copy_from_slice(b"MSWIN4.1");
    let name = if volume.label.is_empty() { "NO NAME" } else { &volume.label };
    bytes[extension + 7..][..11].copy_from_slice(&label(name));
    bytes[extension + 18..][..8].copy_from_slice(format!("FAT{}   ", geometry.bits).as_bytes());
    bytes
}
