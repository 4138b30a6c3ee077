//! What differs between the circumstances of two results, in words.

use crate::base::text;
use crate::results::{Accepted, Setup};
use std::collections::{BTreeMap, BTreeSet};

/// Smaller differences of peak temperature happen on any night.
const DEGREES: f64 = 5.0;

/// Pins, then facts, such as `toolchain openexplorer 1.2.8 → 1.2.9`.
pub fn setups(old: &Setup, new: &Setup) -> Vec<String> {
    let mut found = changed(&old.pins, &new.pins, |id| id.replacen('/', " ", 1));
    found.extend(changed(&old.facts, &new.facts, |name| {
        name.strip_prefix("probe.").unwrap_or(name).replacen("setting.", "setting ", 1)
    }));
    found
}

/// All that differs between two results, each with its board.
pub fn results((old_board, old): (&str, &Accepted), (new_board, new): (&str, &Accepted)) -> Vec<String> {
    let mut found = Vec::from_iter((old_board != new_board).then(|| format!("board {old_board} → {new_board}")));
    found.extend(setups(&old.setup, &new.setup));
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
    if let Some((from, to)) = old.temperature.zip(new.temperature).filter(|(from, to)| (to - from).abs() >= DEGREES) {
        found.push(format!("peak temperature {} °C → {} °C", text::number(from.round()), text::number(to.round())));
    }
    found
}

fn changed(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>, label: fn(&str) -> String) -> Vec<String> {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let describe = |key: &String| {
        let (from, to) = (old.get(key).map_or("none", String::as_str), new.get(key).map_or("none", String::as_str));
        let (short_from, short_to) = (abridged(from), abridged(to));
        match short_from == short_to {
            true => format!("{} {from} → {to}", label(key)),
            false => format!("{} {short_from} → {short_to}", label(key)),
        }
    };
    keys.into_iter().filter(|key| old.get(*key) != new.get(*key)).map(|key| describe(key)).collect()
}

/// The text with each digest cut to twelve digits.
fn abridged(value: &str) -> String {
    let words = value.as_bytes().chunk_by(|a, b| a.is_ascii_hexdigit() == b.is_ascii_hexdigit());
    let cut = words.flat_map(|word| if word.len() >= 32 && word[0].is_ascii_hexdigit() { &word[..12] } else { word });
    String::from_utf8_lossy(&cut.copied().collect::<Vec<u8>>()).into_owned()
}
