//! Tells what a partition holds by its magic numbers, so that one which cannot be read is never taken for a loader.

use super::content::Slice;
use super::{ext4, fat};

/// A name, and the bytes that stand for it at an offset.
const SIGNATURES: &[(&str, usize, &[u8])] = &[
    ("squashfs", 0, b"hsqs"),
    ("big-endian squashfs", 0, b"sqsh"),
    ("erofs", 1024, b"\xe2\xe1\xf5\xe0"),
    ("f2fs", 1024, b"\x10\x20\xf5\xf2"),
    ("xfs", 0, b"XFSB"),
    ("ubi", 0, b"UBI#"),
    ("ubifs", 0, b"\x31\x18\x10\x06"),
    // The magic number, and the type of the first node: a folder entry, an inode or a clean marker.
    ("jffs2", 0, b"\x85\x19\x01\xe0"),
    ("jffs2", 0, b"\x85\x19\x02\xe0"),
    ("jffs2", 0, b"\x85\x19\x03\x20"),
    ("jffs2", 0, b"\x19\x85\xe0\x01"),
    ("jffs2", 0, b"\x19\x85\xe0\x02"),
    ("jffs2", 0, b"\x19\x85\x20\x03"),
    ("cramfs", 0, b"\x45\x3d\xcd\x28"),
    ("cramfs", 0, b"\x28\xcd\x3d\x45"),
    ("cramfs", 512, b"\x45\x3d\xcd\x28"),
    ("romfs", 0, b"-rom1fs-"),
    ("exfat", 3, b"EXFAT   "),
    ("ntfs", 3, b"NTFS    "),
    ("bitlocker", 3, b"-FVE-FS-"),
    ("luks", 0, b"LUKS\xba\xbe"),
    ("lvm", 0, b"LABELONE"),
    ("lvm", 512, b"LABELONE"),
    ("lvm", 1024, b"LABELONE"),
    ("lvm", 1536, b"LABELONE"),
    ("md raid", 0, b"\xfc\x4e\x2b\xa9"),
    ("md raid", 4096, b"\xfc\x4e\x2b\xa9"),
    ("an Android sparse image", 0, b"\x3a\xff\x26\xed"),
    ("Android's dynamic partitions", 4096, b"gDla"),
    ("bcachefs", 4120, b"\xc6\x85\x73\xf6"),
    ("hfs+", 1024, b"H+\0\x04"),
];

/// These lie far enough in to outlive a new filesystem, so they count only if nothing else is found.
const LATE_SIGNATURES: &[(&str, usize, &[u8])] = &[
    ("iso9660", 32769, b"CD001"),
    ("udf", 32769, b"BEA01"),
    ("jfs", 32768, b"JFS1"),
    ("btrfs", 65600, b"_BHRfS_M"),
    ("reiserfs", 65588, b"ReIsEr"),
    // At the end of the first page, of 4, 16 or 64 KiB.
    ("swap", 4086, b"SWAPSPACE2"),
    ("swap", 16374, b"SWAPSPACE2"),
    ("swap", 65526, b"SWAPSPACE2"),
];

/// Every signature lies within this many bytes of the start.
const HEAD: usize = 65 << 10;

/// The name of the filesystem or container that the bytes start with.
pub fn detect(from: &Slice) -> Option<&'static str> {
    let Ok(mut head) = from.read(0, from.len.min(HEAD as u64)) else { return Some("unreadable bytes") };
    head.resize(HEAD, 0);
    if let Some(name) = first_match(SIGNATURES, &head) {
        Some(name)
    } else if fat::recognises(&head) {
        Some("fat")
    } else if ext4::recognises(&head) {
        Some("ext4")
    } else {
        first_match(LATE_SIGNATURES, &head)
    }
}

fn first_match(signatures: &[(&'static str, usize, &[u8])], head: &[u8]) -> Option<&'static str> {
    signatures.iter().find(|(_, offset, magic)| head[*offset..].starts_with(magic)).map(|(name, ..)| *name)
}
