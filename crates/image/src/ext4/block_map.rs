//! Gives a file its blocks, and records them in its inode: as a tree of extents, or as ext2's lists of blocks.

use super::space::Space;
use super::superblock::Superblock;
use super::{checksum, features};
use crate::field::Field;
use mkext4::spec::{Extent, ExtentHeader, ExtentIdx, Inode, iflags};
use std::ops::Range;

/// How many of an inode's pointers lead straight to data. Three more lead to lists of one, two and three levels.
pub const DIRECT: u64 = 12;
const MAX_EXTENT: u64 = 32768;
const EXTENTS_IN_INODE: usize = 4;
type Entry = [u8; ExtentHeader::ENTRY_LEN];

/// The size of the largest file, in bytes.
pub fn max_file_size(superblock: &Superblock) -> u64 {
    let block = superblock.block_size();
    let listed = DIRECT + (1..=3).map(|depth| (block / 4).pow(depth)).sum::<u64>();
    let blocks = if superblock.has(features::EXTENT) { u64::MAX } else { listed };
    if superblock.has(features::LARGE_FILE) { blocks.min(u32::MAX.into()) * block } else { i32::MAX as u64 }
}

/// The pointer with this index, in an inode or a list.
pub fn pointer(index: u64) -> Field {
    Field::new(4 * index as usize, 4)
}

/// Takes blocks for these ranges of a file's blocks, and records them in its inode.
pub fn allocate(
    superblock: &Superblock,
    space: &mut Space,
    number: u32,
    inode: &mut Inode,
    wanted: impl IntoIterator<Item = Range<u64>>,
) -> Option<Vec<Extent>> {
    let mut extents = Vec::new();
    for mut range in wanted {
        while !range.is_empty() {
            let taken = space.take_up_to(MAX_EXTENT.min(range.end - range.start))?;
            let len = taken.end - taken.start;
            extents.push(Extent { logical: range.start as u32, raw_len: len as u16, start: taken.start });
            range.start += len;
        }
    }
    let index_blocks = if superblock.has(features::EXTENT) {
        inode.flags |= iflags::EXTENTS;
        extent_tree(superblock, space, number, &extents, &mut inode.block)?
    } else {
        block_lists(superblock.block_size(), space, &extents, &mut inode.block)?
    };
    let data_blocks: u64 = extents.iter().map(|extent| u64::from(extent.len())).sum();
    inode.blocks += (data_blocks + index_blocks) * superblock.block_size() / 512;
    Some(extents)
}

/// Builds the tree from its leaves up, and returns how many blocks it took.
fn extent_tree(
    superblock: &Superblock,
    space: &mut Space,
    number: u32,
    extents: &[Extent],
    root: &mut [u8],
) -> Option<u64> {
    let block_size = superblock.block_size() as usize;
    let mut level = vec![Entry::default(); extents.len()];
    for (extent, entry) in extents.iter().zip(&mut level) {
        extent.encode(entry);
    }
    let mut depth = 0;
    let mut taken = 0;
    while level.len() > EXTENTS_IN_INODE {
        let mut parents = Vec::new();
        for entries in level.chunks(ExtentIdx::node_capacity(block_size)) {
            let mut block = vec![0; block_size];
            fill_node(&mut block, entries, depth);
            if let Some(seed) = checksum::inode_seed(superblock, number) {
                let (field, value) = checksum::of_extents(seed, &block);
                field.set(&mut block, value);
            }
            let leaf = space.take_one()?;
            space.write(leaf, &block);
            let mut parent = Entry::default();
            // Both kinds of entry start with their first block in the file.
            ExtentIdx { logical: Extent::decode(&entries[0]).logical, leaf }.encode(&mut parent);
            parents.push(parent);
        }
        taken += parents.len() as u64;
        level = parents;
        depth += 1;
    }
    fill_node(root, &level, depth);
    Some(taken)
}

fn fill_node(node: &mut [u8], entries: &[Entry], depth: u16) {
    let max = (node.len() - ExtentHeader::LEN) / ExtentHeader::ENTRY_LEN;
    ExtentHeader { entries: entries.len() as u16, max: max as u16, depth, generation: 0 }.encode(node);
    let bytes = entries.as_flattened();
    node[ExtentHeader::LEN..][..bytes.len()].copy_from_slice(bytes);
}

/// A block, and its place among the pointers of one level.
struct Pointer {
    index: u32,
    block: u32,
}

/// Builds the lists from their leaves up, and returns how many blocks they took.
fn block_lists(block_size: u64, space: &mut Space, extents: &[Extent], root: &mut [u8]) -> Option<u64> {
    let per_list = block_size as u32 / 4;
    for direct in pointers_within(extents, 0..DIRECT) {
        pointer(direct.index.into()).set(root, direct.block.into());
    }
    let mut start = DIRECT;
    let mut taken = 0;
    for depth in 1..=3 {
        let end = start + u64::from(per_list).pow(depth);
        let mut level = pointers_within(extents, start..end);
        for _ in 0..depth {
            let mut parents = Vec::new();
            for children in level.chunk_by(|a, b| a.index / per_list == b.index / per_list) {
                let mut list = vec![0; block_size as usize];
                for child in children {
                    pointer((child.index % per_list).into()).set(&mut list, child.block.into());
                }
                let block = space.take_one()?;
                space.write(block, &list);
                parents.push(Pointer { index: children[0].index / per_list, block: block as u32 });
            }
            taken += parents.len() as u64;
            level = parents;
        }
        pointer(DIRECT - 1 + u64::from(depth)).set(root, level.first().map_or(0, |top| top.block.into()));
        start = end;
    }
    Some(taken)
}

/// The file's blocks in a range, numbered from the range's start.
fn pointers_within(extents: &[Extent], range: Range<u64>) -> Vec<Pointer> {
    let mut pointers = Vec::new();
    for extent in extents {
        let first = u64::from(extent.logical);
        for at in first.max(range.start)..range.end.min(first + u64::from(extent.len())) {
            pointers.push(Pointer { index: (at - range.start) as u32, block: (extent.start + at - first) as u32 });
        }
    }
    pointers
}
