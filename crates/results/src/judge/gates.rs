//! A pipeline's gates, applied to each cell against the baseline.
//!
//! A cell ends with failed gates, which exit 3; with gates that could not be judged, which exit 4; or with neither.

use super::causes;
use super::drift::{self, BoardDrift};
use super::ruling::{AttemptKind, Comparison, Ruling};
use crate::metrics::{stats, units};
use crate::{Accepted, Baseline, Category, Change, Figure, Finding, Flag, Measurement, Metric, Status, Verdict};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Allowance, Better, FailOn, Pipeline};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A cell that is still open after this many attempts is `inconclusive`.
pub const MAX_ATTEMPTS: u32 = 5;
/// A speed-up by more than this factor is more likely a broken benchmark than a faster one.
const IMPLAUSIBLE: f64 = 20.0;
/// A metric must come from this share of the invocations that gave it in the baseline.
const MIN_COVERAGE: f64 = 0.7;

pub struct Judge {
    name: String,
    baseline: Baseline,
    pipeline: Pipeline,
    /// The gate of a pipeline that states none.
    default: Allowance,
    drift: BoardDrift,
    /// Whether this run is about to replace the baseline, so that changes are shown and not judged.
    is_accepting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// A verdict is open: measure the cell again on the same board.
    MeasureAgain,
    Done,
}

/// The baseline's entry for a cell.
#[derive(Clone, Copy)]
struct Reference<'a> {
    board: &'a str,
    accepted: &'a Accepted,
}

/// Whether the default gate applies. Companions, such as a tool's maximum, are too noisy to gate beside another figure.
pub(super) fn is_gated_by_default(cell: &Measurement, metric: &Metric) -> bool {
    let is_headline = |other: &Metric| other.better.is_some() && !other.companion;
    is_headline(metric) || metric.better.is_some() && !cell.metrics.values().any(is_headline)
}

impl Judge {
    /// `None` if the pipeline names no baseline. With `accept`, that need not exist yet.
    pub fn load(root: &Path, pipeline: &Pipeline, accept: bool) -> Result<Option<Judge>> {
        let Some(name) = &pipeline.baseline else { return Ok(None) };
        let baseline = match accept {
            true => Baseline::load(root, name).map(Option::unwrap_or_default),
            false => Baseline::require(root, name),
        };
        let baseline = baseline.map_err(|error| error.at(&name.span))?;
        Ok(Some(Judge { is_accepting: accept, ..Judge::new(name, baseline, pipeline.clone()) }))
    }

    pub(super) fn new(name: &str, baseline: Baseline, pipeline: Pipeline) -> Judge {
        Judge {
            name: name.to_owned(),
            drift: BoardDrift::of(&baseline),
            baseline,
            pipeline,
            default: Allowance::default_gate(),
            is_accepting: false,
        }
    }

    /// The baseline's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The board on which the baseline last measured this cell.
    pub fn board(&self, id: &str) -> Option<&str> {
        self.baseline.entry(id, None).map(|(board, _)| board)
    }

    fn allowance(&self, cell: &Measurement, name: &str, metric: &Metric) -> Option<&Allowance> {
        match self.pipeline.gates.get(name) {
            Some(gate) => Some(gate.allowance(&cell.benchmark, &cell.axes)).filter(|gate| gate.amount.is_some()),
            None => (self.pipeline.gates.is_empty() && is_gated_by_default(cell, metric)).then_some(&self.default),
        }
    }

