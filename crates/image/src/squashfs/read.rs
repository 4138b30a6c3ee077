//! Reads the inodes and folders of a squashfs into a tree.

use super::codec::Codec;
use super::file::{Blocks, File, Fragment};
use super::metadata::{Chains, Cursor, PLAIN, Table};
use super::{EXTENDED, NO_INDEX, NO_TABLE, SUPERBLOCK, Settings, XATTR_PREFIXES, flag, kind};
use crate::content::{Content, Slice};
use crate::read_only::fields::Fields;
use crate::read_only::inodes::{Inodes, Name, PATH_MAX, damaged, device, read_tree, unsupported, utf8};
use crate::tree::{Kind, Meta, Node, OwnerIds};
use crate::volume::{Format, Volume};
use boardrig_core::{Cancel, Result};
use mkext4::SpecialKind;
use std::collections::BTreeMap;
use std::sync::Arc;

/// In an xattr's type: its value is a reference to the value.
const SHARED_VALUE: u64 = 0x100;

/// Reads the tree. The files' bytes stay where they are.
pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let superblock = from.read(0, SUPERBLOCK)?;
    let settings = settings(&superblock, from)?;
    let from = from.part(&(0..superblock.u64(40)))?;
    let codec = settings.codec.clone();
    let mut reader = Reader {
        chains: Chains::new(&from, &codec),
        blocks: Arc::new(Blocks {
            from: from.clone(),
            codec: codec.clone(),
            size: settings.block,
            fragments: Default::default(),
        }),
        inodes: superblock.u64(64),
        folders: superblock.u64(72),
        ids: Table { index: superblock.u64(48), count: superblock.u16(26) },
        fragments: Table { index: superblock.u64(80), count: superblock.u32(16) },
        xattrs: 0,
        xattr_sets: Table::default(),
    };
    if superblock.u64(56) != NO_TABLE {
        let header = from.read(superblock.u64(56), 16)?;
        reader.xattrs = header.u64(0);
        reader.xattr_sets = Table { index: superblock.u64(56) + 16, count: header.u32(8) };
    }
    let tree = read_tree(&mut reader, superblock.u64(32), cancel)?;
    Ok(Volume { format: Format::Squashfs(settings), label: String::new(), uuid: [0; 16], tree })
}

fn settings(superblock: &[u8], from: &Slice) -> Result<Settings> {
    if superblock.u32(28) != 4 {
        return Err(unsupported("squashfs", format!("version {}.{}", superblock.u16(28), superblock.u16(30))));
    }
    let block = superblock.u32(12);
    if !(12..=20).contains(&superblock.u16(22)) || block != 1 << superblock.u16(22) {
        return Err(damaged("its block size makes no sense"));
    }
    let flags = superblock.u16(24);
    let mut codec = Codec::of_id(superblock.u16(20))?;
    if flags & flag::OPTIONS != 0 {
        let header = from.read(SUPERBLOCK, 2)?.u16(0);
        let stored = from.read(SUPERBLOCK + 2, header & !PLAIN)?;
        codec.options = if header & PLAIN != 0 { stored } else { codec.decompress(&stored, 8192)? };
    }
    Ok(Settings { codec, block, flags, made_at: superblock.u32(8) })
}

struct Reader<'a> {
    chains: Chains<'a>,
    blocks: Arc<Blocks>,
    inodes: u64,
    folders: u64,
    ids: Table,
    fragments: Table,
    xattrs: u64,
    xattr_sets: Table,
}

impl Inodes for Reader<'_> {
    fn read(&mut self, inode: u64) -> Result<(Node, Vec<Name>)> {
        let cursor = &mut Cursor::new(self.inodes, inode);
        let header = self.chains.read(cursor, 16)?;
        let is_extended = header.u16(0) > EXTENDED;
        let basic = if is_extended { header.u16(0) - EXTENDED } else { header.u16(0) };
        let mut xattrs = NO_INDEX;
        let mut names = Vec::new();
        let kind = match basic {
            kind::FOLDER if is_extended => {
                let fields = self.chains.read(cursor, 24)?;
                xattrs = fields.u32(20);
                names = self.names(fields.u32(8) << 16 | fields.u16(18), fields.u32(4))?;
                Kind::Folder(BTreeMap::new())
            }
            kind::FOLDER => {
                let fields = self.chains.read(cursor, 16)?;
                names = self.names(fields.u32(0) << 16 | fields.u16(10), fields.u16(8))?;
                Kind::Folder(BTreeMap::new())
            }
            kind::FILE if is_extended => {
                let fields = self.chains.read(cursor, 40)?;
                xattrs = fields.u32(36);
                self.file(cursor, fields.u64(0), fields.u64(8), &fields[28..36])?
            }
            kind::FILE => {
                let fields = self.chains.read(cursor, 16)?;
                self.file(cursor, fields.u32(0), fields.u32(12), &fields[4..12])?
            }
            _ => {
                let kind = self.link_or_special(cursor, basic)?;
                if is_extended {
                    xattrs = self.chains.read(cursor, 4)?.u32(0);
                }
                kind
            }
        };
        let mut meta = Meta::new(header.u16(2) as u16 & 0o7777);
        meta.owner = OwnerIds { uid: self.id(header.u16(4))?, gid: self.id(header.u16(6))? };
        meta.mtime = header.u32(8) as i64;
        if xattrs != NO_INDEX {
            meta.xattrs = self.xattrs(xattrs)?;
        }
        Ok((Node { kind, meta }, names))
    }
}

