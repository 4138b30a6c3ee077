//! Seeded nights through the real judging code, and the statistics against SciPy. `--nocapture` prints the rates.

use super::{Judge, Next, creep, tails};
use crate::metrics::stats;
use crate::recipe::{Better, Pipeline};
use crate::results::{Acceptance, Baseline, Invocation, Measurement, Metric, Status, Verdict};

struct Lab {
    random: fastrand::Rng,
    /// Each cell's noise between invocations.
    noise: Vec<f64>,
    /// Between nights: the part that each cell has for itself, and the part that all share.
    drift: (f64, f64),
    /// The share of invocations that take three times as long.
    stalls: f64,
}

impl Lab {
    fn new(seed: u64, noise: Vec<f64>, drift: (f64, f64), stalls: f64) -> Lab {
        Lab { random: fastrand::Rng::with_seed(seed), noise, drift, stalls }
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos()
    }

    /// Each cell's true latency tonight. A second attempt shares it, so measuring again does not undo drift.
    fn night(&mut self) -> Vec<f64> {
        let shared = self.drift.1 * self.normal();
        (0..self.noise.len()).map(|_| 10.0 * (shared + self.drift.0 * self.normal()).exp()).collect()
    }

    fn invoke(&mut self, cell: usize, level: f64) -> f64 {
        level * (self.noise[cell] * self.normal()).exp() * if self.random.f64() < self.stalls { 3.0 } else { 1.0 }
    }

    fn measure(&mut self, cell: usize, level: f64) -> Measurement {
        let invocations = (0..10).map(|_| Invocation { samples: vec![self.invoke(cell, level)], ..Default::default() });
        let metric = Metric::from_invocations(invocations.collect()).unwrap();
        let metrics = [("latency_ms".to_owned(), Metric { better: Some(Better::Lower), ..metric })].into();
        Measurement { id: cell.to_string(), status: Status::Measured, metrics, ..Default::default() }
    }

    /// A judge with the default gate of 5%.
    fn baseline(&mut self, nights: usize) -> Judge {
        let mut baseline = Baseline::default();
        for night in 0..nights {
            let cells: Vec<_> = self.night().into_iter().enumerate().map(|(cell, at)| self.measure(cell, at)).collect();
            baseline.add(&night.to_string(), &cells, &mut Acceptance::default());
        }
        Judge::new("main", baseline, Pipeline::default())
    }

    /// Whether the judge calls a regression, and whether a fixed threshold on the first attempt would.
    fn trial(&mut self, judge: &Judge, cell: usize, level: f64) -> [bool; 2] {
        let mut first = self.measure(cell, level);
        let mut last = None;
        if judge.judge(&mut first, None, self.noise.len()) == Next::MeasureAgain {
            let second = last.insert(self.measure(cell, level));
            assert_eq!(judge.judge(second, Some(&first), self.noise.len()), Next::Done);
        }
        let last = last.as_ref().unwrap_or(&first);
        let regressed = last.metrics[0].verdict == Some(Verdict::Regressed);
        assert_eq!(regressed, !last.failed_gates.is_empty());
        [regressed, first.metrics[0].value > 1.05 * first.metrics[0].change.as_ref().unwrap().from]
    }
}

/// The share of `true`, for the judge and for the fixed threshold.
fn rates(outcomes: &[[bool; 2]]) -> [f64; 2] {
    [0, 1].map(|rule| outcomes.iter().filter(|outcome| outcome[rule]).count() as f64 / outcomes.len() as f64)
}

fn nightly(seed: u64, drift: (f64, f64), nights: usize) {
    let mut lab = Lab::new(seed, [0.01, 0.08].repeat(100), drift, 0.03);
    let (mut unchanged, mut slowed) = (Vec::new(), [Vec::new(), Vec::new()]);
    // A new baseline every 20 nights, so that one lucky baseline does not decide the result.
    for _ in 0..nights / 20 {
        let judge = lab.baseline(5);
        for _ in 0..20 {
            let mut failed = [false; 2];
            for (cell, level) in lab.night().into_iter().enumerate() {
                let alarms = lab.trial(&judge, cell, level);
                failed = [failed[0] | alarms[0], failed[1] | alarms[1]];
                if lab.random.usize(..5) == 0 {
                    slowed[cell % 2].push(lab.trial(&judge, cell, level * [1.10, 1.25][cell % 2]));
                }
            }
            unchanged.push(failed);
        }
    }
    let (alarms, quiet, noisy) = (rates(&unchanged), rates(&slowed[0]), rates(&slowed[1]));
    println!("{nights} nights, drift {drift:?}, as [judge, fixed threshold]:");
    println!("  unchanged nights that fail {alarms:.4?}; caught when quiet {quiet:.4?}; caught when noisy {noisy:.4?}");
    assert!(alarms[0] <= 0.01 && quiet[0] >= 0.99 && noisy[0] >= 0.99);
    assert!(alarms[1] > 0.9, "the noise is too low to show anything");
}

