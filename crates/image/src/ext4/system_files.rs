//! The files that a filesystem has for itself: the journal, the resize inode and the orphan file. All start empty.

use super::block_map::{self, DIRECT, pointer};
use super::space::Space;
use super::superblock::{JOURNAL_BACKUP, Superblock, UUID, field};
use super::{checksum, records};
use crate::field::Field;
use crate::meta::Meta;
use mkext4::csum::crc32c_raw;
use mkext4::spec::{Extent, Inode, JBD2_MAGIC, JOURNAL_INO};
use std::ops::Range;

/// The number of the resize inode.
pub const RESIZE_INO: u32 = 7;
/// Where the journal's superblock says which block holds the oldest change, or 0 if none does.
pub const JOURNAL_START: usize = 0x1C;
/// Where it says how many blocks are for fast commits.
pub const JOURNAL_FAST_COMMIT_BLOCKS: usize = 0x54;
const ORPHAN_MAGIC: u64 = 0x0B10_CA04;

fn empty_file(superblock: &Superblock, blocks: u64) -> Inode {
    Inode { size: blocks * superblock.block_size(), ..records::inode(superblock, 0o100600, &Meta::new(0o600)) }
}

fn blocks_of(extent: &Extent) -> Range<u64> {
    extent.start..extent.start + u64::from(extent.len())
}

/// Makes the journal, and notes it in the superblock.
pub fn journal(superblock: &mut Superblock, space: &mut Space, blocks: u64, fast_commit_blocks: u32) -> Option<Inode> {
    let mut inode = empty_file(superblock, blocks);
    let extents = block_map::allocate(superblock, space, JOURNAL_INO, &mut inode, std::iter::once(0..blocks))?;
    // What a used card has here could pass for changes to replay.
    space.zeroed.extend(extents.iter().map(blocks_of));

    let mut header = [0; 1024];
    // Version 2 of the header; the size of a block and of the journal; its first block and transaction.
    let leading = [JBD2_MAGIC, 4, 0, superblock.block_size() as u32, blocks as u32, 1, 1];
    header[..JOURNAL_START].copy_from_slice(leading.map(u32::to_be_bytes).as_flattened());
    header[0x30..0x40].copy_from_slice(&superblock.0[UUID]);
    // One filesystem uses it.
    header[0x40..0x44].copy_from_slice(&1u32.to_be_bytes());
    header[JOURNAL_FAST_COMMIT_BLOCKS..][..4].copy_from_slice(&fast_commit_blocks.to_be_bytes());
    space.write(extents[0].start, &header);

    let size = [(inode.size >> 32) as u32, inode.size as u32].map(u32::to_le_bytes);
    superblock.0[JOURNAL_BACKUP].copy_from_slice(&[&inode.block[..], size.as_flattened()].concat());
    superblock.set(field::JNL_BACKUP_TYPE, 1);
    superblock.set(field::JOURNAL_INUM, JOURNAL_INO.into());
    Some(inode)
}

/// Makes the inode that owns the blocks which are set aside for descriptors. Each of those lists its own backups.
pub fn resize_inode(superblock: &Superblock, space: &mut Space) -> Option<Inode> {
    let block_size = superblock.block_size();
    let per_list = block_size / 4;
    let backups: Vec<u64> = (1..superblock.groups()).filter(|group| superblock.has_superblock(*group)).collect();
    let reserved = superblock.get(field::RESERVED_GDT_BLOCKS);
    let used = superblock.descriptor_blocks();
    if reserved > 0 && backups.len() as u64 > per_list {
        return None;
    }
    let mut top = vec![0; block_size as usize];
    for index in used..used + reserved {
        let block = superblock.group(0).start + 1 + index;
        pointer(index % per_list).set(&mut top, block);
        let mut list = vec![0; block_size as usize];
        for (slot, group) in (0..).zip(&backups) {
            pointer(slot).set(&mut list, block + group * superblock.get(field::BLOCKS_PER_GROUP));
        }
        space.write(block, &list);
    }
    let block = space.take_one()?;
    space.write(block, &top);
    let mut inode = empty_file(superblock, DIRECT + per_list + per_list * per_list);
    pointer(DIRECT + 1).set(&mut inode.block, block);
    inode.blocks = (1 + reserved * (1 + backups.len() as u64)) * block_size / 512;
    Some(inode)
}

/// Makes the orphan file with this inode number, and notes it in the superblock.
pub fn orphan_file(superblock: &mut Superblock, space: &mut Space, number: u32, blocks: u64) -> Option<Inode> {
    let mut inode = empty_file(superblock, blocks);
    let extents = block_map::allocate(superblock, space, number, &mut inode, std::iter::once(0..blocks))?;
    let mut bytes = vec![0; superblock.block_size() as usize];
    let tail = bytes.len() - 8;
    Field::new(tail, 4).set(&mut bytes, ORPHAN_MAGIC);
    for block in extents.iter().flat_map(blocks_of) {
        if let Some(seed) = checksum::inode_seed(superblock, number) {
            let checksum = crc32c_raw(crc32c_raw(seed, &block.to_le_bytes()), &bytes[..tail]);
            Field::new(tail + 4, 4).set(&mut bytes, checksum.into());
        }
        space.write(block, &bytes);
    }
    superblock.set(field::ORPHAN_FILE_INUM, number.into());
    Some(inode)
}
