//! A step that runs on a board.

use super::preflight;
use super::station::Station;
use super::workplace::Workplace;
use crate::base::{Context, Monitor, Result, fs};
use crate::exec::{Job, Limits, Variation};
use crate::recipe::Script;
use crate::store::Inputs;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// A `Job` that can go to a board's thread.
pub struct Step {
    pub fitting: super::Fitting,
    id: String,
    script: Script,
    inputs: Inputs,
    secrets: BTreeMap<String, String>,
    dir: PathBuf,
    timeout: Option<Duration>,
    variation: Option<Variation>,
}

impl Step {
    pub fn new(job: &Job, fitting: super::Fitting) -> Step {
        Step {
            fitting,
            id: job.id.to_owned(),
            script: job.script.clone(),
            inputs: job.inputs.clone(),
            secrets: job.secrets.clone(),
            dir: job.dir.to_owned(),
            timeout: job.timeout,
            variation: job.variation.cloned(),
        }
    }

    pub fn run(&self, station: &mut Station, monitor: &Monitor) -> Result<()> {
        let Step { id, script, inputs, dir, timeout, .. } = self;
        let (secrets, variation) = (self.secrets.clone(), self.variation.as_ref());
        let job = Job {
            id,
            script,
            inputs,
            secrets,
            dir,
            timeout: *timeout,
            limits: Limits::default(),
            network: true,
            variation,
        };
        preflight::check_present(&station.session, &station.device, script.shell, monitor)?;
        let place = Workplace::new(station, inputs, monitor)?;
        let ran = run_in(&place, &job, station, monitor);
        place.clear(station, monitor);
        ran
    }
}

fn run_in(place: &Workplace, job: &Job, station: &mut Station, monitor: &Monitor) -> Result<()> {
    let rendered = job.render(&place.root)?;
    place.lay_out(station, &rendered, monitor)?;
    if !job.inputs.is_empty() {
        place.copy_inputs(station, monitor)?;
    }
    let mut command = place.command(rendered, job.script.shell, job.timeout);
    command.env.extend(job.secrets.clone());
    monitor.status(format!("running on {}", station.device.name));
    station.run(&command, monitor)?;
    fetch(place, &job.out_dir(), station, monitor)
}

/// Brings `{{ out }}` here, in place of what an earlier attempt may have brought.
pub fn fetch(place: &Workplace, to: &std::path::Path, station: &Station, monitor: &Monitor) -> Result<()> {
    fs::remove(to).context(|| format!("cannot clear {}", to.display()))?;
    fs::create_dir(to)?;
    station.session.fetch(&place.out(), to, monitor)
}
