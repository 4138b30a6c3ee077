//! The verdict on a run, and everything in it that deserves a reader's attention, worst first.

use super::{Titles, anchor};
use boardrig_core::text;
use boardrig_results::judge;
use boardrig_results::{Flag, Measurement, Run, Status, Verdict};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Failed,
    /// The lab is to blame, not the work.
    Lab,
    Note,
    Good,
}

#[derive(Serialize)]
pub struct Outcome {
    pub level: Level,
    pub headline: String,
    /// Cells by status, then by verdict.
    counts: IndexMap<String, usize>,
    baselines: BTreeSet<String>,
    pub findings: Vec<Finding>,
}

/// One thing that happened, to one or more tasks.
#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub label: &'static str,
    pub text: String,
    help: Option<String>,
    /// The end of the first task's log.
    log: Vec<String>,
    pub tasks: Vec<Task>,
}

#[derive(Serialize)]
pub struct Task {
    pub id: String,
    title: String,
    anchor: Option<String>,
}

impl Finding {
    pub fn subject(&self) -> String {
        match &self.tasks[..] {
            [] => "the pipeline".to_owned(),
            [only] => only.id.clone(),
            [first, others @ ..] => format!("{} and {} more", first.id, others.len()),
        }
    }
}

/// The level, label and text of each finding about a cell.
fn findings(cell: &Measurement) -> Vec<(Level, &'static str, String)> {
    let mut found = Vec::new();
    let level = match cell.status {
        Status::Failed => Some(Level::Failed),
        Status::LabError | Status::Invalid => Some(Level::Lab),
        Status::Skipped | Status::Unsupported | Status::Cancelled => Some(Level::Note),
        Status::Built | Status::Cached | Status::Measured => None,
    };
    let why = || text::list(cell.flags.iter().filter(|flag| flag.invalidates()).map(|flag| flag.name()));
    found.extend(level.map(|level| (level, cell.status.name(), cell.error.clone().unwrap_or_else(why))));
    found.extend(cell.unmet.iter().map(|unmet| (Level::Failed, "unmet", unmet.clone())));
    let mut gates = cell.failed_gates.clone();
    let mut unjudged = cell.unjudged.clone();
    for (name, metric) in &cell.metrics {
        let Some(sentence) = judge::sentence(name, metric, &cell.causes) else { continue };
        let failed = gates.extract_if(.., |gate| gate.ends_with(&sentence)).count() > 0;
        unjudged.retain(|gate| !gate.ends_with(&sentence));
        let has_reason = metric.change.as_ref().is_some_and(|change| change.reason.is_some());
        match metric.verdict {
            Some(Verdict::Regressed) => found.push((Level::Failed, "regressed", sentence)),
            Some(Verdict::Inconclusive) if failed => found.push((Level::Failed, "inconclusive", sentence)),
            Some(Verdict::Inconclusive) => found.push((Level::Lab, "inconclusive", sentence)),
            Some(Verdict::Improved) => found.push((Level::Good, "improved", sentence)),
            Some(Verdict::Unchanged) if has_reason => found.push((Level::Note, "drift", sentence)),
            _ => {}
        }
    }
    found.extend(gates.into_iter().map(|gate| (Level::Failed, "gate", gate)));
    found.extend(unjudged.into_iter().map(|gate| (Level::Lab, "inconclusive", gate)));
    for (flag, label, text) in [
        (Flag::Unpinned, "unpinned", "made with something that the lock does not pin, so a later run may differ"),
        (Flag::Irreproducible, "irreproducible", "made with a tool that does not give the same bytes twice"),
    ] {
        found.extend(cell.flags.contains(&flag).then(|| (Level::Note, label, text.to_owned())));
    }
    let kernel = cell.kernel_log.first().map(|line| {
        format!("{} while measuring, the first being: {line}", text::count(cell.kernel_log.len(), "new kernel line"))
    });
    found.extend(kernel.map(|text| (Level::Note, "kernel", text)));
    if let Some(subgraphs) = cell.metrics.get("subgraphs").map(|metric| metric.value).filter(|count| *count > 1.0) {
        let names = cell.facts.get("cpu_op_names").map(|names| format!("; on the CPU: {names}")).unwrap_or_default();
        found.push((
            Level::Note,
            "split",
            format!("the graph is cut into {subgraphs} parts on the accelerator{names}"),
        ));
    }
    found.extend(cell.notes.iter().map(|note| (Level::Note, "note", note.clone())));
    found
}

/// What to do about the cell's finding with this label.
fn help(cell: &Measurement, label: &str) -> Option<String> {
    if label == cell.status.name() {
        cell.help.clone()
    } else if label == Verdict::Inconclusive.name() {
        cell.metrics.values().find_map(|metric| metric.change.as_ref()?.help.clone())
    } else {
        None
    }
}

