//! A folder's blocks: lists of names, under a hash tree if there are several and the filesystem has `dir_index`.

use super::superblock::{HASH_SEED, Superblock, field};
use super::{checksum, features};
use crate::field::Field;
use mkext4::csum;
use mkext4::dirhash::{self, Signedness};

const INODE: Field = Field::new(0, 4);
const RECORD_LENGTH: Field = Field::new(4, 2);
const NAME_LENGTH: Field = Field::new(6, 1);
const FILE_TYPE: Field = Field::new(7, 1);
const HEADER: usize = 8;
/// The start of the empty entry that ends a block and holds its checksum.
const TAIL: [u8; 8] = [0, 0, 0, 0, 12, 0, 0, 0xDE];
/// Where the index starts in the hash tree's root, and in its other nodes.
const ROOT_INDEX: usize = 32;
const NODE_INDEX: usize = 8;

/// One name in a folder.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub inode: u32,
    pub file_type: u8,
}

impl Entry<'_> {
    fn size(&self) -> usize {
        (HEADER + self.name.len()).next_multiple_of(4)
    }
}

const UNUSED: Entry = Entry { name: b"", inode: 0, file_type: 0 };

/// The entries in use, or nothing if they do not fill the bytes. A hash tree's index hides in unused ones.
pub fn parse(mut bytes: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let header = bytes.get(..HEADER)?;
        let length = match RECORD_LENGTH.get(header) {
            0 | 0xFFFF => 1 << 16,
            length => length as usize,
        };
        let (record, rest) = bytes.split_at_checked(length)?;
        let name = record.get(HEADER..HEADER + NAME_LENGTH.get(header) as usize)?;
        if INODE.get(header) != 0 {
            entries.push(Entry { name, inode: INODE.get(header) as u32, file_type: FILE_TYPE.get(header) as u8 });
        }
        bytes = rest;
    }
    Some(entries)
}

/// Whether a block has the right checksum. An index has its own kind, which is not checked, since it is never used.
pub fn is_intact(inode_seed: u32, block: &[u8], is_indexed: bool) -> bool {
    let tail = &block[block.len() - 12..];
    let spans_block = |at: usize| RECORD_LENGTH.get(&block[at..]) == (block.len() - at).min(0xFFFF) as u64;
    let is_index = (INODE.get(block) == 0 && spans_block(0)) || (RECORD_LENGTH.get(block) == 12 && spans_block(12));
    (is_indexed && is_index) || (tail[..8] == TAIL && tail[8..] == csum::dirent_block(inode_seed, block).to_le_bytes())
}

/// A folder's content.
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub is_indexed: bool,
}

/// Encodes the folders of one inode.
pub struct Encoder<'a> {
    superblock: &'a Superblock,
    block_size: usize,
    seed: Option<u32>,
}

/// A block of the folder, and the lowest hash in it.
#[derive(Clone, Copy)]
struct Branch {
    hash: u32,
    block: usize,
}

impl<'a> Encoder<'a> {
    /// For the folder with this inode number.
    pub fn new(superblock: &'a Superblock, number: u32) -> Self {
        Encoder {
            superblock,
            block_size: superblock.block_size() as usize,
            seed: checksum::inode_seed(superblock, number),
        }
    }

    /// The entries, of which `.` and `..` are the first, in at least `min_size` bytes.
    pub fn encode(&self, entries: &[Entry], min_size: usize) -> Encoded {
        let lists = self.split(entries);
        if lists.len() > 1
            && let Some(bytes) = self.hash_tree(entries)
        {
            return Encoded { bytes, is_indexed: true };
        }
        let mut bytes = lists.into_iter().map(|list| self.list(list)).collect::<Vec<_>>().concat();
        while bytes.len() < min_size {
            bytes.extend(self.list(&[UNUSED]));
        }
        Encoded { bytes, is_indexed: false }
    }

    /// The bytes of a block that entries may take.
    fn room(&self) -> usize {
        self.block_size - if self.seed.is_some() { 12 } else { 0 }
    }

