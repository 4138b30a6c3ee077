//! Finds an image that is cut short, by comparing its size with what its own first bytes describe.
//!
//! This works on a stream, which has only its head at hand. A missing backup GPT is no fault: vendors often trim it.

use super::number;
use boardrig_core::{Error, Result};
use boardrig_recipe::{SECTOR, exact_size};

/// The MBR type that says that a GPT follows.
const PROTECTIVE: u8 = 0xEE;
const MAX_HEAD: u64 = 64 << 20;

/// Fails if the partition table, or a bare filesystem, in `head` reaches past `size`.
pub fn check(head: &[u8], size: u64, name: &str) -> Result<()> {
    let (what, end) = match gpt_end(head).max(mbr_end(head)) {
        Some(end) => ("partition table", end),
        None => ("filesystem", ext4_end(head).unwrap_or(0)),
    };
    if end <= size {
        return Ok(());
    }
    let message = format!("{name} is cut short: it has {}, and its {what} needs {}", exact_size(size), exact_size(end));
    Err(Error::failed(message)
        .help(format!("download or copy it again; if it was trimmed on purpose, pad it with `truncate -s {end}`")))
}

fn mbr_end(head: &[u8]) -> Option<u64> {
    let entries = head.get(446..512)?.strip_suffix(&[0x55, 0xAA])?.chunks_exact(16);
    // A FAT boot sector ends in the same mark, but has code or text here.
    if entries.clone().any(|entry| entry[0] & 0x7F != 0) {
        return None;
    }
    let used = entries.filter(|entry| ![0, PROTECTIVE].contains(&entry[4]) && number(entry, 12, 4) > 0);
    used.map(|entry| (number(entry, 8, 4) + number(entry, 12, 4)) * SECTOR).max()
}

/// How many bytes `check` needs, given the first few sectors. Vendors move a GPT's entries behind their loaders.
pub fn head_len(start: &[u8]) -> u64 {
    let Some(sector) = gpt_sector(start) else { return 0 };
    let header = &start[sector..];
    let entries = number(header, 72, 8).saturating_mul(sector as u64);
    entries.saturating_add(number(header, 80, 4) * number(header, 84, 4)).min(MAX_HEAD)
}

/// The size of a sector, if there is a GPT. Its header is in the second.
fn gpt_sector(head: &[u8]) -> Option<usize> {
    // Without this, the GPT is a leftover from before an MBR was written.
    if !head.get(446..510)?.chunks_exact(16).any(|entry| entry[4] == PROTECTIVE) {
        return None;
    }
    [512, 4096].into_iter().find(|at| head.get(*at..at + 8) == Some(b"EFI PART"))
}

fn gpt_end(head: &[u8]) -> Option<u64> {
    let sector = gpt_sector(head)?;
    let header = &head[sector..];
    let start = usize::try_from(number(header, 72, 8)).ok()?.checked_mul(sector)?;
    let Some(entries) = head.get(start..).filter(|entries| entries.len() >= 128) else {
        return u64::try_from(start).ok();
    };
    let entries = entries.chunks_exact(number(header, 84, 4).max(128) as usize).take(number(header, 80, 4) as usize);
    let used = entries.filter(|entry| entry[..16] != [0; 16]);
    used.map(|entry| number(entry, 40, 8).saturating_add(1).saturating_mul(sector as u64)).max()
}

/// The size of the ext2, ext3 or ext4 filesystem that starts with these bytes.
fn ext4_end(head: &[u8]) -> Option<u64> {
    let superblock = head.get(1024..2048)?;
    let block_shift = number(superblock, 24, 4);
    let is_ext4 = number(superblock, 56, 2) == 0xEF53 && block_shift <= 6;
    is_ext4.then(|| number(superblock, 4, 4) << (10 + block_shift))
}
