//! Where each part of an image lies. `check` calls this without the loaders' sizes, and the build with them.

use super::{Filesystem, Image, Partition, PartitionTable};
use boardrig_core::{Error, Span};
use std::ops::Range;

pub const SECTOR: u64 = 512;
const MIB: u64 = 1 << 20;
/// A GPT's header and its 128 entries.
const GPT_BYTES: u64 = 33 * SECTOR;
/// What an MBR can address, and more than any card holds.
const LARGEST: u64 = (1 << 41) - SECTOR;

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
        let (least, natural) = match gpt {
            true => (end + GPT_BYTES, end.next_multiple_of(MIB) + tail),
            false => (end, end.next_multiple_of(SECTOR)),
        };
        let size = self.final_size(least, natural).map_err(|error| vec![error])?;
        let head = 440..SECTOR + if gpt { GPT_BYTES } else { 0 };
        let table = std::iter::once(head).chain(gpt.then(|| size - GPT_BYTES..size)).collect();
        let layout = ImageLayout { size, table, partitions };
        let overlaps = self.overlaps(&layout, loaders);
        if overlaps.is_empty() { Ok(layout) } else { Err(overlaps) }
    }

    /// The image's size: the stated one if it holds `least`, or else `natural`; and never above `max_size`.
    pub fn final_size(&self, least: u64, natural: u64) -> Result<u64, Error> {
        if let Some(size) = &self.size {
            if size.0 % SECTOR != 0 || size.0 > LARGEST {
                let error = size.error(format!("an image cannot have {}", exact_size(size.0)));
                return Err(error.help("use a multiple of 512 bytes, below 2TiB"));
            }
            if size.0 < least {
                let (needs, has) = (exact_size(least), exact_size(size.0));
                let error = size.error(format!("the image needs {needs}, but its `size` is {has}"));
                return Err(error.help("raise `size`, or shrink a partition"));
            }
        }
        let size = self.size.as_ref().map_or(natural, |size| size.0);
        match &self.max_size {
            Some(most) if size > most.0 => {
                let (needs, has) = (exact_size(size), exact_size(most.0));
                let error = most.error(format!("the image has {needs}, but `max_size` is {has}"));
                Err(error.help(format!("make it smaller by {}", exact_size(size - most.0))))
            }
            _ => Ok(size),
        }
    }

    /// An error for each pair of the table, the partitions and the loaders that share a byte.
    pub fn overlaps(&self, layout: &ImageLayout, loaders: &[Option<u64>]) -> Vec<Error> {
        let whole = |what: &str, range: &Range<u64>| {
            format!("{what} ({} from offset {})", exact_size(range.end - range.start), range.start)
        };
        let mut parts: Vec<(String, Range<u64>, Option<&Span>)> = Vec::new();
        parts.extend(layout.table.iter().map(|range| (whole("the partition table", range), range.clone(), None)));
        for (name, range) in &layout.partitions {
            let written = self.partitions.iter().find(|partition| partition.name.value == *name);
            let span = written.map(|partition| partition.offset.as_ref().map_or(&partition.name.span, |at| &at.span));
            parts.push((whole(&format!("partition `{name}`"), range), range.clone(), span));
        }
        for (raw, size) in self.raw.iter().zip(loaders) {
            let (what, range) = (format!("loader {}", raw.from.value), raw.offset.0..raw.offset.0 + size.unwrap_or(1));
            let what =
                if size.is_some() { whole(&what, &range) } else { format!("{what} (at offset {})", range.start) };
            parts.push((what, range, Some(&raw.offset.span)));
        }
        let mut errors = Vec::new();
        for (index, (what, range, span)) in parts.iter().enumerate() {
            let shares = |other: &Range<u64>| range.start.max(other.start) < range.end.min(other.end);
            if let (Some(span), Some((other, ..))) = (span, parts[..index].iter().find(|(_, other, _)| shares(other))) {
                let error = Error::usage(format!("{what} overlaps {other}"));
                errors.push(error.at(span).help("move one with `offset`, or make the first smaller"));
            }
        }
        errors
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
        let (least, most) = match self.filesystem() {
            None => (SECTOR, LARGEST),
            Some(Filesystem::Fat) => (64 << 10, LARGEST),
            Some(Filesystem::Fat16) => (3 * MIB, 2047 * MIB),
            Some(Filesystem::Fat32) => (33 * MIB, LARGEST),
            Some(Filesystem::Ext4) => (MIB, LARGEST),
        };
        let span = self.size.as_ref().map_or(&self.name.span, |size| &size.span);
        let refuse = |help: String| {
            Err(Error::usage(format!("partition `{name}` cannot have {}", exact_size(size))).at(span).help(help))
        };
        if size < least {
            return refuse(format!("it needs at least {}", exact_size(least)));
        }
        if size > most || start + size > LARGEST {
            return refuse(format!("it can have at most {}", exact_size(most.min(LARGEST.saturating_sub(start)))));
        }
        Ok(start..start + size / SECTOR * SECTOR)
    }
}
