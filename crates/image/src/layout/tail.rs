//! Keeps what a partition has behind the end of its ext or FAT filesystem, when that filesystem is written anew.
//!
//! Vendors put footers, keys and calibration data there. As between partitions, such bytes keep their place, and a
//! change that would cover them or cut them off is refused.

use super::Part;
use crate::content::{Slice, gaps, is_zero};
use crate::disk::Disk;
use crate::read_only::fields::Fields;
use crate::read_only::protection;
use crate::volume::Volume;
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::SECTOR;
use std::ops::Range;

/// The space that a filesystem takes, in bytes.
struct Extent {
    len: u64,
    /// Its block or cluster.
    unit: u64,
}

impl Extent {
    fn of(bytes: &Slice) -> Option<Extent> {
        match Volume::detect(bytes)? {
            "ext4" => {
                let unit = 1024 << bytes.read(1024, 1024).ok()?.u32(0x18).min(6);
                Some(Extent { len: protection::filesystem_len(bytes)?, unit })
            }
            "fat" => {
                let boot = bytes.read(0, SECTOR).ok()?;
                let sectors = if boot.u16(19) == 0 { boot.u32(32) } else { boot.u16(19) };
                Some(Extent { len: sectors * boot.u16(11), unit: u64::from(boot[13]) * boot.u16(11) })
            }
            _ => None,
        }
    }
}

/// Copies those bytes behind the filesystem that has just been written. A partition that is replaced keeps nothing.
pub fn keep(part: &Part, disk: &mut Disk, cancel: &Cancel) -> Result<()> {
    let is_replaced = part.recipe.is_some_and(|recipe| recipe.from.is_some() || recipe.filesystem.is_some());
    if is_replaced {
        return Ok(());
    }
    let Some(origin) = &part.origin else { return Ok(()) };
    let Some(old) = Extent::of(origin).filter(|old| old.len < origin.len) else { return Ok(()) };
    let size = part.slot.size();
    let new_end = Extent::of(&disk.whole.part(&part.slot.range)?).map_or(size, |new| new.len);
    let may_lose = origin.len - old.len < old.unit || part.recipe.is_some_and(|recipe| recipe.overwrite);

    let mut taken = Vec::from_iter(std::iter::once(0..old.len));
    if part.recipe.is_some_and(|recipe| recipe.verity.is_some()) {
        taken.extend(protection::range_of_tree_behind(origin, cancel)?);
    }
    for tail in gaps(taken, origin.len) {
        let start = new_end.clamp(tail.start, tail.end);
        let kept = start..size.clamp(start, tail.end);
        for lost in [tail.start..kept.start, kept.end..tail.end] {
            if !may_lose && let Some(at) = first_data(origin, &lost, cancel)? {
                return Err(refusal(part, at));
            }
        }
        if first_data(origin, &kept, cancel)?.is_some() {
            disk.copy(&origin.part(&kept)?, part.slot.range.start + kept.start, cancel)?;
        }
    }
    Ok(())
}

fn refusal(part: &Part, at: u64) -> Error {
    let error = Error::failed(format!("the change would lose the data behind its filesystem, at offset {at}"));
    error.help(match part.recipe {
        Some(_) => "keep its size and free some space in it, or give it `overwrite: true` if nothing needs the data",
        None => "add less to it; if nothing needs the data, a recipe can `grow` it with `overwrite: true`",
    })
}

/// The offset of the first sector in a range that is neither zeros nor erased flash.
pub(super) fn first_data(bytes: &Slice, range: &Range<u64>, cancel: &Cancel) -> Result<Option<u64>> {
    const STEP: u64 = 1 << 20;
    for at in range.clone().step_by(STEP as usize) {
        cancel.check()?;
        let piece = bytes.read(at, STEP.min(range.end - at))?;
        let mut sectors = piece.chunks(SECTOR as usize);
        if let Some(index) = sectors.position(|sector| !is_zero(sector) && sector.iter().any(|byte| *byte != 0xFF)) {
            return Ok(Some(at + index as u64 * SECTOR));
        }
    }
    Ok(None)
}
