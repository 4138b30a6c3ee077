//! A pipeline's gates, applied to each cell against the baseline.
//!
//! A metric has `regressed` only if two attempts are each beyond the gate, and together beyond the noise.

use super::noise::{self, Contrast};
use super::{MEASURED_TWICE, UNCONFIRMED, amount, causes, difference, sentence};
use crate::base::{Result, text};
use crate::metrics::{stats, units};
use crate::recipe::{Allowance, Better, FailOn, Gate, Pipeline};
use crate::results::{Accepted, Baseline, Change, Figure, Flag, Measurement, Metric, Status, Verdict};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

/// A speed-up by more than this factor is more likely a broken benchmark than a faster one.
const IMPLAUSIBLE: f64 = 20.0;
/// A result is not called unchanged if its noise could hide this many times the gate.
const BLURRED: f64 = 3.0;

pub struct Judge {
    name: String,
    baseline: Baseline,
    pipeline: Pipeline,
    /// The gate of a pipeline that states none.
    default: Allowance,
    /// The typical drift, by board and metric.
    drift: HashMap<(String, String), f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// The cell is a suspect: measure it again on the same board, and judge that with this attempt as `earlier`.
    MeasureAgain,
    Done,
}

pub(super) fn observations(figure: &Figure) -> Vec<&[f64]> {
    figure.runs.values().map(Vec::as_slice).collect()
}

/// How much worse `to` is than `from`.
fn loss(better: Better, from: f64, to: f64) -> f64 {
    if better == Better::Lower { to - from } else { from - to }
}

/// Whether a figure only accompanies the latency, as a tool's maximum does. Such figures are too noisy to gate unasked.
fn is_incidental(cell: &Measurement, name: &str) -> bool {
    let sums_up =
        cell.metrics.get(name).is_some_and(|metric| metric.statistic.is_some() && !metric.invocations.is_empty());
    matches!(name, "cold_start_ms" | "preprocess_ms" | "postprocess_ms" | "est_ms" | "first_throttle_s")
        || sums_up && !matches!(name, "latency_ms" | "fps") && cell.metrics.contains_key("latency_ms")
}

impl Judge {
    /// `None` if the pipeline names no baseline. With `accept` the old one is about to be replaced, and all is `new`.
    pub fn load(root: &Path, pipeline: &Pipeline, accept: bool) -> Result<Option<Judge>> {
        let Some(name) = &pipeline.baseline else { return Ok(None) };
        let baseline = match accept {
            true => Baseline::load(root, name).map(|_| Baseline::default()),
            false => Baseline::require(root, name),
        };
        Ok(Some(Judge::new(name, baseline.map_err(|error| error.at(&name.span))?, pipeline.clone())))
    }

    pub(super) fn new(name: &str, baseline: Baseline, pipeline: Pipeline) -> Judge {
        let mut drifts: HashMap<(String, String), Vec<f64>> = HashMap::new();
        for (board, accepted) in baseline.cells.values().flatten() {
            for (metric, figure) in &accepted.metrics {
                drifts.entry((board.clone(), metric.clone())).or_default().extend(noise::drift(&observations(figure)));
            }
        }
        let drift = drifts.into_iter().filter_map(|(key, all)| Some((key, stats::median(&all)?))).collect();
        let default = Allowance { written: "5%".to_owned(), amount: Some((5.0, "%".to_owned())) };
        Judge { name: name.to_owned(), baseline, pipeline, default, drift }
    }

    /// The baseline's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The board on which the baseline last measured this cell.
    pub fn board(&self, id: &str) -> Option<&str> {
        let newest = self.baseline.cells.get(id)?.iter().max_by_key(|(_, accepted)| accepted.run());
        newest.map(|(board, _)| board.as_str())
    }

    fn allowance(&self, cell: &Measurement, metric: &str, better: Option<Better>) -> Option<&Allowance> {
        match self.pipeline.gates.get(metric) {
            Some(gate) => Some(gate.allowance(&cell.benchmark, &cell.axes)).filter(|gate| gate.amount.is_some()),
            None => (self.pipeline.gates.is_empty() && better.is_some() && !is_incidental(cell, metric))
                .then_some(&self.default),
        }
    }

