//! Reads a FAT filesystem into a tree whose files point into the image.

use super::{FOLDER, LABEL, LONG_NAME, SLOT, UNITS, bits, checksum};
use crate::content::{Content, Run, Slice, push_run};
use crate::tree::{Kind, Meta, Node, ROOT, Tree};
use crate::volume::Volume;
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::Filesystem;
use std::collections::HashSet;

fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes[at..at + width].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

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

pub fn read(from: &Slice, cancel: &Cancel) -> Result<Volume> {
    let boot = from.read(0, 512)?;
    let either = |short, long| Some(number(&boot, short, 2)).filter(|n| *n > 0).unwrap_or(number(&boot, long, 4));
    let (sector, wide) = (number(&boot, 11, 2), number(&boot, 22, 2) == 0);
    let (reserved, table) = (number(&boot, 14, 2) * sector, either(22, 36) * sector);
    let (root, root_len) = (reserved + u64::from(boot[16]) * table, number(&boot, 17, 2) * SLOT as u64);
    let (data, cluster) = (root + root_len.next_multiple_of(sector), u64::from(boot[13]) * sector);
    let clusters = (either(19, 32) * sector).saturating_sub(data) / cluster;
    // As in Linux, the header says whether it is FAT32: `mkfs.vfat -F 32` also makes them with too few clusters.
    let bits = if wide { 32 } else { bits(clusters).min(16) };
    let reader = Reader { from, table: from.read(reserved, table)?, bits, clusters, cluster, data };

    let extension = if wide { 64 } else { 36 };
    let mut uuid = [0; 16];
    uuid[..4].copy_from_slice(&(number(&boot, extension + 3, 4) as u32).to_be_bytes());
    let filesystem = match bits {
        32 if clusters > 66000 => Filesystem::Fat32,
        16 if clusters > 4200 => Filesystem::Fat16,
        _ => Filesystem::Fat,
    };
    let label = Some(latin1(&boot[extension + 7..][..11])).filter(|label| label != "NO NAME").unwrap_or_default();
    let mut volume = Volume { filesystem, label, uuid, tree: Tree::new(true) };
    let root = if wide { reader.chain(number(&boot, 44, 4), None)?.bytes()? } else { from.read(root, root_len)? };
    reader.walk(root, &mut volume, cancel)?;
    Ok(volume)
}

impl Reader<'_> {
    fn walk(&self, root: Vec<u8>, volume: &mut Volume, cancel: &Cancel) -> Result<()> {
        let (mut folders, mut seen) = (vec![(ROOT, root)], HashSet::new());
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
        let (mut runs, mut at) = (Vec::new(), 0);
        let mask = (1 << self.bits.min(28)) - 1;
        // A folder has at most 65,536 entries.
        let most = if size.is_some() { self.from.len } else { (SLOT as u64) << 16 };
        while size.map_or(next < mask - 7, |size| at < size) {
            let (byte, width) = ((next * self.bits / 8) as usize, self.bits.div_ceil(8) as usize);
            if !(2..self.clusters + 2).contains(&next) || byte + width > self.table.len() || at > most {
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
    let part = |bytes, flag: u8| if entry[12] & flag != 0 { latin1(bytes).to_ascii_lowercase() } else { latin1(bytes) };
    format!("{}.{}", part(&entry[..8], 0x08), part(&entry[8..11], 0x10)).trim_end_matches('.').to_owned()
}

fn meta(entry: &[u8], mode: u16) -> Meta {
    let (time, date) = (number(entry, 22, 2), number(entry, 24, 2));
    let (year, month, day) = (1980 + (date >> 9) as i16, (date >> 5 & 15) as i8, (date & 31) as i8);
    let (hour, minute, second) = ((time >> 11) as i8, (time >> 5 & 63) as i8, (time & 31) as i8 * 2);
    let moment = jiff::civil::DateTime::new(year, month, day, hour, minute, second, 0)
        .and_then(|civil| jiff::tz::Offset::UTC.to_timestamp(civil));
    let plain = Meta::new(mode);
    Meta { mtime: moment.map_or(plain.mtime, |moment| moment.as_second()), ..plain }
}
