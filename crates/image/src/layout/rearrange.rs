//! Gives a base's partitions their new places, and copies everything that lies outside them.
//!
//! Partitions keep their order, and one moves only when the one before it needs the space. Vendors keep loaders,
//! environments and calibration data outside partitions, where nothing lists them. So any byte there that is not blank
//! stays where it is, and a change that would cover it or cut it off is refused.

use super::base::Base;
use super::tail::first_data;
use super::{Draft, Part};
use crate::content::gaps;
use crate::disk::Disk;
use crate::inputs::Inputs;
use crate::partition_table::Scheme;
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::{FIRST_LOGICAL, Image, SECTOR};
use std::ops::Range;

/// How a partition gets its size.
#[derive(Clone, Copy)]
enum Sizing {
    Exact(u64),
    /// It fits its content, but has at least this size.
    Content(u64),
    /// It ends with the image.
    Rest,
}

/// Gives each slot its range where that does not depend on content.
pub fn place_before_filling(draft: &mut Draft, base: &Base, recipe: &Image) -> Result<()> {
    let sizings = Vec::from_iter(draft.parts.iter().map(|part| sizing(part, recipe)));
    place(draft, &sizings, base, recipe)
}

/// Gives the partitions and the table their final places, in an image that has only the base's bytes between them.
pub fn prepare(draft: &mut Draft, base: &Base, inputs: &Inputs) -> Result<Disk> {
    let recipe = inputs.request.recipe;
    let cancel = &inputs.ctx.cancel;
    let mut sizings = Vec::new();
    for part in &draft.parts {
        sizings.push(match sizing(part, recipe) {
            Sizing::Content(least) => match part.content_size(cancel)? {
                needed if needed <= least => Sizing::Exact(least),
                needed => Sizing::Exact(needed.next_multiple_of(recipe.alignment(part.recipe))),
            },
            other => other,
        });
    }
    place(draft, &sizings, base, recipe)?;
    draft.settle_table(inputs)?;

    // What the recipe's loaders replace is no longer the vendor's.
    let vendor = Vendor::new(base, draft.loaders.ranges(), cancel);
    let size = image_size(draft, &vendor, recipe)?;
    let mut disk = draft.create_disk(size, inputs)?;
    vendor.check(draft, size)?;
    report_moves(&draft.parts, inputs);
    let mut taken = [base.partitions.clone(), base.table.clone(), draft.loaders.ranges()].concat();
    taken.extend(draft.parts.iter().map(|part| part.slot.range.clone()));
    for gap in gaps(taken, size.min(base.image.len)) {
        disk.copy(&base.image.part(&gap)?, gap.start, cancel)?;
    }
    Ok(disk)
}

fn sizing(part: &Part, recipe: &Image) -> Sizing {
    let old = part.old_range.as_ref().map_or(0, |range| range.end - range.start);
    let Some(partition) = part.recipe else { return Sizing::Exact(old) };
    let least = partition.size_limits().start;
    if let Some(size) = &partition.size {
        Sizing::Exact(size.0)
    } else if let Some(grow) = &partition.grow {
        Sizing::Exact(old + grow.0)
    } else if recipe.takes_the_rest(partition) {
        Sizing::Rest
    } else if partition.free.is_some() || partition.add {
        Sizing::Content(least)
    } else if partition.from.is_some() {
        Sizing::Content(old.max(least))
    } else {
        Sizing::Exact(old)
    }
}

/// From the first partition that has yet to fit its content on, ranges stay empty.
fn place(draft: &mut Draft, sizings: &[Sizing], base: &Base, recipe: &Image) -> Result<()> {
    let order = order_on_card(draft);
    for part in &mut draft.parts {
        part.slot.range = 0..0;
    }
    let first_start = base.partitions.iter().map(|range| range.start).min().unwrap_or(recipe.alignment(None));
    let mut placed: Vec<Range<u64>> = Vec::new();
    let mut has_chain_moved = false;
    for index in order {
        let part = &mut draft.parts[index];
        let align = recipe.alignment(part.recipe);
        let previous_end = placed.iter().map(|range| range.end).fold(first_start, u64::max);
        let old_start = part.old_range.as_ref().map(|old| old.start);
        // A logical partition that moves takes its record along.
        let moves = old_start.is_none_or(|old| stated_offset(part).map_or(old < previous_end, |offset| offset != old));
        // Some tools keep all records at the start of the extended partition, which moves with the first.
        let is_lost = part
            .slot
            .record
            .is_some_and(|at| placed.iter().any(|range| range.contains(&at)) || (has_chain_moved && at < previous_end));
        if moves || is_lost {
            part.slot.record = None;
        }
        let needs_record = draft.table.is_logical(&part.slot) && part.slot.record.is_none();
        has_chain_moved |= needs_record && part.slot.number == FIRST_LOGICAL;
        let earliest = previous_end + if needs_record { SECTOR } else { 0 };
        let start = match (stated_offset(part), old_start) {
            (Some(offset), _) => offset,
            // It moves by whole steps, and so stays aligned as it was.
            (None, Some(old)) => old + earliest.saturating_sub(old).next_multiple_of(align),
            (None, None) => earliest.next_multiple_of(align),
        };
        let size = match sizings[index] {
            Sizing::Exact(size) => size,
            Sizing::Rest => {
                let image_size = recipe.size.as_ref().map_or(0, |size| size.0);
                image_size.saturating_sub(start + draft.table.tail().next_multiple_of(align))
            }
            Sizing::Content(_) => break,
        };
        part.slot.range = match part.recipe {
            Some(partition) => partition.checked_range(start, size)?,
            None => start..start + size,
        };
        placed.push(part.slot.range.clone());
    }
    Ok(())
}

