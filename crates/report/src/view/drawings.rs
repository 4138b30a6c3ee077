//! A group's entries as the data of its charts.

use super::cell::sorted_samples;
use super::group::Entry;
use crate::chart::Chart;
use crate::chart::comparison::{self, Bar, Tradeoff};
use boardrig_recipe::Better;
use boardrig_results::metrics::definitions::heading;

const ROWS_PER_CHART: usize = 16;

/// The title of the compared metric's axis, and what its values are multiplied by.
type Axis = (String, f64);

fn marked(entry: &Entry) -> String {
    marked_as(&entry.row.label, entry)
}

fn marked_as(label: &str, entry: &Entry) -> String {
    let notes: Vec<String> = entry.row.mark.clone().into_iter().chain(entry.row.timing.map(String::from)).collect();
    if notes.is_empty() { label.to_owned() } else { format!("{label} ({})", notes.join(", ")) }
}

/// The charts that a long list is split into, each with its subject.
fn parts<'a, T>(title: &'a str, all: &'a [T]) -> impl Iterator<Item = (String, &'a [T])> {
    let size = all.len().div_ceil(all.len().div_ceil(ROWS_PER_CHART).max(1)).max(1);
    let subject = move |part: usize| if part == 1 { title.to_owned() } else { format!("{title}, part {part}") };
    (1..).map(subject).zip(all.chunks(size))
}

/// Where cells compete at several kinds of work, each kind has its own chart and scale.
pub fn bars(title: &str, axis: &Axis, better: Option<Better>, entries: &[Entry]) -> Vec<Chart> {
    let works: Vec<&[Entry]> = entries.chunk_by(|a, b| a.row.work == b.row.work).collect();
    if works.len() == 1 || entries.len() < 2 * works.len() {
        return bars_of(title, (None, axis), better, entries);
    }
    let one = |work: &[Entry]| {
        let name = &work[0].row.work;
        bars_of(&format!("{title} {name}"), (Some(name), axis), better, work)
    };
    works.into_iter().flat_map(one).collect()
}

fn bars_of(
    title: &str,
    (work, (axis, scale)): (Option<&str>, &Axis),
    better: Option<Better>,
    entries: &[Entry],
) -> Vec<Chart> {
    let bar = |entry: &Entry| {
        let (metric, text) = (entry.metric?, entry.row.figure.as_ref()?.text.clone());
        let (interval, set) = (
            metric.low.zip(metric.high).map(|(low, high)| (low * scale, high * scale)),
            entry.set.map(|(_, timed)| timed),
        );
        let label = if work.is_some() { &entry.row.rival } else { &entry.row.label };
        Some(Bar { label: marked_as(label, entry), value: metric.value * scale, interval, text, set })
    };
    let all: Vec<Bar> = entries.iter().filter_map(bar).collect();
    let direction = better.map(|better| format!(", {better:?} is better").to_lowercase()).unwrap_or_default();
    let axis = format!("{axis}{direction}");
    parts(title, &all).map(|(subject, some)| comparison::bars(&subject, (work, &axis), some, &all)).collect()
}

pub fn pareto(title: &str, ((axis, scale), score): (&Axis, &str), entries: &[Entry]) -> Option<Chart> {
    let point = |entry: &Entry| {
        let (metric, score) = entry.metric.zip(entry.score).filter(|_| entry.cell.is_valid())?;
        Some(Tradeoff {
            label: format!("{}{}", marked(entry), if score.flag.is_some() { "*" } else { "" }),
            cost: metric.value * scale,
            score: score.value * 100.0,
            interval: score.low.zip(score.high).map(|(low, high)| (low * 100.0, high * 100.0)),
            set: entry.set.filter(|_| score.flag.is_none()).map(|(_, timed)| timed),
            front: entry.set.filter(|_| entry.row.on_front).map(|(set, _)| (set, score.flag.is_some())),
        })
    };
    let points: Vec<Tradeoff> = entries.iter().filter_map(point).collect();
    let mut caption = vec![heading(score).to_owned()];
    caption.extend(points.iter().any(|point| point.front.is_some()).then(|| "ringed: Pareto front".to_owned()));
    caption.extend(entries.iter().find_map(|entry| entry.score?.flag).map(|flag| format!("* {} score", flag.name())));
    (points.len() > 1).then(|| comparison::pareto(title, (axis, &caption.join("; ")), &points))
}

pub fn distributions(title: &str, entries: &[Entry]) -> Vec<Chart> {
    let samples = |entry: &Entry| entry.metric.map(|metric| (marked(entry), metric.value, sorted_samples(metric)));
    let all = entries.iter().filter_map(samples).filter(|(_, median, sorted)| *median > 0.0 && sorted.len() > 1);
    let all: Vec<_> = all.collect();
    parts(title, &all).map(|(subject, some)| comparison::distributions(&subject, some)).collect()
}
