//! Where each part of an image lies. `check` calls this without the loaders' sizes, and the build with them.

use super::{Filesystem, Image, Partition, PartitionTable};
use boardrig_core::{Error, Span};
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
    /// The layout of an image without a base. `loaders` has the size of each `raw` entry, where it is known.
    pub fn layout(&self, loaders: &[Option<u64>]) -> Result<ImageLayout, Vec<Error>> {
        let gpt = self.table() == PartitionTable::Gpt;
        let tail = if gpt { MIB } else { 0 };
        let mut errors = Vec::new();
        let mut partitions: Vec<(String, Range<u64>)> = Vec::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            let after = partitions.last().map_or(MIB, |(_, range)| range.end.next_multiple_of(MIB));
            let limit = match self.partitions.get(index + 1) {
                Some(next) => next.offset.as_ref().map(|offset| offset.0),
                None => self.size.as_ref().map(|size| size.0.saturating_sub(tail)),
            };
            match partition.place(after, limit) {
                Ok(range) => partitions.push((partition.name.value.clone(), range)),
                Err(error) => errors.push(error),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let loader_ends = self.raw.iter().zip(loaders).map(|(raw, size)| raw.offset.0 + size.unwrap_or(1));
        let end = partitions.iter().map(|(_, range)| range.end).chain(loader_ends).fold(SECTOR, u64::max);
        let needed = if gpt { end + GPT_BYTES } else { end };
        let natural = if gpt { end.next_multiple_of(MIB) + tail } else { end.next_multiple_of(SECTOR) };
        let size = self.final_size(needed, natural).map_err(|error| vec![error])?;
        let mbr = 440..SECTOR;
        let table = if gpt { vec![mbr.start..mbr.end + GPT_BYTES, size - GPT_BYTES..size] } else { vec![mbr] };
        let layout = ImageLayout { size, table, partitions };
        let overlaps = self.overlaps(&layout, loaders);
        if overlaps.is_empty() { Ok(layout) } else { Err(overlaps) }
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
        Ok(size)
    }

    /// An error for each pair of the table, the partitions and the loaders that share a byte.
    pub fn overlaps(&self, layout: &ImageLayout, loaders: &[Option<u64>]) -> Vec<Error> {
        let mut regions: Vec<_> =
            layout.table.iter().map(|range| Region::new("the partition table", range, None)).collect();
        for (name, range) in &layout.partitions {
            let written = self.partitions.iter().find(|partition| partition.name.value == *name);
            let span = written.map(|partition| partition.offset.as_ref().map_or(&partition.name.span, |at| &at.span));
            regions.push(Region::new(&format!("partition `{name}`"), range, span));
        }
        for (raw, size) in self.raw.iter().zip(loaders) {
            let name = format!("loader {}", raw.from.value);
            let start = raw.offset.0;
            let span = Some(&raw.offset.span);
            regions.push(match size {
                Some(size) => Region::new(&name, &(start..start + size), span),
                None => Region { description: format!("{name} (at offset {start})"), bytes: start..start + 1, span },
            });
        }
        let mut errors = Vec::new();
        for (index, region) in regions.iter().enumerate() {
            let Some(span) = region.span else { continue };
            if let Some(other) = regions[..index].iter().find(|other| region.overlaps(other)) {
                let error = Error::usage(format!("{} overlaps {}", region.description, other.description));
                errors.push(error.at(span).help("move one with `offset`, or make the first smaller"));
            }
        }
        errors
    }
}

/// The bytes of the table, a partition or a loader, and where the recipe places them.
struct Region<'a> {
    description: String,
    bytes: Range<u64>,
    span: Option<&'a Span>,
}

impl<'a> Region<'a> {
    fn new(name: &str, bytes: &Range<u64>, span: Option<&'a Span>) -> Self {
        let description = format!("{name} ({} from offset {})", exact_size(bytes.end - bytes.start), bytes.start);
        Region { description, bytes: bytes.clone(), span }
    }

    fn overlaps(&self, other: &Region) -> bool {
        self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end)
    }
}

impl Partition {
    /// `after` is the default offset, and a partition without a size reaches up to `limit`.
    fn place(&self, after: u64, limit: Option<u64>) -> Result<Range<u64>, Error> {
        let name = &self.name.value;
        if let Some(offset) = self.offset.as_ref().filter(|offset| offset.0 % SECTOR != 0) {
            let error = offset.error(format!("partition `{name}` cannot start at {}", exact_size(offset.0)));
            return Err(error.help("use a multiple of 512 bytes, such as a number of MiB"));
        }
        let start = self.offset.as_ref().map_or(after, |offset| offset.0);
        let size = self.size.as_ref().map(|size| size.0).or(limit.map(|limit| limit.saturating_sub(start)));
        let size = size.ok_or_else(|| {
            let help = "add `size`; without one, a partition reaches to the next `offset` or the image's `size`";
            self.name.error(format!("partition `{name}` has no size")).help(help)
        })?;
        let (min, max) = match self.filesystem() {
            None | Some(Filesystem::Squashfs | Filesystem::Erofs) => (SECTOR, MAX_SIZE),
            Some(Filesystem::Fat) => (64 << 10, MAX_SIZE),
            Some(Filesystem::Fat16) => (3 * MIB, 2047 * MIB),
            Some(Filesystem::Fat32) => (33 * MIB, MAX_SIZE),
            Some(Filesystem::Ext4) => (MIB, MAX_SIZE),
        };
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