    /// Sets the cell's verdicts, causes and `failed_gates`; an implausible one becomes invalid.
    /// `cells` is the number of benchmark cells in the pipeline.
    pub fn judge(&self, cell: &mut Measurement, earlier: Option<&Measurement>, cells: usize) -> Next {
        cell.baseline = Some(self.name.clone());
        cell.failed_gates.clear();
        let boards = self.baseline.cells.get(&cell.id);
        if cell.status == Status::Unsupported && boards.is_some() {
            cell.failed_gates.push(format!("baseline `{}` has this cell, and it is now unsupported", self.name));
        }
        if !cell.is_valid() {
            return Next::Done;
        }
        let board = cell.board.clone().unwrap_or_default();
        let known =
            boards.and_then(|all| all.get_key_value(&board).or_else(|| all.get_key_value(self.board(&cell.id)?)));
        let now = Accepted::of("", cell);
        if let Some((old_board, old)) = known {
            cell.causes = causes::results((old_board, old), (&board, &now));
            if let Some(why) =
                cell.metrics.iter().find_map(|(name, new)| implausible(name, old.metrics.get(name)?, new))
            {
                cell.flags.insert(Flag::Implausible);
                (cell.status, cell.error) = (Status::Invalid, Some(why));
                cell.help = Some("check that the benchmark still does its work; if so, run it with `--accept`".into());
                return Next::Done;
            }
            // Sensors differ between boards, so only the same board must give the same metrics.
            for (name, figure) in
                old.metrics.iter().filter(|(name, _)| *old_board == board && !now.metrics.contains_key(*name))
            {
                if figure.scored_on.is_none() || self.allowance(cell, name, figure.better).is_some() {
                    cell.failed_gates.push(format!("{name} is in baseline `{}`, and was not measured", self.name));
                }
            }
        }
        let earlier = earlier.filter(|earlier| earlier.is_valid());
        let gated = cell.metrics.iter().filter(|(name, metric)| self.allowance(cell, name, metric.better).is_some());
        let tests = cells * gated.count();
        let mut next = Next::Done;
        for (name, mut metric) in cell.metrics.clone() {
            metric.better = self.pipeline.gates.get(&name).and_then(|gate| gate.better).or(metric.better);
            let allowance = self.allowance(cell, &name, metric.better);
            let old = known.and_then(|(_, old)| old.metrics.get(&name));
            let mut unlike = old.map(|old| old.unlike(&now.metrics[&name])).unwrap_or_default();
            unlike.extend(known.filter(|(old, _)| **old != board).map(|_| "another board".to_owned()));
            let converted = old.and_then(|old| old.converted(metric.unit.as_deref()));
            let trial = Trial {
                metric: &metric,
                first: earlier.filter(|first| first.board == cell.board).and_then(|first| first.metrics.get(&name)),
                typical_drift: self.drift.get(&(board.clone(), name.clone())).copied(),
                tests,
            };
            let from = converted.as_ref().or(old).map(Figure::value);
            let limits = allowance.map(|allowance| limits(&name, &metric, allowance, from.unwrap_or(1.0)));
            let (verdict, reason) = match (limits, old, &converted) {
                (None, ..) => (None, None),
                (Some(Err(why)), ..) => {
                    cell.failed_gates.push(why);
                    (None, None)
                }
                (Some(Ok(_)), None, _) => (Some(Verdict::New), None),
                (Some(Ok((better, allowed))), _, Some(old)) if unlike.is_empty() => {
                    let (verdict, reason) = trial.verdict(old, better, allowed).unwrap_or_else(|| {
                        next = if earlier.is_none() { Next::MeasureAgain } else { next };
                        (Verdict::Inconclusive, Some(UNCONFIRMED.to_owned()))
                    });
                    (Some(verdict), reason)
                }
                _ => (Some(Verdict::Inconclusive), Some(format!("not comparable: {}", unlike.join("; ")))),
            };
            let gate = allowance.map(|allowance| allowance.written.clone());
            metric.change =
                from.map(|from| Change { from, text: difference(&metric, from, metric.value), gate, reason });
            metric.verdict = verdict;
            let fails = |verdict: &Verdict| match verdict {
                Verdict::Inconclusive => self.pipeline.fail_on.contains(&FailOn::Inconclusive),
                verdict => *verdict == Verdict::Regressed,
            };
            if let Some((verdict, sentence)) = verdict.filter(fails).zip(sentence(&name, &metric, &cell.causes)) {
                cell.failed_gates.push(format!("{}: {sentence}", verdict.name()));
            }
            if let (Some(first), Some(_)) = (earlier.and_then(|first| first.metrics.get(&name)), verdict) {
                cell.notes
                    .push(format!("{MEASURED_TWICE}: the first attempt gave {name} {}", amount(first, first.value)));
            }
            cell.metrics.insert(name, metric);
        }
        next
    }

    /// The baseline's cells that are not among `ids`, which are those of every pipeline that has this baseline.
    pub fn vanished(&self, ids: &BTreeSet<String>) -> Vec<String> {
        let vanished = self.baseline.cells.keys().filter(|id| !ids.contains(*id));
        vanished.map(|id| format!("{id} is in baseline `{}`, and vanished from the pipeline", self.name)).collect()
    }

