//! The entry that a folder has for a file, a folder or the label: a short name, attributes, times and a first cluster.

use super::{SLOT, latin1};
use crate::field::Field;

/// The attribute of the label.
pub const LABEL: u8 = 0x08;
/// The attribute of a folder.
pub const FOLDER: u8 = 0x10;
/// The attribute of a new file.
pub const ARCHIVE: u8 = 0x20;

const ATTRIBUTES: usize = 11;
/// Two flags, which say that the stem or the extension is in lower case.
const CASE: usize = 12;
const CREATED: Field = Field::new(14, 4);
const ACCESSED: Field = Field::new(18, 2);
const CLUSTER_HIGH: Field = Field::new(20, 2);
const MODIFIED: Field = Field::new(22, 4);
const CLUSTER_LOW: Field = Field::new(26, 2);
const SIZE: Field = Field::new(28, 4);
const YEARS_1980_TO_2107: (i64, i64) = (315_532_800, 4_354_819_198);

/// An entry's bytes.
#[derive(Clone, Copy)]
pub struct Entry(pub [u8; SLOT]);

impl Entry {
    /// One without clusters.
    pub fn new(short: &[u8; 11], attributes: u8, mtime: i64) -> Entry {
        let mut entry = Entry([0; SLOT]);
        entry.set_short(short);
        entry.0[ATTRIBUTES] = attributes;
        entry.set_time(mtime);
        entry
    }

    /// The padded 8.3 name.
    pub fn short(&self) -> [u8; 11] {
        std::array::from_fn(|index| self.0[index])
    }

    /// Changes the 8.3 name, which is then shown in upper case.
    pub fn set_short(&mut self, short: &[u8; 11]) {
        self.0[..ATTRIBUTES].copy_from_slice(short);
        self.0[CASE] = 0;
    }

    /// Takes another entry's 8.3 name, with its case.
    pub fn take_name(&mut self, other: &Entry) {
        self.set_short(&other.short());
        self.0[CASE] = other.0[CASE];
    }

    /// The 8.3 name as it is shown.
    pub fn name(&self) -> String {
        let mut short = self.short();
        // This stands for the byte that would mark the entry as deleted.
        if short[0] == 0x05 {
            short[0] = 0xE5;
        }
        let [stem, extension] = [(0..8, 0x08), (8..11, 0x10)].map(|(part, flag)| {
            let text = latin1(&short[part]);
            if self.0[CASE] & flag == 0 { text } else { text.to_ascii_lowercase() }
        });
        format!("{stem}.{extension}").trim_end_matches('.').to_owned()
    }

    /// All attributes: those above, and hidden, system and read-only.
    pub fn attributes(&self) -> u8 {
        self.0[ATTRIBUTES]
    }

    /// Whether it is a folder's.
    pub fn is_folder(&self) -> bool {
        self.attributes() & FOLDER != 0
    }

    /// Its first cluster, with table entries of this width.
    pub fn cluster(&self, bits: u64) -> u64 {
        CLUSTER_LOW.get(&self.0) | if bits == 32 { CLUSTER_HIGH.get(&self.0) << 16 } else { 0 }
    }

    /// A file's size.
    pub fn size(&self) -> u64 {
        SIZE.get(&self.0)
    }

    /// Says where its data is. A folder has the size 0.
    pub fn set_data(&mut self, cluster: u64, size: u64) {
        CLUSTER_LOW.set(&mut self.0, cluster);
        CLUSTER_HIGH.set(&mut self.0, cluster >> 16);
        SIZE.set(&mut self.0, size);
    }

    /// When it was changed, taken as UTC. Nothing, if that is no date.
    pub fn mtime(&self) -> Option<i64> {
        let time = MODIFIED.get(&self.0) as u16;
        let date = MODIFIED.get(&self.0) >> 16;
        let day = jiff::civil::Date::new(1980 + (date >> 9) as i16, (date >> 5 & 15) as i8, (date & 31) as i8).ok()?;
        let clock =
            jiff::civil::Time::new((time >> 11) as i8, (time >> 5 & 63) as i8, (time & 31) as i8 * 2, 0).ok()?;
        jiff::tz::Offset::UTC.to_timestamp(day.to_datetime(clock)).ok().map(|moment| moment.as_second())
    }

    /// Sets all its times.
    pub fn set_time(&mut self, mtime: i64) {
        let moment = jiff::Timestamp::from_second(mtime.clamp(YEARS_1980_TO_2107.0, YEARS_1980_TO_2107.1));
        let utc = jiff::tz::Offset::UTC.to_datetime(moment.expect("the time was clamped"));
        let date = ((utc.year() - 1980) as u64) << 9 | (utc.month() as u64) << 5 | utc.day() as u64;
        let time = (utc.hour() as u64) << 11 | (utc.minute() as u64) << 5 | (utc.second() as u64 / 2);
        CREATED.set(&mut self.0, date << 16 | time);
        MODIFIED.set(&mut self.0, date << 16 | time);
        ACCESSED.set(&mut self.0, date);
    }
}
