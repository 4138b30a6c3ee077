//! POSIX ACLs as tar archives carry them, and as ext4 stores them.
//!
//! An archive has an ACL either as the bytes of an extended attribute or as text. GNU tar's text names users and groups
//! without their ids, so those are looked up in `Names`.

use super::tree::Meta;
use boardrig_core::{Error, Result};
use std::collections::BTreeMap;

/// The attribute with a file's own ACL.
pub const ACCESS: &str = "system.posix_acl_access";
/// The attribute with the ACL that a folder passes on.
pub const DEFAULT: &str = "system.posix_acl_default";

const OWNER: u8 = 0x01;
const USER: u8 = 0x02;
const OWNING_GROUP: u8 = 0x04;
const GROUP: u8 = 0x08;
const MASK: u8 = 0x10;
const OTHER: u8 = 0x20;

/// The ids of the users and groups that an archive knows by name.
#[derive(Default)]
pub struct Names {
    pub users: BTreeMap<String, u32>,
    pub groups: BTreeMap<String, u32>,
}

/// The names and ids in the text of /etc/passwd or /etc/group.
pub fn accounts(text: &str) -> impl Iterator<Item = (String, u32)> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok()?))
    })
}

/// System calls pass an ACL as version 2, with an id in every entry. ext4 stores version 1, with ids only for named
/// users and groups.
pub fn on_disk(value: &[u8]) -> Option<Vec<u8>> {
    let (entries, []) = value.strip_prefix(&[2, 0, 0, 0])?.as_chunks::<8>() else { return None };
    let entries = entries.iter().flat_map(|entry| &entry[..if matches!(entry[0], USER | GROUP) { 8 } else { 4 }]);
    Some([1, 0, 0, 0].iter().chain(entries).copied().collect())
}

/// The reverse of `on_disk`.
pub fn for_system_calls(stored: &[u8]) -> Option<Vec<u8>> {
    let mut rest = stored.strip_prefix(&[1, 0, 0, 0])?;
    let mut value = vec![2, 0, 0, 0];
    while let Some(tag) = rest.first() {
        let (entry, after) = rest.split_at_checked(if matches!(*tag, USER | GROUP) { 8 } else { 4 })?;
        value.extend(entry.iter().chain(&[0xFF; 4]).take(8));
        rest = after;
    }
    Some(value)
}

/// Whether an extended attribute is an ACL.
pub fn is_acl(attribute: &str) -> bool {
    matches!(attribute, ACCESS | DEFAULT)
}

/// Sets `attribute` from an ACL's text, as `setfacl` would.
pub fn set_from_text(meta: &mut Meta, attribute: &str, text: &str, names: &Names) -> Result<()> {
    let mut entries = BTreeMap::new();
    for line in text.lines().map(|line| line.split('#').next().unwrap_or_default()) {
        for written in line.split(',').map(str::trim).filter(|written| !written.is_empty()) {
            let (who, permissions) = entry(written, names)?;
            entries.insert(who, permissions);
        }
    }
    if entries.is_empty() {
        return Ok(());
    }
    let mask = entries.get(&(MASK, 0)).copied();
    let has_basics = [OWNER, OWNING_GROUP, OTHER].iter().all(|tag| entries.contains_key(&(*tag, 0)));
    if !has_basics || mask.is_none() && entries.len() > 3 {
        return Err(Error::failed("its ACL lacks an entry for the owner, the group, the others or the mask"));
    }
    if attribute == ACCESS {
        // Without a mask, the mode says it all. With one, the mode's group bits are the mask.
        let Some(mask) = mask else { return Ok(()) };
        meta.mode = meta.mode & !0o070 | u16::from(mask) << 3;
    }
    let mut value = vec![1, 0, 0, 0];
    for ((tag, id), permissions) in entries {
        value.extend([tag, 0, permissions, 0]);
        if matches!(tag, USER | GROUP) {
            value.extend(id.to_le_bytes());
        }
    }
    meta.xattrs.insert(attribute.to_owned(), value);
    Ok(())
}

/// Reads `TAG:NAME:rwx`, to which star and bsdtar add `:ID`. Returns the tag with the id, and the permissions.
fn entry(written: &str, names: &Names) -> Result<((u8, u32), u8)> {
    let damaged = || Error::failed(format!("`{}` is not an entry of an ACL", written.escape_debug()));
    let fields: Vec<&str> = written.trim_start_matches("default:").split(':').collect();
    let (tag, name, letters, stated_id) = match fields[..] {
        [tag @ ("mask" | "other"), letters] => (tag, "", letters, None),
        [tag, name, letters] => (tag, name, letters, None),
        [tag, name, letters, id] => (tag, name, letters, Some(id)),
        _ => return Err(damaged()),
    };
    let who = match (tag, name) {
        ("user", "") => (OWNER, 0),
        ("group", "") => (OWNING_GROUP, 0),
        ("mask", "") => (MASK, 0),
        ("other", "") => (OTHER, 0),
        ("user", _) => (USER, id(tag, stated_id.unwrap_or(name), &names.users)?),
        ("group", _) => (GROUP, id(tag, stated_id.unwrap_or(name), &names.groups)?),
        _ => return Err(damaged()),
    };
    let mut permissions = 0;
    for letter in letters.chars().filter(|letter| *letter != '-') {
        permissions |= 1 << "xwr".find(letter).ok_or_else(damaged)?;
    }
    Ok((who, permissions))
}

fn id(tag: &str, name: &str, known: &BTreeMap<String, u32>) -> Result<u32> {
    let id = if name == "root" { Some(0) } else { name.parse().ok().or(known.get(name).copied()) };
    id.ok_or_else(|| {
        Error::failed(format!("its ACL names the {tag} `{name}`, whose id the archive does not have"))
            .help("archive it with `tar --xattrs --xattrs-include='*'`, which stores ids")
    })
}
