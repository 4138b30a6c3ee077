//! Figures from a publication, read from a CSV file as a spreadsheet saves it. Every one is flagged `published`.
//!
//! A file has a `board` column and either `metric` and `value` columns, or one column for each metric. `table` splits
//! it into rows, `columns` says what each title means, `summaries` finds the totals, and `figure` reads one number. What
//! could be read in two ways is refused with its line.

mod columns;
mod figure;
mod summaries;
mod table;

use super::{BoardInfo, Category, Flag, Measurement, Run, Status};
use crate::metrics::definitions;
use boardrig_core::{Error, Result, units};
use boardrig_recipe::{Axes, Kind, is_name, task_id};
use columns::NOTES;
use icu_normalizer::ComposingNormalizer;
use indexmap::IndexMap;
use std::collections::HashMap;
use table::Row;

const NO_FIGURE: [&str; 5] = ["-", "–", "—", "n/a", "na"];

/// What a file holds.
pub struct Published {
    pub cells: Vec<Measurement>,
    /// The lines of the rows that were left out because they sum up other rows.
    pub summary_lines: Vec<usize>,
}

/// The record that holds a file's figures. Importing a file of the same name again replaces them.
pub fn run(file: &std::path::Path) -> Run {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = columns::words(&stem.replace("top-", "top")).join("-");
    let id = format!("published-{}", &stem[..stem.floor_char_boundary(100)]);
    let now = jiff::Timestamp::now();
    let version = env!("CARGO_PKG_VERSION").to_owned();
    Run { id, started: now, finished: Some(now), exit: Some(0), version, published: true, ..Run::default() }
}

/// Reads the text of the file called `name`.
pub fn read(name: &str, content: &str) -> Result<Published> {
    let mut table = table::read(name, content)?;
    let summary_lines = summaries::remove(name, &mut table.rows)?;
    columns::check_axes(name, &table)?;
    let decimal = figure::decimal_mark(&table);
    unify_spellings(&mut table.rows);
    let mut cells: IndexMap<String, Measurement> = IndexMap::new();
    for row in &table.rows {
        add(row, decimal, &mut cells).map_err(|error| error.during(format!("{name}, line {}", row.line)))?;
    }
    cells.retain(|_, cell| !cell.metrics.is_empty());
    if cells.is_empty() {
        return Err(Error::usage(format!("{name} holds no figure"))
            .help("name a column after its metric and unit, like `latency_ms`, or add `metric` and `value` columns"));
    }
    Ok(Published { cells: cells.into_values().collect(), summary_lines })
}

/// Names that differ only in case, spacing, Unicode form or a full stop at the end are one name. It gets the shortest
/// of its spellings, and of those the first.
fn unify_spellings(rows: &mut [Row]) {
    let mut spellings: HashMap<(&str, String), Vec<&mut String>> = HashMap::new();
    for (column, name) in rows.iter_mut().flat_map(|row| &mut row.fields) {
        if columns::axis(column).is_some() {
            *name = columns::axis_value(column, name);
            let normal = ComposingNormalizer::new_nfkc().normalize(name).to_lowercase();
            spellings.entry((column, normal.trim_end_matches('.').to_owned())).or_default().push(name);
        }
    }
    for names in spellings.into_values() {
        let shortest = names.iter().map(|name| name.to_string()).min_by_key(String::len).unwrap_or_default();
        for name in names {
            name.clone_from(&shortest);
        }
    }
}

impl Row {
    fn get(&self, column: &str) -> Option<String> {
        self.fields.get(column).cloned()
    }
}

