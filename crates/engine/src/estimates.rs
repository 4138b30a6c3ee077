//! How long a cell that has never run will take, judged by the cells of its benchmark that have.
//!
//! Each value of a matrix axis is taken to scale a cell's time by a factor of its own: a larger model or input is slower
//! by about the same ratio at every precision. An estimate only orders the queue, so a wrong one costs nothing but time.

use boardrig_recipe::Reference;
use std::collections::HashMap;
use std::time::Duration;

/// Keeps the logarithm finite.
const MIN_SECONDS: f64 = 1e-3;

/// By benchmark.
#[derive(Default)]
pub struct Estimates(HashMap<String, Benchmark>);

#[derive(Default)]
struct Benchmark {
    all: Mean,
    /// By axis, and then by value.
    axes: HashMap<String, HashMap<String, Mean>>,
}

/// The mean of the logarithms of some times.
#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: u32,
}

impl Mean {
    fn add(&mut self, seconds: f64) {
        self.sum += seconds.max(MIN_SECONDS).ln();
        self.count += 1;
    }

    fn value(self) -> f64 {
        self.sum / f64::from(self.count)
    }
}

impl Estimates {
    /// Learns from a cell that has run.
    pub fn add(&mut self, id: &str, seconds: f64) {
        let Ok(cell) = Reference::parse(id) else { return };
        let benchmark = self.0.entry(cell.name).or_default();
        benchmark.all.add(seconds);
        for (axis, value) in cell.axes {
            benchmark.axes.entry(axis).or_default().entry(value).or_default().add(seconds);
        }
    }

    /// `None` if one of the cell's values is unlike any that has run.
    pub fn of(&self, id: &str) -> Option<Duration> {
        let cell = Reference::parse(id).ok()?;
        let benchmark = self.0.get(&cell.name)?;
        let typical = benchmark.all.value();
        let mut logarithm = typical;
        for (axis, value) in &cell.axes {
            let seen = benchmark.axes.get(axis)?;
            let alike = seen.get(value).copied().or_else(|| next_larger(seen, value))?;
            logarithm += alike.value() - typical;
        }
        Duration::try_from_secs_f64(logarithm.exp()).ok()
    }
}

/// For a number between two that have run, such as a batch size, the larger of those.
fn next_larger(seen: &HashMap<String, Mean>, value: &str) -> Option<Mean> {
    let wanted: f64 = value.parse().ok()?;
    let numbers = seen.iter().filter_map(|(value, mean)| Some((value.parse::<f64>().ok()?, *mean)));
    if !numbers.clone().any(|(number, _)| number < wanted) {
        return None;
    }
    let larger = numbers.filter(|(number, _)| *number > wanted);
    larger.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, mean)| mean)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(estimates: &Estimates, id: &str) -> Option<u64> {
        estimates.of(id).map(|estimate| estimate.as_secs_f64().round() as u64)
    }

    #[test]
    fn a_slow_model_is_slow_at_a_precision_that_it_has_not_run_in() {
        let mut estimates = Estimates::default();
        estimates.add("benchmark/b[model=small,precision=fp32]", 4.0);
        estimates.add("benchmark/b[model=medium,precision=fp32]", 16.0);
        estimates.add("benchmark/b[model=large,precision=fp32]", 64.0);
        estimates.add("benchmark/b[model=medium,precision=int8]", 8.0);
        let small = seconds(&estimates, "benchmark/b[model=small,precision=int8]").unwrap();
        let large = seconds(&estimates, "benchmark/b[model=large,precision=int8]").unwrap();
        assert_eq!([small, large], [2, 38]);
        assert_eq!(seconds(&estimates, "benchmark/b[model=new,precision=int8]"), None);
        assert_eq!(seconds(&estimates, "benchmark/other[model=small,precision=int8]"), None);
    }

    #[test]
    fn a_number_is_estimated_only_between_two_that_have_run() {
        let mut estimates = Estimates::default();
        for (batch, time) in [(2, 3.0), (16, 20.0), (64, 70.0)] {
            estimates.add(&format!("benchmark/b[batch={batch}]"), time);
        }
        let found = [1, 8, 32, 128].map(|batch| seconds(&estimates, &format!("benchmark/b[batch={batch}]")));
        assert_eq!(found, [None, Some(20), Some(70), None]);
    }
}
