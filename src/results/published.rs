//! Figures from a publication, read from a CSV file as a spreadsheet saves it. Every one is flagged `published`.
//!
//! A file has a `board` column and either `metric` and `value` columns, or one column for each metric.

use super::{Flag, Measurement, Metric, Run, Status};
use crate::base::{Error, Result};
use crate::metrics::units;
use crate::recipe::{Better, Kind, task_id};
use indexmap::IndexMap;

/// Columns that describe a figure, and so are neither an axis nor a metric.
const DESCRIBING: [&str; 9] =
    ["benchmark", "metric", "value", "unit", "scope", "statistic", "dataset", "source", "price"];
const NOTES: [&str; 6] = ["note", "notes", "remark", "remarks", "comment", "comments"];
/// Columns of boardrig's own CSV export that say nothing of a publication.
const IGNORED: [&str; 13] = [
    "run",
    "started",
    "id",
    "board_type",
    "status",
    "flags",
    "low",
    "high",
    "n",
    "verdict",
    "baseline",
    "causes",
    "error",
];
const SCORES: [&str; 6] = ["top1", "top5", "float_top1", "agreement", "map", "map50"];

struct Row {
    line: u64,
    fields: IndexMap<String, String>,
}

/// The record that holds a file's figures. Importing a file of the same name again replaces them.
pub fn run(file: &std::path::Path) -> Run {
    let stem = column(&file.file_stem().unwrap_or_default().to_string_lossy()).replace('_', "-");
    let (id, now) = (format!("published-{}", &stem[..stem.floor_char_boundary(100)]), jiff::Timestamp::now());
    let version = env!("CARGO_PKG_VERSION").to_owned();
    Run { id, started: now, finished: Some(now), exit: Some(0), version, published: true, ..Run::default() }
}

pub fn read(name: &str, content: &str) -> Result<Vec<Measurement>> {
    let (separator, mut rows) = rows(name, content)?;
    let decimal = decimal_mark(&rows, separator);
    unify_spellings(&mut rows);
    let mut cells: IndexMap<String, Measurement> = IndexMap::new();
    for row in &rows {
        add(row, decimal, &mut cells).map_err(|error| error.during(format!("{name}, line {}", row.line)))?;
    }
    cells.retain(|_, cell| !cell.metrics.is_empty());
    if cells.is_empty() {
        return Err(Error::usage(format!("{name} holds no figure"))
            .help("name a column after its metric and unit, like `latency_ms`, or add `metric` and `value` columns"));
    }
    Ok(cells.into_values().collect())
}

