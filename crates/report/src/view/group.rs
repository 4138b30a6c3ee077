//! The cells that are compared with each other: those of one model, or of one general benchmark.
//!
//! Within a group, a set is the valid, really measured cells that did the same work and were timed alike.

use super::cell::{Figure, is_brief, is_shown_score};
use super::{anchor, axis, board_of, drawings, label, microsecond_axis, ranking};
use crate::chart::Chart;
use boardrig_core::text;
use boardrig_recipe::{Better, Report};
use boardrig_results::metrics::definitions::{self, Role};
use boardrig_results::metrics::units;
use boardrig_results::{Category, Flag, Measurement, Metric};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Serialize)]
pub struct Group {
    pub title: String,
    benchmark: String,
    model: Option<String>,
    metric: String,
    score: Option<&'static str>,
    /// Who won, for each set with a contest.
    conclusions: Vec<String>,
    /// What makes the cells unlike.
    caveats: Vec<String>,
    pub rows: Vec<Row>,
    pub bars: Vec<Chart>,
    pub pareto: Option<Chart>,
    pub distributions: Vec<Chart>,
}

#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub label: String,
    pub anchor: Option<String>,
    pub board: String,
    /// The axes that change the work; those along which cells compete; and the latter without the board.
    pub work: String,
    pub rival: String,
    stack: String,
    pub figure: Option<Figure>,
    score: Option<Figure>,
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

pub struct Entry<'a> {
    pub cell: &'a Measurement,
    pub metric: Option<&'a Metric>,
    pub score: Option<&'a Metric>,
    /// The index of its set, and of its way of timing.
    pub set: Option<(usize, usize)>,
    /// The value, negated where higher is better.
    pub cost: f64,
    pub row: Row,
}

/// A published cell joins every group of its model.
pub fn groups(measured: &[Measurement], published: &[Measurement], report: &Report) -> Vec<Group> {
    let model = |cell: &Measurement| cell.axes.get("model").map(|model| model.to_lowercase());
    let mut groups: IndexMap<(&str, Option<String>), Vec<&Measurement>> = IndexMap::new();
    measured.iter().for_each(|cell| groups.entry((&cell.benchmark, model(cell))).or_default().push(cell));
    for cell in published {
        let fits = |(benchmark, theirs): &&(&str, Option<String>)| {
            *theirs == model(cell) && (theirs.is_some() || *benchmark == cell.benchmark)
        };
        let homes: Vec<_> = groups.keys().filter(fits).cloned().collect();
        for key in if homes.is_empty() { vec![(cell.benchmark.as_str(), model(cell))] } else { homes } {
            groups.entry(key).or_default().push(cell);
        }
    }
    let several = groups.keys().map(|(benchmark, _)| benchmark).collect::<BTreeSet<_>>().len() > 1;
    let mut all: Vec<Group> = groups.values().map(|cells| Group::new(cells, report, several)).collect();
    all.sort_by_key(|group| group.bars.is_empty());
    all
}

/// How a figure was timed, in words. Figures that differ in this are never ranked together.
fn timing(cell: &Measurement, name: &str, metric: &Metric) -> String {
    let statistic = metric.statistic.as_ref().map_or("single runs".to_owned(), |kind| format!("the tool's {kind}"));
    let input = cell.conditions.facts.get("input").map(|shape| format!("input {shape}"));
    let unit = unstated_unit(name, metric).map(|unit| format!("in {unit}"));
    text::list([metric.scope.clone(), Some(statistic), input, unit].into_iter().flatten())
}

fn unstated_unit<'a>(name: &str, metric: &'a Metric) -> Option<&'a str> {
    metric.unit.as_deref().filter(|unit| units::of_name(name) != Some(unit))
}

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

impl Row {
    fn new(cell: &Measurement, name: &str, score: Option<&str>, shown: &BTreeSet<&str>, report: &Report) -> Row {
        let figure = |name: &str| cell.metrics.get(name).map(|metric| Figure::new(cell, name, metric));
        let positive = |value: &f64| *value > 0.0;
        let value = |role| cell.with_role(role).map(|metric| metric.value).filter(positive);
        let fps = value(Role::Rate).or(value(Role::Latency).map(|ms| 1000.0 / ms)).filter(|_| cell.is_valid());
        let competes = |axis: &str| report.rank_across.iter().any(|rival| rival == axis);
        let or_board = |label: String| if label.is_empty() { board_of(cell).to_owned() } else { label };
        Row {
            label: or_board(label(cell, |axis| shown.contains(axis))),
            anchor: (!cell.flags.contains(&Flag::Published)).then(|| anchor(cell)),
            board: board_of(cell).to_owned(),
            work: label(cell, |axis| axis != "model" && !competes(axis)),
            rival: or_board(label(cell, |axis| shown.contains(axis) && competes(axis))),
            stack: label(cell, |axis| axis != "board" && competes(axis)),
            figure: figure(name),
            score: score.and_then(figure),
            mark: mark(cell, name),
            source: cell.conditions.facts.get("source").cloned(),
            fps,
            fps_per_watt: fps.zip(value(Role::Power)).map(|(fps, watts)| fps / watts),
            fps_per_price: fps.zip(cell.board.price.filter(positive)).map(|(fps, price)| fps / price),
            ..Row::default()
        }
    }
}

