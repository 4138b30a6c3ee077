//! The verdict on a run, and everything in it that deserves a reader's attention, worst first.
//!
//! Each status, finding and verdict becomes an `Item`, and items that read the same are merged over their tasks.

use super::{Titles, anchor};
use boardrig_core::text;
use boardrig_results::metrics::definitions::Role;
use boardrig_results::{Category, Finding, Flag, Measurement, Run, Status, Verdict};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt::{self, Display};

/// How bad an item is, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Failed,
    /// The lab is to blame, not the work.
    Lab,
    Note,
    Good,
}

/// What kind of thing an item is. It is shown as a tag in front of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Label {
    Unmet,
    Regressed,
    Inconclusive,
    Improved,
    /// A change beyond the gate that passed.
    Drift,
    /// What a bisection found, and one that found no culprit.
    Culprit,
    Bisect,
    /// A failure that a pipeline knows of.
    Known,
    Gate,
    Unjudged,
    Unpinned,
    Irreproducible,
    Kernel,
    Split,
    Note,
    /// The run did not pass, and no finding says why.
    Run,
    #[serde(untagged)]
    Status(Status),
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The top of a report.
#[derive(Serialize)]
pub struct Outcome {
    pub level: Level,
    pub headline: String,
    /// Cells by status, then by verdict.
    counts: IndexMap<String, usize>,
    baselines: BTreeSet<String>,
    pub findings: Vec<Item>,
}

/// One thing that happened, to one or more tasks.
#[derive(Serialize)]
pub struct Item {
    pub level: Level,
    pub label: Label,
    pub text: String,
    help: Option<String>,
    /// The end of the first task's log.
    log: Vec<String>,
    pub tasks: Vec<Task>,
}

/// A task that an item is about.
#[derive(Serialize)]
pub struct Task {
    pub id: String,
    title: String,
    anchor: Option<String>,
}

impl Item {
    /// An item about no task yet.
    pub fn new(level: Level, label: Label, text: impl ToString) -> Item {
        Item { level, label, text: text.to_string(), help: None, log: Vec::new(), tasks: Vec::new() }
    }

    /// Its tasks in a few words.
    pub fn subject(&self) -> String {
        match &self.tasks[..] {
            [] => "the pipeline".to_owned(),
            [only] => only.id.clone(),
            [first, others @ ..] => format!("{} and {} more", first.id, others.len()),
        }
    }
}

/// Why a cell has no valid result, if it has none.
fn status_item(cell: &Measurement) -> Option<Item> {
    let level = match cell.status {
        Status::Failed => Level::Failed,
        Status::LabError | Status::Invalid => Level::Lab,
        Status::Skipped | Status::Unsupported | Status::Cancelled => Level::Note,
        Status::Built | Status::Cached | Status::Measured => return None,
    };
    let failure = cell.failure.clone();
    let text = failure.error.unwrap_or_else(|| text::list(cell.faults().map(Flag::name)));
    Some(Item { help: failure.help, log: failure.log_tail, ..Item::new(level, Label::Status(cell.status), text) })
}

/// Each metric's verdict, and then what else the gates found, such as another pipeline's verdict.
fn gate_items(cell: &Measurement) -> Vec<Item> {
    let mut failed: Vec<&Finding> = cell.judgement.of(Category::FailedGate).collect();
    let mut unjudged: Vec<&Finding> = cell.judgement.of(Category::Unjudged).collect();
    let mut items = Vec::new();
    for (name, metric) in &cell.metrics {
        let Some(movement) = cell.movement(name) else { continue };
        let has_failed = failed.extract_if(.., |finding| finding.movement() == Some(&movement)).count() > 0;
        unjudged.retain(|finding| finding.movement() != Some(&movement));
        let (level, label) = match metric.verdict {
            Some(Verdict::Regressed) => (Level::Failed, Label::Regressed),
            Some(Verdict::Inconclusive) if has_failed => (Level::Failed, Label::Inconclusive),
            Some(Verdict::Inconclusive) => (Level::Lab, Label::Inconclusive),
            Some(Verdict::Improved) => (Level::Good, Label::Improved),
            _ if metric.is_excused() => (Level::Note, Label::Drift),
            _ => continue,
        };
        items.push(Item::new(level, label, movement));
    }
    items.extend(failed.into_iter().map(|finding| Item::new(Level::Failed, Label::Gate, finding)));
    items.extend(unjudged.into_iter().map(|finding| Item::new(Level::Lab, Label::Inconclusive, finding)));
    for item in items.iter_mut().filter(|item| item.label == Label::Inconclusive) {
        item.help = cell.metrics.values().find_map(|metric| metric.change.as_ref()?.help.clone());
    }
    items
}

