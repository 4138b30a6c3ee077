//! The connection to Docker or Podman: finding its socket, and what it says of itself.
//!
//! The client is asynchronous, and `Engine::call` makes each request a blocking call that Ctrl-C can end. The modules
//! beside this one add the `Engine` methods for images, containers and files.

use super::error::{Reply, Request, unreachable};
use super::tls;
use boardrig_core::{Cancel, Digest, Error, Result, TaskContext, locked, wait};
use bollard::Docker;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long an engine may take to answer its first request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The client's limit covers a whole upload, and a step may run for days.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A container engine that has answered.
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
        let docker = match tls::host(&address) {
            Some(host) => tls::client(host).map_err(|error| unreachable(&address, &error))?,
            None => Docker::connect_with_host(&address).map_err(|cause| unreachable(&address, &cause))?,
        };
        let docker = docker.with_timeout(CONNECT_TIMEOUT);
        let info = wait(docker.info(), cancel)?.map_err(|cause| unreachable(&address, &cause))?;
        let options = info.security_options.unwrap_or_default().join(" ");
        Ok(Engine {
            docker: docker.with_timeout(NO_LIMIT),
            version: info.server_version.unwrap_or_default(),
            cpus: info.ncpu.map_or(f64::INFINITY, |cpus| cpus as f64),
            rootless: options.contains("name=rootless"),
            remapped: options.contains("name=userns"),
            selinux: options.contains("name=selinux"),
            can_mount: address.starts_with("unix://").into(),
            address,
        })
    }

    /// Makes a request and waits for its answer. `action` follows "cannot" in the error.
    pub(super) fn call<T>(&self, action: &str, request: impl Request<T>, cancel: &Cancel) -> Result<T> {
        self.try_call(action, request, cancel).map_err(|failed| failed.error)
    }

    /// Like `call`, for a caller that depends on why the request failed.
    pub(super) fn try_call<T>(&self, action: &str, request: impl Request<T>, cancel: &Cancel) -> Reply<T> {
        wait(request, cancel)?.map_err(|cause| self.classify(action, cause))
    }

    /// The error for an engine that stopped working, which is the lab's fault and not the step's.
    pub(super) fn lost(&self, detail: &str) -> Error {
        Error::lab(format!("lost the container engine at {}: {detail}", self.address))
            .help("check that it runs, and run again")
    }
}

/// DOCKER_HOST, the docker command's current context, or the first usual socket that exists.
fn address() -> String {
    variable("DOCKER_HOST").or_else(context_address).unwrap_or_else(|| {
        let usual = "/var/run/docker.sock";
        let folders = variable("XDG_RUNTIME_DIR").into_iter().chain(["/run".to_owned()]);
        let others = folders.flat_map(|run| [format!("{run}/docker.sock"), format!("{run}/podman/podman.sock")]);
        let found = [usual.to_owned()].into_iter().chain(others).find(|socket| Path::new(socket).exists());
        format!("unix://{}", found.as_deref().unwrap_or(usual))
    })
}

/// The address in the docker command's current context.
fn context_address() -> Option<String> {
    let config =
        variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
    let name = variable("DOCKER_CONTEXT").or_else(|| json_string(&config.join("config.json"), "/currentContext"))?;
    json_string(&config.join(format!("contexts/meta/{}/meta.json", Digest::of(name))), "/Endpoints/docker/Host")
}

fn json_string(file: &Path, pointer: &str) -> Option<String> {
    let json: Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    Some(json.pointer(pointer)?.as_str()?.to_owned())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