    /// The entries of each block.
    fn split<'e>(&self, entries: &'e [Entry<'e>]) -> Vec<&'e [Entry<'e>]> {
        let mut lists = Vec::new();
        let mut first = 0;
        let mut used = 0;
        for (index, entry) in entries.iter().enumerate() {
            if used + entry.size() > self.room() {
                lists.push(&entries[first..index]);
                first = index;
                used = 0;
            }
            used += entry.size();
        }
        lists.push(&entries[first..]);
        lists
    }

    /// A block with entries, of which the last reaches up to `end`.
    fn block(&self, entries: &[Entry], end: usize) -> Vec<u8> {
        let mut block = vec![0; self.block_size];
        let mut at = 0;
        for (index, entry) in entries.iter().enumerate() {
            let length = if index + 1 == entries.len() { end - at } else { entry.size() };
            let record = &mut block[at..];
            INODE.set(record, entry.inode.into());
            RECORD_LENGTH.set(record, length.min(0xFFFF) as u64);
            NAME_LENGTH.set(record, entry.name.len() as u64);
            FILE_TYPE.set(record, if self.superblock.has(features::FILETYPE) { entry.file_type.into() } else { 0 });
            record[HEADER..][..entry.name.len()].copy_from_slice(entry.name);
            at += length;
        }
        block
    }

    fn list(&self, entries: &[Entry]) -> Vec<u8> {
        let mut block = self.block(entries, self.room());
        if let Some(seed) = self.seed {
            let checksum = csum::dirent_block(seed, &block).to_le_bytes();
            block[self.room()..].copy_from_slice(&[&TAIL[..], &checksum].concat());
        }
        block
    }

    /// The root, the lists in the order of their hashes, and a level of nodes if the root cannot hold them all. Nothing,
    /// if the filesystem has no hash trees or the folder is too large for one.
    fn hash_tree(&self, entries: &[Entry]) -> Option<Vec<u8>> {
        let signedness = match self.superblock.get(field::FLAGS) & 3 {
            _ if !self.superblock.has(features::DIR_INDEX) => return None,
            1 => Signedness::Signed,
            2 => Signedness::Unsigned,
            // The first kernel that mounts it decides.
            _ => return None,
        };
        let seed = dirhash::seed_from_uuid(self.superblock.0[HASH_SEED].try_into().ok()?);
        // The highest hash stands for the folder's end.
        let hash = |entry: &Entry| dirhash::half_md4(&seed, signedness, entry.name).0.min(u32::MAX - 3);
        let (dots, names) = entries.split_at(2);
        let mut names = names.to_vec();
        names.sort_by_cached_key(hash);

        let mut blocks = vec![self.block(dots, self.block_size)];
        let mut branches = Vec::new();
        let mut previous = None;
        for list in self.split(&names) {
            let first = hash(&list[0]);
            // The lowest bit says that names with this hash start in the block before.
            branches.push(Branch { hash: first | u32::from(previous == Some(first)), block: blocks.len() });
            blocks.push(self.list(list));
            previous = list.last().map(hash);
        }
        let has_nodes = branches.len() > self.limit(ROOT_INDEX);
        if has_nodes {
            for children in std::mem::take(&mut branches).chunks(self.limit(NODE_INDEX)) {
                let mut node = self.block(&[UNUSED], self.block_size);
                self.index(&mut node, NODE_INDEX, children);
                branches.push(Branch { hash: children[0].hash, block: blocks.len() });
                blocks.push(node);
            }
        }
        if branches.len() > self.limit(ROOT_INDEX) {
            return None;
        }
        // Half MD4, the length of this header, and the levels below the root.
        blocks[0][28..31].copy_from_slice(&[1, 8, has_nodes.into()]);
        self.index(&mut blocks[0], ROOT_INDEX, &branches);
        Some(blocks.concat())
    }

    /// How many branches an index that starts here can have.
    fn limit(&self, start: usize) -> usize {
        (self.block_size - start) / 8 - usize::from(self.seed.is_some())
    }

    fn index(&self, block: &mut [u8], start: usize, branches: &[Branch]) {
        let limit = self.limit(start);
        for (branch, slot) in branches.iter().zip(block[start..].chunks_exact_mut(8)) {
            Field::new(0, 4).set(slot, branch.hash.into());
            Field::new(4, 4).set(slot, branch.block as u64);
        }
        // These take the place of the first branch's hash.
        Field::new(start, 2).set(block, limit as u64);
        Field::new(start + 2, 2).set(block, branches.len() as u64);
        if let Some(seed) = self.seed {
            let checksum = csum::dx_block(seed, block, start, branches.len() as u16, limit as u16);
            Field::new(start + 8 * limit + 4, 4).set(block, checksum.into());
        }
    }
}