impl Reader<'_> {
    fn id(&mut self, index: u64) -> Result<u32> {
        Ok(self.chains.record(self.ids, index, 4)?.u32(0) as u32)
    }

    fn link_or_special(&mut self, cursor: &mut Cursor, basic: u64) -> Result<Kind> {
        let _link_count = self.chains.read(cursor, 4)?;
        Ok(match basic {
            kind::LINK => {
                let len = self.chains.read(cursor, 4)?.u32(0);
                if len > PATH_MAX {
                    return Err(damaged("a link is too long"));
                }
                Kind::Link(utf8(&self.chains.read(cursor, len)?)?.to_owned())
            }
            kind::BLOCK | kind::CHAR => device(basic == kind::BLOCK, self.chains.read(cursor, 4)?.u32(0)),
            kind::FIFO => Kind::Special(SpecialKind::Fifo),
            kind::SOCKET => Kind::Special(SpecialKind::Socket),
            _ => return Err(damaged("an inode has no type")),
        })
    }

    /// `tail` has the number of the file's fragment and its offset in that.
    fn file(&mut self, cursor: &mut Cursor, start: u64, size: u64, tail: &[u8]) -> Result<Kind> {
        let block = self.blocks.size;
        let mut fragment = None;
        if tail.u32(0) != NO_INDEX && !size.is_multiple_of(block) {
            let record = self.chains.record(self.fragments, tail.u32(0), 16)?;
            fragment =
                Some(Fragment { block: record.u64(0), stored_size: record.u32(8), offset: tail.u32(4) as usize });
        }
        let count = if fragment.is_some() { size / block } else { size.div_ceil(block) };
        let sizes = self.chains.read(cursor, count * 4)?;
        let stored_sizes = sizes.as_chunks().0.iter().map(|size| u32::from_le_bytes(*size)).collect();
        let file = File { blocks: self.blocks.clone(), size, start, stored_sizes, fragment };
        Ok(Kind::File(Content::of_packed(size, file)))
    }

    /// A folder's size counts 3 bytes for `.` and `..`, which are not stored.
    fn names(&mut self, reference: u64, size: u64) -> Result<Vec<Name>> {
        let cursor = &mut Cursor::new(self.folders, reference);
        let mut names = Vec::new();
        let mut done = 3;
        while done < size {
            let run = self.chains.read(cursor, 12)?;
            if run.u32(0) >= 256 {
                return Err(damaged("a folder has too many names in a run"));
            }
            done += 12;
            for _ in 0..=run.u32(0) {
                let entry = self.chains.read(cursor, 8)?;
                let name = self.chains.read(cursor, entry.u16(6) + 1)?;
                done += 8 + name.len() as u64;
                names.push((name, run.u32(4) << 16 | entry.u16(0)));
            }
        }
        if done != size {
            return Err(damaged("a folder's names do not add up to its size"));
        }
        Ok(names)
    }

    fn xattrs(&mut self, index: u64) -> Result<BTreeMap<String, Vec<u8>>> {
        let set = self.chains.record(self.xattr_sets, index, 16)?;
        let cursor = &mut Cursor::new(self.xattrs, set.u64(0));
        let mut xattrs = BTreeMap::new();
        for _ in 0..set.u32(8) {
            let key = self.chains.read(cursor, 4)?;
            let prefix = XATTR_PREFIXES.get((key.u16(0) & !SHARED_VALUE) as usize);
            let prefix = prefix.ok_or_else(|| unsupported("squashfs", format!("an xattr of type {}", key.u16(0))))?;
            let name = format!("{prefix}{}", utf8(&self.chains.read(cursor, key.u16(2))?)?);
            let mut value = self.value(cursor)?;
            if key.u16(0) & SHARED_VALUE != 0 {
                let reference = value.get(..8).ok_or_else(|| damaged("an xattr has no value"))?.u64(0);
                value = self.value(&mut Cursor::new(self.xattrs, reference))?;
            }
            xattrs.insert(name, value);
        }
        Ok(xattrs)
    }

    fn value(&mut self, cursor: &mut Cursor) -> Result<Vec<u8>> {
        let len = self.chains.read(cursor, 4)?.u32(0);
        self.chains.read(cursor, len)
    }
}
