//! FAT12, FAT16 and FAT32 with long names. The `fatfs` crate's subfolders fail `fsck.vfat`, so this is our own.
//!
//! `read` and `write` convert between a partition and a tree, and `names` gives each name its 8.3 form. This file has
//! the parts of the format that they share.

mod names;
mod read;
mod write;

pub use read::{read, recognises};
pub use write::{min_size, write};

use boardrig_recipe::Filesystem;

/// What a filesystem is made with.
#[derive(Clone)]
pub struct Settings {
    filesystem: Filesystem,
}

impl Settings {
    /// The settings of a new filesystem.
    pub fn new(filesystem: Filesystem) -> Settings {
        Settings { filesystem }
    }

    /// Whether it is the filesystem that a recipe states.
    pub fn is(&self, filesystem: Filesystem) -> bool {
        self.filesystem == filesystem
    }
}

/// The size of a folder entry.
const SLOT: usize = 32;
const LABEL: u8 = 0x08;
const FOLDER: u8 = 0x10;
const ARCHIVE: u8 = 0x20;
const LONG_NAME: u8 = 0x0F;
/// Where a long-name entry keeps its 13 UTF-16 units.
const UNITS: [usize; 13] = [1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30];

/// Ties long-name entries to their short name.
fn checksum(short: &[u8]) -> u8 {
    short.iter().fold(0, |sum: u8, byte| sum.rotate_right(1).wrapping_add(*byte))
}

/// The number of clusters alone decides how wide the table's entries are.
fn bits(clusters: u64) -> u64 {
    match clusters {
        ..4085 => 12,
        4085..65525 => 16,
        _ => 32,
    }
}
