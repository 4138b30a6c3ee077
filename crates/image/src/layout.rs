//! The card before any file is added: laid out from the recipe, or taken from the base image.
//!
//! A base's partition that changes is read into a tree and written anew with its label and UUID, which needs no mount
//! and leaves no trace of removed files. Every other byte of the base is copied.

use super::content::{Content, Slice, gaps};
use super::disk::{Disk, Placed};
use super::inputs::Inputs;
use super::kernel;
use super::partition_table::{Slot, Table};
use super::tree::Tree;
use super::volume::Volume;
use boardrig_core::{Cancel, Digest, Error, Result, text};
use boardrig_recipe::{
    At, Filesystem, HexId, ImageLayout, Partition, PartitionTable, PartitionType, SECTOR, Text, exact_size,
};
use std::path::Path;

/// The image's file, table and partitions, before the partitions are written.
pub struct Card<'a> {
    pub disk: Disk,
    pub table: Table,
    pub parts: Vec<Part<'a>>,
}

/// The image while its partitions are filled.
pub struct Draft<'a> {
    disk: Disk,
    loaders: Vec<Content>,
    pub table: Table,
    pub parts: Vec<Part<'a>>,
}

impl<'a> Draft<'a> {
    /// The partitions of the recipe and of its base, before any file is added.
    pub fn open(inputs: &Inputs<'a>) -> Result<Draft<'a>> {
        let request = inputs.request;
        let recipe = request.recipe;
        let loaders = recipe.raw.iter().map(|raw| inputs.content(&raw.from)).collect::<Result<Vec<_>>>()?;
        let sizes: Vec<_> = loaders.iter().map(|loader| Some(loader.size)).collect();
        let path = request.out.join(format!("{}.img", request.name));
        let Card { disk, table, parts } = match &recipe.base {
            Some(base) => Card::from_base(base, &path, &sizes, inputs)?,
            None => Card::new(&path, &sizes, inputs)?,
        };
        Ok(Draft { disk, loaders, table, parts })
    }

    /// Writes the partitions, the loaders and the table.
    pub fn write(self, inputs: &Inputs) -> Result<Card<'a>> {
        let Draft { mut disk, loaders, mut table, parts } = self;
        let recipe = inputs.request.recipe;
        let ctx = inputs.ctx;
        for part in &parts {
            ctx.status(format!("writing partition {}", part.name));
            let range = &part.slot.range;
            if let (true, Some(volume)) = (part.rewrite, &part.volume) {
                volume.write(&mut disk, range, &ctx.cancel).map_err(|error| part.blame(error))?;
                continue;
            }
            if let Some(origin) = &part.origin {
                disk.copy(origin, range.start, &ctx.cancel)?;
            }
            // Nothing says which of its bytes matter.
            disk.map(range.clone());
        }
        for (raw, loader) in recipe.raw.iter().zip(&loaders) {
            disk.place(&[Placed::at(raw.offset.0, loader)], 1, &ctx.cancel)?;
        }
        table.write(&mut disk)?;
        Ok(Card { disk, table, parts })
    }
}

impl Part<'_> {
    /// The files of a partition that has a filesystem.
    pub fn tree(&mut self) -> &mut Tree {
        &mut self.volume.as_mut().expect("a partition that is written has a filesystem").tree
    }

    /// Names this partition in an error, and points at it in the recipe.
    pub fn blame(&self, error: Error) -> Error {
        let error = error.during(format!("partition `{}`", self.name));
        match self.recipe {
            Some(partition) => error.at(&partition.name.span),
            None => error,
        }
    }
}

/// One partition of an image.
#[derive(Default)]
pub struct Part<'a> {
    pub name: String,
    pub slot: Slot,
    pub recipe: Option<&'a Partition>,
    /// The bytes that the partition starts from.
    pub origin: Option<Slice>,
    pub volume: Option<Volume>,
    /// Why it has no volume, if it holds a filesystem that cannot be read.
    pub unreadable: Option<Error>,
    /// Whether the volume is written, rather than the origin copied.
    pub rewrite: bool,
}

