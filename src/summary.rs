//! A finished run on stdout: the closing table, or the JSON document.

use super::context::table;
use super::diagnostic;
use crate::run::Summary;
use boardrig_core::text;
use boardrig_engine::plan::{Plan, Task};
use boardrig_engine::{Mode, Outcome};
use boardrig_recipe::{Kind, Project};
use boardrig_results::metrics::definitions::{self, LATENCY, Role};
use boardrig_results::{Category, Finding, Measurement, Metric, Movement, Status, csv_export};
use console::{StyledObject, style};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

/// The most outputs, and the most problems, that the closing text lists.
const MAX_LISTED: usize = 20;

pub fn json(plan: &Plan, summary: &Summary) -> Value {
    let tasks: Vec<Value> =
        summary.outcomes.iter().map(|(task, outcome)| task_json(&plan.tasks[*task], outcome)).collect();
    let errors: Vec<Value> = summary.errors.iter().map(diagnostic::json).collect();
    let mut document = json!({"run": summary.run, "exit": summary.exit, "tasks": null, "errors": errors, "reports": summary.reports, "lock_changes": summary.lock_changes});
    document["tasks"] = Value::Array(tasks);
    document
}

fn task_json(task: &Task, outcome: &Outcome) -> Value {
    let cell = outcome.measurement.as_ref();
    let outputs = outcome
        .outputs
        .iter()
        .map(|output| (output.name.clone(), json!({"path": output.path, "sha256": output.sha256})));
    let metrics = cell.map_or(&outcome.metrics, |cell| &cell.metrics);
    let unjudged = Vec::from_iter(outcome.unjudged.iter().map(|error| error.message.clone()));
    let unmet = Vec::from_iter(outcome.unmet.iter().map(Finding::to_string));
    let causes = cell.map(|cell| cell.judgement.sentences(Category::Cause));
    let gates = [unmet.as_slice(), &unjudged].concat().join("; ");
    let error = outcome.error.as_ref().map(|error| &error.message).or(Some(&gates).filter(|gates| !gates.is_empty()));
    let fields = [
        ("id", json!(task.id)),
        ("status", json!(outcome.status)),
        ("reason", json!(outcome.reason)),
        ("error", json!(error)),
        ("help", json!(outcome.error.iter().chain(&outcome.unjudged).find_map(|error| error.help.as_ref()))),
        ("unmet", json!(Some(&unmet).filter(|unmet| !unmet.is_empty()))),
        ("unjudged", json!(Some(&unjudged).filter(|unjudged| !unjudged.is_empty()))),
        ("attempts", json!(cell.map(|cell| cell.judgement.attempts()).filter(|attempts| *attempts > 1))),
        ("board", json!(cell.and_then(|cell| cell.board.name.as_ref()))),
        ("outputs", if task.is_cell() { Value::Null } else { Value::Object(outputs.collect()) }),
        ("provenance", json!(outcome.provenance)),
        ("metrics", if task.is_cell() || !metrics.is_empty() { metrics_json(metrics) } else { Value::Null }),
        ("causes", json!(causes.filter(|causes| !causes.is_empty()))),
        ("flags", json!(outcome.flags)),
        ("seconds", json!((outcome.seconds * 1e3).round() / 1e3)),
    ];
    Value::Object(present(fields))
}

fn metrics_json(metrics: &IndexMap<String, Metric>) -> Value {
    let one = |metric: &Metric| {
        let mut fields = json!({"value": metric.value, "low": metric.low, "high": metric.high, "n": metric.n});
        let optional = [
            ("unit", json!(metric.unit)),
            ("statistic", json!(metric.statistic)),
            ("scope", json!(metric.scope)),
            ("flag", json!(metric.flag)),
            ("verdict", json!(metric.verdict)),
            ("change", json!(metric.change)),
        ];
        fields.as_object_mut().into_iter().for_each(|fields| fields.extend(present(optional.clone())));
        fields
    };
    Value::Object(metrics.iter().map(|(name, metric)| (name.clone(), one(metric))).collect())
}

