//! Where each partition of a new image lies.
//!
//! `check` calls this before any file is known, and the build again with the sizes of loaders and contents. A partition
//! that fits its content counts with its least size until then, and it and those that follow it have no certain place.

use super::{Filesystem, GPT_ENTRIES, Image, Partition, PartitionTable};
use crate::At;
use crate::units::Size;
use boardrig_core::Error;
use std::ops::Range;

/// The size of a sector, in bytes.
pub const SECTOR: u64 = 512;
const MIB: u64 = 1 << 20;
/// A GPT's header and its 128 entries.
const GPT_BYTES: u64 = 33 * SECTOR;
/// What an MBR can address, and more than any card holds.
const MAX_SIZE: u64 = (1 << 41) - SECTOR;

/// The byte ranges of an image's table and partitions.
pub struct ImageLayout {
    pub size: u64,
    /// Bytes that belong to the table. The first 440 bytes of the card are left to boot code.
    pub table: Vec<Range<u64>>,
    /// A range is empty while it depends on content that is not known.
    pub partitions: Vec<(String, Range<u64>)>,
}

/// `67108864 bytes (64.0 MiB)`: the exact figure, since GB and GiB are easily confused.
pub fn exact_size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} bytes"),
        _ => format!("{bytes} bytes ({})", bytesize::ByteSize(bytes).display().iec()),
    }
}

