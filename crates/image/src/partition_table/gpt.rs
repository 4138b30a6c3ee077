//! A GPT with its backup, and the protective or hybrid MBR in front of it.
//!
//! `gptman` encodes the headers and entries. It trusts a table whose checksums are right, so one that is read is checked
//! here first. Its `GPT` type is not used, since that moves the entries back over a loader that they had made room for.

use super::{CANNOT_WRITE, Scheme, Slot, Table, mbr};
use crate::content::{Slice, gaps};
use crate::disk::Disk;
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{GPT_ENTRIES, GptOptions, PartitionType, SECTOR, ranges_overlap};
use gptman::{GPTHeader, GPTPartitionEntry};
use mbrman::{CHS, MBRHeader, MBRPartitionEntry};
use std::io::Cursor;
use std::ops::Range;

/// The MBR type that says that a GPT follows.
const PROTECTIVE: u8 = 0xEE;
const SIGNATURE: [u8; 8] = *b"EFI PART";
const ENTRY_SIZE: u64 = 128;
/// Where the entries start unless something else must lie there.
const USUAL_OFFSET: u64 = 2 * SECTOR;
/// Entries are moved rather than cut down to fewer than this, which leaves room to add partitions on the board.
const FEW_ENTRIES: u32 = 16;
const MAX_ENTRIES: u32 = 1024;

/// A GPT as it was read, or an empty one.
pub struct Gpt {
    header: GPTHeader,
    old_entries: Vec<GPTPartitionEntry>,
    mbr: MBRHeader,
    /// For each entry of a hybrid MBR, the number of the partition that it lists.
    listed: [Option<u32>; 4],
    has_backup: bool,
    /// Where the backup lay in the image that it was read from.
    pub(super) old_backup: Option<Range<u64>>,
}

impl Default for Gpt {
    fn default() -> Self {
        let header = GPTHeader {
            signature: SIGNATURE,
            revision: [0, 0, 1, 0],
            header_size: 92,
            crc32_checksum: 0,
            reserved: [0; 4],
            primary_lba: 1,
            backup_lba: 0,
            first_usable_lba: 0,
            last_usable_lba: 0,
            disk_guid: [0; 16],
            partition_entry_lba: USUAL_OFFSET / SECTOR,
            number_of_partition_entries: GPT_ENTRIES,
            size_of_partition_entry: ENTRY_SIZE as u32,
            partition_entry_array_crc32: 0,
        };
        let mbr = MBRHeader::new([0; 4]);
        Gpt { header, old_entries: Vec::new(), mbr, listed: [None; 4], has_backup: true, old_backup: None }
    }
}

/// Whether this first sector says that a GPT follows.
pub(super) fn is_announced(header: &MBRHeader) -> bool {
    header.iter().any(|(_, entry)| entry.sys == PROTECTIVE)
}

impl Gpt {
    /// Where the entries of a GPT lie if nothing is in their way.
    pub const USUAL_ENTRIES: Range<u64> = USUAL_OFFSET..USUAL_OFFSET + GPT_ENTRIES as u64 * ENTRY_SIZE;

