//! The CSV export: one row for each run, cell and metric, and one column for each axis.

use super::{Category, Database, Measurement, Metric, Run};
use boardrig_core::{Context, Result};
use boardrig_recipe::Reference;
use std::collections::BTreeSet;
use std::io::Write;

const BEFORE_AXES: [&str; 6] = ["run", "started", "id", "benchmark", "board", "board_type"];
const AFTER_AXES: [&str; 14] = [
    "status",
    "flags",
    "metric",
    "value",
    "low",
    "high",
    "n",
    "unit",
    "statistic",
    "scope",
    "verdict",
    "baseline",
    "causes",
    "error",
];

/// Text that a spreadsheet will not take for a formula.
pub fn inert(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if formula && !is_number { format!("'{text}") } else { text.to_owned() }
}

/// The column titles for these axes in a table that also has the `reserved` columns. An axis with the name of one of
/// those gets `axis_` in front, as often as it takes to be unique.
pub fn axis_titles(axes: &[&str], reserved: &[&str]) -> Vec<String> {
    let mut titles = Vec::new();
    for axis in axes {
        let mut title = axis.to_string();
        while reserved.contains(&&*title) || title != *axis && axes.contains(&&*title) || titles.contains(&title) {
            title.insert_str(0, "axis_");
        }
        titles.push(title);
    }
    titles
}

/// Writes these runs as one table.
pub fn export(database: &Database, runs: &[Run], separator: u8, to: impl Write) -> Result<()> {
    let mut ids = BTreeSet::new();
    for run in runs {
        ids.extend(database.summaries(&run.id)?.into_iter().map(|past| past.id));
    }
    let mut axes: BTreeSet<String> =
        ids.iter().flat_map(|id| Reference::parse(id)).flat_map(|cell| cell.axes.into_keys()).collect();
    axes.remove("board");
    let names = Vec::from_iter(axes.iter().map(String::as_str));
    let titles = axis_titles(&names, &[&BEFORE_AXES[..], &AFTER_AXES].concat());
    let header = BEFORE_AXES.map(String::from).into_iter().chain(titles.iter().map(|title| inert(title)));
    let failed = || "cannot write the CSV";
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(to);
    writer.write_record(header.chain(AFTER_AXES.map(String::from))).context(failed)?;
    for run in runs {
        for cell in database.measurements(&run.id)? {
            // A cell that gave no figure still has a row, which says why.
            let metrics = cell.metrics.iter().map(Some).chain(cell.metrics.is_empty().then_some(None));
            for metric in metrics {
                writer.write_record(row(run, &cell, &axes, metric).map(|field| inert(&field))).context(failed)?;
            }
        }
    }
    writer.flush().context(failed)
}

fn row(
    run: &Run,
    cell: &Measurement,
    axes: &BTreeSet<String>,
    named: Option<(&String, &Metric)>,
) -> impl Iterator<Item = String> {
    let (name, metric) = named.unzip();
    let number = |get: fn(&Metric) -> Option<f64>| metric.and_then(get).map(|value| value.to_string());
    let flags: BTreeSet<_> = cell.flags.iter().copied().chain(metric.and_then(|metric| metric.flag)).collect();
    let problems = Vec::from_iter(cell.failure.error.iter().cloned().chain(cell.judgement.sentences(Category::Unmet)));
    let mut fields = vec![
        Some(run.id.clone()),
        Some(format!("{:.0}", run.started)),
        Some(cell.id.clone()),
        Some(cell.benchmark.clone()),
        cell.board.name.clone().or_else(|| cell.axes.get("board").cloned()),
        cell.board.board_type.clone(),
    ];
    fields.extend(axes.iter().map(|axis| cell.axes.get(axis).cloned()));
    fields.extend([
        Some(cell.status.name().to_owned()),
        Some(flags.iter().map(|flag| flag.name()).collect::<Vec<_>>().join(" ")),
        name.cloned(),
        number(|metric| Some(metric.value)),
        number(|metric| metric.low),
        number(|metric| metric.high),
        metric.map(|metric| metric.n.to_string()),
        metric.and_then(|metric| metric.unit.clone()),
        metric.and_then(|metric| metric.statistic.clone()),
        metric.and_then(|metric| metric.scope.clone()),
        metric.and_then(|metric| metric.verdict).map(|verdict| verdict.name()),
        number(|metric| Some(metric.change.as_ref()?.from)),
        Some(cell.judgement.sentences(Category::Cause).join("; ")),
        Some(problems.join("; ")),
    ]);
    fields.into_iter().map(Option::unwrap_or_default)
}