impl Image {
    /// The layout of an image without a base. `contents` has the size that each partition's content needs, and
    /// `loaders` the length of each `raw` entry, where these are known.
    pub fn layout(&self, contents: &[Option<u64>], loaders: &[Option<u64>]) -> Result<ImageLayout, Vec<Error>> {
        let logical = self.logical_partitions();
        let mut partitions = Vec::new();
        let mut errors = Vec::new();
        let mut previous_end = self.head();
        let mut end = previous_end.min(SECTOR);
        let mut is_certain = true;
        for (index, partition) in self.partitions.iter().enumerate() {
            let align = self.alignment(Some(partition));
            let record = if logical[index] { SECTOR } else { 0 };
            let next_free = (previous_end + record).next_multiple_of(align);
            let start = partition.offset.as_ref().map_or(next_free, |offset| offset.0);
            is_certain |= partition.offset.is_some();
            let size = match (&partition.size, self.limit(index, &logical)) {
                (Some(size), _) => size.0,
                (None, Some(limit)) if limit <= start || !is_certain => partition.size_limits().start,
                (None, Some(limit)) => limit - start,
                (None, None) => {
                    is_certain &= contents[index].is_some();
                    contents[index].unwrap_or(0).max(partition.size_limits().start).next_multiple_of(align)
                }
            };
            match partition.checked_range(start, size) {
                Ok(range) => {
                    previous_end = range.end;
                    end = end.max(range.end);
                    partitions.push((partition.name.value.clone(), if is_certain { range } else { 0..0 }));
                }
                Err(error) => errors.push(error),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        for (raw, len) in self.raw.iter().zip(loaders) {
            end = end.max(raw.offset.0 + len.or(raw.size.as_ref().map(|size| size.0)).unwrap_or(1));
        }
        let size = if self.table().has_gpt() {
            let end = end.max(self.head());
            self.final_size(end + GPT_BYTES, end.next_multiple_of(self.alignment(None)) + self.tail())
        } else {
            self.final_size(end, end.next_multiple_of(SECTOR))
        };
        let size = size.map_err(|error| vec![error])?;
        let table_end = match self.table() {
            PartitionTable::None => 440,
            PartitionTable::Mbr => SECTOR,
            PartitionTable::Gpt | PartitionTable::Hybrid => 2 * SECTOR,
        };
        let layout = ImageLayout { size, table: std::iter::once(440..table_end).collect(), partitions };
        let overlaps = self.overlaps(&layout, loaders);
        if overlaps.is_empty() { Ok(layout) } else { Err(overlaps) }
    }

    /// Whether a partition of an image without a base takes its size from its content.
    pub fn fits_content(&self, index: usize) -> bool {
        self.partitions[index].size.is_none() && self.limit(index, &self.logical_partitions()).is_none()
    }

    /// Whether this is the last partition that is added to a base, and reaches to the image's stated `size`.
    pub fn takes_the_rest(&self, partition: &Partition) -> bool {
        let is_last = self.partitions.iter().rfind(|other| other.add).is_some_and(|last| std::ptr::eq(last, partition));
        is_last && self.size.is_some() && partition.size.is_none() && partition.free.is_none()
    }

    /// What offsets and sizes that the recipe leaves open are rounded up to.
    pub fn alignment(&self, partition: Option<&Partition>) -> u64 {
        let stated = partition.and_then(|partition| partition.align.as_ref()).or(self.align.as_ref());
        stated.map_or(MIB, |align| align.0.max(SECTOR))
    }

    /// Where a partition without a `size` ends: at the next one's `offset`, or else with the image.
    fn limit(&self, index: usize, logical: &[bool]) -> Option<u64> {
        let partition = &self.partitions[index];
        if partition.free.is_some() {
            return None;
        }
        let Some(next) = self.partitions.get(index + 1) else {
            return self.size.as_ref().map(|size| size.0.saturating_sub(self.tail()));
        };
        let limit = next.offset.as_ref()?.0;
        // A list need not be in the order of the card.
        let earlier_offsets = self.partitions[..=index].iter().flat_map(|earlier| &earlier.offset);
        if earlier_offsets.last().is_some_and(|offset| offset.0 > limit) {
            return None;
        }
        Some(if logical[index + 1] { limit.saturating_sub(self.alignment(Some(next))) } else { limit })
    }

    /// Where the table ends, if no loader is in its way.
    fn head(&self) -> u64 {
        match self.table() {
            PartitionTable::None => 0,
            PartitionTable::Mbr => SECTOR,
            PartitionTable::Gpt | PartitionTable::Hybrid => {
                let gpt = self.gpt.as_deref().cloned().unwrap_or_default();
                let entries = gpt.entries.map_or(GPT_ENTRIES, |entries| entries.value);
                gpt.offset.map_or(2 * SECTOR, |offset| offset.0) + (u64::from(entries) * 128).next_multiple_of(SECTOR)
            }
        }
    }

    /// The space that is kept for a GPT's backup.
    fn tail(&self) -> u64 {
        if self.table().has_gpt() { GPT_BYTES.next_multiple_of(self.alignment(None)) } else { 0 }
    }

    /// The image's size: the stated one if it holds `needed`, or else `natural`; and never above `max_size`.
    pub fn final_size(&self, needed: u64, natural: u64) -> Result<u64, Error> {
        if let Some(size) = &self.size {
            if size.0 % SECTOR != 0 || size.0 > MAX_SIZE {
                let error = size.error(format!("an image cannot have {}", exact_size(size.0)));
                return Err(error.help("use a multiple of 512 bytes, below 2TiB"));
            }
            if size.0 < needed {
                let stated = exact_size(size.0);
                let error = size.error(format!("the image needs {}, but its `size` is {stated}", exact_size(needed)));
                return Err(error.help("raise `size`, or shrink a partition"));
            }
        }
        let size = self.size.as_ref().map_or(natural, |size| size.0);
        if let Some(max) = self.max_size.as_ref().filter(|max| size > max.0) {
            let error =
                max.error(format!("the image has {}, but `max_size` is {}", exact_size(size), exact_size(max.0)));
            return Err(error.help(format!("make it smaller by {}", exact_size(size - max.0))));
        }
        if size > MAX_SIZE {
            let error = Error::usage(format!("an image cannot have {}", exact_size(size)));
            return Err(error.help("keep every partition and loader below 2TiB"));
        }
        Ok(size)
    }
}

/// Checks the `align` of an image or a partition.
pub(super) fn check_alignment(align: &Option<At<Size>>, errors: &mut Vec<Error>) {
    if let Some(align) = align.as_ref().filter(|align| align.0 == 0 || align.0 % SECTOR != 0 || align.0 > 1 << 30) {
        let error = align.error(format!("partitions cannot be aligned to {}", exact_size(align.0)));
        errors.push(error.help("use a multiple of 512 bytes, up to 1GiB"));
    }
}

impl Partition {
    /// The least and the greatest size that its stated filesystem can have.
    pub fn size_limits(&self) -> Range<u64> {
        match self.filesystem() {
            None | Some(Filesystem::Squashfs | Filesystem::Erofs) => SECTOR..MAX_SIZE,
            Some(Filesystem::Fat) => 64 << 10..MAX_SIZE,
            Some(Filesystem::Fat16) => 3 * MIB..2047 * MIB,
            Some(Filesystem::Fat32) => 33 * MIB..MAX_SIZE,
            Some(Filesystem::Ext4) => MIB..MAX_SIZE,
        }
    }

    /// Its range in whole sectors, if it can have this place.
    pub fn checked_range(&self, start: u64, size: u64) -> Result<Range<u64>, Error> {
        let name = &self.name.value;
        if let Some(offset) = self.offset.as_ref().filter(|offset| offset.0 % SECTOR != 0) {
            let error = offset.error(format!("partition `{name}` cannot start at {}", exact_size(offset.0)));
            return Err(error.help("use a multiple of 512 bytes, such as a number of MiB"));
        }
        let Range { start: min, end: max } = self.size_limits();
        let help = if size < min {
            format!("it needs at least {}", exact_size(min))
        } else if size > max || start + size > MAX_SIZE {
            format!("it can have at most {}", exact_size(max.min(MAX_SIZE.saturating_sub(start))))
        } else {
            return Ok(start..start + size / SECTOR * SECTOR);
        };
        let span = self.size.as_ref().map_or(&self.name.span, |size| &size.span);
        Err(Error::usage(format!("partition `{name}` cannot have {}", exact_size(size))).at(span).help(help))
    }
}
