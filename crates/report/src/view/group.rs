//! The cells that are compared with each other: those of one model, or of one general benchmark.
//!
//! Within a group, a set is the valid, really measured cells that did the same work and were timed alike.

use super::cell::Figure;
use super::group_charts::{self, Axis};
use super::{anchor, board_of, label, ranking, sweep};
use crate::chart::Chart;
use crate::scores;
use boardrig_core::text;
use boardrig_recipe::{Better, Report};
use boardrig_results::metrics::definitions::Role;
use boardrig_results::metrics::units;
use boardrig_results::{Category, Flag, Measurement, Metric};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use std::collections::BTreeSet;

/// One comparison: its table, its conclusions and its charts.
#[derive(Serialize)]
pub struct Group {
    pub title: String,
    benchmark: String,
    model: Option<String>,
    metric: String,
    score: Option<&'static str>,
    /// The other metrics that its rows have, by which to choose among them.
    details: Vec<&'static str>,
    /// Who won, for each set with a contest.
    conclusions: Vec<String>,
    /// The same, each as the sentence that names the winner and the remarks after it.
    winners: Vec<(String, String)>,
    /// Whether `metric` or a detail is a rate already, so that no column has to work one out.
    is_rate: bool,
    /// What makes the cells unlike.
    caveats: Vec<String>,
    pub rows: Vec<Row>,
    pub bars: Vec<Chart>,
    pub pareto: Option<Chart>,
    /// The figures along each axis whose values are numbers.
    pub sweeps: Vec<Chart>,
    pub distributions: Vec<Chart>,
}

/// One cell's line in a group's table.
#[derive(Clone, Default, Serialize)]
pub struct Row {
    /// The cell's id.
    pub id: String,
    pub label: String,
    pub anchor: Option<String>,
    pub board: String,
    /// The axes that change the work; those along which cells compete; and the latter without the board.
    pub work: String,
    pub rival: String,
    stack: String,
    pub figure: Option<Figure>,
    score: Option<Figure>,
    /// By name, those of the group's `details` that it has.
    details: IndexMap<&'static str, Figure>,
    pub rank: Option<usize>,
    pub tied: bool,
    /// A letter for the way it was timed, where a group has several.
    pub timing: Option<char>,
    /// Why it is not ranked.
    pub mark: Option<String>,
    source: Option<String>,
    pub on_front: bool,
    fps: Option<f64>,
    pub fps_per_watt: Option<f64>,
    pub fps_per_price: Option<f64>,
}

/// A row while it is being ranked and drawn, with the results behind it.
pub struct Entry<'a> {
    pub cell: &'a Measurement,
    pub metric: Option<&'a Metric>,
    pub score: Option<&'a Metric>,
    /// The index of its set, and of its way of timing, if it is ranked.
    pub set: Option<usize>,
    pub timing: Option<usize>,
    /// The value, negated where higher is better.
    pub cost: f64,
    pub row: Row,
}

/// A published cell joins every group of its model.
pub fn groups(measured: &[Measurement], published: &[Measurement], report: &Report) -> Vec<Group> {
    let mut groups: IndexMap<(&str, Option<String>), Vec<&Measurement>> = IndexMap::new();
    for cell in measured {
        groups.entry((&cell.benchmark, cell.axes.get("model").map(|name| name.to_lowercase()))).or_default().push(cell);
    }
    for cell in published {
        let model = cell.axes.get("model").map(|name| name.to_lowercase());
        let fitting = groups.keys().filter(|key| key.1 == model && (model.is_some() || key.0 == cell.benchmark));
        let keys: Vec<_> = fitting.cloned().collect();
        for key in if keys.is_empty() { vec![(cell.benchmark.as_str(), model)] } else { keys } {
            groups.entry(key).or_default().push(cell);
        }
    }
    let several = groups.keys().map(|(benchmark, _)| benchmark).collect::<BTreeSet<_>>().len() > 1;
    let mut all: Vec<Group> = groups.values().map(|cells| Group::new(cells, report, several)).collect();
    all.sort_by_key(|group| group.rows.iter().all(|row| row.figure.is_none()));
    all
}

/// How a figure was timed, in words. Figures that differ in this are never ranked together.
fn timing(cell: &Measurement, name: &str, metric: &Metric, with_size: bool) -> String {
    if !with_size {
        return timing_method(name, metric);
    }
    let input = cell.conditions.facts.get("input").map(|shape| format!("input {shape}"));
    text::list([Some(timing_method(name, metric)), input].into_iter().flatten())
}

