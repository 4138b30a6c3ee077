//! Writes a tree as a FAT filesystem.
//!
//! The tree is flattened into `Object`s, a `Geometry` is chosen for the partition's size, and every folder and file
//! gets consecutive clusters.

use super::boot_sector::{self, BootSector};
use super::geometry::Geometry;
use super::objects::{Object, folder, objects};
use super::{Base, Origin, SLOT, Settings};
use crate::disk::{Disk, Placed};
use crate::tree::{Kind, Tree};
use crate::volume::{Volume, overflow};
use boardrig_core::{Cancel, Context, Error, Result};
use boardrig_recipe::{SECTOR, exact_size};
use std::ops::Range;

/// No FAT with sectors of 512 bytes is larger.
const MAX_SIZE: u64 = 2 << 40;

/// Writes the volume into this range of the disk.
pub fn write(volume: &Volume, settings: &Settings, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
    let tree = &volume.tree;
    let mut objects = objects(volume, settings.base())?;
    let geometry = geometry_for(settings, &objects, tree, range)?;
    let mut next = 2;
    for object in objects.iter_mut().skip(usize::from(geometry.bits != 32)) {
        object.clusters = next..next + object.size.div_ceil(geometry.cluster_bytes());
        next = object.clusters.end;
    }
    disk.map(range.start..range.start + geometry.offset_of(next));
    if let Some(base) = settings.base() {
        // Boot code may go on in the reserved sectors.
        disk.copy(&base.partition.part(&(0..geometry.table_offset(0)))?, range.start, cancel)?;
    }

    let boot = boot_sector(volume, settings.base(), &geometry, range.start)?;
    let sectors = boot.sectors(&geometry, next).into_iter();
    let mut metadata: Vec<_> = sectors.map(|(sector, bytes)| (sector * geometry.sector, bytes)).collect();
    let table = table(&objects, &geometry, boot.media());
    metadata.extend((0..geometry.tables).map(|copy| (geometry.table_offset(copy), table.clone())));
    let mut files = Vec::new();
    for (index, object) in objects.iter().enumerate() {
        let offset = object.clusters.clone().next().map(|first| geometry.offset_of(first));
        match &tree.nodes[object.id].kind {
            Kind::File(content) => files.extend(offset.map(|offset| Placed::at(range.start + offset, content))),
            _ => metadata.push((offset.unwrap_or(geometry.root_offset()), folder(tree, &objects, index))),
        }
    }
    for (offset, bytes) in metadata {
        disk.write(range.start + offset, &bytes).context(|| "cannot write FAT")?;
    }
    disk.place(&files, geometry.cluster_bytes(), cancel)
}

/// A size from which on the files fit. It is about 1% more than they need, since the tables grow in steps.
pub fn min_size(volume: &Volume, settings: &Settings) -> Result<u64> {
    let objects = objects(volume, settings.base())?;
    let fits = |size: u64| choices(settings, &objects, size).iter().any(|geometry| holds(geometry, &objects));
    let mut size = objects.iter().map(|object| object.size).sum::<u64>().next_multiple_of(4096);
    while size < MAX_SIZE {
        let enough = (size + size / 128 + 4096).next_multiple_of(4096);
        if fits(size) && fits(enough) {
            return Ok(enough);
        }
        size = (size + size / 256 + 1).next_multiple_of(4096);
    }
    Err(Error::failed(format!("its files do not fit into {} of any size", describe(settings))).help("remove files"))
}

/// The geometries that a partition of this size can have, the best first.
fn choices(settings: &Settings, objects: &[Object], size: u64) -> Vec<Geometry> {
    match &settings.0 {
        Origin::New(filesystem) => Geometry::choices(*filesystem, size, objects[0].size / SLOT as u64),
        Origin::Base(base) => {
            let is_unchanged = size == base.partition.len && base.geometry.total * base.geometry.sector <= size;
            is_unchanged.then_some(base.geometry).into_iter().chain(base.geometry.resized(size)).collect()
        }
    }
}

fn needed_clusters(geometry: &Geometry, objects: &[Object]) -> u64 {
    let in_clusters = objects.iter().skip(usize::from(geometry.bits != 32));
    in_clusters.map(|object| object.size.div_ceil(geometry.cluster_bytes())).sum()
}

fn holds(geometry: &Geometry, objects: &[Object]) -> bool {
    needed_clusters(geometry, objects) <= geometry.usable_clusters()
}

fn geometry_for(settings: &Settings, objects: &[Object], tree: &Tree, range: &Range<u64>) -> Result<Geometry> {
    let size = range.end - range.start;
    let choices = choices(settings, objects, size);
    if let Some(geometry) = choices.iter().find(|geometry| holds(geometry, objects)) {
        return Ok(*geometry);
    }
    let Some(best) = choices.first() else {
        let error = Error::failed(format!("{} cannot have {}", describe(settings), exact_size(size)));
        return Err(error.help(match settings.base() {
            Some(_) => "change its `size`: a base keeps its type and cluster size, which a boot ROM may depend on",
            None => "change its `size`",
        }));
    };
    let files = objects.iter().filter(|object| !tree.is_folder(object.id)).map(|file| file.size).sum();
    Err(overflow(files, needed_clusters(best, objects) * best.cluster_bytes(), range))
}

fn describe(settings: &Settings) -> String {
    match settings.base() {
        Some(Base { geometry, .. }) => {
            format!("FAT{} with clusters of {} bytes", geometry.bits, geometry.cluster_bytes())
        }
        None => "this kind of FAT".to_owned(),
    }
}

fn boot_sector(volume: &Volume, base: Option<&Base>, geometry: &Geometry, start: u64) -> Result<BootSector> {
    let mut boot = BootSector::new(geometry, start / SECTOR);
    if let Some(base) = base {
        boot = BootSector(base.partition.read(0, boot_sector::SIZE as u64)?);
        boot.set_geometry(geometry);
        boot.relocate(base.partition.start / geometry.sector, start / geometry.sector);
    }
    if base.is_none_or(|base| base.label != volume.label) {
        boot.set_label(&volume.label);
    }
    boot.set_id(std::array::from_fn(|index| volume.uuid[index]));
    Ok(boot)
}

/// The used start of the allocation table.
fn table(objects: &[Object], geometry: &Geometry, media: u64) -> Vec<u8> {
    let bits = geometry.bits;
    let last = geometry.end_of_chain();
    let chains = objects.iter().flat_map(|object| {
        object.clusters.clone().map(|cluster| if cluster + 1 == object.clusters.end { last } else { cluster + 1 })
    });
    let entries: Vec<u64> = [last & !0xFF | media, last].into_iter().chain(chains).collect();
    let mut bytes = Vec::new();
    // Two entries fill whole bytes, also at 12 bits.
    for pair in entries.chunks(2) {
        let packed = pair[0] | pair.get(1).unwrap_or(&0) << bits;
        bytes.extend(&packed.to_le_bytes()[..(pair.len() * bits as usize).div_ceil(8)]);
    }
    bytes
}
