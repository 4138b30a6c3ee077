//! What may renew a baseline when the user has named no run. It must be more nights of the same thing, or of a better
//! one: whatever would weaken a gate needs to be asked for.

use super::drift::{self, BoardDrift};
use super::limits::{implausible, is_gated_by_default};
use super::noise::Contrast;
use super::ruling::{AttemptKind, Comparison};
use crate::baseline::OnBoard;
use crate::{Accepted, Baseline, Figure, Measurement, Metric, Refusal, Verdict};
use boardrig_recipe::{Allowance, Better};
use std::collections::HashMap;

/// So many nights show the drift well enough.
const ENOUGH_RUNS: usize = 5;

/// Checks the results that are offered against the baseline that they would replace.
pub struct Renewal<'a> {
    earlier: &'a Baseline,
    drift: BoardDrift,
    /// The direction and the allowed loss of each gated figure that was offered, by cell and metric.
    gates: HashMap<(String, String), (Better, f64)>,
}

/// The gate that the metric was judged by, or would be by default.
fn gate(cell: &Measurement, metric: &Metric) -> Option<Allowance> {
    let is_gated =
        if cell.judgement.baseline.is_some() { metric.verdict.is_some() } else { is_gated_by_default(cell, metric) };
    let stated = metric.change.as_ref().and_then(|change| Allowance::try_from(change.gate.clone()?).ok());
    is_gated.then(|| stated.unwrap_or_else(Allowance::default_gate))
}

fn regressed(why: &str, run: &str) -> String {
    format!("it regressed: {why}; `--run {run}` accepts that")
}

impl<'a> Renewal<'a> {
    pub fn new(earlier: &'a Baseline) -> Self {
        Renewal { earlier, drift: BoardDrift::of(earlier), gates: HashMap::new() }
    }

    /// Why this valid result must not enter the baseline, if it must not.
    pub fn objection(&mut self, cell: &Measurement, run: &str) -> Option<String> {
        let mut drops = self.earlier.decisions.values().filter(|one| one.cell == cell.id && one.run.is_none());
        let is_kept = self
            .earlier
            .entry(&cell.id, None)
            .is_some_and(|entry| entry.accepted.run().is_some_and(|newest| newest == run));
        if !is_kept && let Some(drop) = drops.find(|drop| cell.started < drop.time) {
            return Some(format!("it is from before the cell was dropped: {}", drop.reason));
        }
        let OnBoard { board, accepted } = self.earlier.entry(&cell.id, cell.board.name.as_deref())?;
        if accepted.metrics.values().any(|figure| figure.runs.contains_key(run)) {
            return None;
        }
        let is_older = accepted.run().is_some_and(|newest| run < newest.as_str());
        let why = self.departure(cell, board, accepted, is_older)?;
        if is_older {
            return Some(format!("it is from before the baseline's last change: {why}"));
        }
        Some(regressed(&why, run))
    }

