//! MBR and GPT partition tables: new ones, and those of existing images.
//!
//! `mbrman` and `gptman` encode them; `Table` gives both one interface, and lists partitions as `Slot`s. Both libraries
//! can panic on a damaged table, so one that is read is checked here first.

use super::content::Slice;
use super::disk::Disk;
use super::volume::uuid_text;
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{PartitionTable, PartitionType, SECTOR};
use gptman::{GPT, GPTHeader, GPTPartitionEntry};
use mbrman::{CHS, MBR, MBRHeader, MBRPartitionEntry};
use std::ops::Range;

/// A partition table of either kind.
pub enum Table {
    Mbr(Box<MBR>),
    Gpt(Box<GPT>),
}

/// A partition, as its table describes it.
#[derive(Default)]
pub struct Slot {
    pub number: u32,
    /// Empty in an MBR.
    pub name: String,
    pub range: Range<u64>,
    /// What `root=PARTUUID=` takes.
    pub partuuid: String,
}

impl Slot {
    /// In bytes.
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

const CANNOT_MAKE: &str = "cannot make the partition table";
const CANNOT_WRITE: &str = "cannot write the partition table";
/// The MBR type that says that a GPT follows.
const PROTECTIVE: u8 = 0xEE;
/// The attribute by which U-Boot picks a partition to boot from.
const LEGACY_BOOTABLE: u64 = 1 << 2;

impl Table {
    /// An empty table for this disk. An MBR uses the first four bytes of `id`.
    pub fn new(kind: PartitionTable, id: [u8; 16], disk: &Disk) -> Result<Table> {
        let mut file = &*disk.whole.file;
        if kind == PartitionTable::Mbr {
            let signature = [id[3], id[2], id[1], id[0]];
            return Ok(Table::Mbr(MBR::new_from(&mut file, SECTOR as u32, signature).context(|| CANNOT_MAKE)?.into()));
        }
        GPT::write_protective_mbr_into(&mut file, SECTOR).context(|| CANNOT_MAKE)?;
        Ok(Table::Gpt(GPT::new_from(&mut file, SECTOR, guid(id)).context(|| CANNOT_MAKE)?.into()))
    }

    /// `image` is a whole file.
    pub fn read(image: &Slice) -> Result<Table> {
        let mut file = &*image.file;
        check_mbr(image)?;
        let mbr = MBR::read_from(&mut file, SECTOR as u32).map_err(|_| {
            Error::failed("it has no partition table").help("give the image of a whole card, with an MBR or a GPT")
        })?;
        if mbr.iter().all(|(_, entry)| entry.sys != PROTECTIVE) {
            return Ok(Table::Mbr(mbr.into()));
        }
        let header = GPTHeader::read_from(&mut std::io::Cursor::new(image.read(SECTOR, SECTOR)?));
        if !header.is_ok_and(|header| is_sane_gpt(&header, image)) {
            let error = Error::failed("its GPT is damaged, or is not made for sectors of 512 bytes");
            return Err(error.help("repair it with `sfdisk` or `gdisk`"));
        }
        Ok(Table::Gpt(GPT::read_from(&mut file, SECTOR).context(|| "cannot read its GPT")?.into()))
    }

    /// `mbr` or `gpt`.
    pub fn kind(&self) -> &'static str {
        if matches!(self, Table::Mbr(_)) { "mbr" } else { "gpt" }
    }

