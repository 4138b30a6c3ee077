//! What a report says, as the data that templates are given. `docs/results.md` lists it for users' own templates.
//!
//! A `Page` is the whole. `outcome` has the verdict, and `junit` the same as test cases. `cell` shows one measurement.
//! `group` sets cells side by side, with `ranking`, `group_charts`, `sweep` and `overview`, and `front` does so across
//! models. `history` and `lab` look back over earlier runs.
//! This file also names cells and axes for all of them.

mod cell;
mod front;
mod group;
mod group_charts;
mod history;
mod junit;
mod lab;
mod outcome;
mod overview;
mod ranking;
mod sweep;

pub use outcome::Outcome;

use super::chart::Chart;
use boardrig_core::{Result, text};
use boardrig_recipe::{Report, Section};
use boardrig_results::metrics::definitions::{self, Role, heading};
use boardrig_results::metrics::units;
use boardrig_results::{Database, Measurement, Metric, Run, natural_order};
use cell::Cell;
use serde::Serialize;

/// Everything that a template can use.
#[derive(Serialize)]
pub struct Page {
    title: String,
    sections: Vec<Section>,
    run: Run,
    started: String,
    duration: Option<String>,
    outcome: Outcome,
    cases: Vec<junit::Case>,
    cells: Vec<Cell>,
    groups: Vec<group::Group>,
    fronts: Vec<front::Front>,
    overview: overview::Overview,
    trends: Vec<history::Trend>,
    /// How many runs the trends go back, this one included.
    runs: usize,
    boards: Vec<lab::Board>,
    /// The scores that a table may have a column for, each with whether it is the float model's own.
    scores: Vec<(&'static str, bool)>,
    /// The times around the latency that a table may have a column for.
    stages: Vec<&'static str>,
}

impl Page {
    /// Reads the run, and as much history as the report asks for.
    pub fn new(db: &Database, run: &Run, report: &Report) -> Result<Page> {
        let mut measured = db.measurements(&run.id)?;
        let titles = Titles::new(&measured);
        measured.sort_by_cached_key(|cell| natural_order(&titles.of(cell)));
        let (publications, mut runs) = db.everything()?.into_iter().partition::<Vec<_>, _>(|run| run.published);
        let mut published = Vec::new();
        for publication in publications.iter().filter(|other| report.published && other.id != run.id) {
            published.extend(db.measurements(&publication.id)?);
        }
        runs.truncate(runs.iter().position(|other| other.id == run.id).map_or(0, |at| at + 1));
        runs.retain(|earlier| run.continues(earlier));
        runs.drain(..runs.len().saturating_sub(report.history.max(1)));
        let past = runs.into_iter().map(|run| Ok((db.summaries(&run.id)?, run))).collect::<Result<Vec<_>>>()?;
        let outcome = Outcome::new(run, &measured);
        let groups = group::groups(&measured, &published, report);
        let seconds = run.finished.map(|end| end.duration_since(run.started).unsigned_abs().as_secs());
        let names = run.targets.iter().map(|target| target.split_once('/').map_or(target.as_str(), |(_, name)| name));
        let targets = text::list(names);
        let trends = history::trends(db, &past, &measured, &titles, &report.metric)?;
        let scores = definitions::names(|role| role.is_scored() && role != Role::Loss);
        Ok(Page {
            title: report.title.clone().unwrap_or(if targets.is_empty() { run.id.clone() } else { targets }),
            sections: report.sections.clone(),
            run: run.clone(),
            started: run.started.strftime("%Y-%m-%d %H:%M UTC").to_string(),
            duration: seconds.map(|seconds| text::duration(std::time::Duration::from_secs(seconds))),
            cases: junit::cases(run, &measured, &outcome),
            outcome,
            cells: measured.iter().map(|one| Cell::new(one, run, &titles, &report.metric)).collect(),
            fronts: front::fronts(&measured, &titles, report),
            overview: overview::Overview::new(&groups),
            groups,
            runs: trends.iter().map(|trend| trend.runs).max().unwrap_or(1),
            trends,
            boards: lab::boards(&past, &measured),
            stages: definitions::names(|role| role == Role::Stage).collect(),
            scores: scores.map(|name| (name, Role::of(name) == Role::FloatScore)).collect(),
        })
    }

    /// Every chart on the page.
    pub fn charts(&self) -> impl Iterator<Item = &Chart> {
        let fronts = self.fronts.iter().flat_map(|front| &front.chart);
        let groups = self.groups.iter().flat_map(group::Group::charts);
        let thermal = self.cells.iter().flat_map(|cell| &cell.thermal);
        fronts.chain(groups).chain(thermal).chain(self.trends.iter().flat_map(|trend| &trend.chart))
    }
}

/// Where a cell stands among those that it competes with.
pub struct Standing {
    pub id: String,
    /// `None` for a cell that is not ranked, or has no rival.
    pub rank: Option<usize>,
    pub is_tied: bool,
}

/// The cells in the order of their ranks. The rules are the report's, but several models compete with each other.
pub fn standings(cells: &[&Measurement]) -> Vec<Standing> {
    if cells.is_empty() {
        return Vec::new();
    }
    let rows = group::Group::new(cells, &Report::default(), false).rows.into_iter();
    rows.map(|row| Standing { id: row.id, rank: row.rank, is_tied: row.tied }).collect()
}

/// The id of a cell's place in the HTML report.
fn anchor(cell: &Measurement) -> String {
    format!("cell-{}", boardrig_core::Digest::of(&cell.id).short())
}

/// The title of a chart's axis, such as `Latency (ms)`.
pub(super) fn axis_title(name: &str, metric: &Metric) -> String {
    let in_name = heading(name) == name && units::of_name(name) == metric.unit.as_deref();
    match metric.unit.as_deref().filter(|unit| !in_name && *unit != name) {
        Some(unit) => format!("{} ({unit})", heading(name)),
        None => heading(name).to_owned(),
    }
}

/// The board as the benchmark names it, which may be a type.
fn board_of(cell: &Measurement) -> &str {
    cell.axes.get("board").or(cell.board.name.as_ref()).map_or("", String::as_str)
}

/// A cell's axes in words, such as `rdk-x5 · hb-mapper · int8 · threads=2`, leaving out those that `keep` refuses.
fn label(cell: &Measurement, keep: impl Fn(&str) -> bool) -> String {
    const PLAIN: [&str; 5] = ["model", "board", "backend", "precision", "variant"];
    let plain = PLAIN.iter().filter(|axis| keep(axis)).filter_map(|axis| cell.axes.get(*axis).cloned());
    let others = cell.axes.iter().filter(|(axis, _)| keep(axis) && !PLAIN.contains(&axis.as_str()));
    plain.chain(others.map(|(axis, value)| format!("{axis}={value}"))).collect::<Vec<_>>().join(" · ")
}

/// Names cells by what tells them from the others of their run.
struct Titles {
    several_benchmarks: bool,
    /// Whether every cell is on the same board, or type of board.
    one_board: bool,
}

impl Titles {
    fn new(cells: &[Measurement]) -> Titles {
        let several_benchmarks = cells.iter().any(|cell| cell.benchmark != cells[0].benchmark);
        Titles { several_benchmarks, one_board: cells.iter().all(|cell| board_of(cell) == board_of(&cells[0])) }
    }

    fn of(&self, cell: &Measurement) -> String {
        match label(cell, |axis| axis != "board" || !self.one_board) {
            axes if axes.is_empty() => cell.benchmark.clone(),
            axes if !self.several_benchmarks => axes,
            axes => format!("{}: {axes}", cell.benchmark),
        }
    }
}
