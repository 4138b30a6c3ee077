//! Runs scripts in containers, through the API of Docker or Podman.
//!
//! A job's folder is mounted when the engine can see it and the script runs as the caller. Otherwise files travel as
//! tar streams, so whatever arrives here was written by the caller, however the script or boardrig ended.
//!
//! `engine` connects, through `tls` if need be, and `error` classifies what it refuses. `lifecycle` runs one container:
//! `launch` writes its start scripts, `transfer` copies its files, and `ending` judges how it ended. `owner` labels
//! containers so that those of a crashed run can be removed. `images` provides images, and `kubernetes` runs the same
//! scripts as a cluster's Jobs.

mod ending;
mod engine;
mod error;
mod images;
mod kubernetes;
mod launch;
mod lifecycle;
mod owner;
mod tls;
mod transfer;

pub use engine::{Engine, engine_summary};
pub use images::{Build, Image, split_name};
pub use kubernetes::{Cluster, ClusterExecutor, PodImage};
pub use lifecycle::Run;

use super::{Executor, Job};
use boardrig_core::{Result, TaskContext};
use boardrig_recipe::Rendered;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The folder in which an installer's container may make its environment.
pub const ENVIRONMENTS: &str = "/boardrig-environments";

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
    /// Folders to put in front of the image's `PATH`. A toolchain's identity has these as the recipe states them.
    #[serde(skip)]
    pub path: Vec<String>,
    /// The toolchain's variables, likewise. A step's own `env` wins.
    #[serde(skip)]
    pub env: BTreeMap<String, String>,
}

/// Runs steps in containers of one image.
pub struct ContainerExecutor {
    pub engine: Arc<Engine>,
    /// The engine's id of the image, which unlike a tag cannot move.
    pub image: String,
    pub settings: Settings,
}

impl Executor for ContainerExecutor {
    fn run(&self, job: &Job, ctx: &TaskContext) -> Result<()> {
        let rendered = job.render_guarded(place(job).0)?;
        job.stage(&rendered, &ctx.cancel)?;
        self.engine.run(&Run::of(job, &rendered, &self.image, &self.settings), ctx)
    }
}

/// The job's folder in its container, and the container's host name.
fn place(job: &Job) -> (&'static str, &'static str) {
    match job.variation {
        None => ("/boardrig", "boardrig"),
        Some(variation) => ("/boardrig-elsewhere/again", variation.hostname),
    }
}

impl<'a> Run<'a> {
    fn of(job: &'a Job, rendered: &'a Rendered, image: &'a str, settings: &'a Settings) -> Run<'a> {
        let (root, hostname) = place(job);
        Run {
            task: job.id,
            image,
            settings,
            dir: job.dir,
            root,
            hostname,
            shell: job.script.shell.command(),
            script: &rendered.script,
            env: boardrig_recipe::no_telemetry().chain(settings.env.clone()).chain(rendered.env.clone()).collect(),
            secrets: &job.secrets,
            network: if job.network { "default" } else { "none" },
            limits: job.limits,
            timeout: job.timeout,
            install: None,
        }
    }
}
