//! Each cell's valid results on the same board over earlier runs, with the change points and what changed there.

use super::{Titles, anchor, axis};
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

#[derive(Serialize)]
struct Event {
    date: String,
    run: String,
    change: Option<String>,
    causes: Vec<String>,
}

struct Line<'a> {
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
    let mut lines = Vec::new();
    for cell in cells {
        let main = cell.main_metric(wanted).map(|(name, _)| name);
        for (name, metric) in
            cell.metrics.iter().filter(|(name, metric)| main == Some(name) || metric.verdict.is_some())
        {
            let value = |summary: &Past| match summary.metrics.get(name)? {
                (value, unit) if *unit == metric.unit => Some(*value),
                (value, unit) => units::convert(*value, unit.as_deref()?, metric.unit.as_deref()?),
            };
            let known = by_cell.get(&(cell.id.as_str(), &cell.board.name)).into_iter().flatten();
            let (points, values): (Vec<_>, Vec<_>) = known.filter_map(|point| Some((*point, value(point.1)?))).unzip();
            let steps = change_points::steps(&values);
            if values.len() > 1 && (main == Some(name) || !steps.is_empty()) {
                lines.push(Line { cell, name, metric, points, values, steps });
            }
        }
    }
    lines.sort_by_key(|line| std::cmp::Reverse(line.steps.last().map(|step| line.points[step.index].0.started)));
    lines.iter().enumerate().map(|(at, line)| line.trend(db, titles, at < MAX_CHARTS)).collect()
}

impl Line<'_> {
    fn date(&self, at: usize) -> String {
        self.points[at].0.started.strftime("%Y-%m-%d").to_string()
    }

    /// What differs between two runs, dated at a third.
    fn event(&self, db: &Database, at: usize, (from, to): (usize, usize), change: Option<String>) -> Result<Event> {
        let all = causes::setups(&db.setup(&self.points[from].1.setup)?, &db.setup(&self.points[to].1.setup)?);
        let causes = wording::first_causes(&all, MAX_CAUSES);
        Ok(Event { date: self.date(at), run: self.points[at].0.id.clone(), change, causes })
    }

    fn trend(&self, db: &Database, titles: &Titles, with_chart: bool) -> Result<Trend> {
        let last = self.values.len() - 1;
        let moved: Vec<usize> =
            (1..=last).filter(|at| self.points[*at].1.setup != self.points[at - 1].1.setup).collect();
        // Noise can put a change point a run or two beside its cause.
        let step = |step: &change_points::Step| {
            let near = moved
                .iter()
                .copied()
                .filter(|at| at.abs_diff(step.index) <= 2)
                .min_by_key(|at| at.abs_diff(step.index));
            let at = near.unwrap_or(step.index);
            self.event(db, at, (at - 1, at), Some(self.metric.notation().difference(step.from, step.to)))
        };
        let pin = |at: &usize| self.event(db, *at, (at - 1, *at), None);
        let (subject, dates) = (format!("{} {}", self.cell.name(), self.name), [self.date(0), self.date(last)]);
        Ok(Trend {
            title: titles.of(self.cell),
            anchor: anchor(self.cell),
            metric: self.name.to_owned(),
            runs: self.values.len(),
            overall: self
                .steps
                .first()
                .zip(self.steps.last())
                .map(|(first, last)| self.metric.notation().difference(first.from, last.to)),
            change_points: self.steps.len(),
            steps: self.steps.iter().rev().take(MAX_EVENTS).map(step).collect::<Result<_>>()?,
            pins: moved.iter().rev().take(2).map(pin).collect::<Result<_>>()?,
            chart: with_chart.then(|| {
                time::history(
                    &subject,
                    &axis(self.name, self.metric),
                    &self.values,
                    [&dates[0], &dates[1]],
                    &self.steps,
                    &moved,
                )
            }),
        })
    }
}
