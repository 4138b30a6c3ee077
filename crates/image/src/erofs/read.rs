//! Reads the inodes and folders of an erofs into a tree.

use super::file::{File, Fragments, Source};
use super::superblock::Superblock;
use super::{DIRENT, SLOT, map, xattr};
use crate::content::{Content, Slice};
use crate::read_only::fields::Fields;
use crate::read_only::inodes::{Budget, Inodes, Name, PATH_MAX, damaged, device, read_tree, unsupported, utf8};
use crate::tree::{Kind, Meta, Node, OwnerIds};
use crate::volume::{Format, Volume};
use boardrig_core::{Cancel, Result};
use boardrig_recipe::Compression;
use mkext4::SpecialKind;
use rustix::fs::FileType;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Far beyond any card, and small enough for sums of offsets.
const MAX_FILE: u64 = 1 << 48;

/// Reads the tree. The files' bytes stay where they are.
pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let superblock = Superblock::read(from)?;
    let from = from.part(&(0..superblock.len))?;
    let metadata = Metadata { from, block: superblock.settings.block, budget: Budget::default() };
    let mut reader = Reader { superblock, metadata, fragments: None };
    if let Some(packed) = reader.superblock.packed {
        let inode = reader.inode(packed)?;
        reader.fragments = Some(Arc::new(Fragments { file: reader.file(&inode)?, cache: Default::default() }));
    }
    let root = reader.superblock.root;
    let tree = read_tree(&mut reader, root, cancel)?;
    let Superblock { settings, label, uuid, .. } = reader.superblock;
    Ok(Volume { format: Format::Erofs(settings), label, uuid, tree })
}

/// Reads records, within a budget.
pub struct Metadata {
    pub from: Slice,
    pub block: u64,
    pub budget: Budget,
}

impl Metadata {
    /// Exactly `len` bytes from `at` on.
    pub fn read(&mut self, at: u64, len: u64) -> Result<Vec<u8>> {
        self.budget.spend(len)?;
        self.from.read(at, len)
    }
}

/// An inode of either size.
pub struct Inode {
    file_type: FileType,
    meta: Meta,
    pub layout: u64,
    pub size: u64,
    /// Its first block, its chunks' format or its device number.
    pub data: u64,
    /// The offset behind its xattrs.
    pub end: u64,
}

struct Reader {
    superblock: Superblock,
    metadata: Metadata,
    fragments: Option<Arc<Fragments>>,
}

impl Inodes for Reader {
    fn read(&mut self, number: u64) -> Result<(Node, Vec<Name>)> {
        let inode = self.inode(number)?;
        let mut names = Vec::new();
        let kind = match inode.file_type {
            FileType::Directory => {
                for block in self.bytes(&inode)?.chunks(self.metadata.block as usize) {
                    names.extend(names_in(block).ok_or_else(|| damaged("a folder's names lie outside their block"))?);
                }
                names.retain(|(name, _)| name != b"." && name != b"..");
                Kind::Folder(BTreeMap::new())
            }
            FileType::RegularFile => Kind::File(Content::of_packed(inode.size, self.file(&inode)?)),
            FileType::Symlink if inode.size > PATH_MAX => return Err(damaged("a link is too long")),
            FileType::Symlink => Kind::Link(utf8(&self.bytes(&inode)?)?.to_owned()),
            FileType::BlockDevice => device(true, inode.data),
            FileType::CharacterDevice => device(false, inode.data),
            FileType::Fifo => Kind::Special(SpecialKind::Fifo),
            FileType::Socket => Kind::Special(SpecialKind::Socket),
            FileType::Unknown => return Err(damaged("an inode has no type")),
        };
        Ok((Node { kind, meta: inode.meta }, names))
    }
}

impl Reader {
    fn inode(&mut self, number: u64) -> Result<Inode> {
        let at = self.superblock.inodes.saturating_add(number.saturating_mul(SLOT));
        let mut raw = self.metadata.read(at, SLOT)?;
        let format = raw.u16(0);
        if format > 0x1F {
            return Err(unsupported("erofs", format!("the inode format {format:#x}")));
        }
        let mut meta = Meta::new(raw.u16(4) as u16 & 0o7777);
        let is_extended = format & 1 != 0;
        if is_extended {
            raw.extend(self.metadata.read(at + SLOT, SLOT)?);
            meta.owner = OwnerIds { uid: raw.u32(24) as u32, gid: raw.u32(28) as u32 };
            meta.mtime = raw.u64(32) as i64;
            meta.mtime_nanos = raw.u32(40) as u32;
        } else {
            meta.owner = OwnerIds { uid: raw.u16(24) as u32, gid: raw.u16(26) as u32 };
            meta.mtime = self.superblock.settings.made_at.wrapping_add(raw.u32(12)) as i64;
            meta.mtime_nanos = self.superblock.made_at_nanos;
        }
        let size = if is_extended { raw.u64(8) } else { raw.u32(8) };
        if size > MAX_FILE {
            return Err(damaged("a file is too large"));
        }
        let xattrs = self.metadata.read(at + raw.len() as u64, xattr::len(raw.u16(2)))?;
        meta.xattrs = xattr::decode(&xattrs, self.superblock.xattrs, &mut self.metadata)?;
        Ok(Inode {
            file_type: FileType::from_raw_mode(raw.u16(4) as _),
            meta,
            layout: format >> 1 & 7,
            size,
            data: raw.u32(16),
            end: at + (raw.len() + xattrs.len()) as u64,
        })
    }

    /// Also notes how the file is compressed, since the superblock need not say.
    fn file(&mut self, inode: &Inode) -> Result<File> {
        let extents = map::extents(inode, &mut self.metadata)?;
        let settings = &mut self.superblock.settings;
        for extent in &extents {
            let Source::Compressed(cluster, compression) = &extent.source else { continue };
            if settings.compression == Compression::None {
                settings.compression = *compression;
            }
            settings.cluster_blocks = settings.cluster_blocks.max((cluster.end - cluster.start) / settings.block);
        }
        Ok(File {
            from: self.metadata.from.clone(),
            block: settings.block,
            has_zero_padding: settings.has_zero_padding,
            extents,
            fragments: self.fragments.clone(),
        })
    }

    fn bytes(&mut self, inode: &Inode) -> Result<Vec<u8>> {
        self.metadata.budget.spend(inode.size)?;
        Content::of_packed(inode.size, self.file(inode)?).bytes()
    }
}

/// A folder's block has its entries first, and then their names without separators.
fn names_in(block: &[u8]) -> Option<Vec<Name>> {
    let entries: Vec<&[u8]> = block.get(..block.get(..DIRENT)?.u16(8) as usize)?.chunks_exact(DIRENT).collect();
    let mut names = Vec::new();
    for (number, entry) in entries.iter().enumerate() {
        let start = entry.u16(8) as usize;
        let name = match entries.get(number + 1) {
            Some(next) => block.get(start..next.u16(8) as usize)?,
            None => block.get(start..)?.split(|byte| *byte == 0).next()?,
        };
        names.push((name.to_vec(), entry.u64(0)));
    }
    (!names.is_empty()).then_some(names)
}
