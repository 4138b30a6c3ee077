//! What a figure's level hides: a far worse tail, a minority of bad invocations, and samples that were never read.

use super::drift;
use super::noise::{self, Contrast, Drift};
use super::ruling::{AttemptKind, CONFIRM, Comparison, Ruling, Standing};
use crate::metrics::stats::{self, Share};
use crate::metrics::units;
use crate::{Figure, Verdict};
use boardrig_recipe::Better;

/// How much worse the slowest tenth of the samples may get, unless the gate allows more.
pub const TAIL_GATE: f64 = 0.5;
/// Tails move more from night to night than levels do.
const TAIL_DRIFT: Drift = Drift { assumed: 0.1, typical: None };
/// An invocation has stalled if it is this many times slower than four in five of the baseline's.
const STALL_FACTOR: f64 = 1.5;
/// Stalls count once they hit this share of the invocations, and this many times the baseline's share…
const MIN_STALL_SHARE: f64 = 0.18;
const STALL_GROWTH: f64 = 3.0;
/// …or once they make all invocations together take this many times as long.
const STALLED_TOTAL: f64 = 2.0;
/// An excess of this share is measured for longer.
const STALLS_WORTH_A_LOOK: f64 = 0.06;
/// How far the number of samples in an invocation may move: where it was always the same, and where it varies.
const FIXED_COUNT_FACTOR: f64 = 1.1;
const VARYING_COUNT_FACTOR: f64 = 2.0;

impl Comparison<'_> {
    /// What is wrong with a figure although its level is not.
    pub fn hidden_by_level(&self) -> Option<Ruling> {
        self.tail().or_else(|| self.stalls()).or_else(|| self.deviations()).or_else(|| self.sample_count())
    }

    pub(super) fn tail(&self) -> Option<Ruling> {
        let old: Vec<Vec<f64>> = self.old.tails.values().cloned().collect();
        let new = self.new.tails.values().next()?;
        if old.is_empty() {
            return None;
        }
        let contrast = Contrast::new(&old, new, TAIL_DRIFT);
        let (from, to) = contrast.levels();
        let gate = self.allowed / self.old.value().abs();
        let [allowed, limit] = [TAIL_GATE, 2.0 * TAIL_GATE].map(|loss| {
            let share = if self.better == Better::Lower { loss } else { loss / (1.0 + loss) };
            from * share.max(gate)
        });
        if contrast.loss(self.better) <= allowed {
            return None;
        }
        let change = self.metric.notation().difference(from, to);
        let [from, to] = [from, to].map(|level| self.amount(level));
        let reason = format!("the slowest tenth of the samples went from {from} to {to} ({change})");
        match self.standing(&contrast, allowed, limit) {
            Standing::Better | Standing::Within | Standing::Drifted(_) => None,
            Standing::Worse => Some(Ruling::because(Verdict::Regressed, reason)),
            Standing::Suspect => Some(Ruling::open(reason, CONFIRM)),
            Standing::TooNoisy => {
                Some(Ruling::open(reason + ", which is not clear of the noise", self.cure_for_noise()))
            }
        }
    }

    /// Too few stalled invocations to move the level can still double the time that all of them take.
    fn stalls(&self) -> Option<Ruling> {
        let old = stats::sorted(&self.times(self.old)?);
        let new = self.times(self.new)?;
        let gate = self.allowed / self.old.value();
        let gate_factor = if self.better == Better::Lower { 1.0 + gate } else { (1.0 - gate).recip() };
        let threshold = STALL_FACTOR.max(gate_factor) * old[old.len() * 4 / 5];
        let [before, now] = [&old, &new]
            .map(|times| Share { hits: times.iter().filter(|time| **time > threshold).count(), count: times.len() });
        let are_many = now.hits >= 2 && now.value() >= MIN_STALL_SHARE.max(STALL_GROWTH * before.value());
        // A single long stall may be the lab's, so it counts only if it comes back.
        let fewest_long = if self.attempt == AttemptKind::Last { 2 } else { 1 };
        let are_long =
            now.hits >= fewest_long && stats::mean(&new) > STALLED_TOTAL.max(gate_factor) * stats::mean(&old);
        // Few invocations show a share badly, so a smaller excess is not cleared while more may follow.
        let may_be_many = self.attempt == AttemptKind::Confirming && now.value() - before.value() > STALLS_WORTH_A_LOOK;
        if !are_many && !are_long && !may_be_many {
            return None;
        }
        let reason = format!(
            "{} of {} invocations stalled, against {} of {} before",
            now.hits, now.count, before.hits, before.count
        );
        let is_real = stats::chance_of_larger_share(before, now) <= noise::significance(self.tests);
        Some(if is_real && (are_many || are_long) && self.attempt != AttemptKind::First {
            Ruling::because(Verdict::Regressed, reason)
        } else {
            Ruling::open(reason, "find what stalls them; if something always has, accept five runs with `--run`")
        })
    }

    /// What each invocation took for one piece of work, if the figure is a time or a rate.
    fn times(&self, figure: &Figure) -> Option<Vec<f64>> {
        if !figure.is_speed() || self.old.value() <= 0.0 {
            return None;
        }
        Some(figure.values().into_iter().map(|value| drift::cost(self.better, value)).collect())
    }

    /// A count or a score that was the same in every invocation has no noise, so any invocation beyond the gate counts.
    pub(super) fn deviations(&self) -> Option<Ruling> {
        let old = self.old.values();
        let is_constant = old.len() > 1 && old.iter().all(|value| *value == old[0]);
        if !is_constant || units::is_physical(self.old.unit.as_deref()) {
            return None;
        }
        let new = self.new.values();
        let beyond =
            Vec::from_iter(new.iter().filter(|value| noise::loss(self.better, old[0], **value) > self.allowed));
        let example = self.amount(**beyond.first()?);
        let reason = format!("{} of {} invocations were beyond the gate, such as {example}", beyond.len(), new.len());
        Some(match self.attempt {
            AttemptKind::First => Ruling::open(reason, CONFIRM),
            AttemptKind::Confirming | AttemptKind::Last => Ruling::because(Verdict::Regressed, reason),
        })
    }

    /// A parser that skips some lines, such as the slow ones, gives a fine median of the rest.
    fn sample_count(&self) -> Option<Ruling> {
        let (old, new) = self.old.samples.zip(self.new.samples)?;
        // A tool that runs for a set time prints fewer samples when they take longer.
        let speed = self.new.value() / self.old.value();
        let speed = if speed.is_normal() { speed.abs().max(speed.abs().recip()) } else { 1.0 };
        let is_within = |factor: f64, count: usize| {
            let factor = factor * speed;
            ((old.fewest as f64 / factor).round()..=(old.most as f64 * factor).round()).contains(&(count as f64))
        };
        let is_fixed = old.fewest == old.most && new.fewest == new.most;
        let counts = self.metric.invocations.iter().map(|invocation| invocation.samples.len());
        let odd = Vec::from_iter(counts.filter(|count| !is_within(VARYING_COUNT_FACTOR, *count)));
        let found = if !is_within(if is_fixed { FIXED_COUNT_FACTOR } else { VARYING_COUNT_FACTOR }, new.median) {
            new.median.to_string()
        } else if odd.len() > 1 && odd.len() * 5 > self.metric.invocations.len() {
            format!("{} in {} of {}", odd[0], odd.len(), self.metric.invocations.len())
        } else {
            return None;
        };
        Some(Ruling::not_comparable(
            &format!("samples in an invocation {} → {found}", old.median),
            "check that the parser reads every sample in the log; if the count was meant to change, run with `--accept`",
        ))
    }
}