/// The same without the input's size, in which models differ anyway.
pub fn timing_method(name: &str, metric: &Metric) -> String {
    let statistic = metric.statistic.as_ref().map_or("single runs".to_owned(), |kind| format!("the tool's {kind}"));
    let unstated_unit = metric.unit.as_deref().filter(|unit| units::of_name(name) != Some(unit));
    let unit = unstated_unit.map(|unit| format!("in {unit}"));
    text::list([metric.scope.clone(), Some(statistic), unit].into_iter().flatten())
}

/// The axes that change the work, in words.
fn work(cell: &Measurement, report: &Report) -> String {
    label(cell, |axis| axis != "model" && !report.rank_across.iter().any(|competing| competing == axis))
}

/// Whether a model's cells that would compete had inputs of different sizes. An axis of sizes keeps its values apart already.
fn rivals_differ_in_size(cells: &[&Measurement], report: &Report) -> bool {
    let mut sizes = IndexMap::new();
    cells.iter().filter(|cell| cell.is_valid()).any(|cell| {
        let size = cell.conditions.facts.get("input");
        *sizes.entry((cell.axes.get("model"), work(cell, report))).or_insert(size) != size
    })
}

/// Why a cell is not ranked by this metric, if it is not.
fn mark(cell: &Measurement, name: &str) -> Option<String> {
    let flags = text::list(cell.faults().map(Flag::name));
    match cell.metrics.get(name) {
        _ if !flags.is_empty() => Some(flags),
        _ if !cell.is_valid() => Some(cell.status.name().to_owned()),
        _ if cell.judgement.has(Category::Unmet) => Some("unmet requirement".to_owned()),
        None if cell.flags.contains(&Flag::Published) => Some(Flag::Published.name()),
        None => Some(format!("no {name}")),
        Some(metric) => cell.origin(metric).map(Flag::name),
    }
}

/// The value of the cell's metric in this role, if one can divide by it.
fn positive(cell: &Measurement, role: Role) -> Option<f64> {
    cell.with_role(role).map(|metric| metric.value).filter(|value| *value > 0.0)
}

impl Row {
    /// `shown` are the axes that its label names.
    pub fn new(cell: &Measurement, name: &str, score: Option<&str>, shown: &BTreeSet<&str>, report: &Report) -> Row {
        let rate = positive(cell, Role::Rate).or(positive(cell, Role::Latency).map(|ms| 1000.0 / ms));
        let fps = if cell.is_valid() { rate } else { None };
        let competing = BTreeSet::from_iter(report.rank_across.iter().map(String::as_str));
        let full = label(cell, |axis| shown.contains(axis));
        let rival = label(cell, |axis| shown.contains(axis) && competing.contains(axis));
        Row {
            id: cell.id.clone(),
            label: if full.is_empty() { board_of(cell).to_owned() } else { full },
            anchor: if cell.flags.contains(&Flag::Published) { None } else { Some(anchor(cell)) },
            board: board_of(cell).to_owned(),
            work: work(cell, report),
            rival: if rival.is_empty() { board_of(cell).to_owned() } else { rival },
            stack: label(cell, |axis| axis != "board" && competing.contains(axis)),
            figure: Figure::of(cell, name),
            score: score.and_then(|score| Figure::of(cell, score)),
            details: scores::details(&[cell])
                .into_iter()
                .filter_map(|name| Some((name, Figure::of(cell, name)?)))
                .collect(),
            mark: mark(cell, name),
            source: cell.conditions.facts.get("source").cloned(),
            fps,
            fps_per_watt: fps.zip(positive(cell, Role::Power)).map(|(fps, watts)| fps / watts),
            fps_per_price: fps.zip(cell.board.price.filter(|price| *price > 0.0)).map(|(fps, price)| fps / price),
            ..Row::default()
        }
    }
}

impl Entry<'_> {
    /// Rows are sorted by this, then by cost: work by work and set by set, with the unranked ones last.
    fn place(&self, works: &IndexSet<String>) -> impl Ord + use<> {
        let work = works.get_index_of(&self.row.work);
        (work, self.set.is_none(), self.set, !self.cell.is_valid(), self.metric.is_none())
    }
}

/// The letter that stands for a way of timing.
fn letter(timing: usize) -> char {
    char::from(b'A' + (timing % 26) as u8)
}

