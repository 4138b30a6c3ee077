//! Finds the parts of an image that share a byte.
//!
//! A loader may lie over the table where its bytes are empty. Only the build can tell, so that pair is not judged here.

use super::{Image, ImageLayout, exact_size};
use boardrig_core::{Error, Span};
use std::ops::Range;

/// Whether two ranges share a byte.
pub fn ranges_overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl Image {
    /// An error for each partition or loader that lies on something else. `loaders` has the length of each `raw`
    /// entry, where it is known.
    pub fn overlaps(&self, layout: &ImageLayout, loaders: &[Option<u64>]) -> Vec<Error> {
        let mut regions = Vec::new();
        for (name, range) in &layout.partitions {
            let written = self.partitions.iter().find(|partition| partition.name.value == *name);
            let span = written.map(|partition| partition.offset.as_ref().map_or(&partition.name.span, |at| &at.span));
            regions.push(Region::new(&format!("partition `{name}`"), range, span));
        }
        let mut errors = Vec::new();
        for range in &layout.table {
            let table = Region::new("the partition table", range, None);
            errors.extend(regions.iter().filter_map(|region| region.collision(&table)));
        }
        for (raw, len) in self.raw.iter().zip(loaders) {
            let span = Some(&raw.offset.span);
            match len.or(raw.size.as_ref().map(|size| size.0)) {
                Some(len) => {
                    regions.extend(raw.ranges(len).iter().map(|range| Region::new(&raw.describe(), range, span)));
                }
                None => {
                    let description = format!("{} (at offset {})", raw.describe(), raw.offset.0);
                    regions.extend(raw.ranges(1).pop().map(|bytes| Region { description, bytes, span }));
                }
            }
        }
        for (index, region) in regions.iter().enumerate() {
            errors.extend(regions[..index].iter().find_map(|other| region.collision(other)));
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

    fn collision(&self, other: &Region) -> Option<Error> {
        if !ranges_overlap(&self.bytes, &other.bytes) {
            return None;
        }
        let error = Error::usage(format!("{} overlaps {}", self.description, other.description));
        let error = error.help("move a partition with `offset`, or make the first smaller");
        Some(self.span.or(other.span).into_iter().fold(error, Error::at))
    }
}
