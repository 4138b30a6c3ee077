//! Reads single inodes with their attributes and blocks, and verifies every checksum on the way.
//!
//! No number is trusted. All that is read counts against the partition's size, so a damaged filesystem cannot make the
//! work or the memory grow beyond that.

use super::block_map::{DIRECT, pointer};
use super::features::{self, Support};
use super::superblock::{self, Superblock, field};
use super::{checksum, folder, groups, xattr};
use crate::content::{Content, Run, Slice, push_run};
use boardrig_core::{Error, Result};
use mkext4::csum;
use mkext4::spec::{Extent, ExtentHeader, ExtentIdx, Inode, iflags};
use std::collections::BTreeMap;
use std::ops::Range;

/// The flag of an inode that holds its own data.
pub const INLINE_DATA: u32 = 0x1000_0000;
/// The attribute with the inline data that the inode's pointers have no room for.
const MORE_INLINE_DATA: &str = "system.data";
const MAX_EXTENT_DEPTH: u16 = 5;
const MAX_XATTR: u64 = 64 << 10;

/// An open filesystem.
pub struct Reader<'a> {
    from: &'a Slice,
    pub superblock: Superblock,
    block_size: u64,
    seed: Option<u32>,
    /// The first block of each group's inodes.
    inode_tables: Vec<u64>,
    /// How many inodes the groups say are free.
    pub free_inodes: u64,
    /// The bytes that the inodes read so far have, file by file.
    claimed: Vec<Range<u64>>,
    claimed_bytes: u64,
    /// Whether an attribute's value was in an inode of its own.
    pub met_ea_inode: bool,
}

/// An inode as it was read.
pub struct Found {
    pub inode: Inode,
    pub xattrs: BTreeMap<String, Vec<u8>>,
    /// What the checksums of its blocks start from.
    seed: Option<u32>,
    /// Its data, if it holds that itself.
    inline: Option<Vec<u8>>,
}

/// A file's blocks: those with data, and those that are allocated but read as zeros.
#[derive(Default)]
struct Blocks {
    runs: Vec<Run>,
    reserved: Vec<Range<u64>>,
}

/// An error whose way out is e2fsck. It gives the commands for this partition of an image.
pub fn needs_repair(from: &Slice, message: impl Into<String>) -> Error {
    let Slice { start, len, .. } = from;
    Error::failed(message).help(format!(
        "repair it in an uncompressed copy of the image:\n\
         dd if=IMAGE of=part bs=1M iflag=skip_bytes,count_bytes skip={start} count={len}\n\
         e2fsck -fy part\n\
         dd if=part of=IMAGE bs=1M oflag=seek_bytes seek={start} conv=notrunc"
    ))
}

impl<'a> Reader<'a> {
    /// Reads the superblock and the group descriptors.
    pub fn open(from: &'a Slice) -> Result<Self> {
        let superblock = Superblock(from.read(superblock::SIZE, superblock::SIZE)?);
        let seed = checksum::seed(&superblock);
        if seed.is_some() && superblock.get(field::CHECKSUM) != u64::from(csum::superblock(&superblock.0)) {
            return Err(needs_repair(from, "the ext4 filesystem is damaged: its superblock has a wrong checksum"));
        } else if let Some(name) = superblock.feature_below(Support::Read) {
            let message = format!("the ext4 filesystem has the feature {name}, which boardrig cannot read");
            return Err(Error::failed(message).help("give its files as a tar archive instead"));
        } else if !superblock.is_sane() {
            return Err(needs_repair(from, "the ext4 filesystem is damaged: its superblock makes no sense"));
        } else if superblock.has(features::NEEDS_RECOVERY) {
            return Err(needs_repair(from, "the ext4 filesystem was not unmounted, and its journal holds changes"));
        }
        let mut reader = Reader {
            from,
            block_size: superblock.block_size(),
            superblock,
            seed,
            inode_tables: Vec::new(),
            free_inodes: 0,
            claimed: Vec::new(),
            claimed_bytes: 0,
            met_ea_inode: false,
        };
        reader.read_descriptors()?;
        Ok(reader)
    }

    /// The error for a structure that cannot be right.
    pub fn damaged(&self, what: impl std::fmt::Display) -> Error {
        needs_repair(self.from, format!("the ext4 filesystem is damaged: {what}"))
    }

    fn read_descriptors(&mut self) -> Result<()> {
        let superblock = &self.superblock;
        let after_superblock = superblock::SIZE / self.block_size + 1;
        for index in 0..superblock.descriptor_blocks() {
            let first = index * superblock.descriptors_per_block();
            let block = if index < superblock.leading_descriptor_blocks() || index == 0 {
                after_superblock + index
            } else {
                superblock.group(first).start + u64::from(superblock.has_superblock(first))
            };
            let bytes = self.block(block)?;
            let descriptors = bytes.chunks(superblock.descriptor_size() as usize);
            for (group, descriptor) in (first..superblock.groups()).zip(descriptors) {
                let expected = checksum::of_descriptor(superblock, group, descriptor);
                let table = groups::INODE_TABLE.get(descriptor);
                if expected.is_some_and(|expected| expected != checksum::OF_DESCRIPTOR.get(descriptor)) {
                    return Err(self.damaged(format!("group {group} has a wrong checksum")));
                } else if !(after_superblock..superblock.blocks()).contains(&table) {
                    return Err(self.damaged(format!("the inodes of group {group} lie outside it")));
                }
                self.inode_tables.push(table);
                self.free_inodes += groups::FREE_INODES.get(descriptor);
            }
        }
        Ok(())
    }

