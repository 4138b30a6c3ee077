//! The block groups: their bitmaps, inode tables and descriptors, and the superblock with its backups.

use super::space::Space;
use super::superblock::{self, Superblock, field};
use super::{checksum, features};
use crate::field::Field;
use mkext4::csum::{self, crc32c_raw};
use mkext4::spec::inode::FileType;
use mkext4::spec::{Inode, bg_flags};
use std::ops::Range;

/// A number in a group descriptor, whose high half is there only with `64bit`.
#[derive(Clone, Copy)]
pub struct Split {
    low: usize,
    high: usize,
    width: usize,
}

const BLOCK_BITMAP: Split = Split { low: 0x00, high: 0x20, width: 4 };
const INODE_BITMAP: Split = Split { low: 0x04, high: 0x24, width: 4 };
/// The first block of a group's inodes.
pub const INODE_TABLE: Split = Split { low: 0x08, high: 0x28, width: 4 };
const FREE_BLOCKS: Split = Split { low: 0x0C, high: 0x2C, width: 2 };
/// How many of a group's inodes are free.
pub const FREE_INODES: Split = Split { low: 0x0E, high: 0x2E, width: 2 };
const FOLDERS: Split = Split { low: 0x10, high: 0x30, width: 2 };
const FLAGS: Field = Field::new(0x12, 2);
const BLOCK_BITMAP_CHECKSUM: Split = Split { low: 0x18, high: 0x38, width: 2 };
const INODE_BITMAP_CHECKSUM: Split = Split { low: 0x1A, high: 0x3A, width: 2 };
const UNUSED_INODES: Split = Split { low: 0x1C, high: 0x32, width: 2 };

impl Split {
    /// Its value in a descriptor.
    pub fn get(self, descriptor: &[u8]) -> u64 {
        let high = if descriptor.len() > 32 { Field::new(self.high, self.width).get(descriptor) } else { 0 };
        Field::new(self.low, self.width).get(descriptor) | high << (8 * self.width)
    }

    fn set(self, descriptor: &mut [u8], value: u64) {
        Field::new(self.low, self.width).set(descriptor, value);
        if descriptor.len() > 32 {
            Field::new(self.high, self.width).set(descriptor, value >> (8 * self.width));
        }
    }
}

/// The groups of a filesystem while it is planned.
pub struct Groups {
    descriptors: Vec<Vec<u8>>,
    /// The inodes in use, which are the first ones.
    inodes: Vec<u8>,
}

impl Groups {
    /// Gives each group its bitmaps and inode table: in the group, or with `flex_bg` next to those of its neighbours.
    pub fn place(superblock: &Superblock, space: &mut Space) -> Option<Groups> {
        let is_flexible = superblock.has(features::FLEX_BG);
        let together = if is_flexible { 1 << superblock.get(field::LOG_GROUPS_PER_FLEX) } else { 1 };
        let mut descriptors = vec![vec![0; superblock.descriptor_size() as usize]; superblock.groups() as usize];
        for (index, neighbours) in descriptors.chunks_mut(together).enumerate() {
            let mut within = superblock.group((index * together) as u64);
            if is_flexible {
                within.end = superblock.blocks();
            }
            for (table, count) in [(BLOCK_BITMAP, 1), (INODE_BITMAP, 1), (INODE_TABLE, superblock.inode_table_blocks())]
            {
                for descriptor in neighbours.iter_mut() {
                    let first = match space.take_within(within.clone(), count) {
                        None if is_flexible => space.take_within(0..within.end, count)?,
                        taken => taken?,
                    };
                    table.set(descriptor, first);
                    space.zeroed.push(first..first + count);
                }
            }
        }
        Some(Groups { descriptors, inodes: Vec::new() })
    }

    /// Puts an inode into its table, with the extended attributes that it has room for.
    pub fn add_inode(&mut self, superblock: &Superblock, number: u32, inode: &Inode, xattrs: &[u8]) {
        let size = superblock.inode_size() as usize;
        let end = number as usize * size;
        self.inodes.resize(self.inodes.len().max(end), 0);
        let slot = &mut self.inodes[end - size..end];
        let mut fields = [0; 256];
        inode.encode(&mut fields);
        let used = 128 + usize::from(inode.extra_isize);
        slot[..used].copy_from_slice(&fields[..used]);
        slot[used..][..xattrs.len()].copy_from_slice(xattrs);
        if let Some(seed) = checksum::seed(superblock) {
            checksum::seal_inode(seed, number, slot);
        }
        if inode.file_type() == FileType::Dir {
            let group = u64::from(number - 1) / superblock.get(field::INODES_PER_GROUP);
            let descriptor = &mut self.descriptors[group as usize];
            let folders = FOLDERS.get(descriptor);
            FOLDERS.set(descriptor, folders + 1);
        }
    }