    /// Sets the cell's verdicts, causes and findings on gates; an implausible one becomes invalid.
    /// `cells` is the number of benchmark cells in the pipeline.
    pub fn judge(&self, cell: &mut Measurement, cells: usize) -> Next {
        cell.judgement.baseline = Some(self.name.clone());
        cell.judgement.clear(Category::FailedGate);
        cell.judgement.clear(Category::Unjudged);
        let found = self.baseline.entry(&cell.id, Some(cell.board.name.as_deref().unwrap_or_default()));
        let reference = found.map(|(board, accepted)| Reference { board, accepted });
        if cell.status == Status::Unsupported && reference.is_some() && !self.is_accepting {
            cell.judgement.findings.push(Finding::NowUnsupported { baseline: self.name.clone() });
        }
        if !cell.is_valid() {
            return Next::Done;
        }
        let tonight = Accepted::of("", cell);
        if let Some(reference) = reference {
            let board = cell.board.name.as_deref().unwrap_or_default();
            let causes = causes::results((reference.board, reference.accepted), (board, &tonight));
            cell.judgement.clear(Category::Cause);
            cell.judgement.findings.extend(causes.into_iter().map(Finding::Cause));
            if !self.is_accepting {
                self.check_whole(cell, reference);
            }
            if !cell.is_valid() {
                return Next::Done;
            }
        }
        let gated = cell.metrics.iter().filter(|(name, metric)| self.allowance(cell, name, metric).is_some()).count();
        if !self.is_accepting {
            cell.add_notes(self.blind_spot(cell, gated, reference, &tonight));
        }
        // A cell that is run alone is held to the same standard as among the others.
        let tests = cells.max(self.baseline.cells.len()) * gated;
        let mut next = Next::Done;
        for name in tonight.metrics.keys() {
            if self.judge_metric(cell, name, &tonight, reference, tests) == Next::MeasureAgain {
                next = Next::MeasureAgain;
            }
        }
        next
    }

    /// What the gates cannot see of this cell, for its notes.
    fn blind_spot(
        &self,
        cell: &Measurement,
        gated: usize,
        reference: Option<Reference>,
        tonight: &Accepted,
    ) -> Option<String> {
        let name = &self.name;
        if gated == 0 {
            let is_off = cell.metrics.keys().any(|metric| self.pipeline.gates.contains_key(metric));
            return (!is_off).then(|| "no gate applies to any of its metrics".to_owned());
        }
        let Some(reference) = reference else {
            return Some(format!("baseline `{name}` lacks it, so it is not judged until it is accepted"));
        };
        let old = &reference.accepted.metrics;
        let lacks_tail = |metric: &String| old.get(metric).is_some_and(|old| old.samples.is_none());
        let is_blind = tonight.metrics.iter().any(|(metric, new)| !new.tails.is_empty() && lacks_tail(metric));
        is_blind.then(|| format!("baseline `{name}` holds no tails to judge by: renew it with `boardrig baseline set`"))
    }

    /// Looks for figures that are too good to be true, and for those that are gone.
    fn check_whole(&self, cell: &mut Measurement, reference: Reference) {
        let old = &reference.accepted.metrics;
        if let Some(why) = cell.metrics.iter().find_map(|(name, new)| implausible(name, old.get(name)?, new)) {
            cell.flags.insert(Flag::Implausible);
            cell.status = Status::Invalid;
            let help = "check that the benchmark still does its work; if so, run it with `--accept`";
            cell.failure = Error::lab(why).help(help).into();
            return;
        }
        // Sensors differ between boards, so another board need only give the gated metrics.
        let is_same_board = reference.board == cell.board.name.as_deref().unwrap_or_default();
        for (name, figure) in old {
            if cell.metrics.contains_key(name) {
                continue;
            }
            let metric = Metric { better: figure.better, companion: figure.companion, ..Metric::default() };
            if self.allowance(cell, name, &metric).is_some() || is_same_board && figure.scored_on.is_none() {
                cell.judgement
                    .findings
                    .push(Finding::NotMeasured { metric: name.clone(), baseline: self.name.clone() });
            }
        }
    }

