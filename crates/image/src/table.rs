//! MBR and GPT partition tables: new ones, and those of existing images.

use super::content::Slice;
use super::disk::Disk;
use super::volume::{Volume, uuid_text};
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{PartitionTable, PartitionType, SECTOR};
use gptman::{GPT, GPTHeader, GPTPartitionEntry};
use mbrman::{CHS, MBR, MBRHeader, MBRPartitionEntry};
use std::ops::Range;

pub enum Table {
    Mbr(Box<MBR>),
    Gpt(Box<GPT>),
}

/// A partition, as its table describes it.
#[derive(Clone)]
pub struct Slot {
    pub number: u32,
    /// Empty in an MBR.
    pub name: String,
    pub range: Range<u64>,
    /// What `root=PARTUUID=` takes.
    pub partuuid: String,
}

impl Slot {
    /// What to call the partition: its GPT name, its filesystem's label, or its number.
    pub fn title(&self, volume: Option<&Volume>) -> String {
        let names = [&self.name].into_iter().chain(volume.map(|volume| &volume.label));
        names.into_iter().find(|name| !name.is_empty()).cloned().unwrap_or_else(|| self.number.to_string())
    }
}

const PROTECTIVE: u8 = 0xEE;
/// The attribute by which U-Boot picks a partition to boot from.
const LEGACY_BOOTABLE: u64 = 1 << 2;

impl Table {
    pub fn new(kind: PartitionTable, id: [u8; 16], disk: &Disk) -> Result<Table> {
        let (mut file, making) = (&*disk.whole.file, || "cannot make the partition table");
        if kind == PartitionTable::Mbr {
            let signature = [id[3], id[2], id[1], id[0]];
            return Ok(Table::Mbr(MBR::new_from(&mut file, SECTOR as u32, signature).context(making)?.into()));
        }
        GPT::write_protective_mbr_into(&mut file, SECTOR).context(making)?;
        Ok(Table::Gpt(GPT::new_from(&mut file, SECTOR, guid(id)).context(making)?.into()))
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
        // The library trusts a table whose checksums are right: it allocates, multiplies and asserts as that says.
        let is_sane = |header: &GPTHeader| {
            (1..=1024).contains(&header.number_of_partition_entries)
                && header.size_of_partition_entry == 128
                && header.partition_entry_lba < image.len / SECTOR
                && header.primary_lba == 1
        };
        let header = GPTHeader::read_from(&mut std::io::Cursor::new(image.read(SECTOR, SECTOR)?)).ok().filter(is_sane);
        let fits = |entry: &GPTPartitionEntry| {
            entry.is_unused() || (1..=entry.ending_lba).contains(&entry.starting_lba) && entry.ending_lba < 1 << 48
        };
        if !header.is_some_and(|header| header.read_partitions(&mut file, SECTOR).is_ok_and(|all| all.iter().all(fits)))
        {
            let error = Error::failed("its GPT is damaged, or is not made for sectors of 512 bytes");
            return Err(error.help("repair it with `sfdisk` or `gdisk`"));
        }
        Ok(Table::Gpt(GPT::read_from(&mut file, SECTOR).context(|| "cannot read its GPT")?.into()))
    }