    /// The partitions that hold data, which leaves out an MBR's extended one.
    pub fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        match self {
            Table::Mbr(mbr) => {
                for (number, entry) in mbr.iter().filter(|(_, entry)| entry.is_used() && !entry.is_extended()) {
                    let start = u64::from(entry.starting_lba) * SECTOR;
                    let range = start..start + u64::from(entry.sectors) * SECTOR;
                    let partuuid = format!("{:08x}-{number:02x}", u32::from_le_bytes(mbr.header.disk_signature));
                    slots.push(Slot { number: number as u32, name: String::new(), range, partuuid });
                }
            }
            Table::Gpt(gpt) => {
                for (number, entry) in gpt.iter().filter(|(_, entry)| entry.is_used()) {
                    let range = entry.starting_lba * SECTOR..(entry.ending_lba + 1) * SECTOR;
                    let partuuid = uuid_text(&guid(entry.unique_partition_guid));
                    slots.push(Slot { number, name: entry.partition_name.to_string(), range, partuuid });
                }
            }
        }
        slots
    }

    /// The bytes that the table takes in an image of this size.
    pub fn ranges(&self, size: u64) -> Vec<Range<u64>> {
        match self {
            Table::Mbr(mbr) => {
                let chained = mbr.logical_partitions.iter().map(|logical| u64::from(logical.absolute_ebr_lba) * SECTOR);
                std::iter::once(440..SECTOR).chain(chained.map(|at| at..at + SECTOR)).collect()
            }
            Table::Gpt(gpt) => {
                let entries = gpt.header.partition_entry_lba * SECTOR;
                let backup = size.saturating_sub(self.tail())..size;
                vec![440..2 * SECTOR, entries..entries + self.tail() - SECTOR, backup]
            }
        }
    }

    /// How many bytes the table needs after the last partition.
    pub fn tail(&self) -> u64 {
        let Table::Gpt(gpt) = self else { return 0 };
        (u64::from(gpt.header.number_of_partition_entries) * 128).next_multiple_of(SECTOR) + SECTOR
    }

    /// Adds a partition with the next number. An MBR has no place for `name` and `uuid`.
    pub fn add(&mut self, name: &str, range: &Range<u64>, kind: PartitionType, bootable: bool, uuid: [u8; 16]) {
        let number = self.slots().len() + 1;
        let first = range.start / SECTOR;
        let last = range.end / SECTOR - 1;
        match self {
            Table::Mbr(mbr) => {
                mbr[number] = MBRPartitionEntry {
                    boot: if bootable { mbrman::BOOT_ACTIVE } else { mbrman::BOOT_INACTIVE },
                    first_chs: chs(first),
                    sys: kind.mbr.expect("the recipe was checked"),
                    last_chs: chs(last),
                    starting_lba: first as u32,
                    sectors: (last + 1 - first) as u32,
                }
            }
            Table::Gpt(gpt) => {
                gpt[number as u32] = GPTPartitionEntry {
                    partition_type_guid: guid(kind.gpt.expect("the recipe was checked").to_be_bytes()),
                    unique_partition_guid: guid(uuid),
                    starting_lba: first,
                    ending_lba: last,
                    attribute_bits: if bootable { LEGACY_BOOTABLE } else { 0 },
                    partition_name: name.into(),
                }
            }
        }
    }

    /// Moves the end of a partition.
    pub fn extend(&mut self, number: u32, end: u64) -> Result<()> {
        let last = end / SECTOR - 1;
        match self {
            Table::Gpt(gpt) => gpt[number].ending_lba = last,
            Table::Mbr(_) if number > 4 => return Err(Error::failed("a logical partition cannot grow")),
            Table::Mbr(_) if last >= u32::MAX.into() => return Err(Error::failed("an MBR ends at 2 TiB")),
            Table::Mbr(mbr) => {
                let entry = &mut mbr[number as usize];
                entry.sectors = last as u32 + 1 - entry.starting_lba;
                entry.last_chs = chs(last);
            }
        }
        Ok(())
    }

    /// Boot code before the table stays as it is on the disk, and so do logical partitions' records.
    pub fn write(&mut self, disk: &mut Disk) -> Result<()> {
        for range in self.ranges(disk.whole.len) {
            disk.map(range);
        }
        let sectors = disk.whole.len / SECTOR;
        let tail = self.tail() / SECTOR;
        let mut file = &*disk.whole.file;
        let gpt = match self {
            Table::Gpt(gpt) => gpt,
            Table::Mbr(mbr) => {
                mbr.header.bootstrap_code.copy_from_slice(&disk.whole.read(0, 440)?);
                return mbr.header.write_into(&mut file).context(|| CANNOT_WRITE);
            }
        };
        let mut protective = MBRHeader::read_from(&mut file).context(|| CANNOT_WRITE)?;
        if protective.iter().all(|(number, entry)| entry.is_used() == (number == 1)) {
            protective.partition_1.sectors = u32::try_from(sectors - 1).unwrap_or(u32::MAX);
            protective.write_into(&mut file).context(|| CANNOT_WRITE)?;
        }
        // Not `GPT::write_into`, which overwrites the loader of a vendor that has moved the entries out of its way.
        let entries: Vec<GPTPartitionEntry> = gpt.iter().map(|(_, entry)| entry.clone()).collect();
        gpt.header.backup_lba = sectors - 1;
        gpt.header.last_usable_lba = sectors - tail - 1;
        let mut backup = gpt.header.clone();
        std::mem::swap(&mut backup.primary_lba, &mut backup.backup_lba);
        backup.partition_entry_lba = sectors - tail;
        gpt.header.write_into(&mut file, SECTOR, &entries).context(|| CANNOT_WRITE)?;
        backup.write_into(&mut file, SECTOR, &entries).context(|| CANNOT_WRITE)
    }
}

