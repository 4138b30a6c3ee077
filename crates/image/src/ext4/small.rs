//! Filesystems below 16 MiB, which are too small for a journal. `mkext4` cannot leave it out, so it makes a filesystem
//! of at least 8 MiB with a journal of one block; this removes that block, and cuts the one group to its real size.

use super::BLOCK;
use crate::content::Slice;
use crate::disk::Disk;
use mkext4::csum;
use mkext4::reader::Fs;
use mkext4::spec::{Inode, compat};

/// The fewest blocks with which `mkext4` works.
pub const MIN_BLOCKS: u64 = 2048;
/// The fewest blocks that hold a real journal.
pub const MIN_BLOCKS_WITH_JOURNAL: u64 = 4096;

/// Removes the journal and shrinks the filesystem at `start` to `blocks`, within which lies all that it uses.
pub fn trim(disk: &mut Disk, start: u64, blocks: u64) -> mkext4::Result<()> {
    let written = Fs::open(Slice { start, ..disk.whole.clone() })?;
    let mut superblock = written.superblock().clone();
    let mut group = written.group_desc(0)?;
    let seed = written.fs_seed();
    let number = superblock.journal_inum;
    let journal = written.extents(number, &written.inode(number)?)?[0].physical as usize;

    let mut bitmap = written.read_block(group.block_bitmap)?;
    bitmap[journal / 8] &= !(1 << (journal % 8));
    for block in blocks as usize..bitmap.len() * 8 {
        bitmap[block / 8] |= 1 << (block % 8);
    }
    disk.write(start + group.block_bitmap * BLOCK, &bitmap)?;

    let mut inode = Inode::default();
    let mut raw = [0; 256];
    inode.encode(&mut raw);
    inode.checksum = csum::inode(seed, number, 0, &raw) & 0xFFFF;
    inode.encode(&mut raw);
    disk.write(start + group.inode_table * BLOCK + u64::from(number - 1) * 256, &raw)?;

    let mut raw = [0; 32];
    group.free_blocks_count = bitmap.iter().map(|byte| byte.count_zeros()).sum();
    group.block_bitmap_csum = csum::block_bitmap(seed, &bitmap).into();
    group.encode32(&mut raw);
    group.checksum = csum::group_desc(seed, 0, &raw);
    group.encode32(&mut raw);
    disk.write(start + BLOCK, &raw)?;

    let mut raw = [0; 1024];
    superblock.feature_compat &= !compat::HAS_JOURNAL;
    superblock.journal_inum = 0;
    superblock.jnl_backup_type = 0;
    superblock.jnl_blocks = [0; 17];
    superblock.blocks_count = blocks;
    superblock.r_blocks_count = blocks / 20;
    superblock.free_blocks_count = group.free_blocks_count.into();
    superblock.overhead_clusters -= 1;
    superblock.encode(&mut raw);
    superblock.checksum = csum::superblock(&raw);
    superblock.encode(&mut raw);
    Ok(disk.write(start + 1024, &raw)?)
}
