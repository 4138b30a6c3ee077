//! Finds the extents of an inode, in each of the five layouts.
//!
//! A compressed file has one index entry for each block's worth of its bytes. The full form spends 8 bytes on each. The
//! compact form packs 2 or 16 entries together with one block number, from which the others are counted.

use super::file::{Extent, Source};
use super::read::{Inode, Metadata};
use super::{NO_BLOCK, codec, index, layout};
use crate::read_only::fields::Fields;
use crate::read_only::inodes::{damaged, unsupported};
use boardrig_core::Result;
use std::ops::Range;

/// Linux's limits on a cluster, and on what it holds.
const MAX_CLUSTER: u64 = 1 << 20;
const MAX_EXTENT: u64 = 12 << 20;
/// Plain data is read in pieces of this size.
const PIECE: u64 = 1 << 20;

/// The flags in the header of an index.
mod advice {
    pub const PACKS_OF_16: u64 = 0x1;
    pub const SECOND_BIG_CLUSTERS: u64 = 0x4;
    pub const INLINE_TAIL: u64 = 0x8;
    pub const INTERLACED: u64 = 0x10;
    pub const FRAGMENT_TAIL: u64 = 0x20;
    pub const ALL: u64 = 0x3F;
}

/// The extents, in order.
pub fn extents(inode: &Inode, metadata: &mut Metadata) -> Result<Vec<Extent>> {
    let mut extents = Vec::new();
    let block = metadata.block;
    match inode.layout {
        _ if inode.size == 0 => {}
        layout::PLAIN if inode.data == NO_BLOCK => {}
        layout::PLAIN => plain(0..inode.size, inode.data * block, metadata, &mut extents)?,
        layout::INLINE => {
            let tail = (inode.size - 1) / block * block;
            plain(0..tail, inode.data * block, metadata, &mut extents)?;
            plain(tail..inode.size, inode.end, metadata, &mut extents)?;
        }
        layout::CHUNKS => chunks(inode, metadata, &mut extents)?,
        layout::FULL_INDEX | layout::COMPACT_INDEX => return compressed(inode, metadata),
        other => return Err(unsupported("erofs", format!("the data layout {other}"))),
    }
    Ok(extents)
}

fn plain(range: Range<u64>, on_disk: u64, metadata: &mut Metadata, extents: &mut Vec<Extent>) -> Result<()> {
    if !range.is_empty() && on_disk.saturating_add(range.end - range.start) > metadata.from.len {
        return Err(damaged("a file's blocks lie outside it"));
    }
    for at in range.clone().step_by(PIECE as usize) {
        metadata.budget.spend(size_of::<Extent>() as u64)?;
        extents
            .push(Extent { range: at..range.end.min(at + PIECE), source: Source::Plain(on_disk + at - range.start) });
    }
    Ok(())
}

fn chunks(inode: &Inode, metadata: &mut Metadata, extents: &mut Vec<Extent>) -> Result<()> {
    let format = inode.data & 0xFFFF;
    if format > 0x3F {
        return Err(unsupported("erofs", format!("the chunk format {format:#x}")));
    }
    let chunk = metadata.block << (format & 0x1F);
    // An entry ends with its block's number. The longer form has a device first.
    let entry_len = if format & 0x20 != 0 { 8 } else { 4 };
    let entries = metadata.read(inode.end.next_multiple_of(entry_len), inode.size.div_ceil(chunk) * entry_len)?;
    for (number, entry) in (0..).zip(entries.chunks(entry_len as usize)) {
        let block = entry.u32(entry.len() - 4);
        if block != NO_BLOCK {
            plain(number * chunk..inode.size.min((number + 1) * chunk), block * metadata.block, metadata, extents)?;
        }
    }
    Ok(())
}

/// What the index says of one block's worth of the file.
enum Entry {
    /// An extent starts at `offset` in it, and its cluster at `block`.
    Head { kind: u64, offset: u64, block: u64 },
    /// The first of these after a head may count the blocks of the cluster.
    Inside { blocks: Option<u64> },
}

impl Entry {
    fn inside(value: u64) -> Entry {
        Entry::Inside { blocks: (value & index::BLOCK_COUNT != 0).then_some(value & !index::BLOCK_COUNT) }
    }
}

/// The entries of a compressed file, and the offset behind them.
struct Index {
    entries: Vec<Entry>,
    end: u64,
}

impl Index {
    fn full(start: u64, count: u64, metadata: &mut Metadata) -> Result<Index> {
        let raw = metadata.read(start, count * 8)?;
        let entries = raw.chunks(8).map(|entry| match entry.u16(0) & 3 {
            index::INSIDE => Entry::inside(entry.u16(4)),
            kind => Entry::Head { kind, offset: entry.u16(2), block: entry.u32(4) },
        });
        Ok(Index { entries: entries.collect(), end: start + count * 8 })
    }