/// `gptman` trusts a table whose checksums are right: it allocates, multiplies and asserts as that says.
fn is_sane_gpt(header: &GPTHeader, image: &Slice) -> bool {
    (1..=1024).contains(&header.number_of_partition_entries)
        && header.size_of_partition_entry == 128
        && header.partition_entry_lba < image.len / SECTOR
        && header.primary_lba == 1
        && header.read_partitions(&mut &*image.file, SECTOR).is_ok_and(|entries| {
            let mut used = entries.iter().filter(|entry| entry.is_used());
            used.all(|entry| (1..=entry.ending_lba).contains(&entry.starting_lba) && entry.ending_lba < 1 << 48)
        })
}

/// Refuses the tables on which `mbrman` panics: all partitions at sector 0, or a logical one past 2 TiB.
fn check_mbr(image: &Slice) -> Result<()> {
    const HELP: &str = "give the image of a whole card";
    let mut used = mbr_entries(image, 0).unwrap_or_default();
    used.retain(|(kind, _)| *kind != 0);
    if used.iter().map(|(_, start)| *start).max() == Some(0) {
        return Err(Error::failed("its MBR has a partition that starts at the table itself").help(HELP));
    }
    for (_, first) in used.into_iter().filter(|(kind, _)| matches!(kind, 0x05 | 0x0F | 0x85)) {
        let mut next = Some(0);
        while let Some(offset) = next
            && let Some(record) = mbr_entries(image, first + offset)
        {
            if first + offset + record[0].1 > u32::MAX.into() {
                return Err(Error::failed("its MBR has a logical partition past 2 TiB").help(HELP));
            }
            next = Some(record[1].1).filter(|following| *following > offset);
        }
    }
    Ok(())
}

/// Each entry's type and first sector, if this sector is a boot record at all.
fn mbr_entries(image: &Slice, sector: u64) -> Option<Vec<(u8, u64)>> {
    let record = image.read(sector * SECTOR + 446, 66).ok()?;
    let entries = record.strip_suffix(&[0x55, 0xAA])?.chunks_exact(16);
    Some(entries.map(|at| (at[4], u32::from_le_bytes([at[8], at[9], at[10], at[11]]).into())).collect())
}

/// Converts between the written order of a UUID and the order on disk, in either direction.
fn guid(mut bytes: [u8; 16]) -> [u8; 16] {
    for field in [0..4, 4..6, 6..8] {
        bytes[field].reverse();
    }
    bytes
}

/// In the geometry of 255 heads and 63 sectors that fdisk assumes.
fn chs(sector: u64) -> CHS {
    match sector / (255 * 63) {
        cylinder @ ..1024 => CHS::new(cylinder as u16, (sector / 63 % 255) as u8, (sector % 63 + 1) as u8),
        _ => CHS::new(1023, 254, 63),
    }
}
