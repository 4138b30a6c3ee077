//! Each cell's valid results on the same board over earlier runs, with the change points and what changed there.
//!
//! A `Series` is one metric's values over the runs, and a `Trend` is what the report shows of it.

use super::{Titles, anchor, axis_title};
use crate::chart::{Chart, time};
use boardrig_core::Result;
use boardrig_results::judge::{causes, change_points};
use boardrig_results::metrics::units;
use boardrig_results::{Database, Measurement, Metric, Past, Run, Status, wording};
use serde::Serialize;
use std::collections::HashMap;

/// Bounds on what one trend lists, and on the charts of a report, which keep a long history small.
const MAX_EVENTS: usize = 4;
const MAX_CAUSES: usize = 4;
const MAX_CHARTS: usize = 250;

/// One metric of one cell over the runs.
#[derive(Serialize)]
pub struct Trend {
    title: String,
    anchor: String,
    metric: String,
    pub runs: usize,
    /// From the first level to the last, if there are change points.
    overall: Option<String>,
    change_points: usize,
    /// The latest change points, and the latest changes of pins or facts; newest first.
    steps: Vec<Event>,
    pins: Vec<Event>,
    pub chart: Option<Chart>,
}

/// A run at which the level or the setup changed.
#[derive(Serialize)]
struct Event {
    date: String,
    run: String,
    change: Option<String>,
    causes: Vec<String>,
}

struct Series<'a> {
    cell: &'a Measurement,
    name: &'a str,
    metric: &'a Metric,
    points: Vec<(&'a Run, &'a Past)>,
    values: Vec<f64>,
    steps: Vec<change_points::Step>,
}

/// Those with the most recent change point come first.
pub(super) fn trends(
    db: &Database,
    past: &[(Vec<Past>, Run)],
    cells: &[Measurement],
    titles: &Titles,
    wanted: &str,
) -> Result<Vec<Trend>> {
    let mut by_cell = HashMap::<(&str, _), Vec<(&Run, &Past)>>::new();
    for (summaries, run) in past {
        for summary in summaries.iter().filter(|summary| summary.status == Status::Measured) {
            by_cell.entry((&summary.id, &summary.board)).or_default().push((run, summary));
        }
    }
    let mut all = Vec::new();
    for cell in cells {
        let main = cell.main_metric(wanted).map(|(name, _)| name);
        let earlier = by_cell.entry((&cell.id, &cell.board.name)).or_default();
        for (name, metric) in cell.metrics.iter().filter(|(name, one)| main == Some(name) || one.verdict.is_some()) {
            let known = earlier.iter().filter_map(|point| Some((*point, past_value(point.1, name, metric)?)));
            let (points, values): (Vec<_>, Vec<_>) = known.unzip();
            let steps = change_points::steps(&values);
            if values.len() > 1 && (main == Some(name) || !steps.is_empty()) {
                all.push(Series { cell, name, metric, points, values, steps });
            }
        }
    }
    all.sort_by_key(|one| std::cmp::Reverse(one.steps.last().map(|step| one.points[step.index].0.started)));
    all.iter().enumerate().map(|(at, series)| series.trend(db, titles, at < MAX_CHARTS)).collect()
}

/// An earlier value of this metric, in today's unit.
fn past_value(past: &Past, name: &str, metric: &Metric) -> Option<f64> {
    match past.metrics.get(name)? {
        (value, unit) if *unit == metric.unit => Some(*value),
        (value, unit) => units::convert(*value, unit.as_deref()?, metric.unit.as_deref()?),
    }
}

impl Series<'_> {
    fn date(&self, at: usize) -> String {
        self.points[at].0.started.strftime("%Y-%m-%d").to_string()
    }

    /// What differs between the run at this index and the one before it.
    fn event(&self, db: &Database, at: usize, change: Option<String>) -> Result<Event> {
        let old = db.setup(&self.points[at - 1].1.setup)?;
        let new = db.setup(&self.points[at].1.setup)?;
        let all = causes::with_commits(causes::setups(&old, &new), &old, &new, &self.points[at].0.ranges);
        let causes = wording::first_causes(&all, MAX_CAUSES);
        Ok(Event { date: self.date(at), run: self.points[at].0.id.clone(), change, causes })
    }

    fn trend(&self, db: &Database, titles: &Titles, with_chart: bool) -> Result<Trend> {
        let runs = self.values.len();
        let moved = Vec::from_iter((1..runs).filter(|at| self.points[*at].1.setup != self.points[at - 1].1.setup));
        let notation = self.metric.notation();
        let mut steps = Vec::new();
        let mut pins = moved.iter().rev().take(2).map(|at| self.event(db, *at, None)).collect::<Result<Vec<_>>>()?;
        pins.retain(|event| !event.causes.is_empty());
        for step in self.steps.iter().rev().take(MAX_EVENTS) {
            // Noise can put a change point a run or two beside its cause.
            let near = moved.iter().copied().filter(|at| at.abs_diff(step.index) <= 2);
            let at = near.min_by_key(|at| at.abs_diff(step.index)).unwrap_or(step.index);
            steps.push(self.event(db, at, Some(notation.difference(step.from, step.to)))?);
        }
        let ends = self.steps.first().zip(self.steps.last());
        let subject = format!("{} {}", self.cell.name(), self.name);
        let axis = axis_title(self.name, self.metric);
        let dates = [self.date(0), self.date(runs - 1)];
        Ok(Trend {
            title: titles.of(self.cell),
            anchor: anchor(self.cell),
            metric: self.name.to_owned(),
            runs,
            overall: ends.map(|(first, last)| notation.difference(first.from, last.to)),
            change_points: self.steps.len(),
            steps,
            pins,
            chart: with_chart.then(|| time::history(&subject, &axis, &self.values, &dates, &self.steps, &moved)),
        })
    }
}
