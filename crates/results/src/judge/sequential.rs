//! Pairs of turns on one board, looked at after each pair.
//!
//! The two turns of a pair follow each other, so the board's speed of the moment cancels in their difference. Differences
//! are summed up by their trimmed mean, which a stalled turn does not move.

use crate::metrics::stats::{self, Spread};
use crate::wording::Notation;

/// How two values are subtracted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// For times and rates, whose noise and drift grow with them.
    Logarithmic,
    Linear,
}

impl Scale {
    /// The logarithmic one, wherever every value is positive.
    pub fn of(pairs: &[[f64; 2]]) -> Scale {
        if pairs.iter().flatten().all(|value| *value > 0.0) { Scale::Logarithmic } else { Scale::Linear }
    }

    /// How much larger the second is.
    pub fn difference(self, [first, second]: [f64; 2]) -> f64 {
        match self {
            Scale::Logarithmic => second.max(f64::MIN_POSITIVE).ln() - first.max(f64::MIN_POSITIVE).ln(),
            Scale::Linear => second - first,
        }
    }

    /// The difference of each pair.
    pub fn differences(self, pairs: &[[f64; 2]]) -> Vec<f64> {
        pairs.iter().map(|pair| self.difference(*pair)).collect()
    }

    /// The value that is larger than `from` by this difference.
    pub fn add(self, from: f64, difference: f64) -> f64 {
        match self {
            Scale::Logarithmic => from * difference.exp(),
            Scale::Linear => from + difference,
        }
    }

    /// A difference as the reader sees it, such as `+12%`.
    pub fn change(self, notation: &Notation, from: f64, difference: f64) -> String {
        notation.difference(from, self.add(from, difference))
    }
}

/// The typical difference within some pairs, and how well it is known.
#[derive(Clone, Copy, Debug)]
pub struct Shift {
    pub size: f64,
    error: f64,
    freedom: f64,
}

impl Shift {
    /// There must be a difference.
    pub fn of(differences: &[f64]) -> Shift {
        Shift::with_noise(differences, stats::trimmed_spread(&[differences.to_vec()]))
    }

    /// The same, where other pairs of the cell have shown its noise. A few of its own cannot then look quiet by chance.
    pub fn with_noise(differences: &[f64], noise: Spread) -> Shift {
        let own = stats::trimmed_spread(&[differences.to_vec()]).deviation;
        let error = own.max(noise.deviation) / (differences.len() as f64).sqrt();
        Shift { size: stats::trimmed_mean(differences), error, freedom: noise.freedom }
    }

    /// The distance from the truth that chance exceeds, in one direction, with this probability.
    pub fn margin(&self, chance: f64) -> f64 {
        if self.error == 0.0 { 0.0 } else { stats::student(1.0 - chance, self.freedom) * self.error }
    }
}
