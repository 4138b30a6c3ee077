//! Filesystems below 16 MiB, which are too small for a journal. `mkext4` cannot leave it out, so it makes a filesystem
//! of at least 8 MiB with a journal of one block; this removes that block, and cuts the one group to its real size.

use crate::content::Slice;
use crate::disk::Disk;
use mkext4::csum;
use mkext4::reader::Fs;
use mkext4::spec::{Inode, compat};

const BLOCK: u64 = 4096;
/// The fewest blocks with which `mkext4` works, and the fewest that hold a real journal.
pub const LEAST: u64 = 2048;
pub const WITH_JOURNAL: u64 = 4096;

/// `start` is where the filesystem begins, and all that it uses lies in its first `blocks`.
pub fn trim(disk: &mut Disk, start: u64, blocks: u64) -> mkext4::Result<()> {
    let written = Fs::open(Slice { start, ..disk.whole.clone() })?;
    let (mut superblock, mut group, seed) = (written.superblock().clone(), written.group_desc(0)?, written.fs_seed());
    let number = superblock.journal_inum;
    let journal = written.extents(number, &written.inode(number)?)?[0].physical as usize;

    let mut bitmap = written.read_block(group.block_bitmap)?;
    bitmap[journal / 8] &= !(1 << (journal % 8));
    (blocks as usize..bitmap.len() * 8).for_each(|block| bitmap[block / 8] |= 1 << (block % 8));
    disk.write(start + group.block_bitmap * BLOCK, &bitmap)?;

    let (mut inode, mut raw) = (Inode::default(), [0; 256]);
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
    (superblock.journal_inum, superblock.jnl_backup_type, superblock.jnl_blocks) = (0, 0, [0; 17]);
    (superblock.blocks_count, superblock.r_blocks_count) = (blocks, blocks / 20);
    superblock.free_blocks_count = group.free_blocks_count.into();
    superblock.overhead_clusters -= 1;
    superblock.encode(&mut raw);
    superblock.checksum = csum::superblock(&raw);
    superblock.encode(&mut raw);
    Ok(disk.write(start + 1024, &raw)?)
}
