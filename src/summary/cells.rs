//! A benchmark's cells as one table: what each is, how fast, how accurate, and whether it counts.
//!
//! A terminal that is too narrow loses the least important parts first. Output that goes elsewhere has them all.

use super::styled;
use crate::context::table;
use boardrig_engine::Outcome;
use boardrig_engine::plan::Task;
use boardrig_report::{Standing, scores};
use boardrig_results::metrics::definitions::{LATENCY, Role};
use boardrig_results::{Measurement, Metric, Status, csv_export};
use console::style;
use indexmap::IndexSet;

/// A cell, and how it ended.
pub type Row<'a> = (&'a Task<'a>, &'a Outcome);

/// The axes that come first, in this order.
const LEADING_AXES: [&str; 4] = ["model", "board", "backend", "precision"];

/// What a column is for, which decides when it goes.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Rank,
    Axis,
    Headline,
    Score,
    Detail,
    Status,
}

struct Column {
    part: Part,
    title: String,
    values: Vec<String>,
    /// The values without their intervals.
    brief: Option<Vec<String>>,
}

/// A table with a title line, which also takes the axes that all rows share once they are moved there.
pub struct CellTable {
    title: String,
    shared: Vec<String>,
    columns: Vec<Column>,
}

impl CellTable {
    /// The rows as they are given.
    pub fn new(title: &str, rows: &[Row]) -> CellTable {
        let cells = measurements(rows);
        let headlines: IndexSet<&str> = cells.iter().filter_map(|cell| main_metric(cell)).collect();
        let labelled = cells.iter().filter_map(|cell| scores::against_labels(&[cell]));
        let mut shown_scores: IndexSet<&str> = labelled.chain(scores::worst_of_each(&cells)).collect();
        shown_scores.retain(|name| !headlines.contains(name));
        let gated = cells.iter().flat_map(|cell| &cell.metrics).filter(|(_, metric)| metric.verdict.is_some());
        let mut gated: IndexSet<&str> = gated.map(|(name, _)| name.as_str()).collect();
        gated.retain(|name| !headlines.contains(name) && !shown_scores.contains(name));

        let mut columns = Vec::from_iter(headlines.iter().map(|name| Column::of_metric(Part::Headline, name, rows)));
        columns.extend(shown_scores.iter().map(|name| Column::of_metric(Part::Score, name, rows)));
        columns.extend(gated.iter().map(|name| Column::of_metric(Part::Headline, name, rows)));
        if cells.iter().any(|cell| samples_scored(cell).is_some()) {
            let counts = rows.iter().map(|(_, outcome)| samples_scored(outcome.measurement.as_deref()?));
            let counts = counts.map(|count| count.map(|count| count.to_string()).unwrap_or_default());
            columns.push(Column::new(Part::Detail, "samples", counts));
        }
        columns.push(Column::new(Part::Status, "status", rows.iter().map(|(_, outcome)| status(outcome))));
        let taken: Vec<&str> = columns.iter().map(|column| column.title.as_str()).collect();
        let axes = axis_columns(rows, &taken);
        columns.splice(..0, axes);
        CellTable { title: title.to_owned(), shared: Vec::new(), columns }
    }

    /// The rows by rank, with what else decides between them.
    pub fn ranked(title: &str, rows: &[Row]) -> CellTable {
        let standings = boardrig_report::standings(&measurements(rows));
        let in_order = standings.iter().filter_map(|standing| rows.iter().find(|(task, _)| task.id == standing.id));
        let rows: Vec<Row> = in_order.copied().collect();
        let mut table = CellTable::new(title, &rows);
        table.move_shared_axes(&["backend", "precision"]);
        for name in scores::details(&measurements(&rows)) {
            if table.columns.iter().all(|column| column.title != name) {
                let part = if Role::of(name) == Role::Rate { Part::Headline } else { Part::Detail };
                let mut column = Column::of_metric(part, name, &rows);
                column.drop_intervals();
                table.columns.insert(table.columns.len() - 1, column);
            }
        }
        table.columns.retain(|column| column.title != "samples");
        table.drop_status_if_all_measured();
        if standings.iter().any(|standing| standing.rank.is_some()) {
            table.columns.insert(0, Column::new(Part::Rank, "#", standings.iter().map(rank)));
        }
        table
    }

    /// The table as text, no wider than the terminal if it goes to one and can be made to fit.
    pub fn render(mut self) -> String {
        if let Some((_, width)) = console::Term::stdout().size_checked() {
            self.fit(usize::from(width));
        }
        let header: Vec<&str> = self.columns.iter().map(|column| column.title.as_str()).collect();
        let count = self.columns.first().map_or(0, |column| column.values.len());
        let rows = (0..count).map(|row| self.columns.iter().map(|column| column.values[row].clone()).collect());
        let shared: String = self.shared.iter().map(|axis| format!("  {axis}")).collect();
        format!("{}{shared}\n{}", style(&self.title).bold().underlined(), table(&header, rows))
    }

    fn fit(&mut self, width: usize) {
        if self.width() > width {
            self.move_shared_axes(&[]);
            self.drop_status_if_all_measured();
        }
        if self.width() > width {
            self.drop_intervals(Part::Score);
        }
        while self.width() > width
            && let Some(last) = self.columns.iter().rposition(|column| column.part == Part::Detail)
        {
            self.columns.remove(last);
        }
        if self.width() > width {
            self.drop_intervals(Part::Headline);
        }
    }

