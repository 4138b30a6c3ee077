//! The superblock, kept as its bytes so that settings which boardrig does not know survive, and what follows from it.

use super::features::{self, Feature, Support, Word};
use crate::field::Field;
use boardrig_core::{Digest, SOURCE_DATE_EPOCH};
use std::ops::Range;

/// Its offset in the filesystem, and its length.
pub const SIZE: u64 = 1024;

/// Its fields, by the kernel's names without `s_`.
#[allow(missing_docs)]
pub mod field {
    use crate::field::Field;

    pub const INODES_COUNT: Field = Field::new(0x00, 4);
    pub const BLOCKS_COUNT: [Field; 2] = [Field::new(0x04, 4), Field::new(0x150, 4)];
    pub const R_BLOCKS_COUNT: [Field; 2] = [Field::new(0x08, 4), Field::new(0x154, 4)];
    pub const FREE_BLOCKS_COUNT: [Field; 2] = [Field::new(0x0C, 4), Field::new(0x158, 4)];
    pub const FREE_INODES_COUNT: Field = Field::new(0x10, 4);
    pub const FIRST_DATA_BLOCK: Field = Field::new(0x14, 4);
    pub const LOG_BLOCK_SIZE: Field = Field::new(0x18, 4);
    pub const LOG_CLUSTER_SIZE: Field = Field::new(0x1C, 4);
    pub const BLOCKS_PER_GROUP: Field = Field::new(0x20, 4);
    pub const CLUSTERS_PER_GROUP: Field = Field::new(0x24, 4);
    pub const INODES_PER_GROUP: Field = Field::new(0x28, 4);
    pub const WTIME: Field = Field::new(0x30, 4);
    pub const MNT_COUNT: Field = Field::new(0x34, 2);
    pub const MAX_MNT_COUNT: Field = Field::new(0x36, 2);
    pub const MAGIC: Field = Field::new(0x38, 2);
    pub const STATE: Field = Field::new(0x3A, 2);
    pub const ERRORS: Field = Field::new(0x3C, 2);
    pub const LASTCHECK: Field = Field::new(0x40, 4);
    pub const REV_LEVEL: Field = Field::new(0x4C, 4);
    pub const FIRST_INO: Field = Field::new(0x54, 4);
    pub const INODE_SIZE: Field = Field::new(0x58, 2);
    pub const BLOCK_GROUP_NR: Field = Field::new(0x5A, 2);
    pub const RESERVED_GDT_BLOCKS: Field = Field::new(0xCE, 2);
    pub const JOURNAL_INUM: Field = Field::new(0xE0, 4);
    pub const LAST_ORPHAN: Field = Field::new(0xE8, 4);
    pub const DEF_HASH_VERSION: Field = Field::new(0xFC, 1);
    pub const JNL_BACKUP_TYPE: Field = Field::new(0xFD, 1);
    pub const DESC_SIZE: Field = Field::new(0xFE, 2);
    pub const DEFAULT_MOUNT_OPTS: Field = Field::new(0x100, 4);
    pub const FIRST_META_BG: Field = Field::new(0x104, 4);
    pub const MKFS_TIME: Field = Field::new(0x108, 4);
    pub const MIN_EXTRA_ISIZE: Field = Field::new(0x15C, 2);
    pub const WANT_EXTRA_ISIZE: Field = Field::new(0x15E, 2);
    pub const FLAGS: Field = Field::new(0x160, 4);
    pub const LOG_GROUPS_PER_FLEX: Field = Field::new(0x174, 1);
    pub const CHECKSUM_TYPE: Field = Field::new(0x175, 1);
    pub const OVERHEAD_CLUSTERS: Field = Field::new(0x248, 4);
    pub const BACKUP_BGS: [Field; 2] = [Field::new(0x24C, 4), Field::new(0x250, 4)];
    pub const CHECKSUM_SEED: Field = Field::new(0x270, 4);
    pub const ORPHAN_FILE_INUM: Field = Field::new(0x280, 4);
    pub const CHECKSUM: Field = Field::new(0x3FC, 4);
}
use field::*;

/// The UUID's bytes.
pub const UUID: Range<usize> = 0x68..0x78;
/// The label's bytes.
pub const LABEL: Range<usize> = 0x78..0x88;
/// The seed of the folders' hashes.
pub const HASH_SEED: Range<usize> = 0xEC..0xFC;
/// A copy of the journal's block map and size.
pub const JOURNAL_BACKUP: Range<usize> = 0x10C..0x150;

