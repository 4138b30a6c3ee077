//! A filesystem of either kind, between being read and being written.
//!
//! A `Volume` is a tree with a label and a UUID. It is what `ext4` and `fat` read and write.

use super::content::Slice;
use super::disk::Disk;
use super::tree::Tree;
use super::{ext4, fat};
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::{Filesystem, exact_size};
use std::ops::Range;

/// One partition's filesystem.
pub struct Volume {
    pub filesystem: Filesystem,
    pub label: String,
    /// FAT uses the first four bytes.
    pub uuid: [u8; 16],
    pub tree: Tree,
}

impl Volume {
    /// An empty filesystem, whose label is as much of the partition's name as it can store.
    pub fn empty(filesystem: Filesystem, name: &str, uuid: [u8; 16]) -> Volume {
        let is_ext4 = filesystem == Filesystem::Ext4;
        let label = if is_ext4 {
            name[..name.floor_char_boundary(16)].to_owned()
        } else {
            let plain = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            plain.chars().take(11).collect()
        };
        Volume { filesystem, label, uuid, tree: Tree::new(!is_ext4) }
    }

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

    /// Writes the filesystem into this range of the disk.
    pub fn write(&self, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
        let write = if self.is_ext4() { ext4::write } else { fat::write };
        write(self, disk, range, cancel)
    }

    /// Whether it is ext4, and not one of the FATs.
    pub fn is_ext4(&self) -> bool {
        self.filesystem == Filesystem::Ext4
    }

    /// `ext4` or `fat`.
    pub fn kind(&self) -> &'static str {
        if self.is_ext4() { "ext4" } else { "fat" }
    }

    /// As `blkid` prints it.
    pub fn uuid_text(&self) -> String {
        if self.is_ext4() {
            return uuid_text(&self.uuid);
        }
        format!("{}-{}", hex::encode_upper(&self.uuid[..2]), hex::encode_upper(&self.uuid[2..4]))
    }
}

/// A UUID in its usual form, with dashes.
pub fn uuid_text(uuid: &[u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&uuid[part])).join("-")
}

/// The error for a full partition. `files` is the size of the files, and `blocks` the space that they take.
pub fn overflow(files: u64, blocks: u64, range: &Range<u64>) -> Error {
    let [files, blocks, size] = [files, blocks, range.end - range.start].map(exact_size);
    let message = format!("its files do not fit: they hold {files} and take {blocks} in whole blocks");
    Error::failed(format!("{message}, while the partition has {size}, part of which the filesystem needs for itself"))
        .help("raise its `size`, or remove files")
}
