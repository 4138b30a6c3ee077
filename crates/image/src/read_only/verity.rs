//! dm-verity's hash tree, as `veritysetup format` lays it out: a superblock, and then the levels from the top down.

use super::fields::{Fields, Record};
use super::output::Output;
use crate::content::Slice;
use crate::layout::identifier;
use crate::volume::uuid_text;
use boardrig_core::{Cancel, Digest, Result, parallel};
use boardrig_recipe::SECTOR;
use serde::Serialize;
use sha2::{Digest as _, Sha256};

/// The size of data blocks and of hash blocks.
pub const BLOCK: u64 = 4096;
/// What a superblock starts with.
pub const MAGIC: &[u8] = b"verity\0\0";
const ALGORITHM: &str = "sha256";

/// All that a board needs to open a partition, as the manifest and the placeholders give it.
#[derive(Clone, Serialize)]
pub struct Verity {
    pub root_hash: String,
    salt: String,
    uuid: String,
    algorithm: &'static str,
    block_size: u64,
    data_blocks: u64,
    data_sectors: u64,
    /// Of the superblock, in bytes.
    hash_offset: u64,
    hash_start_block: u64,
    /// The line for the device mapper.
    table: String,
    /// The value of `dm-mod.create=`.
    dm_mod_create: String,
}

/// Appends a tree over all that the output holds, which must be whole blocks. The same data gets the same tree.
pub fn append(to: &mut Output, name: &str, partuuid: &str, cancel: &Cancel) -> Result<Verity> {
    let data = to.slice()?;
    let data_blocks = data.len / BLOCK;
    let content = Digest::of(hash_blocks(&data, &[], cancel)?);
    let salt = Sha256::digest(format!("{content} verity salt"));
    let uuid = identifier(&None, content, "verity");

    let mut levels = Vec::new();
    let mut hashes = hash_blocks(&data, &salt, cancel)?;
    while hashes.len() > Sha256::output_size() {
        hashes.align(BLOCK);
        let above = hash_each(&hashes, &salt);
        levels.push(std::mem::replace(&mut hashes, above));
    }
    let mut superblock = MAGIC.to_vec();
    superblock.put_u32(1).put_u32(1).put(&uuid).put(ALGORITHM.as_bytes()).align(64);
    superblock.put_u32(BLOCK).put_u32(BLOCK).put_u64(data_blocks).put_u64(salt.len() as u64).put(&salt);
    to.append(superblock.align(BLOCK))?;
    for level in levels.iter().rev() {
        to.append(level)?;
    }

    let root_hash = hex::encode(hashes);
    let salt = hex::encode(salt);
    let data_sectors = data.len / SECTOR;
    let hash_start_block = data_blocks + 1;
    let devices = format!("PARTUUID={partuuid} PARTUUID={partuuid}");
    let table = format!(
        "0 {data_sectors} verity 1 {devices} {BLOCK} {BLOCK} {data_blocks} {hash_start_block} {ALGORITHM} {root_hash} {salt}"
    );
    Ok(Verity {
        root_hash,
        salt,
        uuid: uuid_text(&uuid),
        algorithm: ALGORITHM,
        block_size: BLOCK,
        data_blocks,
        data_sectors,
        hash_offset: data.len,
        hash_start_block,
        dm_mod_create: format!("{name},,,ro,{table}"),
        table,
    })
}

fn hash(block: &[u8], salt: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(block).finalize().into()
}

fn hash_each(blocks: &[u8], salt: &[u8]) -> Vec<u8> {
    blocks.chunks(BLOCK as usize).flat_map(|block| hash(block, salt)).collect()
}

fn hash_blocks(data: &Slice, salt: &[u8], cancel: &Cancel) -> Result<Vec<u8>> {
    const STEP: u64 = 1 << 20;
    let starts = Vec::from_iter((0..data.len).step_by(STEP as usize));
    let hashes = parallel::map(&starts, |&at| {
        cancel.check()?;
        Ok(hash_each(&data.read(at, STEP.min(data.len - at))?, salt))
    });
    Ok(hashes?.concat())
}

/// A tree that somebody else made.
pub struct Existing {
    /// From its superblock on.
    bytes: Slice,
    is_salted_sha256: bool,
    digest_len: u64,
    data_block: u64,
    hash_block: u64,
    data_blocks: u64,
    salt: Vec<u8>,
}

impl Existing {
    /// The tree that the bytes start with, if they have a superblock that makes sense.
    pub fn read(bytes: &Slice) -> Option<Existing> {
        let raw = bytes.read(0, SECTOR).ok().filter(|raw| raw.starts_with(MAGIC))?;
        let algorithm = raw[32..64].split(|byte| *byte == 0).next()?;
        let tree = Existing {
            bytes: bytes.clone(),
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

    /// The number of blocks in each level, from the bottom up.
    fn levels(&self) -> Vec<u64> {
        let per_block = self.hash_block / self.digest_len;
        let counts =
            std::iter::successors(Some(self.data_blocks), |count| (*count > 1).then(|| count.div_ceil(per_block)));
        counts.skip(1).collect()
    }

    /// The bytes that it takes, with its superblock.
    pub fn len(&self) -> u64 {
        (1 + self.levels().iter().sum::<u64>()) * self.hash_block
    }

    /// In hexadecimal, unless it has another algorithm or no level.
    pub fn root_hash(&self) -> Option<String> {
        let top = self.bytes.read(self.hash_block, self.hash_block).ok()?;
        (self.is_salted_sha256 && self.data_blocks > 1).then(|| hex::encode(hash(&top, &self.salt)))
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
