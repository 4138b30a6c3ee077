//! An MBR, and the chain of boot records that lists its logical partitions.
//!
//! `mbrman` encodes one record. The chain is followed here, since the library can panic on a damaged one and does not
//! keep records where a vendor put them. An entry that has not changed keeps its bytes.

use super::{CANNOT_WRITE, Scheme, Slot, Table, sector_at};
use crate::content::Slice;
use crate::disk::Disk;
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{FIRST_LOGICAL, PartitionType, SECTOR, ranges_overlap};
use mbrman::{BOOT_ACTIVE, BOOT_INACTIVE, CHS, MBRHeader, MBRPartitionEntry};
use std::collections::BTreeMap;
use std::io::Cursor;
use std::ops::Range;

/// The part of the first sector that is not left to boot code.
pub const TABLE: Range<u64> = 440..SECTOR;
/// The type of an extended partition that is addressed by sector numbers.
const EXTENDED: u8 = 0x0F;
/// The type of the entry by which one record names the next.
const LINK: u8 = 0x05;
/// Linux has no more partitions on one disk.
const MAX_RECORDS: usize = 256;

/// The records of an MBR as they were read, or empty ones.
pub struct Mbr {
    header: MBRHeader,
    /// By offset.
    records: BTreeMap<u64, MBRHeader>,
}

impl Default for Mbr {
    fn default() -> Self {
        Mbr { header: MBRHeader::new([0; 4]), records: BTreeMap::new() }
    }
}

impl Mbr {
    /// Lists the partitions of an image whose first sector is `header`.
    pub(super) fn read(image: &Slice, header: MBRHeader) -> Result<Table> {
        let mut slots = Vec::new();
        let mut mbr = Mbr { header: header.clone(), records: BTreeMap::new() };
        let mut extended = None;
        for (number, entry) in header.iter().filter(|(_, entry)| is_used(entry)) {
            if entry.starting_lba == 0 {
                return Err(damaged("a partition that starts at the table itself"));
            } else if !entry.is_extended() {
                slots.push(slot(number as u32, entry, 0));
            } else if extended.replace(range(entry, 0).start).is_some() {
                return Err(damaged("two extended partitions"));
            }
        }
        if let Some(start) = extended {
            slots.extend(mbr.read_chain(image, start)?);
        }
        Ok(Table { scheme: Scheme::Mbr(mbr.into()), slots })
    }

    fn read_chain(&mut self, image: &Slice, start: u64) -> Result<Vec<Slot>> {
        let mut slots = Vec::new();
        let mut next = Some(start);
        while let Some(at) = next {
            if self.records.contains_key(&at) || self.records.len() == MAX_RECORDS {
                return Err(damaged("a chain of logical partitions that never ends"));
            }
            image.part(&sector_at(at))?;
            let Some(mut record) = read_record(image, at) else {
                if at == start && crate::content::is_zero(&image.read(at, SECTOR)?) {
                    break;
                }
                return Err(damaged(&format!("no record of a logical partition at offset {at}")));
            };
            let used = record.iter().map(|(_, entry)| entry.clone()).filter(is_used);
            let (links, data): (Vec<_>, Vec<_>) = used.partition(MBRPartitionEntry::is_extended);
            if links.len() > 1 || data.len() > 1 {
                return Err(damaged(&format!("several logical partitions in the record at offset {at}")));
            }
            if let Some(entry) = data.first() {
                // A chain may open with empty records, which are not written again.
                let record = Some(if slots.is_empty() { start } else { at });
                slots.push(Slot { record, ..slot(FIRST_LOGICAL + slots.len() as u32, entry, at) });
            }
            next = links.first().map(|link| range(link, start).start);
            for (number, entry) in (1..).zip([data.first(), links.first(), None, None]) {
                record[number] = entry.cloned().unwrap_or_else(MBRPartitionEntry::empty);
            }
            self.records.insert(at, record);
        }
        Ok(slots)
    }

    pub(super) fn signature(&self) -> u32 {
        u32::from_le_bytes(self.header.disk_signature)
    }

    pub(super) fn set_signature(&mut self, signature: u32) {
        self.header.disk_signature = signature.to_le_bytes();
    }

    /// The number of the extended partition that it was read with.
    pub fn extended(&self) -> Option<u32> {
        self.header.iter().find(|(_, entry)| is_used(entry) && entry.is_extended()).map(|(number, _)| number as u32)
    }

