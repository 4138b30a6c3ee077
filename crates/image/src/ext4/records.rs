//! Turns a tree into numbered inodes with their content, which is all that does not depend on the filesystem's size.
//!
//! Whatever the filesystem's settings cannot store is refused here, by its path.

use super::folder::{Encoder, Entry};
use super::superblock::Superblock;
use super::{USER_FLAGS, block_map, features, xattr};
use crate::content::Content;
use crate::tree::{Id, Kind, Meta, Node, ROOT, Tree};
use boardrig_core::{Cancel, Error, Result, parallel};
use mkext4::SpecialKind;
use mkext4::spec::{Inode, LINK_MAX, ROOT_INO, file_type, iflags};
use std::ops::Range;

const LOST_AND_FOUND: &str = "lost+found";
/// It has blocks to spare, so that e2fsck needs no free ones to use it.
const LOST_AND_FOUND_SIZE: usize = 12 << 10;
/// The bytes of a large inode's further fields.
const EXTRA_SIZE: u16 = 32;

/// An inode that has no blocks yet.
pub struct Record<'a> {
    pub number: u32,
    pub inode: Inode,
    pub xattrs: xattr::Encoded,
    pub data: Data<'a>,
}

/// What an inode needs blocks for.
pub enum Data<'a> {
    None,
    /// The entries of a folder, or the target of a long link.
    Bytes(Content),
    /// A regular file, and the ranges of it that are no holes.
    File(&'a Content, Vec<Range<u64>>),
}

impl Data<'_> {
    /// The bytes that go into its blocks.
    pub fn content(&self) -> Option<&Content> {
        match self {
            Data::None => None,
            Data::Bytes(content) => Some(content),
            Data::File(content, _) => Some(content),
        }
    }
}

/// An inode with this mode, type included, and metadata.
pub fn inode(superblock: &Superblock, mode: u16, meta: &Meta) -> Inode {
    let is_large = superblock.inode_size() > 128;
    let latest = if is_large { i64::from(i32::MAX) + (3 << 32) } else { i32::MAX.into() };
    let (time, extra) = Inode::encode_timestamp(meta.mtime.clamp(i32::MIN.into(), latest), meta.mtime_nanos);
    Inode {
        mode,
        uid: meta.owner.uid,
        gid: meta.owner.gid,
        links_count: 1,
        flags: meta.flags & USER_FLAGS,
        extra_isize: if is_large { EXTRA_SIZE } else { 0 },
        atime: time,
        ctime: time,
        mtime: time,
        crtime: time,
        atime_extra: extra,
        ctime_extra: extra,
        mtime_extra: extra,
        crtime_extra: extra,
        ..Inode::default()
    }
}

/// A node that gets an inode.
struct Numbered<'a> {
    node: &'a Node,
    /// Nothing for a `lost+found` that the tree lacks.
    id: Option<Id>,
    path: String,
    number: u32,
    parent: u32,
    names: u32,
}

struct Numbering<'a> {
    superblock: &'a Superblock,
    tree: &'a Tree,
    /// The inode number of each of the tree's nodes.
    numbers: Vec<u32>,
    adds_lost_and_found: bool,
}

/// A record for each node. The root is first, and the others are numbered from the first free inode on, with no gaps.
pub fn of_tree<'a>(superblock: &Superblock, tree: &'a Tree, cancel: &Cancel) -> Result<Vec<Record<'a>>> {
    static EMPTY: std::sync::LazyLock<Node> = std::sync::LazyLock::new(|| Node::folder(Meta::new(0o700)));
    let mut numbers = vec![0; tree.nodes.len()];
    numbers[ROOT] = ROOT_INO;
    let first = superblock.first_inode();
    let lost_and_found = tree.entry(LOST_AND_FOUND);
    let found_node = lost_and_found.map_or(&*EMPTY, |id| &tree.nodes[id]);
    let found_names = lost_and_found.is_none().into();
    let found_path = format!("/{LOST_AND_FOUND}");
    let mut nodes = vec![
        Numbered {
            node: &tree.nodes[ROOT],
            id: Some(ROOT),
            path: "/".into(),
            number: ROOT_INO,
            parent: ROOT_INO,
            names: 1,
        },
        Numbered {
            node: found_node,
            id: lost_and_found,
            path: found_path,
            number: first,
            parent: ROOT_INO,
            names: found_names,
        },
    ];
    if let Some(id) = lost_and_found {
        numbers[id] = first;
    }
    for visit in tree.walk(ROOT) {
        if numbers[visit.id] == 0 {
            let number = first + nodes.len() as u32 - 1;
            numbers[visit.id] = number;
            let node = &tree.nodes[visit.id];
            let parent = numbers[visit.parent];
            nodes.push(Numbered { node, id: Some(visit.id), path: visit.path, number, parent, names: 0 });
        }
        nodes[(numbers[visit.id] - first) as usize + 1].names += 1;
    }
    let numbering = Numbering { superblock, tree, numbers, adds_lost_and_found: lost_and_found.is_none() };
    parallel::map(&nodes, |node| {
        cancel.check()?;
        numbering.record(node, cancel).map_err(|error| error.during(format!("cannot store {}", node.path)))
    })
}

