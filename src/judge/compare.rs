//! Two sets of results side by side. With no gate and no second attempt, a change counts when it is beyond the noise.

use super::gates::observations;
use super::noise::Contrast;
use super::{amount, causes, difference};
use crate::recipe::{Axes, Better, Reference};
use crate::results::{Accepted, Baseline, Figure, natural_order};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Pair {
    pub id: String,
    /// The other side's id, when two different cells are compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    pub metrics: indexmap::IndexMap<String, Difference>,
    pub causes: Vec<String>,
}

#[derive(Serialize)]
pub struct Difference {
    /// Both in `unit`, unless the two are not comparable.
    pub a: Option<f64>,
    pub b: Option<f64>,
    pub unit: Option<String>,
    pub change: Option<String>,
    /// `regressed`, `improved`, `changed` (no direction), `unchanged`, `inconclusive`, `new` or `vanished`.
    pub verdict: &'static str,
    /// Why the two figures are not of the same thing.
    pub unlike: Vec<String>,
    #[serde(skip)]
    pub shown: [String; 2],
}

/// The cells that both sides have, each on the same board where it can be.
pub fn compare(a: &Baseline, b: &Baseline) -> Vec<Pair> {
    let tests = b.cells.values().flatten().map(|(_, accepted)| accepted.metrics.len()).sum();
    // Sides with no cell in common, such as two boards, are meant to be compared by what varies within each.
    let apart = b.cells.keys().all(|id| !a.cells.contains_key(id));
    let counterparts: BTreeMap<_, _> = varying(a).into_iter().zip(&a.cells).filter(|_| apart).collect();
    let mut pairs = Vec::new();
    for ((id, new), traits) in b.cells.iter().zip(varying(b)) {
        let Some((old_id, old)) = a.cells.get_key_value(id).or(counterparts.get(&traits).copied()) else { continue };
        let shared = new.iter().find_map(|new| Some((old.get_key_value(new.0)?, new)));
        let Some(((old_board, old), (board, new))) = shared.or(old.first_key_value().zip(new.first_key_value())) else {
            continue;
        };
        let mut foreign = Vec::from_iter((old_board != board).then(|| "another board".to_owned()));
        foreign.extend((old_id != id).then(|| "another cell".to_owned()));
        let names = new.metrics.keys().chain(old.metrics.keys());
        let metrics = names.map(|name| (name.clone(), metric(name, [old, new], &foreign, tests))).collect();
        let causes = causes::results((old_board, old), (board, new));
        pairs.push(Pair { id: id.clone(), against: (old_id != id).then(|| old_id.clone()), metrics, causes });
    }
    pairs.sort_by_cached_key(|pair| natural_order(&pair.id));
    pairs
}

/// For each cell, the name and axes that it does not share with all the others.
fn varying(side: &Baseline) -> Vec<Axes> {
    let traits = |id: &String| {
        let (name, mut axes) = Reference::parse(id).map_or((id.clone(), Axes::new()), |cell| (cell.name, cell.axes));
        axes.insert(String::new(), name);
        axes
    };
    let mut all: Vec<Axes> = side.cells.keys().map(traits).collect();
    let mut shared = all.first().cloned().unwrap_or_default();
    shared.retain(|axis, value| all.iter().all(|axes| axes.get(axis) == Some(value)));
    all.iter_mut().for_each(|axes| axes.retain(|axis, _| !shared.contains_key(axis)));
    all
}

fn metric(name: &str, sides: [&Accepted; 2], foreign: &[String], tests: usize) -> Difference {
    let [old, new] = sides.map(|side| side.metrics.get(name));
    let converted = old.zip(new).and_then(|(old, new)| old.converted(new.unit.as_deref()));
    let old = converted.as_ref().or(old);
    let mut unlike = old.zip(new).map(|(old, new)| old.unlike(new)).unwrap_or_default();
    unlike.extend_from_slice(foreign);
    let verdict = match (old, new) {
        (None, _) => "new",
        (_, None) => "vanished",
        _ if !unlike.is_empty() => "inconclusive",
        (Some(old), Some(new)) if !Contrast::new(&observations(old), &observations(new), None).is_real(tests) => {
            "unchanged"
        }
        (Some(old), Some(new)) => {
            match new.better.map(|better| (better == Better::Lower) == (new.value() < old.value())) {
                Some(true) => "improved",
                Some(false) => "regressed",
                None => "changed",
            }
        }
    };
    Difference {
        a: old.map(Figure::value),
        b: new.map(Figure::value),
        unit: new.or(old).and_then(|figure| figure.unit.clone()),
        change: converted.as_ref().zip(new).map(|(old, new)| difference(&new.as_metric(), old.value(), new.value())),
        verdict,
        unlike,
        shown: [old, new].map(|side| side.map_or("-".to_owned(), |figure| amount(&figure.as_metric(), figure.value()))),
    }
}