fn present(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Map<String, Value> {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn text(project: &Project, plan: &Plan, summary: &Summary, mode: Mode) -> String {
    let outcomes = || summary.outcomes.iter().map(|(task, outcome)| (&plan.tasks[*task], outcome));
    let shown = |path: &Path| from_here(&project.root.join(path));
    let mut benchmarks: IndexMap<&str, Vec<(&Task, &Outcome)>> = IndexMap::new();
    outcomes()
        .filter(|(task, _)| task.is_cell())
        .for_each(|cell| benchmarks.entry(&cell.0.recipe.name).or_default().push(cell));
    let mut parts: Vec<String> = benchmarks.iter().map(|(name, cells)| cell_table(name, cells)).collect();
    match mode {
        Mode::Lock if summary.lock_changes.is_empty() && summary.exit == 0 => {
            parts.push("boardrig.lock is up to date\n".to_owned())
        }
        Mode::Lock => parts.push(summary.lock_changes.iter().map(|change| format!("{change}\n")).collect()),
        Mode::Verify => {
            let rebuilt = outcomes().filter(|(task, outcome)| task.is_build() && outcome.is_good());
            parts.push(listed(
                rebuilt.filter_map(|(task, outcome)| Some(format!("{}: {}", task.id, outcome.reason.as_ref()?))),
            ));
        }
        Mode::Run => {
            let targets = outcomes()
                .filter(|(task, outcome)| task.is_target && outcome.is_good() && task.recipe.kind != Kind::Toolchain);
            parts.push(listed(
                targets
                    .flat_map(|(_, outcome)| &outcome.outputs)
                    .filter_map(|output| output.path.as_deref())
                    .map(shown),
            ));
        }
    }
    let problems = outcomes().filter(|(_, outcome)| outcome.class.is_some()).map(|(task, outcome)| {
        let errors = outcome.error.iter().chain(&outcome.unjudged).map(|error| error.message.clone());
        let messages = Vec::from_iter(errors.chain(outcome.unmet.iter().map(Finding::to_string)));
        let why = Vec::from_iter(messages.iter().filter_map(|message| message.lines().next()));
        format!("{} {}: {}", style("✗").red(), task.id, why.join("; "))
    });
    let drifted = outcomes().filter_map(|(task, outcome)| Some((task, outcome.measurement.as_ref()?)));
    parts.push(listed(drifted.flat_map(|(task, cell)| excused(cell).map(|why| format!("~ {}: {why}", task.id)))));
    parts.push(listed(problems));
    let mut last = tally(summary);
    if let Some((report, others)) = summary.reports.split_first() {
        let beside = if others.is_empty() {
            String::new()
        } else {
            format!(" (and {} beside it)", text::count(others.len(), "other format"))
        };
        let _ = writeln!(last, "Report: {}{beside}", style(shown(report)).bold());
    }
    parts.push(last);
    parts.retain(|part| !part.is_empty());
    let gap = if outcomes().any(|(_, outcome)| outcome.status != Status::Cached) && console::user_attended() {
        "\n"
    } else {
        ""
    };
    format!("{gap}{}", parts.join("\n"))
}

/// The changes beyond a gate that passed, each with its reason.
fn excused(cell: &Measurement) -> impl Iterator<Item = Movement> {
    cell.metrics.iter().filter(|(_, metric)| metric.is_excused()).filter_map(|(name, _)| cell.movement(name))
}

fn listed(mut lines: impl Iterator<Item = String>) -> String {
    let text: String = lines.by_ref().take(MAX_LISTED).map(|line| line + "\n").collect();
    match lines.count() {
        0 => text,
        more => format!("{text}and {more} more; --json lists them all\n"),
    }
}

fn from_here(path: &Path) -> String {
    static HERE: std::sync::LazyLock<std::path::PathBuf> =
        std::sync::LazyLock::new(|| std::env::current_dir().unwrap_or_default());
    path.strip_prefix(&*HERE).unwrap_or(path).display().to_string()
}

fn tally(summary: &Summary) -> String {
    let mut counts: BTreeMap<Status, usize> = BTreeMap::new();
    summary.outcomes.iter().for_each(|(_, outcome)| *counts.entry(outcome.status).or_default() += 1);
    let counts = text::list(counts.iter().map(|(status, count)| format!("{count} {}", status.name())));
    let verdict = match summary.exit {
        0 => style("Passed").green(),
        3 => style("A gate failed").red(),
        4 if summary.has_unjudged => style("Not judged").yellow(),
        4 => style("The lab failed").yellow(),
        130 => style("Interrupted").yellow(),
        _ => style("Failed").red(),
    };
    let counts = if counts.is_empty() { "nothing to do" } else { &counts };
    format!("{} in {}: {counts}\n", verdict.bold(), seconds(summary.elapsed.as_secs_f64()))
}

fn cell_table(benchmark: &str, cells: &[(&Task, &Outcome)]) -> String {
    let results = || cells.iter().filter_map(|(_, outcome)| outcome.measurement.as_ref());
    let mut axes: Vec<&str> = cells.iter().flat_map(|(task, _)| task.axes.keys().map(String::as_str)).collect();
    axes.sort_by_key(|axis| (["model", "board", "backend"].iter().position(|first| first == axis).unwrap_or(3), *axis));
    axes.dedup();
    let gated = results().flat_map(|cell| &cell.metrics).filter(|(_, metric)| metric.verdict.is_some());
    let mut metrics: Vec<&str> = Vec::new();
    let scores = score_columns().filter(|name| results().any(|cell| cell.metrics.contains_key(*name)));
    for name in results().filter_map(main_metric).chain(scores).chain(gated.map(|(name, _)| name.as_str())) {
        metrics.extend((!metrics.contains(&name)).then_some(name));
    }
    let is_scored = results().any(|cell| samples_scored(cell).is_some());
    let row = |(task, outcome): &(&Task, &Outcome)| {
        let cell = outcome.measurement.as_ref();
        let device = cell.and_then(|cell| cell.board.name.as_ref());
        let value =
            |axis: &&str| device.filter(|_| *axis == "board").or(task.axes.get(*axis)).cloned().unwrap_or_default();
        let figure = |name: &&str| Some(figure(cell?.metrics.get(*name)?, outcome));
        let figures = metrics.iter().map(figure).map(Option::unwrap_or_default);
        let samples = is_scored.then(|| cell.and_then(samples_scored).map(|n| n.to_string()).unwrap_or_default());
        let notes = outcome
            .flags
            .iter()
            .map(|flag| flag.name())
            .chain((!outcome.unmet.is_empty()).then(|| "gate failed".to_owned()));
        let status = std::iter::once(styled(outcome).to_string()).chain(notes).collect::<Vec<_>>().join(", ");
        axes.iter().map(value).chain(figures).chain(samples).chain([status]).collect()
    };
    let own_columns = [&metrics[..], is_scored.then_some("samples").as_slice(), &["status"]].concat();
    let titles = csv_export::axis_titles(&axes, &own_columns);
    let header = Vec::from_iter(titles.iter().map(String::as_str).chain(own_columns));
    format!(
        "{}\n{}",
        style(format!("benchmark/{benchmark}")).bold().underlined(),
        table(&header, cells.iter().map(row))
    )
}

/// What the report compares the cell by, unless that is only something that its conversion said.
fn main_metric(cell: &Measurement) -> Option<&str> {
    let (name, metric) = cell.main_metric(LATENCY.name)?;
    (metric.role == Role::Latency || !metric.invocations.is_empty()).then_some(name)
}

/// The scores that get a column when any cell has them.
fn score_columns<'a>() -> impl Iterator<Item = &'a str> {
    definitions::names(|role| matches!(role, Role::MainScore | Role::Similarity))
}

fn samples_scored(cell: &Measurement) -> Option<usize> {
    let score = score_columns().filter_map(|name| cell.metrics.get(name)).find(|score| score.invocations.is_empty());
    score.map(|score| score.n)
}

fn figure(metric: &Metric, outcome: &Outcome) -> String {
    let bare = |value: f64| metric.notation().digits(value);
    let interval = metric.low.zip(metric.high);
    let mut text = bare(metric.value);
    text.extend(interval.map(|(low, high)| style(format!(" [{}, {}]", bare(low), bare(high))).dim().to_string()));
    // The row's status has the flags of the whole cell.
    text.extend(metric.flag.filter(|flag| !outcome.flags.contains(flag)).map(|flag| format!(" {}", flag.name())));
    text.extend(metric.verdict.map(|verdict| format!(" {}", verdict.name())));
    text.extend(metric.change.as_ref().map(|change| format!(" ({})", change.text)));
    text
}

/// The status as a word in its colour.
pub fn styled(outcome: &Outcome) -> StyledObject<&'static str> {
    let word = style(outcome.status.name());
    match outcome.status {
        Status::Built | Status::Cached | Status::Measured if outcome.class.is_none() => word.green(),
        Status::Failed => word.red(),
        _ => word.yellow(),
    }
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.1}s"),
        _ => text::duration(std::time::Duration::from_secs(seconds as u64)),
    }
}
