//! Extended attributes, which lie in the rest of an inode and in one block that several inodes may share.

use crate::field::Field;
use mkext4::csum;
use mkext4::spec::XATTR_MAGIC;
use std::collections::BTreeMap;

/// What a name starts with, by the number that stands for it. Longer prefixes come first.
const PREFIXES: [(u8, &str); 7] = [
    (2, "system.posix_acl_access"),
    (3, "system.posix_acl_default"),
    (1, "user."),
    (4, "trusted."),
    (6, "security."),
    (7, "system."),
    (0, ""),
];
const MAGIC: [u8; 4] = XATTR_MAGIC.to_le_bytes();
const BLOCK_HEADER: usize = 32;
/// How many inodes share a block.
pub const REFERENCES: Field = Field::new(4, 4);
const BLOCK_COUNT: Field = Field::new(8, 4);
const BLOCK_HASH: Field = Field::new(12, 4);
/// Where a block has its checksum.
pub const CHECKSUM: Field = Field::new(16, 4);

const ENTRY: usize = 16;
const VALUE_OFFSET: Field = Field::new(2, 2);
const VALUE_INODE: Field = Field::new(4, 4);
const VALUE_SIZE: Field = Field::new(8, 4);
const HASH: Field = Field::new(12, 4);
/// The zeros after the last entry.
const END: usize = 4;

/// An attribute's value as it was found.
pub enum Value {
    Here(Vec<u8>),
    /// With `ea_inode`, a large one is the content of an inode.
    InInode(u32),
}

/// The attributes in what an inode has left after its fields. Nothing, if they are damaged.
pub fn parse_inode(rest: &[u8]) -> Option<Vec<(String, Value)>> {
    match rest.strip_prefix(&MAGIC) {
        Some(area) if !area.is_empty() => parse(area, 0),
        _ => Some(Vec::new()),
    }
}

/// The attributes in a block. Nothing, if they are damaged.
pub fn parse_block(block: &[u8]) -> Option<Vec<(String, Value)>> {
    if block.starts_with(&MAGIC) { parse(block, BLOCK_HEADER) } else { None }
}

fn parse(area: &[u8], mut at: usize) -> Option<Vec<(String, Value)>> {
    let mut found = Vec::new();
    let mut value_bytes = 0;
    while area.get(at..at + END)? != [0; END] {
        let entry = area.get(at..at + ENTRY)?;
        let suffix = area.get(at + ENTRY..at + ENTRY + usize::from(entry[0]))?;
        let (_, prefix) = PREFIXES.iter().find(|(index, _)| *index == entry[1])?;
        let size = VALUE_SIZE.get(entry) as usize;
        let value = match VALUE_INODE.get(entry) {
            0 if size == 0 => Value::Here(Vec::new()),
            0 if value_bytes + size > area.len() => return None,
            0 => {
                value_bytes += size;
                Value::Here(area.get(VALUE_OFFSET.get(entry) as usize..)?.get(..size)?.to_vec())
            }
            number => Value::InInode(number as u32),
        };
        found.push((format!("{prefix}{}", str::from_utf8(suffix).ok()?), value));
        at += (ENTRY + suffix.len()).next_multiple_of(4);
    }
    Some(found)
}

/// One inode's attributes as they are stored. Either part may be empty.
#[derive(Default)]
pub struct Encoded {
    pub in_inode: Vec<u8>,
    /// Without its references and checksum.
    pub block: Vec<u8>,
}

struct Attribute<'a> {
    prefix: u8,
    suffix: &'a [u8],
    value: &'a [u8],
}

impl Attribute<'_> {
    fn size(&self) -> usize {
        (ENTRY + self.suffix.len()).next_multiple_of(4) + self.value.len().next_multiple_of(4)
    }

    fn hash(&self) -> u32 {
        csum::xattr_entry_hash(self.suffix, self.value)
    }
}

/// Puts as many as fit into the `inode_room` bytes that an inode has left. Nothing, if a block cannot hold the others.
pub fn encode(xattrs: &BTreeMap<String, Vec<u8>>, inode_room: usize, block_size: usize) -> Option<Encoded> {
    let mut attributes = Vec::new();
    for (name, value) in xattrs {
        let (prefix, suffix) = PREFIXES.iter().find_map(|(index, start)| Some((*index, name.strip_prefix(start)?)))?;
        if suffix.len() > 255 || name.is_empty() {
            return None;
        }
        attributes.push(Attribute { prefix, suffix: suffix.as_bytes(), value });
    }
    attributes.sort_by_key(|attribute| std::cmp::Reverse(attribute.size()));
    let mut left = inode_room.saturating_sub(MAGIC.len() + END);
    let mut inside = Vec::new();
    let mut outside = Vec::new();
    for attribute in attributes {
        if attribute.size() <= left {
            left -= attribute.size();
            inside.push(attribute);
        } else {
            outside.push(attribute);
        }
    }

    let mut encoded = Encoded::default();
    if !inside.is_empty() {
        encoded.in_inode = [&MAGIC[..], &area(&mut inside, 0, inode_room - MAGIC.len())].concat();
    }
    if BLOCK_HEADER + outside.iter().map(Attribute::size).sum::<usize>() + END > block_size {
        return None;
    } else if !outside.is_empty() {
        encoded.block = area(&mut outside, BLOCK_HEADER, block_size);
        encoded.block[..MAGIC.len()].copy_from_slice(&MAGIC);
        BLOCK_COUNT.set(&mut encoded.block, 1);
        BLOCK_HASH.set(&mut encoded.block, csum::xattr_block_hash(outside.iter().map(Attribute::hash)).into());
    }
    Some(encoded)
}

/// Entries from `at` on, in the order in which Linux searches them, and their values from the end down.
fn area(attributes: &mut [Attribute], mut at: usize, size: usize) -> Vec<u8> {
    attributes.sort_by_key(|attribute| (attribute.prefix, attribute.suffix.len(), attribute.suffix));
    let mut area = vec![0; size];
    let mut value_at = size;
    for attribute in attributes {
        let Attribute { prefix, suffix, value } = *attribute;
        value_at -= value.len().next_multiple_of(4);
        area[value_at..][..value.len()].copy_from_slice(value);
        let entry = &mut area[at..];
        entry[..2].copy_from_slice(&[suffix.len() as u8, prefix]);
        VALUE_OFFSET.set(entry, if value.is_empty() { 0 } else { value_at as u64 });
        VALUE_SIZE.set(entry, value.len() as u64);
        HASH.set(entry, attribute.hash().into());
        entry[ENTRY..][..suffix.len()].copy_from_slice(suffix);
        at += (ENTRY + suffix.len()).next_multiple_of(4);
    }
    area
}
