//! Reads ext2, ext3 and ext4 as vendors make them, into a tree and the settings to write it with again.
//!
//! More can be read than written, since every partition of a base is searched for secrets. What stands in the way of
//! writing is kept, and becomes an error only if the filesystem is changed.

use super::features::{self, Support};
use super::reader::{Found, INLINE_DATA, Reader, needs_repair};
use super::superblock::{self, field};
use super::system_files::{JOURNAL_FAST_COMMIT_BLOCKS, JOURNAL_START};
use super::{Base, Settings, USER_FLAGS};
use crate::content::Slice;
use crate::tree::{Id, Kind, Meta, Node, OwnerIds, ROOT, Tree};
use crate::volume::{Format, Volume};
use boardrig_core::{Cancel, Context, Error, Result};
use mkext4::SpecialKind;
use mkext4::spec::inode::FileType;
use mkext4::spec::{Inode, JBD2_MAGIC, ROOT_INO};
use std::collections::{HashMap, HashSet};

const ENCRYPTED: u32 = 0x800;
/// The inode flags that can be read past but not written, with their features.
const UNWRITABLE_FLAGS: [(u32, &str); 2] = [(0x10_0000, "verity"), (0x4000_0000, "casefold")];
const MAX_PATH: usize = 4095;

/// Whether a partition's first 2 KiB have ext's magic number, and a block size that goes with it.
pub fn recognises(head: &[u8]) -> bool {
    let superblock = &head[superblock::SIZE as usize..];
    // One loader in 65,536 has the magic number by chance.
    field::MAGIC.get(superblock) == 0xEF53
        && (field::LOG_BLOCK_SIZE.get(superblock) <= 6 || field::REV_LEVEL.get(superblock) <= 1)
}

/// Reads every name and inode. File contents stay in `from`.
pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let mut walk = Walk { reader: Reader::open(from)?, tree: Tree::new(false), ids: HashMap::new(), refusal: None };
    walk.run(cancel)?;
    walk.reader.check_no_shared_blocks()?;
    let mut base = Base {
        superblock: walk.reader.superblock.clone(),
        boot_area: from.read(0, superblock::SIZE)?,
        partition_size: from.len,
        journal_blocks: 0,
        fast_commit_blocks: 0,
        orphan_file_blocks: 0,
        refusal: None,
    };
    base.refusal = walk.check_writable(from).and_then(|()| read_system_files(&mut walk.reader, &mut base)).err();
    let label = base.superblock.label();
    let uuid = base.superblock.0[superblock::UUID].try_into().expect("a UUID has 16 bytes");
    Ok(Volume { format: Format::Ext(Settings { base: Some(Box::new(base)) }), label, uuid, tree: walk.tree })
}

struct Walk<'a> {
    reader: Reader<'a>,
    tree: Tree,
    /// The node of each inode that was met.
    ids: HashMap<u32, Id>,
    /// The first file that could not be written again.
    refusal: Option<Error>,
}

