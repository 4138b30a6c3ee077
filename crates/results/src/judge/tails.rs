//! Tail latencies by MLPerf's early-stopping rule: a bound that holds with 99% confidence, or none.

use statrs::distribution::{Binomial, DiscreteCDF};

/// The `share` percentile of sorted samples. It takes 64 samples for 0.9, and 662 for 0.99.
pub fn percentile(sorted: &[f64], share: f64) -> Option<f64> {
    let over = Binomial::new(1.0 - share, sorted.len() as u64).ok()?;
    // The most samples that may lie above a bound while it still holds; the rule then reports the lowest of them.
    let candidates: Vec<u64> = (0..sorted.len() as u64).collect();
    let allowed = candidates.partition_point(|count| over.cdf(*count) <= 0.01).checked_sub(1)?;
    sorted.get(sorted.len() - allowed).copied()
}
