//! The xattrs behind an inode: a header, the numbers of those that it shares with others, and then its own.

use super::read::Metadata;
use crate::acl;
use crate::read_only::fields::{Fields, Record};
use crate::read_only::inodes::{damaged, unsupported, utf8};
use boardrig_core::{Error, Result};
use std::collections::BTreeMap;

const HEADER: usize = 12;
/// An entry has the number of its name's prefix, counted from 1.
const PREFIXES: [&str; 6] =
    ["user.", "system.posix_acl_access", "system.posix_acl_default", "trusted.", "lustre.", "security."];

/// The bytes that the xattrs take, from the count in the inode.
pub fn len(count: u64) -> u64 {
    if count == 0 { 0 } else { HEADER as u64 + (count - 1) * 4 }
}

/// The count for the inode, from the bytes that the xattrs take.
pub fn count(encoded: &[u8]) -> u64 {
    if encoded.is_empty() { 0 } else { (encoded.len() - HEADER) as u64 / 4 + 1 }
}

/// Reads an inode's xattrs. The numbers of shared ones count from the offset `shared`.
pub fn decode(raw: &[u8], shared: u64, metadata: &mut Metadata) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut xattrs = BTreeMap::new();
    if raw.is_empty() {
        return Ok(xattrs);
    }
    let (numbers, mut own) = raw[HEADER..].split_at_checked(usize::from(raw[4]) * 4).ok_or_else(cut_short)?;
    for number in numbers.chunks(4) {
        let at = shared + number.u32(0) * 4;
        let len = entry_len(&metadata.read(at, 4)?);
        insert(&metadata.read(at, len as u64)?, &mut xattrs)?;
    }
    while !own.is_empty() {
        let len = entry_len(own);
        insert(own.get(..len).ok_or_else(cut_short)?, &mut xattrs)?;
        own = &own[len.next_multiple_of(4)..];
    }
    Ok(xattrs)
}

fn cut_short() -> Error {
    damaged("an xattr is cut short")
}

fn entry_len(entry: &[u8]) -> usize {
    4 + usize::from(entry[0]) + entry.u16(2) as usize
}

fn insert(entry: &[u8], xattrs: &mut BTreeMap<String, Vec<u8>>) -> Result<()> {
    let prefix = PREFIXES.get(usize::from(entry[1]).wrapping_sub(1));
    let prefix = prefix.ok_or_else(|| unsupported("erofs", format!("an xattr of type {}", entry[1])))?;
    let (name, value) = entry[4..].split_at(entry[0].into());
    let value =
        if acl::is_acl(prefix) { acl::on_disk(value).ok_or_else(|| damaged("an ACL"))? } else { value.to_vec() };
    xattrs.insert(format!("{prefix}{}", utf8(name)?), value);
    Ok(())
}

/// An inode's xattrs, none of them shared.
pub fn encode(xattrs: &BTreeMap<String, Vec<u8>>) -> Result<Vec<u8>> {
    let mut raw = vec![0; if xattrs.is_empty() { 0 } else { HEADER }];
    for (name, value) in xattrs {
        let unfit = || Error::failed(format!("erofs cannot store its xattr {name}")).help("take that off");
        let split = (1..).zip(PREFIXES).find_map(|(number, prefix)| Some((number, name.strip_prefix(prefix)?)));
        let (number, rest) = split.ok_or_else(unfit)?;
        let value = if acl::is_acl(name) { acl::for_system_calls(value).ok_or_else(unfit)? } else { value.clone() };
        raw.put_u8(rest.len() as u64).put_u8(number).put_u16(value.len() as u64);
        raw.put(rest.as_bytes()).put(&value).align(4);
        if rest.len() > 0xFF || value.len() > 0xFFFF || count(&raw) > 0xFFFF {
            return Err(unfit());
        }
    }
    Ok(raw)
}
