//! Fits a filesystem's settings to a number of blocks.
//!
//! A base at its own size stays as it is. At another size it changes as `resize2fs` would change it: groups come or go,
//! and the journal stays.

use super::superblock::{Superblock, field::*};
use super::{Base, features};

/// From this many blocks on, a new filesystem has a journal of that many. These are mke2fs's steps, from 16 MiB on.
pub const JOURNAL_STEPS: [(u64, u64); 6] =
    [(4096, 1024), (1 << 15, 4096), (1 << 18, 8192), (1 << 19, 16384), (1 << 22, 32768), (1 << 23, 65536)];
/// A last group is left out unless it has this many blocks for files.
const MIN_LAST_GROUP: u64 = 50;

/// A superblock with its size, and the size of its journal.
pub struct Geometry {
    pub superblock: Superblock,
    pub journal_blocks: u64,
}

impl Geometry {
    /// Nothing, if these settings cannot have so many blocks and inodes.
    pub fn new(settings: &Superblock, base: Option<&Base>, blocks: u64, inodes: u64) -> Option<Geometry> {
        let is_unchanged = base.is_some() && blocks == settings.blocks() && inodes <= settings.get(INODES_COUNT);
        let mut superblock = if is_unchanged { settings.clone() } else { resized(settings, base, blocks, inodes)? };
        if !superblock.has(features::RESIZE_INODE) {
            superblock.set(RESERVED_GDT_BLOCKS, 0);
        }
        let usual_journal = JOURNAL_STEPS.iter().rev().find(|(from, _)| blocks >= *from).map_or(0, |(_, size)| *size);
        let journal_blocks = base.map_or(usual_journal, |base| base.journal_blocks);
        if journal_blocks > 0 {
            superblock.add(features::JOURNAL);
        }
        Some(Geometry { superblock, journal_blocks })
    }

    /// The blocks that no file can have.
    pub fn overhead(&self) -> u64 {
        let superblock = &self.superblock;
        let headers: u64 = (0..superblock.groups()).map(|group| superblock.header_blocks(group)).sum();
        let tables = superblock.groups() * (2 + superblock.inode_table_blocks());
        superblock.get(FIRST_DATA_BLOCK) + headers + tables + self.journal_blocks
    }
}

/// The most blocks that these settings allow: without `meta_bg`, all descriptors must fit into one group.
pub fn max_blocks(settings: &Superblock) -> u64 {
    let addressable = if settings.has(features::WIDE) { 1 << 40 } else { u32::MAX.into() };
    if settings.has(features::META_BG) {
        return addressable;
    }
    let per_group = settings.get(BLOCKS_PER_GROUP);
    addressable.min(per_group * 3 / 4 * settings.descriptors_per_block() * per_group)
}

fn resized(old: &Superblock, base: Option<&Base>, blocks: u64, inodes: u64) -> Option<Superblock> {
    if blocks < 8 {
        return None;
    }
    let mut new = old.clone();
    new.set_wide(BLOCKS_COUNT, blocks);
    let groups = new.groups();
    let per_group = inodes_per_group(base, &new, inodes)?;
    new.set(INODES_PER_GROUP, per_group);
    new.set(INODES_COUNT, groups * per_group);
    let reserved = match base {
        Some(_) => (u128::from(old.get_wide(R_BLOCKS_COUNT)) * u128::from(blocks) / u128::from(old.blocks())) as u64,
        None => blocks / 20,
    };
    new.set_wide(R_BLOCKS_COUNT, reserved);
    if new.has(features::META_BG) {
        new.set(FIRST_META_BG, new.leading_descriptor_blocks());
    }
    if new.has(features::SPARSE_SUPER2) && groups != old.groups() {
        let backups = BACKUP_BGS.iter().filter(|field| old.get(**field) != 0).count();
        new.set(BACKUP_BGS[0], u64::from(backups >= 1 && groups > 1));
        new.set(BACKUP_BGS[1], if backups == 2 && groups > 2 { groups - 1 } else { 0 });
    }
    new.set(RESERVED_GDT_BLOCKS, room_for_descriptors(&new));

    let last = new.group(groups - 1);
    let tables = new.header_blocks(groups - 1) + 2 + new.inode_table_blocks();
    let is_short = last.end - last.start < new.get(BLOCKS_PER_GROUP).min(tables + MIN_LAST_GROUP);
    if groups > 1 && is_short { resized(old, base, last.start, inodes) } else { Some(new) }
}

/// A base's number if that leaves inodes to spare, or else one inode for 16 KiB, and more if the files need them.
fn inodes_per_group(base: Option<&Base>, new: &Superblock, needed: u64) -> Option<u64> {
    let groups = new.groups();
    let usual = match base.map(|base| &base.superblock) {
        None => (new.blocks() / 4).div_ceil(groups),
        // The inodes of a filesystem with less than one group were counted for its size, and not for a whole group.
        Some(old) if old.groups() == 1 && new.blocks() > old.blocks() => {
            let blocks = new.blocks().min(new.get(BLOCKS_PER_GROUP));
            old.get(INODES_PER_GROUP) * blocks / old.blocks()
        }
        Some(old) => old.get(INODES_PER_GROUP),
    };
    let step = (new.block_size() / new.inode_size()).max(8);
    let most = (8 * new.block_size()).min(0xFF00).min(u64::from(u32::MAX) / groups) / step * step;
    let per_group = usual.max((needed * 5 / 4 + 64).div_ceil(groups)).next_multiple_of(step).min(most);
    (per_group * groups >= needed).then_some(per_group)
}

/// The blocks to set aside for descriptors, so that the filesystem can grow a thousandfold while it is mounted.
fn room_for_descriptors(new: &Superblock) -> u64 {
    let pointers_per_block = new.block_size() / 4;
    let backups = (1..new.groups()).filter(|group| new.has_superblock(*group)).count() as u64;
    if !new.has(features::RESIZE_INODE) || backups > pointers_per_block {
        return 0;
    }
    let largest = (new.blocks() * 1024).min(u32::MAX.into()).min(max_blocks(new));
    let descriptor_blocks = largest.div_ceil(new.get(BLOCKS_PER_GROUP)).div_ceil(new.descriptors_per_block());
    descriptor_blocks.saturating_sub(new.descriptor_blocks()).min(pointers_per_block)
}