fn cell_items(cell: &Measurement) -> Vec<Item> {
    let mut items = Vec::from_iter(status_item(cell));
    items.extend(cell.judgement.of(Category::Unmet).map(|unmet| Item::new(Level::Failed, Label::Unmet, unmet)));
    items.extend(gate_items(cell));
    if let Some(known) = cell.judgement.known_failure() {
        let failures =
            items.extract_if(.., |item| item.level <= Level::Lab || item.label == Label::Status(Status::Skipped));
        let failures = Vec::from_iter(failures.map(|item| format!("{} {}", item.label, item.text)));
        items.insert(0, Item::new(Level::Note, Label::Known, format!("{known}; {}", failures.join("; "))));
    }
    for bisection in cell.judgement.bisections() {
        for (number, sentence) in bisection.sentences().into_iter().enumerate() {
            let label = if number < bisection.culprits.len() { Label::Culprit } else { Label::Bisect };
            items.push(Item::new(Level::Failed, label, sentence));
        }
    }
    if cell.flags.contains(&Flag::Unpinned) {
        let text = "made with something that the lock does not pin, so a later run may differ";
        items.push(Item::new(Level::Note, Label::Unpinned, text));
    }
    if cell.flags.contains(&Flag::Irreproducible) {
        let text = "made with a tool that does not give the same bytes twice";
        items.push(Item::new(Level::Note, Label::Irreproducible, text));
    }
    if let Some(line) = cell.conditions.kernel_log.first() {
        let lines = text::count(cell.conditions.kernel_log.len(), "new kernel line");
        items.push(Item::new(Level::Note, Label::Kernel, format!("{lines} while measuring, the first being: {line}")));
    }
    if let Some(subgraphs) = cell.with_role(Role::Subgraphs).filter(|metric| metric.value > 1.0) {
        let names = cell.conditions.facts.get("cpu_op_names").map(|names| format!("; on the CPU: {names}"));
        let text = format!("the graph is cut into {} parts on the accelerator", subgraphs.value);
        items.push(Item::new(Level::Note, Label::Split, text + &names.unwrap_or_default()));
    }
    let notes =
        cell.judgement.of(Category::Note).filter(|note| !matches!(note, Finding::Known { .. } | Finding::Bisected(_)));
    items.extend(notes.map(|note| Item::new(Level::Note, Label::Note, note)));
    items
}

/// What went wrong outside of the cells.
fn run_items(run: &Run) -> Vec<Item> {
    let mut items = Vec::new();
    for (id, error) in &run.failures {
        let (level, label) = match run.failure_statuses.get(id) {
            Some(Status::LabError) => (Level::Lab, Label::Status(Status::LabError)),
            Some(status @ (Status::Cancelled | Status::Skipped)) => (Level::Note, Label::Status(*status)),
            Some(Status::Built | Status::Cached | Status::Unsupported) => (Level::Failed, Label::Unmet),
            _ => (Level::Failed, Label::Status(Status::Failed)),
        };
        let tasks = vec![Task { id: id.clone(), title: id.clone(), anchor: None }];
        items.push(Item { tasks, ..Item::new(level, label, error) });
    }
    items.extend(run.failed_gates.iter().map(|gate| Item::new(Level::Failed, Label::Gate, gate)));
    items.extend(run.unjudged.iter().map(|why| Item::new(Level::Lab, Label::Unjudged, why)));
    items.extend(run.notes.iter().map(|note| Item::new(Level::Note, Label::Note, note)));
    items
}