impl Group {
    fn new(cells: &[&Measurement], report: &Report, name_benchmark: bool) -> Group {
        let main = cells.iter().find_map(|cell| cell.main_metric(&report.metric));
        let name = main.map_or(&report.metric, |(name, _)| name);
        let better = main.and_then(|(_, metric)| metric.better);
        let scored = |score: &&str| score != name && cells.iter().any(|cell| cell.metrics.contains_key(*score));
        let score = definitions::names(is_shown_score).find(scored);
        let varies = |axis: &&str| cells.iter().any(|cell| cell.axes.get(*axis) != cells[0].axes.get(*axis));
        let axes = cells.iter().flat_map(|cell| cell.axes.keys()).map(String::as_str).filter(|axis| *axis != "model");
        let shown = axes.collect::<BTreeSet<_>>().into_iter().filter(varies).chain(["backend", "precision"]).collect();

        let (mut sets, mut timings) = (IndexSet::new(), IndexSet::new());
        let entry = |cell| {
            let (row, metric) = (Row::new(cell, name, score, &shown, report), cell.metrics.get(name));
            let ranked = metric.filter(|_| row.mark.is_none());
            let timed = ranked.map(|metric| timings.insert_full(timing(cell, name, metric)).0);
            let set = timed.map(|timed| (sets.insert_full((row.work.clone(), timed)).0, timed));
            let sign = better.map_or(0.0, |better| if better == Better::Lower { 1.0 } else { -1.0 });
            let cost = metric.map_or(0.0, |metric| sign * metric.value);
            Entry { cell, metric, score: score.and_then(|score| cell.metrics.get(score)), set, cost, row }
        };
        let mut entries: Vec<Entry> = cells.iter().copied().map(entry).collect();
        let works: IndexSet<String> = entries.iter().map(|entry| entry.row.work.clone()).collect();
        let place = |entry: &Entry| {
            let work = works.get_index_of(&entry.row.work);
            (work, entry.set.is_none(), entry.set, !entry.cell.is_valid(), entry.metric.is_none())
        };
        entries.sort_by(|a, b| place(a).cmp(&place(b)).then(a.cost.total_cmp(&b.cost)));

        let letter = |timed: usize| (timings.len() > 1).then(|| char::from(b'A' + (timed % 26) as u8));
        let ways = timings.iter().enumerate().filter_map(|(timed, way)| Some(format!("({}) {way}", letter(timed)?)));
        let apart =
            ways.reduce(|a, b| format!("{a}; {b}")).map(|ways| format!("Not timed alike, so ranked apart: {ways}."));
        let (mut conclusions, mut caveats) = (Vec::new(), IndexSet::<String>::from_iter(apart));
        for set in entries.chunk_by_mut(|a, b| a.set == b.set) {
            let Some((_, timed)) = set[0].set else { continue };
            set.iter_mut().for_each(|entry| entry.row.timing = letter(timed));
            if set.len() > 1 && better.is_some() {
                let differences = ranking::conditions(set);
                conclusions.push(ranking::conclude(set, (name, score), !differences.is_empty()));
                caveats.extend(differences);
                ranking::mark_front(set, (name, score));
            }
        }

        let (benchmark, model) = (cells[0].benchmark.clone(), cells[0].axes.get("model").cloned());
        let title = match &model {
            Some(model) if name_benchmark => format!("{model} ({benchmark})"),
            model => model.as_ref().unwrap_or(&benchmark).clone(),
        };
        let axis = main.map_or(name.clone(), |(name, metric)| axis(name, metric));
        let brief = entries.iter().filter_map(|entry| entry.metric).all(is_brief);
        let axis = if brief { (microsecond_axis(name), 1e3) } else { (axis, 1.0) };
        Group {
            bars: drawings::bars(&title, &axis, better, &entries),
            pareto: score.and_then(|score| drawings::pareto(&title, (&axis, score), &entries)),
            distributions: drawings::distributions(&title, &entries),
            rows: entries.into_iter().map(|entry| entry.row).collect(),
            metric: name.to_owned(),
            caveats: caveats.into_iter().collect(),
            title,
            benchmark,
            model,
            score,
            conclusions,
        }
    }
}
