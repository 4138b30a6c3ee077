//! Reads a base image, and applies the recipe to its partitions: which it names, replaces, removes and adds.
//!
//! A partition keeps its number, and with that its PARTUUID, whatever happens to the others.

use super::loaders::Loaders;
use super::{Draft, Part, first_error, identifier, rearrange};
use crate::content::Slice;
use crate::inputs::Inputs;
use crate::kernel;
use crate::partition_table::{Scheme, Slot, Table};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{FIRST_LOGICAL, HexId, MAX_MBR_NUMBER, Partition, SECTOR, Text, ranges_overlap};
use std::ops::Range;

/// The base image as it came.
pub struct Base {
    pub image: Slice,
    /// Where its partitions lie, those that are removed included.
    pub partitions: Vec<Range<u64>>,
    /// Where its table lies.
    pub table: Vec<Range<u64>>,
}

pub fn open<'a>(written: &Text, loaders: Loaders<'a>, inputs: &Inputs<'a>) -> Result<Draft<'a>> {
    let recipe = inputs.request.recipe;
    let image = inputs.image(written)?;
    let read = Table::read(&image).and_then(|table| check_soundness(&table, &image).map(|()| table));
    let mut table = read.map_err(|error| error.during(format!("cannot use {}", written.value)).at(&written.span))?;
    let mut parts = Vec::new();
    for slot in table.slots() {
        let old_range = Some(slot.range.clone());
        let origin = Some(image.part(&slot.range)?);
        parts.push(Part {
            original: origin.clone(),
            origin,
            old_range,
            ..Part::read(&image, slot, &inputs.ctx.cancel)?
        });
    }
    inputs.ctx.info(describe(&parts));
    let partitions = table.slots.iter().map(|slot| slot.range.clone()).collect();
    let base = Base { image, partitions, table: table.old_ranges() };
    check_recipe(&table, inputs)?;
    if recipe.id.is_some() {
        table.set_id(identifier(&recipe.id, inputs.request.identity, "table"));
        for part in &mut parts {
            part.slot.partuuid = table.partuuid(&part.slot);
        }
    }

    // All are picked first, so that a new label cannot change what a later name means.
    let (added, named): (Vec<_>, Vec<_>) = recipe.partitions.iter().partition(|partition| partition.add);
    for partition in named {
        let index = pick(partition, &parts)?;
        parts[index].name = partition.name.value.clone();
        parts[index].recipe = Some(partition);
    }
    remove(&mut parts, &table)?;
    for part in &mut parts {
        if let Some(partition) = part.recipe {
            change(part, partition, &mut table, inputs)?;
        }
    }
    for (index, partition) in added.iter().enumerate() {
        let number = number_for(partition, added.len() - index, &parts, &table)?;
        parts.push(Part::new(partition, number, &mut table, inputs)?);
    }
    let mut draft = Draft { base: None, loaders, table, parts };
    rearrange::place_before_filling(&mut draft, &base, recipe)?;
    Ok(Draft { base: Some(base), ..draft })
}

/// Refuses a table that no change could be right for.
fn check_soundness(table: &Table, image: &Slice) -> Result<()> {
    let own_ranges = table.old_ranges();
    for (index, slot) in table.slots.iter().enumerate() {
        let number = slot.number;
        image
            .part(&slot.range)
            .map_err(|error| error.during(format!("partition {number}")).help("get the whole image"))?;
        let other = table.slots[..index].iter().find(|other| ranges_overlap(&other.range, &slot.range));
        let problem = match other {
            Some(other) => format!("its partitions {} and {number} overlap", other.number),
            None if own_ranges.iter().any(|range| ranges_overlap(range, &slot.range)) => {
                format!("its partition {number} overlaps the partition table")
            }
            None => continue,
        };
        return Err(Error::failed(problem).help("a change to one would damage the other; repair it with `sfdisk`"));
    }
    Ok(())
}

