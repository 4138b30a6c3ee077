//! A finished run on stdout. `json` is the document that `--json` prints. `text` is the closing summary: a table for
//! each benchmark, then the outputs, the problems and one line with the verdict.

mod cells;

pub use cells::{CellTable, Row, main_metric};

use super::diagnostic;
use crate::run::Summary;
use boardrig_core::text;
use boardrig_engine::plan::{Plan, Task};
use boardrig_engine::{Mode, Outcome};
use boardrig_recipe::{Kind, Project};
use boardrig_results::{Category, Finding, Measurement, Metric, Movement, Status};
use console::{StyledObject, style};
use indexmap::IndexMap;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

/// The most outputs, and the most problems, that the closing text lists.
const MAX_LISTED: usize = 20;

/// The whole run, with an entry for each task.
pub fn json(plan: &Plan, summary: &Summary) -> Value {
    let errors: Vec<Value> = summary.errors.iter().map(diagnostic::json).collect();
    let mut document = json!({
        "run": summary.run, "exit": summary.exit, "tasks": null, "errors": errors, "reports": summary.reports,
        "lock_changes": summary.lock_changes,
    });
    if let Some(other) = &summary.against {
        let cells = summary.outcomes.iter().filter_map(|(_, outcome)| outcome.measurement.as_deref());
        let worst = cells.flat_map(|cell| cell.metrics.values()).filter(|metric| metric.verdict.is_some());
        let worst = worst.min_by_key(|metric| metric.verdict);
        document["against"] = json!(other);
        document["verdict"] = json!(worst.and_then(|metric| metric.verdict));
        document["change"] = json!(worst.and_then(|metric| metric.change.as_ref()));
    }
    if !summary.notes.is_empty() {
        document["notes"] = json!(summary.notes);
    }
    // `json!` would copy them, and there may be thousands.
    document["tasks"] = summary.outcomes.iter().map(|(task, outcome)| task_json(&plan.tasks[*task], outcome)).collect();
    document
}

