//! Writes the bytes of a squashfs's files.
//!
//! Blocks wait in a queue, are compressed on all CPUs, and are written in the order that they came in. So the number of
//! threads changes nothing.

use super::{NO_INDEX, PLAIN_BLOCK, Settings, flag};
use crate::content::{Content, is_zero};
use crate::read_only::fields::Record;
use crate::read_only::output::{BATCH, Inode, Output, pieces};
use crate::tree::{Id, Kind, Tree};
use boardrig_core::{Cancel, Result, parallel};
use std::collections::HashMap;

/// Where a file's bytes went.
#[derive(Clone)]
pub struct Placed {
    /// Each is an index into `Data::blocks`, or a hole.
    pub blocks: Vec<Option<usize>>,
    pub fragment: u64,
    pub fragment_offset: u64,
}

/// Where a block went.
pub struct Stored {
    pub at: u64,
    pub stored_size: u64,
}

/// Where everything went.
#[derive(Default)]
pub struct Data {
    pub files: HashMap<Id, Placed>,
    pub blocks: Vec<Stored>,
    /// Indexes into `blocks`.
    pub fragments: Vec<usize>,
}

impl Data {
    /// Appends every file. Files with the same bytes share them.
    pub fn write(tree: &Tree, inodes: &[Inode], settings: &Settings, to: &mut Output, cancel: &Cancel) -> Result<Data> {
        let mut files = Vec::new();
        let mut with_size: HashMap<u64, usize> = HashMap::new();
        for inode in inodes {
            if let Kind::File(content) = &tree.nodes[inode.id].kind {
                files.push((inode, content));
                *with_size.entry(content.size).or_default() += 1;
            }
        }
        let mut writer = Writer { settings, to, cancel, data: Data::default(), queue: Vec::new(), tails: Vec::new() };
        let mut first_with_hash = HashMap::new();
        for (inode, content) in files {
            let mut original = inode.id;
            if with_size[&content.size] > 1 {
                let hash = content.sha256(cancel).map_err(|error| error.during(&inode.path))?;
                original = *first_with_hash.entry(hash).or_insert(inode.id);
            }
            let placed = match writer.data.files.get(&original) {
                Some(placed) => placed.clone(),
                None => writer.file(content).map_err(|error| error.during(&inode.path))?,
            };
            writer.data.files.insert(inode.id, placed);
        }
        writer.close_fragment()?;
        writer.flush()?;
        Ok(writer.data)
    }

    /// The records of the fragment table.
    pub fn fragment_table(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for block in self.fragments.iter().map(|index| &self.blocks[*index]) {
            records.put_u64(block.at).put_u32(block.stored_size).put_u32(0);
        }
        records
    }
}

struct Queued {
    bytes: Vec<u8>,
    /// The flag that turns its compression off.
    plain_flag: u64,
}

struct Writer<'a> {
    settings: &'a Settings,
    to: &'a mut Output,
    cancel: &'a Cancel,
    data: Data,
    queue: Vec<Queued>,
    /// The fragment that is being filled.
    tails: Vec<u8>,
}

impl Writer<'_> {
    fn file(&mut self, content: &Content) -> Result<Placed> {
        let Settings { block, flags, .. } = *self.settings;
        let has_fragment =
            flags & flag::NO_FRAGMENTS == 0 && (content.size < block || flags & flag::ALWAYS_FRAGMENTS != 0);
        let mut placed = Placed { blocks: Vec::new(), fragment: NO_INDEX, fragment_offset: 0 };
        pieces(content, block, self.cancel, |bytes| {
            if has_fragment && (bytes.len() as u64) < block {
                if (self.tails.len() + bytes.len()) as u64 > block {
                    self.close_fragment()?;
                }
                placed.fragment = self.data.fragments.len() as u64;
                placed.fragment_offset = self.tails.len() as u64;
                self.tails.extend(bytes);
            } else if is_zero(&bytes) {
                placed.blocks.push(None);
            } else {
                placed.blocks.push(Some(self.push(bytes, flag::PLAIN_DATA)?));
            }
            Ok(())
        })?;
        Ok(placed)
    }

    fn close_fragment(&mut self) -> Result<()> {
        if !self.tails.is_empty() {
            let tails = std::mem::take(&mut self.tails);
            let index = self.push(tails, flag::PLAIN_FRAGMENTS)?;
            self.data.fragments.push(index);
        }
        Ok(())
    }

    /// Returns the index that the block will have.
    fn push(&mut self, bytes: Vec<u8>, plain_flag: u64) -> Result<usize> {
        if self.queue.len() * self.settings.block as usize >= BATCH {
            self.flush()?;
        }
        self.queue.push(Queued { bytes, plain_flag });
        Ok(self.data.blocks.len() + self.queue.len() - 1)
    }

    fn flush(&mut self) -> Result<()> {
        let packed = parallel::map_on(*parallel::CPUS, &self.queue, |block| {
            self.cancel.check()?;
            self.settings.codec_unless(block.plain_flag).map_or(Ok(None), |codec| codec.compress(&block.bytes))
        })?;
        for (block, packed) in self.queue.drain(..).zip(packed) {
            let plain = if packed.is_some() { 0 } else { PLAIN_BLOCK };
            let bytes = packed.unwrap_or(block.bytes);
            self.data.blocks.push(Stored { at: self.to.append(&bytes)?, stored_size: bytes.len() as u64 | plain });
        }
        Ok(())
    }
}
