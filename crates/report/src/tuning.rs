//! The page of `boardrig tune`: what was found, every trial, and accuracy against latency.

use crate::chart::comparison::{self, Cost, Tradeoff};
use crate::chart::{Chart, ScoreAxis};
use crate::{scores, write_page};
use boardrig_core::Result;
use boardrig_results::metrics::definitions;
use boardrig_results::wording::Notation;
use boardrig_results::{Measurement, Metric};
use serde::Serialize;
use serde_json::json;
use std::path::{Path, PathBuf};

/// In a chart of more trials than this, only those of the final are named.
const MAX_LABELS: usize = 10;

/// A finished search.
#[derive(Serialize)]
pub struct Search<'a> {
    pub cell: &'a str,
    pub is_met: bool,
    /// The verdict, and then what else there is to say.
    pub sentences: Vec<String>,
    /// The best variant, as a recipe writes it.
    pub yaml: Option<String>,
    /// The name of the score that stands for accuracy.
    pub score: &'a str,
    pub trials: Vec<Row<'a>>,
    /// The variants that were measured as whole cells.
    pub finals: Vec<Row<'a>>,
}

/// One variant's result, in words.
#[derive(Serialize)]
pub struct Row<'a> {
    /// What stands for it in a chart.
    pub label: String,
    pub changes: String,
    pub raised: usize,
    pub score: Option<String>,
    pub latency: Option<f64>,
    /// Against the original's.
    pub time_change: Option<String>,
    pub is_met: bool,
    /// Why it is not.
    pub why: String,
    #[serde(skip)]
    pub cell: &'a Measurement,
}

/// Writes the page, and returns its path from the project's root.
pub fn write(root: &Path, search: &Search) -> Result<PathBuf> {
    let by_latency = chart(search, &search.finals, "Latency, ms", |row| row.latency);
    let by_layers = chart(search, &search.trials, "Layers raised", |row| Some(row.raised as f64));
    let charts = Vec::from_iter(by_latency.into_iter().chain(by_layers));
    write_page(root, "tune", &[search.cell], &json!({"search": search, "charts": charts}))
}

fn chart(search: &Search, rows: &[Row], title: &str, cost: fn(&Row) -> Option<f64>) -> Option<Chart> {
    let scored = rows.iter().filter_map(|row| Some((row, cost(row)?, row.cell.metrics.get(search.score)?)));
    let scored: Vec<(&Row, f64, &Metric)> = scored.collect();
    let (_, _, first) = scored.first()?;
    let axis = ScoreAxis {
        title: definitions::heading(search.score).to_owned(),
        is_percent: first.notation() == Notation::Share && !scores::is_lower_better(first),
        is_lower_better: scores::is_lower_better(first),
    };
    let mut points = Vec::new();
    for (row, cost, metric) in scored {
        let is_named = rows.len() <= MAX_LABELS || search.finals.iter().any(|finalist| finalist.label == row.label);
        points.push(Tradeoff {
            label: if is_named { row.label.clone() } else { String::new() },
            cost,
            score: metric.value * axis.scale(),
            interval: metric.low.zip(metric.high).map(|(low, high)| (low * axis.scale(), high * axis.scale())),
            colour: Some(usize::from(!row.is_met)),
            front: None,
        });
    }
    let cost = Cost { title, is_higher_better: false };
    Some(comparison::pareto(search.cell, &cost, &axis, &points, &["meets the conditions", "does not"]))
}