/// The checks of the recipe that had to wait for the kind of table.
fn check_recipe(table: &Table, inputs: &Inputs) -> Result<()> {
    let recipe = inputs.request.recipe;
    let mut errors = Vec::new();
    HexId::check_of_table(&recipe.id, table.stated_kind(), &mut errors);
    for partition in &recipe.partitions {
        partition.check_against_table(table.stated_kind(), &mut errors);
        if let Scheme::None = table.scheme
            && (partition.add || partition.remove || partition.offset.is_some())
        {
            let error = partition.name.error("the base is a bare filesystem, and has no partition table to change");
            errors.push(error.help("to make a card of it, drop `base` and give it to a partition as `from`"));
        }
    }
    first_error(errors)
}

/// What a recipe has to know of its base: the names of the partitions, and the kernels that drivers must fit.
fn describe(parts: &[Part]) -> String {
    let mut partitions = Vec::new();
    let mut releases = Vec::new();
    for part in parts {
        let filesystem = part.volume.as_ref().map(|volume| format!(" ({})", volume.kind()));
        partitions.push(format!("{} `{}`{}", part.slot.number, part.name, filesystem.unwrap_or_default()));
        releases.extend(part.volume.iter().flat_map(|volume| kernel::releases(&volume.tree)));
    }
    let kernels = if releases.is_empty() { "" } else { ", and modules for kernel " };
    format!("the base has partitions {}{kernels}{}", partitions.join(", "), releases.join(", "))
}

/// Whether a partition has this label or GPT name.
fn is_called(part: &Part, name: &str) -> bool {
    let labels = part.volume.iter().map(|volume| &volume.label);
    labels.chain([&part.slot.name]).any(|own| own.eq_ignore_ascii_case(name))
}

/// Which of the base's partitions the recipe means: by number, or else by label or GPT name.
fn pick(partition: &Partition, parts: &[Part]) -> Result<usize> {
    let found = Vec::from_iter((0..parts.len()).filter(|index| match &partition.number {
        Some(number) => parts[*index].slot.number == number.value,
        None => is_called(&parts[*index], &partition.name),
    }));
    let (problem, help) = match found[..] {
        [index] if parts[index].recipe.is_none() => return Ok(index),
        [_] => ("is listed twice", "keep one"),
        [] => ("is not in the base image", "name one by its label or `number`, or make a new one with `add: true`"),
        _ => ("could be several of the base's", "add `number`"),
    };
    let all = text::list(parts.iter().map(|part| format!("{} `{}`", part.slot.number, part.name)));
    let error = partition.name.error(format!("partition `{}` {problem}", partition.name.value));
    Err(error.help(format!("{help}; the base has: {all}")))
}

fn remove(parts: &mut Vec<Part>, table: &Table) -> Result<()> {
    let removed = Vec::from_iter(parts.extract_if(.., |part| part.recipe.is_some_and(|partition| partition.remove)));
    for part in removed.iter().filter(|part| table.is_logical(&part.slot)) {
        if let Some(later) = parts.iter().find(|later| later.slot.number > part.slot.number) {
            let message =
                format!("without it, logical partition {} would get another number and PARTUUID", later.slot.number);
            return Err(part.blame(Error::failed(message).help("shrink or replace it instead")));
        }
    }
    Ok(())
}

/// Applies all that the recipe says of one of the base's partitions, except for its place.
fn change(part: &mut Part, partition: &Partition, table: &mut Table, inputs: &Inputs) -> Result<()> {
    if partition.from.is_some() || partition.filesystem.is_some() {
        replace(part, partition, table, inputs)?;
    } else {
        prepare_resizing(part, partition, inputs)?;
    }
    table.describe(&mut part.slot, partition)?;
    part.apply_changes(partition, inputs)
}

/// A new, empty filesystem keeps the old one's label and UUID, by which `fstab` and the kernel find it.
fn replace(part: &mut Part, partition: &Partition, table: &Table, inputs: &Inputs) -> Result<()> {
    let old_type = part.usual_type();
    let old = part.volume.take();
    part.fill(partition, inputs).map_err(|error| part.blame(error))?;
    if let (Some(old), Some(new)) = (&old, &mut part.volume)
        && old.kind() == new.kind()
        && partition.from.is_none()
    {
        new.label = old.label.clone();
        new.uuid = old.uuid;
    }
    let new_type = part.usual_type();
    if old.is_some() && part.volume.is_some() && new_type != old_type {
        table.set_type(&mut part.slot, new_type);
        // A hybrid MBR follows.
        part.slot.kind.mbr = part.slot.kind.mbr.and(new_type.mbr);
    }
    Ok(())
}

