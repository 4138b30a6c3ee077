//! Recognises a dm-verity tree that came with a base, by its superblock or else by its shape.

use super::fields::Fields;
use super::verity::{ALGORITHM, BLOCK, MAGIC, hash};
use crate::content::{Slice, is_zero};
use boardrig_recipe::SECTOR;
use std::ops::Range;

/// A tree that somebody else made.
pub struct ExistingTree {
    /// From its first block on.
    bytes: Slice,
    has_superblock: bool,
    is_salted_sha256: bool,
    digest_len: u64,
    data_block: u64,
    hash_block: u64,
    data_blocks: u64,
    salt: Vec<u8>,
}

impl ExistingTree {
    /// The tree that the bytes start with, if they have a superblock that makes sense.
    pub fn read(bytes: &Slice) -> Option<ExistingTree> {
        let raw = bytes.read(0, SECTOR).ok().filter(|raw| raw.starts_with(MAGIC))?;
        let algorithm = raw[32..64].split(|byte| *byte == 0).next()?;
        let tree = ExistingTree {
            bytes: bytes.clone(),
            has_superblock: true,
            is_salted_sha256: algorithm == ALGORITHM.as_bytes() && raw.u32(12) == 1,
            digest_len: if algorithm.ends_with(b"512") || algorithm.ends_with(b"384") { 64 } else { 32 },
            data_block: raw.u32(64),
            hash_block: raw.u32(68),
            data_blocks: raw.u64(72),
            salt: raw[88..].get(..raw.u16(80) as usize)?.to_vec(),
        };
        let has_blocks = [tree.data_block, tree.hash_block].iter().all(|size| (512..=1 << 19).contains(size));
        (has_blocks && (1..1 << 40).contains(&tree.data_blocks)).then_some(tree)
    }

    /// The tree without a superblock that the bytes start with, if they look like one for this much data: each level
    /// ends with as many hashes as it should, and then with zeros.
    pub fn by_shape(bytes: &Slice, data_len: u64) -> Option<ExistingTree> {
        let tree = ExistingTree {
            bytes: bytes.clone(),
            has_superblock: false,
            is_salted_sha256: false,
            digest_len: 32,
            data_block: BLOCK,
            hash_block: BLOCK,
            data_blocks: data_len.div_ceil(BLOCK),
            salt: Vec::new(),
        };
        let mut end = tree.len();
        let mut hashes = tree.data_blocks;
        for blocks in tree.levels() {
            let last = bytes.read(end - BLOCK, BLOCK).ok()?;
            let (used, padding) = last.split_at((hashes * tree.digest_len - (blocks - 1) * BLOCK) as usize);
            if used.chunks(8).any(is_zero) || !is_zero(padding) {
                return None;
            }
            end -= blocks * BLOCK;
            hashes = blocks;
        }
        (tree.data_blocks > 1).then_some(tree)
    }

    /// Whether any level ends with zeros. The shape of one that has none is that of any compressed file.
    pub fn has_padding(&self) -> bool {
        let per_block = self.hash_block / self.digest_len;
        self.data_blocks != per_block.pow(self.levels().len() as u32)
    }

    /// The number of blocks in each level, from the bottom up.
    fn levels(&self) -> Vec<u64> {
        let per_block = self.hash_block / self.digest_len;
        let counts =
            std::iter::successors(Some(self.data_blocks), |count| (*count > 1).then(|| count.div_ceil(per_block)));
        counts.skip(1).collect()
    }

    /// The bytes that it takes, with its superblock.
    pub fn len(&self) -> u64 {
        (u64::from(self.has_superblock) + self.levels().iter().sum::<u64>()) * self.hash_block
    }

    /// In hexadecimal, unless it has another algorithm or no level.
    pub fn root_hash(&self) -> Option<String> {
        let top = self.bytes.read(self.hash_block, self.hash_block).ok()?;
        (self.is_salted_sha256 && self.data_blocks > 1).then(|| hex::encode(hash(&top, &self.salt)))
    }

    /// In hexadecimal, unless it is so plain that a file could have it by chance.
    pub fn salt(&self) -> Option<String> {
        (self.salt.len() >= 4 && !is_zero(&self.salt)).then(|| hex::encode(&self.salt))
    }

    /// Where it lies in the partition that it was found in.
    pub fn range_in(&self, partition: &Slice) -> Range<u64> {
        let start = self.bytes.start - partition.start;
        start..partition.len.min(start + self.len())
    }

    /// Whether it can be the tree of this data. With SHA-256 that is judged by the blocks that hold the superblock of a
    /// filesystem, and otherwise only by size.
    pub fn may_cover(&self, data: &Slice) -> bool {
        if data.len < self.data_blocks * self.data_block {
            return false;
        }
        let levels = self.levels();
        let (true, Some(bottom)) = (self.is_salted_sha256, levels.first()) else { return true };
        let start = self.len() - bottom * self.hash_block;
        (0..BLOCK.div_ceil(self.data_block).min(self.data_blocks)).all(|number| {
            let block = data.read(number * self.data_block, self.data_block);
            let recorded = self.bytes.read(start + number * self.digest_len, self.digest_len);
            block.is_ok_and(|block| recorded.is_ok_and(|recorded| recorded == hash(&block, &self.salt)))
        })
    }
}