#[test]
fn two_hundred_nights_raise_no_false_alarm_and_miss_no_slowdown() {
    nightly(1, (0.01, 0.0), 200);
}

#[test]
#[ignore = "slow"]
fn the_rates_hold_when_all_cells_drift_together() {
    nightly(3, (0.0, 0.01), 400);
}

#[test]
fn drift_that_the_baseline_has_seen_is_not_a_regression() {
    let mut lab = Lab::new(4, vec![0.01], (0.03, 0.0), 0.0);
    let mut compare = |nights: usize, factor: f64| {
        let outcomes = (0..1000).map(|_| {
            let (judge, level) = (lab.baseline(nights), lab.night()[0]);
            lab.trial(&judge, 0, level * factor)
        });
        rates(&outcomes.collect::<Vec<_>>())
    };
    let [one, five, ten, slowed] = [(1, 1.0), (5, 1.0), (10, 1.0), (5, 1.2)].map(|(runs, by)| compare(runs, by));
    println!("3% drift: false alarms with 1, 5 and 10 runs {one:?} {five:?} {ten:?}; 20% slowdowns caught {slowed:?}");
    assert!(five[0] <= 0.03 && ten[0] <= 0.015 && slowed[0] >= 0.95);
}

#[test]
fn intervals_of_a_fixed_number_of_invocations_cover_the_truth() {
    let mut lab = Lab::new(5, vec![0.08], (0.0, 0.0), 0.03);
    let truth = stats::median(&(0..200_000).map(|_| lab.invoke(0, 10.0)).collect::<Vec<_>>()).unwrap();
    for count in [6, 10, 17, 40] {
        let covers = |_: &u32| {
            let values: Vec<f64> = (0..count).map(|_| lab.invoke(0, 10.0)).collect();
            stats::median_estimate(&values).unwrap().interval.is_some_and(|(low, high)| low <= truth && truth <= high)
        };
        let coverage = (0..4000).filter(covers).count() as f64 / 4000.0;
        println!("{count} invocations: coverage {coverage:.3}");
        assert!(coverage >= 0.93);
    }
}

#[test]
fn steps_and_creep_are_found_and_noise_is_not() {
    let mut lab = Lab::new(6, vec![0.01], (0.0, 0.0), 0.01);
    let mut steps =
        |level: fn(usize) -> f64| creep::steps(&(0..365).map(|at| lab.invoke(0, level(at))).collect::<Vec<_>>());
    let false_alarms = (0..200).filter(|_| !steps(|_| 10.0).is_empty()).count();
    assert!(false_alarms <= 2, "{false_alarms} of 200 flat years have a change point");
    let step = steps(|at| if at < 200 { 10.0 } else { 10.4 });
    assert!(step.len() == 1 && step[0].index.abs_diff(200) <= 2, "{step:?}");
    let creep = steps(|at| 10.0 * 1.0003f64.powi(at as i32));
    assert!(creep.len() >= 3 && creep.iter().all(|step| step.to > step.from), "{creep:?}");
    assert!(creep::steps(&[]).is_empty());
    assert_eq!(creep::steps(&[5.0, 5.0, 5.0, 7.0, 7.0, 7.0])[0].index, 3);
}

/// `tests/reports/vectors.py` writes the file.
#[test]
fn the_statistics_match_scipy() {
    type Interval = (Vec<f64>, f64, Option<(f64, f64)>);
    #[derive(serde::Deserialize)]
    struct Vectors {
        medians: Vec<Interval>,
        proportions: Vec<(usize, usize, f64, f64)>,
        percentiles: Vec<(u32, f64, Option<f64>)>,
        contrasts: Vec<(Vec<Vec<f64>>, Vec<f64>, f64)>,
    }
    let vectors: Vectors = serde_json::from_str(include_str!("../../tests/reports/vectors.json")).unwrap();
    let close = |a: f64, b: f64| assert!((a - b).abs() <= 1e-5 * b.abs().max(1e-6), "{a} is not {b}");
    for (values, median, interval) in vectors.medians {
        let estimate = stats::median_estimate(&values).unwrap();
        close(estimate.value, median);
        assert_eq!(estimate.interval, interval);
    }
    for (hits, count, low, high) in vectors.proportions {
        let interval = stats::proportion(hits, count).interval.unwrap();
        close(interval.0, low);
        close(interval.1, high);
    }
    for (count, share, rank) in vectors.percentiles {
        assert_eq!(tails::percentile(&(1..=count).map(f64::from).collect::<Vec<_>>(), share), rank, "{count} {share}");
    }
    for (old, new, blur) in vectors.contrasts {
        let old: Vec<&[f64]> = old.iter().map(Vec::as_slice).collect();
        close(super::noise::Contrast::new(&old, &[&new], None).blur(), blur);
    }
}