    fn judge_metric(
        &self,
        cell: &mut Measurement,
        name: &str,
        tonight: &Accepted,
        reference: Option<Reference>,
        tests: usize,
    ) -> Next {
        let new = &tonight.metrics[name];
        let mut metric = cell.metrics[name].clone();
        metric.better = self.pipeline.gates.get(name).and_then(|gate| gate.better).or(metric.better);
        let old = reference.and_then(|reference| reference.accepted.metrics.get(name));
        let old = old.map(|old| drift::without_outliers(old.converted(new.unit.as_deref()).as_ref().unwrap_or(old)));
        let mut unlike = old.as_ref().map(|old| old.unlike(new)).unwrap_or_default();
        let board = cell.board.name.clone().unwrap_or_default();
        if reference.is_some_and(|reference| reference.board != board) {
            unlike.push("another board".to_owned());
        }
        let usual = reference.and_then(|one| Some(one.accepted.coverage(one.accepted.metrics.get(name)?)));
        if new.scored_on.is_none() && usual.is_some_and(|usual| tonight.coverage(new) < MIN_COVERAGE * usual) {
            unlike.push(format!("only {} gave it", text::count(metric.n, "invocation")));
        }
        let allowance = self.allowance(cell, name, &metric);
        let compared = old.as_ref().filter(|old| old.unit == new.unit && !self.is_accepting);
        let from = compared.map_or(metric.value, Figure::value);
        let ruling = match (allowance.map(|allowance| limits(name, &metric, allowance, from)), &old) {
            (None, _) => None,
            (Some(Err(text)), _) => {
                cell.judgement.findings.push(Finding::Text { category: Category::FailedGate, text });
                None
            }
            (Some(Ok(_)), None) => Some(Ruling::plain(Verdict::New)),
            (Some(Ok(_)), Some(_)) if self.is_accepting => Some(Ruling::plain(Verdict::New)),
            (Some(Ok(_)), Some(_)) if !unlike.is_empty() => Some(Ruling::not_comparable(
                &unlike.join("; "),
                "measure it as the baseline did, or run with `--accept` to start from this result",
            )),
            (Some(Ok((better, allowed))), Some(old)) => {
                let attempt = match cell.judgement.attempts() {
                    1 => AttemptKind::First,
                    MAX_ATTEMPTS.. => AttemptKind::Last,
                    _ => AttemptKind::Confirming,
                };
                let drift = self.drift.get(&board, name, old);
                Some(Comparison { old, new, metric: &metric, better, allowed, drift, tests, attempt }.rule())
            }
        };
        metric.verdict = ruling.as_ref().map(|ruling| ruling.verdict);
        metric.change = old.map(|old| Change {
            from: old.value(),
            text: metric.notation().difference(old.value(), metric.value),
            gate: allowance.map(|allowance| allowance.written.clone()),
            reason: ruling.as_ref().and_then(|ruling| ruling.reason.clone()),
            help: ruling.as_ref().and_then(|ruling| ruling.help.clone()),
        });
        cell.metrics.insert(name.to_owned(), metric);
        let fails = self.pipeline.fail_on.contains(&FailOn::Inconclusive);
        cell.judgement.findings.extend(match (cell.metrics[name].verdict, cell.movement(name)) {
            (Some(Verdict::Regressed), Some(movement)) => Some(Finding::Regressed(movement)),
            (Some(Verdict::Inconclusive), Some(movement)) => Some(Finding::Inconclusive { movement, fails }),
            _ => None,
        });
        let wants_more = ruling.is_some_and(|ruling| ruling.wants_more);
        if wants_more && cell.judgement.attempts() < MAX_ATTEMPTS { Next::MeasureAgain } else { Next::Done }
    }

    /// The baseline's cells that are not among `ids`, which are those of every pipeline that has this baseline.
    pub fn vanished(&self, ids: &BTreeSet<String>) -> Vec<String> {
        let vanished = self.baseline.cells.keys().filter(|id| !self.is_accepting && !ids.contains(*id));
        vanished.map(|id| format!("{id} is in baseline `{}`, and vanished from the pipeline", self.name)).collect()
    }

    /// The gates on a metric that the recipes allow and no cell gave. `cells` are all those of the pipeline.
    pub fn idle(&self, cells: &[&Measurement]) -> Vec<String> {
        // A benchmark that the lab kept from running might have given the metric.
        let mut heard: BTreeMap<&str, bool> = BTreeMap::new();
        for cell in cells {
            *heard.entry(&cell.benchmark).or_default() |= cell.is_valid() || cell.status == Status::Unsupported;
        }
        if heard.values().any(|heard| !heard) {
            return Vec::new();
        }
        let metrics: BTreeSet<&String> = cells.iter().flat_map(|cell| cell.metrics.keys()).collect();
        let mut failed = Vec::new();
        for metric in self.pipeline.gates.keys().filter(|metric| !metrics.contains(metric)) {
            let mut lost =
                cells.iter().filter(|cell| !cell.is_valid()).filter_map(|cell| self.baseline.cells.get(&cell.id));
            if !lost.any(|boards| boards.values().any(|old| old.metrics.contains_key(metric))) {
                failed.push(format!("the gate on {metric} matches no metric: {}", text::suggest(metric, &metrics)));
            }
        }
        failed
    }