impl Group {
    /// All its charts.
    pub fn charts(&self) -> impl Iterator<Item = &Chart> {
        self.sweeps.iter().chain(&self.bars).chain(&self.pareto).chain(&self.distributions)
    }

    pub fn new(cells: &[&Measurement], report: &Report, name_benchmark: bool) -> Group {
        let main = cells.iter().find_map(|cell| cell.main_metric(&report.metric));
        let name = main.map_or(&report.metric, |(name, _)| name);
        let better = main.and_then(|(_, metric)| metric.better);
        let mut scores = scores::against_labels(cells).into_iter().chain(scores::worst_of_each(cells));
        let score = scores.find(|score| score != name);
        let mut shown = BTreeSet::from_iter(cells.iter().flat_map(|cell| cell.axes.keys()).map(String::as_str));
        shown
            .retain(|&axis| axis != "model" && cells.iter().any(|cell| cell.axes.get(axis) != cells[0].axes.get(axis)));
        shown.extend(["backend", "precision"]);

        let sign = better.map_or(0.0, |better| if better == Better::Lower { 1.0 } else { -1.0 });
        let sizes_differ = rivals_differ_in_size(cells, report);
        let mut sets = IndexSet::new();
        let mut timings = IndexSet::new();
        let mut entries = Vec::new();
        for &cell in cells {
            let row = Row::new(cell, name, score, &shown, report);
            let metric = cell.metrics.get(name);
            let ranked = if row.mark.is_none() { metric } else { None };
            let timing = ranked.map(|metric| timings.insert_full(timing(cell, name, metric, sizes_differ)).0);
            let set = timing.map(|timing| sets.insert_full((row.work.clone(), timing)).0);
            let cost = metric.map_or(0.0, |metric| sign * metric.value);
            let score = score.and_then(|score| cell.metrics.get(score));
            entries.push(Entry { cell, metric, score, set, timing, cost, row });
        }
        let works: IndexSet<String> = entries.iter().map(|entry| entry.row.work.clone()).collect();
        entries.sort_by(|a, b| a.place(&works).cmp(&b.place(&works)).then(a.cost.total_cmp(&b.cost)));

        let mut caveats = IndexSet::new();
        if timings.len() > 1 {
            let ways = Vec::from_iter(timings.iter().enumerate().map(|(at, way)| format!("({}) {way}", letter(at))));
            caveats.insert(format!("Not timed alike, so ranked apart: {}.", ways.join("; ")));
            for entry in &mut entries {
                entry.row.timing = entry.timing.map(letter);
            }
        }
        let mut winners = Vec::new();
        for set in entries.chunk_by_mut(|a, b| a.set == b.set) {
            if set[0].set.is_some() && set.len() > 1 && better.is_some() {
                let differences = ranking::conditions(set);
                winners.push(ranking::conclude(set, name, score, !differences.is_empty()));
                caveats.extend(differences);
                ranking::mark_front(set, name, score);
            }
        }

        let benchmark = cells[0].benchmark.clone();
        let model = cells[0].axes.get("model").cloned();
        let title = match &model {
            Some(model) if name_benchmark => format!("{model} ({benchmark})"),
            model => model.as_ref().unwrap_or(&benchmark).clone(),
        };
        let axis = Axis::of(name, &entries);
        let numeric = sweep::numeric_axes(&entries);
        let sweeps = numeric.iter().flat_map(|along| sweep::charts(&title, along, &shown, &axis, score, &entries));
        // Bars would take a chart for each of the model's sizes.
        let is_swept = model.is_some() && works.len() > 1 && !numeric.is_empty();
        let pareto =
            score.and_then(|score| group_charts::pareto(&title, &axis, score, &entries, &[], |entry| entry.timing));
        let details: Vec<_> = scores::details(cells).into_iter().filter(|detail| detail != name).collect();
        Group {
            sweeps: sweeps.collect(),
            bars: if is_swept { Vec::new() } else { group_charts::bars(&title, &axis, better, &entries) },
            pareto: if is_swept { None } else { pareto },
            distributions: group_charts::distributions(&title, &entries),
            rows: entries.into_iter().map(|entry| entry.row).collect(),
            metric: name.to_owned(),
            caveats: caveats.into_iter().collect(),
            title,
            benchmark,
            model,
            score,
            conclusions: winners.iter().map(|(winner, remarks)| format!("{winner}{remarks}")).collect(),
            winners,
            is_rate: details.iter().copied().chain([name.as_str()]).any(|name| Role::of(name) == Role::Rate),
            details,
        }
    }
}
