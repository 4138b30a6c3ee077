//! The boot sector, kept as its bytes so that a base's boot code and the fields that only ROMs read survive.

use super::geometry::{self, Geometry};
use super::{latin1, padded_label};
use crate::field::Field;

const SECTOR_SIZE: Field = Field::new(11, 2);
const CLUSTER: Field = Field::new(13, 1);
const RESERVED: Field = Field::new(14, 2);
const TABLES: Field = Field::new(16, 1);
const ROOT_SLOTS: Field = Field::new(17, 2);
const TOTAL_16: Field = Field::new(19, 2);
const MEDIA: Field = Field::new(21, 1);
const TABLE_16: Field = Field::new(22, 2);
const TRACK: Field = Field::new(24, 2);
const HEADS: Field = Field::new(26, 2);
const HIDDEN: Field = Field::new(28, 4);
const TOTAL_32: Field = Field::new(32, 4);
// Only FAT32 has these.
const TABLE_32: Field = Field::new(36, 4);
const MIRRORING: Field = Field::new(40, 2);
const ROOT_CLUSTER: Field = Field::new(44, 4);
const INFO_SECTOR: Field = Field::new(48, 2);
const BACKUP_SECTOR: Field = Field::new(50, 2);
/// In bytes. A larger sector has nothing more.
pub const SIZE: usize = 512;
const SIGNATURE: [u8; 2] = [0x55, 0xAA];
/// Marks that an ID and a label follow.
const HAS_LABEL: u8 = 0x29;
const NO_LABEL: &str = "NO NAME";

/// Whether a partition starts with a FAT boot sector. Linux mounts one that cannot be booted, too.
pub fn recognises(head: &[u8]) -> bool {
    let is_bootable = matches!(head[0], 0xEB | 0xE9) && head[510..SIZE] == SIGNATURE;
    (is_bootable || head[54..].starts_with(b"FAT") || head[82..].starts_with(b"FAT32"))
        && matches!(SECTOR_SIZE.get(head), 512 | 1024 | 2048 | 4096)
        && CLUSTER.get(head).is_power_of_two()
        && matches!(TABLES.get(head), 1..=4)
}

/// The bytes of one that `recognises` accepts.
pub struct BootSector(pub Vec<u8>);

impl BootSector {
    /// That of a new filesystem, which starts this many sectors into the disk.
    pub fn new(geometry: &Geometry, first_sector: u64) -> BootSector {
        let mut new = BootSector(vec![0; SIZE]);
        new.set_geometry(geometry);
        let extension = new.extension();
        let code = extension + 26;
        let bytes = &mut new.0;
        bytes[..3].copy_from_slice(&[0xEB, code as u8 - 2, 0x90]);
        bytes[3..11].copy_from_slice(b"MSWIN4.1");
        MEDIA.set(bytes, 0xF8);
        // mtools wants whole tracks.
        let track = [32].into_iter().chain((1..=63).rev()).find(|track| geometry.total.is_multiple_of(*track));
        TRACK.set(bytes, track.unwrap_or(1));
        HEADS.set(bytes, 64);
        HIDDEN.set(bytes, first_sector);
        if geometry.bits == 32 {
            INFO_SECTOR.set(bytes, 1);
            BACKUP_SECTOR.set(bytes, 6);
        }
        bytes[extension..][..3].copy_from_slice(&[0x80, 0, HAS_LABEL]);
        bytes[extension + 18..code].copy_from_slice(format!("FAT{}   ", geometry.bits).as_bytes());
        // Boot code that hands back to the firmware: `int 0x18`.
        bytes[code..][..2].copy_from_slice(&[0xCD, 0x18]);
        bytes[510..].copy_from_slice(&SIGNATURE);
        new
    }

    fn is_fat32(&self) -> bool {
        TABLE_16.get(&self.0) == 0
    }

    /// Where the drive number, the ID and the label start.
    fn extension(&self) -> usize {
        if self.is_fat32() { 64 } else { 36 }
    }

    /// Nothing, if its numbers do not agree with each other.
    pub fn geometry(&self) -> Option<Geometry> {
        let bytes = &self.0;
        let mut found = Geometry {
            bits: 32,
            sector: SECTOR_SIZE.get(bytes),
            total: if TOTAL_16.get(bytes) == 0 { TOTAL_32 } else { TOTAL_16 }.get(bytes),
            reserved: RESERVED.get(bytes),
            tables: TABLES.get(bytes),
            table: if self.is_fat32() { TABLE_32 } else { TABLE_16 }.get(bytes),
            root_slots: ROOT_SLOTS.get(bytes),
            cluster: CLUSTER.get(bytes),
        };
        if !self.is_fat32() {
            found.bits = geometry::bits(found.clusters());
        }
        let is_sane = found.reserved > 0
            && found.usable_clusters() > 0
            && (found.bits == 32) == self.is_fat32()
            && (found.root_slots == 0) == self.is_fat32()
            && self.active_table() < found.tables;
        is_sane.then_some(found)
    }

