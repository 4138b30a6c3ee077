//! The ext4 filesystem.
//!
//! `write` makes one with the `mkext4` crate, whose version is pinned because it decides the bytes, and `small` adapts
//! the result to partitions without room for a journal. `read` turns a vendor's filesystem into a tree.

mod read;
mod small;
mod write;

pub use read::{read, recognises};
pub use write::{min_size, write};

/// What a filesystem is made with.
#[derive(Clone, Default)]
pub struct Settings {}

impl Settings {
    /// Whether it is written as ext4.
    pub fn is_ext4(&self) -> bool {
        true
    }
}

/// The block size of the filesystems that boardrig writes.
const BLOCK: u64 = 4096;