impl<'a> Card<'a> {
    /// Lays out an image that has no base. `loaders` has the size of each `raw` entry.
    pub fn new(path: &Path, loaders: &[Option<u64>], inputs: &Inputs<'a>) -> Result<Card<'a>> {
        let recipe = inputs.request.recipe;
        let identity = inputs.request.identity;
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
            let part = Part::new(partition, slot, inputs);
            parts.push(part.map_err(|error| error.during(format!("partition `{name}`")))?);
        }
        Ok(Card { disk, table, parts })
    }

    /// Takes the layout of a base image, and copies all of it that lies outside its partitions.
    pub fn from_base(written: &Text, path: &Path, loaders: &[Option<u64>], inputs: &Inputs<'a>) -> Result<Card<'a>> {
        let recipe = inputs.request.recipe;
        let base = inputs.image(written)?;
        let unusable = |error: Error| error.during(format!("cannot use {}", written.value)).at(&written.span);
        let mut table = Table::read(&base).map_err(unusable)?;
        let mut parts = Vec::new();
        for slot in table.slots() {
            let origin = Some(base.part(&slot.range).map_err(unusable)?);
            parts.push(Part { origin, ..Part::read(&base, slot, &inputs.ctx.cancel)? });
        }
        inputs.ctx.info(describe_base(&parts));
        let old_end = parts.iter().map(|part| part.slot.range.end).max().unwrap_or(0);
        for partition in &recipe.partitions {
            let index = pick(partition, &parts)?;
            let part = &mut parts[index];
            part.name = partition.name.value.clone();
            part.recipe = Some(partition);
            let resized = part.resize(partition, old_end, &mut table)?;
            part.rewrite = resized || partition.root || !partition.files.is_empty();
            if part.rewrite && part.volume.is_none() {
                let error = part.unreadable.take().unwrap_or(Error::failed("it holds neither ext4 nor FAT"));
                return Err(error.during(format!("cannot change partition `{}`", part.name)).at(&partition.name.span));
            }
        }

        let end = parts.iter().map(|part| part.slot.range.end).max().unwrap_or(0);
        let needed = (end + table.tail()).max(base.len.next_multiple_of(SECTOR));
        let size = recipe.final_size(needed, if end > old_end { needed.next_multiple_of(1 << 20) } else { needed })?;
        let partitions = parts.iter().map(|part| (part.name.clone(), part.slot.range.clone())).collect();
        let layout = ImageLayout { size, table: table.ranges(size), partitions };
        if let Some(overlap) = recipe.overlaps(&layout, loaders).into_iter().next() {
            return Err(overlap);
        }
        for (raw, len) in recipe.raw.iter().zip(loaders) {
            if raw.offset.0 + len.unwrap_or(0) > size {
                let message = format!("loader {} reaches past the image's {}", raw.from.value, exact_size(size));
                return Err(raw.offset.error(message).help("raise the image's `size`"));
            }
        }
        let mut disk = Disk::create(path, size)?;
        let old_backup = base.len.saturating_sub(table.tail()).max(old_end);
        for gap in gaps(parts.iter().map(|part| part.slot.range.clone()).collect(), old_backup) {
            disk.copy(&base.part(&gap)?, gap.start, &inputs.ctx.cancel)?;
        }
        Ok(Card { disk, table, parts })
    }
}

impl<'a> Part<'a> {
    fn new(partition: &'a Partition, slot: Slot, inputs: &Inputs) -> Result<Part<'a>> {
        let name = &partition.name.value;
        let mut part = Part { name: name.clone(), slot, recipe: Some(partition), ..Part::default() };
        if let Some(from) = &partition.from {
            let bytes = if partition.filesystem.is_some() { inputs.image(from) } else { inputs.verbatim(from) }?;
            let wants_ext4 = partition.filesystem() == Some(Filesystem::Ext4);
            match (Volume::read(&bytes, &inputs.ctx.cancel), partition.filesystem()) {
                (Ok(Some(found)), Some(_)) if found.is_ext4() == wants_ext4 => part.volume = Some(found),
                (Ok(_), Some(_)) => {
                    let error = Error::failed(format!("{} does not hold that kind of filesystem", from.value));
                    return Err(error.at(&from.span).help("an archive goes into `files`, with `unpack: true`"));
                }
                (Err(error), Some(_)) => return Err(error.at(&from.span)),
                _ if bytes.len > part.slot.size() => {
                    let [needs, has] = [bytes.len, part.slot.size()].map(exact_size);
                    let error = Error::failed(format!("{} has {needs}, but the partition has {has}", from.value));
                    return Err(error.at(&from.span).help("raise its `size`"));
                }
                (Ok(found), None) => part.volume = found,
                (Err(error), None) => part.unreadable = Some(error),
            }
            part.origin = Some(bytes);
        }
        if let Some(filesystem) = partition.filesystem() {
            let uuid = identifier(&partition.uuid, inputs.request.identity, &format!("filesystem {name}"));
            part.rewrite = true;
            let volume = part.volume.get_or_insert_with(|| Volume::empty(filesystem, name, uuid));
            volume.convert_to(filesystem);
            if partition.uuid.is_some() {
                volume.uuid = uuid;
            }
            if let Some(label) = &partition.label {
                volume.label = label.value.clone();
            }
        }
        Ok(part)
    }

    /// A partition of an existing image, named by its GPT name, or else its label, or else its number. This fails only
    /// when it is cancelled, since a damaged partition can still be copied.
    pub fn read(image: &Slice, slot: Slot, cancel: &Cancel) -> Result<Part<'a>> {
        let read = image.part(&slot.range).and_then(|bytes| Volume::read(&bytes, cancel));
        cancel.check()?;
        let unreadable = read.as_ref().err().cloned();
        let volume = read.unwrap_or(None);
        let names = [&slot.name, volume.as_ref().map_or(&slot.name, |volume| &volume.label)];
        let name = names.into_iter().find(|name| !name.is_empty()).cloned().unwrap_or(slot.number.to_string());
        Ok(Part { name, slot, volume, unreadable, ..Part::default() })
    }

