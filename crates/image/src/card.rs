//! The card before any file is added: laid out from the recipe, or taken from the base image.
//!
//! A base's partition that changes is read into a tree and written anew with its label and UUID, which needs no mount
//! and leaves no trace of removed files. Every other byte of the base is copied.

use super::content::{Slice, gaps};
use super::disk::Disk;
use super::inputs::Inputs;
use super::kernel;
use super::table::{Slot, Table};
use super::tree::Tree;
use super::volume::Volume;
use boardrig_core::{Digest, Error, Result, text};
use boardrig_recipe::{
    At, Filesystem, HexId, ImageLayout, Partition, PartitionTable, PartitionType, SECTOR, Text, exact_size,
};
use std::path::Path;

pub struct Card<'a> {
    pub disk: Disk,
    pub table: Table,
    pub parts: Vec<Part<'a>>,
}

pub struct Part<'a> {
    pub name: String,
    pub slot: Slot,
    pub recipe: Option<&'a Partition>,
    /// The bytes that the partition starts from.
    pub origin: Option<Slice>,
    pub volume: Option<Volume>,
    /// Whether the volume is written, rather than the origin copied.
    pub rewrite: bool,
}

impl<'a> Card<'a> {
    /// `loaders` has the size of each `raw` entry.
    pub fn prepare(path: &Path, loaders: &[Option<u64>], inputs: &Inputs<'a>) -> Result<Card<'a>> {
        match &inputs.request.recipe.base {
            Some(base) => Card::from_base(base, path, loaders, inputs),
            None => Card::new(path, loaders, inputs),
        }
    }

    fn new(path: &Path, loaders: &[Option<u64>], inputs: &Inputs<'a>) -> Result<Card<'a>> {
        let (recipe, identity) = (inputs.request.recipe, inputs.request.identity);
        let layout = recipe.layout(loaders).map_err(|mut errors| errors.remove(0))?;
        let mut disk = Disk::create(path, layout.size)?;
        // A used card's old loaders, U-Boot environment and GPT lie before the first partition.
        disk.map(0..layout.partitions.iter().map(|(_, range)| range.start).min().unwrap_or(layout.size));
        let mut table = Table::new(recipe.table(), identifier(&recipe.id, identity, "table"), &disk)?;
        let mut parts = Vec::new();
        for (partition, (name, range)) in recipe.partitions.iter().zip(layout.partitions) {
            let is_fat = partition.filesystem().is_some_and(|filesystem| filesystem != Filesystem::Ext4);
            let usual = if is_fat { PartitionType::FAT } else { PartitionType::LINUX };
            // The i.MX and Zynq layouts mark their FAT partition, and U-Boot looks at marked ones alone.
            let is_first_fat = is_fat && parts.is_empty() && recipe.table() == PartitionTable::Mbr;
            let marks = recipe.partitions.iter().any(|other| other.bootable.is_some());
            let bootable = partition.bootable.as_deref().copied().unwrap_or(is_first_fat && !marks);
            let uuid = identifier(&partition.partuuid, identity, &format!("partition {name}"));
            table.add(&name, &range, partition.kind.as_deref().copied().unwrap_or(usual), bootable, uuid);
            let slot = table.slots().pop().expect("it was just added");
            parts
                .push(Part::new(partition, slot, inputs).map_err(|error| error.during(format!("partition `{name}`")))?);
        }
        Ok(Card { disk, table, parts })
    }

    fn from_base(written: &Text, path: &Path, loaders: &[Option<u64>], inputs: &Inputs<'a>) -> Result<Card<'a>> {
        let (recipe, base) = (inputs.request.recipe, inputs.image(written)?);
        let unusable = |error: Error| error.during(format!("cannot use {}", written.value)).at(&written.span);
        let mut table = Table::read(&base).map_err(unusable)?;
        let (mut parts, mut unreadable) = (Vec::new(), Vec::new());
        for slot in table.slots() {
            let origin = base.part(&slot.range).map_err(unusable)?;
            let volume = Volume::read(&origin, inputs.cancel());
            inputs.cancel().check()?;
            let name = slot.title(volume.as_ref().ok().and_then(Option::as_ref));
            unreadable.push(volume.as_ref().err().cloned());
            parts.push(Part {
                name,
                slot,
                recipe: None,
                origin: Some(origin),
                volume: volume.unwrap_or(None),
                rewrite: false,
            });
        }
        inputs.ctx.info(describe_base(&parts));
        let old_end = parts.iter().map(|part| part.slot.range.end).max().unwrap_or(0);
        for partition in &recipe.partitions {
            let index = pick(partition, &parts)?;
            let part = &mut parts[index];
            (part.name, part.recipe) = (partition.name.value.clone(), Some(partition));
            let resized = part.resize(partition, old_end, &mut table)?;
            part.rewrite = resized || partition.root || !partition.files.is_empty();
            if part.rewrite && part.volume.is_none() {
                let error = unreadable[index].take().unwrap_or(Error::failed("it holds neither ext4 nor FAT"));
                return Err(error.during(format!("cannot change partition `{}`", part.name)).at(&partition.name.span));
            }
        }
        for (part, error) in parts.iter().zip(unreadable) {
            error.inspect(|error| warn_unchecked(&part.name, error, inputs));
        }

        let end = parts.iter().map(|part| part.slot.range.end).max().unwrap_or(0);
        let least = (end + table.tail()).max(base.len.next_multiple_of(SECTOR));
        let size = recipe.final_size(least, if end > old_end { least.next_multiple_of(1 << 20) } else { least })?;
        let partitions = parts.iter().map(|part| (part.name.clone(), part.slot.range.clone())).collect();
        let layout = ImageLayout { size, table: table.ranges(size), partitions };
        recipe.overlaps(&layout, loaders).into_iter().next().map_or(Ok(()), Err)?;
        if let Some((raw, _)) = recipe.raw.iter().zip(loaders).find(|(raw, len)| raw.offset.0 + len.unwrap_or(0) > size)
        {
            let error =
                raw.offset.error(format!("loader {} reaches past the image's {}", raw.from.value, exact_size(size)));
            return Err(error.help("raise the image's `size`"));
        }
        let mut disk = Disk::create(path, size)?;
        let old_backup = base.len.saturating_sub(table.tail()).max(old_end);
        for gap in gaps(parts.iter().map(|part| part.slot.range.clone()).collect(), old_backup) {
            disk.copy(&base.part(&gap)?, gap.start, inputs.cancel())?;
        }
        Ok(Card { disk, table, parts })
    }
}

impl<'a> Part<'a> {
    fn new(partition: &'a Partition, slot: Slot, inputs: &Inputs) -> Result<Part<'a>> {
        let (name, room) = (partition.name.value.clone(), slot.range.end - slot.range.start);
        let (mut origin, mut volume) = (None, None);
        if let Some(from) = &partition.from {
            let refuse = |message: String| Error::failed(message).at(&from.span);
            let bytes = if partition.filesystem.is_some() { inputs.image(from) } else { inputs.verbatim(from) }?;
            volume = match (Volume::read(&bytes, inputs.cancel()), partition.filesystem()) {
                (Ok(Some(found)), Some(stated)) if found.is_ext4() == (stated == Filesystem::Ext4) => Some(found),
                (Ok(_), Some(_)) => {
                    let error = refuse(format!("{} does not hold that kind of filesystem", from.value));
                    return Err(error.help("an archive goes into `files`, with `unpack: true`"));
                }
                (Err(error), Some(_)) => return Err(error.at(&from.span)),
                _ if bytes.len > room => {
                    let (needs, has) = (exact_size(bytes.len), exact_size(room));
                    return Err(refuse(format!("{} has {needs}, but the partition has {has}", from.value))
                        .help("raise its `size`"));
                }
                (found, None) => found.inspect_err(|error| warn_unchecked(&name, error, inputs)).unwrap_or(None),
            };
            origin = Some(bytes);
        }
        if let Some(filesystem) = partition.filesystem() {
            let is_ext4 = filesystem == Filesystem::Ext4;
            let uuid = identifier(&partition.uuid, inputs.request.identity, &format!("filesystem {name}"));
            let label = match is_ext4 {
                true => name[..name.floor_char_boundary(16)].to_owned(),
                false => name
                    .to_uppercase()
                    .chars()
                    .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
                    .take(11)
                    .collect(),
            };
            let volume = volume.get_or_insert_with(|| Volume { filesystem, label, uuid, tree: Tree::new(!is_ext4) });
            volume.filesystem = filesystem;
            partition.uuid.iter().for_each(|_| volume.uuid = uuid);
            partition.label.iter().for_each(|label| volume.label = label.value.clone());
        }
        Ok(Part { name, slot, recipe: Some(partition), origin, volume, rewrite: partition.filesystem.is_some() })
    }

    /// Applies `size` or `grow`, and says whether that changed anything. The base's last partition ends at `last_end`.
    fn resize(&mut self, partition: &Partition, last_end: u64, table: &mut Table) -> Result<bool> {
        let old = self.slot.range.end - self.slot.range.start;
        let (stated, size) = match (&partition.size, &partition.grow) {
            (Some(size), _) => (size, size.0 / SECTOR * SECTOR),
            (_, Some(grow)) => (grow, old + grow.0 / SECTOR * SECTOR),
            _ => return Ok(false),
        };
        let refusal = format!("partition `{}` has {}, and cannot get {}", self.name, exact_size(old), exact_size(size));
        if size == old {
            return Ok(false);
        } else if size < old || self.slot.range.end != last_end {
            return Err(stated.error(refusal).help("only the base's last partition can change, and only grow"));
        }
        self.slot.range.end = self.slot.range.start + size;
        table.extend(self.slot.number, self.slot.range.end).map_err(|error| error.during(refusal).at(&stated.span))?;
        Ok(true)
    }
}

/// What a recipe has to know of its base: the names of the partitions, and the kernels that drivers must fit.
fn describe_base(parts: &[Part]) -> String {
    let partition = |part: &Part| {
        let filesystem = part.volume.as_ref().map(|volume| format!(" ({})", volume.kind()));
        format!("{} `{}`{}", part.slot.number, part.name, filesystem.unwrap_or_default())
    };
    let volumes = parts.iter().filter_map(|part| part.volume.as_ref());
    let releases: Vec<_> = volumes.flat_map(|volume| kernel::releases(&volume.tree)).collect();
    let kernels =
        if releases.is_empty() { String::new() } else { format!(", and modules for kernel {}", releases.join(", ")) };
    format!("the base has partitions {}{kernels}", parts.iter().map(partition).collect::<Vec<_>>().join(", "))
}

fn warn_unchecked(name: &str, why: &Error, inputs: &Inputs) {
    inputs.ctx.warn(format!("partition `{name}` is copied without a check for a machine-id or host keys: {why}"));
}

/// Which of the base's partitions the recipe means.
fn pick(partition: &Partition, parts: &[Part]) -> Result<usize> {
    let is_meant = |part: &Part| match &partition.number {
        Some(number) => part.slot.number == number.value,
        None => {
            let label = part.volume.as_ref().map(|volume| &volume.label);
            label.into_iter().chain([&part.slot.name]).any(|name| name.eq_ignore_ascii_case(&partition.name))
        }
    };
    let found: Vec<usize> = (0..parts.len()).filter(|index| is_meant(&parts[*index])).collect();
    let problem = match found[..] {
        [index] if parts[index].recipe.is_none() => return Ok(index),
        [_] => "is listed twice",
        [] => "is not in the base image",
        _ => "could be several of the base's",
    };
    let all = text::list(parts.iter().map(|part| format!("{} `{}`", part.slot.number, part.name)));
    let error = partition.name.error(format!("partition `{}` {problem}", partition.name.value));
    Err(error.help(format!("name one by its label, or add `number`; the base has: {all}")))
}

/// The stated identifier, or one that follows from the image's identity.
fn identifier(stated: &Option<At<HexId>>, identity: Digest, purpose: &str) -> [u8; 16] {
    let mut id = derived_uuid(identity, purpose);
    stated.iter().for_each(|stated| id[..stated.0.len()].copy_from_slice(&stated.0));
    id
}

/// In the form of a random UUID, version 4.
pub fn derived_uuid(identity: Digest, purpose: &str) -> [u8; 16] {
    let mut id = [0; 16];
    let digits = Digest::of(format!("{identity} {purpose}")).to_string();
    hex::decode_to_slice(&digits[..32], &mut id).expect("a digest is hexadecimal");
    (id[6], id[8]) = (id[6] & 0x0F | 0x40, id[8] & 0x3F | 0x80);
    id
}
