//! Writes a tree as an ext filesystem.
//!
//! The whole filesystem is planned in memory first, so a plan also tells whether a size is enough. File contents are no
//! part of it: they go straight to their blocks, several at a time.

use super::geometry::{self, Geometry, JOURNAL_STEPS};
use super::groups::Groups;
use super::records::{self, Data, Record};
use super::space::Space;
use super::superblock::{self, Superblock, field};
use super::{Base, Settings, block_map, checksum, features, system_files, xattr};
use crate::content::Run;
use crate::disk::{Disk, Placed};
use crate::volume::{Volume, overflow};
use boardrig_core::{Cancel, Context, Error, Result};
use boardrig_recipe::exact_size;
use mkext4::csum;
use mkext4::spec::{Extent, Inode, JOURNAL_INO};
use std::collections::BTreeMap;
use std::ops::Range;

/// How many inodes Linux lets share a block of extended attributes.
const MAX_XATTR_REFERENCES: u64 = 1024;

/// Writes the volume into this range of the disk.
pub fn write(volume: &Volume, settings: &Settings, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
    let planner = Planner::new(volume, settings, cancel)?;
    let Plan { space, mut files } = planner.plan_for(range)?;
    let block_size = planner.superblock.block_size();
    let boot_area = planner.base.map_or(&[0; superblock::SIZE as usize][..], |base| &base.boot_area);
    disk.write(range.start, boot_area).context(|| "cannot write the image")?;
    for (offset, bytes) in space.metadata {
        disk.write(range.start + offset, &bytes).context(|| "cannot write the image")?;
    }
    for blocks in space.zeroed {
        disk.map(range.start + blocks.start * block_size..range.start + blocks.end * block_size);
    }
    for run in files.iter_mut().flat_map(|file| &mut file.runs) {
        run.on_disk += range.start;
    }
    disk.place(&files, block_size, cancel)
}

/// A size from which on the files fit. It is about 1% more than they need, since tables grow in steps.
pub fn min_size(volume: &Volume, settings: &Settings, cancel: &Cancel) -> Result<u64> {
    let planner = Planner::new(volume, settings, cancel)?;
    let block_size = planner.superblock.block_size();
    let data_blocks = planner.data_blocks();
    let mut blocks = data_blocks;
    loop {
        cancel.check()?;
        planner.check_not_too_large(blocks)?;
        if planner.has_room(blocks, data_blocks) && planner.plan(blocks).is_some() {
            let enough = blocks + blocks / 128 + 16;
            // A new filesystem that is a little larger may have a much larger journal.
            match JOURNAL_STEPS.iter().find(|(from, _)| *from > blocks) {
                Some((step, _)) if planner.base.is_none() && planner.plan(*step).is_none() => blocks = *step,
                _ => return Ok((enough * block_size).next_multiple_of(4096)),
            }
        }
        blocks += blocks / 256 + 1;
    }
}

/// A filesystem that only needs to be written. Offsets are from its start.
struct Plan<'a> {
    space: Space,
    files: Vec<Placed<'a>>,
}

/// A filesystem's settings and inodes, before it has a size.
struct Planner<'a> {
    superblock: Superblock,
    base: Option<&'a Base>,
    records: Vec<Record<'a>>,
}

impl<'a> Planner<'a> {
    fn new(volume: &'a Volume, settings: &'a Settings, cancel: &Cancel) -> Result<Self> {
        let base = settings.base.as_deref();
        if let Some(refusal) = base.and_then(|base| base.refusal.clone()) {
            return Err(refusal);
        }
        let mut superblock = base.map_or_else(|| Superblock::usual(&volume.uuid), |base| base.superblock.clone());
        superblock.0[superblock::UUID].copy_from_slice(&volume.uuid);
        // A base's label stays as it is, also if it is not UTF-8.
        if superblock.label() != volume.label {
            let mut label = volume.label.clone().into_bytes();
            if label.len() > superblock::LABEL.len() {
                return Err(Error::failed(format!("the label `{}` has more than 16 bytes", volume.label)));
            }
            label.resize(superblock::LABEL.len(), 0);
            superblock.0[superblock::LABEL].copy_from_slice(&label);
        }
        superblock.set(field::MNT_COUNT, 0);
        let records = records::of_tree(&superblock, &volume.tree, cancel)?;
        Ok(Planner { superblock, base, records })
    }