impl Numbering<'_> {
    fn record<'a>(&self, numbered: &Numbered<'a>, cancel: &Cancel) -> Result<Record<'a>> {
        let Node { kind, meta } = numbered.node;
        let mut inode = inode(self.superblock, types(kind).mode | meta.mode & 0o7777, meta);
        if numbered.names > LINK_MAX {
            return Err(Error::failed(format!("it has {} hard links, and {LINK_MAX} is the most", numbered.names)));
        }
        inode.links_count = numbered.names as u16;
        let data = match kind {
            Kind::Folder(_) => self.folder(numbered, &mut inode)?,
            Kind::File(content) => self.file(content, &mut inode, cancel)?,
            Kind::Link(target) => self.link(target, &mut inode)?,
            Kind::Special(SpecialKind::Char { major, minor } | SpecialKind::Block { major, minor }) => {
                device(*major, *minor, &mut inode)?
            }
            Kind::Special(_) => Data::None,
        };
        let xattrs = self.xattrs(meta, &inode)?;
        Ok(Record { number: numbered.number, inode, xattrs, data })
    }

    fn folder(&self, folder: &Numbered, inode: &mut Inode) -> Result<Data<'static>> {
        let first = self.superblock.first_inode();
        let mut entries = vec![
            Entry { name: b".", inode: folder.number, file_type: file_type::DIR },
            Entry { name: b"..", inode: folder.parent, file_type: file_type::DIR },
        ];
        if folder.number == ROOT_INO && self.adds_lost_and_found {
            entries.push(Entry { name: LOST_AND_FOUND.as_bytes(), inode: first, file_type: file_type::DIR });
        }
        for (name, id) in folder.id.into_iter().flat_map(|id| self.tree.children(id)) {
            if name.len() > 255 || name.contains(['\0', '/']) {
                let name = name.escape_debug();
                return Err(Error::failed(format!("the name `{name}` has more than 255 bytes, a NUL or a slash")));
            }
            let file_type = types(&self.tree.nodes[id].kind).entry;
            entries.push(Entry { name: name.as_bytes(), inode: self.numbers[id], file_type });
        }
        let min_size = if folder.number == first { LOST_AND_FOUND_SIZE } else { 0 };
        let encoded = Encoder::new(self.superblock, folder.number).encode(&entries, min_size);
        let links = entries.iter().filter(|entry| entry.file_type == file_type::DIR).count();
        inode.links_count = match links as u32 {
            ..=LINK_MAX => links as u16,
            // One link stands for too many to count.
            _ if encoded.is_indexed && self.superblock.has(features::DIR_NLINK) => 1,
            _ => return Err(lacks("dir_nlink", &format!("more than {LINK_MAX} folders in one"))),
        };
        inode.flags |= if encoded.is_indexed { iflags::INDEX } else { 0 };
        inode.size = encoded.bytes.len() as u64;
        Ok(Data::Bytes(Content::of_bytes(encoded.bytes)))
    }

    fn file<'a>(&self, content: &'a Content, inode: &mut Inode, cancel: &Cancel) -> Result<Data<'a>> {
        let most = block_map::max_file_size(self.superblock);
        if content.size > most && !self.superblock.has(features::LARGE_FILE) {
            return Err(lacks("large_file", "a file of 2 GiB or more"));
        } else if content.size > most {
            return Err(Error::failed(format!("it has {} bytes, and this filesystem allows {most}", content.size)));
        }
        inode.size = content.size;
        Ok(Data::File(content, content.stored(self.superblock.block_size(), cancel)?))
    }

    fn link(&self, target: &str, inode: &mut Inode) -> Result<Data<'static>> {
        let most = self.superblock.block_size().min(4096) as usize - 1;
        if !(1..=most).contains(&target.len()) || target.contains('\0') {
            return Err(Error::failed(format!("a link's target must have 1 to {most} bytes, and no NUL")));
        }
        inode.size = target.len() as u64;
        if target.len() >= inode.block.len() {
            return Ok(Data::Bytes(Content::of_bytes(target)));
        }
        inode.block[..target.len()].copy_from_slice(target.as_bytes());
        Ok(Data::None)
    }

    fn xattrs(&self, meta: &Meta, inode: &Inode) -> Result<xattr::Encoded> {
        if !meta.xattrs.is_empty() && !self.superblock.has(features::EXT_ATTR) {
            return Err(lacks("ext_attr", "extended attributes"));
        }
        let room = self.superblock.inode_size() as usize - 128 - usize::from(inode.extra_isize);
        let block = self.superblock.block_size() as usize;
        xattr::encode(&meta.xattrs, room, block).ok_or_else(|| {
            Error::failed(format!("its extended attributes do not fit into its inode and a block of {block} bytes"))
        })
    }
}

fn lacks(feature: &str, what: &str) -> Error {
    let error = Error::failed(format!("the filesystem lacks the feature {feature}, which it needs for {what}"));
    error.help("boardrig adds no feature to a base: leave this out, or add the feature to the base")
}

fn device(major: u32, minor: u32, inode: &mut Inode) -> Result<Data<'static>> {
    if major >= 1 << 12 || minor >= 1 << 20 {
        return Err(Error::failed(format!("Linux has no device {major}:{minor}")));
    } else if major < 256 && minor < 256 {
        block_map::pointer(0).set(&mut inode.block, (major << 8 | minor).into());
    } else {
        block_map::pointer(1).set(&mut inode.block, (minor & 0xFF | major << 8 | (minor & !0xFF) << 12).into());
    }
    Ok(Data::None)
}

/// A file's type, as its inode and its folder's entry have it.
struct Types {
    mode: u16,
    entry: u8,
}

fn types(kind: &Kind) -> Types {
    let (mode, entry) = match kind {
        Kind::Folder(_) => (0o04, file_type::DIR),
        Kind::File(_) => (0o10, file_type::REG),
        Kind::Link(_) => (0o12, file_type::SYMLINK),
        Kind::Special(SpecialKind::Char { .. }) => (0o02, file_type::CHR),
        Kind::Special(SpecialKind::Block { .. }) => (0o06, file_type::BLK),
        Kind::Special(SpecialKind::Fifo) => (0o01, file_type::FIFO),
        Kind::Special(SpecialKind::Socket) => (0o14, file_type::SOCK),
    };
    Types { mode: mode << 12, entry }
}
