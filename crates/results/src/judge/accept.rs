//! Making results the baseline. What the given runs do not have stays, and every change is told as old → new.

use super::drift;
use super::noise::{Contrast, Drift};
use super::renewal::Renewal;
use crate::baseline::OnBoard;
use crate::metrics::stats;
use crate::{Accepted, Baseline, Figure, Measurement, Refusal, Status};
use boardrig_core::{Class, Error, Result, text};
use boardrig_recipe::is_name;
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The default gate, and the most that noise may hide beyond it.
const MAX_RESOLUTION: f64 = 0.05 + super::ruling::MAX_EXCESS;

/// A run whose results are offered for a baseline.
pub struct Candidate {
    pub run: String,
    pub cells: Vec<Measurement>,
    /// Whether the user asked for this very run, and so for any regression in it.
    pub is_named: bool,
}

/// What `accept` did.
#[derive(Debug, Default, Serialize)]
pub struct Acceptance {
    /// From the project's root.
    pub path: PathBuf,
    /// Those behind the accepted cells.
    pub runs: BTreeSet<String>,
    pub accepted: BTreeSet<String>,
    pub changes: Vec<Replacement>,
    pub refused: Vec<Refusal>,
    /// Results that are stored, and lie too far from the other runs to count.
    pub outliers: Vec<Refusal>,
    /// Cells whose results are too far apart for the default gate to be judged.
    pub noisy: BTreeSet<String>,
    /// Cells that had no valid result, and keep their earlier baseline.
    pub kept: Vec<String>,
    /// Cells of the earlier baseline that no pipeline has any more, or that have become unsupported.
    pub dropped: Vec<String>,
    /// Cells whose pins differ between the runs, so that their spread may be more than drift.
    pub mixed: BTreeSet<String>,
}

/// A figure that the baseline now has another value for, or no longer has.
#[derive(Debug, Serialize)]
pub struct Replacement {
    pub id: String,
    pub board: String,
    pub metric: String,
    pub from: f64,
    pub to: Option<f64>,
    /// Such as `50 ms → 70 ms (+40%)`.
    pub text: String,
}

impl Acceptance {
    /// The lines for the terminal.
    pub fn describe(&self, name: &str) -> String {
        let cells = text::count(self.accepted.len(), "cell");
        let runs = text::count(self.runs.len(), "run");
        let mut lines = vec![format!("baseline `{name}` now has {cells} from {runs}: commit {}", self.path.display())];
        lines.extend(self.changes.iter().map(|one| format!("{}: {} {}", one.id, one.metric, one.text)));
        lines.extend(self.refused.iter().map(|one| format!("refused {} of {}: {}", one.id, one.run, one.reason)));
        lines.extend(self.outliers.iter().map(|one| format!("outlier {} of {}: {}", one.id, one.run, one.reason)));
        lines.extend(self.kept.iter().map(|id| format!("kept the earlier baseline of {id}")));
        lines.extend(self.dropped.iter().map(|id| format!("dropped {id}")));
        if !self.noisy.is_empty() {
            lines.push(format!("too noisy to judge a gate of 5% by, which will exit 4: {}", text::list(&self.noisy)));
        }
        if !self.mixed.is_empty() {
            lines.push(format!("pins differ between these runs for {}", text::list(&self.mixed)));
        }
        if self.runs.len() == 1 {
            lines.push(format!(
                "a drift of 3% between nights is assumed; after five, `boardrig baseline set {name} --last 5` measures it"
            ));
        }
        lines.join("\n")
    }
}

/// Starts or renews a baseline with the valid results of these runs, oldest first. Without any, the file stays as it
/// was. `wanted` holds the cells of all pipelines that have this baseline, where those are known.
pub fn accept(
    root: &Path,
    name: &str,
    candidates: Vec<Candidate>,
    wanted: Option<&BTreeSet<String>>,
) -> Result<Acceptance> {
    let (baseline, outcome) = renewed(root, name, candidates, wanted)?;
    baseline.save(root, name)?;
    Ok(outcome)
}

