//! Inodes, folders and tables lie in chains of blocks of 8 KiB, each compressed by itself.
//!
//! A reference to a record has the offset of its block in the chain, above 16 bits for its offset in that block.

use super::codec::Codec;
use crate::content::Slice;
use crate::read_only::fields::{Fields, Record};
use crate::read_only::inodes::{Budget, damaged};
use crate::read_only::output::Output;
use boardrig_core::Result;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

const BLOCK: u64 = 8192;
/// In the header of a block that is not compressed.
pub const PLAIN: u64 = 0x8000;

/// Where the next bytes are read.
#[derive(Clone, Copy)]
pub struct Cursor {
    block: u64,
    offset: usize,
}

impl Cursor {
    /// At a reference into the chain that starts at `chain`.
    pub fn new(chain: u64, reference: u64) -> Cursor {
        Cursor { block: chain.saturating_add(reference >> 16), offset: (reference & 0xFFFF) as usize }
    }
}

struct Block {
    bytes: Vec<u8>,
    next: u64,
}

/// Reads records, and decompresses each block once.
pub struct Chains<'a> {
    from: &'a Slice,
    codec: &'a Codec,
    blocks: HashMap<u64, Block>,
    budget: Budget,
}

impl<'a> Chains<'a> {
    /// Those of this filesystem.
    pub fn new(from: &'a Slice, codec: &'a Codec) -> Self {
        Chains { from, codec, blocks: HashMap::new(), budget: Budget::default() }
    }

    fn block(&mut self, at: u64) -> Result<&Block> {
        let vacant = match self.blocks.entry(at) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        self.budget.spend(BLOCK)?;
        let header = self.from.read(at, 2)?.u16(0);
        let len = header & !PLAIN;
        if len > BLOCK {
            return Err(damaged("a block of metadata is too long"));
        }
        let stored = self.from.read(at + 2, len)?;
        let bytes = if header & PLAIN != 0 { stored } else { self.codec.decompress(&stored, BLOCK)? };
        Ok(vacant.insert(Block { bytes, next: at + 2 + len }))
    }

    /// The next `len` bytes.
    pub fn read(&mut self, cursor: &mut Cursor, len: u64) -> Result<Vec<u8>> {
        self.budget.spend(len)?;
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < len {
            let block = self.block(cursor.block)?;
            let rest = block.bytes.get(cursor.offset..).filter(|rest| !rest.is_empty());
            let rest = rest.ok_or_else(|| damaged("a record lies outside its block"))?;
            let taken = rest.len().min(len as usize - bytes.len());
            bytes.extend_from_slice(&rest[..taken]);
            cursor.offset += taken;
            if taken == rest.len() {
                *cursor = Cursor { block: block.next, offset: 0 };
            }
        }
        Ok(bytes)
    }

    /// One record of a table.
    pub fn record(&mut self, table: Table, number: u64, len: u64) -> Result<Vec<u8>> {
        if number >= table.count {
            return Err(damaged(format!("a table of {} records lacks record {number}", table.count)));
        }
        let block = self.from.read(table.index.saturating_add(number * len / BLOCK * 8), 8)?.u64(0);
        self.read(&mut Cursor::new(block, number * len % BLOCK), len)
    }
}

/// Records of one size, in a chain whose blocks an index lists.
#[derive(Clone, Copy, Default)]
pub struct Table {
    pub index: u64,
    pub count: u64,
}

/// A chain that is being written.
pub struct Chain<'a> {
    codec: Option<&'a Codec>,
    stored: Vec<u8>,
    starts: Vec<u64>,
    open: Vec<u8>,
}

impl<'a> Chain<'a> {
    /// An empty one, which is compressed if it has a codec.
    pub fn new(codec: Option<&'a Codec>) -> Self {
        Chain { codec, stored: Vec::new(), starts: Vec::new(), open: Vec::new() }
    }

    /// The reference that the next record gets.
    pub fn reference(&self) -> u64 {
        (self.stored.len() as u64) << 16 | self.open.len() as u64
    }

    /// Adds a record.
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        self.open.extend_from_slice(record);
        while self.open.len() as u64 >= BLOCK {
            self.close_block()?;
        }
        Ok(())
    }

    fn close_block(&mut self) -> Result<()> {
        let block: Vec<u8> = self.open.drain(..self.open.len().min(BLOCK as usize)).collect();
        self.starts.push(self.stored.len() as u64);
        match self.codec.map(|codec| codec.compress(&block)).transpose()?.flatten() {
            Some(packed) => self.stored.put_u16(packed.len() as u64).put(&packed),
            None => self.stored.put_u16(block.len() as u64 | PLAIN).put(&block),
        };
        Ok(())
    }

    /// Appends the blocks to the filesystem, and returns their index.
    pub fn write(mut self, to: &mut Output) -> Result<Vec<u8>> {
        if !self.open.is_empty() {
            self.close_block()?;
        }
        let at = to.append(&self.stored)?;
        Ok(self.starts.iter().flat_map(|start| (at + start).to_le_bytes()).collect())
    }
}

/// Appends records as a table, and returns the offset of its index.
pub fn write_table(records: &[u8], codec: Option<&Codec>, to: &mut Output) -> Result<u64> {
    let mut chain = Chain::new(codec);
    chain.push(records)?;
    let index = chain.write(to)?;
    to.append(&index)
}
