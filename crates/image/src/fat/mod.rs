//! FAT12, FAT16 and FAT32 with long names. The `fatfs` crate's subfolders fail `fsck.vfat`, so this is our own.
//!
//! `read` and `write` convert between a partition and a tree. Boot ROMs read FAT in the fewest lines that work, so a
//! changed filesystem keeps its `boot_sector`, its `geometry`, and the order and short `names` of each `entry`.

mod boot_sector;
mod entry;
mod geometry;
mod names;
mod objects;
mod read;
mod write;

pub use boot_sector::recognises;
pub use read::read;
pub use write::{min_size, write};

use crate::content::Slice;
use boardrig_core::Error;
use boardrig_recipe::Filesystem;
use entry::Entry;
use geometry::Geometry;
use std::collections::HashMap;

/// The size of a folder entry.
const SLOT: usize = 32;
/// The attributes of an entry that holds part of a long name.
const LONG_NAME: u8 = 0x0F;
/// Where a long-name entry keeps its 13 UTF-16 units.
const UNITS: [usize; 13] = [1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30];

/// What a filesystem is made with.
#[derive(Clone)]
pub struct Settings(Origin);

#[derive(Clone)]
enum Origin {
    New(Filesystem),
    Base(Box<Base>),
}

/// What is kept of a filesystem that was read.
#[derive(Clone)]
struct Base {
    partition: Slice,
    geometry: Geometry,
    label: String,
    /// The root folder's entry with the label.
    label_entry: Option<Kept>,
    /// By path, in lower case. A file that is replaced takes over its entry.
    entries: HashMap<String, Kept>,
}

/// An entry of a base.
#[derive(Clone)]
struct Kept {
    /// Its place in its folder.
    position: usize,
    name: String,
    has_long_name: bool,
    entry: Entry,
}

impl Settings {
    /// The settings of a new filesystem.
    pub fn new(filesystem: Filesystem) -> Settings {
        Settings(Origin::New(filesystem))
    }

    /// Whether it is the filesystem that a recipe states.
    pub fn is(&self, filesystem: Filesystem) -> bool {
        match (&self.0, filesystem) {
            (Origin::New(own), _) => *own == filesystem,
            (Origin::Base(_), Filesystem::Fat) => true,
            (Origin::Base(base), Filesystem::Fat16) => base.geometry.bits == 16,
            (Origin::Base(base), Filesystem::Fat32) => base.geometry.bits == 32,
            (Origin::Base(_), _) => false,
        }
    }

    fn base(&self) -> Option<&Base> {
        if let Origin::Base(base) = &self.0 { Some(base) } else { None }
    }
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::failed(format!("the FAT filesystem is damaged: {what}")).help("repair it with `fsck.vfat`")
}

/// Ties long-name entries to their short name.
fn checksum(short: &[u8]) -> u8 {
    short.iter().fold(0, |sum: u8, byte| sum.rotate_right(1).wrapping_add(*byte))
}

/// A label or part of a short name, without its padding.
fn latin1(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| char::from(*byte)).collect::<String>().trim_end_matches([' ', '\0']).to_owned()
}

/// A label as it is stored.
fn padded_label(text: &str) -> [u8; 11] {
    let mut bytes = text.chars().map(|c| u8::try_from(c).unwrap_or(b'_'));
    std::array::from_fn(|_| bytes.next().unwrap_or(b' '))
}
