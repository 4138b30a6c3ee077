//! How far a night can lie from its baseline by chance alone.
//!
//! Noise has two parts: between the invocations of one run, and drift from run to run, which no number of invocations
//! averages away. Levels are trimmed means, which stalls do not move and which, unlike a median, do not jump between
//! two speeds. All is on a logarithmic scale wherever every value is positive.

use crate::metrics::stats;
use boardrig_recipe::Better;
use statrs::distribution::{ContinuousCDF, Normal};

/// The share of unchanged nights that may look regressed, whatever their number of cells.
const FALSE_ALARMS: f64 = 0.003;
/// A small pipeline is held to the standard of this many tests, since few runs say little about drift.
const MIN_TESTS: usize = 3;
/// The weight of the assumed drift against what the runs show, in runs.
const ASSUMED_RUNS: f64 = 4.0;
/// A board's cells tend to drift together, so they count as the root of their number, and at most as this many.
const MAX_INDEPENDENT_CELLS: f64 = 5.0;
/// A run is an outlier if it lies this many standard deviations from the others.
const OUTLIER_DEVIATIONS: f64 = 5.0;

/// What is known of a figure's drift, apart from its own runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drift {
    /// The relative standard deviation between nights, until runs show otherwise.
    pub assumed: f64,
    pub typical: Option<TypicalDrift>,
}

/// The drift of one metric over all cells of a board.
#[derive(Clone, Copy, Debug)]
pub struct TypicalDrift {
    variance: f64,
    cells: usize,
}

impl TypicalDrift {
    /// Each cell is given as its runs. `None` if none has several.
    pub fn of(cells: &[Vec<Vec<f64>>]) -> Option<TypicalDrift> {
        let mut variances = Vec::new();
        for runs in cells.iter().filter(|runs| runs.len() > 1 && is_positive(runs)) {
            // A variance of few runs lies below the truth more often than above; this centres the median.
            let bias = (1.0 - 2.0 / (9.0 * (runs.len() - 1) as f64)).powi(3);
            variances.push(drift_variance(&rescaled(runs, true)) / bias);
        }
        Some(TypicalDrift { variance: stats::median(&variances)?, cells: variances.len() })
    }
}

/// The chance that one of this many tests may take of raising a false alarm.
pub fn significance(tests: usize) -> f64 {
    FALSE_ALARMS / tests.max(MIN_TESTS) as f64
}

/// How much worse `to` is than `from`. A gain is negative.
pub fn loss(better: Better, from: f64, to: f64) -> f64 {
    if better == Better::Lower { to - from } else { from - to }
}

/// The baseline's runs against tonight's observations.
pub struct Contrast {
    logarithmic: bool,
    /// The two levels, on the working scale.
    old: f64,
    new: f64,
    /// The standard error of their difference that noise within runs gives, and its degrees of freedom.
    error: f64,
    freedom: f64,
    /// The standard error that drift gives.
    drift: f64,
    /// The standard error of the baseline's level, by its own noise.
    baseline_error: f64,
    baseline_runs: usize,
}

impl Contrast {
    /// `old` has the observations of each run.
    pub fn new(old: &[Vec<f64>], new: &[f64], drift: Drift) -> Contrast {
        let all = [old, &[new.to_vec()]].concat();
        let logarithmic = is_positive(&all);
        let all = rescaled(&all, logarithmic);
        let (old, tonight) = all.split_at(old.len());
        let pooled = stats::trimmed_spread(&all);
        let old_spread = stats::trimmed_spread(old).deviation;
        let new_spread = stats::trimmed_spread(tonight).deviation;
        let old_level = stats::trimmed_mean(&equally_weighted(old));
        let old_count = old.len() as f64 / old.iter().map(|run| (run.len() as f64).recip()).sum::<f64>().sqrt();
        let new_count = (new.len() as f64).sqrt();
        let scale = if logarithmic { 1.0 } else { old_level.abs() };
        let variance = drift_variance(old).max(drift.floor(old.len()) * scale * scale);
        Contrast {
            logarithmic,
            old: old_level,
            new: stats::trimmed_mean(&tonight[0]),
            error: (old_spread.max(pooled.deviation) / old_count).hypot(new_spread.max(pooled.deviation) / new_count),
            freedom: pooled.freedom,
            drift: (variance * (1.0 + 1.0 / old.len() as f64)).sqrt(),
            baseline_error: old_spread / old_count,
            baseline_runs: old.len(),
        }
    }

    /// The baseline's level and tonight's, in the metric's unit.
    pub fn levels(&self) -> (f64, f64) {
        if self.logarithmic { (self.old.exp(), self.new.exp()) } else { (self.old, self.new) }
    }

    /// How much worse tonight is, in the metric's unit.
    pub fn loss(&self, better: Better) -> f64 {
        let (from, to) = self.levels();
        loss(better, from, to)
    }

    /// The shift that chance exceeds, in one direction, with this probability.
    fn margin(&self, chance: f64) -> f64 {
        (stats::student(1.0 - chance, self.freedom) * self.error).hypot(normal(chance) * self.drift)
    }

