//! Medians and their intervals.

/// A value with its 95% interval, which is absent when there are too few observations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    pub n: usize,
}

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: &[f64]) -> Option<f64> {
    let (values, middle) = (sorted(values), values.len() / 2);
    Some(values.get(middle)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The median, with the narrowest pair of order statistics that holds the true median at least 95% of the time.
/// It assumes nothing about the distribution, and needs six values.
pub fn median_estimate(values: &[f64]) -> Option<Estimate> {
    let (values, n) = (sorted(values), values.len());
    // `tail` is the chance that at most `rank` of n values fall below the median.
    let (mut rank, mut log_chance, mut tail) = (0, n as f64 * 0.5f64.ln(), 0.0);
    while rank < n && {
        tail += log_chance.exp();
        tail <= 0.025
    } {
        log_chance += ((n - rank) as f64 / (rank + 1) as f64).ln();
        rank += 1;
    }
    Some(Estimate { value: median(&values)?, interval: (rank > 0).then(|| (values[rank - 1], values[n - rank])), n })
}

/// A share of successes, with Wilson's interval.
pub fn proportion(hits: usize, n: usize) -> Estimate {
    const Z: f64 = 1.959_963_984_540_054;
    let (value, count) = (hits as f64 / n as f64, n as f64);
    let centre = value + Z * Z / (2.0 * count);
    let spread = Z * (value * (1.0 - value) / count + Z * Z / (4.0 * count * count)).sqrt();
    let scale = 1.0 + Z * Z / count;
    Estimate {
        value,
        interval: Some((((centre - spread) / scale).clamp(0.0, value), ((centre + spread) / scale).clamp(value, 1.0))),
        n,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_uses_the_sign_test_ranks() {
        for (n, ranks) in [
            (5, None),
            (6, Some((1.0, 6.0))),
            (10, Some((2.0, 9.0))),
            (20, Some((6.0, 15.0))),
            (100, Some((40.0, 61.0))),
        ] {
            let estimate = median_estimate(&(1..=n).rev().map(f64::from).collect::<Vec<_>>()).unwrap();
            assert_eq!((estimate.value, estimate.interval), (f64::from(n + 1) / 2.0, ranks));
        }
        assert_eq!(median_estimate(&[]), None);
    }

    #[test]
    fn wilson_matches_a_published_example() {
        let (low, high) = proportion(81, 263).interval.unwrap();
        assert!((low - 0.2553).abs() < 5e-5 && (high - 0.3662).abs() < 5e-5, "{low} {high}");
    }
}
