//! Whether two states differ, by the pairs that they have had so far.

use boardrig_results::judge::sequential::{Scale, Shift};
use boardrig_results::metrics::stats::Spread;

/// The chances that a test takes, at each look.
#[derive(Clone, Copy)]
pub struct Risk {
    /// Of taking two states that are alike for different.
    pub false_step: f64,
    /// Of taking two for alike that differ by twice the smallest step.
    missed_step: f64,
}

/// "Alike" at the ends clears every commit, and "differ" for a suspect blames one. Other mistakes only cost pairs.
pub const AT_THE_ENDS: Risk = Risk { false_step: 0.005, missed_step: 0.005 };
pub const ON_THE_WAY: Risk = Risk { false_step: 0.005, missed_step: 0.025 };
pub const FOR_A_SUSPECT: Risk = Risk { false_step: 0.001, missed_step: 0.025 };
/// The fewest and the most pairs that test two states. The fewest must leave a stalled turn in the minority.
pub const MIN_PAIRS: usize = 3;
pub const MAX_PAIRS: usize = 40;

/// How one metric is compared.
#[derive(Clone, Copy)]
pub struct Gauge {
    pub scale: Scale,
    /// 1 if the bad end has the larger value, and otherwise -1.
    pub direction: f64,
    /// The smallest step that is worth blaming, on the scale.
    pub smallest: f64,
    /// Whether a state always gives the same value, as with a size or a score.
    pub is_exact: bool,
}

/// What pairs say of two states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Differ,
    Alike,
    NeedsMore,
    TooNoisy,
}

impl Gauge {
    /// Each pair's difference, towards the bad end.
    pub fn differences(&self, pairs: &[[f64; 2]]) -> Vec<f64> {
        pairs.iter().map(|pair| self.direction * self.scale.difference(*pair)).collect()
    }

    /// Whether the second state is further towards the bad end. `noise` is what other pairs have shown.
    pub fn test(&self, risk: Risk, pairs: &[[f64; 2]], noise: Option<Spread>) -> Test {
        let fewest = match noise {
            _ if self.is_exact => 1,
            Some(_) => MIN_PAIRS,
            None => MIN_PAIRS + 1,
        };
        if pairs.len() < fewest {
            return Test::NeedsMore;
        }
        let differences = self.differences(pairs);
        let shift = noise.map_or_else(|| Shift::of(&differences), |noise| Shift::with_noise(&differences, noise));
        if shift.size > self.smallest && shift.size > shift.margin(risk.false_step) {
            Test::Differ
        } else if shift.size + shift.margin(risk.missed_step) <= 2.0 * self.smallest {
            Test::Alike
        } else if pairs.len() < MAX_PAIRS {
            Test::NeedsMore
        } else {
            Test::TooNoisy
        }
    }
}
