//! The CSV export: one row for each run, cell and metric, and one column for each axis.

use super::{Bisection, Category, Database, Measurement, Metric, Run};
use boardrig_core::{Context, Result};
use boardrig_recipe::Reference;
use std::collections::BTreeSet;
use std::io::Write;

/// The titles on either side of the axes, in the order in which `row` gives the fields.
const BEFORE_AXES: &str = "run started id benchmark board board_type";
const AFTER_AXES: &str = "status flags metric value low high n unit statistic scope verdict baseline causes error";
const FAILED: &str = "cannot write the CSV";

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
    let [before, after] = [BEFORE_AXES, AFTER_AXES].map(|titles| Vec::from_iter(titles.split(' ')));
    let titles = axis_titles(&names, &[&before[..], &after].concat());
    let header = before.into_iter().chain(titles.iter().map(String::as_str)).chain(after);
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(to);
    writer.write_record(header.map(inert)).context(|| FAILED)?;
    for run in runs {
        for cell in database.measurements(&run.id)? {
            // A cell that gave no figure still has a row, which says why.
            for index in 0..cell.metrics.len().max(1) {
                let fields = row(run, &cell, &axes, cell.metrics.get_index(index));
                writer.write_record(fields.iter().map(|field| inert(field))).context(|| FAILED)?;
            }
        }
    }
    writer.flush().context(|| FAILED)
}

fn row(run: &Run, cell: &Measurement, axes: &BTreeSet<String>, named: Option<(&String, &Metric)>) -> Vec<String> {
    let (name, metric) = named.unzip();
    let flags: BTreeSet<_> = cell.flags.iter().copied().chain(metric.and_then(|metric| metric.flag)).collect();
    let mut problems = Vec::from_iter(cell.failure.error.clone());
    problems.extend(cell.judgement.sentences(Category::Unmet));
    problems.extend(cell.judgement.known_failure().map(ToString::to_string));
    let mut causes = Vec::from_iter(cell.judgement.bisections().flat_map(Bisection::sentences));
    causes.extend(cell.judgement.sentences(Category::Cause));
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
        metric.map(|metric| metric.value.to_string()),
        metric.and_then(|metric| metric.low).map(|low| low.to_string()),
        metric.and_then(|metric| metric.high).map(|high| high.to_string()),
        metric.map(|metric| metric.n.to_string()),
        metric.and_then(|metric| metric.unit.clone()),
        metric.and_then(|metric| metric.statistic.clone()),
        metric.and_then(|metric| metric.scope.clone()),
        metric.and_then(|metric| metric.verdict).map(|verdict| verdict.name()),
        metric.and_then(|metric| metric.change.as_ref()).map(|change| change.from.to_string()),
        Some(causes.join("; ")),
        Some(problems.join("; ")),
    ]);
    fields.into_iter().map(Option::unwrap_or_default).collect()
}
