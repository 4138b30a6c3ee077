//! Gathers the profiles of one cell or two.
//!
//! All that runs on this machine goes first. Then the cells are traced in turns, one at a time, so that nothing disturbs
//! a trace and a board's drift falls on both alike. Nothing is stored with the results.

use super::awaited::Awaited;
use super::{Driver, Plans};
use crate::graph::{LockedPlan, NewTask, TaskRef};
use crate::outcome::Outcome;
use crate::plan::{Changes, Profiling, Study};
use boardrig_core::{Error, Result};
use boardrig_results::layers::{Layers, Profile};
use boardrig_results::metrics::definitions::OUTPUT_ERROR;
use std::collections::VecDeque;
use std::sync::Arc;

/// A layer's time is its median over so many traces.
const ROUNDS: usize = 3;

pub struct Profiler<'p> {
    cells: Vec<Profiled<'p>>,
    /// Each starts when the one before has finished.
    batches: VecDeque<Vec<TaskRef<'p>>>,
    awaited: Awaited<'p>,
}

struct Profiled<'p> {
    profile: Profile,
    locked: Arc<LockedPlan<'p>>,
    tasks: Profiling,
    /// The task that reads each round's trace.
    traces: Vec<TaskRef<'p>>,
}

impl<'p> Profiler<'p> {
    pub fn new(studies: &[Study<'p>], plans: &Plans<'p>) -> Result<Profiler<'p>> {
        let mut cells = Vec::new();
        let mut batches = VecDeque::from([Vec::new()]);
        for study in studies {
            let (plan, tasks) = study.plan_profile(&Changes::default())?;
            let locked = plans.add(plan);
            let here = [Some(tasks.conversion), tasks.scored, tasks.analysis, tasks.sensitivity];
            batches[0].extend(here.into_iter().flatten().map(|task| locked.task(task)));
            let profile = Profile { cell: study.id.clone(), ..Profile::default() };
            cells.push(Profiled { profile, locked, tasks, traces: Vec::new() });
        }
        for _ in 0..ROUNDS {
            for (cell, study) in cells.iter_mut().zip(studies) {
                // A build runs once in a plan, so each round has its own.
                let (plan, tasks) = study.plan_profile(&Changes::default())?;
                let Some(times) = tasks.times else { continue };
                let trace = plans.add(plan).task(times);
                cell.traces.push(trace.clone());
                batches.push_back(vec![trace]);
            }
        }
        Ok(Profiler { cells, batches, awaited: Awaited::default() })
    }

    /// The next tasks; at first, those to start the engine with.
    pub fn next_batch(&mut self) -> Vec<NewTask<'p>> {
        let batch = self.batches.pop_front().unwrap_or_default();
        batch.into_iter().map(|task| self.awaited.add(task)).collect()
    }

    /// The profiles, and the errors of the stages that they lack. Without its conversion a cell has none at all.
    pub fn conclude(self) -> Result<(Vec<Profile>, Vec<Error>)> {
        let mut profiles = Vec::new();
        let mut errors = Vec::new();
        for Profiled { mut profile, locked, tasks, traces } in self.cells {
            self.awaited.check(&locked.task(tasks.conversion))?;
            for task in [Some(tasks.conversion), tasks.analysis, tasks.sensitivity].into_iter().flatten() {
                match layers_of(&locked.task(task), &self.awaited) {
                    Ok(layers) => profile.add(layers),
                    Err(error) => errors.push(error),
                }
            }
            match traces.iter().map(|trace| layers_of(trace, &self.awaited)).collect() {
                Ok(rounds) => profile.add(Layers::median(rounds).unwrap_or_default()),
                Err(error) => errors.push(error),
            }
            if let Some((_, error)) = tasks.scored.and_then(|cell| self.awaited.failure(&locked.task(cell))) {
                profile.notes.push(format!("the conversion itself could not be scored: {error}"));
            }
            profile.finish();
            profiles.push(profile);
        }
        Ok((profiles, errors))
    }
}

fn layers_of<'p>(task: &TaskRef<'p>, awaited: &Awaited<'p>) -> Result<Layers> {
    awaited.check(task)?;
    Ok(task.layers().map_err(|error| error.during(&task.id))?.unwrap_or_default())
}

impl<'p> Driver<'p> for Profiler<'p> {
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>> {
        if !self.awaited.finished(task, outcome) {
            return Vec::new();
        }
        if let Some(scored) = &outcome.measurement
            && let Some(cell) = self.cells.iter_mut().find(|cell| Arc::ptr_eq(&cell.locked, &task.locked))
        {
            cell.profile.output_error = scored.metrics.get(OUTPUT_ERROR.name).map(|metric| metric.value);
        }
        let is_conversion = self.cells.iter().any(|cell| task.is(&cell.locked.task(cell.tasks.conversion)));
        let is_trace = self.cells.iter().flat_map(|cell| &cell.traces).any(|trace| trace.is(task));
        // Each later round would fail in the same way.
        if (is_conversion || is_trace) && self.awaited.failure(task).is_some() {
            for dropped in self.batches.drain(..).flatten() {
                for cell in &mut self.cells {
                    cell.traces.retain(|trace| !trace.is(&dropped));
                }
            }
        }
        if self.awaited.is_empty() { self.next_batch() } else { Vec::new() }
    }
}
