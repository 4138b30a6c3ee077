//! A filesystem of any kind, between being read and being written.
//!
//! A `Volume` is a tree with a label, a UUID and the `Format` that it is written in. One that was read keeps the
//! settings that it was made with, so that whatever could read it before can read it afterwards.

use super::content::Slice;
use super::disk::Disk;
use super::tree::Tree;
use super::{erofs, ext4, fat, signature, squashfs};
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::{Filesystem, exact_size};
use std::ops::Range;

/// One partition's filesystem.
#[derive(Clone)]
pub struct Volume {
    pub format: Format,
    pub label: String,
    /// FAT uses the first four bytes.
    pub uuid: [u8; 16],
    pub tree: Tree,
}

/// The kind of a filesystem, with its settings.
#[derive(Clone)]
pub enum Format {
    /// ext2, ext3 or ext4.
    Ext(ext4::Settings),
    Fat(fat::Settings),
    Squashfs(squashfs::Settings),
    Erofs(erofs::Settings),
}

impl Volume {
    /// An empty filesystem, whose label is as much of the partition's name as it can store.
    pub fn empty(filesystem: Filesystem, name: &str, uuid: [u8; 16]) -> Volume {
        match filesystem {
            Filesystem::Squashfs => {
                let format = Format::Squashfs(squashfs::Settings::default());
                Volume { format, label: String::new(), uuid, tree: Tree::new(false) }
            }
            Filesystem::Erofs => {
                let format = Format::Erofs(erofs::Settings::default());
                Volume { format, ..Volume::empty(Filesystem::Ext4, name, uuid) }
            }
            Filesystem::Ext4 => {
                let label = name[..name.floor_char_boundary(16)].to_owned();
                Volume { format: Format::Ext(ext4::Settings::default()), label, uuid, tree: Tree::new(false) }
            }
            Filesystem::Fat | Filesystem::Fat16 | Filesystem::Fat32 => {
                let plain = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
                let label = plain.chars().take(11).collect();
                Volume { format: Format::Fat(fat::Settings::new(filesystem)), label, uuid, tree: Tree::new(true) }
            }
        }
    }

    /// What the bytes hold, by magic numbers alone: `ext4` (also for ext2 and ext3), `fat`, `squashfs`, `erofs`,
    /// `swap`, or the name of a filesystem or container that boardrig cannot read.
    pub fn detect(from: &Slice) -> Option<&'static str> {
        signature::detect(from)
    }

    /// Nothing, if the bytes hold no files: a loader, swap, or zeros. A filesystem that cannot be read is an error.
    pub fn read(from: &Slice, cancel: &Cancel) -> Result<Option<Volume>> {
        match Volume::detect(from) {
            None | Some("swap") => Ok(None),
            Some("ext4") => ext4::read(from, cancel).map(Some),
            Some("fat") => fat::read(from, cancel).map(Some),
            Some("squashfs") => squashfs::read(from, cancel).map(Some),
            Some("erofs") => erofs::read(from, cancel).map(Some),
            Some(other) => Err(Error::failed(format!("it holds {other}, which boardrig cannot read"))),
        }
    }

    /// Makes it the filesystem that a recipe states. Its settings stay if it is that already.
    pub fn convert_to(&mut self, filesystem: Filesystem) {
        let is_already = match &self.format {
            Format::Ext(settings) => filesystem == Filesystem::Ext4 && settings.is_ext4(),
            Format::Fat(settings) => settings.is(filesystem),
            Format::Squashfs(_) => filesystem == Filesystem::Squashfs,
            Format::Erofs(_) => filesystem == Filesystem::Erofs,
        };
        if !is_already {
            self.format = Volume::empty(filesystem, "", self.uuid).format;
        }
    }

    /// The size in bytes of the smallest partition that `write` is sure to fit the files into.
    pub fn min_size(&self, cancel: &Cancel) -> Result<u64> {
        match &self.format {
            Format::Ext(settings) => ext4::min_size(self, settings, cancel),
            Format::Fat(settings) => fat::min_size(self, settings),
            Format::Squashfs(_) | Format::Erofs(_) => unreachable!("`read_only::seal` has packed it"),
        }
    }

    /// Writes the filesystem into this range of the disk.
    pub fn write(&self, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
        match &self.format {
            Format::Ext(settings) => ext4::write(self, settings, disk, range, cancel),
            Format::Fat(settings) => fat::write(self, settings, disk, range, cancel),
            Format::Squashfs(_) | Format::Erofs(_) => unreachable!("`read_only::seal` has packed it"),
        }
    }

    /// Whether it is ext2, ext3 or ext4.
    pub fn is_ext4(&self) -> bool {
        matches!(self.format, Format::Ext(_))
    }

    /// Whether it has owners, modes and links, as everything but FAT has.
    pub fn is_posix(&self) -> bool {
        !matches!(self.format, Format::Fat(_))
    }

    /// Whether it is a squashfs or erofs, which `read_only::seal` writes.
    pub fn is_read_only(&self) -> bool {
        matches!(self.format, Format::Squashfs(_) | Format::Erofs(_))
    }

    /// Its name, as `detect` gives it.
    pub fn kind(&self) -> &'static str {
        match self.format {
            Format::Ext(_) => "ext4",
            Format::Fat(_) => "fat",
            Format::Squashfs(_) => "squashfs",
            Format::Erofs(_) => "erofs",
        }
    }

    /// As `blkid` prints it.
    pub fn uuid_text(&self) -> String {
        if self.is_posix() {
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
