//! Runs one script somewhere: on this machine, in a container, or on a board.
//!
//! A `Job` says what to run, and an `Executor` knows one kind of place. `HostExecutor` and those in `container` are
//! here; the one for boards is in the board crate. `programs` finds what a script may run, so that a cached result can
//! be tied to those programs.

pub mod container;
mod host;
mod job;
mod namespace;
pub mod programs;

pub use host::HostExecutor;
pub use job::{Job, Limits, Variation};

use boardrig_core::{Result, TaskContext};
use std::collections::BTreeMap;

/// Defines the shell function `await_leftovers`.
pub const LEFTOVERS: &str = include_str!("sh/leftovers.sh");

/// What a board says of itself, by names such as `kernel` and `probe runtime`.
pub type BoardState = BTreeMap<String, String>;

/// A place where scripts run.
pub trait Executor: Send + Sync {
    /// Runs the job with its output in the context's log, and leaves what it wrote to `{{ out }}` in `job.out_dir()`,
    /// owned by the caller. Any exit status but 0 is an error, and so is a job that is still at work. Nothing that the
    /// script started is left running.
    fn run(&self, job: &Job, ctx: &TaskContext) -> Result<()>;

    /// Asks the board that would run the job, and runs nothing.
    fn ask_board(&self, _job: &Job, _ctx: &TaskContext) -> Result<BoardState> {
        Ok(BoardState::new())
    }

    /// What the board said before the last job ran on it.
    fn board_state(&self) -> BoardState {
        BoardState::new()
    }

    /// Whether scripts are children of this process, and use the job's folder as `Job::stage` lays it out.
    fn is_host(&self) -> bool {
        false
    }
}
