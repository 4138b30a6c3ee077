//! What a long run says of a board: its best throughput, and what is left of that once it is warm.

use super::samples::WALL;
use boardrig_recipe::Better;
use boardrig_results::Metric;
use boardrig_results::metrics::stats;
use indexmap::IndexMap;

pub const METRICS: [&str; 4] = [PEAK, SUSTAINED, SUSTAINED_SHARE, FIRST_THROTTLE];
const PEAK: &str = "peak_fps";
const SUSTAINED: &str = "sustained_fps";
const SUSTAINED_SHARE: &str = "sustained_pct";
const FIRST_THROTTLE: &str = "first_throttle_s";

/// The peak is the best of this many equal stretches, so that no lucky sample sets it.
const STRETCHES: f64 = 10.0;
/// The sustained figure is that of this last share of the time.
const SETTLED: f64 = 0.25;

/// `first_throttle` is on the same clock as the invocations.
pub fn add_figures(metrics: &mut IndexMap<String, Metric>, first_throttle: Option<f64>) {
    let Some((name, source)) =
        ["fps", "latency_ms", WALL].into_iter().find_map(|name| Some((name, metrics.get(name)?)))
    else {
        return;
    };
    // Tools do not say when each sample was taken, so an invocation's are spread evenly over it.
    let mut rates: Vec<(f64, f64)> = Vec::new();
    for one in &source.invocations {
        let step = (one.end - one.start) / one.samples.len() as f64;
        let samples = one.samples.iter().enumerate().filter(|(_, value)| **value > 0.0);
        rates.extend(
            samples.map(|(at, value)| {
                (one.start + step * (at + 1) as f64, if name == "fps" { *value } else { 1e3 / value })
            }),
        );
    }
    let (Some(start), Some(&(end, _))) = (source.invocations.first().map(|first| first.start), rates.last()) else {
        return;
    };
    let median = |stretch: &[(f64, f64)]| stats::median(&stretch.iter().map(|(_, rate)| *rate).collect::<Vec<_>>());
    let share = |at: f64| (at - start) / (end - start).max(f64::MIN_POSITIVE);
    let Some(sustained) = median(&rates[rates.partition_point(|(at, _)| share(*at) < 1.0 - SETTLED)..]) else { return };
    let stretches = rates.chunk_by(|a, b| (share(a.0) * STRETCHES).ceil() == (share(b.0) * STRETCHES).ceil());
    let peak = stretches.filter_map(median).fold(sustained, f64::max);
    let scope = source.scope.clone();
    let figures = [
        (PEAK, Some(peak), "fps"),
        (SUSTAINED, Some(sustained), "fps"),
        (SUSTAINED_SHARE, Some(100.0 * sustained / peak), "%"),
        (FIRST_THROTTLE, first_throttle.map(|at| (at - start).max(0.0)), "s"),
    ];
    for (name, value, unit) in figures {
        let metric = |value| Metric {
            value,
            n: 1,
            unit: Some(unit.to_owned()),
            better: Some(Better::Higher),
            scope: scope.clone(),
            companion: name == FIRST_THROTTLE,
            ..Metric::default()
        };
        metrics.extend(value.map(|value| (name.to_owned(), metric(value))));
    }
}
