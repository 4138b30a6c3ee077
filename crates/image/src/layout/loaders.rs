//! The recipe's `raw` entries: boot loaders at fixed offsets, and space that is cleared.
//!
//! A boot ROM decides where a loader lies, so the table has to live with it. A loader may surround the table if its own
//! bytes are empty there, or are declared as holes. No other byte of a loader is ever overwritten.

use crate::content::{Slice, is_zero};
use crate::disk::Disk;
use crate::inputs::Inputs;
use crate::partition_table::{Gpt, Table};
use boardrig_core::{Cancel, Result};
use boardrig_recipe::{RawLoader, SECTOR, exact_size};
use std::ops::Range;

/// All loaders of an image.
pub struct Loaders<'a>(Vec<Loader<'a>>);

struct Loader<'a> {
    raw: &'a RawLoader,
    /// Without what is skipped.
    file: Option<Slice>,
    /// Of the file, or of the space that is kept for it.
    len: u64,
}

impl<'a> Loaders<'a> {
    pub fn open(inputs: &Inputs<'a>) -> Result<Self> {
        inputs.request.recipe.raw.iter().map(|raw| Loader::open(raw, inputs)).collect::<Result<_>>().map(Loaders)
    }

    /// The length of each, as the recipe's layout takes them.
    pub fn lengths(&self) -> Vec<Option<u64>> {
        self.0.iter().map(|loader| Some(loader.len)).collect()
    }

    /// Every byte that they write.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        self.0.iter().flat_map(Loader::ranges).collect()
    }

    /// What a GPT's entries must stay clear of. A loader that starts before them may have left their place empty.
    pub fn obstacles(&self) -> Result<Vec<Range<u64>>> {
        let usual = Gpt::USUAL_ENTRIES;
        let mut obstacles = Vec::new();
        for loader in &self.0 {
            if loader.raw.offset.0 < usual.start && loader.is_empty_in(&usual)? {
                obstacles.extend(loader.ranges().iter().map(|range| range.start.max(usual.end)..range.end));
            } else {
                obstacles.extend(loader.ranges());
            }
        }
        obstacles.retain(|range| !range.is_empty());
        Ok(obstacles)
    }

    /// Refuses a loader that the table would damage, or that ends after the image.
    pub fn check(&self, table: &Table, size: u64) -> Result<()> {
        for loader in &self.0 {
            let raw = loader.raw;
            if raw.offset.0 + loader.len > size {
                let message = format!("{} reaches past the image's {}", raw.describe(), exact_size(size));
                return Err(raw.offset.error(message).help("raise the image's `size`"));
            }
            for range in table.ranges(size) {
                // No loader leaves room for a logical partition's record on purpose, so its zeros are its own there.
                let is_record = table.slots.iter().any(|slot| slot.record == Some(range.start));
                let Some(shared) = loader.within(&range).into_iter().next() else { continue };
                if !is_record && loader.is_empty_in(&range)? {
                    continue;
                }
                let Range { start, end } = range;
                let message = format!(
                    "{} overlaps the partition table, which takes bytes {start} to {}",
                    raw.describe(),
                    end - 1
                );
                let in_file = shared.start - raw.offset.0 + raw.skipped();
                let hole = format!("holes: [{{offset: {in_file}B, size: {}B}}]", shared.end - shared.start);
                let help = format!("move it, or add `{hole}` if it does not need those bytes");
                return Err(raw.offset.error(message).help(help));
            }
        }
        Ok(())
    }

    /// Writes them to places that are still empty.
    pub fn write(&self, disk: &mut Disk, cancel: &Cancel) -> Result<()> {
        for loader in &self.0 {
            for range in loader.ranges() {
                if let Some(bytes) = loader.bytes(&range) {
                    disk.copy(&bytes, range.start, cancel)?;
                }
                disk.map(range);
            }
        }
        Ok(())
    }
}

impl<'a> Loader<'a> {
    fn open(raw: &'a RawLoader, inputs: &Inputs) -> Result<Self> {
        let kept = raw.size.as_ref().map(|size| size.0);
        let Some(from) = &raw.from else { return Ok(Loader { raw, file: None, len: kept.unwrap_or(0) }) };
        let whole = inputs.raw(from)?;
        if whole.len <= raw.skipped() {
            let error =
                from.error(format!("{} has {}, so nothing would be written", raw.describe(), exact_size(whole.len)));
            return Err(error.help("check the file, and `skip`"));
        }
        let file = whole.clipped(&(raw.skipped()..whole.len));
        if let Some(size) = raw.size.as_ref().filter(|size| size.0 < file.len) {
            let [has, kept] = [file.len, size.0].map(exact_size);
            return Err(size.error(format!("{} has {has}, but its `size` is {kept}", raw.describe())).help("raise it"));
        }
        Ok(Loader { raw, len: kept.unwrap_or(file.len), file: Some(file) })
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        self.raw.ranges(self.len)
    }

    /// What it writes of a range of the image.
    fn within(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let shared = self.ranges().into_iter().map(|own| own.start.max(range.start)..own.end.min(range.end));
        shared.filter(|shared| !shared.is_empty()).collect()
    }

    /// As much as its file has of one of its ranges.
    fn bytes(&self, range: &Range<u64>) -> Option<Slice> {
        let offset = self.raw.offset.0;
        Some(self.file.as_ref()?.clipped(&(range.start - offset..range.end - offset)))
    }

    /// Whether it has only zeros to write in this range of the table. Space that is kept for it is not empty.
    fn is_empty_in(&self, range: &Range<u64>) -> Result<bool> {
        for shared in self.within(range) {
            let Some(slice) = self.bytes(&shared).filter(|slice| slice.len == shared.end - shared.start) else {
                return Ok(false);
            };
            let mut bytes = slice.read(0, slice.len)?;
            // An MBR ends with the same two bytes as a boot sector.
            for (at, mark) in [(SECTOR - 2, 0x55), (SECTOR - 1, 0xAA)] {
                if shared.contains(&at) && bytes[(at - shared.start) as usize] == mark {
                    bytes[(at - shared.start) as usize] = 0;
                }
            }
            if !is_zero(&bytes) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