    pub(super) fn old_records(&self) -> impl Iterator<Item = u64> {
        self.records.keys().copied()
    }

    pub(super) fn write(&self, slots: &[Slot], disk: &mut Disk) -> Result<()> {
        let (mut logical, primary): (Vec<_>, Vec<_>) = slots.iter().partition(|slot| is_logical(slot));
        logical.sort_by_key(|slot| slot.number);
        let mut header = self.header.clone();
        for (number, entry) in header.iter_mut() {
            match primary.iter().find(|slot| slot.number == number as u32) {
                Some(slot) => describe(entry, slot, 0)?,
                None => *entry = MBRPartitionEntry::empty(),
            }
        }
        if !logical.is_empty() {
            let unused = header.iter().find(|(_, entry)| !is_used(entry)).map(|(number, _)| number);
            let number = self.extended().map(|number| number as usize).or(unused).expect("the numbering left one");
            let extended = self.extended_range(&logical, &primary, disk.whole.len)?;
            header[number] = self.header[number].clone();
            if !header[number].is_extended() {
                header[number].sys = EXTENDED;
            }
            set_range(&mut header[number], &extended, 0)?;
            self.write_chain(&logical, &extended, disk)?;
        } else if let Some(number) = self.empty_extended(&primary, disk.whole.len) {
            header[number] = self.header[number].clone();
            for (at, record) in &self.records {
                disk.write(*at, &encode(record)?).context(|| CANNOT_WRITE)?;
            }
        }
        write_table(&header, disk)
    }

    /// An extended partition that came empty, for the board to fill, stays unless its space is taken.
    fn empty_extended(&self, primary: &[&Slot], size: u64) -> Option<usize> {
        let number = self.extended()? as usize;
        let space = range(&self.header[number], 0);
        let came_empty = self.records.iter().all(|(at, record)| space.contains(at) && !is_used(&record.partition_1));
        let is_free = space.end <= size && primary.iter().all(|slot| !ranges_overlap(&slot.range, &space));
        (came_empty && is_free).then_some(number)
    }

    /// The extended partition holds all logical ones, and keeps the free space that it had after them.
    fn extended_range(&self, logical: &[&Slot], primary: &[&Slot], size: u64) -> Result<Range<u64>> {
        let start = record_of(logical[0]);
        let needed = start..logical.iter().map(|slot| slot.range.end).fold(start, u64::max);
        if let Some(inside) = primary.iter().find(|slot| ranges_overlap(&slot.range, &needed)) {
            let error = Error::failed(format!("primary partition {} would lie among the logical ones", inside.number));
            return Err(error.help("place it before or after all of them"));
        }
        if let Some(early) = logical[1..].iter().find(|slot| record_of(slot) <= start) {
            let error = Error::failed(format!("logical partition {} would lie before the first one", early.number));
            return Err(error.help("place logical partitions in the order of their numbers"));
        }
        let old_end = self.extended().map_or(0, |number| range(&self.header[number as usize], 0).end);
        let later_starts = primary.iter().map(|slot| slot.range.start).filter(|start| *start >= needed.end);
        Ok(start..needed.end.max(later_starts.fold(old_end.min(size), u64::min)))
    }

    fn write_chain(&self, logical: &[&Slot], extended: &Range<u64>, disk: &mut Disk) -> Result<()> {
        for (index, slot) in logical.iter().enumerate() {
            let at = record_of(slot);
            let mut record = self.records.get(&at).cloned().unwrap_or(MBRHeader::new([0; 4]));
            describe(&mut record.partition_1, slot, at)?;
            let link = &mut record.partition_2;
            match logical.get(index + 1) {
                None => *link = MBRPartitionEntry::empty(),
                Some(next) => {
                    // Tools differ in how far a link reaches, and nothing reads more than its start.
                    let old = range(link, extended.start);
                    if old.start != record_of(next) || !(next.range.end..=extended.end).contains(&old.end) {
                        link.sys = LINK;
                        set_range(link, &(record_of(next)..next.range.end), extended.start)?;
                    }
                }
            }
            disk.write(at, &encode(&record)?).context(|| CANNOT_WRITE)?;
        }
        Ok(())
    }
}

pub(super) fn is_logical(slot: &Slot) -> bool {
    slot.number >= FIRST_LOGICAL
}

fn record_of(slot: &Slot) -> u64 {
    slot.record.expect("`place_records` has run")
}

