//! Reads ext2, ext3 and ext4 as vendors make them.
//!
//! `mkext4` decodes the structures. Its own reader takes only 4 KiB blocks and extents, while Buildroot and mke2fs
//! give small filesystems 1 KiB blocks, and ext2 has block lists; so the walk is ours.

use crate::content::{Content, Run, Slice, push_run};
use crate::tree::{Id, Kind, Meta, Node, OwnerIds, ROOT, Tree};
use crate::volume::{Format, Volume};
use boardrig_core::{Cancel, Context, Error, Result};
use mkext4::SpecialKind;
use mkext4::spec::inode::FileType;
use mkext4::spec::{self, DirentIter, Extent, ExtentHeader, ExtentIdx, GroupDesc, Inode, Superblock, incompat};
use std::collections::HashMap;
use std::ops::Range;

const NEEDS_RECOVERY: u32 = 0x4;
/// Multiple-mount protection and large folders change nothing for a reader.
const READABLE: u32 = incompat::READER | 0x100 | 0x4000;
const BIGALLOC: u32 = 0x200;

/// Whether a partition's first 2 KiB have ext's magic number.
pub fn recognises(head: &[u8]) -> bool {
    head[1080..1082] == [0x53, 0xEF]
}

struct Reader<'a> {
    from: &'a Slice,
    superblock: Superblock,
    block: u64,
}

/// A file's blocks: those with data, and those that are allocated but read as zeros.
#[derive(Default)]
struct Blocks {
    runs: Vec<Run>,
    reserved: Vec<Range<u64>>,
    /// Index blocks read so far, which bounds the walk of a damaged tree.
    visited: u64,
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::failed(format!("the ext4 filesystem is damaged: {what}")).help("repair it with `e2fsck -f`")
}

/// Reads every name and inode. File contents stay in `from`.
pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let reader = Reader::open(from)?;
    let mut tree = Tree::new(false);
    let (root, raw) = reader.inode(spec::ROOT_INO)?;
    tree.nodes[ROOT].meta = reader.meta(&root, &raw)?;
    let mut seen: HashMap<u32, Id> = HashMap::from([(spec::ROOT_INO, ROOT)]);
    let mut folders = vec![(ROOT, root, String::new())];
    while let Some((folder, inode, path)) = folders.pop() {
        cancel.check()?;
        for (name, number) in reader.names(&inode).map_err(|error| error.during(format!("{path}/")))? {
            let path = format!("{path}/{name}");
            match seen.get(&number) {
                Some(id) if tree.is_folder(*id) => return Err(damaged(format!("the folder {path} has two names"))),
                Some(id) => _ = tree.attach(folder, &name, *id)?,
                None => {
                    let (inode, raw) = reader.inode(number)?;
                    let node = reader.node(&inode, &raw).map_err(|error| error.during(&path))?;
                    let id = tree.add(folder, &name, node)?;
                    seen.insert(number, id);
                    if tree.is_folder(id) {
                        folders.push((id, inode, path));
                    }
                }
            }
        }
    }
    let label = reader.superblock.volume_name.split(|byte| *byte == 0).next().unwrap_or_default();
    let label = String::from_utf8_lossy(label).into_owned();
    Ok(Volume { format: Format::Ext(super::Settings::default()), label, uuid: reader.superblock.uuid, tree })
}

impl<'a> Reader<'a> {
    fn open(from: &'a Slice) -> Result<Self> {
        let superblock = Superblock::decode(&from.read(1024, 1024)?).map_err(damaged)?;
        if superblock.feature_incompat & NEEDS_RECOVERY != 0 {
            let error = Error::failed("the ext4 filesystem was not unmounted, and its journal holds changes");
            return Err(error.help("replay the journal with `e2fsck -f`"));
        }
        let unknown = superblock.feature_incompat & !READABLE;
        if unknown != 0 || superblock.feature_ro_compat & BIGALLOC != 0 {
            let known = [(0x10, "meta_bg"), (0x400, "ea_inode"), (0x8000, "inline_data"), (0x10000, "encrypt")];
            let name = known.iter().find(|(bit, _)| unknown & bit != 0).map(|(_, name)| (*name).to_owned());
            let name = name.unwrap_or(if unknown == 0 { "bigalloc".to_owned() } else { format!("{unknown:#x}") });
            let message = format!("the ext4 filesystem has the feature {name}, which boardrig cannot read");
            return Err(Error::failed(message).help("give its files as a tar archive instead"));
        }
        let sane = superblock.log_block_size <= 6
            && superblock.inodes_per_group > 0
            && (128..=4096).contains(&superblock.inode_size)
            && (32..=1024).contains(&superblock.desc_size());
        if !sane {
            return Err(damaged("its superblock makes no sense"));
        }
        Ok(Reader { from, block: superblock.block_size(), superblock })
    }

    fn read_block(&self, number: u64) -> Result<Vec<u8>> {
        self.from.read(number.saturating_mul(self.block), self.block)
    }

    fn inode(&self, number: u32) -> Result<(Inode, Vec<u8>)> {
        let superblock = &self.superblock;
        if !(1..=superblock.inodes_count).contains(&number) {
            return Err(damaged(format!("there is no inode {number}")));
        }
        let group = u64::from((number - 1) / superblock.inodes_per_group);
        let index = u64::from((number - 1) % superblock.inodes_per_group);
        let descriptor_size = superblock.desc_size() as u64;
        let descriptors = (u64::from(superblock.first_data_block) + 1) * self.block;
        let descriptor = self.from.read(descriptors + group * descriptor_size, descriptor_size)?;
        let table = GroupDesc::decode(&descriptor).map_err(damaged)?.inode_table.saturating_mul(self.block);
        let size = u64::from(superblock.inode_size);
        let raw = self.from.read(table.saturating_add(index * size), size)?;
        Ok((Inode::decode(&raw).map_err(damaged)?, raw))
    }