impl Outcome {
    /// Sums up a run and its cells.
    pub fn new(run: &Run, cells: &[Measurement]) -> Outcome {
        let mut items = run_items(run);
        let titles = Titles::new(cells);
        for cell in cells {
            for mut item in cell_items(cell) {
                item.tasks.push(Task { id: cell.id.clone(), title: titles.of(cell), anchor: Some(anchor(cell)) });
                items.push(item);
            }
        }
        let mut merged: IndexMap<(Label, String), Item> = IndexMap::new();
        for mut item in items {
            let tasks = std::mem::take(&mut item.tasks);
            merged.entry((item.label, item.text.clone())).or_insert(item).tasks.extend(tasks);
        }
        let mut findings: Vec<Item> = merged.into_values().collect();
        const FIRST: [Label; 4] = [Label::Culprit, Label::Regressed, Label::Bisect, Label::Known];
        findings.sort_by_key(|item| {
            let rank = FIRST.iter().position(|first| *first == item.label).unwrap_or(FIRST.len());
            (item.label == Label::Note, item.level, rank)
        });

        let mut statuses: Vec<Status> = cells.iter().map(|cell| cell.status).collect();
        let mut verdicts: Vec<Verdict> = cells.iter().filter_map(Measurement::verdict).collect();
        statuses.sort();
        verdicts.sort();
        let mut counts: IndexMap<String, usize> = IndexMap::new();
        let statuses = statuses.into_iter().map(|status| status.name().to_owned());
        for name in statuses.chain(verdicts.into_iter().map(Verdict::name)) {
            *counts.entry(name).or_default() += 1;
        }
        let (level, headline) = headline(run, cells, &findings);
        let baselines = cells.iter().filter_map(|cell| cell.judgement.baseline.clone()).collect();
        Outcome { level, headline, counts, baselines, findings }
    }
}

/// What the headline counts: the labels, then the noun and the rest of the phrase.
const PROBLEMS: [(&[Label], &str, &str); 7] = [
    (&[Label::Regressed], "result", "regressed"),
    (&[Label::Status(Status::Failed)], "task", "failed"),
    (&[Label::Gate, Label::Unmet], "check", "not met"),
    (&[Label::Inconclusive], "result", "inconclusive"),
    (&[Label::Unjudged], "target", "not judged"),
    (&[Label::Status(Status::LabError)], "task", "lost to the lab"),
    (&[Label::Status(Status::Invalid)], "result", "invalid"),
];

fn headline(run: &Run, cells: &[Measurement], items: &[Item]) -> (Level, String) {
    let mut problems = Vec::new();
    for (labels, noun, verb) in PROBLEMS {
        let found = items.iter().filter(|item| item.level <= Level::Lab && labels.contains(&item.label));
        let total: usize = found.map(|item| item.tasks.len().max(1)).sum();
        if total > 0 {
            problems.push(format!("{} {verb}", text::count(total, noun)));
        }
    }
    let problems = if problems.is_empty() { String::new() } else { format!(": {}", text::list(problems)) };
    let worst = items.first().map_or(Level::Good, |item| item.level);
    let measured = cells.iter().filter(|cell| cell.status == Status::Measured).count();
    let verdicts = cells.iter().filter_map(Measurement::verdict);
    let judged = verdicts.filter(|verdict| matches!(verdict, Verdict::Unchanged | Verdict::Improved)).count();
    let (level, headline) = match (run.exit, worst) {
        _ if run.published => (Level::Note, "Published figures, not measured here".to_owned()),
        (None, _) => (worst.min(Level::Lab), format!("Unfinished{problems}")),
        (Some(130), _) => (worst.min(Level::Lab), format!("Interrupted{problems}")),
        (Some(1..=3), _) | (_, Level::Failed) => (Level::Failed, format!("Failed{problems}")),
        (Some(1..), _) | (_, Level::Lab) => (Level::Lab, format!("Incomplete{problems}")),
        _ if measured == 0 => (Level::Note, "Nothing was measured".to_owned()),
        _ if judged > 0 => (Level::Good, format!("Passed: no regression in {}", text::count(judged, "cell"))),
        _ => (Level::Good, format!("Passed: {} measured", text::count(measured, "cell"))),
    };
    match cells.iter().filter(|cell| cell.judgement.known_failure().is_some()).count() {
        0 => (level, headline),
        known => (level.min(Level::Note), format!("{headline}; {}", text::count(known, "known failure"))),
    }
}