impl Walk<'_> {
    fn run(&mut self, cancel: &Cancel) -> Result<()> {
        let root = self.reader.inode(ROOT_INO)?;
        self.tree.nodes[ROOT] = self.node(&root, "/")?;
        if !self.tree.is_folder(ROOT) {
            return Err(self.reader.damaged("its root is no folder"));
        }
        self.ids.insert(ROOT_INO, ROOT);
        let mut folders = vec![(ROOT, root, String::new())];
        while let Some((folder, found, path)) = folders.pop() {
            cancel.check()?;
            for (name, number) in self.names(&found).map_err(|error| error.during(format!("{path}/")))? {
                let path = format!("{path}/{name}");
                if path.len() > MAX_PATH {
                    let start = &path[..path.floor_char_boundary(80)];
                    return Err(Error::failed(format!("the path {start}… is longer than {MAX_PATH} bytes")));
                }
                if let Some(&id) = self.ids.get(&number) {
                    if self.tree.is_folder(id) {
                        return Err(self.reader.damaged(format!("the folder {path} has two names")));
                    }
                    self.tree.attach(folder, &name, id)?;
                    continue;
                }
                let found = self.reader.inode(number).map_err(|error| error.during(&path))?;
                let node = self.node(&found, &path).map_err(|error| error.during(&path))?;
                let id = self.tree.add(folder, &name, node)?;
                self.ids.insert(number, id);
                if self.tree.is_folder(id) {
                    folders.push((id, found, path));
                }
            }
        }
        Ok(())
    }

    /// A folder's names, with their inode numbers.
    fn names(&mut self, folder: &Found) -> Result<Vec<(String, u32)>> {
        let mut names = Vec::new();
        let mut seen = HashSet::new();
        for (bytes, number) in self.reader.names(folder)? {
            let shown = bytes.escape_ascii();
            if bytes == b"." || bytes == b".." {
                continue;
            } else if bytes.is_empty() || bytes.contains(&0) || bytes.contains(&b'/') || !seen.insert(bytes.clone()) {
                return Err(self.reader.damaged(format!("the name `{shown}` is invalid, or is there twice")));
            } else if number < self.reader.superblock.first_inode() && number != ROOT_INO {
                return Err(self.reader.damaged(format!("`{shown}` is one of the filesystem's own inodes")));
            }
            let name = str::from_utf8(&bytes).map_err(|_| Error::failed(format!("the name `{shown}` is not UTF-8")))?;
            names.push((name.to_owned(), number));
        }
        Ok(names)
    }

    fn node(&mut self, found: &Found, path: &str) -> Result<Node> {
        let inode = &found.inode;
        if inode.flags & ENCRYPTED != 0 {
            return Err(Error::failed("it uses the feature encrypt, so boardrig cannot read it"));
        } else if let Some((_, feature)) = UNWRITABLE_FLAGS.iter().find(|(flag, _)| inode.flags & flag != 0) {
            self.refusal.get_or_insert_with(|| cannot_write(&format!("{feature}, for {path}")));
        }
        let (mtime, nanos) = Inode::timestamp(inode.mtime, inode.mtime_extra);
        let meta = Meta {
            owner: OwnerIds { uid: inode.uid, gid: inode.gid },
            mtime,
            mtime_nanos: nanos.min(999_999_999),
            flags: inode.flags & USER_FLAGS,
            xattrs: found.xattrs.clone(),
            ..Meta::new(inode.mode & 0o7777)
        };
        let (major, minor) = inode.dev_numbers().unwrap_or_default();
        let kind = match inode.file_type() {
            FileType::Dir => return Ok(Node::folder(meta)),
            FileType::Regular => Kind::File(self.reader.content(found)?),
            FileType::Symlink => Kind::Link(self.target(found)?),
            FileType::CharDev => Kind::Special(SpecialKind::Char { major, minor }),
            FileType::BlockDev => Kind::Special(SpecialKind::Block { major, minor }),
            FileType::Fifo => Kind::Special(SpecialKind::Fifo),
            FileType::Socket => Kind::Special(SpecialKind::Socket),
            FileType::Unknown => return Err(self.reader.damaged("a file has no type")),
        };
        Ok(Node { kind, meta })
    }

    fn target(&mut self, link: &Found) -> Result<String> {
        let inode = &link.inode;
        let bytes = match inode.size {
            1..60 if !inode.uses_extents() || inode.flags & INLINE_DATA != 0 => {
                inode.block[..inode.size as usize].to_vec()
            }
            size if (1..self.reader.superblock.block_size()).contains(&size) => self.reader.content(link)?.bytes()?,
            _ => return Err(self.reader.damaged("a link is empty, or longer than a block")),
        };
        if bytes.contains(&0) {
            return Err(self.reader.damaged("a link is shorter than its size"));
        }
        String::from_utf8(bytes).context(|| "cannot read the link")
    }

    /// Fails if writing it anew would lose something, or would hide damage from e2fsck.
    fn check_writable(&mut self, from: &Slice) -> Result<()> {
        let superblock = &self.reader.superblock;
        let state = superblock.get(field::STATE);
        let used = superblock.get(field::INODES_COUNT).saturating_sub(self.reader.free_inodes);
        let own = u64::from(superblock.first_inode()) - 2 + u64::from(superblock.has(features::ORPHAN_FILE));
        let nameless = used.saturating_sub(own + self.ids.len() as u64);
        if let Some(feature) = superblock.feature_below(Support::Write) {
            Err(cannot_write(&feature))
        } else if let Some(refusal) = self.refusal.take() {
            Err(refusal)
        } else if self.reader.met_ea_inode {
            Err(cannot_write("ea_inode"))
        } else if superblock.has(features::JOURNAL) && superblock.get(field::JOURNAL_INUM) == 0 {
            Err(cannot_write("has_journal, with a journal on another device"))
        } else if superblock.has(features::META_BG) && superblock.has(features::RESIZE_INODE) {
            Err(self.reader.damaged("it has both meta_bg and resize_inode"))
        } else if state & 2 != 0 {
            Err(needs_repair(from, "the ext4 filesystem is marked as having errors"))
        } else if state != 1 || superblock.get(field::LAST_ORPHAN) != 0 || superblock.has(features::ORPHAN_PRESENT) {
            Err(needs_repair(from, "the ext4 filesystem was not unmounted, and may hold unfinished changes"))
        } else if nameless > 0 {
            Err(self.reader.damaged(format!("{nameless} of its files are in no folder")))
        } else {
            Ok(())
        }
    }
}

fn cannot_write(feature: &str) -> Error {
    let error = Error::failed(format!("the ext4 filesystem uses the feature {feature}, which boardrig cannot write"));
    error.help("leave the partition as it is, or give its files as a tar archive for a new filesystem")
}

/// Notes the sizes of the journal and the orphan file.
fn read_system_files(reader: &mut Reader, base: &mut Base) -> Result<()> {
    let superblock = &base.superblock;
    if superblock.has(features::ORPHAN_FILE) {
        let file = reader.inode(superblock.get(field::ORPHAN_FILE_INUM) as u32)?;
        base.orphan_file_blocks = file.inode.size / superblock.block_size();
        if !(1..superblock.blocks().min(1 << 16)).contains(&base.orphan_file_blocks) {
            return Err(reader.damaged("its orphan file has an impossible size"));
        }
    }
    if superblock.has(features::JOURNAL) {
        let journal = reader.inode(superblock.get(field::JOURNAL_INUM) as u32)?;
        base.journal_blocks = journal.inode.size / superblock.block_size();
        let header = reader.content(&journal)?.head(1024)?;
        let word =
            |at: usize| header.get(at..).and_then(|rest| rest.first_chunk()).map(|word| u32::from_be_bytes(*word));
        if word(0) != Some(JBD2_MAGIC) || !(1..superblock.blocks()).contains(&base.journal_blocks) {
            return Err(reader.damaged("its journal makes no sense"));
        } else if word(JOURNAL_START) != Some(0) {
            return Err(reader.damaged("its journal holds changes"));
        }
        base.fast_commit_blocks = word(JOURNAL_FAST_COMMIT_BLOCKS).unwrap_or(0);
    }
    reader.check_no_shared_blocks()
}
