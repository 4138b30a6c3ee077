//! A pipeline's gates, applied to each cell against the baseline.
//!
//! A cell ends with failed gates, which exit 3; with gates that could not be judged, which exit 4; or with neither.

use super::causes;
use super::drift::{self, BoardDrift};
use super::limits::{gate_of, implausible, limits};
use super::pairs::{self, Pairs};
use super::ruling::{AttemptKind, Comparison, Ruling};
use crate::baseline::OnBoard;
use crate::{
    Accepted, Baseline, Category, Change, CommitRange, Figure, Finding, Flag, Measurement, Metric, Status, Verdict,
};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Allowance, FailOn, Pipeline};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A cell that is still open after this many attempts is `inconclusive`.
pub const MAX_ATTEMPTS: u32 = 5;
/// A metric must come from this share of the invocations that gave it in the baseline.
const MIN_COVERAGE: f64 = 0.7;

/// Holds a pipeline's cells against its baseline.
pub struct Judge {
    name: String,
    pub(super) baseline: Baseline,
    pub(super) pipeline: Pipeline,
    pub(super) drift: BoardDrift,
    /// Whether this run is about to replace the baseline, so that changes are shown and not judged.
    pub(super) is_accepting: bool,
    is_paired: bool,
}

/// What a verdict depends on, beside the cell and its baseline.
#[derive(Clone, Copy, Default)]
pub struct Circumstances<'a> {
    /// The number of benchmark cells in the pipeline.
    pub cells: usize,
    /// The commits that lie between the two, where those are known.
    pub ranges: &'a [CommitRange],
    /// For a baseline that took turns with the cell.
    pub pairs: Option<&'a Pairs>,
}

/// What the scheduler should do with a cell that was judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// A verdict is open: measure the cell again on the same board.
    MeasureAgain,
    Done,
}

impl Judge {
    /// A judge for two sides that take turns. `name` is that of the other side.
    pub fn without_baseline(name: &str, pipeline: &Pipeline) -> Judge {
        Judge { is_paired: true, ..Judge::new(name, Baseline::default(), pipeline.clone()) }
    }

    /// The same for one cell, with its other side for a baseline, if it has one there.
    pub fn against(&self, other: Option<&Measurement>) -> Judge {
        let mut judge = Judge::without_baseline(&self.name, &self.pipeline);
        if let Some(other) = other {
            let on_board = BTreeMap::from([(other.board_name().to_owned(), Accepted::of("", other))]);
            judge.baseline.cells.insert(other.id.clone(), on_board);
        }
        judge
    }

    /// `None` if the pipeline names no baseline. With `accept`, that need not exist yet.
    pub fn load(root: &Path, pipeline: &Pipeline, accept: bool) -> Result<Option<Judge>> {
        let Some(name) = &pipeline.baseline else { return Ok(None) };
        let baseline = if accept { Baseline::load(root, name) } else { Baseline::require(root, name).map(Some) };
        let baseline = baseline.map_err(|error| error.at(&name.span))?.unwrap_or_default();
        Ok(Some(Judge { is_accepting: accept, ..Judge::new(name, baseline, pipeline.clone()) }))
    }

    pub(super) fn new(name: &str, baseline: Baseline, pipeline: Pipeline) -> Judge {
        let drift = BoardDrift::of(&baseline);
        Judge { name: name.to_owned(), baseline, pipeline, drift, is_accepting: false, is_paired: false }
    }

    /// The baseline's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The board on which the baseline last measured this cell.
    pub fn board(&self, id: &str) -> Option<&str> {
        self.baseline.entry(id, None).map(|entry| entry.board)
    }

    /// The commits that the baseline has for this cell's git sources.
    pub fn commits(&self, cell: &Measurement) -> Option<&BTreeMap<String, String>> {
        Some(&self.baseline.entry(&cell.id, Some(cell.board_name()))?.accepted.setup.commits)
    }

