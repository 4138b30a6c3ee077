//! Whether more invocations could still change a cell's verdict, for `invocations: {until: verdict}`.
//!
//! They narrow only the noise within the run. So a figure is sure once that noise cannot carry it across its gate.

use super::limits::{gate_of, limits};
use super::noise::Contrast;
use super::ruling::{AttemptKind, Comparison};
use super::{Judge, drift};
use crate::{Figure, Measurement, Metric, Verdict};

/// The chance, at each look, of stopping on the wrong side of the gate.
const EARLY_STOP: f64 = 0.01;

/// A verdict that more invocations would not change.
#[derive(PartialEq)]
enum Sure {
    Passes,
    Regressed,
}

impl Judge {
    /// Whether the timed metrics of a cell that is still being measured have settled its verdict.
    pub fn is_sure(&self, cell: &Measurement, cells: usize) -> bool {
        let reference = self.baseline.entry(&cell.id, Some(cell.board_name()));
        let Some(reference) = reference.filter(|one| one.board == cell.board_name() && !self.is_accepting) else {
            return false;
        };
        let old_figures = &reference.accepted.metrics;
        let gated = old_figures.iter().filter(|(name, old)| self.allowance(cell, name, &old.as_gated()).is_some());
        let tests = self.tests(gated.count(), cells);
        let invocations = cell.metrics.values().map(|metric| metric.invocations.len()).max();
        let mut verdicts = Vec::new();
        for (name, old) in old_figures.iter().filter(|(_, old)| old.scored_on.is_none()) {
            let Some(metric) = cell.metrics.get(name) else { return false };
            let Some((allowance, better)) = gate_of(&self.pipeline, cell, name, metric) else { continue };
            let new = &Figure::of("", cell, metric);
            let old = &drift::without_outliers(old);
            let Ok((better, allowed)) = limits(name, &Metric { better, ..metric.clone() }, &allowance, old.value())
            else {
                return false;
            };
            if old.unit != new.unit || Some(metric.invocations.len()) != invocations {
                return false;
            }
            let drift = self.drift.get(cell.board_name(), name, old);
            let attempt = AttemptKind::Confirming;
            verdicts.push(Comparison { old, new, metric, better, allowed, drift, tests, attempt }.sure());
        }
        verdicts.iter().all(Option::is_some) || verdicts.contains(&Some(Sure::Regressed))
    }
}

impl Comparison<'_> {
    /// `None` while the figure is open.
    fn sure(&self) -> Option<Sure> {
        let contrast = Contrast::new(&self.old.observations(), &self.new.values(), self.drift);
        let loss = contrast.loss(self.better);
        let noise = contrast.noise(EARLY_STOP);
        if loss + noise <= self.allowed {
            return self.rule().passes().then_some(Sure::Passes);
        }
        let is_far_beyond = loss - noise > self.allowed.max(contrast.nightly_range(self.tests, self.better));
        (is_far_beyond && self.rule().verdict == Verdict::Regressed).then_some(Sure::Regressed)
    }
}