/// The baseline that `accept` would write.
pub(super) fn renewed(
    root: &Path,
    name: &str,
    candidates: Vec<Candidate>,
    wanted: Option<&BTreeSet<String>>,
) -> Result<(Baseline, Acceptance)> {
    if !is_name(name) {
        return Err(Error::usage(format!("`{name}` is not a baseline's name")).help("write a word, like `main`"));
    }
    let earlier = Baseline::load(root, name)?.unwrap_or_default();
    let mut renewal = Renewal::new(&earlier);
    let is_named = candidates.iter().any(|candidate| candidate.is_named);
    let mut baseline = Baseline::default();
    let mut outcome = Acceptance { path: Baseline::path(name), ..Acceptance::default() };
    let mut unsupported = BTreeSet::new();
    let mut has_regressed = false;
    let offered = candidates.len();
    for candidate in candidates.into_iter().rev() {
        for cell in &candidate.cells {
            if cell.status == Status::Unsupported && candidate.is_named {
                unsupported.insert(cell.id.clone());
            }
            let is_usable = cell.objection().is_none();
            if is_usable
                && !candidate.is_named
                && let Some(reason) = renewal.objection(cell, &candidate.run)
            {
                has_regressed = true;
                outcome.refused.push(Refusal { run: candidate.run.clone(), id: cell.id.clone(), reason });
                continue;
            }
            outcome.refused.extend(baseline.add(&candidate.run, cell));
            let newest = baseline.entry(&cell.id, cell.board.name.as_deref());
            if is_usable && newest.is_some_and(|newest| newest.accepted.setup.pins != cell.provenance.pins) {
                outcome.mixed.insert(cell.id.clone());
            }
        }
    }
    if !is_named {
        let crept = renewal.remove_crept(&mut baseline);
        has_regressed |= !crept.is_empty();
        outcome.refused.extend(crept);
        renewal.keep_earlier_runs(&mut baseline, offered);
    }
    if baseline.cells.is_empty() {
        return Err(nothing_to_accept(name, &outcome.refused, has_regressed));
    }
    for (id, boards) in &baseline.cells {
        outcome.accepted.insert(id.clone());
        for (board, new) in boards {
            outcome.runs.extend(new.runs().into_iter().cloned());
            outcome.outliers.extend(outliers(id, new));
            if new.metrics.values().any(is_too_noisy) {
                outcome.noisy.insert(id.clone());
            }
            if let Some(old) = earlier.entry(id, Some(board)) {
                outcome.changes.extend(replacements(id, old, board, new));
            }
        }
    }
    for (id, boards) in earlier.cells {
        if let Some(now) = baseline.cells.get_mut(&id) {
            for (board, accepted) in boards {
                now.entry(board).or_insert(accepted);
            }
        } else if unsupported.contains(&id) || wanted.is_some_and(|wanted| !wanted.contains(&id)) {
            outcome.dropped.push(id);
        } else {
            outcome.kept.push(id.clone());
            baseline.cells.insert(id, boards);
        }
    }
    baseline.decisions = earlier.decisions;
    Ok((baseline, outcome))
}

fn nothing_to_accept(name: &str, refused: &[Refusal], has_regressed: bool) -> Error {
    let reasons: String = refused.iter().take(30).map(|one| format!("\n{}: {}", one.id, one.reason)).collect();
    if has_regressed {
        let message = format!("no result can be taken, so baseline `{name}` stays as it is{reasons}");
        let help = "to accept a regression, name its run with `--run ID`, or use `boardrig run PIPELINE --accept`";
        return Error::new(Class::Gate, message).help(help);
    }
    Error::lab(format!("no result is valid, so baseline `{name}` is not set{reasons}"))
        .help("measure again, or name another run with `--run`")
}

fn is_too_noisy(figure: &Figure) -> bool {
    let steady = drift::without_outliers(figure);
    let drift = Drift { assumed: drift::assumed(&steady), typical: None };
    let resolution = Contrast::new(&steady.observations(), &steady.values(), drift).resolution();
    figure.is_speed() && !figure.companion && resolution > MAX_RESOLUTION * steady.value()
}

fn steady_value(figure: &Figure) -> f64 {
    drift::without_outliers(figure).value()
}

fn outliers(id: &str, accepted: &Accepted) -> Vec<Refusal> {
    let mut found = Vec::new();
    for (name, figure) in accepted.metrics.iter().filter(|(_, figure)| !figure.companion) {
        let usual = figure.notation().amount(steady_value(figure));
        for run in drift::outliers(figure) {
            let value = figure.notation().amount(stats::median(&figure.runs[&run]).unwrap_or_default());
            let reason = format!("{name} is {value} against {usual} in the other runs, and does not count");
            found.push(Refusal { run, id: id.to_owned(), reason });
        }
    }
    found
}

fn replacements(id: &str, old: OnBoard, board: &str, new: &Accepted) -> Vec<Replacement> {
    let mut found = Vec::new();
    for (name, before) in &old.accepted.metrics {
        let after = new.metrics.get(name);
        let before = after.and_then(|after| before.converted(after.unit.as_deref())).unwrap_or_else(|| before.clone());
        let from = steady_value(&before);
        let to = after.map(steady_value);
        let mut unlike = after.map(|after| before.unlike(after)).unwrap_or_default();
        if old.board != board {
            unlike.push(format!("board {} → {board}", old.board));
        }
        if let Some((old, new)) = before.samples.zip(after.and_then(|after| after.samples))
            && old.median != new.median
        {
            unlike.push(format!("samples in an invocation {} → {}", old.median, new.median));
        }
        if let Some((old, new)) = before.tail().zip(after.and_then(Figure::tail))
            && (new / old - to.unwrap_or(from) / from).abs() > 0.2
        {
            unlike.push(format!("slowest tenth {}", before.notation().transition(old, new)));
        }
        if to == Some(from) && unlike.is_empty() {
            continue;
        }
        let notation = before.notation();
        let change = match after.zip(to) {
            Some((after, to)) if after.unit == before.unit => notation.transition(from, to),
            Some((after, to)) => format!("{} → {}", notation.amount(from), after.notation().amount(to)),
            None => format!("{} → not measured", notation.amount(from)),
        };
        let text = [vec![change], unlike].concat().join("; ");
        found.push(Replacement { id: id.to_owned(), board: board.to_owned(), metric: name.clone(), from, to, text });
    }
    found
}
