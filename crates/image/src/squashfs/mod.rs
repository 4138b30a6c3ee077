//! squashfs 4, read into a tree and written from one.
//!
//! ```text
//! superblock, compressor's options, file blocks and fragments, inodes, folders, fragment/export/id/xattr tables
//! ```
//!
//! `read` and `write` handle the inodes and tables, which are in `metadata` blocks. `file` reads a file's bytes when they
//! are needed, and `data` writes them. Every block passes through the `codec`.

mod codec;
mod data;
mod file;
mod metadata;
mod read;
mod write;

pub use read::read;
pub use write::write;

use crate::content::Slice;
use crate::read_only::fields::Fields;
use boardrig_core::{Result, SOURCE_DATE_EPOCH};
use boardrig_recipe::Compression;
use codec::Codec;

const SUPERBLOCK: u64 = 96;
/// In place of the offset of a table that is not there.
const NO_TABLE: u64 = u64::MAX;
/// In place of the number of a fragment or of a set of xattrs.
const NO_INDEX: u64 = 0xFFFF_FFFF;
/// In the stored size of a block that is not compressed.
const PLAIN_BLOCK: u64 = 1 << 24;
/// An inode's type plus this is its extended form.
const EXTENDED: u64 = 7;
/// An xattr's type is the index of its prefix.
const XATTR_PREFIXES: [&str; 3] = ["user.", "trusted.", "security."];

/// An inode's type.
mod kind {
    pub const FOLDER: u64 = 1;
    pub const FILE: u64 = 2;
    pub const LINK: u64 = 3;
    pub const BLOCK: u64 = 4;
    pub const CHAR: u64 = 5;
    pub const FIFO: u64 = 6;
    pub const SOCKET: u64 = 7;
}

/// The superblock's flags.
mod flag {
    pub const PLAIN_INODES: u64 = 0x1;
    pub const PLAIN_DATA: u64 = 0x2;
    pub const PLAIN_FRAGMENTS: u64 = 0x8;
    pub const NO_FRAGMENTS: u64 = 0x10;
    pub const ALWAYS_FRAGMENTS: u64 = 0x20;
    pub const DUPLICATES: u64 = 0x40;
    pub const EXPORTABLE: u64 = 0x80;
    pub const PLAIN_XATTRS: u64 = 0x100;
    pub const NO_XATTRS: u64 = 0x200;
    pub const OPTIONS: u64 = 0x400;
    pub const PLAIN_IDS: u64 = 0x800;
    pub const ALL_PLAIN: u64 = PLAIN_INODES | PLAIN_DATA | PLAIN_FRAGMENTS | PLAIN_XATTRS | PLAIN_IDS;
}

/// What a squashfs was made with.
#[derive(Clone)]
pub struct Settings {
    codec: Codec,
    block: u64,
    flags: u64,
    made_at: u64,
}

impl Default for Settings {
    /// Those of `mksquashfs`, which every kernel with squashfs can mount.
    fn default() -> Settings {
        let flags = flag::DUPLICATES | flag::EXPORTABLE;
        Settings { codec: Codec::new(Compression::Gzip), block: 128 << 10, flags, made_at: SOURCE_DATE_EPOCH }
    }
}

impl Settings {
    /// Changes the compression. The compressor's options stay if it is that one already.
    pub fn compress_with(&mut self, compression: Compression) {
        if compression == Compression::None {
            self.flags |= flag::ALL_PLAIN;
            return;
        }
        self.flags &= !flag::ALL_PLAIN;
        if compression != self.codec.compression {
            self.codec = Codec::new(compression);
        }
    }

    /// The codec, unless one of these flags turns it off.
    fn codec_unless(&self, flags: u64) -> Option<&Codec> {
        (self.flags & flags == 0).then_some(&self.codec)
    }
}

/// How many bytes of a partition the squashfs in it takes.
pub fn len(from: &Slice) -> Result<u64> {
    Ok(from.read(0, SUPERBLOCK)?.u64(40))
}