    /// Whether the shift is beyond the noise, as one of this many tests in a run.
    pub fn is_real(&self, tests: usize) -> bool {
        (self.new - self.old).abs() > self.margin(significance(tests))
    }

    /// The same where a mistake fails nothing, so that drift need only be unlikely to explain it.
    pub fn is_likely(&self, tests: usize) -> bool {
        let noise = stats::student(1.0 - significance(tests), self.freedom) * self.error;
        (self.new - self.old).abs() > noise.hypot(normal(0.05) * self.drift)
    }

    /// The size of a change that the noise could hide, in the metric's unit.
    pub fn resolution(&self) -> f64 {
        self.in_unit(self.margin(0.05))
    }

    /// The shift that the noise within runs alone exceeds with this probability, in the metric's unit.
    pub fn noise(&self, chance: f64) -> f64 {
        self.in_unit(stats::student(1.0 - chance, self.freedom) * self.error)
    }

    /// How far an unchanged night can lie from this baseline however long it is measured, in the metric's unit.
    pub fn drift_range(&self, tests: usize, better: Better) -> f64 {
        self.loss_of(normal(significance(tests)) * self.drift.hypot(self.baseline_error), better)
    }

    /// The same for a night as short as the baseline's own. One run shows nothing of that.
    pub fn nightly_range(&self, tests: usize, better: Better) -> f64 {
        let nights = if self.baseline_runs > 1 { self.baseline_runs + 1 } else { 1 };
        let error = self.baseline_error * (nights as f64).sqrt();
        self.loss_of(normal(significance(tests)) * self.drift.hypot(error), better)
    }

    fn loss_of(&self, shift: f64, better: Better) -> f64 {
        if better == Better::Lower { self.in_unit(shift) } else { -self.in_unit(-shift) }
    }

    fn in_unit(&self, shift: f64) -> f64 {
        if self.logarithmic { self.old.exp() * shift.exp_m1() } else { shift }
    }
}

impl Drift {
    /// The least relative variance between nights that a baseline of this many runs is given.
    fn floor(&self, runs: usize) -> f64 {
        let assumed = self.assumed.powi(2);
        let Some(typical) = self.typical else { return assumed };
        let weight = (runs - 1) as f64 * (typical.cells as f64).sqrt().min(MAX_INDEPENDENT_CELLS);
        (ASSUMED_RUNS * assumed + weight * typical.variance) / (ASSUMED_RUNS + weight)
    }
}

/// The positions of the runs that lie far from the others, such as a night on which a backup ran. It takes three runs
/// to tell.
pub fn outliers(runs: &[Vec<f64>], assumed_drift: f64) -> Vec<usize> {
    if runs.len() < 3 {
        return Vec::new();
    }
    let logarithmic = is_positive(runs);
    let runs = rescaled(runs, logarithmic);
    let levels: Vec<f64> = runs.iter().map(|run| stats::trimmed_mean(run)).collect();
    let centre = stats::median(&levels).unwrap_or_default();
    let assumed = if logarithmic { assumed_drift } else { assumed_drift * centre.abs() };
    let deviation = stats::robust_deviation(&levels).max(assumed).max(run_variance(&runs).sqrt());
    (0..levels.len()).filter(|run| (levels[*run] - centre).abs() > OUTLIER_DEVIATIONS * deviation).collect()
}

/// The standard deviations that chance exceeds, in one direction, with this probability.
fn normal(chance: f64) -> f64 {
    Normal::standard().inverse_cdf(1.0 - chance)
}

/// The values of all runs, those of short runs repeated. A night that looks slow is measured for longer, and must not
/// count for more because of that.
fn equally_weighted(runs: &[Vec<f64>]) -> Vec<f64> {
    let longest = runs.iter().map(Vec::len).max().unwrap_or_default();
    runs.iter().flat_map(|run| run.repeat((longest + run.len() / 2) / run.len().max(1))).collect()
}

fn is_positive(runs: &[Vec<f64>]) -> bool {
    runs.iter().flatten().all(|value| *value > 0.0)
}

fn rescaled(runs: &[Vec<f64>], logarithmic: bool) -> Vec<Vec<f64>> {
    runs.iter().map(|run| run.iter().map(|value| if logarithmic { value.ln() } else { *value }).collect()).collect()
}

/// The variance that noise within a run gives to that run's level, on average.
fn run_variance(runs: &[Vec<f64>]) -> f64 {
    let variance = stats::trimmed_spread(runs).deviation.powi(2);
    runs.iter().map(|run| variance / run.len() as f64).sum::<f64>() / runs.len() as f64
}

/// The variance of the runs' levels, less twice what the noise within a run accounts for on average: among a few runs
/// it often accounts for that much.
fn drift_variance(runs: &[Vec<f64>]) -> f64 {
    let levels: Vec<f64> = runs.iter().map(|run| stats::trimmed_mean(run)).collect();
    (stats::variance(&levels) - 2.0 * run_variance(runs)).max(0.0)
}