    fn compact(start: u64, count: u64, unit: u64, flags: u64, metadata: &mut Metadata) -> Result<Index> {
        let value_bits = unit.ilog2().max(12) as usize;
        let mut index = Index { entries: Vec::new(), end: start };
        while (index.entries.len() as u64) < count {
            let left = count as usize - index.entries.len();
            let is_long = flags & advice::PACKS_OF_16 != 0 && index.end.is_multiple_of(32) && left >= 16;
            let (pack_len, entry_bits) = if is_long { (32, 14) } else { (8, 16) };
            if value_bits + 2 > entry_bits {
                return Err(damaged("an index has no room for its offsets"));
            }
            let pack = metadata.read(index.end, pack_len as u64)?;
            let has_counts = flags & index::BIG_CLUSTERS != 0;
            let mut block = pack.u32(pack_len - 4) + u64::from(!has_counts);
            for bit in (0..(pack_len - 4) * 8).step_by(entry_bits).take(left) {
                let packed = pack.u32(bit / 8) >> (bit % 8);
                let value = packed & ((1 << value_bits) - 1);
                let entry = match packed >> value_bits & 3 {
                    index::INSIDE => Entry::inside(value),
                    kind => Entry::Head { kind, offset: value, block },
                };
                block += match entry {
                    Entry::Head { .. } => 1,
                    // Its head has counted one block, if that is in this pack.
                    Entry::Inside { blocks: Some(blocks) } if has_counts => blocks.saturating_sub(u64::from(bit > 0)),
                    Entry::Inside { .. } => 0,
                };
                index.entries.push(entry);
            }
            index.end += pack_len as u64;
        }
        Ok(index)
    }
}

/// Where an extent and its cluster start.
struct Head {
    at: u64,
    kind: u64,
    cluster: Range<u64>,
}

fn compressed(inode: &Inode, metadata: &mut Metadata) -> Result<Vec<Extent>> {
    let start = inode.end.next_multiple_of(8);
    let header = metadata.read(start, 8)?;
    if header[7] & 0x80 != 0 {
        return Ok(vec![Extent { range: 0..inode.size, source: Source::Fragment(header.u64(0) & !(1 << 63)) }]);
    }
    let flags = header.u16(4);
    let is_full = inode.layout == layout::FULL_INDEX;
    if is_full && flags & advice::PACKS_OF_16 != 0 || flags > advice::ALL {
        return Err(unsupported("erofs", "encoded extents"));
    }
    let unit = metadata.block << (header[7] & 15);
    let count = inode.size.div_ceil(unit);
    let index = match is_full {
        true => Index::full(start + 16, count, metadata)?,
        false => Index::compact(start + 8, count, unit, flags, metadata)?,
    };
    let heads = heads(&index, unit, flags, inode.size, metadata.block)?;
    metadata.budget.spend((heads.len() * size_of::<Extent>()) as u64)?;

    let mut extents = Vec::new();
    for (number, head) in heads.iter().enumerate() {
        let range = head.at..heads.get(number + 1).map_or(inode.size, |next| next.at);
        let is_last = number + 1 == heads.len();
        let mut cluster = head.cluster.clone();
        if is_last && flags & advice::FRAGMENT_TAIL != 0 {
            // The full form has the offset's upper half in place of a block's number.
            let upper = if is_full { (cluster.start / metadata.block) << 32 } else { 0 };
            extents.push(Extent { range, source: Source::Fragment(upper | header.u32(0)) });
            break;
        } else if is_last && flags & advice::INLINE_TAIL != 0 {
            cluster = index.end..index.end + header.u16(2);
        }
        let cluster_len = cluster.end - cluster.start;
        let max_len = if head.kind == index::PLAIN { cluster_len } else { MAX_EXTENT };
        if range.end - range.start > max_len || cluster_len > MAX_CLUSTER || cluster.end > metadata.from.len {
            return Err(damaged("an extent is too long, or lies outside it"));
        }
        let source = match head.kind {
            index::PLAIN if flags & advice::INTERLACED != 0 => Source::Interlaced(cluster),
            index::PLAIN => Source::Plain(cluster.start),
            index::HEAD => Source::Compressed(cluster, codec::of_id((header[6] & 15).into())?),
            _ => Source::Compressed(cluster, codec::of_id((header[6] >> 4).into())?),
        };
        extents.push(Extent { range, source });
    }
    Ok(extents)
}

/// The heads inside the file. One at its very end only marks that end.
fn heads(index: &Index, unit: u64, flags: u64, size: u64, block_len: u64) -> Result<Vec<Head>> {
    let mut heads = Vec::new();
    for (number, entry) in index.entries.iter().enumerate() {
        let Entry::Head { kind, offset, block } = *entry else { continue };
        if offset >= unit {
            return Err(damaged("an extent starts outside its entry"));
        }
        let big_flag = if kind == index::HEAD { index::BIG_CLUSTERS } else { advice::SECOND_BIG_CLUSTERS };
        let blocks = match index.entries.get(number + 1) {
            Some(Entry::Inside { blocks: Some(blocks) }) if flags & big_flag != 0 => *blocks,
            _ => 1,
        };
        let at = number as u64 * unit + offset;
        if at < size {
            heads.push(Head { at, kind, cluster: block * block_len..(block + blocks) * block_len });
        }
    }
    if heads.first().is_none_or(|first| first.at != 0) {
        return Err(damaged("a file has no first extent"));
    }
    Ok(heads)
}
