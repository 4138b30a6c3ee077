//! The feature flags, by e2fsprogs' names, and which of them can be read and written.

/// One of the superblock's three words of flags.
#[derive(Clone, Copy, PartialEq)]
pub enum Word {
    Compatible,
    Incompatible,
    ReadOnlyCompatible,
}

/// One flag.
#[derive(Clone, Copy, PartialEq)]
pub struct Feature(pub Word, pub u32);

use Word::{Compatible, Incompatible, ReadOnlyCompatible};

/// `has_journal`.
pub const JOURNAL: Feature = Feature(Compatible, 0x4);
/// Extended attributes.
pub const EXT_ATTR: Feature = Feature(Compatible, 0x8);
/// Room for more group descriptors, so that it can grow while it is mounted.
pub const RESIZE_INODE: Feature = Feature(Compatible, 0x10);
/// Large folders have a hash tree.
pub const DIR_INDEX: Feature = Feature(Compatible, 0x20);
/// At most two groups have a backup of the superblock.
pub const SPARSE_SUPER2: Feature = Feature(Compatible, 0x200);
/// A file lists the inodes that are open but have no name.
pub const ORPHAN_FILE: Feature = Feature(Compatible, 0x1000);
/// Folder entries have the file's type.
pub const FILETYPE: Feature = Feature(Incompatible, 0x2);
/// The journal holds changes.
pub const NEEDS_RECOVERY: Feature = Feature(Incompatible, 0x4);
/// Group descriptors lie among the groups that they describe.
pub const META_BG: Feature = Feature(Incompatible, 0x10);
/// Extents in place of block lists.
pub const EXTENT: Feature = Feature(Incompatible, 0x40);
/// `64bit`: wide block numbers and group descriptors.
pub const WIDE: Feature = Feature(Incompatible, 0x80);
/// A group's bitmaps and inode table may lie in another group.
pub const FLEX_BG: Feature = Feature(Incompatible, 0x200);
/// Checksums start from a stored seed, and not from the UUID.
pub const CSUM_SEED: Feature = Feature(Incompatible, 0x2000);
/// Only some groups have a backup of the superblock.
pub const SPARSE_SUPER: Feature = Feature(ReadOnlyCompatible, 0x1);
/// Files of 2 GiB and more.
pub const LARGE_FILE: Feature = Feature(ReadOnlyCompatible, 0x2);
/// Files of 2 TiB and more.
pub const HUGE_FILE: Feature = Feature(ReadOnlyCompatible, 0x8);
/// Group descriptors have a CRC-16.
pub const UNINIT_BG: Feature = Feature(ReadOnlyCompatible, 0x10);
/// Any number of folders in a folder.
pub const DIR_NLINK: Feature = Feature(ReadOnlyCompatible, 0x20);
/// Inodes have room for nanoseconds.
pub const EXTRA_ISIZE: Feature = Feature(ReadOnlyCompatible, 0x40);
/// Space is given out in clusters of blocks.
pub const BIGALLOC: Feature = Feature(ReadOnlyCompatible, 0x200);
/// All metadata has a CRC-32C.
pub const METADATA_CSUM: Feature = Feature(ReadOnlyCompatible, 0x400);
/// Files may share blocks, as in Android's read-only images.
pub const SHARED_BLOCKS: Feature = Feature(ReadOnlyCompatible, 0x4000);
/// The orphan file may list inodes.
pub const ORPHAN_PRESENT: Feature = Feature(ReadOnlyCompatible, 0x1_0000);

/// How far boardrig can go with a filesystem that has a feature.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Support {
    None,
    Read,
    Write,
}

impl Feature {
    /// Its name, and how far it is supported. Of `ea_inode`, `encrypt`, `casefold` and `verity` only the flag can be
    /// written, so the reader looks for files that use them.
    pub fn describe(self) -> (String, Support) {
        let (name, support) = match self {
            // From `dir_prealloc` to `dir_index`, and from `sparse_super2` to `orphan_file`.
            Feature(Compatible, 0x1 | 0x4..=0x20 | 0x200..=0x1000) => ("", Support::Write),
            Feature(Incompatible, 0x1) => ("compression", Support::None),
            Feature(Incompatible, 0x8) => ("journal_dev", Support::None),
            Feature(Incompatible, 0x100) => ("mmp", Support::Read),
            Feature(Incompatible, 0x1000) => ("dirdata", Support::None),
            Feature(Incompatible, 0x2 | 0x4 | 0x10 | 0x40..=0x400 | 0x2000..=0x2_0000) => ("", Support::Write),
            Feature(Incompatible, _) => ("", Support::None),
            Feature(ReadOnlyCompatible, 0x100) => ("quota", Support::Read),
            BIGALLOC => ("bigalloc", Support::Read),
            Feature(ReadOnlyCompatible, 0x2000) => ("project", Support::Read),
            Feature(ReadOnlyCompatible, 0x1 | 0x2 | 0x8..=0x40 | 0x400 | 0x1000 | 0x4000..=0x1_0000) => {
                ("", Support::Write)
            }
            _ => ("", Support::Read),
        };
        if !name.is_empty() {
            return (name.to_owned(), support);
        }
        let letter = match self.0 {
            Compatible => 'C',
            Incompatible => 'I',
            ReadOnlyCompatible => 'R',
        };
        (format!("FEATURE_{letter}{}", self.1.trailing_zeros()), support)
    }
}
