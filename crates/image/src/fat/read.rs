//! Reads a FAT filesystem into a tree whose files point into the image.
//!
//! `read` takes the geometry from the boot sector, and `Reader` follows the folders and the chains of clusters.

use super::{FOLDER, LABEL, LONG_NAME, SLOT, UNITS, bits, checksum};
use crate::content::{Content, Run, Slice, push_run};
use crate::tree::{Kind, Meta, Node, ROOT, Tree};
use crate::volume::{Format, Volume};
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::Filesystem;
use std::collections::HashSet;

/// A little-endian field of `width` bytes.
fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes[at..at + width].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// Whether a partition starts with a FAT boot sector.
pub fn recognises(head: &[u8]) -> bool {
    matches!(head[0], 0xEB | 0xE9)
        && head[510..512] == [0x55, 0xAA]
        && matches!(number(head, 11, 2), 512 | 1024 | 2048 | 4096)
        && head[13].is_power_of_two()
        && matches!(head[16], 1 | 2)
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::failed(format!("the FAT filesystem is damaged: {what}")).help("repair it with `fsck.vfat`")
}

struct Reader<'a> {
    from: &'a Slice,
    table: Vec<u8>,
    bits: u64,
    clusters: u64,
    /// In bytes.
    cluster: u64,
    data: u64,
}

/// Reads every name. File contents stay in `from`.
pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let boot = from.read(0, 512)?;
    // As in Linux, the header says whether it is FAT32: `mkfs.vfat -F 32` also makes them with too few clusters.
    let is_fat32 = number(&boot, 22, 2) == 0;
    let sector = number(&boot, 11, 2);
    let reserved = number(&boot, 14, 2) * sector;
    let table = sector * if is_fat32 { number(&boot, 36, 4) } else { number(&boot, 22, 2) };
    let total = sector * if number(&boot, 19, 2) == 0 { number(&boot, 32, 4) } else { number(&boot, 19, 2) };
    let root = reserved + u64::from(boot[16]) * table;
    let root_len = number(&boot, 17, 2) * SLOT as u64;
    let data = root + root_len.next_multiple_of(sector);
    let cluster = u64::from(boot[13]) * sector;
    let clusters = total.saturating_sub(data) / cluster;
    let bits = if is_fat32 { 32 } else { bits(clusters).min(16) };
    let reader = Reader { from, table: from.read(reserved, table)?, bits, clusters, cluster, data };

    let extension = if is_fat32 { 64 } else { 36 };
    let mut uuid = [0; 16];
    uuid[..4].copy_from_slice(&(number(&boot, extension + 3, 4) as u32).to_be_bytes());
    let filesystem = match bits {
        32 if clusters > 66000 => Filesystem::Fat32,
        16 if clusters > 4200 => Filesystem::Fat16,
        _ => Filesystem::Fat,
    };
    let label = Some(latin1(&boot[extension + 7..][..11])).filter(|label| label != "NO NAME").unwrap_or_default();
    let mut volume =
        Volume { format: Format::Fat(super::Settings::new(filesystem)), label, uuid, tree: Tree::new(true) };
    let root = if is_fat32 { reader.chain(number(&boot, 44, 4), None)?.bytes()? } else { from.read(root, root_len)? };
    reader.walk(root, &mut volume, cancel)?;
    Ok(volume)
}

impl Reader<'_> {
    fn walk(&self, root: Vec<u8>, volume: &mut Volume, cancel: &Cancel) -> Result<()> {
        let mut folders = vec![(ROOT, root)];
        let mut seen = HashSet::new();
        while let Some((folder, entries)) = folders.pop() {
            cancel.check()?;
            let mut long: Vec<&[u8]> = Vec::new();
            for entry in entries.chunks_exact(SLOT).take_while(|entry| entry[0] != 0) {
                if entry[0] != 0xE5 && entry[11] & 0x3F == LONG_NAME {
                    if entry[0] & 0x40 != 0 {
                        long.clear();
                    }
                    long.push(entry);
                    continue;
                }
                let name = name(entry, std::mem::take(&mut long));
                let first = number(entry, 26, 2) | if self.bits == 32 { number(entry, 20, 2) << 16 } else { 0 };
                if matches!(entry[0], 0xE5 | b'.') {
                    continue;
                } else if entry[11] & LABEL != 0 {
                    volume.label = latin1(&entry[..11]);
                } else if entry[11] & FOLDER == 0 {
                    let content = self.chain(first, Some(number(entry, 28, 4))).map_err(|error| error.during(&name))?;
                    volume.tree.add(folder, &name, Node { kind: Kind::File(content), meta: meta(entry, 0o644) })?;
                } else if seen.insert(first) {
                    let id = volume.tree.add(folder, &name, Node::folder(meta(entry, 0o755)))?;
                    folders.push((id, self.chain(first, None)?.bytes()?));
                } else {
                    return Err(damaged(format!("the folder `{name}` has two names")));
                }
            }
        }
        Ok(())
    }

    /// The clusters from `next` on. A folder has no size, and ends with its chain.
    fn chain(&self, mut next: u64, size: Option<u64>) -> Result<Content> {
        let mut runs = Vec::new();
        let mut at = 0;
        let mask = (1 << self.bits.min(28)) - 1;
        // A folder has at most 65,536 entries.
        let max_size = if size.is_some() { self.from.len } else { (SLOT as u64) << 16 };
        let width = self.bits.div_ceil(8) as usize;
        while size.map_or(next < mask - 7, |size| at < size) {
            let byte = (next * self.bits / 8) as usize;
            if !(2..self.clusters + 2).contains(&next) || byte + width > self.table.len() || at > max_size {
                return Err(damaged("a chain of clusters is broken"));
            }
            push_run(&mut runs, Run { at, on_disk: self.data + (next - 2) * self.cluster, len: self.cluster });
            at += self.cluster;
            next = number(&self.table, byte, width) >> (next * self.bits % 8) & mask;
        }
        Content::of_runs(self.from, size.unwrap_or(at), runs, Vec::new()).map_err(damaged)
    }
}

fn latin1(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| char::from(*byte)).collect::<String>().trim_end_matches([' ', '\0']).to_owned()
}

fn name(entry: &[u8], long: Vec<&[u8]>) -> String {
    if !long.is_empty() && long.iter().all(|part| part[13] == checksum(&entry[..11])) {
        let units = long.iter().rev().flat_map(|part| UNITS.map(|at| number(part, at, 2) as u16));
        return String::from_utf16_lossy(&units.take_while(|unit| *unit != 0).collect::<Vec<_>>());
    }
    // Two flags say that the stem or the extension is in lower case.
    let [stem, extension] = [(0..8, 0x08), (8..11, 0x10)].map(|(part, flag)| {
        let text = latin1(&entry[part]);
        if entry[12] & flag == 0 { text } else { text.to_ascii_lowercase() }
    });
    format!("{stem}.{extension}").trim_end_matches('.').to_owned()
}

fn meta(entry: &[u8], mode: u16) -> Meta {
    let time = number(entry, 22, 2);
    let date = number(entry, 24, 2);
    let day = jiff::civil::Date::new(1980 + (date >> 9) as i16, (date >> 5 & 15) as i8, (date & 31) as i8);
    let clock = jiff::civil::Time::new((time >> 11) as i8, (time >> 5 & 63) as i8, (time & 31) as i8 * 2, 0);
    let moment = day.and_then(|day| jiff::tz::Offset::UTC.to_timestamp(day.to_datetime(clock?)));
    let plain = Meta::new(mode);
    Meta { mtime: moment.map_or(plain.mtime, |moment| moment.as_second()), ..plain }
}