    /// A base keeps its size if its partition does and the files fit. Otherwise it fills the partition.
    fn plan_for(&self, range: &Range<u64>) -> Result<Plan<'_>> {
        let size = range.end - range.start;
        let block_size = self.superblock.block_size();
        let blocks = size / block_size;
        if self.base.is_some_and(|base| base.partition_size == size)
            && self.superblock.blocks() < blocks
            && let Some(plan) = self.plan(self.superblock.blocks())
        {
            return Ok(plan);
        }
        self.check_not_too_large(blocks)?;
        self.plan(blocks).ok_or_else(|| {
            let stored = self.records.iter().flat_map(|record| match &record.data {
                Data::File(_, stored) => &stored[..],
                _ => &[],
            });
            let lengths = stored.map(|part| part.end - part.start);
            overflow(lengths.clone().sum(), lengths.map(|len| len.next_multiple_of(block_size)).sum(), range)
        })
    }

    fn check_not_too_large(&self, blocks: u64) -> Result<()> {
        let most = geometry::max_blocks(&self.superblock).max(self.superblock.blocks());
        if blocks <= most {
            return Ok(());
        }
        let size = exact_size(most * self.superblock.block_size());
        let message = format!("with its block size and features, the filesystem can have at most {size}");
        Err(Error::failed(message).help("lower its `size`"))
    }

    /// The blocks that folders, files and links take, without the blocks that lead to them.
    fn data_blocks(&self) -> u64 {
        let ranges = self.records.iter().flat_map(|record| self.wanted(&record.data));
        ranges.map(|blocks| blocks.end - blocks.start).sum()
    }

    /// The ranges of an inode's blocks that need space.
    fn wanted(&self, data: &Data) -> Vec<Range<u64>> {
        let block = self.superblock.block_size();
        match data {
            Data::None => Vec::new(),
            Data::Bytes(content) => std::iter::once(0..content.size.div_ceil(block)).collect(),
            Data::File(_, stored) => stored.iter().map(|part| part.start / block..part.end.div_ceil(block)).collect(),
        }
    }

    /// The highest inode number, which is the orphan file's if there is one.
    fn last_inode(&self) -> u32 {
        let last = self.records.last().expect("there is a lost+found").number;
        last + u32::from(self.superblock.has(features::ORPHAN_FILE))
    }

    /// A quick test that every size passes for which there is a plan.
    fn has_room(&self, blocks: u64, data_blocks: u64) -> bool {
        let Some(geometry) = Geometry::new(&self.superblock, self.base, blocks, self.last_inode().into()) else {
            return false;
        };
        geometry.overhead() + data_blocks <= geometry.superblock.blocks()
    }

    /// Nothing, if the files do not fit into so many blocks.
    fn plan(&self, blocks: u64) -> Option<Plan<'_>> {
        let geometry = Geometry::new(&self.superblock, self.base, blocks, self.last_inode().into())?;
        let overhead = geometry.overhead();
        let Geometry { mut superblock, journal_blocks } = geometry;
        if self.base.is_none() || superblock.get(field::OVERHEAD_CLUSTERS) != 0 {
            superblock.set(field::OVERHEAD_CLUSTERS, overhead);
        }
        let mut space = Space::new(&superblock)?;
        let mut groups = Groups::place(&superblock, &mut space)?;
        for number in 1..superblock.first_inode() {
            groups.add_inode(&superblock, number, &Inode::default(), &[]);
        }
        if superblock.has(features::RESIZE_INODE) {
            let inode = system_files::resize_inode(&superblock, &mut space)?;
            groups.add_inode(&superblock, system_files::RESIZE_INO, &inode, &[]);
        }
        if journal_blocks > 0 {
            let fast_commit_blocks = self.base.map_or(0, |base| base.fast_commit_blocks);
            let inode = system_files::journal(&mut superblock, &mut space, journal_blocks, fast_commit_blocks)?;
            groups.add_inode(&superblock, JOURNAL_INO, &inode, &[]);
        }
        if superblock.has(features::ORPHAN_FILE) {
            let blocks = self.base?.orphan_file_blocks;
            let inode = system_files::orphan_file(&mut superblock, &mut space, self.last_inode(), blocks)?;
            groups.add_inode(&superblock, self.last_inode(), &inode, &[]);
        }
        let files = self.plan_records(&superblock, &mut space, &mut groups)?;
        groups.finish(superblock, &mut space);
        Some(Plan { space, files })
    }

    /// Gives every record its blocks: the folders first, so that a search reads few places of a slow card.
    fn plan_records(&self, superblock: &Superblock, space: &mut Space, groups: &mut Groups) -> Option<Vec<Placed<'_>>> {
        let block_size = superblock.block_size();
        let xattr_blocks = self.plan_xattr_blocks(superblock, space)?;
        let mut records: Vec<_> = self.records.iter().zip(xattr_blocks).collect();
        records.sort_by_key(|(record, _)| matches!(record.data, Data::File(..)));
        let mut files = Vec::new();
        for (record, xattr_block) in records {
            let blocks = if xattr_block == 0 { 0 } else { block_size / 512 };
            let mut inode = Inode { file_acl: xattr_block, blocks, ..record.inode.clone() };
            if let Some(content) = record.data.content() {
                let wanted = self.wanted(&record.data);
                let extents = block_map::allocate(superblock, space, record.number, &mut inode, wanted)?;
                files.push(Placed { content, runs: runs(&extents, block_size, inode.size) });
            }
            groups.add_inode(superblock, record.number, &inode, &record.xattrs.in_inode);
        }
        Some(files)
    }

    /// Each record's block of extended attributes, or 0. Equal ones are shared, as SELinux labels mostly are.
    fn plan_xattr_blocks(&self, superblock: &Superblock, space: &mut Space) -> Option<Vec<u64>> {
        let mut users: BTreeMap<&[u8], Vec<usize>> = BTreeMap::new();
        for (index, record) in self.records.iter().enumerate().filter(|(_, record)| !record.xattrs.block.is_empty()) {
            users.entry(&record.xattrs.block).or_default().push(index);
        }
        let mut blocks = vec![0; self.records.len()];
        for (bytes, users) in users {
            for sharing in users.chunks(MAX_XATTR_REFERENCES as usize) {
                let block = space.take_one()?;
                let mut bytes = bytes.to_vec();
                xattr::REFERENCES.set(&mut bytes, sharing.len() as u64);
                if let Some(seed) = checksum::seed(superblock) {
                    let checksum = csum::xattr_block(seed, block, &bytes);
                    xattr::CHECKSUM.set(&mut bytes, checksum.into());
                }
                space.write(block, &bytes);
                sharing.iter().for_each(|index| blocks[*index] = block);
            }
        }
        Some(blocks)
    }
}

/// Where the bytes of a file of this size lie.
fn runs(extents: &[Extent], block_size: u64, size: u64) -> Vec<Run> {
    let mut runs = Vec::new();
    for extent in extents {
        let at = u64::from(extent.logical) * block_size;
        runs.push(Run {
            at,
            on_disk: extent.start * block_size,
            len: (u64::from(extent.len()) * block_size).min(size - at),
        });
    }
    runs
}
