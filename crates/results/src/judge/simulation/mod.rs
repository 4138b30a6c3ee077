//! Seeded nights through the real judging code, and the statistics against SciPy. `--nocapture` prints the rates.

mod lab;
mod nights;

use super::noise::{Contrast, Drift};
use super::{change_points, tails};
use crate::metrics::stats;
use lab::{Conditions, Lab};

#[test]
fn intervals_of_a_fixed_number_of_invocations_cover_the_truth() {
    let mut lab = Lab::new(5, Conditions { noise: vec![0.08], stalls: 0.03, ..Conditions::default() });
    let truth = stats::median(&(0..200_000).map(|_| lab.invoke(0, 10.0)).collect::<Vec<_>>()).unwrap();
    for count in [6, 10, 17, 40] {
        let mut covered = 0;
        for _ in 0..4000 {
            let values: Vec<f64> = (0..count).map(|_| lab.invoke(0, 10.0)).collect();
            let interval = stats::median_estimate(&values).unwrap().interval;
            covered += u32::from(interval.is_some_and(|(low, high)| low <= truth && truth <= high));
        }
        let coverage = f64::from(covered) / 4000.0;
        println!("{count} invocations: coverage {coverage:.3}");
        assert!(coverage >= 0.93);
    }
}

#[test]
fn steps_and_creep_are_found_and_noise_is_not() {
    let mut lab = Lab::new(6, Conditions { noise: vec![0.01], stalls: 0.01, ..Conditions::default() });
    let mut steps = |level: fn(usize) -> f64| {
        change_points::steps(&(0..365).map(|at| lab.invoke(0, level(at))).collect::<Vec<_>>())
    };
    let false_alarms = (0..200).map(|_| steps(|_| 10.0)).filter(|found| !found.is_empty()).count();
    assert!(false_alarms <= 2, "{false_alarms} of 200 flat years have a change point");
    let step = steps(|at| if at < 200 { 10.0 } else { 10.4 });
    assert!(step.len() == 1 && step[0].index.abs_diff(200) <= 2, "{step:?}");
    let creep = steps(|at| 10.0 * 1.0003f64.powi(at as i32));
    assert!(creep.len() >= 3 && creep.iter().all(|step| step.to > step.from), "{creep:?}");
    assert!(change_points::steps(&[]).is_empty());
    assert_eq!(change_points::steps(&[5.0, 5.0, 5.0, 7.0, 7.0, 7.0])[0].index, 3);
}

fn assert_close(a: f64, b: f64) {
    assert!((a - b).abs() <= 1e-5 * b.abs().max(1e-6), "{a} is not {b}");
}

/// `tests/reports/vectors.py` writes the file.
#[test]
fn the_statistics_match_scipy() {
    type Interval = (Vec<f64>, f64, Option<(f64, f64)>);
    type Share = (usize, usize);
    #[derive(serde::Deserialize)]
    struct Vectors {
        medians: Vec<Interval>,
        proportions: Vec<(usize, usize, f64, f64)>,
        percentiles: Vec<(u32, f64, Option<f64>)>,
        contrasts: Vec<(Vec<Vec<f64>>, Vec<f64>, f64)>,
        trimmed: Vec<(Vec<f64>, f64)>,
        coins: Vec<(usize, usize, f64)>,
        shares: Vec<(Share, Share, f64)>,
    }
    let vectors: Vectors = serde_json::from_str(include_str!("../../../../../tests/reports/vectors.json")).unwrap();
    for (values, median, interval) in vectors.medians {
        let estimate = stats::median_estimate(&values).unwrap();
        assert_close(estimate.value, median);
        assert_eq!(estimate.interval, interval);
    }
    for (hits, count, low, high) in vectors.proportions {
        let interval = stats::proportion(hits, count).interval.unwrap();
        assert_close(interval.0, low);
        assert_close(interval.1, high);
    }
    for (count, share, rank) in vectors.percentiles {
        assert_eq!(tails::percentile(&(1..=count).map(f64::from).collect::<Vec<_>>(), share), rank, "{count} {share}");
    }
    for (old, new, resolution) in vectors.contrasts {
        assert_close(Contrast::new(&old, &new, Drift { assumed: 0.03, typical: None }).resolution(), resolution);
    }
    for (values, mean) in vectors.trimmed {
        assert_close(stats::trimmed_mean(&values), mean);
    }
    for (heads, tails, chance) in vectors.coins {
        assert_close(stats::sign_test(heads, tails), chance);
    }
    for (first, second, chance) in vectors.shares {
        let [first, second] = [first, second].map(|(hits, count)| stats::Share { hits, count });
        assert_close(stats::chance_of_larger_share(first, second), chance);
    }
}
