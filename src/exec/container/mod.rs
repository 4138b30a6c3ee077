//! Runs scripts in containers, through the API of Docker or Podman.
//!
//! A job's folder is mounted when the engine can see it and the script runs as the caller. Otherwise files travel as
//! tar streams, so whatever arrives here was written by the caller, however the script or boardrig ended.

mod engine;
mod images;
mod launch;
mod lifecycle;
mod owner;
mod transfer;

pub use engine::{Engine, engine_summary};
pub use images::{Build, Image, split_name};
pub use lifecycle::{Install, Run};

use super::{Executor, Job};
use crate::base::{Monitor, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How an image is run.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Settings {
    /// `None` is the caller.
    pub user: Option<String>,
    /// A command that is given the script's as arguments.
    pub entrypoint: Vec<String>,
    pub login: bool,
    /// `PATH[:PATH_INSIDE]`.
    pub devices: Vec<String>,
}

pub struct ContainerExecutor {
    pub engine: Arc<Engine>,
    /// The engine's id of the image, which unlike a tag cannot move.
    pub image: String,
    pub settings: Settings,
    /// Folders to put in front of the image's `PATH`.
    pub path: Vec<String>,
    /// The toolchain's variables; a step's own `env` wins.
    pub env: BTreeMap<String, String>,
}

impl Executor for ContainerExecutor {
    fn run(&self, job: &Job, monitor: &Monitor) -> Result<()> {
        let (root, hostname) = match job.variation {
            None => ("/boardrig", "boardrig"),
            Some(_) => ("/boardrig-elsewhere/again", "elsewhere"),
        };
        let rendered = job.render(root)?;
        job.stage(&rendered, &monitor.cancel)?;
        let run = Run {
            task: job.id,
            image: &self.image,
            settings: &self.settings,
            dir: job.dir,
            root,
            hostname,
            shell: job.script.shell.command(),
            script: &rendered.script,
            path: &self.path,
            env: self.env.clone().into_iter().chain(rendered.env).collect(),
            secrets: &job.secrets,
            network: if job.network { "default" } else { "none" },
            limits: job.limits,
            timeout: job.timeout,
            install: None,
        };
        self.engine.run(&run, monitor)
    }
}
