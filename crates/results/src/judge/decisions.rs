//! Accepting and dropping single cells of a baseline. The file keeps the reason for each, also when it is renewed.

use super::accept::{Candidate, renewed};
use crate::{Baseline, Decision};
use boardrig_core::{Error, Result};
use std::path::Path;

/// Gives these cells of a run their new figures, whatever they changed by. All must be valid, or none is taken.
pub fn accept_cells(root: &Path, name: &str, run: Candidate, reason: &str) -> Result<Vec<Decision>> {
    Baseline::require(root, name)?;
    if let Some((cell, why)) = run.cells.iter().find_map(|cell| Some((cell, cell.objection()?))) {
        let error = Error::lab(format!("{} of run {} cannot be a baseline: {why}", cell.id, run.run));
        return Err(error.help("measure it again, or name another run with `--run`"));
    }
    let run_id = run.run.clone();
    let (baseline, outcome) = renewed(root, name, vec![run], None)?;
    let mut decisions = Vec::new();
    for id in &outcome.accepted {
        let changes = outcome.changes.iter().filter(|change| change.id == *id);
        let changes = changes.map(|change| format!("{} {}", change.metric, change.text)).collect();
        decisions.push(decision(id, Some(run_id.clone()), changes, reason));
    }
    record(baseline, root, name, decisions)
}

/// Takes these cells out, on all their boards.
pub fn drop_cells(root: &Path, name: &str, ids: &[String], reason: &str) -> Result<Vec<Decision>> {
    let mut baseline = Baseline::require(root, name)?;
    baseline.cells.retain(|id, _| !ids.contains(id));
    let decisions = ids.iter().map(|id| decision(id, None, Vec::new(), reason)).collect();
    record(baseline, root, name, decisions)
}

fn decision(cell: &str, run: Option<String>, changes: Vec<String>, reason: &str) -> Decision {
    Decision { time: jiff::Timestamp::now(), cell: cell.to_owned(), run, changes, reason: reason.to_owned() }
}

fn record(mut baseline: Baseline, root: &Path, name: &str, decisions: Vec<Decision>) -> Result<Vec<Decision>> {
    for decision in &decisions {
        baseline.decisions.insert(format!("{:.3} {}", decision.time, decision.cell), decision.clone());
    }
    baseline.save(root, name)?;
    Ok(decisions)
}