    /// Lists the partitions of an image whose first sector is `mbr`.
    pub(super) fn read(image: &Slice, mbr: MBRHeader) -> Result<Table> {
        let Some((header, old_entries)) = read_primary(image) else {
            let error = Error::failed("its GPT is damaged, or is not made for sectors of 512 bytes");
            return Err(error.help("repair it with `sfdisk` or `gdisk`"));
        };
        let mut gpt = Gpt { header, old_entries, mbr, ..Gpt::default() };
        let backup = gpt.header.backup_lba.saturating_mul(SECTOR);
        if backup > gpt.entries().end + gpt.entries_len() && image.read(backup, 8).is_ok_and(|at| at == SIGNATURE) {
            gpt.old_backup = Some(backup - gpt.entries_len()..backup + SECTOR);
        }
        let mut slots = Vec::new();
        for (number, entry) in (1..).zip(&gpt.old_entries).filter(|(_, entry)| entry.is_used()) {
            let range = entry.starting_lba * SECTOR..(entry.ending_lba + 1) * SECTOR;
            let twin = gpt.mbr.iter().find(|(_, twin)| twin.sys != PROTECTIVE && mbr::range(twin, 0) == range);
            if let Some((place, _)) = twin {
                gpt.listed[place - 1] = Some(number);
            }
            let gpt_type = u128::from_be_bytes(guid(entry.partition_type_guid));
            slots.push(Slot {
                number,
                name: entry.partition_name.to_string(),
                range,
                kind: PartitionType { mbr: twin.map(|(_, twin)| twin.sys), gpt: Some(gpt_type) },
                active: twin.is_some_and(|(_, twin)| twin.is_active()),
                attributes: entry.attribute_bits,
                guid: guid(entry.unique_partition_guid),
                ..Slot::default()
            });
        }
        Ok(Table { scheme: Scheme::Gpt(gpt.into()), slots })
    }

    pub(super) fn set_guid(&mut self, id: [u8; 16]) {
        self.header.disk_guid = guid(id);
    }

    /// The highest number that a partition can have.
    pub fn capacity(&self) -> u32 {
        self.header.number_of_partition_entries
    }

    pub(super) fn entries_len(&self) -> u64 {
        (u64::from(self.capacity()) * ENTRY_SIZE).next_multiple_of(SECTOR)
    }

    /// Where the entries lie.
    pub fn entries(&self) -> Range<u64> {
        let start = self.header.partition_entry_lba * SECTOR;
        start..start + self.entries_len()
    }

    pub(super) fn primary_ranges(&self) -> [Range<u64>; 2] {
        [mbr::TABLE.start..2 * SECTOR, self.entries()]
    }

    /// Places the entries of a new GPT as stated, or else clear of the `loaders` and before the `partitions`.
    ///
    /// Fewer entries are preferred to moved ones, since some tools move them back when they change the table.
    pub fn place_entries(&mut self, options: &GptOptions, loaders: &[Range<u64>], partitions: &[Slot]) -> Result<()> {
        self.has_backup = options.backup.unwrap_or(true);
        self.header.number_of_partition_entries = options.entries.as_deref().copied().unwrap_or(GPT_ENTRIES);
        let first_partition = partitions.iter().map(|slot| slot.range.start).min().unwrap_or(u64::MAX / 2);
        let whole_sectors =
            loaders.iter().map(|range| range.start / SECTOR * SECTOR..range.end.next_multiple_of(SECTOR));
        let free = gaps(whole_sectors.chain(std::iter::once(0..USUAL_OFFSET)).collect(), first_partition);
        let in_usual_place = free.first().filter(|gap| gap.start == USUAL_OFFSET).map_or(0, |gap| gap.end - gap.start);
        let fitting = (in_usual_place / ENTRY_SIZE).min(GPT_ENTRIES.into()) as u32;
        let can_shorten = options.entries.is_none() && fitting >= (partitions.len() as u32).max(1);
        let roomy = free.iter().rfind(|gap| gap.end - gap.start >= self.entries_len());
        if let Some(offset) = &options.offset {
            self.header.partition_entry_lba = offset.0 / SECTOR;
        } else if fitting >= self.capacity() {
            // They stay in their usual place.
        } else if can_shorten && (fitting >= FEW_ENTRIES || roomy.is_none()) {
            self.header.number_of_partition_entries = fitting;
        } else if let Some(gap) = roomy {
            let start = if partitions.is_empty() { gap.start } else { gap.end - self.entries_len() };
            self.header.partition_entry_lba = start / SECTOR;
        } else {
            let message =
                format!("the GPT's entries need {} free bytes before the first partition", self.entries_len());
            return Err(Error::failed(message).help("raise that partition's `offset`"));
        }
        if self.entries().end > first_partition {
            let end = self.entries().end;
            let message =
                format!("the GPT's entries end at offset {end}, after a partition starts at {first_partition}");
            return Err(Error::failed(message).help("every partition must lie after them: raise its `offset`"));
        }
        // So that no tool takes the loaders' place for free space.
        let early_ends = loaders.iter().map(|range| range.end).filter(|end| *end <= first_partition);
        self.header.first_usable_lba = early_ends.fold(self.entries().end, u64::max).div_ceil(SECTOR);
        Ok(())
    }

