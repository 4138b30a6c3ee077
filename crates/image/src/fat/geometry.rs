//! Where a filesystem's tables, root folder and clusters lie.

use super::SLOT;
use boardrig_recipe::{Filesystem, SECTOR};

const MAX_CLUSTERS: u64 = 0x0FFF_FFF4;
/// Drivers disagree about the type of a filesystem whose number of clusters is this close to a limit.
const MARGIN: u64 = 4;

/// The layout of a filesystem. Lengths are in sectors.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// Of an entry in the table: 12, 16 or 32.
    pub bits: u64,
    /// In bytes.
    pub sector: u64,
    pub total: u64,
    pub reserved: u64,
    /// How many copies of the table there are.
    pub tables: u64,
    pub table: u64,
    /// The entries of the fixed root folder of FAT12 and FAT16.
    pub root_slots: u64,
    pub cluster: u64,
}

/// The number of clusters alone decides how wide the table's entries are.
pub fn bits(clusters: u64) -> u64 {
    match clusters {
        ..4085 => 12,
        4085..65525 => 16,
        _ => 32,
    }
}

impl Geometry {
    /// The valid geometries of a new filesystem that fills `size` bytes, the usual ones first.
    pub fn choices(filesystem: Filesystem, size: u64, root_slots: u64) -> Vec<Geometry> {
        let widths: &[u64] = match filesystem {
            Filesystem::Fat16 => &[16],
            Filesystem::Fat32 => &[32],
            _ if size >= 512 << 20 => &[32],
            _ => &[16, 12],
        };
        let usual = (size >> 30).next_power_of_two().clamp(8, 64);
        let mut choices = Vec::new();
        for &width in widths {
            let clusters: &[u64] = if width == 32 { &[usual, 4, 2, 1] } else { &[4, 8, 16, 32, 64, 2, 1] };
            choices.extend(clusters.iter().filter_map(|&cluster| Geometry::new(width, cluster, size, root_slots)));
        }
        choices
    }

    fn new(bits: u64, cluster: u64, size: u64, root_slots: u64) -> Option<Geometry> {
        let root_slots = if bits == 32 { 0 } else { root_slots.max(512).next_multiple_of(SECTOR / SLOT as u64) };
        let reserved = if bits == 32 { 32 } else { 1 };
        let mut new = Geometry { bits, sector: SECTOR, total: 0, reserved, tables: 2, table: 0, root_slots, cluster };
        new.set_size(size);
        // Clusters that start at multiples of their size suit a card's pages.
        new.reserved += new.data_sector().next_multiple_of(cluster) - new.data_sector();
        new.has_its_type().then_some(new)
    }

    /// The same type and clusters in `size` bytes. Nothing, if the type cannot have so many or so few of them.
    pub fn resized(&self, size: u64) -> Option<Geometry> {
        let mut new = *self;
        new.set_size(size);
        // `mkfs.fat -F 32` also makes them with too few clusters, and Linux takes the boot sector's word.
        let was_small_fat32 = self.bits == 32 && bits(self.clusters()) < 32;
        (new.has_its_type() || (was_small_fat32 && (1..1 << 17).contains(&new.clusters()))).then_some(new)
    }

    fn set_size(&mut self, size: u64) {
        self.total = size / self.sector;
        self.table = ((self.total / self.cluster + 2) * self.bits).div_ceil(8 * self.sector);
    }

    fn has_its_type(&self) -> bool {
        let clusters = self.clusters();
        let is_countable = (MARGIN..=MAX_CLUSTERS).contains(&clusters) && self.total <= u32::MAX.into();
        is_countable && bits(clusters - MARGIN) == self.bits && bits(clusters + MARGIN) == self.bits
    }

    fn data_sector(&self) -> u64 {
        self.reserved + self.tables * self.table + (self.root_slots * SLOT as u64).div_ceil(self.sector)
    }

    /// How many clusters fit into its sectors.
    pub fn clusters(&self) -> u64 {
        self.total.saturating_sub(self.data_sector()) / self.cluster
    }

    /// How many of those the table has entries for, which in a sound filesystem is all.
    pub fn usable_clusters(&self) -> u64 {
        self.clusters().min((self.table * self.sector * 8 / self.bits).saturating_sub(2)).min(MAX_CLUSTERS)
    }

    /// The size of a cluster in bytes.
    pub fn cluster_bytes(&self) -> u64 {
        self.cluster * self.sector
    }

    /// Where a copy of the table starts, in bytes.
    pub fn table_offset(&self, copy: u64) -> u64 {
        (self.reserved + copy * self.table) * self.sector
    }

    /// Where the fixed root folder starts, in bytes.
    pub fn root_offset(&self) -> u64 {
        self.table_offset(self.tables)
    }

    /// Where a cluster starts, in bytes. The first has the number 2.
    pub fn offset_of(&self, cluster: u64) -> u64 {
        (self.data_sector() + (cluster - 2) * self.cluster) * self.sector
    }

    /// The table's entry that ends a chain.
    pub fn end_of_chain(&self) -> u64 {
        (1 << self.bits.min(28)) - 1
    }
}
