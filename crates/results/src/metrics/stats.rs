//! Medians, trimmed means and shares, with their intervals and tests.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Hypergeometric, StudentsT};

/// A trimmed mean leaves out one in this many values at each end.
const TRIMMED_PART: usize = 5;

/// A value with its 95% interval, which is absent when there are too few observations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    pub n: usize,
}

/// A copy in ascending order.
pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

/// `None` if there are no values.
pub fn median(values: &[f64]) -> Option<f64> {
    let values = sorted(values);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The median, with the narrowest pair of order statistics that holds the true median at least 95% of the time.
/// It assumes nothing about the distribution, and needs six values.
pub fn median_estimate(values: &[f64]) -> Option<Estimate> {
    let values = sorted(values);
    let n = values.len();
    let mut rank = 0;
    let mut log_chance = n as f64 * 0.5f64.ln();
    // The chance that at most `rank` of n values fall below the median.
    let mut tail = log_chance.exp();
    while rank < n && tail <= 0.025 {
        log_chance += ((n - rank) as f64 / (rank + 1) as f64).ln();
        tail += log_chance.exp();
        rank += 1;
    }
    Some(Estimate { value: median(&values)?, interval: (rank > 0).then(|| (values[rank - 1], values[n - rank])), n })
}

/// A share of successes, with Wilson's interval.
pub fn proportion(hits: usize, n: usize) -> Estimate {
    const Z: f64 = 1.959_963_984_540_054;
    let count = n as f64;
    let value = hits as f64 / count;
    let centre = value + Z * Z / (2.0 * count);
    let spread = Z * (value * (1.0 - value) / count + Z * Z / (4.0 * count * count)).sqrt();
    let scale = 1.0 + Z * Z / count;
    let interval = (((centre - spread) / scale).clamp(0.0, value), ((centre + spread) / scale).clamp(value, 1.0));
    Estimate { value, interval: Some(interval), n }
}

/// The arithmetic mean. There must be a value.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sample variance; 0 for a single value.
pub fn variance(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() as f64 - 1.0).max(1.0)
}

/// The standard deviation that the median distance from the median stands for.
pub fn robust_deviation(values: &[f64]) -> f64 {
    let centre = median(values).unwrap_or_default();
    let distances: Vec<f64> = values.iter().map(|value| (value - centre).abs()).collect();
    1.482_602 * median(&distances).unwrap_or_default()
}

/// The mean without the lowest and the highest fifth. There must be a value.
pub fn trimmed_mean(values: &[f64]) -> f64 {
    let cut = values.len() / TRIMMED_PART;
    let kept = &sorted(values)[cut..values.len() - cut];
    // Summed as distances, so that equal values give exactly that value.
    kept[0] + kept.iter().map(|value| value - kept[0]).sum::<f64>() / kept.len() as f64
}

/// The noise within groups of values.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// Over the root of a count, this is the standard error of a trimmed mean of that many values.
    pub deviation: f64,
    pub freedom: f64,
}

/// Yuen's estimate, from the winsorised distances of all values from their own group's trimmed mean.
pub fn trimmed_spread(groups: &[Vec<f64>]) -> Spread {
    let groups = Vec::from_iter(groups.iter().filter(|group| group.len() > 1));
    let mut distances = Vec::new();
    for group in &groups {
        let centre = trimmed_mean(group);
        distances.extend(group.iter().map(|value| value - centre));
    }
    if distances.is_empty() {
        return Spread { deviation: 0.0, freedom: 1.0 };
    }
    let distances = sorted(&distances);
    let count = distances.len();
    let cut = count / TRIMMED_PART;
    let winsorised: Vec<f64> =
        distances.iter().map(|one| one.clamp(distances[cut], distances[count - 1 - cut])).collect();
    let kept_share = (count - 2 * cut) as f64 / count as f64;
    let independent = (count - groups.len()) as f64;
    Spread {
        deviation: (variance(&winsorised) * (count - 1) as f64 / independent).sqrt() / kept_share,
        freedom: (kept_share * independent).max(1.0),
    }
}

fn student_distribution(freedom: f64) -> Option<StudentsT> {
    // Past a thousand degrees of freedom nothing changes but the time that this takes.
    StudentsT::new(0.0, 1.0, freedom.min(1000.0)).ok()
}

/// A quantile of Student's distribution.
pub fn student(probability: f64, freedom: f64) -> f64 {
    student_distribution(freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(probability))
}

/// The chance that differences around zero have a trimmed mean this far from it, in either direction.
pub fn chance_of_zero(differences: &[f64]) -> f64 {
    let mean = trimmed_mean(differences).abs();
    let spread = trimmed_spread(&[differences.to_vec()]);
    let error = spread.deviation / (differences.len() as f64).sqrt();
    if error == 0.0 {
        return f64::from(mean == 0.0);
    }
    student_distribution(spread.freedom).map_or(1.0, |t| 2.0 * t.sf(mean / error))
}

/// The chance that a fair coin splits this unevenly, in either direction.
pub fn sign_test(heads: usize, tails: usize) -> f64 {
    Binomial::new(0.5, (heads + tails) as u64).map_or(1.0, |coin| (2.0 * coin.cdf(heads.min(tails) as u64)).min(1.0))
}

/// So many of a group.
#[derive(Clone, Copy)]
pub struct Share {
    pub hits: usize,
    pub count: usize,
}

impl Share {
    /// Between 0 and 1.
    pub fn value(self) -> f64 {
        self.hits as f64 / self.count as f64
    }
}

/// Fisher's exact test: the chance that the second of two groups has so many of their hits.
pub fn chance_of_larger_share(first: Share, second: Share) -> f64 {
    let Some(fewer) = second.hits.checked_sub(1) else { return 1.0 };
    let hits = first.hits + second.hits;
    let draws = Hypergeometric::new((first.count + second.count) as u64, hits as u64, second.count as u64);
    draws.map_or(1.0, |draws| draws.sf(fewer as u64))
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
