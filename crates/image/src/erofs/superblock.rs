//! The superblock, and the compressor's configuration behind it.

use super::{Settings, codec, feature};
use crate::content::Slice;
use crate::read_only::fields::{Fields, Record};
use crate::read_only::inodes::{damaged, unsupported};
use crate::volume::Volume;
use boardrig_core::Result;
use boardrig_recipe::Compression;

const OFFSET: u64 = 1024;
const LEN: u64 = 128;
/// The superblock and any configuration end before this.
pub const END: u64 = OFFSET + LEN + 32;
/// A compatible feature: the superblock has a checksum.
pub const CHECKSUM: u64 = 0x1;
/// A compatible feature: an inode's time is that of its last change.
pub const MTIME: u64 = 0x2;
/// Padding, configurations, chunks, a second compressor, packed tails, and fragments.
const READABLE: u64 = 0x3F;
const UNREADABLE: [(u64, &str); 3] = [(0x40, "xattr_prefixes"), (0x80, "48bit"), (0x100, "metabox")];

/// What reading needs of the superblock.
pub struct Superblock {
    /// Without the compression, which only the files tell.
    pub settings: Settings,
    pub made_at_nanos: u32,
    pub root: u64,
    /// The inode that holds the fragments of other files.
    pub packed: Option<u64>,
    /// The offsets that the numbers of inodes and of shared xattrs count from.
    pub inodes: u64,
    pub xattrs: u64,
    pub len: u64,
    pub label: String,
    pub uuid: [u8; 16],
}

impl Superblock {
    /// Reads it, and refuses features that would make the rest be misread.
    pub fn read(from: &Slice) -> Result<Superblock> {
        let raw = from.read(OFFSET, LEN)?;
        if !(9..=16).contains(&raw[12]) {
            return Err(damaged("its block size makes no sense"));
        }
        let block = 1 << raw[12];
        if raw.u32(8) & CHECKSUM != 0 && checksum(&mut from.read(OFFSET, checked_len(block))?) != raw.u32(4) {
            return Err(damaged("its superblock has the wrong checksum"));
        }
        let features = raw.u32(80);
        if let Some((_, name)) = UNREADABLE.iter().find(|(bit, _)| features & bit != 0) {
            return Err(unsupported("erofs", format!("the feature {name}")));
        } else if features & !READABLE != 0 {
            return Err(unsupported("erofs", format!("the feature {:#x}", features & !READABLE)));
        } else if raw.u16(86) != 0 {
            return Err(unsupported("erofs", "data on other devices"));
        } else if raw[90] != 0 {
            return Err(unsupported("erofs", "another block size for folders"));
        }
        let settings = Settings {
            block,
            compression: Compression::None,
            cluster_blocks: 1,
            compatible_features: raw.u32(8) & (CHECKSUM | MTIME),
            has_zero_padding: features & feature::ZERO_PADDING != 0,
            made_at: raw.u64(24),
        };
        Ok(Superblock {
            settings,
            made_at_nanos: raw.u32(32) as u32,
            root: raw.u16(14),
            packed: Some(raw.u64(96)).filter(|inode| *inode != 0),
            inodes: raw.u32(40) * block,
            xattrs: raw.u32(44) * block,
            len: raw.u32(36) * block,
            label: String::from_utf8_lossy(raw[64..80].split(|byte| *byte == 0).next().unwrap_or_default()).into(),
            uuid: raw[48..64].try_into().expect("these are 16 bytes"),
        })
    }

    /// The bytes of a superblock, with their offset. They need no feature that these settings do not use.
    pub fn encode(volume: &Volume, settings: &Settings, written: &Written) -> (u64, Vec<u8>) {
        let config = codec::config(settings);
        let mut features = if settings.has_zero_padding { feature::ZERO_PADDING } else { 0 };
        // Without a configuration this field is lz4's longest distance, where zero stands for the default.
        let mut compressors = 0;
        if config.is_some() {
            features |= feature::COMPRESSOR_CONFIG;
            compressors = 1 << codec::id(settings.compression);
        }
        let mut label = volume.label.as_bytes().to_vec();
        label.resize(16, 0);
        let mut raw = Vec::new();
        raw.put_u32(0xE0F5_E1E2).put_u32(0).put_u32(settings.compatible_features);
        raw.put_u8(settings.block.ilog2().into()).put_u8(0).put_u16(written.root).put_u64(written.inode_count);
        raw.put_u64(settings.made_at).put_u32(0).put_u32(written.blocks).put_u32(written.first_inode_block).put_u32(0);
        raw.put(&volume.uuid).put(&label).put_u32(features).put_u16(compressors).align(LEN);
        if let Some(config) = config {
            raw.put_u16(config.len() as u64).put(&config);
        }
        raw.resize(checked_len(settings.block) as usize, 0);
        if settings.compatible_features & CHECKSUM != 0 {
            let checksum = checksum(&mut raw) as u32;
            raw[4..8].copy_from_slice(&checksum.to_le_bytes());
        }
        (OFFSET, raw)
    }
}

/// What the superblock says of the rest of a filesystem that has been written.
pub struct Written {
    pub root: u64,
    pub inode_count: u64,
    pub blocks: u64,
    pub first_inode_block: u64,
}

/// The checksum covers the rest of the superblock's block.
fn checked_len(block: u64) -> u64 {
    if block > OFFSET { block - OFFSET } else { block }
}

/// CRC-32C without the final inversion, over the bytes with their own checksum cleared.
fn checksum(raw: &mut [u8]) -> u64 {
    raw[4..8].fill(0);
    (!crc32c::crc32c(raw)).into()
}

/// How many bytes of a partition the erofs in it takes.
pub fn len(from: &Slice) -> Result<u64> {
    Ok(Superblock::read(from)?.len)
}
