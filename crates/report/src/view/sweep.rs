//! A group along an axis whose values are numbers, such as an input's size, as the data of one chart.
//! `chart::sweep` draws it.

use super::group::Entry;
use super::group_charts::{Axis, parts, score_axis};
use super::label;
use crate::chart::Chart;
use crate::chart::sweep::{self, Curve, MAX_CURVES, Reading, Titles};
use boardrig_results::Metric;
use indexmap::IndexMap;
use std::collections::BTreeSet;

/// The axes along which the cells that have a figure take several values, all of them numbers.
pub fn numeric_axes<'a>(entries: &[Entry<'a>]) -> Vec<&'a str> {
    let cells: Vec<_> = entries.iter().filter(|entry| entry.metric.is_some()).map(|entry| entry.cell).collect();
    let axes: BTreeSet<&str> = cells.iter().flat_map(|cell| cell.axes.keys()).map(String::as_str).collect();
    let mut numeric = Vec::new();
    for axis in axes {
        let values: BTreeSet<&String> = cells.iter().filter_map(|cell| cell.axes.get(axis)).collect();
        if axis != "board" && values.len() > 1 && values.iter().all(|value| number(value).is_some()) {
            numeric.push(axis);
        }
    }
    numeric
}

fn number(value: &str) -> Option<f64> {
    value.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The compared metric and the score along one axis, with a curve for each combination of the other `shown` axes.
pub fn charts(
    title: &str,
    along: &str,
    shown: &BTreeSet<&str>,
    cost: &Axis,
    score: Option<&str>,
    entries: &[Entry],
) -> Vec<Chart> {
    let score_axis = score.and_then(|name| score_axis(name, entries));
    let mut curves: IndexMap<String, Curve> = IndexMap::new();
    for entry in entries {
        let Some(at) = entry.cell.axes.get(along).and_then(|value| number(value)) else { continue };
        let Some(metric) = entry.metric else { continue };
        let name = label(entry.cell, |axis| axis != along && shown.contains(axis));
        let curve = curves.entry(name.clone()).or_insert_with(|| Curve { label: name, ..Curve::default() });
        let is_ranked = entry.row.mark.is_none();
        curve.costs.push(reading(at, metric, cost.scale, is_ranked));
        if let Some((score, axis)) = entry.score.zip(score_axis.as_ref()) {
            curve.scores.push(reading(at, score, axis.scale(), is_ranked && score.flag.is_none()));
        }
    }
    let mut curves: Vec<Curve> = curves.into_values().collect();
    for curve in &mut curves {
        curve.costs.sort_by(|a, b| a.at.total_cmp(&b.at));
        curve.scores.sort_by(|a, b| a.at.total_cmp(&b.at));
    }
    let titles = Titles { along, cost: &cost.title, score: score_axis.as_ref() };
    let title = format!("{title} along {along}");
    parts(&title, &curves, MAX_CURVES).map(|(subject, some)| sweep::draw(&subject, &titles, some)).collect()
}

fn reading(at: f64, metric: &Metric, scale: f64, is_ranked: bool) -> Reading {
    let interval = metric.low.zip(metric.high).map(|(low, high)| (low * scale, high * scale));
    Reading { at, value: metric.value * scale, interval, is_ranked }
}
