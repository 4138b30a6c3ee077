//! What a long run says of a board: its best throughput, and what is left of that once it is warm.

use super::samples::Metrics;
use boardrig_results::Metric;
use boardrig_results::metrics::definitions::{
    FIRST_THROTTLE, MetricDef, PEAK_FPS, Role, SUSTAINED_FPS, SUSTAINED_SHARE,
};
use boardrig_results::metrics::stats;

/// What a soak adds to a cell's metrics.
pub const METRICS: [MetricDef; 4] = [PEAK_FPS, SUSTAINED_FPS, SUSTAINED_SHARE, FIRST_THROTTLE];

/// The peak is the best of this many equal stretches, so that no lucky sample sets it.
const STRETCHES: f64 = 10.0;
/// The sustained figure is that of this last share of the time.
const SETTLED: f64 = 0.25;

/// Adds `METRICS`. `first_throttle` is on the same clock as the invocations.
pub fn add_metrics(metrics: &mut Metrics, first_throttle: Option<f64>) {
    let speeds = [Role::Rate, Role::Latency, Role::WallTime];
    let Some(source) = speeds.iter().find_map(|role| metrics.values().find(|one| one.role == *role)) else { return };
    // Tools do not say when each sample was taken, so an invocation's are spread evenly over it.
    let mut rates: Vec<(f64, f64)> = Vec::new();
    for one in &source.invocations {
        let step = (one.end - one.start) / one.samples.len() as f64;
        for (at, value) in one.samples.iter().enumerate().filter(|(_, value)| **value > 0.0) {
            let rate = if source.role == Role::Rate { *value } else { 1e3 / value };
            rates.push((one.start + step * (at + 1) as f64, rate));
        }
    }
    let Some(&(end, _)) = rates.last() else { return };
    let start = source.invocations[0].start;
    let share = |at: f64| (at - start) / (end - start).max(f64::MIN_POSITIVE);
    let settled = rates.partition_point(|(at, _)| share(*at) < 1.0 - SETTLED);
    let Some(sustained) = median_rate(&rates[settled..]) else { return };
    let stretches = rates.chunk_by(|a, b| (share(a.0) * STRETCHES).ceil() == (share(b.0) * STRETCHES).ceil());
    let peak = stretches.filter_map(median_rate).fold(sustained, f64::max);
    let scope = source.scope.clone();
    let first_throttle = first_throttle.map(|at| (at - start).max(0.0));
    let values = [Some(peak), Some(sustained), Some(100.0 * sustained / peak), first_throttle];
    for (definition, value) in METRICS.into_iter().zip(values) {
        let Some(value) = value else { continue };
        metrics.extend([definition.entry(Metric { value, n: 1, scope: scope.clone(), ..Metric::default() })]);
    }
}

/// The median of rates that each come with their time.
fn median_rate(rates: &[(f64, f64)]) -> Option<f64> {
    stats::median(&Vec::from_iter(rates.iter().map(|(_, rate)| *rate)))
}
