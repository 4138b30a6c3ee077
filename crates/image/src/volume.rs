//! A filesystem of either kind, between being read and being written.

use super::content::Slice;
use super::disk::Disk;
use super::tree::Tree;
use super::{ext4, fat};
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::{Filesystem, exact_size};
use std::ops::Range;

pub struct Volume {
    pub filesystem: Filesystem,
    pub label: String,
    /// FAT uses the first four bytes.
    pub uuid: [u8; 16],
    pub tree: Tree,
}

impl Volume {
    /// Nothing, if the bytes hold neither ext2, ext3, ext4 nor FAT.
    pub fn read(from: &Slice, cancel: &Cancel) -> Result<Option<Volume>> {
        if from.len < 2048 {
            return Ok(None);
        }
        let head = from.read(0, 2048)?;
        if fat::recognises(&head) {
            fat::read(from, cancel).map(Some)
        } else if ext4::recognises(&head) {
            ext4::read(from, cancel).map(Some)
        } else {
            Ok(None)
        }
    }

    pub fn write(&self, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
        match self.is_ext4() {
            true => ext4::write(self, disk, range, cancel),
            false => fat::write(self, disk, range, cancel),
        }
    }

    pub fn is_ext4(&self) -> bool {
        self.filesystem == Filesystem::Ext4
    }

    /// How much this looks like a root filesystem.
    pub fn likeness_to_root(&self) -> (bool, usize) {
        let signs = ["/etc", "/bin", "/sbin/init", "/usr", "/lib"];
        (self.is_ext4(), signs.iter().filter(|path| self.tree.entry(path).is_some()).count())
    }

    pub fn kind(&self) -> &'static str {
        if self.is_ext4() { "ext4" } else { "fat" }
    }

    /// As `blkid` prints it.
    pub fn uuid_text(&self) -> String {
        match self.is_ext4() {
            true => uuid_text(&self.uuid),
            false => format!("{}-{}", hex::encode_upper(&self.uuid[..2]), hex::encode_upper(&self.uuid[2..4])),
        }
    }
}

pub fn uuid_text(uuid: &[u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&uuid[part])).join("-")
}

/// `files` is the size of the files, and `blocks` the space that they take.
pub fn overflow(files: u64, blocks: u64, range: &Range<u64>) -> Error {
    let (files, blocks, size) = (exact_size(files), exact_size(blocks), exact_size(range.end - range.start));
    let message = format!("its files do not fit: they hold {files} and take {blocks} in whole blocks");
    Error::failed(format!("{message}, while the partition has {size}, part of which the filesystem needs for itself"))
        .help("raise its `size`, or remove files")
}