/// Leaves each record where it is if it can stay there, and otherwise puts it into the gap before its partition.
pub(super) fn place_records(slots: &mut [Slot], align: u64) -> Result<()> {
    let ranges = Vec::from_iter(slots.iter().map(|slot| slot.range.clone()));
    let mut records: Vec<u64> = Vec::new();
    for slot in slots.iter_mut().filter(|slot| is_logical(slot)) {
        let start = slot.range.start;
        // The first record opens the extended partition.
        let inside = records.first().map_or(0, |first| first + SECTOR)..start;
        let kept = slot.record.filter(|at| inside.contains(at) && !records.contains(at));
        if let Some(at) = kept.filter(|at| !ranges.iter().any(|range| range.contains(at))) {
            records.push(at);
            continue;
        }
        let previous_end = ranges.iter().map(|range| range.end).filter(|end| *end <= start).fold(SECTOR, u64::max);
        let at = previous_end.max(start.saturating_sub(align));
        if at >= start || records.contains(&at) {
            let error = Error::failed(format!("logical partition {} has no room for its boot record", slot.number));
            return Err(error.help("leave at least 512 bytes free before it"));
        }
        slot.record = Some(at);
        records.push(at);
    }
    Ok(())
}

/// The boot record at this offset, if the sector is one.
pub(super) fn read_record(image: &Slice, at: u64) -> Option<MBRHeader> {
    MBRHeader::read_from(&mut Cursor::new(image.read(at, SECTOR).ok()?)).ok()
}

/// Tells an MBR from a FAT's boot sector, which ends in the same signature and may list itself.
pub(super) fn lists_partitions(header: &MBRHeader) -> bool {
    header.iter().any(|(_, entry)| is_used(entry) && entry.starting_lba > 0)
}

/// Writes the part of the first sector that is not boot code.
pub(super) fn write_table(header: &MBRHeader, disk: &mut Disk) -> Result<()> {
    disk.write(TABLE.start, &encode(header)?[TABLE.start as usize..]).context(|| CANNOT_WRITE)
}

fn encode(record: &MBRHeader) -> Result<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    record.write_into(&mut bytes).context(|| CANNOT_WRITE)?;
    Ok(bytes.into_inner())
}

/// Linux goes by an entry's size, whatever its type.
pub(super) fn is_used(entry: &MBRPartitionEntry) -> bool {
    entry.sectors > 0
}

/// The bytes of an entry that counts its sectors from the offset `origin`.
pub(super) fn range(entry: &MBRPartitionEntry, origin: u64) -> Range<u64> {
    let start = origin + u64::from(entry.starting_lba) * SECTOR;
    start..start + u64::from(entry.sectors) * SECTOR
}

fn slot(number: u32, entry: &MBRPartitionEntry, origin: u64) -> Slot {
    let kind = PartitionType { mbr: Some(entry.sys), gpt: None };
    Slot { number, range: range(entry, origin), kind, active: entry.is_active(), ..Slot::default() }
}

/// Makes an entry say what the slot says.
pub(super) fn describe(entry: &mut MBRPartitionEntry, slot: &Slot, origin: u64) -> Result<()> {
    entry.sys = slot.kind.mbr.expect("the recipe was checked against the table");
    entry.boot = if slot.active { BOOT_ACTIVE } else { BOOT_INACTIVE };
    set_range(entry, &slot.range, origin)
}

pub(super) fn set_range(entry: &mut MBRPartitionEntry, bytes: &Range<u64>, origin: u64) -> Result<()> {
    if bytes.end / SECTOR > u32::MAX.into() {
        return Err(Error::failed("an MBR ends at 2 TiB").help("make the partitions smaller"));
    }
    if range(entry, origin) != *bytes {
        entry.starting_lba = ((bytes.start - origin) / SECTOR) as u32;
        entry.sectors = ((bytes.end - bytes.start) / SECTOR) as u32;
        entry.first_chs = chs(bytes.start / SECTOR);
        entry.last_chs = chs(bytes.end / SECTOR - 1);
    }
    Ok(())
}

/// In the geometry of 255 heads and 63 sectors that fdisk assumes.
fn chs(sector: u64) -> CHS {
    match sector / (255 * 63) {
        cylinder @ ..1024 => CHS::new(cylinder as u16, (sector / 63 % 255) as u8, (sector % 63 + 1) as u8),
        _ => CHS::new(1023, 254, 63),
    }
}

fn damaged(what: &str) -> Error {
    Error::failed(format!("its MBR has {what}")).help("give the image of a whole card, or repair it with `sfdisk`")
}
