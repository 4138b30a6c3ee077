//! The Pareto front across models and sizes: the cells that no other beats in both speed and accuracy.
//!
//! Only a score against labels compares across models, since each model agrees fully with its own float form. Cells
//! compete if they were scored on the same data and timed alike; the others are listed, each with its reason.

use super::group::{Entry, Row, timing_method};
use super::group_charts::{self, Axis};
use super::{Titles, anchor, ranking};
use crate::chart::{COLOURS, Chart};
use crate::scores;
use boardrig_core::text;
use boardrig_recipe::{Better, Report};
use boardrig_results::{Measurement, Metric};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use std::collections::BTreeSet;

/// One front, over all the cells that share a score.
#[derive(Serialize)]
pub struct Front {
    metric: String,
    score: &'static str,
    /// The data that was scored, in words.
    data: String,
    /// The cells on the front, fastest first.
    rows: Vec<Row>,
    /// How many cells competed.
    rivals: usize,
    left_out: Vec<LeftOut>,
    pub chart: Option<Chart>,
}

/// A cell that has the score and did not compete.
#[derive(Serialize)]
struct LeftOut {
    label: String,
    anchor: String,
    reason: String,
}

/// What cells must have in common to compete.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Terms {
    score: &'static str,
    data: String,
    metric: String,
    timing: String,
}

/// A front for each score and dataset that several models, or several sizes of one, have in common.
pub fn fronts(measured: &[Measurement], titles: &Titles, report: &Report) -> Vec<Front> {
    let mut contests: IndexMap<Terms, Vec<Entry>> = IndexMap::new();
    let mut unranked = Vec::new();
    for cell in measured {
        let Some(score) = scores::against_labels(&[cell]) else { continue };
        match contestant(cell, score, titles, report) {
            Ok((terms, entry)) => contests.entry(terms).or_default().push(entry),
            Err(reason) => unranked.push((cell, score, reason)),
        }
    }
    let (contests, alone): (Vec<_>, Vec<_>) = contests.into_iter().partition(|(_, entries)| spans_models(entries));
    let mut fronts = Vec::new();
    for (terms, entries) in contests {
        let mut left_out = Vec::new();
        for (cell, _, reason) in unranked.iter().filter(|(_, score, _)| *score == terms.score) {
            left_out.push(LeftOut::new(cell, titles, reason));
        }
        for (other, entries) in alone.iter().filter(|(other, _)| other.score == terms.score) {
            left_out.extend(entries.iter().map(|entry| LeftOut::new(entry.cell, titles, &terms.difference(other))));
        }
        fronts.push(Front::new(terms, entries, left_out));
    }
    fronts
}

/// The cell as it competes, or why it does not.
fn contestant<'a>(
    cell: &'a Measurement,
    score_name: &'static str,
    titles: &Titles,
    report: &Report,
) -> Result<(Terms, Entry<'a>), String> {
    let main = cell.main_metric(&report.metric);
    let name = main.map_or(&report.metric, |(name, _)| name);
    let mut row = Row::new(cell, name, Some(score_name), &BTreeSet::new(), report);
    row.label = titles.of(cell);
    if let Some(mark) = row.mark {
        return Err(mark);
    }
    let score = &cell.metrics[score_name];
    if let Some(origin) = cell.origin(score) {
        return Err(format!("{} score", origin.name()));
    }
    let metric = &cell.metrics[name];
    let cost = match metric.better {
        Some(Better::Lower) => metric.value,
        Some(Better::Higher) => -metric.value,
        None => return Err(format!("no {}", report.metric)),
    };
    let timing = timing_method(name, metric);
    let terms = Terms { score: score_name, data: scored_on(score), metric: name.clone(), timing };
    Ok((terms, Entry { cell, metric: Some(metric), score: Some(score), set: Some(0), timing: None, cost, row }))
}

fn scored_on(score: &Metric) -> String {
    let samples = text::count(score.n, "sample");
    score.scope.as_ref().map_or(samples.clone(), |dataset| format!("{samples} of {dataset}"))
}

/// Whether there is more here than one model's own comparison shows.
fn spans_models(entries: &[Entry]) -> bool {
    let first = &entries[0];
    entries.iter().any(|entry| model(entry) != model(first) || entry.row.work != first.row.work)
}

fn model<'a>(entry: &Entry<'a>) -> &'a str {
    entry.cell.axes.get("model").unwrap_or(&entry.cell.benchmark)
}

impl Terms {
    /// Why a cell under the other terms cannot compete under these.
    fn difference(&self, other: &Terms) -> String {
        if other.data != self.data {
            format!("scored on {}", other.data)
        } else {
            format!("timed as {}, {}", other.metric, other.timing)
        }
    }
}

impl LeftOut {
    fn new(cell: &Measurement, titles: &Titles, reason: &str) -> LeftOut {
        LeftOut { label: titles.of(cell), anchor: anchor(cell), reason: reason.to_owned() }
    }
}

impl Front {
    fn new(terms: Terms, mut entries: Vec<Entry>, left_out: Vec<LeftOut>) -> Front {
        entries.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        ranking::mark_front(&mut entries, &terms.metric, Some(terms.score));
        let rows: Vec<Row> = entries.iter().map(|entry| entry.row.clone()).filter(|row| row.on_front).collect();
        // The names are too long for the chart, which has each cell's number in the table instead.
        for entry in &mut entries {
            let position = rows.iter().position(|row| row.id == entry.row.id);
            entry.row.label = position.map(|position| (position + 1).to_string()).unwrap_or_default();
        }
        let mut models = Vec::from_iter(entries.iter().map(model).collect::<IndexSet<_>>());
        if !(2..=COLOURS).contains(&models.len()) {
            models.clear();
        }
        let subject = format!("all models, {} on {}, {} of {}", terms.score, terms.data, terms.metric, terms.timing);
        let axis = Axis::of(&terms.metric, &entries);
        let chart = group_charts::pareto(&subject, &axis, terms.score, &entries, &models, |entry| {
            Some(models.iter().position(|name| *name == model(entry)).unwrap_or(0))
        });
        Front {
            metric: terms.metric,
            score: terms.score,
            data: terms.data,
            rivals: entries.len(),
            rows,
            left_out,
            chart,
        }
    }
}
