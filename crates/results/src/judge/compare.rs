//! Two sets of results side by side. With no gate and no second attempt, a change counts when it is beyond the noise,
//! and a figure is `unchanged` only if the noise could not hide much.

use super::noise::{self, Contrast, Drift};
use super::ruling::{AttemptKind, Comparison, Ruling};
use super::{causes, drift, paired};
use crate::baseline::OnBoard;
use crate::{Accepted, Baseline, Cause, Figure, Measurement, Verdict, natural_order};
use boardrig_recipe::{Axes, Better, Reference};
use serde::Serialize;
use std::collections::BTreeMap;

/// A change that is not beyond the noise is `unchanged` up to this share, if the noise is within the second.
const SMALL_CHANGE: f64 = 0.05;
const SMALL_NOISE: f64 = 0.25;

/// A baseline, or the valid results of a run.
#[derive(Default)]
pub struct Side {
    pub figures: Baseline,
    /// A run's id and its cells, whose invocations and samples allow comparing in pairs.
    pub run: Option<String>,
    pub cells: Vec<Measurement>,
}

impl Side {
    fn cell(&self, id: &str) -> Option<&Measurement> {
        self.cells.iter().find(|cell| cell.id == id)
    }
}

/// A cell of the second side against its counterpart in the first.
#[derive(Serialize)]
pub struct Pair {
    pub id: String,
    /// The other side's id, when two different cells are compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    pub metrics: indexmap::IndexMap<String, Difference>,
    pub causes: Vec<String>,
}

/// One metric on both sides.
#[derive(Serialize)]
pub struct Difference {
    /// Both in `unit`, unless the two are not comparable.
    pub a: Option<f64>,
    pub b: Option<f64>,
    pub unit: Option<String>,
    pub change: Option<String>,
    pub verdict: Verdict,
    /// Why the two figures are not of the same thing.
    pub unlike: Vec<String>,
    /// How the verdict was reached, where the two values do not show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip)]
    pub shown: [String; 2],
}

/// The cells that both sides have, each on the same board where it can be.
pub fn compare(first: &Side, second: &Side) -> Vec<Pair> {
    let a = &first.figures;
    let b = &second.figures;
    let tests = b.cells.values().flatten().map(|(_, accepted)| accepted.metrics.len()).sum();
    // Sides with no cell in common, such as two boards, are meant to be compared by what varies within each.
    let apart = b.cells.keys().all(|id| !a.cells.contains_key(id));
    let counterparts = if apart { varying(a).into_iter().zip(&a.cells).collect() } else { BTreeMap::new() };
    let mut pairs = Vec::new();
    for ((id, new), traits) in b.cells.iter().zip(varying(b)) {
        let Some((old_id, old)) = a.cells.get_key_value(id).or(counterparts.get(&traits).copied()) else { continue };
        let shared = new.iter().find_map(|new| Some((old.get_key_value(new.0)?, new)));
        let Some((old, new)) = shared.or(old.first_key_value().zip(new.first_key_value())) else { continue };
        let [old, new] = [old, new].map(|(board, accepted)| OnBoard { board, accepted });
        let pair = CellPair {
            cells: first.cell(old_id).zip(second.cell(id)),
            is_one_run: first.run.is_some() && first.run == second.run,
            is_same_cell: old_id == id,
            // Two cells were asked to be compared, whatever their boards; one cell must not move unseen.
            has_moved: old_id == id && old.board != new.board,
            tests,
        };
        let names = new.accepted.metrics.keys().chain(old.accepted.metrics.keys());
        let metrics = names.map(|name| (name.clone(), pair.metric(name, old.accepted, new.accepted))).collect();
        let causes = causes::results(old, new).iter().map(Cause::to_string).collect();
        pairs.push(Pair { id: id.clone(), against: (old_id != id).then(|| old_id.clone()), metrics, causes });
    }
    pairs.sort_by_cached_key(|pair| natural_order(&pair.id));
    pairs
}

/// For each cell, the name and axes that it does not share with all the others.
fn varying(side: &Baseline) -> Vec<Axes> {
    let mut all = Vec::new();
    for id in side.cells.keys() {
        let (name, mut axes) = Reference::parse(id).map_or((id.clone(), Axes::new()), |cell| (cell.name, cell.axes));
        axes.insert(String::new(), name);
        all.push(axes);
    }
    let mut shared = all.first().cloned().unwrap_or_default();
    shared.retain(|axis, value| all.iter().all(|axes| axes.get(axis) == Some(value)));
    for axes in &mut all {
        axes.retain(|axis, _| !shared.contains_key(axis));
    }
    all
}