    /// The gates that apply to nothing. `cells` are all those of the pipeline, measured or not.
    pub fn idle(&self, cells: &[&Measurement]) -> Vec<String> {
        let mut failed = Vec::new();
        // A benchmark that the lab kept from running might have given the metric.
        let mut heard: BTreeMap<&str, bool> = BTreeMap::new();
        for cell in cells {
            *heard.entry(&cell.benchmark).or_default() |= cell.is_valid() || cell.status == Status::Unsupported;
        }
        let metrics: BTreeSet<&String> = cells.iter().flat_map(|cell| cell.metrics.keys()).collect();
        for (metric, gate) in &self.pipeline.gates {
            let expected = |cell: &&Measurement| {
                let boards = self.baseline.cells.get(&cell.id).filter(|_| !cell.is_valid());
                boards.is_some_and(|boards| boards.values().any(|old| old.metrics.contains_key(metric)))
            };
            if !metrics.contains(metric) && heard.values().all(|heard| *heard) && !cells.iter().any(expected) {
                failed.push(format!("the gate on {metric} matches no metric: {}", text::suggest(metric, &metrics)));
            }
            let idle =
                gate.cells.keys().filter(|key| !cells.iter().any(|cell| Gate::picks(key, &cell.benchmark, &cell.axes)));
            failed.extend(idle.map(|key| format!("the gate on {metric} names `{key}`, which matches no cell")));
        }
        failed
    }
}

/// The metric's direction and its allowance in its own unit, or why the gate cannot be applied.
fn limits(name: &str, metric: &Metric, allowance: &Allowance, from: f64) -> Result<(Better, f64), String> {
    let better = metric.better.ok_or_else(|| {
        format!("the gate on {name} does not know which way is better: add `better: lower` or `better: higher` to it")
    })?;
    let allowed = allowance.around(from, metric.unit.as_deref()).ok_or_else(|| {
        let unit = metric.unit.as_deref().unwrap_or("no unit");
        format!("the gate of {} does not fit {name} ({unit}): write a share such as `5%`", allowance.written)
    })?;
    // A change of exactly the allowance passes, however the arithmetic rounds.
    Ok((better, allowed + from.abs() * 1e-12))
}

/// The reason, if this is a time or a rate that became too good to be true.
fn implausible(name: &str, old: &Figure, new: &Metric) -> Option<String> {
    let unit = new.unit.as_deref().filter(|_| !new.invocations.is_empty())?;
    let from = old.converted(Some(unit)).filter(|old| old.scope == new.scope && old.origin.is_none())?.value();
    let factor = match new.better? {
        Better::Lower => units::convert(1.0, unit, "s").map(|_| from / new.value)?,
        Better::Higher => new.value / from,
    };
    (from > 0.0 && factor > IMPLAUSIBLE).then(|| {
        let (from, to) = (amount(new, from), amount(new, new.value));
        format!("{name} went from {from} to {to}, and a speed-up of over {IMPLAUSIBLE} times is implausible")
    })
}

/// One gated metric of one cell.
struct Trial<'a> {
    metric: &'a Metric,
    /// The attempt before this one.
    first: Option<&'a Metric>,
    typical_drift: Option<f64>,
    tests: usize,
}

impl Trial<'_> {
    /// `None` for a suspect that has been measured only once.
    fn verdict(&self, old: &Figure, better: Better, allowed: f64) -> Option<(Verdict, Option<String>)> {
        let from = old.value();
        let beyond = |attempt: &Metric| loss(better, from, attempt.value) > allowed;
        let contrast = |attempts: &[&Metric]| {
            let new: Vec<Vec<f64>> = attempts.iter().map(|attempt| attempt.observations()).collect();
            Contrast::new(&observations(old), &new.iter().map(Vec::as_slice).collect::<Vec<_>>(), self.typical_drift)
        };
        let noise = |contrast: &Contrast| format!("the noise (±{})", amount(self.metric, contrast.blur()));
        if beyond(self.metric) {
            let first = self.first?;
            let both = contrast(&[first, self.metric]);
            return Some(match (beyond(first), both.is_real(self.tests)) {
                (true, true) => (Verdict::Regressed, None),
                (true, false) => {
                    (Verdict::Inconclusive, Some(format!("beyond the gate, but not clear of {}", noise(&both))))
                }
                (false, _) => (Verdict::Inconclusive, Some("only one of two attempts was beyond the gate".to_owned())),
            });
        }
        let alone = contrast(&[self.metric]);
        Some(if self.first.is_some_and(beyond) && loss(better, from, self.metric.value) > allowed / 2.0 {
            (Verdict::Inconclusive, Some("the first attempt was beyond the gate, and the second near it".to_owned()))
        } else if -loss(better, from, self.metric.value) > allowed && alone.is_real(self.tests) {
            (Verdict::Improved, None)
        } else if loss(better, from, self.metric.value) + alone.blur() > BLURRED * allowed {
            (Verdict::Inconclusive, Some(format!("{} could hide a regression", noise(&alone))))
        } else {
            (Verdict::Unchanged, None)
        })
    }
}