    pub(super) fn allowance(&self, cell: &Measurement, name: &str, metric: &Metric) -> Option<Allowance> {
        gate_of(&self.pipeline, cell, name, metric).map(|(allowance, _)| allowance)
    }

    /// The number of gated figures in the pipeline. A cell that is run alone is held to the same standard.
    pub(super) fn tests(&self, gated: usize, cells: usize) -> usize {
        cells.max(self.baseline.cells.len()) * gated
    }

    /// Sets the cell's verdicts, causes and findings on gates; an implausible one becomes invalid.
    pub fn judge(&self, cell: &mut Measurement, circumstances: Circumstances) -> Next {
        cell.judgement.baseline = Some(self.name.clone());
        cell.judgement.clear(Category::FailedGate);
        cell.judgement.clear(Category::Unjudged);
        let reference = self.baseline.entry(&cell.id, Some(cell.board_name()));
        if cell.status == Status::Unsupported && reference.is_some() && !self.is_accepting {
            cell.judgement.findings.push(Finding::NowUnsupported { baseline: self.name.clone() });
        }
        if !cell.is_valid() {
            return Next::Done;
        }
        let tonight = Accepted::of("", cell);
        if let Some(reference) = reference {
            let causes = causes::results(reference, OnBoard { board: cell.board_name(), accepted: &tonight });
            let causes = causes::with_commits(causes, &reference.accepted.setup, &tonight.setup, circumstances.ranges);
            cell.judgement.clear(Category::Cause);
            cell.judgement.findings.extend(causes.into_iter().map(Finding::Cause));
            if !self.is_accepting {
                self.check_figures(cell, reference);
            }
            if !cell.is_valid() {
                return Next::Done;
            }
        }
        let gated = cell.metrics.iter().filter(|(name, metric)| self.allowance(cell, name, metric).is_some()).count();
        if !self.is_accepting {
            let note = match circumstances.pairs {
                _ if gated == 0 => self.ungated(cell),
                Some(_) => reference.is_none().then(|| format!("{} lacks it, so it is not judged", self.name)),
                None => self.blind_spot(reference, &tonight),
            };
            cell.add_notes(note);
        }
        let tests = self.tests(gated, circumstances.cells);
        let mut wants_more = false;
        for name in tonight.metrics.keys() {
            let ruling = self.judge_metric(cell, name, &tonight, reference, tests, circumstances.pairs);
            // Further pairs are only timed.
            let can_improve = circumstances.pairs.is_none() || tonight.metrics[name].scored_on.is_none();
            wants_more |= can_improve && ruling.is_some_and(|ruling| ruling.wants_more);
        }
        let is_last = circumstances.pairs.map_or(cell.judgement.attempts() >= MAX_ATTEMPTS, |pairs| pairs.is_last);
        if wants_more && !is_last { Next::MeasureAgain } else { Next::Done }
    }

    /// The note on a cell without a gated metric, unless its gates are `off` on purpose.
    fn ungated(&self, cell: &Measurement) -> Option<String> {
        if self.has_stated_gate(cell) { None } else { Some("no gate applies to any of its metrics".to_owned()) }
    }

    fn has_stated_gate(&self, cell: &Measurement) -> bool {
        cell.metrics.keys().any(|metric| self.pipeline.gates.contains_key(metric))
    }

    /// The note on what the baseline lacks for judging this cell.
    fn blind_spot(&self, reference: Option<OnBoard>, tonight: &Accepted) -> Option<String> {
        let name = &self.name;
        let Some(reference) = reference else {
            return Some(format!("baseline `{name}` lacks it, so it is not judged until it is accepted"));
        };
        let with_tails = tonight.metrics.iter().filter(|(_, new)| !new.tails.is_empty());
        let mut old = with_tails.filter_map(|(metric, _)| reference.accepted.metrics.get(metric));
        let is_blind = old.any(|old| old.samples.is_none());
        is_blind.then(|| format!("baseline `{name}` holds no tails to judge by: renew it with `boardrig baseline set`"))
    }

