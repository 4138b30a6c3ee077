//! A run that measured nothing must not pass: its `require` and its gates were never checked.

use boardrig_core::{Error, text};
use boardrig_engine::Outcome;
use boardrig_engine::plan::{Plan, Task, TaskIndex, Work};
use boardrig_results::Status;
use indexmap::{IndexMap, IndexSet};

/// An error for each benchmark that has only unsupported cells. In a `narrowed` run, one that `--board` or `--only`
/// cut down, that is expected of some benchmarks, and only counts if it is true of all.
pub fn unmeasured(plan: &Plan, outcomes: &[(TaskIndex, Outcome)], narrowed: bool) -> Vec<Error> {
    let mut benchmarks: IndexMap<String, Vec<(&Task, &Outcome)>> = IndexMap::new();
    for (task, outcome) in outcomes {
        let task = &plan.tasks[*task];
        if task.is_cell() {
            benchmarks.entry(task.recipe.id()).or_default().push((task, outcome));
        }
    }
    let total = benchmarks.len();
    // A cell that failed in any way has already set the exit code.
    benchmarks.retain(|_, cells| cells.iter().all(|(_, one)| one.status == Status::Unsupported && one.class.is_none()));
    if narrowed && benchmarks.len() < total {
        return Vec::new();
    }
    benchmarks.iter().map(|(id, cells)| refusal(id, cells)).collect()
}

fn refusal(id: &str, cells: &[(&Task, &Outcome)]) -> Error {
    let reasons: IndexSet<&str> =
        cells.iter().filter_map(|(_, one)| Some(one.error.as_ref()?.message.as_str())).collect();
    let message = format!("{id} measured nothing, since every cell is unsupported: {}", text::list(reasons));
    let recipes_show_it = cells.iter().all(|(task, _)| matches!(task.work, Work::Unsupported(_)));
    let error = if recipes_show_it { Error::usage(message) } else { Error::lab(message) };
    error.help("give it a backend and a precision that can take its models")
}
