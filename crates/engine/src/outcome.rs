//! What the engine tells its observer: how each task goes, and how it ends.

use crate::TaskRef;
use boardrig_core::{Class, Digest, Error, Notice};
use boardrig_results::{Finding, Flag, Measurement, Metric, Status};
use indexmap::IndexMap;
use std::collections::BTreeSet;
use std::path::PathBuf;

pub enum Event<'p> {
    /// This many more tasks will finish.
    Planned(usize),
    /// Real work begins, for this reason. A cache hit has no such event.
    Started(TaskRef<'p>, String),
    Notice(Option<TaskRef<'p>>, Notice),
    /// A cell's result so far. It is being measured again.
    Attempted(TaskRef<'p>, Box<Outcome>),
    /// A cell has had one turn. Its driver makes the result of them all.
    Turn(TaskRef<'p>),
    Finished(TaskRef<'p>, Box<Outcome>),
}

/// How one task ended.
#[derive(Default)]
pub struct Outcome {
    pub status: Status,
    /// What it adds to the exit code. A skipped task adds nothing: its cause has.
    pub class: Option<Class>,
    pub reason: Option<String>,
    pub error: Option<Error>,
    /// Requirements and gates that did not hold.
    pub unmet: Vec<Finding>,
    /// Gates that could not be judged, each with what would settle it.
    pub unjudged: Vec<Error>,
    /// The end of a failed task's log.
    pub log_tail: Vec<String>,
    pub outputs: Vec<Output>,
    pub provenance: Option<PathBuf>,
    /// That of a git source.
    pub commit: Option<String>,
    /// A build's metrics; a cell's are in its measurement.
    pub metrics: IndexMap<String, Metric>,
    pub flags: BTreeSet<Flag>,
    pub seconds: f64,
    pub measurement: Option<Box<Measurement>>,
}

pub struct Output {
    pub name: String,
    pub sha256: Digest,
    /// Relative to the project: under `out/` for a target, and otherwise the stored file if there is one.
    pub path: Option<PathBuf>,
}

impl Outcome {
    pub fn failure(error: Error) -> Outcome {
        // A run is interrupted by a signal, not by `--fail-fast` cancelling a task.
        let class = Some(error.class).filter(|class| *class != Class::Cancelled);
        Outcome { status: Status::of(&error), class, error: Some(error), ..Outcome::default() }
    }

    /// A task that succeeded. `reason` is why work had to be done, if any had.
    pub fn done(reason: Option<String>) -> Outcome {
        Outcome { status: if reason.is_some() { Status::Built } else { Status::Cached }, reason, ..Outcome::default() }
    }

    pub fn fail_gate(&mut self, why: Finding) {
        self.class = Some(self.class.map_or(Class::Gate, |class| class.min(Class::Gate)));
        self.unmet.push(why);
    }

    pub fn leave_unjudged(&mut self, why: Error) {
        self.class = self.class.or(Some(Class::Lab));
        self.unjudged.push(why);
    }

    /// Whether the tasks that need this one can go ahead.
    pub fn is_good(&self) -> bool {
        matches!(self.status, Status::Built | Status::Cached) && self.class.is_none()
    }
}
