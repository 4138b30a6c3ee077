//! A seeded farm of made-up cells, whose nights go through the real judging code.

use crate::judge::{Circumstances, Judge, Next};
use crate::{Baseline, Category, Invocation, Measurement, Metric, Status};
use boardrig_recipe::{Better, Pipeline};

/// All noise is a relative standard deviation.
#[derive(Clone)]
pub struct Conditions {
    /// Each cell's noise between invocations.
    pub noise: Vec<f64>,
    pub invocations: usize,
    /// With `until: verdict`, the fewest invocations. All nights of the baseline but its first then stop early too.
    pub until_verdict: Option<usize>,
    /// Between nights: the part that each cell has for itself, and the part that all share.
    pub drift: f64,
    pub shared_drift: f64,
    /// The share of invocations that take three times as long.
    pub stalls: f64,
    /// Half of the invocations, by a coin's toss, take this many times as long.
    pub second_speed: f64,
    pub baseline_nights: usize,
    /// The middle night of the baseline takes this many times as long.
    pub odd_night: f64,
}

impl Default for Conditions {
    fn default() -> Self {
        Conditions {
            noise: vec![0.02; 5],
            invocations: 10,
            until_verdict: None,
            drift: 0.01,
            shared_drift: 0.0,
            stalls: 0.0,
            second_speed: 1.0,
            baseline_nights: 5,
            odd_night: 1.0,
        }
    }
}

/// What one cell adds to a night.
pub struct Judged {
    pub exit: u8,
    pub attempts: u32,
    pub invocations: usize,
    /// Whether a fixed threshold of 5% on the first attempt would have failed it.
    pub fails_threshold: bool,
}

pub struct Lab {
    random: fastrand::Rng,
    conditions: Conditions,
    invoked: usize,
}

impl Lab {
    pub fn new(seed: u64, conditions: Conditions) -> Lab {
        Lab { random: fastrand::Rng::with_seed(seed), conditions, invoked: 0 }
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos()
    }

    /// Each cell's true latency tonight. Further attempts share it, so measuring again does not undo drift.
    pub fn night(&mut self) -> Vec<f64> {
        let shared = self.conditions.shared_drift * self.normal();
        (0..self.conditions.noise.len())
            .map(|_| 10.0 * (shared + self.conditions.drift * self.normal()).exp())
            .collect()
    }

    pub fn invoke(&mut self, cell: usize, level: f64) -> f64 {
        let stall = if self.random.f64() < self.conditions.stalls { 3.0 } else { 1.0 };
        let speed = if self.random.bool() { self.conditions.second_speed } else { 1.0 };
        level * (self.conditions.noise[cell] * self.normal()).exp() * stall * speed
    }

    fn measure(&mut self, cell: usize, level: f64, judge: Option<&Judge>) -> Measurement {
        let mut invocations = Vec::new();
        loop {
            invocations.push(Invocation { samples: vec![self.invoke(cell, level)], ..Default::default() });
            self.invoked += 1;
            let is_last = invocations.len() == self.conditions.invocations;
            if !is_last && self.conditions.until_verdict.is_none_or(|min| invocations.len() < min) {
                continue;
            }
            let metric = Metric::from_invocations(invocations.clone()).unwrap();
            let metric = Metric { better: Some(Better::Lower), unit: Some("ms".to_owned()), ..metric };
            let metrics = [("latency_ms".to_owned(), metric)].into();
            let result = Measurement { id: cell.to_string(), status: Status::Measured, metrics, ..Default::default() };
            if is_last || judge.is_some_and(|judge| judge.is_sure(&result, self.conditions.noise.len())) {
                return result;
            }
        }
    }

    /// A judge with a new baseline and the default gate of 5%.
    pub fn judge(&mut self) -> Judge {
        let mut baseline = Baseline::default();
        let nights = self.conditions.baseline_nights;
        let mut first_night = None;
        for night in 0..nights {
            let factor = if night == nights / 2 { self.conditions.odd_night } else { 1.0 };
            for (cell, level) in self.night().into_iter().enumerate() {
                let result = self.measure(cell, level * factor, first_night.as_ref());
                assert!(baseline.add(&night.to_string(), &result).is_empty());
            }
            first_night.get_or_insert_with(|| Judge::new("main", baseline.clone(), Pipeline::default()));
        }
        Judge::new("main", baseline, Pipeline::default())
    }

    /// Measures a cell for as long as the judge asks.
    pub fn run(&mut self, judge: &Judge, cell: usize, level: f64) -> Judged {
        let cells = Circumstances { cells: self.conditions.noise.len(), ..Circumstances::default() };
        self.invoked = 0;
        let mut result = self.measure(cell, level, Some(judge));
        let mut next = judge.judge(&mut result, cells);
        let first = &result.metrics[0];
        let fails_threshold = first.value > 1.05 * first.change.as_ref().unwrap().from;
        while next == Next::MeasureAgain {
            let may_stop = result.judgement.attempts() == 1;
            let earlier = std::mem::replace(&mut result, self.measure(cell, level, may_stop.then_some(judge)));
            result.follow(earlier);
            next = judge.judge(&mut result, cells);
        }
        let exit = if result.judgement.has(Category::FailedGate) {
            3
        } else if result.judgement.has(Category::Unjudged) {
            4
        } else {
            0
        };
        Judged { exit, attempts: result.judgement.attempts(), invocations: self.invoked, fails_threshold }
    }
}
