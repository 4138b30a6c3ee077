//! The connection to the engine, as blocking calls that Ctrl-C can end.

use boardrig_core::{Cancel, Class, Digest, Error, Result, TaskContext, locked, wait};
use bollard::Docker;
use bollard::errors::Error as ApiError;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long an engine may take to answer its first question.
const GREETING: Duration = Duration::from_secs(30);
/// The client's limit covers a whole upload, and a step may run for days.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Engine {
    pub(super) docker: Docker,
    pub address: String,
    version: String,
    pub(super) cpus: f64,
    /// Whether the container's root is the caller.
    pub(super) rootless: bool,
    /// Whether no user of a container is the caller.
    pub(super) remapped: bool,
    pub(super) selinux: bool,
    /// Whether the engine sees this machine's folders, as far as is known.
    pub(super) can_mount: AtomicBool,
}

/// The engine's version and address, for `doctor`.
pub fn engine_summary() -> Result<String> {
    let engine = Engine::connect(&Cancel::default())?;
    Ok(format!("{} at {}{}", engine.version, engine.address, if engine.rootless { ", rootless" } else { "" }))
}

impl Engine {
    /// This process's connection. Making it also removes the containers that crashed runs left.
    pub fn get(ctx: &TaskContext) -> Result<Arc<Engine>> {
        static ENGINE: Mutex<Option<Arc<Engine>>> = Mutex::new(None);
        let mut known = locked(&ENGINE);
        if let Some(engine) = &*known {
            return Ok(engine.clone());
        }
        let engine = Engine::connect(&ctx.cancel)?;
        engine.reap(ctx)?;
        Ok(known.insert(Arc::new(engine)).clone())
    }

    fn connect(cancel: &Cancel) -> Result<Engine> {
        let address = address();
        let unreachable = |error: Error| {
            let help = match error.message.contains("Permission denied") {
                true => "join the group that owns the socket, or use a rootless engine",
                false => "start Docker or Podman's socket, or point DOCKER_HOST at an engine",
            };
            error.during(format!("cannot reach the container engine at {address}")).with_class(Class::Lab).help(help)
        };
        let greeting = async {
            let docker = Docker::connect_with_host(&address)?.with_timeout(GREETING);
            let info = docker.info().await?;
            Ok((docker.with_timeout(NO_LIMIT), info))
        };
        let (docker, info) = wait(greeting, cancel)?.map_err(|cause| unreachable(chain(cause)))?;
        let options = info.security_options.unwrap_or_default();
        let has = |name: &str| options.iter().any(|option| option.contains(&format!("name={name}")));
        Ok(Engine {
            docker,
            version: info.server_version.unwrap_or_default(),
            cpus: info.ncpu.map_or(f64::INFINITY, |cpus| cpus as f64),
            rootless: has("rootless"),
            remapped: has("userns"),
            selinux: has("selinux"),
            can_mount: address.starts_with("unix://").into(),
            address,
        })
    }

    /// Makes a request whose failure needs no closer look.
    pub(super) fn call<T>(&self, action: &str, request: impl Future<Output = Answer<T>>, cancel: &Cancel) -> Result<T> {
        wait(request, cancel)?.map_err(|cause| self.explain(action, cause))
    }

    /// What the engine refuses is a failure; an engine that does not answer is the lab's.
    pub(super) fn explain(&self, action: &str, cause: ApiError) -> Error {
        match cause {
            ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
                let error = Error::failed(format!("cannot {action}: {}", message.trim()));
                match message.contains("no space left on device") {
                    true => error.help("the engine's disk is full: free some, for example with `docker system prune`"),
                    false => error,
                }
            }
            cause => self.lost(&format!("cannot {action}: {}", chain(cause))),
        }
    }

    pub(super) fn lost(&self, detail: &str) -> Error {
        Error::lab(format!("lost the container engine at {}: {detail}", self.address))
            .help("check that it runs, and run again")
    }
}

pub(super) type Answer<T> = std::result::Result<T, ApiError>;

pub(super) fn is_missing(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { status_code: 404, .. })
}

fn chain(cause: ApiError) -> Error {
    Error::of(&cause).during("the request failed")
}

/// DOCKER_HOST, the docker command's current context, or the first usual socket that exists.
fn address() -> String {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let context = || {
        let config =
            variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
        let read = |name: &str| serde_json::from_slice::<Value>(&std::fs::read(config.join(name)).ok()?).ok();
        let current = || Some(read("config.json")?["currentContext"].as_str()?.to_owned());
        let name = variable("DOCKER_CONTEXT").or_else(current)?;
        let meta = read(&format!("contexts/meta/{}/meta.json", Digest::of(name)))?;
        meta["Endpoints"]["docker"]["Host"].as_str().map(str::to_owned)
    };
    variable("DOCKER_HOST").or_else(context).unwrap_or_else(|| {
        let usual = "/var/run/docker.sock";
        let folders = variable("XDG_RUNTIME_DIR").into_iter().chain(["/run".to_owned()]);
        let others = folders.flat_map(|run| [format!("{run}/docker.sock"), format!("{run}/podman/podman.sock")]);
        let found = [usual.to_owned()].into_iter().chain(others).find(|socket| Path::new(socket).exists());
        format!("unix://{}", found.as_deref().unwrap_or(usual))
    })
}
