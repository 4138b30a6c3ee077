//! A run as test cases, for JUnit: one for each cell, failed build and gate of the pipeline.
//! A failure is the work's fault, and an error is the lab's.

use super::outcome::{Item, Label, Level, Outcome};
use boardrig_results::{Measurement, Run, Status};
use serde::Serialize;
use std::collections::HashMap;

/// One `<testcase>`.
#[derive(Default, Serialize)]
pub struct Case {
    suite: String,
    name: String,
    seconds: f64,
    /// `failure`, `error` or `skipped`; none for a pass.
    kind: Option<&'static str>,
    label: String,
    text: String,
    output: Vec<String>,
}

/// The JUnit element that a finding makes of its case, if it is more than a remark.
fn kind(finding: &Item) -> Option<&'static str> {
    match (finding.level, finding.label) {
        (_, Label::Culprit | Label::Bisect) => None,
        (_, Label::Known) => Some("skipped"),
        (Level::Failed, _) => Some("failure"),
        (Level::Lab, _) => Some("error"),
        (_, Label::Status(Status::Skipped | Status::Unsupported | Status::Cancelled)) => Some("skipped"),
        _ => None,
    }
}

impl Case {
    /// `findings` are sorted worst first.
    fn new(suite: &str, name: &str, findings: &[&Item]) -> Case {
        let (deciding, others) = findings.iter().partition::<Vec<&Item>, _>(|one| kind(one).is_some());
        Case {
            suite: suite.to_owned(),
            name: name.to_owned(),
            seconds: 0.0,
            kind: deciding.first().and_then(|worst| kind(worst)),
            label: deciding.first().map(|worst| worst.label.to_string()).unwrap_or_default(),
            text: deciding.iter().map(|one| one.text.as_str()).collect::<Vec<_>>().join("\n"),
            output: others.iter().map(|one| format!("{}: {}", one.label, one.text)).collect(),
        }
    }
}

/// The cells first, then the builds that failed, then the gates.
pub fn cases(run: &Run, cells: &[Measurement], outcome: &Outcome) -> Vec<Case> {
    let mut by_task: HashMap<&str, Vec<&Item>> = HashMap::new();
    for finding in &outcome.findings {
        for task in &finding.tasks {
            by_task.entry(&task.id).or_default().push(finding);
        }
    }
    let mut cases = Vec::new();
    for cell in cells {
        let mut case = Case::new(&cell.benchmark, &cell.id, by_task.entry(&cell.id).or_default());
        let figures = cell.metrics.iter().map(|(name, one)| format!("{name}: {}", one.notation().amount(one.value)));
        case.output.extend(figures.chain(cell.flags.iter().map(|flag| format!("flag: {}", flag.name()))));
        cases.push(Case { seconds: cell.seconds, ..case });
    }
    cases.extend(run.failures.keys().map(|id| Case::new("builds", id, by_task.entry(id).or_default())));
    let general = outcome.findings.iter().filter(|finding| finding.tasks.is_empty() && finding.label != Label::Note);
    cases.extend(general.map(|finding| Case::new("gates", &finding.text, &[finding])));
    // A run that did not pass must not look green for want of a cell to blame.
    if outcome.level <= Level::Lab && outcome.findings.iter().all(|finding| finding.level > Level::Lab) {
        let whole_run = Item::new(outcome.level, Label::Run, &outcome.headline);
        cases.push(Case::new("run", &run.id, &[&whole_run]));
    }
    cases
}
