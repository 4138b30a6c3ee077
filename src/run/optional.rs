//! Backends that were picked for the user, who asked only for the model to be measured.
//!
//! That one of them cannot convert the model is then a fact about it, and no failure. Nothing else is forgiven: a
//! conversion that exits 0 is scored and gated like any other.

use boardrig_core::{Class, Error, text};
use boardrig_engine::Outcome;
use boardrig_engine::plan::{Plan, Task, TaskIndex};
use boardrig_recipe::Kind;
use boardrig_results::Status;
use indexmap::{IndexMap, IndexSet};
use std::collections::HashMap;

pub struct Optional {
    /// Any other backend was asked for by name, and must measure all its cells.
    pub backends: Vec<String>,
    /// Whether the precisions were asked for, and so must each be measured.
    pub names_precisions: bool,
}

/// Turns their failed conversions, and what needed those, into unsupported tasks.
#[derive(Default)]
pub struct Excuses {
    reasons: HashMap<TaskIndex, String>,
}

impl Excuses {
    /// Must see each task after those that it needs.
    pub fn apply(&mut self, optional: &Optional, plan: &Plan, index: TaskIndex, outcome: &mut Outcome) {
        let task = &plan.tasks[index];
        let reason = match (outcome.status, &outcome.error) {
            (Status::Failed, Some(error)) if error.class == Class::Failed && optional.converts(task) => {
                format!("{} cannot convert it: {}", task.axes["backend"], cause(error, &outcome.log_tail))
            }
            (Status::Skipped, _) => match task.needs.iter().find_map(|need| self.reasons.get(need)) {
                Some(reason) => reason.clone(),
                None => return,
            },
            _ => return,
        };
        let error = Error::failed(&reason);
        outcome.status = Status::Unsupported;
        outcome.class = None;
        if let Some(cell) = &mut outcome.measurement {
            cell.status = Status::Unsupported;
            cell.failure = error.clone().into();
        }
        outcome.error = Some(error);
        self.reasons.insert(index, reason);
    }
}

/// The error in one line, with the converter's last words if it has none of them.
fn cause(error: &Error, log: &[String]) -> String {
    let message = error.first_line();
    match log.iter().map(|line| line.trim()).rfind(|line| !line.is_empty()) {
        Some(last) if !log.iter().any(|line| line.trim().len() > 10 && message.contains(line.trim())) => {
            format!("{message}: {last}")
        }
        _ => message.to_owned(),
    }
}

impl Optional {
    fn has(&self, task: &Task) -> bool {
        task.axes.get("backend").is_some_and(|backend| self.backends.contains(backend))
    }

    fn converts(&self, task: &Task) -> bool {
        task.recipe.kind == Kind::Model && !task.axes.contains_key("stage") && self.has(task)
    }

    /// An error for each thing that was asked for and turned out unsupported: a cell of a backend that was named, or
    /// a model, board, precision or size that has no other cell.
    pub fn shortfall(&self, plan: &Plan, outcomes: &[(TaskIndex, Outcome)]) -> Vec<Error> {
        let mut asked: IndexMap<String, Vec<&Outcome>> = IndexMap::new();
        for (task, outcome) in outcomes.iter().map(|(task, outcome)| (&plan.tasks[*task], outcome)) {
            if !task.is_cell() {
                continue;
            }
            if !self.has(task) {
                asked.entry(task.id.clone()).or_default().push(outcome);
                continue;
            }
            let axes = task
                .axes
                .iter()
                .filter(|(axis, _)| *axis != "backend" && (self.names_precisions || *axis != "precision"));
            asked.entry(text::list(axes.map(|(axis, value)| format!("{axis} {value}")))).or_default().push(outcome);
        }
        asked.retain(|_, outcomes| outcomes.iter().all(|outcome| outcome.status == Status::Unsupported));
        let mut errors = Vec::new();
        for (what, outcomes) in asked {
            let reasons: IndexSet<_> =
                outcomes.iter().filter_map(|one| Some(one.error.as_ref()?.message.as_str())).collect();
            errors.push(Error::failed(format!(
                "nothing was measured for {what}: {}",
                Vec::from_iter(reasons).join("; ")
            )));
        }
        errors
    }
}
