//! Shapes of a series of timings that its median hides: two speeds, and a steady rise.
//!
//! Two speeds come from big and little cores or a changing clock, and a rise from heat or a leak. Measuring flags both,
//! and judging compares two speeds one by one.

use super::stats;
use statrs::distribution::{ContinuousCDF, Normal};

/// The slower of two speeds takes at least this many times as long as the faster.
const MIN_SPEED_RATIO: f64 = 1.1;
/// Each of two speeds has at least this share of the values. Fewer are stalls.
const MIN_SPEED_SHARE: f64 = 0.15;
/// Two speeds lie this many times further apart than the values within either.
const MIN_SEPARATION: f64 = 6.0;

/// Pairs of a rise and the chance below which it counts. The larger the rise, the less order it needs, because noise
/// alone hardly ever gives it.
const CLEAR_RISES: [(f64, f64); 2] = [(1.1, 2e-5), (1.5, 2e-3)];
/// Longer series are cut into this many stretches.
const MAX_TREND_VALUES: usize = 40;

/// Values that fall into two tight groups, as on big and little cores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TwoSpeeds {
    /// The median of each group.
    pub low: f64,
    pub high: f64,
    /// The number of values in each.
    pub low_count: usize,
    pub high_count: usize,
    /// A value in the gap between them.
    pub split: f64,
}

impl TwoSpeeds {
    /// `None` if all values lie on one side.
    pub fn split_at(values: &[f64], split: f64) -> Option<TwoSpeeds> {
        let (high, low): (Vec<f64>, Vec<f64>) = values.iter().partition(|value| **value > split);
        Some(TwoSpeeds {
            low: stats::median(&low)?,
            high: stats::median(&high)?,
            low_count: low.len(),
            high_count: high.len(),
            split,
        })
    }
}

/// The two groups on either side of the widest gap, if both are large, tight and far apart.
pub fn two_speeds(values: &[f64]) -> Option<TwoSpeeds> {
    if values.len() < 6 || values.iter().any(|value| *value <= 0.0) {
        return None;
    }
    let logs: Vec<f64> = stats::sorted(values).into_iter().map(f64::ln).collect();
    let fewest = ((logs.len() as f64 * MIN_SPEED_SHARE).ceil() as usize).max(2);
    let gaps = (fewest..=logs.len() - fewest).map(|at| (at, logs[at] - logs[at - 1]));
    let (cut, gap) = gaps.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let (low, high) = logs.split_at(cut);
    let distance = stats::median(high)? - stats::median(low)?;
    let spread = stats::robust_deviation(low).max(stats::robust_deviation(high));
    if distance < MIN_SPEED_RATIO.ln() || distance < MIN_SEPARATION * spread || gap < distance / 3.0 {
        return None;
    }
    TwoSpeeds::split_at(values, logs[cut].midpoint(logs[cut - 1]).exp())
}

/// The medians of the first and the last third, if the values rise more steadily than chance would order them.
pub fn steady_rise(values: &[f64]) -> Option<(f64, f64)> {
    let values = stretches(values, MAX_TREND_VALUES);
    let third = values.len() / 3;
    let first = stats::median(&values[..third])?;
    let last = stats::median(&values[values.len() - third..])?;
    let chance = chance_of_order(&values);
    let is_clear = CLEAR_RISES.iter().any(|(rise, level)| last / first >= *rise && chance <= *level);
    if first > 0.0 && is_clear { Some((first, last)) } else { None }
}

/// The medians of at most `count` consecutive stretches.
pub fn stretches(values: &[f64], count: usize) -> Vec<f64> {
    values.chunks(values.len().div_ceil(count).max(1)).filter_map(stats::median).collect()
}

/// Mann and Kendall's test: the chance that a shuffle leaves as few pairs in falling order. A tie is half of one.
fn chance_of_order(values: &[f64]) -> f64 {
    let mut falling = 0.0;
    for (at, earlier) in values.iter().enumerate() {
        for later in &values[at + 1..] {
            if later < earlier {
                falling += 1.0;
            } else if later == earlier {
                falling += 0.5;
            }
        }
    }
    let count = values.len() as f64;
    if values.len() > 20 {
        let deviation = (count * (count - 1.0) * (2.0 * count + 5.0) / 72.0).sqrt();
        return Normal::standard().cdf((falling + 0.5 - count * (count - 1.0) / 4.0) / deviation);
    }
    // The value at position k falls below 0 to k of those before it, each as likely.
    let mut chances = vec![1.0];
    for choices in 2..=values.len() {
        let mut next = vec![0.0; chances.len() + choices - 1];
        for (pairs, chance) in chances.iter().enumerate() {
            for added in &mut next[pairs..pairs + choices] {
                *added += chance / choices as f64;
            }
        }
        chances = next;
    }
    chances.iter().take(f64::ceil(falling) as usize + 1).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_tight_groups_are_two_speeds_and_a_stall_or_a_slope_is_not() {
        let speeds = two_speeds(&[10.0, 13.1, 10.1, 13.0, 13.2, 10.2, 9.9, 40.0]).unwrap();
        assert_eq!((speeds.low_count, speeds.high_count), (4, 4));
        assert!((speeds.low - 10.05).abs() < 0.01 && (10.2..13.0).contains(&speeds.split));
        assert_eq!(two_speeds(&[10.0, 10.1, 10.2, 9.9, 10.0, 10.1, 30.0]), None);
        assert_eq!(two_speeds(&Vec::from_iter((10..30).map(f64::from))), None);
    }

    #[test]
    fn the_chance_of_an_order_counts_permutations() {
        assert!((chance_of_order(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]) - 1.0 / 720.0).abs() < 1e-12);
        assert!((chance_of_order(&[2.0, 1.0, 3.0, 4.0]) - 4.0 / 24.0).abs() < 1e-12);
    }

    fn slope(count: u32, step: f64) -> Vec<f64> {
        (0..count).map(|at| 10.0 + step * f64::from(at)).collect()
    }

    #[test]
    fn a_rise_counts_by_its_order_and_its_size() {
        assert_eq!(steady_rise(&slope(9, 1.0)), Some((11.0, 17.0)));
        assert!(steady_rise(&slope(6, 3.0)).is_some() && steady_rise(&slope(5000, 0.001)).is_some());
        for calm in [slope(20, 0.01), slope(20, -0.3), slope(3, 9.0), slope(0, 1.0)] {
            assert_eq!(steady_rise(&calm), None, "{calm:?}");
        }
        assert_eq!(steady_rise(&[15.0, 10.0, 17.0, 12.0, 18.0, 11.0, 16.0, 19.0, 13.0]), None);
    }
}