    /// Describes a cleanly unmounted filesystem whose tables are all alike, and whose root folder comes first.
    pub fn set_geometry(&mut self, geometry: &Geometry) {
        let bytes = &mut self.0;
        SECTOR_SIZE.set(bytes, geometry.sector);
        CLUSTER.set(bytes, geometry.cluster);
        RESERVED.set(bytes, geometry.reserved);
        TABLES.set(bytes, geometry.tables);
        ROOT_SLOTS.set(bytes, geometry.root_slots);
        if TOTAL_16.get(bytes).max(TOTAL_32.get(bytes)) != geometry.total {
            let is_short = geometry.total < 1 << 16 && geometry.bits != 32;
            TOTAL_16.set(bytes, if is_short { geometry.total } else { 0 });
            TOTAL_32.set(bytes, if is_short { 0 } else { geometry.total });
        }
        if geometry.bits == 32 {
            TABLE_32.set(bytes, geometry.table);
            MIRRORING.set(bytes, 0);
            ROOT_CLUSTER.set(bytes, 2);
        } else {
            TABLE_16.set(bytes, geometry.table);
        }
        if let Some(extension) = self.extension_mut() {
            extension[1] &= !1;
        }
    }

    /// Makes the count of sectors before the filesystem follow a move, if it was right before.
    pub fn relocate(&mut self, old_sector: u64, new_sector: u64) {
        if HIDDEN.get(&self.0) == old_sector {
            HIDDEN.set(&mut self.0, new_sector);
        }
    }

    /// The copy of the table that counts.
    pub fn active_table(&self) -> u64 {
        let mirroring = MIRRORING.get(&self.0);
        if self.is_fat32() && mirroring & 0x80 != 0 { mirroring & 0xF } else { 0 }
    }

    /// The first cluster of FAT32's root folder.
    pub fn root_cluster(&self) -> u64 {
        ROOT_CLUSTER.get(&self.0)
    }

    /// The kind of disk, which the table's first entry repeats.
    pub fn media(&self) -> u64 {
        MEDIA.get(&self.0)
    }

    /// In a very old boot sector, this is boot code.
    fn extension_mut(&mut self) -> Option<&mut [u8]> {
        let start = self.extension();
        (self.0[start + 2] == HAS_LABEL).then(|| &mut self.0[start..])
    }

    /// The ID, in the order in which it is printed.
    pub fn id(&self) -> [u8; 4] {
        (Field::new(self.extension() + 3, 4).get(&self.0) as u32).to_be_bytes()
    }

    /// Changes the ID.
    pub fn set_id(&mut self, id: [u8; 4]) {
        if let Some(extension) = self.extension_mut() {
            Field::new(3, 4).set(extension, u32::from_be_bytes(id).into());
        }
    }

    /// The label, or an empty text. The one in the root folder counts more.
    pub fn label(&self) -> String {
        let extension = &self.0[self.extension()..];
        let label = latin1(&extension[7..18]);
        if extension[2] == HAS_LABEL && label != NO_LABEL { label } else { String::new() }
    }

    /// Changes the label.
    pub fn set_label(&mut self, label: &str) {
        if let Some(extension) = self.extension_mut() {
            extension[7..18].copy_from_slice(&padded_label(if label.is_empty() { NO_LABEL } else { label }));
        }
    }

    /// What to write into the reserved sectors, by sector: itself, and for FAT32 a backup and the count of free clusters.
    pub fn sectors(&self, geometry: &Geometry, next_free: u64) -> Vec<(u64, Vec<u8>)> {
        let mut sectors = vec![(0, self.0.clone())];
        if geometry.bits != 32 {
            return sectors;
        }
        let mut info = vec![0; SIZE];
        info[..4].copy_from_slice(b"RRaA");
        info[484..488].copy_from_slice(b"rrAa");
        Field::new(488, 4).set(&mut info, geometry.usable_clusters() + 2 - next_free);
        Field::new(492, 4).set(&mut info, next_free - 1);
        info[510..].copy_from_slice(&SIGNATURE);
        let others = 1..geometry.reserved;
        if others.contains(&INFO_SECTOR.get(&self.0)) {
            sectors.push((INFO_SECTOR.get(&self.0), info));
        }
        let backup = BACKUP_SECTOR.get(&self.0);
        if others.contains(&backup) {
            let copies = sectors.clone().into_iter().map(|(sector, bytes)| (backup + sector, bytes));
            sectors.extend(copies.filter(|(sector, _)| others.contains(sector)));
        }
        sectors
    }
}
