//! A run as test cases, for JUnit: a failure is the work's fault, and an error is the lab's.

use super::outcome::{Item, Label, Level, Outcome};
use boardrig_results::{Measurement, Run, Status};
use serde::Serialize;
use std::collections::HashMap;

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

impl Case {
    /// `findings` are sorted worst first.
    fn new(suite: &str, name: &str, findings: &[&Item]) -> Case {
        let kind = |finding: &Item| match (finding.level, finding.label) {
            (Level::Failed, _) => Some("failure"),
            (Level::Lab, _) => Some("error"),
            (_, Label::Status(Status::Skipped | Status::Unsupported | Status::Cancelled)) => Some("skipped"),
            _ => None,
        };
        let (deciding, others): (Vec<&Item>, Vec<&Item>) = findings.iter().partition(|one| kind(one).is_some());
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

pub fn cases(run: &Run, cells: &[Measurement], outcome: &Outcome) -> Vec<Case> {
    let mut about: HashMap<&str, Vec<&Item>> = HashMap::new();
    for finding in &outcome.findings {
        finding.tasks.iter().for_each(|task| about.entry(&task.id).or_default().push(finding));
    }
    let findings = |id: &str| about.get(id).map_or(&[][..], Vec::as_slice);
    let mut cases = Vec::new();
    for cell in cells {
        let mut case = Case { seconds: cell.seconds, ..Case::new(&cell.benchmark, &cell.id, findings(&cell.id)) };
        case.output.extend(
            cell.metrics.iter().map(|(name, metric)| format!("{name}: {}", metric.notation().amount(metric.value))),
        );
        case.output.extend(cell.flags.iter().map(|flag| format!("flag: {}", flag.name())));
        cases.push(case);
    }
    cases.extend(run.failures.keys().map(|id| Case::new("builds", id, findings(id))));
    let general = outcome.findings.iter().filter(|finding| finding.tasks.is_empty());
    cases.extend(general.map(|finding| Case::new("gates", &finding.text, &[finding])));
    // A run that did not pass must not look green for want of a cell to blame.
    if outcome.level <= Level::Lab && cases.iter().all(|case| matches!(case.kind, None | Some("skipped"))) {
        let kind = Some(if outcome.level == Level::Failed { "failure" } else { "error" });
        let text = outcome.headline.clone();
        cases.push(Case { kind, label: "run".into(), text, ..Case::new("run", &run.id, &[]) });
    }
    cases
}
