//! Intervals that still cover when the count of invocations depends on them.
//!
//! Stopping as soon as an ordinary 95% interval looks narrow picks out the misleading ones. An interval between two
//! order statistics misses the median exactly when too few or too many values fall below it, and that count is a fair
//! coin's random walk. So the ranks for each count are chosen such that the walk crosses *any* of them with a chance of
//! at most 5%. The interval then holds wherever the run stops, for any distribution.

use boardrig_results::metrics::stats;

const MISSES: f64 = 0.05;
/// The first look may spend this much, which is what six values need. Later looks share the rest.
const FIRST_MISSES: f64 = 0.032;
const MIN_VALUES: usize = 6;

/// The ranks for one range of counts, worked out as they are needed.
pub struct Stopping {
    first: usize,
    last: usize,
    /// By the number of values below the median: its chance, on walks that have crossed nothing.
    chances: Vec<f64>,
    spent: f64,
    /// By the number of values: how far from each end the interval's bounds are. 0 is no interval.
    ranks: Vec<usize>,
}

impl Stopping {
    pub fn new(min: usize, max: usize) -> Stopping {
        Stopping { first: min.max(MIN_VALUES), last: max, chances: vec![1.0], spent: 0.0, ranks: vec![0] }
    }

    /// The 95% interval of the median, if there are enough values for one.
    pub fn interval(&mut self, values: &[f64]) -> Option<(f64, f64)> {
        while self.ranks.len() <= values.len() {
            self.step();
        }
        let rank = self.ranks[values.len()];
        (rank > 0).then(|| stats::sorted(values)).map(|values| (values[rank - 1], values[values.len() - rank]))
    }

    /// Whether the interval reaches no further than this share of the median, on average over its two sides.
    pub fn is_within(&mut self, values: &[f64], share: f64) -> bool {
        let known = self.interval(values).zip(stats::median(values));
        known.is_some_and(|((low, high), median)| (high - low) / 2.0 <= share * median.abs())
    }

    fn step(&mut self) {
        let n = self.ranks.len();
        self.chances.push(0.0);
        for below in (0..=n).rev() {
            let fewer = if below == 0 { 0.0 } else { self.chances[below - 1] };
            self.chances[below] = (self.chances[below] + fewer) / 2.0;
        }
        let progress = (n as f64 / self.first as f64).ln() / (self.last as f64 / self.first as f64).ln();
        let budget = if n >= self.last { MISSES } else { FIRST_MISSES + (MISSES - FIRST_MISSES) * progress };
        let mut rank = 0;
        while n >= self.first && 2 * rank < n && self.spent + 2.0 * self.chances[rank] <= budget {
            self.spent += 2.0 * self.chances[rank];
            (self.chances[rank], self.chances[n - rank]) = (0.0, 0.0);
            rank += 1;
        }
        self.ranks.push(rank);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of runs whose last interval holds the median, 100, of timings in two clusters.
    fn coverage(mut interval: impl FnMut(&[f64]) -> Option<(f64, f64)>) -> f64 {
        const RUNS: u32 = 3000;
        let mut random = fastrand::Rng::with_seed(1);
        let mut covered = 0;
        for _ in 0..RUNS {
            let mut values = Vec::new();
            let (low, high) = loop {
                values.push(100.0 + (1.0 + 4.0 * random.f64()) * if random.bool() { 1.0 } else { -1.0 });
                if let Some(found) = interval(&values).filter(|(low, high)| high - low <= 4.0 || values.len() == 40) {
                    break found;
                }
            };
            covered += u32::from(low <= 100.0 && 100.0 <= high);
        }
        f64::from(covered) / f64::from(RUNS)
    }

    #[test]
    fn intervals_cover_where_stopping_on_ordinary_ones_does_not() {
        let mut stopping = Stopping::new(6, 40);
        let ours = coverage(|values| stopping.interval(values));
        let ordinary = coverage(|values| stats::median_estimate(values)?.interval);
        println!("coverage: {ours} against {ordinary}");
        assert!(ours >= 0.94 && ordinary < 0.92);
        assert!(stopping.spent <= MISSES);
    }

    #[test]
    fn one_look_gives_the_ordinary_interval() {
        for n in 1..60 {
            let values: Vec<f64> = (0..n).map(|value| value as f64).collect();
            assert_eq!(Stopping::new(n, n).interval(&values), stats::median_estimate(&values).unwrap().interval);
        }
    }
}