    /// Looks for figures that are too good to be true, and for those that are gone.
    fn check_figures(&self, cell: &mut Measurement, reference: OnBoard) {
        let old = &reference.accepted.metrics;
        if let Some(why) = cell.metrics.iter().find_map(|(name, new)| implausible(name, old.get(name)?, new)) {
            cell.flags.insert(Flag::Implausible);
            cell.status = Status::Invalid;
            let accept = if self.is_paired { "" } else { "; if so, run it with `--accept`" };
            cell.failure = Error::lab(why).help(format!("check that the benchmark still does its work{accept}")).into();
            return;
        }
        // Sensors differ between boards, so another board need only give the gated metrics.
        let is_same_board = reference.board == cell.board_name();
        for (name, figure) in old.iter().filter(|(name, _)| !cell.metrics.contains_key(*name)) {
            if self.allowance(cell, name, &figure.as_gated()).is_some() || is_same_board && figure.scored_on.is_none() {
                let finding = Finding::NotMeasured { metric: name.clone(), baseline: self.name.clone() };
                cell.judgement.findings.push(finding);
            }
        }
    }

    /// Sets one metric's verdict, change and finding. `None` if no gate can be applied to it.
    fn judge_metric(
        &self,
        cell: &mut Measurement,
        name: &str,
        tonight: &Accepted,
        reference: Option<OnBoard>,
        tests: usize,
        all_pairs: Option<&Pairs>,
    ) -> Option<Ruling> {
        let pairs = all_pairs.and_then(|all| all.of(name));
        let new = &tonight.metrics[name];
        let mut metric = cell.metrics[name].clone();
        metric.better = self.pipeline.gates.get(name).and_then(|gate| gate.better).or(metric.better);
        let old = reference.and_then(|reference| reference.accepted.metrics.get(name));
        let old = old.map(|old| drift::without_outliers(old.converted(new.unit.as_deref()).as_ref().unwrap_or(old)));
        let mut unlike = old.as_ref().map(|old| old.unlike(new)).unwrap_or_default();
        if reference.is_some_and(|reference| reference.board != cell.board_name()) {
            unlike.push("another board".to_owned());
        }
        let is_stated = self.pipeline.gates.get(name).is_some_and(|gate| gate.better.is_some());
        if !is_stated && old.as_ref().and_then(|old| old.better).zip(new.better).is_some_and(|(was, is)| was != is) {
            unlike.push("its `better` has changed".to_owned());
        }
        let usual = reference.and_then(|one| Some(one.accepted.coverage(one.accepted.metrics.get(name)?)));
        if new.scored_on.is_none() && usual.is_some_and(|usual| tonight.coverage(new) < MIN_COVERAGE * usual) {
            unlike.push(format!("only {} gave it", text::count(metric.n, "invocation")));
        }
        let allowance = self.allowance(cell, name, &metric);
        let compared = old.as_ref().filter(|old| old.unit == new.unit && !self.is_accepting);
        let from = compared.map_or(metric.value, Figure::value);
        let ruling = match (allowance.as_ref().map(|allowance| limits(name, &metric, allowance, from)), &old) {
            (None, _) => None,
            (Some(Err(text)), _) => {
                cell.judgement.findings.push(Finding::Text { category: Category::FailedGate, text });
                None
            }
            (Some(Ok(_)), None) => Some(Ruling::plain(Verdict::New)),
            _ if self.is_accepting => Some(Ruling::plain(Verdict::New)),
            _ if !unlike.is_empty() => Some(Ruling::not_comparable(&unlike.join("; "), self.cure_for_unlike())),
            (Some(Ok((better, allowed))), Some(old)) => {
                let attempt = attempt_kind(cell, all_pairs, &metric);
                let drift = self.drift.get(cell.board_name(), name, old);
                let comparison = Comparison { old, new, metric: &metric, better, allowed, drift, tests, attempt };
                Some(pairs.map_or_else(|| comparison.rule(), |pairs| comparison.rule_in_pairs(pairs)))
            }
        };
        metric.verdict = ruling.as_ref().map(|ruling| ruling.verdict);
        metric.change = old.map(|old| Change {
            from: old.value(),
            text: metric.notation().difference(old.value(), metric.value),
            gate: allowance.map(|allowance| allowance.written.clone()),
            reason: ruling.as_ref().and_then(|ruling| ruling.reason.clone()),
            help: ruling.as_ref().and_then(|ruling| ruling.help.clone()),
            ..Change::default()
        });
        let notation = metric.notation();
        if let Some((change, pairs)) = metric.change.as_mut().zip(pairs) {
            pairs::describe(change, pairs, &notation);
        }
        cell.metrics.insert(name.to_owned(), metric);
        let fails = self.pipeline.fail_on.contains(&FailOn::Inconclusive);
        cell.judgement.findings.extend(match (cell.metrics[name].verdict, cell.movement(name)) {
            (Some(Verdict::Regressed), Some(movement)) => Some(Finding::Regressed(movement)),
            (Some(Verdict::Inconclusive), Some(movement)) => Some(Finding::Inconclusive { movement, fails }),
            (Some(Verdict::New), _) if !self.is_accepting && self.pipeline.fail_on.contains(&FailOn::New) => {
                Some(Finding::New { metric: name.to_owned(), baseline: self.name.clone() })
            }
            _ => None,
        });
        ruling
    }

