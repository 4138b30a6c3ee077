//! A pipeline's `known_failures`, which are shown in every report and do not fail the run until their date has passed.
//!
//! They are applied to what a driver has made of a task, so a known failure is still measured, confirmed and stored.

use boardrig_engine::driver::Driver;
use boardrig_engine::plan::{PipelineRun, Plan, Task, TaskIndex};
use boardrig_engine::{NewTask, Outcome, TaskRef};
use boardrig_recipe::units::Date;
use boardrig_recipe::{Gate, KnownFailure};
use boardrig_results::{Finding, Status};
use std::collections::{HashMap, HashSet};

/// Another driver, with the known failures excused.
pub struct KnownFailures<'a, 'p> {
    driver: Box<dyn Driver<'p> + 'a>,
    today: Date,
    cells: HashMap<TaskIndex, &'a KnownFailure>,
    /// The builds that only such cells need.
    builds: HashSet<TaskIndex>,
}

impl<'a, 'p> KnownFailures<'a, 'p> {
    pub fn new(plan: &'a Plan, driver: Box<dyn Driver<'p> + 'a>) -> Self {
        let today = Date::today();
        let mut cells: HashMap<TaskIndex, &KnownFailure> = HashMap::new();
        for run in &plan.pipelines {
            for known in &run.pipeline.known_failures {
                for &index in &run.tasks {
                    let task = &plan.tasks[index];
                    let is_later = cells.get(&index).is_none_or(|other| other.until.0 < known.until.0);
                    if is_later && picks(known, task) && is_agreed(plan, index) {
                        cells.insert(index, known);
                    }
                }
            }
        }
        let is_excused = |index: &TaskIndex| cells.get(index).is_some_and(|known| today.0 <= known.until.0);
        let mut builds = HashSet::from_iter(plan.upstream(cells.keys().copied().filter(is_excused)));
        if !builds.is_empty() {
            let others = (0..plan.tasks.len()).filter(|index| plan.tasks[*index].is_target && !is_excused(index));
            for needed in plan.upstream(others) {
                builds.remove(&needed);
            }
        }
        KnownFailures { driver, today, cells, builds }
    }

    fn excuse(&self, task: &TaskRef, outcome: &mut Outcome) {
        if task.locked.label.is_some() {
            return;
        }
        let Some(cell) = &mut outcome.measurement else {
            if self.builds.contains(&task.index) {
                outcome.class = None;
            }
            return;
        };
        let Some(KnownFailure { until, reason, .. }) = self.cells.get(&task.index) else { return };
        let (until, reason) = (until.0, reason.trim().to_owned());
        let has_failed = outcome.class.is_some() || outcome.status == Status::Skipped;
        let note = match (has_failed, self.today.0 <= until) {
            (true, true) => {
                cell.judgement.findings.push(Finding::Known { reason, until });
                outcome.class = None;
                return;
            }
            (true, false) => format!("it was known to fail until {until}, and counts again: {reason}"),
            (false, _) if outcome.status == Status::Cancelled => return,
            (false, _) => format!("it is listed in `known_failures`, and did not fail: {reason}"),
        };
        cell.add_notes([note]);
    }
}

fn picks(known: &KnownFailure, task: &Task) -> bool {
    task.is_cell() && Gate::picks(&known.cells, &task.recipe.name, &task.axes)
}

/// Whether every pipeline that has the cell lists it, or has or is in one that does. A release is not excused by a night.
fn is_agreed(plan: &Plan, cell: TaskIndex) -> bool {
    let having = Vec::from_iter(plan.pipelines.iter().filter(|run| run.tasks.contains(&cell)));
    let lists = |run: &&&PipelineRun| run.pipeline.known_failures.iter().any(|known| picks(known, &plan.tasks[cell]));
    having.iter().all(|run| having.iter().filter(lists).any(|other| run.has(other) || other.has(run)))
}

impl<'p> Driver<'p> for KnownFailures<'_, 'p> {
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>> {
        // A resumed result has been through this before, perhaps on another day.
        if let Some(cell) = &mut outcome.measurement {
            cell.judgement.findings.retain(|finding| !matches!(finding, Finding::Known { .. }));
        }
        let more = self.driver.finished(task, outcome);
        if more.iter().all(|new| !new.task.is(task)) {
            self.excuse(task, outcome);
        }
        more
    }

    fn concluded(&mut self) -> Vec<(TaskRef<'p>, Outcome)> {
        let mut concluded = self.driver.concluded();
        for (task, outcome) in &mut concluded {
            self.excuse(task, outcome);
        }
        concluded
    }
}
