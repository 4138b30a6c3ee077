//! What differs between the circumstances of two results, in words.

use crate::{Accepted, Setup};
use boardrig_core::text;
use std::collections::{BTreeMap, BTreeSet};

/// Smaller differences of peak temperature happen on any night.
const DEGREES: f64 = 5.0;

/// Pins and facts, such as `toolchain openexplorer 1.2.8 → 1.2.9`: what has a version first, and bare digests last.
pub fn setups(old: &Setup, new: &Setup) -> Vec<String> {
    let (named, digests) = setup_changes(old, new);
    [named, digests].concat()
}

/// The changes that read as versions, and those that are only digests.
fn setup_changes(old: &Setup, new: &Setup) -> (Vec<String>, Vec<String>) {
    let (mut digests, named): (Vec<_>, Vec<_>) = changed(&old.pins, &new.pins)
        .partition(|(_, from, to)| from.starts_with("sha256:") || to.starts_with("sha256:"));
    // What a build gave changes because something else did. One folder of scripts may be the input of many.
    let is_product = |id: &str| !id.contains("input ") && (id.starts_with("step/") || id.contains('['));
    digests.sort_by_key(|(id, ..)| (is_product(id), id.len()));
    let mut seen = BTreeSet::new();
    digests.retain(|(_, from, to)| seen.insert((*from, *to)));
    let pin = |(id, from, to): (&str, &str, &str)| {
        let colon = if from.contains(", ") { ":" } else { "" };
        format!("{}{colon} {}", id.replacen('/', " ", 1), transition(from, to))
    };
    let facts = changed(&old.facts, &new.facts).map(|(name, from, to)| {
        let name = name.strip_prefix("probe.").unwrap_or(name).replacen("setting.", "setting ", 1);
        format!("{name} {}", transition(from, to))
    });
    (named.into_iter().map(pin).chain(facts).collect(), digests.into_iter().map(pin).collect())
}

/// At most this many of the causes, the last of which counts any that are left out.
pub fn first(causes: &[String], most: usize) -> Vec<String> {
    match causes.len() > most {
        true => [&causes[..most - 1], &[format!("{} more changes", causes.len() + 1 - most)]].concat(),
        false => causes.to_vec(),
    }
}

/// All that differs between two results, each with its board.
pub fn results((old_board, old): (&str, &Accepted), (new_board, new): (&str, &Accepted)) -> Vec<String> {
    let mut found = Vec::from_iter((old_board != new_board).then(|| format!("board {old_board} → {new_board}")));
    let (named, digests) = setup_changes(&old.setup, &new.setup);
    found.extend(named);
    for (name, figure) in &new.metrics {
        let Some(earlier) = old.metrics.get(name) else { continue };
        // Counts that describe the converted model, such as `subgraphs`, explain a change more often than they are one.
        let is_count =
            figure.scored_on.is_some_and(|n| n <= 1) && figure.unit.as_deref().is_none_or(|unit| unit == "B");
        let (from, to) = (earlier.value(), figure.value());
        if is_count && from != to && from.fract() == 0.0 && to.fract() == 0.0 {
            found.push(format!("{name} {from} → {to}"));
        }
    }
    found.extend(digests);
    if let Some((from, to)) = old.temperature.zip(new.temperature).filter(|(from, to)| (to - from).abs() >= DEGREES) {
        found.push(format!("peak temperature {} °C → {} °C", text::number(from.round()), text::number(to.round())));
    }
    found
}

type Texts = BTreeMap<String, String>;

/// Each key whose value differs, with both values.
fn changed<'a>(old: &'a Texts, new: &'a Texts) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let value = |side: &'a Texts, key: &str| side.get(key).map_or("none", String::as_str);
    keys.into_iter()
        .filter(|key| old.get(*key) != new.get(*key))
        .map(move |key| (key.as_str(), value(old, key), value(new, key)))
}

/// `1.2.8 → 1.2.9`. Of a list such as `numpy 2.4, ncnn 1.0 (DIGEST)`, only the items that differ are given.
fn transition(from: &str, to: &str) -> String {
    let items = |list: &str| {
        let items = list.rsplit_once(" (").filter(|_| list.ends_with(')')).map_or(list, |(items, _)| items);
        Vec::from_iter(items.split(", ").map(str::to_owned))
    };
    let only = |own: &[String], other: &[String]| text::list(own.iter().filter(|item| !other.contains(item)));
    let (old, new) = (items(from), items(to));
    let briefs = [(only(&old, &new), only(&new, &old)), (from.to_owned(), to.to_owned())];
    let briefs = briefs.into_iter().skip(usize::from(old.len() < 2)).map(|(from, to)| (abridged(&from), abridged(&to)));
    let telling = briefs.into_iter().find(|(from, to)| from != to && !from.is_empty() && !to.is_empty());
    telling.map_or(format!("{from} → {to}"), |(from, to)| format!("{from} → {to}"))
}

/// The text with each digest cut to twelve digits.
pub fn abridged(value: &str) -> String {
    let words = value.as_bytes().chunk_by(|a, b| a.is_ascii_hexdigit() == b.is_ascii_hexdigit());
    let cut = words.flat_map(|word| if word.len() >= 32 && word[0].is_ascii_hexdigit() { &word[..12] } else { word });
    String::from_utf8_lossy(&cut.copied().collect::<Vec<u8>>()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_come_first_and_products_last() {
        let setup = |version: &str, digit: &str| {
            let digest = |last: char| format!("sha256:{}{last}", digit.repeat(63));
            let pins = [
                ("model/net[backend=a]", digest('0')),
                ("model/net[backend=a] input scripts", digest('1')),
                ("input scripts", digest('1')),
                ("toolchain/ncnn", format!("python 3.11, ncnn {version}, numpy 2 ({digit})")),
            ];
            Setup { pins: pins.map(|(id, pin)| (id.to_owned(), pin)).into(), ..Setup::default() }
        };
        let digests = "sha256:aaaaaaaaaaaa → sha256:bbbbbbbbbbbb";
        let expected = [
            "toolchain ncnn: ncnn 1.0 → ncnn 1.1".to_owned(),
            format!("input scripts {digests}"),
            format!("model net[backend=a] {digests}"),
        ];
        assert_eq!(setups(&setup("1.0", "a"), &setup("1.1", "b")), expected);
    }
}
