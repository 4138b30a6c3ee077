//! Drivers look at results, and add tasks.
//!
//! A driver touches no board and starts nothing itself, so it is tested with made-up results. It keeps its conclusion
//! in its own fields, where its command reads it once the engine has returned.

mod against;
mod awaited;
pub mod bisect;
mod confirm;
mod plans;
mod profile;
#[cfg(test)]
mod simulation;
pub mod tune;
mod turns;

pub use against::{Against, Paired};
pub use confirm::Confirm;
pub use plans::{Plans, STUDY_STATE};
pub use profile::Profiler;

use crate::graph::{NewTask, TaskRef};
use crate::outcome::Outcome;

pub trait Driver<'p> {
    /// Is told of each finished task before anyone else, and may add its verdict to the outcome. Returns the tasks to
    /// add. If one of them repeats this cell, the outcome counts as an attempt and not as the cell's result.
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>>;

    /// The cells that have had their last turn since it was last asked, each with the result of all its turns.
    fn concluded(&mut self) -> Vec<(TaskRef<'p>, Outcome)> {
        Vec::new()
    }
}
