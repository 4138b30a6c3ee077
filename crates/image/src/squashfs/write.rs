//! Writes a tree as a squashfs: the files' bytes first, then the inodes, folders and tables, and the superblock last.

use super::data::Data;
use super::metadata::{Chain, PLAIN, write_table};
use super::{EXTENDED, NO_INDEX, NO_TABLE, SUPERBLOCK, Settings, XATTR_PREFIXES, flag, kind};
use crate::read_only::fields::Record;
use crate::read_only::inodes::device_number;
use crate::read_only::output::{self, Inode, Output};
use crate::tree::{Id, Kind, Node, ROOT, Tree};
use boardrig_core::{Cancel, Error, Result};
use indexmap::{IndexMap, IndexSet};
use mkext4::SpecialKind;
use std::collections::BTreeMap;

/// Fills an empty output.
pub fn write(tree: &Tree, settings: &Settings, to: &mut Output, cancel: &Cancel) -> Result<()> {
    let mut inodes = output::inodes(tree)?;
    for inode in &inodes {
        check(&tree.nodes[inode.id]).map_err(|error| error.during(&inode.path))?;
    }
    let mut flags = settings.flags & !flag::OPTIONS;
    to.len = SUPERBLOCK;
    let options = &settings.codec.options;
    if !options.is_empty() {
        flags |= flag::OPTIONS;
        to.append(Vec::new().put_u16(options.len() as u64 | PLAIN).put(options))?;
    }
    let data = Data::write(tree, &inodes, settings, to, cancel)?;

    // A folder refers to the inodes in it, so folders come last, and the deepest of them first.
    let (folders, others): (Vec<_>, Vec<_>) = inodes.into_iter().partition(|inode| tree.is_folder(inode.id));
    inodes = others.into_iter().chain(folders.into_iter().rev()).collect();
    let mut writer = Writer::new(tree, &inodes, &data, settings);
    for inode in &inodes {
        cancel.check()?;
        writer.inode(inode).map_err(|error| error.during(&inode.path))?;
    }
    let inode_table = to.len;
    writer.inodes.write(to)?;
    let folder_table = to.len;
    writer.folders.write(to)?;
    let codec = settings.codec_unless(flag::PLAIN_INODES);
    let fragment_table = write_table(&data.fragment_table(), codec, to)?;
    let mut export_table = NO_TABLE;
    if flags & flag::EXPORTABLE != 0 {
        let references: Vec<u8> = inodes.iter().flat_map(|inode| writer.references[inode.id].to_le_bytes()).collect();
        export_table = write_table(&references, codec, to)?;
    }
    let ids: Vec<u8> = writer.ids.iter().flat_map(|id| id.to_le_bytes()).collect();
    let id_table = write_table(&ids, settings.codec_unless(flag::PLAIN_INODES | flag::PLAIN_IDS), to)?;
    let mut xattr_table = NO_TABLE;
    if !writer.xattr_sets.is_empty() {
        flags &= !flag::NO_XATTRS;
        xattr_table = write_xattrs(writer.xattrs, &writer.xattr_sets, settings, to)?;
    }

    let mut superblock = b"hsqs".to_vec();
    superblock.put_u32(inodes.len() as u64).put_u32(settings.made_at).put_u32(settings.block);
    superblock.put_u32(data.fragments.len() as u64).put_u16(settings.codec.id()).put_u16(settings.block.ilog2().into());
    superblock.put_u16(flags).put_u16(writer.ids.len() as u64).put_u16(4).put_u16(0);
    superblock.put_u64(writer.references[ROOT]).put_u64(to.len).put_u64(id_table).put_u64(xattr_table);
    superblock.put_u64(inode_table).put_u64(folder_table).put_u64(fragment_table).put_u64(export_table);
    to.write_at(0, &superblock)
}

/// Refuses what squashfs has no place for, before any time goes into compressing.
fn check(node: &Node) -> Result<()> {
    if u32::try_from(node.meta.mtime).is_err() {
        return Err(Error::failed("squashfs cannot store a time before 1970 or after 2106").help("use erofs"));
    }
    match node.meta.xattrs.keys().find(|name| split_xattr(name).is_none()) {
        Some(name) if name.starts_with("system.posix_acl_") => Err(Error::failed("squashfs cannot store its ACL")
            .help("use `filesystem: erofs`, `remove` the file, or take the ACL off with `setfacl -b`")),
        Some(name) => Err(Error::failed(format!("squashfs cannot store its xattr {name}")).help("take that off")),
        None => Ok(()),
    }
}