fn task_json(task: &Task, outcome: &Outcome) -> Value {
    let cell = outcome.measurement.as_deref();
    let outputs = outcome.outputs.iter().map(|one| (&one.name, json!({"path": one.path, "sha256": one.sha256})));
    let metrics = cell.map_or(&outcome.metrics, |cell| &cell.metrics);
    let figures: Value = metrics.iter().map(|(name, metric)| (name, metric_json(metric))).collect();
    let unjudged = Vec::from_iter(outcome.unjudged.iter().map(|error| error.message.clone()));
    let unmet = Vec::from_iter(outcome.unmet.iter().map(Finding::to_string));
    let causes = cell.map(|cell| cell.judgement.sentences(Category::Cause));
    let bisections = Vec::from_iter(cell.iter().flat_map(|cell| cell.judgement.bisections()));
    let conclusions = Vec::from_iter(bisections.iter().flat_map(|bisection| bisection.sentences()));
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
        ("outputs", if task.is_cell() { Value::Null } else { outputs.collect() }),
        ("commit", json!(outcome.commit)),
        ("known_failure", json!(cell.and_then(|cell| cell.judgement.known_failure()).map(Finding::to_string))),
        ("culprit", json!(bisections.iter().find_map(|bisection| bisection.culprits.first()))),
        ("bisection", json!(Some(conclusions).filter(|conclusions| !conclusions.is_empty()))),
        ("provenance", json!(outcome.provenance)),
        ("metrics", if task.is_cell() || !metrics.is_empty() { figures } else { Value::Null }),
        ("causes", json!(causes.filter(|causes| !causes.is_empty()))),
        ("flags", json!(outcome.flags)),
        ("seconds", json!((outcome.seconds * 1e3).round() / 1e3)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

/// One figure, with its interval.
pub fn metric_json(metric: &Metric) -> Value {
    let always = [("value", json!(metric.value)), ("low", json!(metric.low)), ("high", json!(metric.high))];
    let optional = [
        ("n", json!(metric.n)),
        ("unit", json!(metric.unit)),
        ("statistic", json!(metric.statistic)),
        ("scope", json!(metric.scope)),
        ("flag", json!(metric.flag)),
        ("verdict", json!(metric.verdict)),
        ("change", json!(metric.change)),
    ];
    always.into_iter().chain(optional.into_iter().filter(|(_, value)| !value.is_null())).collect()
}

/// The closing summary.
pub fn text(project: &Project, plan: &Plan, summary: &Summary, mode: Mode) -> String {
    let mut benchmarks: IndexMap<String, Vec<Row>> = IndexMap::new();
    for (task, outcome) in cell_rows(plan, summary) {
        benchmarks.entry(task.recipe.id()).or_default().push((task, outcome));
    }
    let tables = benchmarks.iter().map(|(id, rows)| CellTable::new(id, rows).render());
    text_after(tables.collect(), project, plan, summary, mode)
}

/// The run's cells, each with how it ended.
pub fn cell_rows<'a>(plan: &'a Plan, summary: &'a Summary) -> Vec<Row<'a>> {
    let rows = summary.outcomes.iter().map(|(task, outcome)| (&plan.tasks[*task], outcome));
    rows.filter(|(task, _)| task.is_cell()).collect()
}

/// The closing summary, with these `parts` in place of the tables.
pub fn text_after(mut parts: Vec<String>, project: &Project, plan: &Plan, summary: &Summary, mode: Mode) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let mut verified = Vec::new();
    let mut outputs = Vec::new();
    let mut remarks = Vec::from_iter(summary.notes.iter().map(|note| format!("~ {note}")));
    let mut problems = Vec::new();
    for (task, outcome) in summary.outcomes.iter().map(|(task, outcome)| (&plan.tasks[*task], outcome)) {
        match mode {
            Mode::Verify if task.is_build() && outcome.is_good() => {
                verified.extend(outcome.reason.iter().map(|reason| format!("{}: {reason}", task.id)));
            }
            Mode::Run if task.is_target && outcome.is_good() && task.recipe.kind != Kind::Toolchain => {
                outputs.extend(outcome.outputs.iter().filter_map(|output| output.path.as_deref()));
            }
            _ => {}
        }
        remarks.extend(
            outcome.measurement.iter().flat_map(|cell| excused(cell)).map(|why| format!("~ {}: {why}", task.id)),
        );
        let judgement = outcome.measurement.as_ref().map(|cell| &cell.judgement);
        let known = judgement.and_then(|judgement| judgement.known_failure());
        if outcome.class.is_some() || known.is_some() {
            let errors = outcome.error.iter().chain(&outcome.unjudged).map(|error| error.message.clone());
            let messages = Vec::from_iter(errors.chain(outcome.unmet.iter().map(Finding::to_string)));
            let why = Vec::from_iter(messages.iter().filter_map(|message| message.lines().next()));
            if let Some(known) = known {
                remarks.push(format!("{} {}: {known}; {}", style("!").yellow(), task.id, why.join("; ")));
                continue;
            }
            let mut problem = format!("{} {}: {}", style("✗").red(), task.id, why.join("; "));
            for bisection in judgement.iter().flat_map(|judgement| judgement.bisections()) {
                let word = if bisection.culprits.is_empty() { "bisect" } else { "culprit" };
                problem += &format!("\n  {}: {}", style(word).bold(), bisection.sentences().join("\n  "));
            }
            problems.push(problem);
        }
    }
    parts.push(match mode {
        Mode::Lock if summary.lock_changes.is_empty() && summary.exit == 0 => "boardrig.lock is up to date\n".into(),
        Mode::Lock => summary.lock_changes.iter().map(|change| format!("{change}\n")).collect(),
        Mode::Verify => listed(verified.into_iter()),
        Mode::Run => listed(outputs.iter().map(|path| relative(&project.root.join(path), &here))),
    });
    let mut last = tally(summary);
    if let Some((report, others)) = summary.reports.split_first() {
        let beside = format!(" (and {} beside it)", text::count(others.len(), "other format"));
        let path = style(relative(&project.root.join(report), &here)).bold();
        last += &format!("Report: {path}{}\n", if others.is_empty() { "" } else { &beside });
    }
    parts.extend([listed(remarks.into_iter()), listed(problems.into_iter()), last]);
    parts.retain(|part| !part.is_empty());
    let did_work = summary.outcomes.iter().any(|(_, outcome)| outcome.status != Status::Cached);
    let gap = if did_work && console::user_attended() { "\n" } else { "" };
    format!("{gap}{}", parts.join("\n"))
}

/// The changes beyond a gate that passed, each with its reason.
fn excused(cell: &Measurement) -> impl Iterator<Item = Movement> {
    cell.metrics.iter().filter(|(_, metric)| metric.is_excused()).filter_map(|(name, _)| cell.movement(name))
}

fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more = lines.len().saturating_sub(MAX_LISTED);
    let text: String = lines.take(MAX_LISTED).map(|line| line + "\n").collect();
    if more == 0 { text } else { format!("{text}and {more} more; --json lists them all\n") }
}

/// The path from `here`, if it is below it.
pub fn relative(path: &Path, here: &Path) -> String {
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

/// The verdict, the time taken and the number of tasks with each status.
fn tally(summary: &Summary) -> String {
    let mut counts: BTreeMap<Status, usize> = BTreeMap::new();
    for (_, outcome) in &summary.outcomes {
        *counts.entry(outcome.status).or_default() += 1;
    }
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
    let cells = summary.outcomes.iter().filter_map(|(_, outcome)| outcome.measurement.as_deref());
    let known = match cells.filter(|cell| cell.judgement.known_failure().is_some()).count() {
        0 => String::new(),
        count => format!(", with {}", text::count(count, "known failure")),
    };
    let against = summary.against.as_ref().map(|other| format!(" against {other}")).unwrap_or_default();
    format!("{}{against} in {}{known}: {counts}\n", verdict.bold(), seconds(summary.elapsed.as_secs_f64()))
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

/// A duration, as precise as suits its length.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.1}s"),
        _ => text::duration(std::time::Duration::from_secs(seconds as u64)),
    }
}