/// A filesystem that changes its size is written anew. Other bytes can only be followed by more space.
fn prepare_resizing(part: &mut Part, partition: &Partition, inputs: &Inputs) -> Result<()> {
    let old = part.slot.size();
    let stated = partition.size.as_ref().map_or(old, |size| size.0 / SECTOR * SECTOR);
    let may_shrink = stated < old || partition.free.is_some();
    let grows = stated > old || partition.grow.as_ref().is_some_and(|grow| grow.0 >= SECTOR);
    match &part.volume {
        None if may_shrink => return Err(part.cannot("shrink")),
        None if grows && part.unreadable.is_some() => return Err(part.cannot("grow")),
        None if grows => inputs.ctx.info(format!("partition `{}` grows, and its content stays as it is", part.name)),
        None => {}
        Some(volume) => part.rewrite = may_shrink || (grows && matches!(volume.kind(), "ext4" | "fat")),
    }
    Ok(())
}

/// The number of a partition that is added. `to_add` counts it and those that follow it.
fn number_for(partition: &Partition, to_add: usize, parts: &[Part], table: &Table) -> Result<u32> {
    let name = &partition.name;
    if let Some(namesake) = parts.iter().find(|part| part.recipe.is_none() && is_called(part, name)) {
        let error = name.error(format!("the base has a partition `{}` already", namesake.name));
        return Err(error.help("drop `add` to change or replace it, or choose another name"));
    }
    let slots = Vec::from_iter(parts.iter().map(|part| &part.slot));
    let mut free = match &table.scheme {
        Scheme::None => Vec::new(),
        Scheme::Gpt(gpt) => {
            // The number of a removed partition is taken last, since something may still name it.
            let highest = table.slots.iter().chain(slots.iter().copied()).map(|slot| slot.number).fold(0, u32::max);
            (highest + 1..=gpt.capacity()).chain(1..=highest).collect()
        }
        Scheme::Mbr(mbr) => mbr_numbers(partition, to_add, &slots, mbr.extended()),
    };
    free.retain(|number| slots.iter().all(|slot| slot.number != *number));
    match (&partition.number, free.first()) {
        (Some(stated), _) if free.contains(stated) => Ok(stated.value),
        (Some(stated), Some(first)) => Err(stated
            .error(format!("`{}` cannot be number {}", name.value, stated.value))
            .help(format!("{first} is free"))),
        (None, Some(first)) => Ok(*first),
        (_, None) => {
            let error = name.error(format!("the base's table has no entry left for `{}`", name.value));
            Err(error.help("remove a partition, or replace one with `from` or `filesystem`"))
        }
    }
}

/// The numbers that a new partition may have in an MBR whose extended partition, if any, was number `extended`.
fn mbr_numbers(partition: &Partition, to_add: usize, slots: &[&Slot], extended: Option<u32>) -> Vec<u32> {
    let next_logical = slots.iter().map(|slot| slot.number + 1).fold(FIRST_LOGICAL, u32::max);
    let has_logical = next_logical > FIRST_LOGICAL;
    let mut primary =
        Vec::from_iter((1..FIRST_LOGICAL).filter(|number| slots.iter().all(|slot| slot.number != *number)));
    let has_entry_for_extended = !primary.is_empty();
    match extended {
        Some(extended) => primary.retain(|number| *number != extended),
        None if has_logical => _ = primary.remove(0),
        None => {}
    }
    // A partition that is added but not yet placed lies last.
    let last = slots.iter().max_by_key(|slot| if slot.range.is_empty() { u64::MAX } else { slot.range.start });
    let follows_logical = last.is_some_and(|slot| slot.number >= FIRST_LOGICAL);
    let is_short_of_entries = primary.is_empty() || (!has_logical && primary.len() == 1 && to_add > 1);
    let by_number = partition.number.as_ref().map(|number| number.value >= FIRST_LOGICAL);
    let is_logical =
        partition.logical.as_deref().copied().or(by_number).unwrap_or(follows_logical || is_short_of_entries);
    if !is_logical {
        primary
    } else if has_entry_for_extended && next_logical <= MAX_MBR_NUMBER {
        vec![next_logical]
    } else {
        Vec::new()
    }
}
