//! What a filesystem records of a file, apart from its names and its content.

use boardrig_core::SOURCE_DATE_EPOCH;
use std::collections::BTreeMap;

/// A user and a group. The default is root.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct OwnerIds {
    pub uid: u32,
    pub gid: u32,
}

/// What a filesystem records of a node, apart from its content.
#[derive(Clone, PartialEq)]
pub struct Meta {
    pub mode: u16,
    pub owner: OwnerIds,
    pub mtime: i64,
    /// The fraction of a second that belongs to `mtime`.
    pub mtime_nanos: u32,
    /// What `chattr` sets, such as immutable and append-only.
    pub flags: u32,
    /// Values are in ext4's own encoding.
    pub xattrs: BTreeMap<String, Vec<u8>>,
}

impl Meta {
    /// Owned by root, with the fixed date of every build.
    pub fn new(mode: u16) -> Meta {
        let mtime = SOURCE_DATE_EPOCH as i64;
        Meta { mode, owner: OwnerIds::default(), mtime, mtime_nanos: 0, flags: 0, xattrs: BTreeMap::new() }
    }
}