    /// The first way in which the cell is not more of what was accepted.
    fn departure(&mut self, cell: &Measurement, board: &str, accepted: &Accepted, is_older: bool) -> Option<String> {
        if cell.board.name.as_deref() == Some(board)
            && let Some(lost) = accepted.metrics.keys().find(|name| !cell.metrics.contains_key(*name))
        {
            return Some(format!("{lost} was not measured"));
        }
        for (name, metric) in &cell.metrics {
            let Some(old) = accepted.metrics.get(name) else { continue };
            let (Some(gate), Some(better)) = (gate(cell, metric), metric.better) else { continue };
            let new = Figure::of("", cell, metric);
            let unlike = old.unlike(&new);
            if !unlike.is_empty() {
                return Some(format!("{name} is not comparable ({})", unlike.join("; ")));
            }
            if let Some(why) = implausible(name, old, metric) {
                return Some(why);
            }
            let Some(old) = old.converted(metric.unit.as_deref()) else { continue };
            let old = drift::without_outliers(&old);
            let allowed = gate.around(old.value(), metric.unit.as_deref()).unwrap_or_default();
            self.gates.entry((cell.id.clone(), name.clone())).or_insert((better, allowed));

            let drift = self.drift.get(board, name, &old);
            let contrast = Contrast::new(&old.observations(), &new.values(), drift);
            let loss = contrast.loss(better);
            let is_worse = match metric.verdict {
                Some(Verdict::Regressed | Verdict::Inconclusive) => loss > allowed,
                _ => loss > allowed && (contrast.is_real(1) || loss > contrast.nightly_range(1, better)),
            };
            if is_worse || is_older && -loss > allowed && contrast.is_real(1) {
                return Some(format!("{name} {}", metric.notation().transition(old.value(), metric.value)));
            }
            let attempt = AttemptKind::Last;
            let comparison = Comparison { old: &old, new: &new, metric, better, allowed, drift, tests: 1, attempt };
            if let Some(reason) = comparison.hidden_by_level().and_then(|ruling| ruling.reason) {
                return Some(format!("{name}: {reason}"));
            }
        }
        None
    }

    /// Takes out the cells whose nights each passed as drift, and together are worse than drift explains.
    pub fn remove_crept(&self, renewed: &mut Baseline) -> Vec<Refusal> {
        let mut refused = Vec::new();
        for (id, boards) in &mut renewed.cells {
            boards.retain(|board, new| {
                let Some(why) = self.creep(id, board, new) else { return true };
                let run = new.run().cloned().unwrap_or_default();
                refused.push(Refusal { reason: regressed(&why, &run), run, id: id.clone() });
                false
            });
        }
        renewed.cells.retain(|_, boards| !boards.is_empty());
        refused
    }

    fn creep(&self, id: &str, board: &str, renewed: &Accepted) -> Option<String> {
        self.shifts(id, board, renewed).into_iter().find(Shift::is_worse).map(|shift| shift.text)
    }

    /// With fewer runs a cell would lose what is known of its drift, and its gate would widen. So earlier runs stay in place
    /// of the `offered` ones that were refused or lack the cell, unless it has improved since.
    pub fn keep_earlier_runs(&self, renewed: &mut Baseline, offered: usize) {
        for (id, boards) in &mut renewed.cells {
            for (board, new) in boards {
                if let Some(earlier) = self.earlier.cells.get(id).and_then(|boards| boards.get(board))
                    && !self.shifts(id, board, new).iter().any(Shift::is_better)
                {
                    new.fill_up(earlier, offered.max(ENOUGH_RUNS));
                }
            }
        }
    }

    fn shifts(&self, id: &str, board: &str, renewed: &Accepted) -> Vec<Shift> {
        let shifts = renewed.metrics.iter().filter_map(|(name, new)| {
            let OnBoard { board: old_board, accepted } = self.earlier.entry(id, Some(board))?;
            let &(better, allowed) = self.gates.get(&(id.to_owned(), name.clone()))?;
            let old = drift::without_outliers(&accepted.metrics.get(name)?.converted(new.unit.as_deref())?);
            let new = drift::without_outliers(new);
            let contrast = Contrast::new(&old.observations(), &new.values(), self.drift.get(old_board, name, &old));
            let text = format!("{name} {}", new.notation().transition(old.value(), new.value()));
            Some(Shift { loss: contrast.loss(better), allowed, contrast, text })
        });
        shifts.collect()
    }
}

/// How a gated figure differs between the earlier baseline and the renewed one.
struct Shift {
    loss: f64,
    allowed: f64,
    contrast: Contrast,
    text: String,
}

impl Shift {
    fn is_worse(&self) -> bool {
        self.loss > self.allowed && self.contrast.is_likely(1)
    }

    fn is_better(&self) -> bool {
        -self.loss > self.allowed && self.contrast.is_real(1)
    }
}
