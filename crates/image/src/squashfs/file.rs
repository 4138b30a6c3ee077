//! A file in a squashfs, which is decompressed when it is read.

use super::PLAIN_BLOCK;
use super::codec::Codec;
use crate::content::{Packed, Slice};
use crate::read_only::cache::Cache;
use crate::read_only::inodes::damaged;
use boardrig_core::Result;
use std::ops::Range;
use std::sync::Arc;

/// What all files of one filesystem share.
pub struct Blocks {
    pub from: Slice,
    pub codec: Codec,
    pub size: u64,
    pub fragments: Cache,
}

impl Blocks {
    fn read(&self, at: u64, stored_size: u64) -> Result<Vec<u8>> {
        let len = stored_size & !PLAIN_BLOCK;
        if len > self.size {
            return Err(damaged("a block is too long"));
        }
        let stored = self.from.read(at, len)?;
        if stored_size & PLAIN_BLOCK != 0 { Ok(stored) } else { self.codec.decompress(&stored, self.size) }
    }
}

/// The end of a file, in a block that it shares with others.
pub struct Fragment {
    pub block: u64,
    pub stored_size: u64,
    pub offset: usize,
}

/// Where a file's bytes are.
pub struct File {
    pub blocks: Arc<Blocks>,
    pub size: u64,
    pub start: u64,
    /// Of each block in turn. A hole has zero.
    pub stored_sizes: Vec<u32>,
    pub fragment: Option<Fragment>,
}

impl File {
    fn range(&self, block: usize) -> Range<u64> {
        let start = block as u64 * self.blocks.size;
        start..self.size.min(start + self.blocks.size)
    }
}

impl Packed for File {
    fn stored(&self) -> Vec<Range<u64>> {
        let blocks = (0..self.stored_sizes.len()).filter(|block| self.stored_sizes[*block] != 0);
        let fragment = self.fragment.as_ref().map(|_| self.stored_sizes.len());
        blocks.chain(fragment).map(|block| self.range(block)).collect()
    }

    fn unpack(&self, take: &mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut on_disk = self.start;
        for (block, &stored_size) in self.stored_sizes.iter().enumerate().filter(|(_, size)| **size != 0) {
            let range = self.range(block);
            let bytes = self.blocks.read(on_disk, stored_size.into())?;
            if bytes.len() as u64 != range.end - range.start {
                return Err(damaged("a block has the wrong length"));
            }
            take(range.start, &bytes)?;
            on_disk += u64::from(stored_size) & !PLAIN_BLOCK;
        }
        let Some(fragment) = &self.fragment else { return Ok(()) };
        let range = self.range(self.stored_sizes.len());
        let block =
            self.blocks.fragments.get(fragment.block, || self.blocks.read(fragment.block, fragment.stored_size))?;
        let tail = block.get(fragment.offset..).and_then(|rest| rest.get(..(range.end - range.start) as usize));
        take(range.start, tail.ok_or_else(|| damaged("a file's end lies outside its fragment"))?)
    }
}
