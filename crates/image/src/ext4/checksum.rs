//! The checksums of a filesystem's metadata, the same for reading and for writing.

use super::features;
use super::superblock::{Superblock, UUID, field};
use crate::field::Field;
use mkext4::csum::{self, crc32c_raw};

/// Where a group descriptor has its checksum.
pub const OF_DESCRIPTOR: Field = Field::new(0x1E, 2);
const INODE_GENERATION: Field = Field::new(0x64, 4);
const INODE_LOW: Field = Field::new(0x7C, 2);
const INODE_EXTRA_SIZE: Field = Field::new(0x80, 2);
const INODE_HIGH: Field = Field::new(0x82, 2);

/// What every checksum starts from, if the filesystem has `metadata_csum`.
pub fn seed(superblock: &Superblock) -> Option<u32> {
    if !superblock.has(features::METADATA_CSUM) {
        None
    } else if superblock.has(features::CSUM_SEED) {
        Some(superblock.get(field::CHECKSUM_SEED) as u32)
    } else {
        Some(crc32c_raw(!0, &superblock.0[UUID]))
    }
}

/// What the checksums of a written inode's blocks start from. Its generation is 0.
pub fn inode_seed(superblock: &Superblock, number: u32) -> Option<u32> {
    seed(superblock).map(|seed| csum::inode_seed(seed, number, 0))
}

/// A group descriptor's checksum, if the filesystem has them.
pub fn of_descriptor(superblock: &Superblock, group: u64, descriptor: &[u8]) -> Option<u64> {
    let number = (group as u32).to_le_bytes();
    let [before, after] = [&descriptor[..0x1E], &descriptor[0x20..]];
    if let Some(seed) = seed(superblock) {
        Some(u64::from(crc32c_raw(seed, &[&number, before, &[0, 0], after].concat()) & 0xFFFF))
    } else if superblock.has(features::UNINIT_BG) {
        Some(crc16(&[&superblock.0[UUID], &number, before, after].concat()).into())
    } else {
        None
    }
}

fn crc16(bytes: &[u8]) -> u16 {
    let mut crc = !0;
    for byte in bytes {
        crc ^= u16::from(*byte);
        for _ in 0..8 {
            crc = crc >> 1 ^ if crc & 1 == 1 { 0xA001 } else { 0 };
        }
    }
    crc
}

/// Stores an inode's checksum in it.
pub fn seal_inode(seed: u32, number: u32, inode: &mut [u8]) {
    let checksum = u64::from(csum::inode(seed, number, INODE_GENERATION.get(inode) as u32, inode));
    INODE_LOW.set(inode, checksum);
    if inode.len() > 128 && INODE_EXTRA_SIZE.get(inode) >= 4 {
        INODE_HIGH.set(inode, checksum >> 16);
    }
}

/// Where a block of extents has its checksum, and what that must be: it follows the last entry that there is room for.
pub fn of_extents(inode_seed: u32, block: &[u8]) -> (Field, u64) {
    let end = block.len() / 12 * 12;
    (Field::new(end, 4), crc32c_raw(inode_seed, &block[..end]).into())
}
