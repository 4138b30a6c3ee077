//! Short and long names. Boot ROMs read only short ones, so a name that fits 8.3 always keeps its own spelling there.

use super::{LONG_NAME, SLOT, UNITS, checksum};
use std::collections::{HashMap, HashSet};

pub struct Name {
    pub short: [u8; 11],
    /// The entries that come before the short one.
    pub long: Vec<u8>,
}

/// Why FAT cannot store a name, if it cannot.
pub fn flaw(name: &str) -> Option<String> {
    if let Some(c) = name.chars().find(|c| *c < ' ' || r#""*/:<>?\|"#.contains(*c)) {
        Some(format!("a name cannot contain {c:?}"))
    } else if name.ends_with(['.', ' ']) {
        Some("a name cannot end with a dot or a space".to_owned())
    } else {
        (name.encode_utf16().count() > 255).then(|| "a name has at most 255 characters".to_owned())
    }
}

/// The entries for the names of one folder, which differ in more than case.
pub fn of_folder(names: &[&str]) -> Vec<Name> {
    let mut taken: HashSet<[u8; 11]> = names.iter().filter_map(|name| fitting(name)).collect();
    let mut counters: HashMap<[u8; 11], u32> = HashMap::new();
    let mut numbered = |name: &str| {
        let (stem, extension) = parts(name.trim_start_matches('.'));
        let (stem, extension) = (simplified(stem), simplified(extension));
        let counter = counters.entry(padded(&stem[..stem.len().min(6)], &extension)).or_default();
        loop {
            *counter += 1;
            let tail = format!("~{counter}");
            let short = padded(&format!("{}{tail}", &stem[..stem.len().min(8 - tail.len())]), &extension);
            if taken.insert(short) {
                return short;
            }
        }
    };
    let entry = |name: &&str| match fitting(name) {
        Some(short) if !name.contains(|c: char| c.is_ascii_lowercase()) => Name { short, long: Vec::new() },
        fitting => {
            let short = fitting.unwrap_or_else(|| numbered(name));
            Name { short, long: long_entries(name, checksum(&short)) }
        }
    };
    names.iter().map(entry).collect()
}

fn parts(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or((name, ""))
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "!#$%&'()-@^_`{}~".contains(c)
}

fn fitting(name: &str) -> Option<[u8; 11]> {
    let (stem, extension) = parts(name);
    let fits = (1..=8).contains(&stem.len()) && extension.len() <= 3;
    (fits && stem.chars().chain(extension.chars()).all(is_plain)).then(|| padded(stem, extension))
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
    let count = units.len().div_ceil(UNITS.len());
    let entry = |(index, units): (usize, &[u16])| {
        let mut entry = [0; SLOT];
        entry[0] = (index + 1) as u8 | if index + 1 == count { 0x40 } else { 0 };
        (entry[11], entry[13]) = (LONG_NAME, checksum);
        for (at, unit) in UNITS.iter().zip(units.iter().copied().chain([0]).chain(std::iter::repeat(0xFFFF))) {
            entry[*at..at + 2].copy_from_slice(&unit.to_le_bytes());
        }
        entry
    };
    units.chunks(UNITS.len()).enumerate().rev().flat_map(entry).collect()
}