/// What is known of the two cells that are compared.
struct CellPair<'a> {
    cells: Option<(&'a Measurement, &'a Measurement)>,
    is_one_run: bool,
    is_same_cell: bool,
    has_moved: bool,
    tests: usize,
}

impl CellPair<'_> {
    fn metric(&self, name: &str, old: &Accepted, new: &Accepted) -> Difference {
        let [old, new] = [old, new].map(|side| side.metrics.get(name).map(drift::without_outliers));
        let new = new.as_ref();
        let converted = old.as_ref().zip(new).and_then(|(old, new)| old.converted(new.unit.as_deref()));
        let old = converted.as_ref().or(old.as_ref());
        let mut unlike = old.zip(new).map(|(old, new)| old.unlike(new)).unwrap_or_default();
        if self.has_moved {
            unlike.push("another board".to_owned());
        }
        let Ruling { verdict, reason, .. } = match (old, new) {
            (None, _) => Ruling::plain(Verdict::New),
            (_, None) => Ruling::plain(Verdict::Vanished),
            _ if !unlike.is_empty() => Ruling::plain(Verdict::Inconclusive),
            (Some(old), Some(new)) => {
                let level = self.in_pairs(name, new).unwrap_or_else(|| self.apart(old, new));
                if level.passes() { self.hidden_by_level(old, new).unwrap_or(level) } else { level }
            }
        };
        Difference {
            a: old.map(Figure::value),
            b: new.map(Figure::value),
            unit: new.or(old).and_then(|figure| figure.unit.clone()),
            change: converted.as_ref().zip(new).map(|(old, new)| new.notation().difference(old.value(), new.value())),
            verdict,
            unlike,
            reason,
            shown: [old, new].map(|side| side.map_or("-".to_owned(), |one| one.notation().amount(one.value()))),
        }
    }

    /// The verdict by rounds or by samples, where there are such pairs.
    fn in_pairs(&self, name: &str, new: &Figure) -> Option<Ruling> {
        let (first, second) = self.cells?;
        let is_score = new.scored_on.is_some();
        if !is_score && !self.is_one_run {
            return None;
        }
        let paired = paired::compare(first, second, name)?;
        let verdict = if paired.chance < 2.0 * noise::significance(self.tests) {
            direction(new.better, paired.ratio < 1.0)
        } else if (paired.ratio - 1.0).abs() <= SMALL_CHANGE {
            Verdict::Unchanged
        } else {
            Verdict::Inconclusive
        };
        if is_score {
            return Some(Ruling::because(verdict, format!("on the same {} samples", paired.pairs)));
        }
        Some(Ruling::because(verdict, format!("{} round by round", new.notation().difference(1.0, paired.ratio))))
    }

    fn apart(&self, old: &Figure, new: &Figure) -> Ruling {
        let drift = Drift { assumed: drift::assumed(old), typical: None };
        let contrast = Contrast::new(&old.observations(), &new.values(), drift);
        let (from, to) = contrast.levels();
        if contrast.is_likely(self.tests) {
            return Ruling::plain(direction(new.better, to < from));
        }
        if (to - from).abs() > SMALL_CHANGE * from.abs() || contrast.resolution() > SMALL_NOISE * from.abs() {
            return Ruling::because(Verdict::Inconclusive, "not clear of the noise and the drift between runs".into());
        }
        Ruling::plain(Verdict::Unchanged)
    }

    /// What is wrong with the new figure although its level is not.
    fn hidden_by_level(&self, old: &Figure, new: &Figure) -> Option<Ruling> {
        let comparison = Comparison {
            old,
            new,
            metric: &new.as_metric(),
            better: new.better?,
            allowed: SMALL_CHANGE * old.value().abs(),
            drift: Drift::default(),
            tests: self.tests,
            attempt: AttemptKind::Last,
        };
        // Two different cells may well print different numbers of samples.
        if self.is_same_cell { comparison.hidden_by_level() } else { comparison.tail() }
    }
}

fn direction(better: Option<Better>, has_fallen: bool) -> Verdict {
    match better {
        None => Verdict::Changed,
        Some(better) if (better == Better::Lower) == has_fallen => Verdict::Improved,
        Some(_) => Verdict::Regressed,
    }
}
