//! Runs one script somewhere: on this machine, in a container, or on a board.

pub mod container;
mod host;
mod job;

pub use host::HostExecutor;
pub use job::{Job, Limits, Variation};

use crate::base::{Monitor, Result};

pub trait Executor: Send + Sync {
    /// Runs the job with its output in the monitor's log, and leaves what it wrote to `{{ out }}` in `job.out_dir()`,
    /// owned by the caller. Any exit status but 0 is an error. Nothing that the script started is left running.
    fn run(&self, job: &Job, monitor: &Monitor) -> Result<()>;

    /// Whether scripts are children of this process, and use the job's folder as `Job::stage` lays it out.
    fn is_host(&self) -> bool {
        false
    }
}