    fn cure_for_unlike(&self) -> &'static str {
        if self.is_paired {
            return "change how it is measured apart from any change that is to be judged";
        }
        "measure it as the baseline did, or run with `--accept` to start from this result"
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
        // A cell without a valid result may have had the metric in the baseline.
        let lost = cells.iter().filter(|cell| !cell.is_valid()).filter_map(|cell| self.baseline.cells.get(&cell.id));
        let lost: BTreeSet<&String> = lost.flat_map(BTreeMap::values).flat_map(|old| old.metrics.keys()).collect();
        let idle = self.pipeline.gates.keys().filter(|metric| !metrics.contains(metric) && !lost.contains(metric));
        idle.map(|name| format!("the gate on {name} matches no metric: {}", text::suggest(name, &metrics))).collect()
    }

    /// Why none of the pipeline's results was held against anything, if none was although some are valid.
    pub fn judged_nothing(&self, cells: &[&Measurement]) -> Option<String> {
        let valid = Vec::from_iter(cells.iter().filter(|cell| cell.is_valid()));
        let metrics = valid.iter().flat_map(|cell| cell.metrics.values());
        let verdicts = Vec::from_iter(metrics.filter_map(|metric| metric.verdict));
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
            let has_gate = valid.iter().any(|cell| self.has_stated_gate(cell));
            return (!has_gate).then(|| "nothing was judged, since no gate names a metric of these cells".to_owned());
        }
        if self.is_paired {
            return Some(format!("nothing was judged, since {name} has none of these results"));
        }
        let reason = format!(
            "nothing was judged, since baseline `{name}` has none of these results: run with `--accept` to add them"
        );
        (!self.is_accepting).then_some(reason)
    }
}

fn attempt_kind(cell: &Measurement, pairs: Option<&Pairs>, metric: &Metric) -> AttemptKind {
    match (pairs, cell.judgement.attempts()) {
        (Some(pairs), _) if pairs.is_last || metric.invocations.is_empty() => AttemptKind::Last,
        (Some(_), _) => AttemptKind::Confirming,
        (None, 1) => AttemptKind::First,
        (None, MAX_ATTEMPTS..) => AttemptKind::Last,
        (None, _) => AttemptKind::Confirming,
    }
}
