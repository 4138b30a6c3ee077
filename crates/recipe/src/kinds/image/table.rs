//! What lies outside an image's partitions, as the recipe states it: the table and the loaders.

use super::{HexId, Image, SECTOR, exact_size};
use crate::units::Size;
use crate::{At, Text};
use boardrig_core::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use std::ops::Range;

/// How many entries a GPT has, unless they must make room for a loader.
pub const GPT_ENTRIES: u32 = 128;
/// The number of an MBR's first logical partition.
pub const FIRST_LOGICAL: u32 = 5;
/// The most that fdisk reads from an MBR, of which the extended partition is one.
pub const MAX_MBR_NUMBER: u32 = 60;
/// An MBR has four entries, and needs one for the extended partition or for the GPT.
const SPARE_MBR_ENTRIES: usize = 3;

/// The kind of a partition table.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionTable {
    Mbr,
    Gpt,
    /// A GPT, with an MBR that also lists the partitions that have an `mbr_type`.
    Hybrid,
    /// The partitions lie at their offsets, and nothing lists them.
    None,
}

impl PartitionTable {
    /// Whether it has a GPT.
    pub fn has_gpt(self) -> bool {
        matches!(self, PartitionTable::Gpt | PartitionTable::Hybrid)
    }
}

/// Where a GPT keeps its entries. By default they give way to a loader.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct GptOptions {
    /// How many entries it has, up to 128.
    pub entries: Option<At<u32>>,
    /// Where the entries start, such as `1MiB`. The header is always in the second sector.
    pub offset: Option<At<Size>>,
    /// `false` leaves out the copy at the image's end.
    pub backup: Option<bool>,
}

/// A file at a fixed offset of the image, or a place that is kept free.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RawLoader {
    /// The file, as a path or a reference. Without one, `size` bytes are cleared, such as a U-Boot environment.
    pub from: Option<Text>,
    /// Where it starts, such as `1KiB`.
    pub offset: At<Size>,
    /// The space to keep for it. What the file leaves of that is cleared.
    pub size: Option<At<Size>>,
    /// How much of the file's start to leave out.
    pub skip: Option<At<Size>>,
    /// Parts of the file that are not written, so that a table or a partition may lie there.
    #[serde(default)]
    pub holes: Vec<Hole>,
}

/// A part of a loader that is not written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hole {
    /// Where it starts in the file, such as `440B`.
    pub offset: Size,
    /// How long it is.
    pub size: Size,
}

impl RawLoader {
    /// What messages call it.
    pub fn describe(&self) -> String {
        match &self.from {
            Some(from) => format!("loader {}", from.value),
            None => "the cleared space".to_owned(),
        }
    }

    /// How many bytes of the file's start are left out.
    pub fn skipped(&self) -> u64 {
        self.skip.as_ref().map_or(0, |skip| skip.0)
    }

    /// The ranges of the image that it takes if it is `len` bytes long, which leaves out its holes.
    pub fn ranges(&self, len: u64) -> Vec<Range<u64>> {
        let mut holes = Vec::from_iter(&self.holes);
        holes.sort_by_key(|hole| hole.offset.0);
        let mut ranges = Vec::new();
        let mut at = 0;
        for hole in holes {
            ranges.push(at..hole.offset.0.saturating_sub(self.skipped()).min(len));
            at = at.max((hole.offset.0 + hole.size.0).saturating_sub(self.skipped()));
        }
        ranges.push(at..len);
        ranges.retain(|range| !range.is_empty());
        ranges.iter().map(|range| self.offset.0 + range.start..self.offset.0 + range.end).collect()
    }

    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        if self.from.is_none() && (self.size.is_none() || self.skip.is_some()) {
            errors.push(self.offset.error("this loader has no file").help("add `from`, or only `size` to clear space"));
        }
    }
}

