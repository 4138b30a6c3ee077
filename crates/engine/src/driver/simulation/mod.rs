//! A seeded, made-up board under the real drivers, for the error rates in `docs/bisect.md`. `--nocapture` prints them.

mod against;
mod bisect;

use super::Driver;
use crate::graph::{NewTask, TaskRef};
use crate::outcome::Outcome;
use boardrig_core::Error;
use boardrig_recipe::Better;
use boardrig_results::{Invocation, Measurement, Metric, Status};
use std::collections::VecDeque;

const RECIPES: &str = "{kind: benchmark, name: b, run: 'true'}";

/// Noise and drift are relative standard deviations.
#[derive(Clone, Copy)]
struct Conditions {
    noise: f64,
    drift: f64,
    /// The share of invocations that take three times as long.
    stalls: f64,
    /// Whether the drift moves a little with every turn. Otherwise each pair has a level of its own.
    wanders: bool,
}

const ROUGH: Conditions = Conditions { noise: 0.03, drift: 0.03, stalls: 0.03, wanders: false };
const WANDERING: Conditions = Conditions { wanders: true, ..ROUGH };
const QUIET: Conditions = Conditions { noise: 0.0, drift: 0.0, stalls: 0.0, wanders: false };

struct Board {
    random: fastrand::Rng,
    conditions: Conditions,
    level: f64,
    turns: usize,
}

impl Board {
    fn new(seed: u64, conditions: Conditions) -> Board {
        Board { random: fastrand::Rng::with_seed(seed), conditions, level: 0.0, turns: 0 }
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos()
    }

    fn invoke(&mut self, latency: f64) -> f64 {
        /// How much of its level a wandering board keeps from one turn to the next.
        const MEMORY: f64 = 0.9;
        let Conditions { noise, drift, stalls, wanders } = self.conditions;
        if wanders {
            self.level = MEMORY * self.level + (1.0 - MEMORY * MEMORY).sqrt() * drift * self.normal();
        } else if self.turns.is_multiple_of(2) {
            self.level = drift * self.normal();
        }
        self.turns += 1;
        let stall = if self.random.f64() < stalls { 3.0 } else { 1.0 };
        latency * (self.level + noise * self.normal()).exp() * stall
    }

    /// Plays the engine. `latency` is the truth about a cell, and `None` for one that fails. Returns the invocations.
    fn drive<'p>(
        &mut self,
        first: Vec<NewTask<'p>>,
        driver: &mut dyn Driver<'p>,
        latency: impl Fn(&TaskRef) -> Option<f64>,
    ) -> usize {
        self.turns = 0;
        self.level = self.conditions.drift * self.normal();
        let mut tasks = VecDeque::from(first);
        while let Some(NewTask { task, options }) = tasks.pop_front() {
            assert!(options.is_turn());
            let mut outcome = match latency(&task) {
                Some(latency) => measured(&task, self.invoke(latency)),
                None => Outcome::failure(Error::failed("it crashes")),
            };
            tasks.extend(driver.finished(&task, &mut outcome));
        }
        self.turns
    }
}

fn measured(task: &TaskRef, latency: f64) -> Outcome {
    let metric =
        Metric::from_invocations(vec![Invocation { samples: vec![latency], ..Invocation::default() }]).unwrap();
    let metric = Metric { better: Some(Better::Lower), unit: Some("ms".to_owned()), ..metric };
    let metrics = [("latency_ms".to_owned(), metric)].into();
    let cell = Measurement { id: task.id.clone(), status: Status::Measured, metrics, ..Measurement::default() };
    Outcome { status: Status::Measured, measurement: Some(Box::new(cell)), ..Outcome::default() }
}

fn median(mut counts: Vec<usize>) -> usize {
    counts.sort_unstable();
    counts[counts.len() / 2]
}

fn percent(count: usize, trials: usize) -> f64 {
    100.0 * count as f64 / trials as f64
}