    pub(super) fn is_hybrid(&self) -> bool {
        self.mbr.iter().any(|(_, entry)| entry.is_used() && entry.sys != PROTECTIVE)
    }

    /// Gives a partition an entry in the MBR, unless it has one.
    pub(super) fn list_in_mbr(&mut self, number: u32) -> Result<()> {
        if !self.listed.contains(&Some(number)) {
            let unused = (0..4).find(|index| self.listed[*index].is_none() && self.mbr[index + 1].is_unused());
            let index = unused.ok_or_else(|| Error::failed("the hybrid MBR is full").help("remove this key"))?;
            self.listed[index] = Some(number);
        }
        Ok(())
    }

    /// Refuses to move partitions under an entry of a hybrid MBR that is not known to stand for one of them.
    pub(super) fn check_hybrid(&self, old: &[Slot], new: &[Slot]) -> Result<()> {
        for ((place, entry), listed) in self.mbr.iter().zip(self.listed) {
            if listed.is_some() || entry.is_unused() || entry.sys == PROTECTIVE {
                continue;
            }
            let [before, after] = [old, new].map(|slots| {
                let under = slots.iter().filter(|slot| ranges_overlap(&slot.range, &mbr::range(entry, 0)));
                Vec::from_iter(under.map(|slot| (slot.number, slot.range.clone())))
            });
            if before != after {
                let error = Error::failed(format!("entry {place} of the hybrid MBR matches no partition of the GPT"));
                return Err(error.help("the partitions under it must keep their places and sizes"));
            }
        }
        Ok(())
    }

    pub(super) fn write(&self, slots: &[Slot], disk: &mut Disk) -> Result<()> {
        let sectors = disk.whole.len / SECTOR;
        mbr::write_table(&self.first_sector(slots, sectors)?, disk)?;
        let mut entries = vec![GPTPartitionEntry::empty(); self.capacity() as usize];
        for slot in slots {
            entries[slot.number as usize - 1] = self.entry(slot);
        }
        let backup_entries = sectors - 1 - self.entries_len() / SECTOR;
        let mut primary =
            GPTHeader { backup_lba: sectors - 1, last_usable_lba: backup_entries - 1, ..self.header.clone() };
        primary.first_usable_lba =
            slots.iter().map(|slot| slot.range.start / SECTOR).fold(primary.first_usable_lba, u64::min);
        write_copy(&primary, &entries, disk)?;
        if self.has_backup {
            let backup =
                GPTHeader { primary_lba: sectors - 1, backup_lba: 1, partition_entry_lba: backup_entries, ..primary };
            return write_copy(&backup, &entries, disk);
        }
        disk.map(backup_entries * SECTOR..sectors * SECTOR);
        Ok(())
    }

    fn entry(&self, slot: &Slot) -> GPTPartitionEntry {
        // A name that is not valid UTF-16 survives only in its old bytes.
        let old_name = self.old_entries.get(slot.number as usize - 1).map(|old| old.partition_name.clone());
        GPTPartitionEntry {
            partition_type_guid: guid(slot.kind.gpt.expect("the recipe was checked against the table").to_be_bytes()),
            unique_partition_guid: guid(slot.guid),
            starting_lba: slot.range.start / SECTOR,
            ending_lba: slot.range.end / SECTOR - 1,
            attribute_bits: slot.attributes,
            partition_name: old_name.filter(|old| old.as_str() == slot.name).unwrap_or(slot.name.as_str().into()),
        }
    }

