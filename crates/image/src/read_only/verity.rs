//! dm-verity's hash tree, as `veritysetup format` lays it out: a superblock, and then the levels from the top down.

use super::fields::Record;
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
/// The hash function.
pub const ALGORITHM: &str = "sha256";

/// All that a board needs to open a partition, as the manifest and the placeholders give it.
#[derive(Clone, Serialize)]
pub struct Verity {
    pub root_hash: String,
    pub salt: String,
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

/// The hash of one block.
pub fn hash(block: &[u8], salt: &[u8]) -> [u8; 32] {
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
