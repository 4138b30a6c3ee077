//! Shares cells and steps out among the boards.

use super::{Cell, Device};
use crate::base::{Cancel, Error, Monitor, Result};
use crate::exec::{Executor, Job};
use crate::results::{Measurement, Status};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub type Done = Box<dyn FnOnce(Measurement) + Send>;

pub struct Options {
    pub state_dir: PathBuf,
    pub run: String,
    pub wait: Option<Duration>,
    pub cancel: Cancel,
}

pub struct Farm;

const MISSING: &str = "this version cannot reach boards";

impl Farm {
    pub fn new(_options: Options) -> Farm {
        Farm
    }

    pub fn submit(&self, cells: Vec<(Cell, Done)>) {
        for (_, done) in cells {
            let result = Measurement { status: Status::LabError, error: Some(MISSING.into()), ..Default::default() };
            std::thread::spawn(|| done(result));
        }
    }

    pub fn executor(&self, _boards: Vec<Arc<Device>>) -> Arc<dyn Executor> {
        Arc::new(Farm)
    }

    pub fn finish(&self) {}
}

impl Executor for Farm {
    fn run(&self, _job: &Job, _monitor: &Monitor) -> Result<()> {
        Err(Error::lab(MISSING))
    }
}
