//! What reading a squashfs and an erofs have in common: the walk from the root inode, and its limits.

use crate::tree::{Kind, Node, ROOT, Tree};
use boardrig_core::{Cancel, Error, Result};
use mkext4::SpecialKind;
use std::collections::{HashMap, HashSet};

/// The longest path, and the longest target of a link, that Linux takes.
pub const PATH_MAX: u64 = 4095;
/// Enough for over a million files. Records can be compressed or shared, so a filesystem's size is no limit.
const MAX_METADATA: u64 = 256 << 20;

/// A name in a folder, and the number by which its inode is found.
pub type Name = (Vec<u8>, u64);

/// A filesystem's inodes.
pub trait Inodes {
    /// A node, and the names in it if it is a folder.
    fn read(&mut self, inode: u64) -> Result<(Node, Vec<Name>)>;
}

/// How much metadata has been read, so that a damaged filesystem cannot take all memory or time.
#[derive(Default)]
pub struct Budget(u64);

impl Budget {
    /// Counts bytes that are about to be read.
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_METADATA {
            return Err(Error::failed(format!("it is damaged, or has over {} MiB of metadata", MAX_METADATA >> 20)));
        }
        Ok(())
    }
}

/// Reads every inode that the root leads to.
pub fn read_tree(inodes: &mut impl Inodes, root: u64, cancel: &Cancel) -> Result<Tree> {
    let mut tree = Tree::new(false);
    let (top, names) = inodes.read(root)?;
    if !matches!(top.kind, Kind::Folder(_)) {
        return Err(damaged("its root is no folder"));
    }
    tree.nodes[ROOT] = top;
    let mut seen = HashMap::from([(root, ROOT)]);
    let mut folders = vec![(ROOT, String::new(), names)];
    while let Some((folder, above, names)) = folders.pop() {
        let mut taken = HashSet::new();
        for (name, inode) in &names {
            cancel.check()?;
            let name = utf8(name).map_err(|error| error.during(format!("{above}/")))?;
            let path = format!("{above}/{name}");
            if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) || !taken.insert(name) {
                return Err(damaged(format!("{above}/ cannot hold the name `{}`", name.escape_debug())));
            } else if path.len() as u64 > PATH_MAX {
                return Err(damaged(format!("a path is longer than {PATH_MAX} bytes")));
            }
            if let Some(&id) = seen.get(inode) {
                if tree.is_folder(id) {
                    return Err(damaged(format!("the folder {path} has two names")));
                }
                tree.attach(folder, name, id)?;
                continue;
            }
            let (node, below) = inodes.read(*inode).map_err(|error| error.during(&path))?;
            let id = tree.add(folder, name, node)?;
            seen.insert(*inode, id);
            if !below.is_empty() {
                folders.push((id, path, below));
            }
        }
    }
    Ok(tree)
}

/// The error for a filesystem that contradicts itself.
pub fn damaged(what: impl std::fmt::Display) -> Error {
    Error::failed(format!("the filesystem is damaged: {what}"))
}

/// The error for a sound filesystem that has something which boardrig does not know.
pub fn unsupported(filesystem: &str, feature: impl std::fmt::Display) -> Error {
    let error = Error::failed(format!("the {filesystem} has {feature}, which boardrig cannot read"));
    error.help("give its files as a tar archive instead")
}

/// A name or a link's target as text.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| Error::failed(format!("`{}` is not UTF-8", bytes.escape_ascii())))
}

/// A block or character device, from Linux's 32-bit device number.
pub fn device(is_block: bool, number: u64) -> Kind {
    let major = (number >> 8 & 0xFFF) as u32;
    let minor = (number & 0xFF | number >> 12 & 0xF_FF00) as u32;
    Kind::Special(if is_block { SpecialKind::Block { major, minor } } else { SpecialKind::Char { major, minor } })
}

/// Linux's 32-bit device number.
pub fn device_number(major: u32, minor: u32) -> Result<u64> {
    if major > 0xFFF || minor > 0xF_FFFF {
        return Err(Error::failed(format!("Linux has no device {major}:{minor}")));
    }
    Ok((minor & 0xFF | major << 8 | (minor & !0xFF) << 12).into())
}
