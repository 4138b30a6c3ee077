//! MBR and GPT partition tables: new ones, and those of existing images.
//!
//! A `Table` lists its partitions as `Slot`s, which the layout changes freely. `mbr` and `gpt` read and write them, and
//! keep whatever else an existing table holds.

mod gpt;
mod mbr;

use super::content::Slice;
use super::disk::Disk;
use super::volume::{Volume, uuid_text};
use boardrig_core::{Error, Result};
use boardrig_recipe::{Partition, PartitionTable, PartitionType, SECTOR};
pub use gpt::Gpt;
pub use mbr::Mbr;
use std::ops::Range;

/// A partition table of any kind.
pub struct Table {
    pub scheme: Scheme,
    /// The partitions that hold data, which leaves out an MBR's extended one.
    pub slots: Vec<Slot>,
}

/// What a table holds beside its partitions.
pub enum Scheme {
    /// Nothing on the card lists the partitions.
    None,
    Mbr(Box<Mbr>),
    Gpt(Box<Gpt>),
}

/// A partition, as its table describes it.
#[derive(Clone, Default)]
pub struct Slot {
    pub number: u32,
    /// Empty in an MBR.
    pub name: String,
    pub range: Range<u64>,
    /// What `root=PARTUUID=` takes.
    pub partuuid: String,
    /// Under a GPT, it has an MBR's code only if a hybrid MBR lists the partition.
    pub kind: PartitionType,
    /// An MBR's boot flag.
    pub active: bool,
    /// A GPT's flags.
    pub attributes: u64,
    /// Its own GUID in a GPT.
    pub guid: [u8; 16],
    /// Where the boot record of a logical partition lies, once that is settled.
    pub record: Option<u64>,
}

/// The GPT attribute by which U-Boot picks a partition to boot from.
const LEGACY_BOOTABLE: u64 = 1 << 2;

impl Slot {
    /// In bytes.
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Its type and flags, for people.
    pub fn type_text(&self) -> String {
        let mut words = Vec::from_iter(self.kind.gpt.map(|guid| uuid_text(&guid.to_be_bytes())));
        words.extend(self.kind.mbr.map(|code| format!("{code:#04x}")));
        if self.kind.mbr.is_some() && self.active {
            words.push("bootable".to_owned());
        }
        if self.attributes != 0 {
            words.push(format!("attributes {:#x}", self.attributes));
        }
        words.join(", ")
    }

    /// Sets or clears the boot flag of either kind of table.
    pub fn set_bootable(&mut self, bootable: bool) {
        self.active = bootable;
        self.attributes = self.attributes & !LEGACY_BOOTABLE | if bootable { LEGACY_BOOTABLE } else { 0 };
    }
}

impl Table {
    /// An empty table. An MBR uses the first four bytes of `id`.
    pub fn new(kind: PartitionTable, id: [u8; 16]) -> Table {
        let scheme = match kind {
            PartitionTable::None => Scheme::None,
            PartitionTable::Mbr => Scheme::Mbr(Box::default()),
            PartitionTable::Gpt | PartitionTable::Hybrid => Scheme::Gpt(Box::default()),
        };
        let mut table = Table { scheme, slots: Vec::new() };
        table.set_id(id);
        table
    }

    /// The table of a whole card. A bare filesystem counts as one partition without a table.
    pub fn read(image: &Slice) -> Result<Table> {
        let filesystem = Volume::detect(image);
        let header = mbr::read_record(image, 0).filter(|header| filesystem.is_none() || mbr::lists_partitions(header));
        let mut table = match header {
            Some(header) if gpt::is_announced(&header) => Gpt::read(image, header)?,
            Some(header) => Mbr::read(image, header)?,
            None if filesystem.is_some() => {
                Table { scheme: Scheme::None, slots: vec![Slot { number: 1, range: 0..image.len, ..Slot::default() }] }
            }
            None => {
                let error = Error::failed("it has no partition table");
                return Err(error.help("give the image of a whole card, with an MBR or a GPT"));
            }
        };
        for index in 0..table.slots.len() {
            table.slots[index].partuuid = table.partuuid(&table.slots[index]);
        }
        Ok(table)
    }

    /// Its kind, as a recipe states it.
    pub fn stated_kind(&self) -> PartitionTable {
        match &self.scheme {
            Scheme::None => PartitionTable::None,
            Scheme::Mbr(_) => PartitionTable::Mbr,
            Scheme::Gpt(gpt) if gpt.is_hybrid() => PartitionTable::Hybrid,
            Scheme::Gpt(_) => PartitionTable::Gpt,
        }
    }

