//! One partition: what it starts from, how much space its content needs, and writing it.

use super::{first_error, identifier, tail};
use crate::content::Slice;
use crate::disk::Disk;
use crate::inputs::Inputs;
use crate::partition_table::{Slot, Table};
use crate::read_only::Verity;
use crate::tree::Tree;
use crate::volume::Volume;
use boardrig_core::{Cancel, Context, Error, Result};
use boardrig_recipe::{Filesystem, Partition, PartitionType, SECTOR, Text, exact_size};
use std::ops::Range;

/// A filesystem that fits its content gets this share of it as free space, unless `free` says otherwise.
const HEADROOM_DIVISOR: u64 = 10;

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
    /// Where it lay in the base.
    pub old_range: Option<Range<u64>>,
    /// The bytes that it had in the base, even if they are replaced.
    pub original: Option<Slice>,
    /// Its hash tree, once it is sealed.
    pub verity: Option<Verity>,
}

impl<'a> Part<'a> {
    /// A partition that no base has, which is yet to be placed.
    pub(super) fn new(partition: &'a Partition, number: u32, table: &mut Table, inputs: &Inputs) -> Result<Part<'a>> {
        let name = partition.name.value.clone();
        let mut slot = Slot { number, ..Slot::default() };
        if table.kind() == "gpt" {
            slot.name = name.clone();
            slot.guid = identifier(&None, inputs.request.identity, &format!("partition {name}"));
        }
        let mut part = Part { name, slot, recipe: Some(partition), ..Part::default() };
        part.fill(partition, inputs).map_err(|error| part.blame(error))?;
        let usual = part.usual_type();
        table.set_type(&mut part.slot, usual);
        table.describe(&mut part.slot, partition)?;
        part.apply_changes(partition, inputs)?;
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

    /// The type that goes with its content.
    pub(super) fn usual_type(&self) -> PartitionType {
        if self.volume.as_ref().is_some_and(|volume| !volume.is_posix()) {
            PartitionType::FAT
        } else {
            PartitionType::LINUX
        }
    }

    /// Replaces its content with the recipe's `from` and `filesystem`.
    pub(super) fn fill(&mut self, partition: &Partition, inputs: &Inputs) -> Result<()> {
        self.origin = None;
        self.volume = None;
        self.unreadable = None;
        if let Some(from) = &partition.from {
            self.read_file(from, partition.filesystem(), inputs)?;
        }
        if let Some(filesystem) = partition.filesystem() {
            let uuid = identifier(&None, inputs.request.identity, &format!("filesystem {}", self.name));
            self.volume.get_or_insert_with(|| Volume::empty(filesystem, &self.name, uuid)).convert_to(filesystem);
            self.rewrite = true;
        }
        Ok(())
    }

    fn read_file(&mut self, from: &Text, filesystem: Option<Filesystem>, inputs: &Inputs) -> Result<()> {
        let bytes = if filesystem.is_some() { inputs.image(from) } else { inputs.verbatim(from) }?;
        let wants_posix = self.recipe.is_some_and(Partition::has_unix_filesystem);
        match (Volume::read(&bytes, &inputs.ctx.cancel), filesystem) {
            (Ok(Some(found)), Some(_)) if found.is_posix() == wants_posix => self.volume = Some(found),
            (Ok(_), Some(_)) => {
                let error = Error::failed(format!("{} does not hold that kind of filesystem", from.value));
                return Err(error.at(&from.span).help("an archive goes into `files`, with `unpack: true`"));
            }
            (Err(error), Some(_)) => return Err(error.at(&from.span)),
            (Ok(found), None) => self.volume = found,
            (Err(error), None) => self.unreadable = Some(error),
        }
        self.origin = Some(bytes);
        Ok(())
    }

    /// Applies `label` and `uuid`, and makes sure that there is a filesystem for the recipe to change.
    pub(super) fn apply_changes(&mut self, partition: &Partition, inputs: &Inputs) -> Result<()> {
        self.rewrite |= !partition.files.is_empty() || partition.label.is_some() || partition.uuid.is_some();
        let Some(volume) = &mut self.volume else {
            return if self.rewrite || partition.root { Err(self.cannot("change")) } else { Ok(()) };
        };
        let mut errors = Vec::new();
        partition.check_against_filesystem(volume.is_posix(), &mut errors);
        if volume.kind() == "squashfs" && (partition.label.is_some() || partition.uuid.is_some()) {
            errors.push(partition.name.error("a squashfs has no label and no UUID").help("remove the key"));
        }
        first_error(errors)?;
        if partition.uuid.is_some() {
            volume.uuid = identifier(&partition.uuid, inputs.request.identity, "filesystem");
        }
        if let Some(label) = &partition.label {
            volume.label = label.value.clone();
        }
        Ok(())
    }

    /// The error for doing something to a partition that has no volume.
    pub(super) fn cannot(&self, verb: &str) -> Error {
        let why = self.unreadable.clone().unwrap_or(Error::failed("it holds no filesystem"));
        let error = why.during(format!("cannot {verb} partition `{}`", self.name));
        let error = error.or_help("leave it as it is, or replace it with `from` or `filesystem`");
        self.recipe.iter().fold(error, |error, partition| error.at(&partition.name.span))
    }

    /// The size that fits its content as it now stands, with free space.
    pub(super) fn content_size(&self, cancel: &Cancel) -> Result<u64> {
        let free = self.recipe.and_then(|partition| partition.free.as_ref()).map(|free| free.0);
        let copied = self.origin.as_ref().map_or(0, |origin| origin.len);
        let (true, Some(volume)) = (self.rewrite, &self.volume) else { return Ok(copied + free.unwrap_or(0)) };
        let needed = volume.min_size(cancel).map_err(|error| self.blame(error))?;
        Ok(match free {
            Some(free) => needed + free + overhead(volume, needed, free),
            None if needed <= copied => copied,
            None => needed + needed / HEADROOM_DIVISOR,
        })
    }

    /// Refuses bytes that would be cut off.
    pub(super) fn check_size(&self) -> Result<()> {
        let Some(origin) = self.origin.as_ref().filter(|origin| !self.rewrite && origin.len > self.slot.size()) else {
            return Ok(());
        };
        let from = self
            .recipe
            .filter(|partition| partition.filesystem.is_none())
            .and_then(|partition| partition.from.as_ref());
        let what = from.map_or("its content", |from| from.as_str());
        let [needs, has] = [origin.len, self.slot.size()].map(exact_size);
        Err(self
            .blame(Error::failed(format!("{what} has {needs}, but the partition has {has}")).help("raise its `size`")))
    }

    pub(super) fn write(&self, disk: &mut Disk, cancel: &Cancel) -> Result<()> {
        let range = &self.slot.range;
        if let (true, Some(volume)) = (self.rewrite, &self.volume) {
            volume.write(disk, range, cancel)?;
            tail::keep(self, disk, cancel)?;
        } else {
            if let Some(origin) = &self.origin {
                disk.copy(origin, range.start, cancel)?;
            }
            // Nothing says which of its bytes matter.
            disk.map(range.clone());
        }
        match &self.old_range {
            Some(old) if old.start != range.start => update_hidden_sectors(disk, range, old.start),
            _ => Ok(()),
        }
    }
}

/// What a filesystem keeps for itself when it grows from `needed` bytes by `free`, on the safe side.
fn overhead(volume: &Volume, needed: u64, free: u64) -> u64 {
    let tables = free / 16;
    if !volume.is_ext4() {
        return tables;
    }
    let reserved_for_root = (needed + free) / 16;
    // A journal grows in steps, which only a small filesystem notices.
    let journal = ((needed + free) / 3).min(16 << 20);
    tables + reserved_for_root + journal
}

/// A FAT's boot sector and its backup may say where the partition starts, and some loaders believe them.
fn update_hidden_sectors(disk: &mut Disk, range: &Range<u64>, old_start: u64) -> Result<()> {
    const FIELD: u64 = 28;
    let partition = disk.whole.part(range)?;
    if Volume::detect(&partition) != Some("fat") {
        return Ok(());
    }
    let boot = partition.read(0, SECTOR)?;
    let [sector_size, small_table, backup] =
        [11, 22, 50].map(|at| u64::from(u16::from_le_bytes([boot[at], boot[at + 1]])));
    let is_fat32 = small_table == 0;
    let [old, new] = [old_start, range.start].map(|start| ((start / SECTOR) as u32).to_le_bytes());
    for sector in [0, if is_fat32 { backup * sector_size } else { 0 }] {
        if partition.read(sector + FIELD, 4).is_ok_and(|stated| stated == old) {
            disk.write(range.start + sector + FIELD, &new).context(|| "cannot write the image")?;
        }
    }
    Ok(())
}