/// An xattr's type, and its name without the prefix.
fn split_xattr(name: &str) -> Option<(u64, &str)> {
    (0..).zip(XATTR_PREFIXES).find_map(|(kind, prefix)| Some((kind, name.strip_prefix(prefix)?)))
}

/// Each distinct set of xattrs, with its record in the table.
type XattrSets<'a> = IndexMap<&'a BTreeMap<String, Vec<u8>>, Vec<u8>>;

/// Appends the xattrs and the table of their sets, and returns the offset of its header.
fn write_xattrs(xattrs: Chain, sets: &XattrSets, settings: &Settings, to: &mut Output) -> Result<u64> {
    let start = to.len;
    xattrs.write(to)?;
    let mut records = Chain::new(settings.codec_unless(flag::PLAIN_XATTRS));
    sets.values().try_for_each(|record| records.push(record))?;
    let index = records.write(to)?;
    to.append(Vec::new().put_u64(start).put_u32(sets.len() as u64).put_u32(0).put(&index))
}

fn kind_of(node: &Node) -> u64 {
    match node.kind {
        Kind::Folder(_) => kind::FOLDER,
        Kind::File(_) => kind::FILE,
        Kind::Link(_) => kind::LINK,
        Kind::Special(SpecialKind::Block { .. }) => kind::BLOCK,
        Kind::Special(SpecialKind::Char { .. }) => kind::CHAR,
        Kind::Special(SpecialKind::Fifo) => kind::FIFO,
        Kind::Special(SpecialKind::Socket) => kind::SOCKET,
    }
}

struct Writer<'a> {
    tree: &'a Tree,
    data: &'a Data,
    block: u64,
    /// By node: its inode's number, and its reference once it is written.
    numbers: Vec<u64>,
    references: Vec<u64>,
    inodes: Chain<'a>,
    folders: Chain<'a>,
    ids: IndexSet<u32>,
    xattrs: Chain<'a>,
    xattr_sets: XattrSets<'a>,
}

impl<'a> Writer<'a> {
    fn new(tree: &'a Tree, inodes: &[Inode], data: &'a Data, settings: &'a Settings) -> Self {
        let mut numbers = vec![0; tree.nodes.len()];
        for (number, inode) in (1..).zip(inodes) {
            numbers[inode.id] = number;
        }
        Writer {
            tree,
            data,
            block: settings.block,
            numbers,
            references: vec![0; tree.nodes.len()],
            inodes: Chain::new(settings.codec_unless(flag::PLAIN_INODES)),
            folders: Chain::new(settings.codec_unless(flag::PLAIN_INODES)),
            ids: IndexSet::new(),
            xattrs: Chain::new(settings.codec_unless(flag::PLAIN_XATTRS)),
            xattr_sets: XattrSets::new(),
        }
    }

    fn inode(&mut self, inode: &Inode) -> Result<()> {
        let node = &self.tree.nodes[inode.id];
        let xattrs = self.xattr_set(&node.meta.xattrs)?;
        let mut body = Vec::new();
        let is_extended = match &node.kind {
            Kind::Folder(_) => self.folder(inode, xattrs, &mut body)?,
            Kind::File(content) => self.file(inode, content.size, xattrs, &mut body),
            other => {
                body.put_u32(inode.links);
                if let Kind::Link(target) = other {
                    body.put_u32(target.len() as u64).put(target.as_bytes());
                } else if let Kind::Special(SpecialKind::Block { major, minor } | SpecialKind::Char { major, minor }) =
                    other
                {
                    body.put_u32(device_number(*major, *minor)?);
                }
                if xattrs != NO_INDEX {
                    body.put_u32(xattrs);
                }
                xattrs != NO_INDEX
            }
        };
        let mut record = Vec::new();
        record.put_u16(kind_of(node) + if is_extended { EXTENDED } else { 0 }).put_u16(node.meta.mode.into());
        record.put_u16(self.id(node.meta.owner.uid)?).put_u16(self.id(node.meta.owner.gid)?);
        record.put_u32(node.meta.mtime as u64).put_u32(self.numbers[inode.id]).put(&body);
        self.references[inode.id] = self.inodes.reference();
        self.inodes.push(&record)
    }

    fn id(&mut self, id: u32) -> Result<u64> {
        match self.ids.insert_full(id).0 {
            index @ ..0xFFFF => Ok(index as u64),
            _ => Err(Error::failed("squashfs has room for 65535 users and groups").help("use erofs")),
        }
    }

