//! What a bisection tells its command: each pair as it comes, and how it all ended.

use super::gauge::Gauge;
use boardrig_core::Error;
use boardrig_results::{Bisection, Measurement};
use std::time::Duration;

/// What became of one pair that was asked for.
pub struct Visit {
    /// The titles of its states.
    pub states: [String; 2],
    pub result: Result<Measured, Broken>,
    /// Whether an earlier search had measured it.
    pub is_resumed: bool,
}

/// What a pair gave.
pub struct Measured {
    pub metric: String,
    pub values: [f64; 2],
    /// Such as `10 ms → 11.2 ms (+12%)`.
    pub change: String,
}

/// The state on one side of a pair cannot be built or run.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Broken {
    pub side: usize,
    pub why: String,
}

/// How a bisection ended.
#[derive(Default)]
pub struct Bisected {
    pub bisection: Bisection,
    /// What cut it short. It can be resumed then.
    pub error: Option<Error>,
    pub visits: Vec<Visit>,
    /// The first turn of each end.
    pub ends: Option<[Measurement; 2]>,
    /// The second over the first.
    pub ratio: Option<f64>,
    pub(super) gauge: Option<Gauge>,
    pub invocations: usize,
    pub board_time: Duration,
}

impl Measured {
    pub(super) fn of(turn: &Measurement, metric: &str, values: [f64; 2]) -> Measured {
        Measured {
            metric: metric.to_owned(),
            values,
            change: turn.metrics[metric].notation().transition(values[0], values[1]),
        }
    }
}

impl Bisected {
    /// Whether the followed metric, going from one value to the other, changes by as much as was looked for.
    pub fn is_change(&self, from: f64, to: f64) -> bool {
        self.gauge.is_some_and(|gauge| gauge.scale.difference([from, to]).abs() > 2.0 * gauge.smallest)
    }
}
