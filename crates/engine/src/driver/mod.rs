//! Drivers look at results, and add tasks.
//!
//! A driver touches no board and starts nothing itself, so it is tested with made-up results. It keeps its conclusion
//! in its own fields, where its command reads it once the engine has returned.

mod awaited;
mod confirm;
mod plans;
mod profile;
pub mod tune;

pub use confirm::Confirm;
pub use plans::{Plans, STUDY_STATE};
pub use profile::Profiler;

use crate::graph::{NewTask, TaskRef};
use crate::outcome::Outcome;

pub trait Driver<'p> {
    /// Is told of each finished task before anyone else, and may add its verdict to the outcome. Returns the tasks to
    /// add. If one of them repeats this cell, the outcome counts as an attempt and not as the cell's result.
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>>;
}
