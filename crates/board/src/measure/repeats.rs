//! How often a cell is invoked: a fixed number of times, until its interval is narrow enough or its verdict is sure,
//! or for a `duration`.

use super::samples::{Metrics, Samples};
use super::stopping::Stopping;
use super::{Cell, Extent, IsSure};
use boardrig_core::text;
use boardrig_recipe::Until;
use boardrig_results::{Measurement, Status};
use std::time::{Duration, Instant};

/// The invocations that a benchmark asks for, and those that have run.
#[derive(Default)]
pub struct Repeats {
    min: usize,
    max: usize,
    /// For a soak.
    duration: Option<Duration>,
    /// For an adaptive count.
    adaptive: Option<(Stopping, Goal)>,
    first_start: Option<Instant>,
    /// With those that were dropped, or only warmed up.
    pub invoked: usize,
    /// The time in them.
    elapsed: Duration,
}

/// What ends an adaptive count.
enum Goal {
    /// The interval is within this share.
    Width(f64),
    Verdict(IsSure),
}

impl Repeats {
    pub fn new(cell: &Cell) -> Repeats {
        let benchmark = &cell.recipe;
        let (min, max) = benchmark.invocation_range();
        let mut repeats = Repeats { min: min as usize, max: max as usize, ..Repeats::default() };
        repeats.duration = benchmark.duration.as_ref().map(|duration| duration.0);
        let goal = match (&cell.extent, benchmark.until()) {
            (Extent::Turn, _) => return Repeats { min: 1, max: 1, ..repeats },
            (_, Some(Until::Within(share))) => Goal::Width(share.0),
            (Extent::UntilSure(is_sure), Some(Until::Verdict)) => Goal::Verdict(is_sure.clone()),
            _ => return Repeats { min: repeats.max, ..repeats },
        };
        repeats.adaptive = Some((Stopping::new(repeats.min, repeats.max), goal));
        repeats
    }

    /// Counts an invocation that has run.
    pub fn add(&mut self, start: Instant, end: Instant) {
        self.first_start.get_or_insert(start);
        self.invoked += 1;
        self.elapsed += end - start;
    }

    /// The time that the rest will take, once `count` invocations have given samples.
    pub fn remaining(&self, count: usize) -> Duration {
        self.elapsed.mul_f64(self.min.saturating_sub(count) as f64 / self.invoked.max(1) as f64)
    }

    /// How many disturbed invocations may be run again. A soak goes by the clock, and must not rest.
    pub fn max_reruns(&self) -> usize {
        if self.duration.is_some() { 0 } else { self.min }
    }

    /// The status line while that invocation runs.
    pub fn describe(&self, number: usize) -> String {
        let seconds = self.first_start.map_or(0, |start| start.elapsed().as_secs());
        match self.duration {
            Some(duration) => format!("soaking, {seconds} s of {}", text::duration(duration)),
            None if self.adaptive.is_some() => format!("invocation {number} of at most {}", self.max),
            None => format!("invocation {number} of {}", self.max),
        }
    }

    /// Whether to stop. An adaptive count that stops short of its width says so in `result`.
    pub fn has_enough(&mut self, samples: &Samples, result: &mut Measurement) -> bool {
        let count = samples.count;
        if let Some(duration) = self.duration {
            return count > 0 && self.first_start.is_some_and(|start| start.elapsed() >= duration);
        }
        let (stopping, until) = match &mut self.adaptive {
            Some((stopping, Goal::Width(until))) => (stopping, until),
            Some((_, Goal::Verdict(is_sure))) if (self.min..self.max).contains(&count) => {
                let metrics = samples.clone().into_metrics();
                return is_sure(&Measurement { status: Status::Measured, metrics, ..result.clone() });
            }
            _ => return count >= self.max,
        };
        if count >= self.min && stopping.is_within(&samples.main_values(), *until) {
            return true;
        }
        if count >= self.max {
            let until = text::number(*until * 100.0);
            let note = format!("after {count} invocations, the most allowed, the interval is not yet within ±{until}%");
            result.add_notes([note]);
        }
        count >= self.max
    }

    /// With an adaptive count, puts intervals that allow for it in place of the ordinary ones.
    pub fn correct_intervals(&mut self, metrics: &mut Metrics) {
        let Some((stopping, _)) = &mut self.adaptive else { return };
        for metric in metrics.values_mut() {
            (metric.low, metric.high) = stopping.interval(&metric.observations()).unzip();
        }
    }
}