/// A superblock's bytes.
#[derive(Clone)]
pub struct Superblock(pub Vec<u8>);

impl Superblock {
    /// The settings of a new filesystem, which has no size yet. They are mke2fs's, without the features that Linux 4.4
    /// or U-Boot 2016 cannot read.
    pub fn usual(uuid: &[u8; 16]) -> Superblock {
        use features::*;
        let mut new = Superblock(vec![0; SIZE as usize]);
        let values = [
            (MAGIC, 0xEF53),
            (REV_LEVEL, 1),
            (STATE, 1),
            (ERRORS, 1),
            (LOG_BLOCK_SIZE, 2),
            (LOG_CLUSTER_SIZE, 2),
            (BLOCKS_PER_GROUP, 32768),
            (CLUSTERS_PER_GROUP, 32768),
            (LOG_GROUPS_PER_FLEX, 4),
            (FIRST_INO, 11),
            (INODE_SIZE, 256),
            (MIN_EXTRA_ISIZE, 32),
            (WANT_EXTRA_ISIZE, 32),
            (MAX_MNT_COUNT, 0xFFFF),
            (WTIME, SOURCE_DATE_EPOCH),
            (LASTCHECK, SOURCE_DATE_EPOCH),
            (MKFS_TIME, SOURCE_DATE_EPOCH),
            // `user_xattr` and `acl`.
            (DEFAULT_MOUNT_OPTS, 0xC),
            // Half MD4, of signed bytes.
            (DEF_HASH_VERSION, 1),
            (FLAGS, 1),
            (CHECKSUM_TYPE, 1),
        ];
        for (field, value) in values {
            new.set(field, value);
        }
        let of_ext3 = [EXT_ATTR, RESIZE_INODE, DIR_INDEX, FILETYPE, SPARSE_SUPER, LARGE_FILE];
        for feature in of_ext3.into_iter().chain([EXTENT, FLEX_BG, HUGE_FILE, DIR_NLINK, EXTRA_ISIZE, METADATA_CSUM]) {
            new.add(feature);
        }
        let seed = Digest::of(uuid).to_string();
        hex::decode_to_slice(&seed[..32], &mut new.0[HASH_SEED]).expect("a digest is hexadecimal");
        new
    }

