//! erofs, read into a tree and written from one.
//!
//! An inode is followed by its xattrs, and then by the end of its data or by the index of its extents. A compressed file
//! is cut into extents of any length, each of which fills a cluster of whole blocks.
//!
//! `read` and `write` handle the superblock, inodes and folders, with `xattr`. `map` finds a file's extents, and `file`
//! reads them when they are needed. `pack` cuts a file into extents. Every cluster passes through the `codec`.

mod codec;
mod file;
mod map;
mod pack;
mod read;
mod superblock;
mod write;
mod xattr;

pub use read::read;
pub use superblock::len;
pub use write::write;

use boardrig_core::{Error, Result, SOURCE_DATE_EPOCH};
use boardrig_recipe::Compression;

/// An inode's number counts slots of this many bytes.
const SLOT: u64 = 32;
const DIRENT: usize = 12;
/// In place of a block's number: a hole.
const NO_BLOCK: u64 = 0xFFFF_FFFF;

/// Where an inode's data is.
mod layout {
    pub const PLAIN: u64 = 0;
    pub const FULL_INDEX: u64 = 1;
    /// Plain, with the last block behind the inode.
    pub const INLINE: u64 = 2;
    pub const COMPACT_INDEX: u64 = 3;
    pub const CHUNKS: u64 = 4;
}

/// What a compressed file's index says of one block's worth of the file.
mod index {
    /// An extent starts here, and is not compressed.
    pub const PLAIN: u64 = 0;
    /// An extent starts here, and has the file's first compressor.
    pub const HEAD: u64 = 1;
    /// An extent goes on.
    pub const INSIDE: u64 = 2;
    /// In the first `INSIDE` of an extent: the other bits count the blocks of its cluster.
    pub const BLOCK_COUNT: u64 = 1 << 11;
    /// In the index's header: clusters can have several blocks.
    pub const BIG_CLUSTERS: u64 = 0x2;
}

/// The features that a kernel must know.
mod feature {
    pub const ZERO_PADDING: u64 = 0x1;
    /// Also allows clusters of several blocks.
    pub const COMPRESSOR_CONFIG: u64 = 0x2;
}

/// What an erofs was made with.
#[derive(Clone)]
pub struct Settings {
    block: u64,
    compression: Compression,
    /// The most blocks that one compressed cluster has.
    cluster_blocks: u64,
    compatible_features: u64,
    has_zero_padding: bool,
    made_at: u64,
}

impl Default for Settings {
    /// Those of `mkfs.erofs -zlz4hc`, which need no feature that Linux 5.4 lacks.
    fn default() -> Settings {
        Settings {
            block: 4096,
            compression: Compression::Lz4,
            cluster_blocks: 1,
            compatible_features: superblock::CHECKSUM | superblock::MTIME,
            has_zero_padding: true,
            made_at: SOURCE_DATE_EPOCH,
        }
    }
}

impl Settings {
    /// Changes the compression. The size of a cluster stays if it is that one already.
    pub fn compress_with(&mut self, compression: Compression) -> Result<()> {
        if compression == Compression::Lzo {
            return Err(Error::failed("erofs has no `lzo`").help("use `lz4`"));
        }
        if compression != self.compression {
            // Every kernel that has one of the other compressors also has big clusters.
            self.cluster_blocks = if matches!(compression, Compression::None | Compression::Lz4) { 1 } else { 16 };
        }
        self.compression = compression;
        self.has_zero_padding = true;
        Ok(())
    }

    /// The size of a block in bytes.
    pub fn block(&self) -> u64 {
        self.block
    }

    /// Files are compressed in segments of this many bytes, which no extent crosses. The index counts an extent's blocks
    /// in 11 bits.
    fn segment(&self) -> u64 {
        (self.block * 1024).min(1 << 20)
    }
}