    /// `mbr`, `gpt` or `none`.
    pub fn kind(&self) -> &'static str {
        match self.scheme {
            Scheme::None => "none",
            Scheme::Mbr(_) => "mbr",
            Scheme::Gpt(_) => "gpt",
        }
    }

    /// A copy of its partitions.
    pub fn slots(&self) -> Vec<Slot> {
        self.slots.clone()
    }

    /// Sets the MBR's signature, or the GPT's GUID.
    pub fn set_id(&mut self, id: [u8; 16]) {
        match &mut self.scheme {
            Scheme::None => {}
            Scheme::Mbr(mbr) => mbr.set_signature(u32::from_be_bytes([id[0], id[1], id[2], id[3]])),
            Scheme::Gpt(gpt) => gpt.set_guid(id),
        }
    }

    /// Gives a slot the type, flags and GUID that the recipe states for it, and the PARTUUID that follows.
    pub fn describe(&mut self, slot: &mut Slot, partition: &Partition) -> Result<()> {
        if let Some(kind) = &partition.kind {
            self.set_type(slot, kind.value);
        }
        if let Some(attributes) = &partition.attributes {
            slot.attributes &= LEGACY_BOOTABLE;
            slot.attributes |= attributes.iter().fold(0, |bits, attribute| bits | 1 << attribute.0);
        }
        if let Some(bootable) = &partition.bootable {
            slot.set_bootable(bootable.value);
        }
        if let Some(partuuid) = &partition.partuuid {
            slot.guid.copy_from_slice(&partuuid.0);
        }
        if let (Some(kind), Scheme::Gpt(gpt)) = (&partition.mbr_type, &mut self.scheme) {
            gpt.list_in_mbr(slot.number).map_err(|error| error.at(&kind.span))?;
            slot.kind.mbr = kind.mbr;
        }
        slot.partuuid = self.partuuid(slot);
        Ok(())
    }

    /// Gives a slot the form of this type that the table has.
    pub fn set_type(&self, slot: &mut Slot, kind: PartitionType) {
        match self.scheme {
            Scheme::Gpt(_) => slot.kind.gpt = kind.gpt,
            _ => slot.kind.mbr = kind.mbr,
        }
    }

    /// What `root=PARTUUID=` takes for this slot.
    pub fn partuuid(&self, slot: &Slot) -> String {
        match &self.scheme {
            Scheme::None => String::new(),
            Scheme::Mbr(mbr) => format!("{:08x}-{:02x}", mbr.signature(), slot.number),
            Scheme::Gpt(_) => uuid_text(&slot.guid),
        }
    }

    /// Whether this is one of an MBR's logical partitions.
    pub fn is_logical(&self, slot: &Slot) -> bool {
        matches!(self.scheme, Scheme::Mbr(_)) && mbr::is_logical(slot)
    }

    /// Takes the partitions in their final places, and finds a place for the record of each logical one.
    pub fn settle(&mut self, slots: Vec<Slot>, align: u64) -> Result<()> {
        let old = std::mem::replace(&mut self.slots, slots);
        match &self.scheme {
            Scheme::None => Ok(()),
            Scheme::Mbr(_) => mbr::place_records(&mut self.slots, align),
            Scheme::Gpt(gpt) => gpt.check_hybrid(&old, &self.slots),
        }
    }

    /// The bytes that the table took in the image that it was read from.
    pub fn old_ranges(&self) -> Vec<Range<u64>> {
        match &self.scheme {
            Scheme::None => Vec::new(),
            Scheme::Mbr(mbr) => std::iter::once(mbr::TABLE).chain(mbr.old_records().map(sector_at)).collect(),
            Scheme::Gpt(gpt) => gpt.primary_ranges().into_iter().chain(gpt.old_backup.clone()).collect(),
        }
    }

    /// The bytes that the table takes in an image of this size.
    pub fn ranges(&self, size: u64) -> Vec<Range<u64>> {
        match &self.scheme {
            Scheme::None => Vec::new(),
            Scheme::Mbr(_) => std::iter::once(mbr::TABLE)
                .chain(self.slots.iter().filter_map(|slot| slot.record).map(sector_at))
                .collect(),
            Scheme::Gpt(gpt) => {
                let backup = size.saturating_sub(self.tail())..size;
                gpt.primary_ranges().into_iter().chain([backup]).collect()
            }
        }
    }

    /// How many bytes the table needs after the last partition.
    pub fn tail(&self) -> u64 {
        match &self.scheme {
            Scheme::Gpt(gpt) => gpt.entries_len() + SECTOR,
            _ => 0,
        }
    }

    /// Boot code before the table stays as it is on the disk.
    pub fn write(&self, disk: &mut Disk) -> Result<()> {
        match &self.scheme {
            Scheme::None => Ok(()),
            Scheme::Mbr(mbr) => mbr.write(&self.slots, disk),
            Scheme::Gpt(gpt) => gpt.write(&self.slots, disk),
        }
    }
}

const CANNOT_WRITE: &str = "cannot write the partition table";

fn sector_at(offset: u64) -> Range<u64> {
    offset..offset + SECTOR
}