    fn xattr_set(&mut self, xattrs: &'a BTreeMap<String, Vec<u8>>) -> Result<u64> {
        if xattrs.is_empty() {
            return Ok(NO_INDEX);
        } else if let Some(index) = self.xattr_sets.get_index_of(&xattrs) {
            return Ok(index as u64);
        }
        let size = xattrs.iter().map(|(name, value)| (name.len() + 1 + value.len()) as u64).sum();
        let mut record = Vec::new();
        record.put_u64(self.xattrs.reference()).put_u32(xattrs.len() as u64).put_u32(size);
        for (name, value) in xattrs {
            let (kind, name) = split_xattr(name).expect("`check` has seen every name");
            let mut pair = Vec::new();
            pair.put_u16(kind).put_u16(name.len() as u64).put(name.as_bytes());
            self.xattrs.push(pair.put_u32(value.len() as u64).put(value))?;
        }
        Ok(self.xattr_sets.insert_full(xattrs, record).0 as u64)
    }

    /// Fills in the inode's body, and says whether it has the extended form.
    fn file(&self, inode: &Inode, size: u64, xattrs: u64, body: &mut Vec<u8>) -> bool {
        let placed = &self.data.files[&inode.id];
        let start = placed.blocks.iter().flatten().next().map_or(0, |first| self.data.blocks[*first].at);
        let holes = placed.blocks.iter().filter(|block| block.is_none()).count() as u64;
        // Linux refuses a file whose holes are more than its size.
        let sparse = (holes * self.block).min(size.saturating_sub(1));
        let is_extended = xattrs != NO_INDEX || inode.links > 1 || sparse > 0 || start.max(size) > u32::MAX.into();
        if is_extended {
            body.put_u64(start).put_u64(size).put_u64(sparse).put_u32(inode.links);
            body.put_u32(placed.fragment).put_u32(placed.fragment_offset).put_u32(xattrs);
        } else {
            body.put_u32(start).put_u32(placed.fragment).put_u32(placed.fragment_offset).put_u32(size);
        }
        for block in &placed.blocks {
            body.put_u32(block.map_or(0, |index| self.data.blocks[index].stored_size));
        }
        is_extended
    }

    /// Writes the folder's names, fills in the inode's body, and says whether it has the extended form.
    fn folder(&mut self, inode: &Inode, xattrs: u64, body: &mut Vec<u8>) -> Result<bool> {
        let start = self.folders.reference();
        let children: Vec<(&str, Id)> = self.tree.children(inode.id).collect();
        let mut ahead = &children[..];
        let mut size = 0;
        // The index has the first name in each further block, so that a lookup need not read them all.
        let mut index = Vec::new();
        let mut indexed_block = start >> 16;
        while let Some((first_name, _)) = ahead.first() {
            let block = self.folders.reference() >> 16;
            if block != indexed_block && index.len() < 0xFFFF {
                indexed_block = block;
                let mut entry = Vec::new();
                entry.put_u32(size).put_u32(block).put_u32(first_name.len() as u64 - 1).put(first_name.as_bytes());
                index.push(entry);
            }
            let run = self.run_of_names(&mut ahead);
            size += run.len() as u64;
            self.folders.push(&run)?;
        }
        let size = size + 3;
        let parent = if inode.id == ROOT { self.numbers[ROOT] + 1 } else { self.numbers[inode.parent] };
        let is_extended = xattrs != NO_INDEX || !index.is_empty() || size > 0xFFFF;
        if is_extended {
            body.put_u32(inode.links).put_u32(size).put_u32(start >> 16).put_u32(parent);
            body.put_u16(index.len() as u64).put_u16(start & 0xFFFF).put_u32(xattrs).put(&index.concat());
        } else {
            body.put_u32(start >> 16).put_u32(inode.links).put_u16(size).put_u16(start & 0xFFFF).put_u32(parent);
        }
        Ok(is_extended)
    }

    /// Takes up to 256 names whose inodes lie in one block. Those have numbers that are close enough for 16 bits.
    fn run_of_names(&self, ahead: &mut &[(&str, Id)]) -> Vec<u8> {
        let first = ahead[0].1;
        let block = self.references[first] >> 16;
        let count = ahead.iter().take(256).take_while(|(_, id)| self.references[*id] >> 16 == block).count();
        let mut run = Vec::new();
        run.put_u32(count as u64 - 1).put_u32(block).put_u32(self.numbers[first]);
        for &(name, id) in &ahead[..count] {
            run.put_u16(self.references[id] & 0xFFFF).put_u16(self.numbers[id].wrapping_sub(self.numbers[first]));
            run.put_u16(kind_of(&self.tree.nodes[id])).put_u16(name.len() as u64 - 1).put(name.as_bytes());
        }
        *ahead = &ahead[count..];
        run
    }
}