/// `Latency (ms)` is `latency_ms`, and `Top-1 (%)` is `top1_pct`.
fn column(title: &str) -> String {
    let title = title.to_lowercase().replace('%', " pct").replace("top-", "top");
    title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// The rows below the header, which is the first line that has a `board` column with any separator.
fn rows(name: &str, content: &str) -> Result<(u8, Vec<Row>)> {
    for separator in *b",;\t|" {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut records = builder.from_reader(content.as_bytes()).into_records().flatten();
        let is_header = |titles: &Vec<String>| {
            titles.iter().any(|title| title == "board") && titles.iter().filter(|title| !title.is_empty()).count() > 1
        };
        let Some(header) = records.by_ref().map(|record| record.iter().map(column).collect()).find(is_header) else {
            continue;
        };
        if let Some((_, twice)) =
            header.iter().enumerate().find(|(at, title)| !title.is_empty() && header[..*at].contains(title))
        {
            return Err(Error::usage(format!("{name} has two `{twice}` columns")).help("rename or remove one"));
        }
        let row = |record: csv::StringRecord| {
            let line = record.position().map_or(0, csv::Position::line);
            let filled = record.iter().enumerate().filter(|(_, field)| !field.is_empty());
            let fields = filled.map(|(at, field)| match header.get(at).filter(|title| !title.is_empty()) {
                Some(title) => Ok((title.clone(), field.to_owned())),
                None => Err(Error::usage(format!("{name}, line {line}: `{field}` is in a column that has no title"))
                    .help("give the column a title, or put quotes round a field that holds the separator")),
            });
            Ok(Row { line, fields: fields.collect::<Result<_>>()? })
        };
        let rows: Vec<Row> = records.map(row).collect::<Result<_>>()?;
        return Ok((separator, rows.into_iter().filter(|row| !row.fields.is_empty()).collect()));
    }
    Err(Error::usage(format!("{name} has no header with a `board` column"))
        .help("start the table with a line such as `board,model,latency_ms,source`"))
}

fn is_metric(column: &str) -> bool {
    units::of_name(column).is_some() || SCORES.contains(&column) || matches!(column, "latency" | "output_cosine")
}

fn is_axis(column: &str) -> bool {
    ![&DESCRIBING[..], &NOTES, &IGNORED].iter().any(|titles| titles.contains(&column)) && !is_metric(column)
}

/// Names that differ only in case or spacing are one name, spelt as it is the first time.
fn unify_spellings(rows: &mut [Row]) {
    let mut first = std::collections::HashMap::new();
    for (column, name) in rows.iter_mut().flat_map(|row| &mut row.fields).filter(|(column, _)| is_axis(column)) {
        let spaced = name.split_whitespace().collect::<Vec<_>>().join(" ");
        name.clone_from(first.entry((column.clone(), spaced.to_lowercase())).or_insert(spaced));
    }
}

fn add(row: &Row, decimal: Option<char>, cells: &mut IndexMap<String, Measurement>) -> Result<()> {
    let get = |column: &str| row.fields.get(column).cloned();
    let board = get("board").ok_or_else(|| Error::usage("the board is missing").help("name it in every row"))?;
    let mut axes: crate::recipe::Axes = row.fields.clone().into_iter().filter(|(key, _)| is_axis(key)).collect();
    axes.extend(get("scope").map(|scope| ("scope".to_owned(), scope)));
    let benchmark = get("benchmark").filter(|name| crate::recipe::is_name(name)).unwrap_or("published".to_owned());
    let id = task_id(Kind::Benchmark, &benchmark, &axes);
    let cell = cells.entry(id.clone()).or_insert_with(|| Measurement {
        id,
        benchmark,
        axes,
        board: Some(board),
        status: Status::Measured,
        flags: [Flag::Published].into(),
        ..Measurement::default()
    });
    cell.price = get("price").map(|price| number(&price, decimal)).transpose()?.or(cell.price);
    cell.facts.extend(get("source").map(|source| ("source".to_owned(), source)));
    cell.notes.extend(NOTES.into_iter().find_map(get).filter(|note| !cell.notes.contains(note)));

    let mut figures: Vec<(String, String)> = row.fields.clone().into_iter().filter(|(key, _)| is_metric(key)).collect();
    match (get("metric"), get("value")) {
        (Some(metric), Some(value)) => figures.push((column(&metric), value)),
        (None, Some(_)) => return Err(Error::usage("the value has no `metric`").help("name it, like `latency_ms`")),
        _ => {}
    }
    let absent = |value: &str| ["-", "–", "—", "n/a", "na"].contains(&value.to_lowercase().as_str());
    for (name, written) in figures.into_iter().filter(|(_, value)| !absent(value)) {
        let stated = get("unit").filter(|_| get("value").is_some() || name == "latency");
        let (name, mut metric) = figure(&name, &written, stated.as_deref(), decimal)?;
        let timed = !SCORES.contains(&name.as_str());
        metric.scope =
            if timed { get("scope") } else { get("dataset").or(get("scope").filter(|_| get("value").is_some())) };
        metric.statistic = get("statistic").filter(|_| timed);
        let value = metric.value;
        if cell.metrics.insert(name.clone(), metric).is_some_and(|earlier| earlier.value != value) {
            return Err(Error::usage(format!("{} already has another {name}", cell.name()))
                .help("add a column that tells the two apart, such as `threads` or `batch`"));
        }
    }
    Ok(())
}

/// The metric under the name and in the unit that boardrig's own results use.
fn figure(name: &str, written: &str, stated: Option<&str>, decimal: Option<char>) -> Result<(String, Metric)> {
    let (digits, suffix) = split_unit(written);
    let value = number(digits, decimal)?;
    let unit = suffix.or(stated).or(units::of_name(name));
    let stem = name.strip_suffix("_pct").unwrap_or(name);
    if SCORES.contains(&stem) {
        let value = if unit == Some("%") { value / 100.0 } else { value };
        if !(0.0..=1.0).contains(&value) || unit.is_some_and(|unit| unit != "%") {
            return Err(Error::usage(format!("{stem} `{written}` is not a share")).help("write 0.698 or 69.8%"));
        }
        return Ok((stem.to_owned(), Metric { value, n: 1, better: Some(Better::Higher), ..Metric::default() }));
    }
    let timing = name == "latency" || name.rsplit_once('_').is_some_and(|(stem, _)| stem == "latency");
    let name = if timing { "latency_ms" } else { name };
    let wanted = units::of_name(name).or(unit);
    let converted = match (unit, wanted) {
        (Some(unit), Some(wanted)) => units::convert(value, unit, wanted),
        (_, wanted) => wanted.is_none().then_some(value),
    };
    let value = converted.filter(|value| value.is_finite() && (!timing || *value > 0.0)).ok_or_else(|| {
        Error::usage(format!("`{written}` is not a {name} with a known unit"))
            .help("put the unit in the column's title, like `latency_ms`, or in a `unit` column")
    })?;
    let better = [("latency_ms", Better::Lower), ("fps", Better::Higher)].into_iter().find(|(known, _)| *known == name);
    let (unit, better) = (wanted.map(str::to_owned), better.map(|(_, better)| better));
    Ok((name.to_owned(), Metric { value, n: 1, unit, better, ..Metric::default() }))
}

/// A field's number, and the unit that follows it.
fn split_unit(written: &str) -> (&str, Option<&str>) {
    match written.trim_end_matches(|c: char| c.is_alphabetic() || c == '%' || c.is_whitespace()) {
        "" => (written, None),
        digits => (digits, Some(written[digits.len()..].trim()).filter(|unit| !unit.is_empty())),
    }
}

/// The number, if it is one where `mark` is the decimal mark and any other mark or a space groups thousands.
fn reading(written: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = written.split_once(mark).unwrap_or((written, ""));
    let groups: Vec<&str> = whole.split(|c: char| ".,'’".contains(c) || c.is_whitespace()).collect();
    let first = groups[0].trim_start_matches(['-', '+']);
    let may_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if groups.len() > 1 && !(may_lead && groups[1..].iter().all(|group| group.len() == 3)) {
        return None;
    }
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{}{point}{fraction}", groups.concat()).parse().ok().filter(|value: &f64| value.is_finite())
}

/// The mark that the file's figures show, or else the one that goes with its separator. None, if they show both.
fn decimal_mark(rows: &[Row], separator: u8) -> Option<char> {
    let fields = || rows.iter().flat_map(|row| &row.fields);
    let figures = || fields().filter(|(key, _)| is_metric(key) || matches!(key.as_str(), "value" | "price"));
    let shows = |mark, other| {
        let mut numbers = figures().map(|(_, field)| split_unit(field).0);
        numbers.any(|written| reading(written, mark).is_some() && reading(written, other).is_none())
    };
    match (shows('.', ','), shows(',', '.')) {
        (true, true) => None,
        (false, false) if separator == b';' => Some(','),
        (_, false) => Some('.'),
        (false, true) => Some(','),
    }
}

/// `1,250` and `1.250` are read only as decimals, and only where that is the file's decimal mark.
fn number(written: &str, decimal: Option<char>) -> Result<f64> {
    match (reading(written, '.'), reading(written, ',')) {
        (Some(a), Some(b)) if a != b => {
            decimal.filter(|mark| written.contains(*mark)).and_then(|mark| reading(written, mark)).ok_or_else(|| {
                let fraction = written.replace(['.', ','], &decimal.unwrap_or('.').to_string());
                Error::usage(format!("`{written}` could be read in two ways"))
                    .help(format!("write {} or {fraction}0", written.replace(['.', ','], "")))
            })
        }
        (a, b) => a.or(b).ok_or_else(|| {
            Error::usage(format!("`{written}` is not a number"))
                .help("write one plain number, or leave the field empty")
        }),
    }
}