    /// The protective MBR, or the hybrid one with its entries where their partitions now are.
    fn first_sector(&self, slots: &[Slot], sectors: u64) -> Result<MBRHeader> {
        let mut header = self.mbr.clone();
        for ((_, entry), listed) in header.iter_mut().zip(self.listed).filter(|(_, listed)| listed.is_some()) {
            match slots.iter().find(|slot| Some(slot.number) == listed && slot.kind.mbr.is_some()) {
                Some(slot) => mbr::describe(entry, slot, 0)?,
                None => *entry = MBRPartitionEntry::empty(),
            }
        }
        let is_hybrid = header.iter().any(|(_, entry)| entry.is_used() && entry.sys != PROTECTIVE);
        let existing = header.iter().find(|(_, entry)| entry.sys == PROTECTIVE).map(|(place, _)| place);
        // Some boot ROMs read only the first entry, so a hybrid's protective one comes last.
        let place = existing.unwrap_or(self.listed.iter().flatten().count() + 1);
        let protective = &mut header[place];
        if existing.is_none() {
            protective.sys = PROTECTIVE;
            mbr::set_range(protective, &(SECTOR..self.entries().end), 0)?;
            if !is_hybrid {
                protective.last_chs = CHS::new(1023, 255, 63);
            }
        }
        if !is_hybrid && protective.sectors != u32::MAX {
            protective.sectors = u32::try_from(sectors - 1).unwrap_or(u32::MAX);
        }
        Ok(header)
    }
}

/// The first header and its entries, if both are sound.
fn read_primary(image: &Slice) -> Option<(GPTHeader, Vec<GPTPartitionEntry>)> {
    let header = GPTHeader::read_from(&mut Cursor::new(image.read(SECTOR, SECTOR).ok()?)).ok()?;
    let count = header.number_of_partition_entries;
    let has_usual_entries =
        (1..=MAX_ENTRIES).contains(&count) && u64::from(header.size_of_partition_entry) == ENTRY_SIZE;
    if !has_usual_entries || header.primary_lba != 1 || !(2..image.len / SECTOR).contains(&header.partition_entry_lba) {
        return None;
    }
    let mut bytes = image.read(header.partition_entry_lba * SECTOR, u64::from(count) * ENTRY_SIZE).ok()?;
    // `gptman` reads past the end of each entry.
    bytes.extend([0; SECTOR as usize]);
    let at_start = GPTHeader { partition_entry_lba: 0, ..header.clone() };
    let entries = at_start.read_partitions(&mut Cursor::new(bytes), SECTOR).ok()?;
    let mut used = entries.iter().filter(|entry| entry.is_used());
    let is_sound = used.all(|entry| (1..=entry.ending_lba).contains(&entry.starting_lba) && entry.ending_lba < 1 << 48);
    is_sound.then_some((header, entries))
}

/// Writes a header and its entries, each up to the end of its last sector.
fn write_copy(header: &GPTHeader, entries: &[GPTPartitionEntry], disk: &mut Disk) -> Result<()> {
    let entries_len = (entries.len() as u64 * ENTRY_SIZE).next_multiple_of(SECTOR);
    for (sector, len) in [(header.primary_lba, SECTOR), (header.partition_entry_lba, entries_len)] {
        disk.write(sector * SECTOR, &vec![0; len as usize]).context(|| CANNOT_WRITE)?;
    }
    header.clone().write_into(&mut &*disk.whole.file, SECTOR, entries).context(|| CANNOT_WRITE)
}

/// Converts between the written order of a UUID and the order on disk, in either direction.
fn guid(mut bytes: [u8; 16]) -> [u8; 16] {
    for field in [0..4, 4..6, 6..8] {
        bytes[field].reverse();
    }
    bytes
}