    /// Whether the recipe's partition names this one of the base: by number, or else by label or GPT name.
    fn matches(&self, partition: &Partition) -> bool {
        if let Some(number) = &partition.number {
            return self.slot.number == number.value;
        }
        let labels = self.volume.iter().map(|volume| &volume.label);
        labels.chain([&self.slot.name]).any(|name| name.eq_ignore_ascii_case(&partition.name))
    }

    /// Applies `size` or `grow`, and says whether that changed anything. The base's last partition ends at `last_end`.
    fn resize(&mut self, partition: &Partition, last_end: u64, table: &mut Table) -> Result<bool> {
        let old = self.slot.size();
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

/// Which of the base's partitions the recipe means.
fn pick(partition: &Partition, parts: &[Part]) -> Result<usize> {
    let found: Vec<usize> = (0..parts.len()).filter(|index| parts[*index].matches(partition)).collect();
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

/// The stated identifier, or one that follows from the image's identity, in the form of a random UUID (version 4).
pub fn identifier(stated: &Option<At<HexId>>, identity: Digest, purpose: &str) -> [u8; 16] {
    let mut id = [0; 16];
    let digits = Digest::of(format!("{identity} {purpose}")).to_string();
    hex::decode_to_slice(&digits[..32], &mut id).expect("a digest is hexadecimal");
    id[6] = id[6] & 0x0F | 0x40;
    id[8] = id[8] & 0x3F | 0x80;
    if let Some(stated) = stated {
        id[..stated.0.len()].copy_from_slice(&stated.0);
    }
    id
}
