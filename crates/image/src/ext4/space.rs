//! The blocks of a filesystem while it is planned: which are free, and what the others will hold.
//!
//! Blocks are given out from the lowest on, so the same tree gives the same layout. A method returns nothing when the
//! filesystem is full.

use super::superblock::Superblock;
use std::collections::BTreeMap;
use std::ops::Range;

/// Free blocks, and the metadata to write.
pub struct Space {
    block_size: u64,
    /// The end of each free range, by its start.
    free: BTreeMap<u64, u64>,
    /// Bytes, each with their offset in the filesystem.
    pub metadata: Vec<(u64, Vec<u8>)>,
    /// Blocks that must be zeros wherever no metadata is written.
    pub zeroed: Vec<Range<u64>>,
}

impl Space {
    /// All blocks but the groups' headers.
    pub fn new(superblock: &Superblock) -> Option<Space> {
        let mut free: BTreeMap<u64, u64> = BTreeMap::new();
        for group in 0..superblock.groups() {
            let blocks = superblock.group(group);
            let start = blocks.start + superblock.header_blocks(group);
            match free.last_entry() {
                _ if start > blocks.end => return None,
                _ if start == blocks.end => {}
                Some(mut last) if *last.get() == start => *last.get_mut() = blocks.end,
                _ => _ = free.insert(start, blocks.end),
            }
        }
        Some(Space { block_size: superblock.block_size(), free, metadata: Vec::new(), zeroed: Vec::new() })
    }

    /// How many blocks are free.
    pub fn free_blocks(&self) -> u64 {
        self.free.iter().map(|(start, end)| end - start).sum()
    }

    /// The free ranges among these blocks.
    pub fn free_within(&self, blocks: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.free.range(..=blocks.start).next_back().map_or(blocks.start, |(start, _)| *start);
        let ranges = self.free.range(first..blocks.end);
        let clipped = ranges.map(move |(start, end)| blocks.start.max(*start)..blocks.end.min(*end));
        clipped.filter(|range| !range.is_empty())
    }

    /// Takes the first `count` consecutive free blocks among these.
    pub fn take_within(&mut self, blocks: Range<u64>, count: u64) -> Option<u64> {
        let first = self.free_within(blocks).find(|range| range.end - range.start >= count)?.start;
        let (&start, &end) = self.free.range(..=first).next_back()?;
        self.free.remove(&start);
        self.free.extend([(start, first), (first + count, end)].into_iter().filter(|(start, end)| start < end));
        Some(first)
    }

    /// Takes the lowest free blocks, as many of `count` as are consecutive.
    pub fn take_up_to(&mut self, count: u64) -> Option<Range<u64>> {
        let (start, end) = self.free.pop_first()?;
        if start + count < end {
            self.free.insert(start + count, end);
        }
        Some(start..end.min(start + count))
    }

    /// Takes the lowest free block.
    pub fn take_one(&mut self) -> Option<u64> {
        self.take_up_to(1).map(|blocks| blocks.start)
    }

    /// Plans to write bytes from the start of a block on.
    pub fn write(&mut self, block: u64, bytes: &[u8]) {
        let offset = block * self.block_size;
        match self.metadata.last_mut() {
            Some((start, before)) if *start + before.len() as u64 == offset && before.len() < 1 << 20 => {
                before.extend_from_slice(bytes);
            }
            _ => self.metadata.push((offset, bytes.to_vec())),
        }
    }
}