    fn width(&self) -> usize {
        self.columns.iter().map(|column| column.width() + 2).sum::<usize>().saturating_sub(2)
    }

    /// Moves each axis that has one value to the title line, apart from those to `keep`.
    fn move_shared_axes(&mut self, keep: &[&str]) {
        let shared = self.columns.extract_if(.., |column| {
            let is_constant = column.values.iter().all(|value| *value == column.values[0]);
            column.part == Part::Axis && is_constant && !keep.contains(&column.title.as_str())
        });
        self.shared.extend(shared.filter_map(|column| Some(format!("{}={}", column.title, column.values.first()?))));
    }

    fn drop_status_if_all_measured(&mut self) {
        self.columns.retain(|column| {
            let says_more = column.values.iter().any(|text| console::strip_ansi_codes(text) != Status::Measured.name());
            column.part != Part::Status || says_more
        });
    }

    fn drop_intervals(&mut self, part: Part) {
        self.columns.iter_mut().filter(|column| column.part == part).for_each(Column::drop_intervals);
    }
}

impl Column {
    fn new(part: Part, title: &str, values: impl Iterator<Item = String>) -> Column {
        Column { part, title: title.to_owned(), values: values.collect(), brief: None }
    }

    fn of_metric(part: Part, name: &str, rows: &[Row]) -> Column {
        let mut values = Vec::new();
        let mut brief = Vec::new();
        for (_, outcome) in rows {
            let metric = outcome.measurement.as_ref().and_then(|cell| cell.metrics.get(name));
            values.push(metric.map(|metric| figure(metric, &interval(metric), outcome)).unwrap_or_default());
            brief.push(metric.map(|metric| figure(metric, "", outcome)).unwrap_or_default());
        }
        Column { part, title: name.to_owned(), values, brief: Some(brief) }
    }

    fn drop_intervals(&mut self) {
        if let Some(brief) = self.brief.take() {
            self.values = brief;
        }
    }

    fn width(&self) -> usize {
        self.values.iter().chain([&self.title]).map(|text| console::measure_text_width(text)).max().unwrap_or(0)
    }
}

fn measurements<'a>(rows: &[Row<'a>]) -> Vec<&'a Measurement> {
    rows.iter().filter_map(|(_, outcome)| outcome.measurement.as_deref()).collect()
}

/// A column for each axis, under a title that is not `taken`. The board is the physical one, where that is known.
fn axis_columns(rows: &[Row], taken: &[&str]) -> Vec<Column> {
    let mut axes: Vec<&str> = rows.iter().flat_map(|(task, _)| task.axes.keys().map(String::as_str)).collect();
    axes.sort_by_key(|axis| (LEADING_AXES.iter().position(|first| first == axis).unwrap_or(usize::MAX), *axis));
    axes.dedup();
    let mut columns = Vec::new();
    for (axis, title) in axes.iter().zip(csv_export::axis_titles(&axes, taken)) {
        let values = rows.iter().map(|(task, outcome)| {
            let board = outcome.measurement.as_ref().and_then(|cell| cell.board.name.as_ref());
            let value = if *axis == "board" { board.or(task.axes.get(*axis)) } else { task.axes.get(*axis) };
            value.cloned().unwrap_or_default()
        });
        columns.push(Column::new(Part::Axis, &title, values));
    }
    columns
}

/// What the report compares the cell by, unless that is only something that its conversion said.
pub fn main_metric(cell: &Measurement) -> Option<&str> {
    let (name, metric) = cell.main_metric(LATENCY.name)?;
    (metric.role == Role::Latency || !metric.invocations.is_empty()).then_some(name)
}

fn samples_scored(cell: &Measurement) -> Option<usize> {
    let score = &cell.metrics[scores::against_labels(&[cell]).or(scores::worst(cell))?];
    score.invocations.is_empty().then_some(score.n)
}

fn rank(standing: &Standing) -> String {
    standing.rank.map(|rank| format!("{rank}{}", if standing.is_tied { "=" } else { "" })).unwrap_or_default()
}

fn status(outcome: &Outcome) -> String {
    let flags: String = outcome.flags.iter().map(|flag| format!(", {}", flag.name())).collect();
    format!("{}{flags}{}", styled(outcome), if outcome.unmet.is_empty() { "" } else { ", gate failed" })
}

fn digits(metric: &Metric, value: f64) -> String {
    if metric.role == Role::Footprint && metric.unit.as_deref() == Some("B") {
        return bytesize::ByteSize(value as u64).to_string();
    }
    scores::rounding_error(metric, value).unwrap_or_else(|| metric.notation().digits(value))
}

fn interval(metric: &Metric) -> String {
    match metric.low.zip(metric.high) {
        Some((low, high)) if high != 0.0 && scores::rounding_error(metric, high).is_none() => {
            style(format!(" [{}, {}]", digits(metric, low), digits(metric, high))).dim().to_string()
        }
        _ => String::new(),
    }
}

fn figure(metric: &Metric, interval: &str, outcome: &Outcome) -> String {
    let mut text = digits(metric, metric.value) + interval;
    // The row's status has the flags of the whole cell.
    text.extend(metric.flag.filter(|flag| !outcome.flags.contains(flag)).map(|flag| format!(" {}", flag.name())));
    text.extend(metric.verdict.map(|verdict| format!(" {}", verdict.name())));
    text.extend(metric.change.as_ref().map(|change| format!(" ({})", change.text)));
    text
}
