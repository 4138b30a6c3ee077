//! A group's entries as the data of its charts: which cells appear, under what label, and how a long list is split.
//! `chart::comparison` draws them.

use super::axis_title;
use super::cell::{is_brief, sorted_samples};
use super::group::Entry;
use crate::chart::comparison::{self, Bar, Cost, Distribution, Tradeoff};
use crate::chart::{Chart, ScoreAxis};
use crate::scores;
use boardrig_recipe::Better;
use boardrig_results::metrics::definitions::heading;

const ROWS_PER_CHART: usize = 16;

/// The axis of the compared metric.
pub struct Axis {
    pub title: String,
    /// What the metric's values are multiplied by to be in the title's unit.
    pub scale: f64,
}

impl Axis {
    pub fn of(name: &str, entries: &[Entry]) -> Axis {
        let metrics: Vec<_> = entries.iter().filter_map(|entry| entry.metric).collect();
        match metrics.first() {
            Some(first) if !metrics.iter().copied().all(is_brief) => {
                Axis { title: axis_title(name, first), scale: 1.0 }
            }
            _ => {
                let quantity = heading(name).strip_suffix("_ms").unwrap_or(heading(name));
                Axis { title: format!("{quantity} (µs)"), scale: 1e3 }
            }
        }
    }
}

/// The axis of a score. `None` if there is nothing to draw: no cell has the score, or all give the float model's outputs.
pub fn score_axis(name: &str, entries: &[Entry]) -> Option<ScoreAxis> {
    let score = entries.iter().filter_map(|entry| entry.score).find(|score| !scores::is_exact(score))?;
    let is_lower_better = scores::is_lower_better(score);
    let title = format!("{}{}", heading(name), if is_lower_better { ", lower is better" } else { "" });
    Some(ScoreAxis { title, is_percent: score.role.is_accuracy(), is_lower_better })
}

/// The label, with why the entry is not ranked or how it was timed.
fn marked(label: &str, entry: &Entry) -> String {
    let notes: Vec<String> = entry.row.mark.clone().into_iter().chain(entry.row.timing.map(String::from)).collect();
    if notes.is_empty() { label.to_owned() } else { format!("{label} ({})", notes.join(", ")) }
}

/// The charts that a long list is split into, each with its subject.
pub fn parts<'a, T>(title: &'a str, all: &'a [T], most: usize) -> impl Iterator<Item = (String, &'a [T])> {
    let size = all.len().div_ceil(all.len().div_ceil(most).max(1)).max(1);
    let subjects = (1..).map(move |part| if part == 1 { title.to_owned() } else { format!("{title}, part {part}") });
    subjects.zip(all.chunks(size))
}

/// Where cells compete at several kinds of work, each kind has its own chart and scale.
pub fn bars(title: &str, axis: &Axis, better: Option<Better>, entries: &[Entry]) -> Vec<Chart> {
    let direction = better.map(|better| format!(", {better:?} is better").to_lowercase()).unwrap_or_default();
    let footer = format!("{}{direction}", axis.title);
    let works = entries.chunk_by(|a, b| a.row.work == b.row.work).count();
    let by_work = works > 1 && entries.len() >= 2 * works;
    let mut charts = Vec::new();
    for entries in entries.chunk_by(|a, b| !by_work || a.row.work == b.row.work) {
        let work = if by_work { Some(entries[0].row.work.as_str()) } else { None };
        let mut all = Vec::new();
        for entry in entries {
            let (Some(metric), Some(figure)) = (entry.metric, &entry.row.figure) else { continue };
            all.push(Bar {
                label: marked(if by_work { &entry.row.rival } else { &entry.row.label }, entry),
                value: metric.value * axis.scale,
                interval: metric.low.zip(metric.high).map(|(low, high)| (low * axis.scale, high * axis.scale)),
                text: figure.text.clone(),
                colour: entry.timing,
            });
        }
        let title = work.map_or(title.to_owned(), |work| format!("{title} {work}"));
        for (subject, some) in parts(&title, &all, ROWS_PER_CHART) {
            charts.push(comparison::bars(&subject, work, &footer, some, &all));
        }
    }
    charts
}

/// Accuracy against the compared metric, if at least two valid cells have both.
pub fn pareto(
    title: &str,
    axis: &Axis,
    score: &str,
    entries: &[Entry],
    legend: &[&str],
    colour: impl Fn(&Entry) -> Option<usize>,
) -> Option<Chart> {
    let mut score_axis = score_axis(score, entries)?;
    let scale = score_axis.scale();
    let mut points = Vec::new();
    for entry in entries.iter().filter(|entry| entry.cell.is_valid()) {
        let Some((metric, score)) = entry.metric.zip(entry.score) else { continue };
        let is_flagged = score.flag.is_some();
        points.push(Tradeoff {
            label: marked(&entry.row.label, entry) + if is_flagged { "*" } else { "" },
            cost: metric.value * axis.scale,
            score: score.value * scale,
            interval: score.low.zip(score.high).map(|(low, high)| (low * scale, high * scale)),
            colour: if is_flagged { None } else { colour(entry) },
            front: if entry.row.on_front { entry.set.map(|set| (set, is_flagged)) } else { None },
        });
    }
    let caption = &mut score_axis.title;
    if points.iter().any(|point| point.front.is_some()) {
        *caption += "; ringed: Pareto front";
    }
    caption.extend(entries.iter().find_map(|entry| entry.score?.flag).map(|flag| format!("; * {} score", flag.name())));
    let is_higher_better = entries.iter().find_map(|entry| entry.metric?.better) == Some(Better::Higher);
    let cost = Cost { title: &axis.title, is_higher_better };
    if points.len() > 1 { Some(comparison::pareto(title, &cost, &score_axis, &points, legend)) } else { None }
}

/// The histograms of the cells that have more than one sample.
pub fn distributions(title: &str, entries: &[Entry]) -> Vec<Chart> {
    let mut all = Vec::new();
    for entry in entries {
        let Some(metric) = entry.metric.filter(|metric| metric.value > 0.0) else { continue };
        let offsets = sorted_samples(metric).into_iter().map(|sample| (sample / metric.value - 1.0) * 100.0);
        all.push(Distribution { label: marked(&entry.row.label, entry), offsets: offsets.collect() });
    }
    all.retain(|distribution| distribution.offsets.len() > 1);
    parts(title, &all, ROWS_PER_CHART).map(|(subject, some)| comparison::distributions(&subject, some)).collect()
}
