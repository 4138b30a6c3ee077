//! Cuts a file into extents that each fill a cluster, and makes the index that finds them.

use super::{Settings, codec, index};
use crate::read_only::fields::Record;
use boardrig_core::Result;

/// Part of a file, in whole blocks.
pub struct Cluster {
    pub bytes: Vec<u8>,
    /// How many of the file's bytes it holds.
    pub holds: u64,
    pub is_compressed: bool,
}

/// The clusters of one segment of a file. Each but the last holds at least one block's worth, as the index demands.
pub fn clusters(mut ahead: &[u8], settings: &Settings) -> Result<Vec<Cluster>> {
    let block = settings.block as usize;
    let mut clusters = Vec::new();
    while !ahead.is_empty() {
        let filled = if ahead.len() > block { codec::fill(ahead, settings)? } else { None };
        // A cluster is worth it only if the bytes would take more blocks without it.
        if let Some((packed, taken)) = filled.filter(|(packed, taken)| packed.len().next_multiple_of(block) < *taken) {
            let mut bytes = vec![0; packed.len().next_multiple_of(block) - packed.len()];
            bytes.extend(packed);
            clusters.push(Cluster { bytes, holds: taken as u64, is_compressed: true });
            ahead = &ahead[taken..];
            continue;
        }
        for plain in ahead.chunks(block).take(settings.cluster_blocks as usize) {
            let mut bytes = plain.to_vec();
            bytes.resize(block, 0);
            clusters.push(Cluster { bytes, holds: plain.len() as u64, is_compressed: false });
            ahead = &ahead[plain.len()..];
        }
    }
    Ok(clusters)
}

/// A compressed file's index in its full form, while the file is written.
#[derive(Default)]
pub struct Index {
    entries: Vec<u8>,
    /// How many of the file's bytes it covers.
    size: u64,
    pub blocks: u64,
}

impl Index {
    /// Adds the next cluster, which has been written from block `first` on.
    pub fn push(&mut self, cluster: &Cluster, first: u64, settings: &Settings) {
        let offset = self.size % settings.block;
        let blocks = cluster.bytes.len() as u64 / settings.block;
        let kind = if cluster.is_compressed { index::HEAD } else { index::PLAIN };
        self.entries.put_u16(kind).put_u16(offset).put_u32(first);
        let spanned = (offset + cluster.holds) / settings.block;
        for behind in 1..spanned {
            let counts_blocks = behind == 1 && settings.cluster_blocks > 1;
            let back = if counts_blocks { index::BLOCK_COUNT | blocks } else { behind };
            self.entries.put_u16(index::INSIDE).put_u16(offset).put_u16(back).put_u16(spanned - behind);
        }
        self.size += cluster.holds;
        self.blocks += blocks;
    }

    /// Its header and entries.
    pub fn finish(mut self, settings: &Settings) -> Vec<u8> {
        if (self.entries.len() as u64 / 8) < self.size.div_ceil(settings.block) {
            // The last extent reaches into an entry that no other starts in.
            self.entries.put_u16(index::PLAIN).put_u16(self.size % settings.block).put_u32(0);
        }
        let flags = if settings.cluster_blocks > 1 { index::BIG_CLUSTERS } else { 0 };
        let mut raw = Vec::new();
        raw.put_u32(0).put_u16(flags).put_u8(codec::id(settings.compression)).align(16).put(&self.entries);
        raw
    }
}