fn add(row: &Row, decimal: Option<char>, cells: &mut IndexMap<String, Measurement>) -> Result<()> {
    let cell = cell_of(row)?;
    let cell = cells.entry(cell.id.clone()).or_insert(cell);
    cell.board.price = row.get("price").map(|price| figure::number(&price, decimal)).transpose()?.or(cell.board.price);
    cell.conditions.facts.extend(row.get("source").map(|source| ("source".to_owned(), source)));
    let known = cell.judgement.sentences(Category::Note);
    cell.add_notes(NOTES.into_iter().find_map(|column| row.get(column)).filter(|note| !known.contains(note)));
    for written in figures(row)? {
        let (name, mut metric) = figure::read(&written.metric, &written.text, written.unit.as_deref(), decimal)?;
        if !metric.role.is_accuracy() {
            metric.scope = row.get("scope");
            metric.statistic = row.get("statistic");
        } else if row.fields.contains_key("value") {
            // In boardrig's own export, a score's scope is its dataset.
            metric.scope = row.get("dataset").or(row.get("scope"));
        } else {
            metric.scope = row.get("dataset");
        }
        let value = metric.value;
        if cell.metrics.insert(name.clone(), metric).is_some_and(|earlier| earlier.value != value) {
            return Err(Error::usage(format!("{} already has another {name}", cell.name()))
                .help("add a column that tells the two apart, such as `threads` or `batch`"));
        }
    }
    Ok(())
}

/// The cell that a row's figures belong to, still without any.
fn cell_of(row: &Row) -> Result<Measurement> {
    let board = row.get("board").ok_or_else(|| Error::usage("the board is missing").help("name it in every row"))?;
    let mut axes = Axes::new();
    for (column, value) in &row.fields {
        axes.extend(columns::axis(column).map(|axis| (axis.to_owned(), value.clone())));
    }
    axes.extend(row.get("scope").map(|scope| ("scope".to_owned(), scope)));
    let benchmark = row.get("benchmark").filter(|name| is_name(name)).unwrap_or("published".to_owned());
    Ok(Measurement {
        id: task_id(Kind::Benchmark, &benchmark, &axes),
        benchmark,
        axes,
        board: BoardInfo { name: Some(board), ..BoardInfo::default() },
        status: Status::Measured,
        flags: [Flag::Published].into(),
        ..Measurement::default()
    })
}

struct WrittenFigure {
    metric: String,
    text: String,
    /// From the row's `unit` column.
    unit: Option<String>,
}

fn figures(row: &Row) -> Result<Vec<WrittenFigure>> {
    let mut figures = Vec::new();
    for (column, text) in &row.fields {
        if definitions::is_metric(column) && is_figure(text) {
            figures.push(WrittenFigure { metric: column.clone(), text: text.clone(), unit: None });
        }
    }
    match (row.get("metric"), row.get("value"), row.get("unit")) {
        (None, Some(_), _) => return Err(Error::usage("the value has no `metric`").help("name it, like `latency_ms`")),
        (Some(metric), Some(text), unit) if is_figure(&text) => {
            figures.push(WrittenFigure { metric: columns::name(&metric), text, unit });
        }
        (_, None, Some(unit)) if is_figure(&unit) && !figures.is_empty() => give_unit(&unit, &mut figures)?,
        _ => {}
    }
    Ok(figures)
}

fn is_figure(field: &str) -> bool {
    !NO_FIGURE.contains(&field.to_lowercase().as_str())
}

/// Applies a `unit` column to those of a row's figures that it can be the unit of.
fn give_unit(unit: &str, figures: &mut [WrittenFigure]) -> Result<()> {
    for figure in figures.iter_mut() {
        let titled = units::of_name(&figure.metric);
        let quantity = match titled {
            Some(titled) => units::quantity(titled),
            None if definitions::is_latency(&figure.metric) => Some("time"),
            None => Some("share"),
        };
        if quantity != units::quantity(unit) {
            continue;
        }
        if let Some(titled) = titled.filter(|titled| units::spelling(unit) != Some(titled)) {
            let message = format!("the row's unit is `{unit}`, but the title of {} says {titled}", figure.metric);
            return Err(Error::usage(message).help("correct one, or take the unit out of the title"));
        }
        figure.unit = units::spelling(unit).map(str::to_owned);
    }
    if figures.iter().all(|figure| figure.unit.is_none()) {
        return Err(Error::usage(format!("`{unit}` is not a unit of any figure in this row"))
            .help("write one such as `ms`, `us`, `fps`, `W` or `%`, or leave the field empty"));
    }
    Ok(())
}
