//! Whether more invocations could still change a cell's verdict, for `invocations: {until: verdict}`.
//!
//! They narrow only the noise within the run. So a figure is sure once that noise cannot carry it across its gate.

use super::noise::Contrast;
use super::ruling::Comparison;
use crate::Verdict;

/// The chance, at each look, of stopping on the wrong side of the gate.
const EARLY_STOP: f64 = 0.01;

/// A verdict that more invocations would not change.
#[derive(PartialEq)]
pub(super) enum Sure {
    Passes,
    Regressed,
}

impl Comparison<'_> {
    /// `None` while the figure is open.
    pub(super) fn sure(&self) -> Option<Sure> {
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