    fn block(&self, number: u64) -> Result<Vec<u8>> {
        self.from.read(number.saturating_mul(self.block_size), self.block_size)
    }

    /// Notes that blocks belong to an inode, and returns their offset.
    fn claim(&mut self, first: u64, count: u64) -> Result<u64> {
        if first == 0 || count == 0 || first + count > self.superblock.blocks() {
            return Err(self.damaged("a file has blocks outside it"));
        }
        let bytes = first * self.block_size..(first + count) * self.block_size;
        self.claimed_bytes += bytes.end - bytes.start;
        // Files that share their blocks rarely hold more than a few times the filesystem's size.
        let sharing = if self.superblock.has(features::SHARED_BLOCKS) { 64 } else { 1 };
        if self.claimed_bytes / sharing > self.from.len {
            return Err(self.damaged("its files have more blocks than the partition"));
        }
        match self.claimed.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => self.claimed.push(bytes.clone()),
        }
        Ok(bytes.start)
    }

    /// Fails if two of the inodes that were read have the same block.
    pub fn check_no_shared_blocks(&mut self) -> Result<()> {
        self.claimed.sort_by_key(|bytes| bytes.start);
        let overlap = self.claimed.windows(2).find(|pair| pair[0].end > pair[1].start);
        match overlap {
            Some(pair) if !self.superblock.has(features::SHARED_BLOCKS) => {
                Err(self.damaged(format!("block {} is used twice", pair[1].start / self.block_size)))
            }
            _ => Ok(()),
        }
    }

    /// An inode without its attributes, and the bytes after its fields.
    fn bare_inode(&self, number: u32) -> Result<(Found, Vec<u8>)> {
        if !(1..=self.superblock.get(field::INODES_COUNT)).contains(&number.into()) {
            return Err(self.damaged(format!("there is no inode {number}")));
        }
        let per_group = self.superblock.get(field::INODES_PER_GROUP);
        let index = u64::from(number - 1);
        let size = self.superblock.inode_size();
        let table = self.inode_tables[(index / per_group) as usize] * self.block_size;
        let raw = self.from.read(table + index % per_group * size, size)?;
        if let Some(seed) = self.seed {
            let mut sealed = raw.clone();
            checksum::seal_inode(seed, number, &mut sealed);
            if sealed != raw {
                return Err(self.damaged(format!("inode {number} has a wrong checksum")));
            }
        }
        let inode = Inode::decode(&raw).map_err(|cause| self.damaged(cause))?;
        let rest = raw.get(128 + usize::from(inode.extra_isize)..);
        let rest = match rest {
            Some(rest) if inode.links_count > 0 => rest,
            _ => return Err(self.damaged(format!("inode {number} is deleted, or makes no sense"))),
        };
        let seed = self.seed.map(|seed| csum::inode_seed(seed, number, inode.generation));
        Ok((Found { inode, xattrs: BTreeMap::new(), seed, inline: None }, rest.to_vec()))
    }

    /// An inode that is in use, with its attributes.
    pub fn inode(&mut self, number: u32) -> Result<Found> {
        let (mut found, rest) = self.bare_inode(number)?;
        let mut lists = vec![xattr::parse_inode(&rest)];
        if found.inode.file_acl != 0 {
            let block = self.block(found.inode.file_acl)?;
            let expected = self.seed.map(|seed| csum::xattr_block(seed, found.inode.file_acl, &block));
            let is_intact = expected.is_none_or(|expected| xattr::CHECKSUM.get(&block) == u64::from(expected));
            lists.push(if is_intact { xattr::parse_block(&block) } else { None });
        }
        for list in lists {
            for (name, value) in list.ok_or_else(|| self.damaged("extended attributes cannot be read"))? {
                let value = match value {
                    xattr::Value::Here(bytes) => bytes,
                    xattr::Value::InInode(holder) => self.large_value(holder)?,
                };
                found.xattrs.insert(name, value);
            }
        }
        let more = found.xattrs.remove(MORE_INLINE_DATA).unwrap_or_default();
        if found.inode.flags & INLINE_DATA != 0 {
            found.inline = Some([&found.inode.block[..], &more].concat());
        }
        Ok(found)
    }

    fn large_value(&mut self, number: u32) -> Result<Vec<u8>> {
        self.met_ea_inode = true;
        let (holder, _) = self.bare_inode(number)?;
        if holder.inode.size > MAX_XATTR {
            return Err(self.damaged("an extended attribute is too large"));
        }
        // Several files may share a value.
        let claimed = std::mem::take(&mut self.claimed);
        let content = self.content(&holder);
        self.claimed = claimed;
        content?.bytes()
    }

    /// A folder's names with their inode numbers, `.` and `..` among them.
    pub fn names(&mut self, found: &Found) -> Result<Vec<(Vec<u8>, u32)>> {
        let mut names = Vec::new();
        if let Some(inline) = &found.inline {
            // The parent's number comes first, and the entries in the attribute are a list of their own.
            let (in_pointers, in_attribute) = inline.split_at(found.inode.block.len());
            self.add_names(&in_pointers[4..], &mut names)?;
            self.add_names(in_attribute, &mut names)?;
            return Ok(names);
        }
        for run in self.blocks(found)?.runs {
            let len = run.len.min(found.inode.size.saturating_sub(run.at));
            for done in (0..len).step_by(self.block_size as usize) {
                let block = self.from.read(run.on_disk + done, self.block_size)?;
                let is_indexed = found.inode.flags & iflags::INDEX != 0;
                if found.seed.is_some_and(|seed| !folder::is_intact(seed, &block, is_indexed)) {
                    return Err(self.damaged("a folder has a wrong checksum"));
                }
                self.add_names(&block, &mut names)?;
            }
        }
        Ok(names)
    }

    fn add_names(&self, bytes: &[u8], names: &mut Vec<(Vec<u8>, u32)>) -> Result<()> {
        let entries = folder::parse(bytes).ok_or_else(|| self.damaged("a folder's entries do not fill its block"))?;
        names.extend(entries.iter().map(|entry| (entry.name.to_vec(), entry.inode)));
        Ok(())
    }

    /// An inode's data, which stays where it is.
    pub fn content(&mut self, found: &Found) -> Result<Content> {
        let size = found.inode.size;
        if size > self.block_size << 32 {
            return Err(self.damaged("a file is larger than ext4 allows"));
        } else if let Some(inline) = &found.inline {
            // What a file was extended by need not be stored.
            if size > self.from.len.min(16 << 20) {
                return Err(self.damaged("a file is too large to be inline"));
            }
            let mut bytes = inline.clone();
            bytes.resize(size as usize, 0);
            return Ok(Content::of_bytes(bytes));
        }
        let Blocks { runs, reserved } = self.blocks(found)?;
        Content::of_runs(self.from, size, runs, reserved).map_err(|cause| self.damaged(cause))
    }

    fn blocks(&mut self, found: &Found) -> Result<Blocks> {
        let mut blocks = Blocks::default();
        if found.inode.uses_extents() {
            self.extents(&found.inode.block, MAX_EXTENT_DEPTH, found.seed, &mut blocks)?;
            return Ok(blocks);
        }
        let mut at = 0;
        for index in 0..DIRECT + 3 {
            let depth = (index + 1).saturating_sub(DIRECT) as u32;
            self.block_list(pointer(index).get(&found.inode.block), depth, &mut at, &mut blocks)?;
        }
        Ok(blocks)
    }

    fn extents(&mut self, node: &[u8], deepest: u16, seed: Option<u32>, blocks: &mut Blocks) -> Result<()> {
        let header = ExtentHeader::decode(node).map_err(|cause| self.damaged(cause))?;
        let entries = node[ExtentHeader::LEN..].chunks_exact(ExtentHeader::ENTRY_LEN);
        if header.depth > deepest || usize::from(header.entries) > entries.len() {
            return Err(self.damaged("an extent tree makes no sense"));
        }
        for entry in entries.take(header.entries.into()) {
            if header.depth > 0 {
                let leaf = ExtentIdx::decode(entry).leaf;
                self.claim(leaf, 1)?;
                let child = self.block(leaf)?;
                let expected = seed.map(|seed| checksum::of_extents(seed, &child));
                if expected.is_some_and(|(field, value)| field.get(&child) != value) {
                    return Err(self.damaged("an extent tree has a wrong checksum"));
                }
                self.extents(&child, header.depth - 1, seed, blocks)?;
                continue;
            }
            let extent = Extent::decode(entry);
            let on_disk = self.claim(extent.start, extent.len().into())?;
            let at = u64::from(extent.logical) * self.block_size;
            let len = u64::from(extent.len()) * self.block_size;
            if extent.is_unwritten() {
                blocks.reserved.push(at..at + len);
            } else {
                push_run(&mut blocks.runs, Run { at, on_disk, len });
            }
        }
        Ok(())
    }

    /// Follows one pointer of a block list through `depth` levels of indirection.
    fn block_list(&mut self, block: u64, depth: u32, at: &mut u64, blocks: &mut Blocks) -> Result<()> {
        let per_list = self.block_size / 4;
        if block != 0 {
            let on_disk = self.claim(block, 1)?;
            if depth > 0 {
                let list = self.block(block)?;
                return (0..per_list)
                    .try_for_each(|index| self.block_list(pointer(index).get(&list), depth - 1, at, blocks));
            }
            push_run(&mut blocks.runs, Run { at: *at, on_disk, len: self.block_size });
        }
        *at += self.block_size * per_list.pow(depth);
        Ok(())
    }
}
