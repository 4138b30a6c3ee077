//! How far apart two sets of runs can be by chance alone.
//!
//! Noise has two parts: between the invocations of one run, and drift from run to run, which no number of invocations
//! averages away. Both are estimated robustly, and on a logarithmic scale wherever all values are positive.

use crate::metrics::stats::median;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use std::f64::consts::FRAC_PI_2;

/// The share of unchanged runs that may fail, whatever their number of cells.
const FALSE_ALARMS: f64 = 0.01;
/// A small pipeline is held to the standard of this many tests, since few runs say little about drift.
const FEWEST_TESTS: usize = 5;
/// The weight of the drift that a board's other cells show, in runs.
const BORROWED_RUNS: f64 = 4.0;

/// The baseline's runs against the attempts of one new run.
pub struct Contrast {
    /// New less old, on the working scale.
    shift: f64,
    logarithmic: bool,
    from: f64,
    /// The shift's standard errors.
    within: f64,
    drift: f64,
    freedom: f64,
}

impl Contrast {
    /// `typical_drift` is the median of `drift` over similar cells.
    pub fn new(old: &[&[f64]], new: &[&[f64]], typical_drift: Option<f64>) -> Contrast {
        let logarithmic = old.iter().chain(new).copied().flatten().all(|value| *value > 0.0);
        let from = median(&old.concat()).unwrap_or_default();
        let (old, new) = (rescaled(old, logarithmic), rescaled(new, logarithmic));
        let (all_old, all_new) = (old.concat(), new.concat());
        let pooled = spread(old.iter().chain(&new));
        let variance = pooled.powi(2) / all_old.len() as f64 + pooled.max(spread(&new)).powi(2) / all_new.len() as f64;
        let own = drift_variance(&old, pooled);
        let (weight, typical) = ((old.len() - 1) as f64, typical_drift.filter(|_| logarithmic).unwrap_or(own));
        let drift = (weight * own + BORROWED_RUNS * typical) / (weight + BORROWED_RUNS);
        Contrast {
            shift: median(&all_new).zip(median(&all_old)).map_or(0.0, |(new, old)| new - old),
            logarithmic,
            from,
            // A median varies π/2 times as much as a mean.
            within: (FRAC_PI_2 * variance).sqrt(),
            drift: (drift * (1.0 + 1.0 / old.len() as f64)).sqrt(),
            // `spread` is about as exact as a standard deviation of three quarters of the values.
            freedom: (0.75 * (all_old.len() + all_new.len() - old.len() - new.len()) as f64).max(1.0),
        }
    }

    /// The shift that chance exceeds, in one direction, with this probability.
    fn margin(&self, chance: f64) -> f64 {
        let z = Normal::standard().inverse_cdf(1.0 - chance);
        (student(1.0 - chance, self.freedom) * self.within).hypot(z * self.drift)
    }

    /// Whether the shift is beyond the noise, as one of this many tests in a run.
    pub fn is_real(&self, tests: usize) -> bool {
        self.shift.abs() > self.margin(FALSE_ALARMS / tests.max(FEWEST_TESTS) as f64)
    }

    /// The size of a change that the noise could hide, in the metric's unit.
    pub fn blur(&self) -> f64 {
        let margin = self.margin(0.05);
        if self.logarithmic { self.from * margin.exp_m1() } else { margin }
    }
}

fn student(probability: f64, freedom: f64) -> f64 {
    // Past a thousand degrees of freedom nothing changes but the time that this takes.
    StudentsT::new(0.0, 1.0, freedom.min(1000.0)).map_or(f64::INFINITY, |t| t.inverse_cdf(probability))
}

fn rescaled(runs: &[&[f64]], logarithmic: bool) -> Vec<Vec<f64>> {
    runs.iter().map(|run| run.iter().map(|value| if logarithmic { value.ln() } else { *value }).collect()).collect()
}

/// The standard deviation within runs, from the median distance between two invocations (Shamos's estimator).
fn spread<'a>(runs: impl IntoIterator<Item = &'a Vec<f64>>) -> f64 {
    // A soak has thousands of invocations, so each is paired with only the next few.
    const PARTNERS: usize = 20;
    let mut distances = Vec::new();
    for run in runs {
        for (at, value) in run.iter().enumerate() {
            distances.extend(run[at + 1..].iter().take(PARTNERS).map(|other| (value - other).abs()));
        }
    }
    1.048_358 * median(&distances).unwrap_or(0.0)
}

/// The variance of the runs' medians, less twice what the noise within a run accounts for on average: among a few runs
/// it often accounts for that much.
fn drift_variance(runs: &[Vec<f64>], spread: f64) -> f64 {
    let medians: Vec<f64> = runs.iter().filter_map(|run| median(run)).collect();
    let count = medians.len() as f64;
    let mean = medians.iter().sum::<f64>() / count;
    let variance = medians.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    let explained = runs.iter().map(|run| FRAC_PI_2 * spread.powi(2) / run.len() as f64).sum::<f64>() / count;
    (variance - 2.0 * explained).max(0.0)
}

/// The relative variance from run to run, if there are runs enough to show it.
pub fn drift(runs: &[&[f64]]) -> Option<f64> {
    let usable = runs.len() > 1 && runs.iter().copied().flatten().all(|value| *value > 0.0);
    usable.then(|| rescaled(runs, true)).map(|runs| drift_variance(&runs, spread(&runs)))
}