    /// A field's value.
    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.0)
    }

    /// Changes a field.
    pub fn set(&mut self, field: Field, value: u64) {
        field.set(&mut self.0, value);
    }

    /// A count of blocks, whose high half counts only with `64bit`.
    pub fn get_wide(&self, [low, high]: [Field; 2]) -> u64 {
        self.get(low) | if self.has(features::WIDE) { self.get(high) << 32 } else { 0 }
    }

    /// Changes a count of blocks.
    pub fn set_wide(&mut self, [low, high]: [Field; 2], value: u64) {
        self.set(low, value);
        self.set(high, value >> 32);
    }

    /// The label as text.
    pub fn label(&self) -> String {
        String::from_utf8_lossy(self.0[LABEL].split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
    }

    fn flags(word: Word) -> Field {
        Field::new(0x5C + 4 * word as usize, 4)
    }

    /// Whether a feature is on.
    pub fn has(&self, Feature(word, bit): Feature) -> bool {
        self.get(Self::flags(word)) & u64::from(bit) != 0
    }

    /// Turns a feature on.
    pub fn add(&mut self, Feature(word, bit): Feature) {
        self.set(Self::flags(word), self.get(Self::flags(word)) | u64::from(bit));
    }

    /// The name of a feature that is on and is supported less than this.
    pub fn feature_below(&self, needed: Support) -> Option<String> {
        let words = [Word::Compatible, Word::Incompatible, Word::ReadOnlyCompatible];
        let all = words.into_iter().flat_map(|word| (0..32).map(move |bit| Feature(word, 1 << bit)));
        let mut described = all.filter(|feature| self.has(*feature)).map(Feature::describe);
        described.find(|(_, support)| *support < needed).map(|(name, _)| name)
    }

    /// Whether its numbers agree with each other. No method below may be used otherwise.
    pub fn is_sane(&self) -> bool {
        if self.get(LOG_BLOCK_SIZE) > 6 {
            return false;
        }
        let block = self.block_size();
        let has_clusters = self.has(features::BIGALLOC);
        let max_group = if has_clusters { u64::MAX } else { 8 * block };
        let min_descriptor = if self.has(features::WIDE) { 64 } else { 32 };
        self.get(FIRST_DATA_BLOCK) == u64::from(block == 1024 && !has_clusters)
            && (64..=max_group).contains(&self.get(BLOCKS_PER_GROUP))
            && self.get(BLOCKS_PER_GROUP).is_multiple_of(8)
            && (8..=8 * block).contains(&self.get(INODES_PER_GROUP))
            && (8..1 << 47).contains(&self.blocks())
            && self.groups().checked_mul(self.get(INODES_PER_GROUP)) == Some(self.get(INODES_COUNT))
            && self.get_wide(R_BLOCKS_COUNT) <= self.blocks()
            && (11..=self.get(INODES_COUNT).min(1024)).contains(&self.first_inode().into())
            && (128..=block).contains(&self.inode_size())
            && self.inode_size().is_power_of_two()
            && (min_descriptor..=1024).contains(&self.descriptor_size())
            && self.descriptor_size().is_power_of_two()
            && self.get(RESERVED_GDT_BLOCKS) <= block / 4
            && self.get(LOG_GROUPS_PER_FLEX) < 32
    }

    /// In bytes.
    pub fn block_size(&self) -> u64 {
        1024 << self.get(LOG_BLOCK_SIZE)
    }

    /// How many blocks it has.
    pub fn blocks(&self) -> u64 {
        self.get_wide(BLOCKS_COUNT)
    }

    /// In bytes.
    pub fn inode_size(&self) -> u64 {
        if self.get(REV_LEVEL) == 0 { 128 } else { self.get(INODE_SIZE) }
    }

    /// The first inode that is not the filesystem's own.
    pub fn first_inode(&self) -> u32 {
        if self.get(REV_LEVEL) == 0 { 11 } else { self.get(FIRST_INO) as u32 }
    }

    /// A group descriptor's size in bytes.
    pub fn descriptor_size(&self) -> u64 {
        if self.has(features::WIDE) { self.get(DESC_SIZE) } else { 32 }
    }

    /// How many block groups it has.
    pub fn groups(&self) -> u64 {
        (self.blocks() - self.get(FIRST_DATA_BLOCK)).div_ceil(self.get(BLOCKS_PER_GROUP))
    }

    /// A group's blocks.
    pub fn group(&self, group: u64) -> Range<u64> {
        let start = self.get(FIRST_DATA_BLOCK) + group * self.get(BLOCKS_PER_GROUP);
        start..self.blocks().min(start + self.get(BLOCKS_PER_GROUP))
    }

    /// The blocks of one group's inode table.
    pub fn inode_table_blocks(&self) -> u64 {
        (self.get(INODES_PER_GROUP) * self.inode_size()).div_ceil(self.block_size())
    }

    /// How many group descriptors a block holds.
    pub fn descriptors_per_block(&self) -> u64 {
        self.block_size() / self.descriptor_size()
    }

    /// The blocks that all group descriptors take.
    pub fn descriptor_blocks(&self) -> u64 {
        self.groups().div_ceil(self.descriptors_per_block())
    }

    /// How many of those follow the superblock. With `meta_bg`, the others lie among their groups.
    pub fn leading_descriptor_blocks(&self) -> u64 {
        let all = self.descriptor_blocks();
        if self.has(features::META_BG) { self.get(FIRST_META_BG).min(all) } else { all }
    }

    /// Whether a group starts with a superblock.
    pub fn has_superblock(&self, group: u64) -> bool {
        if group == 0 {
            true
        } else if self.has(features::SPARSE_SUPER2) {
            BACKUP_BGS.iter().any(|field| self.get(*field) == group)
        } else {
            !self.has(features::SPARSE_SUPER) || [3u64, 5, 7].iter().any(|base| base.pow(group.ilog(*base)) == group)
        }
    }

    /// Which blocks of the table of descriptors a group holds, after its superblock if it has one.
    pub fn descriptors_in(&self, group: u64) -> Range<u64> {
        let per_block = self.descriptors_per_block();
        let own = group / per_block;
        if own < self.leading_descriptor_blocks() {
            0..if self.has_superblock(group) { self.leading_descriptor_blocks() } else { 0 }
        } else if [0, 1, per_block - 1].contains(&(group % per_block)) {
            own..own + 1
        } else {
            0..0
        }
    }

    /// The blocks at a group's start that hold the superblock, descriptors, and room for more of them.
    pub fn header_blocks(&self, group: u64) -> u64 {
        let descriptors = self.descriptors_in(group);
        let own = if self.has_superblock(group) { 1 + self.get(RESERVED_GDT_BLOCKS) } else { 0 };
        own + descriptors.end - descriptors.start
    }
}
