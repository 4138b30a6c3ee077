//! A file in an erofs, which is decompressed when it is read.

use super::codec;
use crate::content::{Packed, Slice};
use crate::read_only::cache::Cache;
use crate::read_only::inodes::damaged;
use boardrig_core::Result;
use boardrig_recipe::Compression;
use std::ops::Range;
use std::sync::Arc;

/// A range of a file, and where its bytes are.
pub struct Extent {
    pub range: Range<u64>,
    pub source: Source,
}

/// Where an extent's bytes are.
pub enum Source {
    /// As they are, from this offset on.
    Plain(u64),
    /// In this cluster, turned so that each byte has the same offset in its block as in the file.
    Interlaced(Range<u64>),
    Compressed(Range<u64>, Compression),
    /// From this offset on in the packed inode.
    Fragment(u64),
}

/// A file's extents, in order. What lies between them is a hole.
pub struct File {
    pub from: Slice,
    pub block: u64,
    pub has_zero_padding: bool,
    pub extents: Vec<Extent>,
    pub fragments: Option<Arc<Fragments>>,
}

/// The packed inode: a file that holds the ends of others.
pub struct Fragments {
    pub file: File,
    pub cache: Cache,
}

impl File {
    /// The bytes of an extent that is a cluster of its own.
    fn cluster(&self, extent: &Extent) -> Result<Vec<u8>> {
        let len = (extent.range.end - extent.range.start) as usize;
        match &extent.source {
            Source::Compressed(cluster, compression) => {
                let stored = self.from.read(cluster.start, cluster.end - cluster.start)?;
                codec::decompress(*compression, &stored, self.has_zero_padding, len)
            }
            Source::Interlaced(cluster) => {
                let mut stored = self.from.read(cluster.start, cluster.end - cluster.start)?;
                stored.resize(stored.len().next_multiple_of(self.block as usize), 0);
                let in_first_block = stored.len().min((self.block - extent.range.start % self.block) as usize);
                stored.rotate_right(in_first_block);
                stored.truncate(len);
                Ok(stored)
            }
            Source::Plain(at) => self.from.read(*at, len as u64),
            Source::Fragment(_) => Err(damaged("a fragment lies in a fragment")),
        }
    }
}

impl Packed for File {
    fn stored(&self) -> Vec<Range<u64>> {
        self.extents.iter().map(|extent| extent.range.clone()).collect()
    }

    fn unpack(&self, take: &mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        for extent in &self.extents {
            match (&extent.source, &self.fragments) {
                (Source::Fragment(offset), Some(fragments)) => fragments.unpack(*offset, &extent.range, take)?,
                _ => take(extent.range.start, &self.cluster(extent)?)?,
            }
        }
        Ok(())
    }
}

impl Fragments {
    /// Hands over `range` of another file, which lies from `offset` on in this one.
    fn unpack(
        &self,
        mut offset: u64,
        range: &Range<u64>,
        take: &mut dyn FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let extents = &self.file.extents;
        let mut at = range.start;
        while at < range.end {
            let extent = extents.get(extents.partition_point(|extent| extent.range.end <= offset));
            let extent = extent.filter(|extent| extent.range.start <= offset);
            let extent = extent.ok_or_else(|| damaged("a fragment lies outside the packed inode"))?;
            let bytes = self.cache.get(extent.range.start, || self.file.cluster(extent))?;
            let len = (extent.range.end - offset).min(range.end - at);
            take(at, &bytes[(offset - extent.range.start) as usize..][..len as usize])?;
            at += len;
            offset += len;
        }
        Ok(())
    }
}