impl Outcome {
    pub fn new(run: &Run, cells: &[Measurement]) -> Outcome {
        let mut merged: IndexMap<(&str, String), Finding> = IndexMap::new();
        let mut add =
            |(level, label, text): (Level, &'static str, String), cell: Option<&Measurement>, task: Option<Task>| {
                let help = cell.and_then(|cell| help(cell, label));
                let log = cell.filter(|cell| label == cell.status.name()).map(|cell| cell.log_tail.clone());
                let log = log.unwrap_or_default();
                let finding = Finding { level, label, text: text.clone(), help, log, tasks: Vec::new() };
                merged.entry((label, text)).or_insert(finding).tasks.extend(task);
            };
        for (id, error) in &run.failures {
            let (level, label) = match run.failure_statuses.get(id) {
                Some(Status::LabError) => (Level::Lab, "lab-error"),
                Some(status @ (Status::Cancelled | Status::Skipped)) => (Level::Note, status.name()),
                Some(Status::Built | Status::Cached | Status::Unsupported) => (Level::Failed, "unmet"),
                _ => (Level::Failed, "failed"),
            };
            add((level, label, error.clone()), None, Some(Task { id: id.clone(), title: id.clone(), anchor: None }));
        }
        run.failed_gates.iter().for_each(|gate| add((Level::Failed, "gate", gate.clone()), None, None));
        run.unjudged.iter().for_each(|why| add((Level::Lab, "unjudged", why.clone()), None, None));
        let titles = Titles::new(cells);
        for cell in cells {
            for finding in findings(cell) {
                add(
                    finding,
                    Some(cell),
                    Some(Task { id: cell.id.clone(), title: titles.of(cell), anchor: Some(anchor(cell)) }),
                );
            }
        }
        let mut findings: Vec<Finding> = merged.into_values().collect();
        findings.sort_by_key(|finding| (finding.label == "note", finding.level, finding.label != "regressed"));

        let mut statuses: Vec<Status> = cells.iter().map(|cell| cell.status).collect();
        let mut verdicts: Vec<Verdict> =
            cells.iter().filter_map(|cell| cell.metrics.values().filter_map(|metric| metric.verdict).min()).collect();
        statuses.sort();
        verdicts.sort();
        let mut counts: IndexMap<String, usize> = IndexMap::new();
        for name in
            statuses.iter().map(|status| status.name().to_owned()).chain(verdicts.iter().map(|verdict| verdict.name()))
        {
            *counts.entry(name).or_default() += 1;
        }
        let (level, headline) = headline(run, &findings, &counts);
        Outcome {
            level,
            headline,
            counts,
            baselines: cells.iter().filter_map(|cell| cell.baseline.clone()).collect(),
            findings,
        }
    }
}

fn headline(run: &Run, findings: &[Finding], counts: &IndexMap<String, usize>) -> (Level, String) {
    let count = |name: &str| counts.get(name).copied().unwrap_or(0);
    let tally = |labels: &[&str], noun: &str, verb: &str| {
        let found = findings.iter().filter(|finding| finding.level <= Level::Lab && labels.contains(&finding.label));
        let total: usize = found.map(|finding| finding.tasks.len().max(1)).sum();
        (total > 0).then(|| format!("{} {verb}", text::count(total, noun)))
    };
    let problems = [
        tally(&["regressed"], "result", "regressed"),
        tally(&["failed"], "task", "failed"),
        tally(&["gate", "unmet"], "check", "not met"),
        tally(&["inconclusive"], "result", "inconclusive"),
        tally(&["unjudged"], "target", "not judged"),
        tally(&["lab-error"], "task", "lost to the lab"),
        tally(&["invalid"], "result", "invalid"),
    ];
    let problems = text::list(problems.into_iter().flatten());
    let with = |start: &str| if problems.is_empty() { start.to_owned() } else { format!("{start}: {problems}") };
    let worst = findings.first().map_or(Level::Good, |finding| finding.level);
    let judged = count("unchanged") + count("improved");
    match (run.exit, worst) {
        _ if run.published => (Level::Note, "Published figures, not measured here".to_owned()),
        (None, _) => (worst.min(Level::Lab), with("Unfinished")),
        (Some(130), _) => (worst.min(Level::Lab), with("Interrupted")),
        (Some(1..=3), _) | (_, Level::Failed) => (Level::Failed, with("Failed")),
        (Some(1..), _) | (_, Level::Lab) => (Level::Lab, with("Incomplete")),
        _ if count("measured") == 0 => (Level::Note, "Nothing was measured".to_owned()),
        _ if judged > 0 => (Level::Good, format!("Passed: no regression in {}", text::count(judged, "cell"))),
        _ => (Level::Good, format!("Passed: {} measured", text::count(count("measured"), "cell"))),
    }
}
