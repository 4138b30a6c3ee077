//! Change points in a history, by binary segmentation. Creep that no single night shows appears as a staircase.

use crate::metrics::stats::median;
use serde::Serialize;

/// How many standard errors apart two stretches must be. It allows for trying every split of a long history.
const MIN_STANDARD_ERRORS: f64 = 6.0;
/// Smaller steps are not worth a reader's time, however clear.
const MIN_STEP: f64 = 0.01;
/// The fewest runs on each side of a change.
const MIN_RUNS: usize = 3;

/// A lasting change of level.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The first value at the new level.
    pub index: usize,
    /// The medians of the stretches before and after.
    pub from: f64,
    pub to: f64,
}

/// The changes of level in a history, oldest first.
pub fn steps(values: &[f64]) -> Vec<Step> {
    let positive = values.iter().all(|value| *value > 0.0);
    let scaled: Vec<f64> = values.iter().map(|value| if positive { value.ln() } else { *value }).collect();
    // Steps hardly touch the distance between neighbours, so that measures the noise alone.
    let distances: Vec<f64> = scaled.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    // A short history tells little about its noise, so the estimate is raised.
    let noise = 1.048_358 * median(&distances).unwrap_or(0.0) * (1.0 + 8.0 / values.len() as f64);
    // A lone spike is replaced by the median of the five values around it.
    let mut calm = Vec::new();
    for (at, &value) in scaled.iter().enumerate() {
        let start = at.saturating_sub(2).min(scaled.len().saturating_sub(5));
        let around = median(&scaled[start..(start + 5).min(scaled.len())]).unwrap_or(value);
        calm.push(if (value - around).abs() > 3.0 * noise { around } else { value });
    }
    let mut edges = vec![0, values.len()];
    let mut pending = Vec::from_iter(Some(0..values.len()));
    while let Some(stretch) = pending.pop() {
        if let Some(at) = split(&calm[stretch.clone()], noise, if positive { MIN_STEP } else { 1e-9 }) {
            edges.push(stretch.start + at);
            pending.extend([stretch.start..stretch.start + at, stretch.start + at..stretch.end]);
        }
    }
    edges.sort_unstable();
    let steps = edges.windows(3).filter_map(|edge| {
        Some(Step { index: edge[1], from: median(&values[edge[0]..edge[1]])?, to: median(&values[edge[1]..edge[2]])? })
    });
    steps.filter(|step| step.from != step.to).collect()
}

/// Where the two sides differ most, if they clearly do.
fn split(values: &[f64], noise: f64, smallest: f64) -> Option<usize> {
    let total: f64 = values.iter().sum();
    let mut sum = 0.0;
    let mut scored = Vec::new();
    for (at, value) in (1..).zip(values) {
        sum += value;
        if at >= MIN_RUNS && at + MIN_RUNS <= values.len() {
            let left = at as f64;
            let right = (values.len() - at) as f64;
            let gap = (sum / left - (total - sum) / right).abs();
            scored.push((at, gap, gap / (1.0 / left + 1.0 / right).sqrt()));
        }
    }
    let (at, gap, score) = scored.into_iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
    (score > MIN_STANDARD_ERRORS * noise && gap > smallest).then_some(at)
}