    /// Why none of the pipeline's results was held against anything, if none was although some are valid.
    pub fn judged_nothing(&self, cells: &[&Measurement]) -> Option<String> {
        let valid = Vec::from_iter(cells.iter().filter(|cell| cell.is_valid()));
        let verdicts =
            Vec::from_iter(valid.iter().flat_map(|cell| cell.metrics.values()).filter_map(|one| one.verdict));
        if valid.is_empty() || verdicts.iter().any(|verdict| *verdict != Verdict::New) {
            return None;
        }
        let name = &self.name;
        if verdicts.is_empty() {
            let reason = format!(
                "nothing can be judged against baseline `{name}`, since no metric says which way is better: \
                 add `better: lower` or `better: higher` to the parser"
            );
            if self.pipeline.gates.is_empty() {
                return Some(reason);
            }
            // Stated gates on these metrics are `off`, or have failed already.
            let mut metrics = valid.iter().flat_map(|cell| cell.metrics.keys());
            let has_gate = metrics.any(|metric| self.pipeline.gates.contains_key(metric));
            return (!has_gate).then(|| "nothing was judged, since no gate names a metric of these cells".to_owned());
        }
        let reason = format!(
            "nothing was judged, since baseline `{name}` has none of these results: run with `--accept` to add them"
        );
        (!self.is_accepting).then_some(reason)
    }
}

/// The metric's direction and its allowance in its own unit, or why the gate cannot be applied.
fn limits(name: &str, metric: &Metric, allowance: &Allowance, from: f64) -> Result<(Better, f64), String> {
    let better = metric.better.ok_or_else(|| {
        format!("the gate on {name} does not know which way is better: add `better: lower` or `better: higher` to it")
    })?;
    let written = &allowance.written;
    let allowed = allowance.around(from, metric.unit.as_deref()).ok_or_else(|| {
        let unit = metric.unit.as_deref().unwrap_or("no unit");
        format!("the gate of {written} does not fit {name} ({unit}): write a share such as `5%`")
    })?;
    let value = text::number(from);
    let stated_unit = allowance.amount.as_ref().map_or("", |(_, unit)| unit);
    let is_share = metric.unit.is_none() && from > 0.0 && from < 1.0;
    if stated_unit == "pp" && metric.unit.is_none() && from > 1.0 {
        return Err(format!(
            "the gate of {written} is for a share, and {name} is {value}: give the metric `unit: '%'` if it is a percentage"
        ));
    }
    if stated_unit.is_empty() && is_share && allowed >= 0.5 {
        return Err(format!(
            "the gate of {written} is on another scale than {name}, which is {value}: write `{written}pp` or `{written}%`"
        ));
    }
    let whole = if metric.unit.is_none() { 1.0 } else { 100.0 };
    if stated_unit == "pp" && allowed >= whole {
        return Err(format!("the gate of {written} on {name} can never fail: write a smaller one"));
    }
    if better == Better::Higher && from > 0.0 && allowed >= from {
        return Err(format!("the gate of {written} can never fail, since {name} is only {value}: write a smaller one"));
    }
    // A change of exactly the allowance passes, however the arithmetic rounds.
    Ok((better, allowed + from.abs() * 1e-12))
}

/// The reason, if this is a time or a rate that became too good to be true.
pub(super) fn implausible(name: &str, old: &Figure, new: &Metric) -> Option<String> {
    let unit = new.unit.as_deref().filter(|_| !new.invocations.is_empty())?;
    let from = old.converted(Some(unit)).filter(|old| old.scope == new.scope && old.origin.is_none())?.value();
    // A few invocations that did no work would pull the level down, so the best fifth decides.
    let values = stats::sorted(&new.observations());
    let fifth = values.len() / 5;
    let (to, factor) = match new.better? {
        Better::Lower => units::convert(1.0, unit, "s").map(|_| (values[fifth], from / values[fifth]))?,
        Better::Higher => (values[values.len() - 1 - fifth], values[values.len() - 1 - fifth] / from),
    };
    (from > 0.0 && factor > IMPLAUSIBLE).then(|| {
        let (from, to) = (new.notation().amount(from), new.notation().amount(to));
        format!("{name} went from {from} to {to}, and a speed-up of over {IMPLAUSIBLE} times is implausible")
    })
}
