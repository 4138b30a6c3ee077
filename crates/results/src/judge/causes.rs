//! Finds what differs between the circumstances of two results, and puts the likeliest cause of a change first.

use crate::{Accepted, Cause, Setup};
use std::collections::{BTreeMap, BTreeSet};

/// Smaller differences of peak temperature happen on any night.
const DEGREES: f64 = 5.0;

/// The pins and facts that differ: what has a version first, and bare digests last.
pub fn setups(old: &Setup, new: &Setup) -> Vec<Cause> {
    let (named, digests) = setup_changes(old, new);
    [named, digests].concat()
}

/// The changes that read as versions, and those that are only digests.
fn setup_changes(old: &Setup, new: &Setup) -> (Vec<Cause>, Vec<Cause>) {
    let (mut digests, named): (Vec<_>, Vec<_>) = changed(&old.pins, &new.pins)
        .partition(|(_, from, to)| from.iter().chain(to).any(|pin| pin.starts_with("sha256:")));
    digests.sort_by_key(|(id, ..)| (is_product(id), id.len()));
    // One folder of scripts may be the input of many.
    let mut seen = BTreeSet::new();
    digests.retain(|(_, from, to)| seen.insert((from.clone(), to.clone())));
    let pin = |(pin, from, to)| Cause::Pin { pin, from, to };
    let facts = changed(&old.facts, &new.facts).map(|(fact, from, to)| Cause::Fact { fact, from, to });
    (named.into_iter().map(pin).chain(facts).collect(), digests.into_iter().map(pin).collect())
}

/// Whether a pin is what a build gave, which changes because something else did.
fn is_product(id: &str) -> bool {
    !id.contains("input ") && (id.starts_with("step/") || id.contains('['))
}

/// All that differs between two results, each with its board.
pub fn results((old_board, old): (&str, &Accepted), (new_board, new): (&str, &Accepted)) -> Vec<Cause> {
    let (mut found, digests) = setup_changes(&old.setup, &new.setup);
    if old_board != new_board {
        found.insert(0, Cause::Board { from: old_board.to_owned(), to: new_board.to_owned() });
    }
    for (name, figure) in &new.metrics {
        let Some(earlier) = old.metrics.get(name) else { continue };
        // Counts that describe the converted model, such as `subgraphs`, explain a change more often than they are one.
        let is_count =
            figure.scored_on.is_some_and(|n| n <= 1) && figure.unit.as_deref().is_none_or(|unit| unit == "B");
        let (from, to) = (earlier.value(), figure.value());
        if is_count && from != to && from.fract() == 0.0 && to.fract() == 0.0 {
            found.push(Cause::Count { metric: name.clone(), from, to });
        }
    }
    found.extend(digests);
    if let Some((from, to)) = old.temperature.zip(new.temperature).filter(|(from, to)| (to - from).abs() >= DEGREES) {
        found.push(Cause::Temperature { from, to });
    }
    found
}

type Texts = BTreeMap<String, String>;

/// Each key whose value differs, with both values.
fn changed<'a>(old: &'a Texts, new: &'a Texts) -> impl Iterator<Item = (String, Option<String>, Option<String>)> {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let differing = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
    differing.map(|key| (key.clone(), old.get(key).cloned(), new.get(key).cloned()))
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
        let causes = setups(&setup("1.0", "a"), &setup("1.1", "b"));
        assert_eq!(Vec::from_iter(causes.iter().map(Cause::to_string)), expected);
    }
}