    fn meta(&self, inode: &Inode, raw: &[u8]) -> Result<Meta> {
        let mut entries = spec::ibody_entries(raw, inode.extra_isize).map_err(damaged)?;
        if inode.file_acl != 0 {
            entries.extend(spec::XattrBlockView::parse(&self.read_block(inode.file_acl)?).map_err(damaged)?.entries);
        }
        let mut meta = Meta::new(inode.mode & 0o7777);
        meta.owner = OwnerIds { uid: inode.uid, gid: inode.gid };
        meta.mtime = Inode::timestamp(inode.mtime, inode.mtime_extra).0;
        for entry in entries {
            let name = entry.full_name().and_then(|name| String::from_utf8(name).ok());
            meta.xattrs.insert(name.ok_or_else(|| damaged("an extended attribute has no readable name"))?, entry.value);
        }
        Ok(meta)
    }

    fn node(&self, inode: &Inode, raw: &[u8]) -> Result<Node> {
        let meta = self.meta(inode, raw)?;
        let (major, minor) = inode.dev_numbers().unwrap_or_default();
        let kind = match inode.file_type() {
            FileType::Dir => return Ok(Node::folder(meta)),
            FileType::Regular => Kind::File(self.content(inode)?),
            FileType::Symlink => {
                let target = match inode.size {
                    ..60 if !inode.uses_extents() => inode.block[..inode.size as usize].to_vec(),
                    size if size > self.block => return Err(damaged("a link is longer than a block")),
                    _ => self.content(inode)?.bytes()?,
                };
                Kind::Link(String::from_utf8(target).context(|| "cannot read the link")?)
            }
            FileType::CharDev => Kind::Special(SpecialKind::Char { major, minor }),
            FileType::BlockDev => Kind::Special(SpecialKind::Block { major, minor }),
            FileType::Fifo => Kind::Special(SpecialKind::Fifo),
            FileType::Socket => Kind::Special(SpecialKind::Socket),
            FileType::Unknown => return Err(damaged("a file has no type")),
        };
        Ok(Node { kind, meta })
    }

    /// A folder's names with their inode numbers. A hashed folder's index is in entries that a plain reading skips.
    fn names(&self, inode: &Inode) -> Result<Vec<(String, u32)>> {
        if inode.size > self.from.len {
            return Err(damaged("a folder is larger than the filesystem"));
        }
        let mut names = Vec::new();
        for block in self.content(inode)?.bytes()?.chunks_exact(self.block as usize) {
            for entry in DirentIter::new(block) {
                let entry = entry.map_err(damaged)?;
                let name = std::str::from_utf8(entry.name)
                    .map_err(|_| Error::failed(format!("the name `{}` is not UTF-8", entry.name.escape_ascii())))?;
                if !matches!(name, "." | "..") {
                    names.push((name.to_owned(), entry.inode));
                }
            }
        }
        Ok(names)
    }

    fn content(&self, inode: &Inode) -> Result<Content> {
        let mut blocks = Blocks::default();
        if inode.size > self.block << 32 {
            return Err(damaged("a file is larger than ext4 allows"));
        } else if inode.uses_extents() {
            self.extents(&inode.block, 5, &mut blocks)?;
        } else {
            let mut at = 0;
            for (index, pointer) in pointers(&inode.block).enumerate() {
                self.block_list(pointer, (index as u32).saturating_sub(11), &mut at, &mut blocks)?;
            }
        }
        Content::of_runs(self.from, inode.size, blocks.runs, blocks.reserved).map_err(damaged)
    }

    fn index_block(&self, number: u64, blocks: &mut Blocks) -> Result<Vec<u8>> {
        blocks.visited += 1;
        if blocks.visited.max(blocks.runs.len() as u64) > self.from.len / self.block {
            return Err(damaged("a file has more blocks than the filesystem"));
        }
        self.read_block(number)
    }

    fn extents(&self, node: &[u8], deepest: u16, blocks: &mut Blocks) -> Result<()> {
        let header = ExtentHeader::decode(node).map_err(damaged)?;
        if header.depth > deepest {
            return Err(damaged("an extent tree is too deep"));
        }
        for entry in node[ExtentHeader::LEN..].chunks_exact(ExtentHeader::ENTRY_LEN).take(header.entries.into()) {
            if header.depth > 0 {
                let child = self.index_block(ExtentIdx::decode(entry).leaf, blocks)?;
                self.extents(&child, header.depth - 1, blocks)?;
                continue;
            }
            let extent = Extent::decode(entry);
            let at = u64::from(extent.logical) * self.block;
            let len = u64::from(extent.len()) * self.block;
            if extent.is_unwritten() {
                blocks.reserved.push(at..at + len);
            } else {
                blocks.runs.push(Run { at, on_disk: extent.start.saturating_mul(self.block), len });
            }
        }
        Ok(())
    }

    /// Follows one pointer of a block list through `depth` levels of indirection.
    fn block_list(&self, pointer: u64, depth: u32, at: &mut u64, blocks: &mut Blocks) -> Result<()> {
        if pointer != 0 && depth > 0 {
            let list = self.index_block(pointer, blocks)?;
            return pointers(&list).try_for_each(|pointer| self.block_list(pointer, depth - 1, at, blocks));
        }
        if pointer != 0 {
            push_run(&mut blocks.runs, Run { at: *at, on_disk: pointer * self.block, len: self.block });
        }
        *at += self.block * (self.block / 4).pow(depth);
        Ok(())
    }
}

fn pointers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word).into())
}
