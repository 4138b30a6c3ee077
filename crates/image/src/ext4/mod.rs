//! The ext2, ext3 and ext4 filesystems.
//!
//! One writer makes them all, driven by a `superblock`: a base's own, or the usual one for a new filesystem. So a
//! changed filesystem has the `features` and settings that its boot loader and kernel were tested with.
//!
//! - `read` walks a filesystem into a tree, with `reader` for single inodes.
//! - `write` turns the tree into `records`, chooses a `geometry`, takes blocks from `space` for them and for the
//!   `system_files`, and ends with the `groups`.
//! - `folder`, `xattr`, `block_map` and `checksum` each know one structure. The `mkext4` crate encodes inodes and
//!   extents, and has the hashes.

mod block_map;
mod checksum;
mod features;
mod folder;
mod geometry;
mod groups;
mod read;
mod reader;
mod records;
mod space;
mod superblock;
mod system_files;
mod write;
mod xattr;

pub use read::{read, recognises};
pub use write::{min_size, write};

use boardrig_core::Error;
use superblock::Superblock;

/// The inode flags that `chattr` sets and that say nothing about how a file is stored.
const USER_FLAGS: u32 = 0x2283_C4FF;

/// What a filesystem is made with. The default is for a new one.
#[derive(Clone, Default)]
pub struct Settings {
    base: Option<Box<Base>>,
}

/// What is kept of a filesystem that was read.
#[derive(Clone)]
struct Base {
    superblock: Superblock,
    /// The bytes ahead of the superblock, where a boot loader may be.
    boot_area: Vec<u8>,
    /// In bytes. The filesystem may be smaller.
    partition_size: u64,
    journal_blocks: u64,
    /// How many of the journal's blocks are for fast commits.
    fast_commit_blocks: u32,
    orphan_file_blocks: u64,
    /// Why it can be read but not written.
    refusal: Option<Error>,
}

impl Settings {
    /// Whether it is ext4, and not ext2 or ext3.
    pub fn is_ext4(&self) -> bool {
        self.base.as_ref().is_none_or(|base| base.superblock.has(features::EXTENT))
    }
}
