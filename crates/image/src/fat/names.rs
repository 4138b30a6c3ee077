//! Short and long names. Boot ROMs read only short ones, so a name that fits 8.3 always keeps its own spelling there.

use super::{Kept, LONG_NAME, SLOT, UNITS, checksum};
use std::collections::{HashMap, HashSet};

/// A name as a folder stores it.
pub struct Name {
    pub short: [u8; 11],
    /// The entries that come before the short one.
    pub long: Vec<u8>,
}

/// Why FAT cannot store a name, if it cannot.
pub fn why_invalid(name: &str) -> Option<String> {
    if let Some(c) = name.chars().find(|c| *c < ' ' || r#""*/:<>?\|"#.contains(*c)) {
        Some(format!("a name cannot contain {c:?}"))
    } else if name.ends_with(['.', ' ']) {
        Some("a name cannot end with a dot or a space".to_owned())
    } else if name.encode_utf16().count() > 255 {
        Some("a name has at most 255 characters".to_owned())
    } else {
        None
    }
}

/// Whether a base's short name is one that some system could have written. Its code page is unknown.
pub fn is_valid_short(short: &[u8; 11]) -> bool {
    // At the start, 0x05 stands for the byte that would mark the entry as deleted.
    let rest = short.strip_prefix(&[0x05]).unwrap_or(short);
    short[0] != b' ' && !rest.iter().any(|byte| byte.is_ascii_control() || br#""*./:<>?\|"#.contains(byte))
}

/// The entries for the names of one folder, which differ in more than case. A base's name keeps its short one.
pub fn of_folder(names: &[(&str, Option<&Kept>)]) -> Vec<Name> {
    let kept_shorts: HashSet<[u8; 11]> = names.iter().filter_map(|(_, kept)| Some((*kept)?.entry.short())).collect();
    let mut taken = kept_shorts.clone();
    taken.extend(names.iter().filter_map(|(name, _)| exact_short(name)));
    let mut counters = HashMap::new();
    let mut entries = Vec::new();
    for (name, kept) in names {
        let exact = exact_short(name);
        let short = match (kept, exact) {
            (Some(kept), _) => kept.entry.short(),
            (None, Some(exact)) if !kept_shorts.contains(&exact) => exact,
            (None, _) => numbered_short(name, &mut taken, &mut counters),
        };
        let needs_long = match kept {
            Some(kept) if kept.name == *name => kept.has_long_name,
            _ => exact != Some(short) || name.contains(|c: char| c.is_ascii_lowercase()),
        };
        entries.push(Name { short, long: if needs_long { long_entries(name, checksum(&short)) } else { Vec::new() } });
    }
    entries
}

/// A free short name such as `LONGNA~1.TXT`. `counters` has the last number used for each stem.
fn numbered_short(name: &str, taken: &mut HashSet<[u8; 11]>, counters: &mut HashMap<[u8; 11], u32>) -> [u8; 11] {
    let [stem, extension] = parts(name.trim_start_matches('.')).map(simplified);
    let counter = counters.entry(padded(&stem[..stem.len().min(6)], &extension)).or_default();
    loop {
        *counter += 1;
        let tail = format!("~{counter}");
        let short = padded(&format!("{}{tail}", &stem[..stem.len().min(8 - tail.len())]), &extension);
        if taken.insert(short) {
            return short;
        }
    }
}

/// The stem and the extension.
fn parts(name: &str) -> [&str; 2] {
    name.rsplit_once('.').unwrap_or((name, "")).into()
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "!#$%&'()-@^_`{}~".contains(c)
}

/// The short name of a name that fits 8.3 as it is.
fn exact_short(name: &str) -> Option<[u8; 11]> {
    let [stem, extension] = parts(name);
    let fits = (1..=8).contains(&stem.len()) && extension.len() <= 3;
    if fits && stem.chars().chain(extension.chars()).all(is_plain) { Some(padded(stem, extension)) } else { None }
}

fn simplified(part: &str) -> String {
    part.chars().filter(|c| !" .".contains(*c)).map(|c| if is_plain(c) { c } else { '_' }).collect()
}

fn padded(stem: &str, extension: &str) -> [u8; 11] {
    let text = format!("{stem:<8.8}{extension:<3.3}").to_ascii_uppercase();
    text.as_bytes().try_into().expect("both parts are ASCII")
}

fn long_entries(name: &str, checksum: u8) -> Vec<u8> {
    let units: Vec<u16> = name.encode_utf16().collect();
    let mut entries = Vec::new();
    for (index, units) in units.chunks(UNITS.len()).enumerate().rev() {
        let mut entry = [0; SLOT];
        // The last part of the name is stored first, and is marked.
        entry[0] = (index + 1) as u8 | if entries.is_empty() { 0x40 } else { 0 };
        entry[11] = LONG_NAME;
        entry[13] = checksum;
        for (at, unit) in UNITS.iter().zip(units.iter().copied().chain([0]).chain(std::iter::repeat(0xFFFF))) {
            entry[*at..at + 2].copy_from_slice(&unit.to_le_bytes());
        }
        entries.extend(entry);
    }
    entries
}
