//! Finds what differs between the circumstances of two results, and puts the likeliest cause of a change first.

use crate::baseline::OnBoard;
use crate::{Cause, CommitRange, Figure, Setup};
use std::collections::{BTreeMap, BTreeSet};

/// Smaller differences of peak temperature happen on any night.
const MIN_DEGREES: f64 = 5.0;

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
    let [named, digests] =
        [named, digests].map(|pins| pins.into_iter().map(|(pin, from, to)| Cause::Pin { pin, from, to }));
    let facts = changed(&old.facts, &new.facts).map(|(fact, from, to)| Cause::Fact { fact, from, to });
    (named.chain(facts).collect(), digests.collect())
}

/// The same causes, with each git source's commits in place of its pin. They come first, unless the board differs.
pub fn with_commits(mut causes: Vec<Cause>, old: &Setup, new: &Setup, ranges: &[CommitRange]) -> Vec<Cause> {
    for cause in &mut causes {
        let Cause::Pin { pin, .. } = cause else { continue };
        let ends = old.commits.get(pin).zip(new.commits.get(pin));
        let range = ranges.iter().find(|range| range.source == *pin && ends == Some((&range.from, &range.to)));
        if let Some(range) = range {
            *cause = Cause::Commits(range.clone());
        }
    }
    causes.sort_by_key(|cause| (!matches!(cause, Cause::Board { .. }), !matches!(cause, Cause::Commits(_))));
    causes
}

/// Whether a pin is what a build gave, which changes because something else did.
pub fn is_product(id: &str) -> bool {
    !id.contains("input ") && (id.starts_with("step/") || id.contains('['))
}

/// All that differs between two results, each with its board.
pub fn results(old: OnBoard, new: OnBoard) -> Vec<Cause> {
    let (mut found, digests) = setup_changes(&old.accepted.setup, &new.accepted.setup);
    if old.board != new.board {
        found.insert(0, Cause::Board { from: old.board.to_owned(), to: new.board.to_owned() });
    }
    let [old, new] = [old.accepted, new.accepted];
    for (name, figure) in &new.metrics {
        let Some(earlier) = old.metrics.get(name) else { continue };
        // Counts that describe the converted model, such as `subgraphs`, explain a change more often than they are one.
        let is_count = matches!(figure.scored_on, Some(0 | 1)) && matches!(figure.unit.as_deref(), None | Some("B"));
        let [from, to] = [earlier, figure].map(Figure::value);
        if is_count && from != to && from.fract() == 0.0 && to.fract() == 0.0 {
            found.push(Cause::Count { metric: name.clone(), from, to });
        }
    }
    found.extend(digests);
    if let Some((from, to)) = old.temperature.zip(new.temperature).filter(|(from, to)| (to - from).abs() >= MIN_DEGREES)
    {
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

    fn setup(version: &str, digit: &str) -> Setup {
        let digest = format!("sha256:{}", digit.repeat(63));
        let pins = [
            ("model/net[backend=a]", format!("{digest}0")),
            ("model/net[backend=a] input scripts", format!("{digest}1")),
            ("input scripts", format!("{digest}1")),
            ("toolchain/ncnn", format!("python 3.11, ncnn {version}, numpy 2 ({digit})")),
        ];
        Setup { pins: pins.map(|(id, pin)| (id.to_owned(), pin)).into(), ..Setup::default() }
    }

    #[test]
    fn versions_come_first_and_products_last() {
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
