//! The tasks that a driver is waiting for, and why those that did not succeed did not.

use crate::graph::{NewTask, TaskRef};
use crate::outcome::Outcome;
use boardrig_core::{Class, Error, Result, text};
use boardrig_results::Status;
use std::sync::Arc;

#[derive(Default)]
pub struct Awaited<'p> {
    waiting: Vec<TaskRef<'p>>,
    failures: Vec<(TaskRef<'p>, Error)>,
}

impl<'p> Awaited<'p> {
    /// A build must not be in the graph yet, since it finishes only once.
    pub fn add(&mut self, task: TaskRef<'p>) -> NewTask<'p> {
        self.waiting.push(task.clone());
        NewTask { task, options: Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Takes note of any finished task, and returns whether it was waited for.
    pub fn finished(&mut self, task: &TaskRef<'p>, outcome: &Outcome) -> bool {
        if let Some(error) = own_failure(task, outcome) {
            self.failures.push((task.clone(), error));
        }
        let position = self.waiting.iter().position(|waiting| waiting.is(task));
        position.map(|position| self.waiting.remove(position)).is_some()
    }

    /// The first task that went wrong, among this one and all that it needs.
    pub fn failure(&self, task: &TaskRef<'p>) -> Option<&(TaskRef<'p>, Error)> {
        let upstream = task.locked.plan.upstream([task.index]);
        let mut of_plan = self.failures.iter().filter(|(failed, _)| Arc::ptr_eq(&failed.locked, &task.locked));
        of_plan.find(|(failed, _)| upstream.contains(&failed.index))
    }

    /// Fails with that task's error.
    pub fn check(&self, task: &TaskRef<'p>) -> Result<()> {
        self.failure(task).map_or(Ok(()), |(failed, error)| Err(error.clone().during(&failed.id)))
    }

    /// Forgets how these tasks ended, since they are to run again.
    pub fn forget(&mut self, tasks: &[TaskRef<'p>]) {
        self.failures.retain(|(failed, _)| !tasks.iter().any(|task| task.is(failed)));
    }
}

/// A cell that misses a requirement has not failed: that is its result.
fn own_failure(task: &TaskRef, outcome: &Outcome) -> Option<Error> {
    let class = match outcome.status {
        Status::Skipped | Status::Measured => return None,
        Status::Built | Status::Cached => outcome.class?,
        Status::Unsupported => Class::Usage,
        Status::Failed => Class::Failed,
        Status::Invalid | Status::LabError => Class::Lab,
        Status::Cancelled => Class::Cancelled,
    };
    let unmet = text::list(outcome.unmet.iter().map(ToString::to_string));
    let error = outcome.error.clone().unwrap_or_else(|| Error::failed(unmet)).with_class(class);
    if outcome.log_tail.is_empty() {
        return Some(error);
    }
    Some(error.or_help(task.log_help()))
}