/// The base's partitions keep their order. One that is added comes at its offset, after the other logical ones, or last.
fn order_on_card(draft: &Draft) -> Vec<usize> {
    let logical = draft.parts.iter().filter(|part| draft.table.is_logical(&part.slot));
    let last_logical = logical.filter_map(|part| part.old_range.as_ref()).map(|old| old.start).max();
    let mut order = Vec::from_iter(0..draft.parts.len());
    order.sort_by_key(|index| {
        let part = &draft.parts[*index];
        match (&part.old_range, stated_offset(part), last_logical) {
            (Some(old), ..) => old.start + 1,
            (None, Some(offset), _) => offset,
            (None, None, Some(last)) if draft.table.is_logical(&part.slot) => last + 2,
            (None, None, _) => u64::MAX,
        }
    });
    order
}

fn stated_offset(part: &Part) -> Option<u64> {
    Some(part.recipe?.offset.as_ref()?.0)
}

/// The base's size, unless the partitions now end elsewhere.
fn image_size(draft: &Draft, vendor: &Vendor, recipe: &Image) -> Result<u64> {
    let base = vendor.base;
    let old_size = base.image.len.next_multiple_of(SECTOR);
    let old_end = base.partitions.iter().map(|range| range.end).fold(0, u64::max);
    let mut ends = Vec::from_iter(draft.parts.iter().map(|part| part.slot.range.end));
    if let Scheme::Gpt(gpt) = &draft.table.scheme {
        ends.push(gpt.entries().end);
    }
    let end = ends.into_iter().fold(SECTOR, u64::max);
    let tail = draft.table.tail();
    let loaders_end = draft.loaders.ranges().iter().map(|range| range.end).fold(0, u64::max);
    let needed = end.max(loaders_end).next_multiple_of(SECTOR) + tail;
    let rounded = needed.next_multiple_of(recipe.alignment(None));
    let mut natural = if end > old_end { rounded.max(old_size) } else { needed.max(old_size) };
    if end < old_end && vendor.first_in(&(end..old_size))?.is_none() {
        natural = rounded.min(natural);
    }
    // A base may end with a vendor's bytes, where a GPT's backup belongs.
    if vendor.first_in(&(natural - tail..natural))?.is_some() {
        natural = natural.max(old_size + tail);
    }
    recipe.final_size(needed, natural)
}

fn report_moves(parts: &[Part], inputs: &Inputs) {
    for part in parts.iter().filter(|part| stated_offset(part).is_none()) {
        let Some(old) = part.old_range.as_ref().filter(|old| old.start != part.slot.range.start) else { continue };
        let message = format!("partition `{}` moves from offset {} to {}", part.name, old.start, part.slot.range.start);
        if part.volume.is_some() || part.unreadable.is_some() {
            inputs.ctx.info(message);
        } else {
            inputs.ctx.warn(format!("{message}; it has no filesystem, so a loader may look for it at the old one"));
        }
    }
}

/// The bytes that a base has outside its partitions and its table.
struct Vendor<'a> {
    base: &'a Base,
    ranges: Vec<Range<u64>>,
    cancel: &'a Cancel,
}

impl<'a> Vendor<'a> {
    fn new(base: &'a Base, replaced: Vec<Range<u64>>, cancel: &'a Cancel) -> Self {
        let ranges = gaps([base.partitions.clone(), base.table.clone(), replaced].concat(), base.image.len);
        Vendor { base, ranges, cancel }
    }

    /// The offset of the first sector in a range that is neither zeros nor erased flash.
    fn first_in(&self, range: &Range<u64>) -> Result<Option<u64>> {
        for own in &self.ranges {
            let shared = own.start.max(range.start)..own.end.min(range.end);
            if let Some(at) = first_data(&self.base.image, &shared, self.cancel)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// Refuses a layout that would lose any of them.
    fn check(&self, draft: &Draft, size: u64) -> Result<()> {
        for part in draft.parts.iter().filter(|part| !part.recipe.is_some_and(|partition| partition.overwrite)) {
            let record =
                draft.table.slots.iter().find(|slot| slot.number == part.slot.number).and_then(|slot| slot.record);
            for range in record.map(|at| at..at + SECTOR).into_iter().chain([part.slot.range.clone()]) {
                if let Some(at) = self.first_in(&range)? {
                    let message =
                        format!("it would cover data that the base has outside its partitions, at offset {at}");
                    let help =
                        "move it past that with `offset`, or give it `overwrite: true` if nothing needs the data";
                    return Err(part.blame(Error::failed(message).help(help)));
                }
            }
        }
        if let Some(at) = self.first_in(&(size - draft.table.tail()..self.base.image.len))? {
            let error = Error::failed(format!("the image would lose data that the base has at offset {at}"));
            return Err(error.help("raise the image's `size`"));
        }
        Ok(())
    }
}