    pub fn kind(&self) -> &'static str {
        if matches!(self, Table::Mbr(_)) { "mbr" } else { "gpt" }
    }

    pub fn slots(&self) -> Vec<Slot> {
        match self {
            Table::Mbr(mbr) => {
                let id = u32::from_le_bytes(mbr.header.disk_signature);
                let slot = |(number, entry): (usize, &MBRPartitionEntry)| {
                    let start = u64::from(entry.starting_lba) * SECTOR;
                    let range = start..start + u64::from(entry.sectors) * SECTOR;
                    Slot {
                        number: number as u32,
                        name: String::new(),
                        range,
                        partuuid: format!("{id:08x}-{number:02x}"),
                    }
                };
                mbr.iter().filter(|(_, entry)| entry.is_used() && !entry.is_extended()).map(slot).collect()
            }
            Table::Gpt(gpt) => {
                let slot = |(number, entry): (u32, &GPTPartitionEntry)| Slot {
                    number,
                    name: entry.partition_name.to_string(),
                    range: entry.starting_lba * SECTOR..(entry.ending_lba + 1) * SECTOR,
                    partuuid: uuid_text(&guid(entry.unique_partition_guid)),
                };
                gpt.iter().filter(|(_, entry)| entry.is_used()).map(slot).collect()
            }
        }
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

    pub fn add(&mut self, name: &str, range: &Range<u64>, kind: PartitionType, bootable: bool, uuid: [u8; 16]) {
        let (number, first, last) = (self.slots().len() + 1, range.start / SECTOR, range.end / SECTOR - 1);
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
                (entry.sectors, entry.last_chs) = (last as u32 + 1 - entry.starting_lba, chs(last));
            }
        }
        Ok(())
    }

    /// Boot code before the table stays as it is on the disk, and so do logical partitions' records.
    pub fn write(&mut self, disk: &mut Disk) -> Result<()> {
        self.ranges(disk.whole.len).into_iter().for_each(|range| disk.map(range));
        let (sectors, tail) = (disk.whole.len / SECTOR, self.tail() / SECTOR);
        let (mut file, writing) = (&*disk.whole.file, || "cannot write the partition table");
        let gpt = match self {
            Table::Gpt(gpt) => gpt,
            Table::Mbr(mbr) => {
                mbr.header.bootstrap_code.copy_from_slice(&disk.whole.read(0, 440)?);
                return mbr.header.write_into(&mut file).context(writing);
            }
        };
        let mut protective = MBRHeader::read_from(&mut file).context(writing)?;
        if protective.iter().all(|(number, entry)| entry.is_used() == (number == 1)) {
            protective.partition_1.sectors = u32::try_from(sectors - 1).unwrap_or(u32::MAX);
            protective.write_into(&mut file).context(writing)?;
        }
        // Not `GPT::write_into`, which overwrites the loader of a vendor that has moved the entries out of its way.
        let entries: Vec<GPTPartitionEntry> = gpt.iter().map(|(_, entry)| entry.clone()).collect();
        (gpt.header.backup_lba, gpt.header.last_usable_lba) = (sectors - 1, sectors - tail - 1);
        let mut backup = gpt.header.clone();
        (backup.primary_lba, backup.backup_lba, backup.partition_entry_lba) = (sectors - 1, 1, sectors - tail);
        gpt.header.write_into(&mut file, SECTOR, &entries).context(writing)?;
        backup.write_into(&mut file, SECTOR, &entries).context(writing)
    }
}

/// Refuses the tables on which the library panics: all partitions at sector 0, or a logical one past 2 TiB.
fn check_mbr(image: &Slice) -> Result<()> {
    // Each entry's type and first sector, if the sector is a record at all.
    let entries = |sector: u64| {
        let record = image.read(sector * SECTOR + 446, 66).ok().filter(|record| record.ends_with(&[0x55, 0xAA]))?;
        let entry = |at: &[u8]| (at[4], u64::from(u32::from_le_bytes([at[8], at[9], at[10], at[11]])));
        Some(Vec::from_iter(record.chunks_exact(16).map(entry)))
    };
    let damaged = |what: &str| Error::failed(format!("its MBR has {what}")).help("give the image of a whole card");
    let mut used = entries(0).unwrap_or_default();
    used.retain(|(kind, _)| *kind != 0);
    if used.iter().map(|(_, start)| *start).max() == Some(0) {
        return Err(damaged("a partition that starts at the table itself"));
    }
    for (_, first) in used.into_iter().filter(|(kind, _)| matches!(kind, 0x05 | 0x0F | 0x85)) {
        let mut next = Some(0);
        while let Some((offset, record)) = next.and_then(|offset| Some((offset, entries(first + offset)?))) {
            if first + offset + record[0].1 > u32::MAX.into() {
                return Err(damaged("a logical partition past 2 TiB"));
            }
            next = Some(record[1].1).filter(|following| *following > offset);
        }
    }
    Ok(())
}

/// Between the written order of a UUID and the order on disk, in either direction.
fn guid(mut bytes: [u8; 16]) -> [u8; 16] {
    [0..4, 4..6, 6..8].into_iter().for_each(|field| bytes[field].reverse());
    bytes
}

/// In the geometry of 255 heads and 63 sectors that fdisk assumes.
fn chs(sector: u64) -> CHS {
    match sector / (255 * 63) {
        cylinder @ ..1024 => CHS::new(cylinder as u16, (sector / 63 % 255) as u8, (sector % 63 + 1) as u8),
        _ => CHS::new(1023, 254, 63),
    }
}
