//! Two sets of results side by side. With no gate and no second attempt, a change counts when it is beyond the noise,
//! and a figure is `unchanged` only if the noise could not hide much.

use super::noise::{self, Contrast, Drift};
use super::ruling::{AttemptKind, Comparison, Ruling};
use super::{causes, drift, paired};
use crate::{Baseline, Cause, Figure, Measurement, Verdict, natural_order};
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
    let (a, b) = (&first.figures, &second.figures);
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
        let setting = Setting {
            cells: first.cell(old_id).zip(second.cell(id)),
            is_one_run: first.run.is_some() && first.run == second.run,
            is_same_cell: old_id == id,
            // Two cells were asked to be compared, whatever their boards; one cell must not move unseen.
            has_moved: old_id == id && old_board != board,
            tests,
        };
        let names = new.metrics.keys().chain(old.metrics.keys());
        let differences =
            names.map(|name| (name.clone(), setting.metric(name, old.metrics.get(name), new.metrics.get(name))));
        let metrics = differences.collect();
        let causes = causes::results((old_board, old), (board, new)).iter().map(Cause::to_string).collect();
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

/// What is known of the two cells that are compared.
struct Setting<'a> {
    cells: Option<(&'a Measurement, &'a Measurement)>,
    is_one_run: bool,
    is_same_cell: bool,
    has_moved: bool,
    tests: usize,
}

impl Setting<'_> {
    fn metric(&self, name: &str, old: Option<&Figure>, new: Option<&Figure>) -> Difference {
        let old = old.map(drift::without_outliers);
        let new = new.map(drift::without_outliers);
        let converted = old.as_ref().zip(new.as_ref()).and_then(|(old, new)| old.converted(new.unit.as_deref()));
        let (old, new) = (converted.as_ref().or(old.as_ref()), new.as_ref());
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
                self.with_hidden(level, old, new)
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
        let reason = match is_score {
            true => format!("on the same {} samples", paired.pairs),
            false => format!("{} round by round", new.notation().difference(1.0, paired.ratio)),
        };
        Some(Ruling::because(verdict, reason))
    }

    fn apart(&self, old: &Figure, new: &Figure) -> Ruling {
        let drift = Drift { assumed: drift::assumed(old), typical: None };
        let contrast = Contrast::new(&old.observations(), &new.values(), drift);
        let (from, to) = contrast.levels();
        if contrast.is_likely(self.tests) {
            return Ruling::plain(direction(new.better, to < from));
        }
        if (to - from).abs() > SMALL_CHANGE * from.abs() || contrast.blur() > SMALL_NOISE * from.abs() {
            return Ruling::because(Verdict::Inconclusive, "not clear of the noise and the drift between runs".into());
        }
        Ruling::plain(Verdict::Unchanged)
    }

    /// Overrules a good level where it hides something bad.
    fn with_hidden(&self, level: Ruling, old: &Figure, new: &Figure) -> Ruling {
        let Some(better) = new.better else { return level };
        if !matches!(level.verdict, Verdict::Unchanged | Verdict::Improved) {
            return level;
        }
        let comparison = Comparison {
            old,
            new,
            metric: &new.as_metric(),
            better,
            allowed: SMALL_CHANGE * old.value().abs(),
            drift: Drift::default(),
            tests: self.tests,
            attempt: AttemptKind::Last,
        };
        // Two different cells may well print different numbers of samples.
        let hidden = if self.is_same_cell { comparison.hidden_by_level() } else { comparison.tail() };
        hidden.unwrap_or(level)
    }
}

fn direction(better: Option<Better>, has_fallen: bool) -> Verdict {
    match better {
        None => Verdict::Changed,
        Some(better) if (better == Better::Lower) == has_fallen => Verdict::Improved,
        Some(_) => Verdict::Regressed,
    }
}