impl Image {
    /// The number of each partition of an image without a base. An MBR's extended partition takes the one left out.
    pub fn partition_numbers(&self) -> Result<Vec<u32>> {
        let mut numbers = Vec::new();
        let mut next_primary = 1;
        let mut next_logical = FIRST_LOGICAL;
        let logical = self.logical_partitions();
        for (index, partition) in self.partitions.iter().enumerate() {
            let name = &partition.name;
            if logical[index] && (index == 0 || !logical[index - 1]) {
                if next_logical > FIRST_LOGICAL {
                    let error = name.error(format!("a primary partition parts `{}` from the logical ones", name.value));
                    return Err(error.help("list the logical partitions one after the other"));
                }
                next_primary += 1;
            }
            let next = if logical[index] { &mut next_logical } else { &mut next_primary };
            numbers.push(*next);
            *next += 1;
            if self.table() == PartitionTable::Mbr && next_primary > FIRST_LOGICAL {
                let error = name.error(format!("the MBR has no entry left for `{}`", name.value));
                return Err(error.help("it has four, of which all logical partitions share one; make more `logical`"));
            }
        }
        Ok(numbers)
    }

    /// Whether each partition is logical: those that say so, or else the last ones, if there are more than four.
    pub(super) fn logical_partitions(&self) -> Vec<bool> {
        let stated = Vec::from_iter(self.partitions.iter().map(|partition| partition.logical.as_deref().copied()));
        if self.table() != PartitionTable::Mbr {
            return vec![false; stated.len()];
        }
        if stated.len() <= 4 || stated.contains(&Some(true)) {
            return stated.iter().map(|logical| *logical == Some(true)).collect();
        }
        let mut primaries = stated.iter().flatten().count();
        let mut logical = Vec::new();
        for stated in stated {
            logical.push(stated.is_none() && primaries >= SPARE_MBR_ENTRIES);
            primaries += usize::from(stated.is_none());
        }
        logical
    }

    /// Checks the table of an image without a base.
    pub(super) fn check_table(&self, errors: &mut Vec<Error>) {
        let table = self.table();
        let entries = self.gpt.as_ref().and_then(|gpt| gpt.entries.as_ref());
        if let Some(entries) = entries.filter(|entries| !(1..=GPT_ENTRIES).contains(&entries.value)) {
            errors.push(entries.error(format!("a GPT cannot have {} entries", entries.value)).help("use 1 to 128"));
        }
        let (max, help) = match (table, entries) {
            (PartitionTable::Mbr, _) => (MAX_MBR_NUMBER - 1, "use `table: gpt`"),
            (_, Some(entries)) => (entries.value, "raise `entries`"),
            (_, None) => (GPT_ENTRIES, "remove some"),
        };
        if let Some(extra) = self.partitions.get(max as usize) {
            errors.push(extra.name.error(format!("this table holds at most {max} partitions")).help(help));
        }
        errors.extend(self.partition_numbers().err());
        if let Some(gpt) = &self.gpt {
            if !table.has_gpt() {
                errors.push(gpt.error("this image has no GPT").help("add `table: gpt`"));
            }
            if let Some(offset) = gpt.offset.as_ref().filter(|offset| offset.0 % SECTOR != 0 || offset.0 < 2 * SECTOR) {
                let error = offset.error(format!("a GPT's entries cannot start at {}", exact_size(offset.0)));
                errors.push(error.help("use a multiple of 512 bytes, from 1KiB on"));
            }
        }
        HexId::check_of_table(&self.id, table, errors);
        let mirrored = Vec::from_iter(self.partitions.iter().flat_map(|partition| &partition.mbr_type));
        if let Some(extra) = mirrored.get(SPARE_MBR_ENTRIES) {
            errors.push(extra.error("a hybrid MBR lists at most 3 partitions").help("remove an `mbr_type`"));
        }
        if let Some(hybrid) = self.table.as_ref().filter(|table| table.value == PartitionTable::Hybrid)
            && mirrored.is_empty()
        {
            errors.push(hybrid.error("this MBR would list nothing").help("give up to 3 partitions an `mbr_type`"));
        }
    }
}