    /// Plans all that says what is in use. No block may be taken afterwards.
    pub fn finish(mut self, mut superblock: Superblock, space: &mut Space) {
        let table_size = (superblock.get(field::INODES_PER_GROUP) * superblock.inode_size()) as usize;
        let mut tables = self.inodes.chunks(table_size);
        for (group, descriptor) in (0..).zip(&mut self.descriptors) {
            finish_group(&superblock, space, group, descriptor, tables.next().unwrap_or_default());
        }
        let used_inodes = self.inodes.len() as u64 / superblock.inode_size();
        superblock.set(field::FREE_INODES_COUNT, superblock.get(field::INODES_COUNT) - used_inodes);
        superblock.set_wide(field::FREE_BLOCKS_COUNT, space.free_blocks());

        let block_size = superblock.block_size();
        let mut descriptors = self.descriptors.concat();
        descriptors.resize((superblock.descriptor_blocks() * block_size) as usize, 0);
        for group in 0..superblock.groups() {
            let mut block = superblock.group(group).start;
            if superblock.has_superblock(group) {
                superblock.set(field::BLOCK_GROUP_NR, group.min(0xFFFF));
                if superblock.has(features::METADATA_CSUM) {
                    superblock.set(field::CHECKSUM, csum::superblock(&superblock.0).into());
                }
                let offset = if group == 0 { superblock::SIZE } else { block * block_size };
                space.metadata.push((offset, superblock.0.clone()));
                space.zeroed.push(block..block + 1);
                block += 1;
            }
            let held = superblock.descriptors_in(group);
            if !held.is_empty() {
                space.write(block, &descriptors[(held.start * block_size) as usize..(held.end * block_size) as usize]);
            }
        }
    }
}

/// Plans a group's bitmaps and its `inodes`, and completes its descriptor.
fn finish_group(superblock: &Superblock, space: &mut Space, group: u64, descriptor: &mut [u8], inodes: &[u8]) {
    let blocks = superblock.group(group);
    let free = space.free_within(blocks.clone()).map(|free| free.start - blocks.start..free.end - blocks.start);
    let free_blocks: Vec<_> = free.collect();
    let block_bitmap = bitmap(superblock, &free_blocks);
    let per_group = superblock.get(field::INODES_PER_GROUP);
    let used_inodes = inodes.len() as u64 / superblock.inode_size();
    let inode_bitmap = bitmap(superblock, std::slice::from_ref(&(used_inodes..per_group)));
    space.write(BLOCK_BITMAP.get(descriptor), &block_bitmap);
    space.write(INODE_BITMAP.get(descriptor), &inode_bitmap);
    if !inodes.is_empty() {
        space.write(INODE_TABLE.get(descriptor), inodes);
    }

    FREE_BLOCKS.set(descriptor, free_blocks.iter().map(|free| free.end - free.start).sum());
    FREE_INODES.set(descriptor, per_group - used_inodes);
    if let Some(seed) = checksum::seed(superblock) {
        let block_bits = &block_bitmap[..superblock.get(field::BLOCKS_PER_GROUP) as usize / 8];
        BLOCK_BITMAP_CHECKSUM.set(descriptor, crc32c_raw(seed, block_bits).into());
        INODE_BITMAP_CHECKSUM.set(descriptor, crc32c_raw(seed, &inode_bitmap[..per_group as usize / 8]).into());
    }
    if superblock.has(features::METADATA_CSUM) || superblock.has(features::UNINIT_BG) {
        let unused = if inodes.is_empty() { bg_flags::INODE_UNINIT } else { 0 };
        FLAGS.set(descriptor, (bg_flags::INODE_ZEROED | unused).into());
        UNUSED_INODES.set(descriptor, per_group - used_inodes);
    }
    if let Some(value) = checksum::of_descriptor(superblock, group, descriptor) {
        checksum::OF_DESCRIPTOR.set(descriptor, value);
    }
}

/// A block in which all bits but these are set.
fn bitmap(superblock: &Superblock, free: &[Range<u64>]) -> Vec<u8> {
    let mut bitmap = vec![0xFF; superblock.block_size() as usize];
    for range in free {
        let mut bit = range.start as usize;
        while bit < range.end as usize {
            let count = (8 - bit % 8).min(range.end as usize - bit);
            bitmap[bit / 8] &= !(0xFF >> (8 - count) << (bit % 8));
            bit += count;
        }
    }
    bitmap
}
