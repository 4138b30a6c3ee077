//! The verdict on a figure whose two sides took turns on one board, as in `run --against`.
//!
//! There is no drift to allow for, and no first attempt to set aside: pairs are added until the verdict is sure.

use super::noise;
use super::ruling::{AttemptKind, Comparison, MAX_EXCESS, Ruling};
use super::sequential::{Scale, Shift};
use crate::metrics::stats;
use crate::{Change, Measurement, Verdict};
use boardrig_recipe::Better;
use std::collections::HashMap;

/// The chance, at each look, of passing a change that is just beyond the gate.
const EARLY_PASS: f64 = 0.02;
/// And of failing one that is just within it.
const EARLY_FAIL: f64 = 0.02;
const CURE: &str = "quieten the board, give each invocation more work, or widen the gate";

/// The other side's value and this side's, pair by pair.
#[derive(Default)]
pub struct Pairs {
    by_metric: HashMap<String, Vec<[f64; 2]>>,
    pub count: usize,
    /// Whether no more may follow.
    pub is_last: bool,
}

impl Pairs {
    /// For a cell that gets none.
    pub fn none() -> Pairs {
        Pairs { is_last: true, ..Pairs::default() }
    }

    /// Adds the timed metrics that both turns gave.
    pub fn add(&mut self, other: &Measurement, own: &Measurement) {
        for (name, metric) in own.metrics.iter().filter(|(_, metric)| !metric.invocations.is_empty()) {
            let Some(theirs) = other.metrics.get(name).filter(|theirs| theirs.unit == metric.unit) else { continue };
            self.by_metric.entry(name.clone()).or_default().push([theirs.value, metric.value]);
        }
        self.count += 1;
    }

    /// One metric's pairs, if there are enough to show their noise.
    pub(super) fn of(&self, metric: &str) -> Option<&[[f64; 2]]> {
        self.by_metric.get(metric).map(Vec::as_slice).filter(|pairs| pairs.len() > 2)
    }
}

/// States a change by its pairs, in place of the two medians.
pub(super) fn describe(change: &mut Change, pairs: &[[f64; 2]], notation: &crate::wording::Notation) {
    let scale = Scale::of(pairs);
    let shift = Shift::of(&scale.differences(pairs));
    let margin = shift.margin(0.025);
    let [low, size, high] =
        [-margin, 0.0, margin].map(|offset| scale.change(notation, change.from, shift.size + offset));
    change.text = size;
    change.pairs = Some(pairs.len());
    change.interval = Some(format!("{low} to {high}"));
}

impl Comparison<'_> {
    /// The verdict by these pairs, and by what a level hides.
    pub(super) fn rule_in_pairs(&self, pairs: &[[f64; 2]]) -> Ruling {
        let level = self.level_in_pairs(pairs);
        match self.hidden_by_level() {
            Some(hidden) if hidden.verdict < level.verdict => Ruling { help: None, ..hidden },
            _ => level,
        }
    }

    fn level_in_pairs(&self, pairs: &[[f64; 2]]) -> Ruling {
        let scale = Scale::of(pairs);
        let shift = Shift::of(&scale.differences(pairs));
        let worse = if self.better == Better::Lower { 1.0 } else { -1.0 };
        let from = stats::median(&Vec::from_iter(pairs.iter().map(|pair| pair[0]))).unwrap_or_default();
        let on_scale = |loss: f64| worse * scale.difference([from, from + worse * loss]);
        // A change of exactly the allowance passes, however the logarithms round.
        let allowed = on_scale(self.allowed) + 1e-12;
        let loss = worse * shift.size;
        let is_real = shift.size.abs() > shift.margin(noise::significance(self.tests));
        let is_last = self.attempt == AttemptKind::Last;

        if is_real && loss > allowed && (is_last || loss - shift.margin(EARLY_FAIL) > allowed) {
            return Ruling::plain(Verdict::Regressed);
        }
        if is_real && -loss > allowed {
            return Ruling::plain(Verdict::Improved);
        }
        let limit = on_scale(self.allowed + MAX_EXCESS * from.abs());
        let is_surely_within = loss + shift.margin(EARLY_PASS) <= allowed;
        if is_surely_within || is_last && loss <= allowed && loss + shift.margin(0.05) <= limit {
            return Ruling::plain(Verdict::Unchanged);
        }
        let reason = if loss > allowed {
            "beyond the gate, but not clear of the noise"
        } else {
            "the noise could hide a regression"
        };
        Ruling::open(reason.to_owned(), CURE)
    }
}
