//! One container, from its creation to its removal.
//!
//! `Engine::run` first tries with the job's folder mounted. If the engine turns out not to see that folder, it tries
//! again with the files copied in and out, and remembers that for later steps.

use super::ending::{self, KILLED, Report};
use super::error::{Reason, Reply, Request, RequestError};
use super::{Engine, Settings, launch, owner, transfer};
use crate::Limits;
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs, process, wait_timeout};
use bollard::errors::Error as ApiError;
use bollard::models::{
    ContainerConfig, ContainerCreateBody, ContainerState, DeviceMapping, HealthConfig, HostConfig, HostConfigLogConfig,
    Mount, MountType,
};
use bollard::query_parameters::{
    AttachContainerOptions, CommitContainerOptions, CreateContainerOptions, RemoveContainerOptions,
};
use futures_util::StreamExt;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

/// How long creating and removing may take. Ctrl-C waits for both, or a container could be left behind.
const CREATE_REMOVE_TIMEOUT: Duration = Duration::from_secs(120);

/// One script to run in a container, on an engine or a cluster.
pub struct Run<'a> {
    pub task: &'a str,
    pub image: &'a str,
    pub settings: &'a Settings,
    /// A folder with `in/` and `out/`, which the script sees at `root`.
    pub dir: &'a Path,
    pub root: &'a str,
    pub hostname: &'a str,
    pub shell: &'a [&'a str],
    pub script: &'a str,
    pub env: BTreeMap<String, String>,
    pub secrets: &'a BTreeMap<String, String>,
    /// The engine's name of a network.
    pub network: &'a str,
    pub limits: Limits,
    pub timeout: Option<Duration>,
    /// For an installer, the name under which the container is kept as an image if the script succeeds.
    pub install: Option<&'a str>,
}

/// How much of the job's folder is mounted. The rest is copied.
#[derive(Clone, Copy, PartialEq)]
enum Mounted {
    All,
    Inputs,
    Nothing,
}

/// How a container ended that did not fail.
#[derive(PartialEq)]
enum Attempt {
    Done,
    /// It could not see its files, so the script never started.
    NoFiles,
}

impl Engine {
    /// Leaves the script's outputs in `run.dir`, owned by the caller, and no container.
    pub fn run(&self, run: &Run, ctx: &TaskContext) -> Result<()> {
        ["work", "home"].iter().try_for_each(|folder| fs::create_dir(&run.dir.join(folder)))?;
        launch::write(run)?;
        transfer::make_readable(&run.dir.join("in"))?;
        // The engine's short form for a mount, which alone can relabel, has no way to write a colon.
        let nameable = run.dir.to_str().is_some_and(|dir| !(self.selinux && dir.contains(':')));
        if nameable && run.install.is_none() && self.can_mount.load(Ordering::Relaxed) {
            let mounted = if run.settings.user.is_none() && !self.remapped { Mounted::All } else { Mounted::Inputs };
            if self.attempt(run, mounted, ctx)? == Attempt::Done {
                return Ok(());
            }
            if self.can_mount.swap(false, Ordering::Relaxed) {
                let address = &self.address;
                ctx.info(format!("the engine at {address} cannot see this machine's folders, so files are copied"));
            }
        }
        if self.attempt(run, Mounted::Nothing, ctx)? == Attempt::Done {
            return Ok(());
        }
        Err(Error::lab(format!("the engine at {} did not pass the inputs on to the container", self.address)))
    }

    /// Creates a container, runs the script in it, and removes it.
    fn attempt(&self, run: &Run, mounted: Mounted, ctx: &TaskContext) -> Result<Attempt> {
        ctx.cancel.check()?;
        let (name, labels) = owner::identify(run.task);
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let body = ContainerCreateBody { labels: Some(labels), ..self.configuration(run, mounted) };
        let request = self.docker.create_container(Some(options), body);
        let created = match self.call_uninterrupted("create the container", request) {
            Err(RequestError { reason: Reason::MountSourceMissing, .. }) => return Ok(Attempt::NoFiles),
            created => created.map_err(|failed| failed.error)?,
        };
        for warning in created.warnings.iter().filter(|warning| !warning.contains("swap")) {
            ctx.warn(warning);
        }
        let outcome = self.execute(&name, run, mounted, ctx);
        if let Err(error) = self.remove(&name) {
            ctx.warn(format!("the container {name} is left for the next run to remove: {error}"));
        }
        ctx.cancel.check()?;
        outcome
    }

    fn configuration(&self, run: &Run, mounted: Mounted) -> ContainerCreateBody {
        let caller = format!("{}:{}", rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let user = run.settings.user.clone().unwrap_or(if self.rootless { "0:0".to_owned() } else { caller });
        let folders: &[&str] = match mounted {
            Mounted::All => &["", "/in"],
            Mounted::Inputs => &["/in"],
            Mounted::Nothing => &[],
        };
        let mut mounts = Vec::new();
        let mut binds = Vec::new();
        for &folder in folders {
            let source = format!("{}{folder}", run.dir.display());
            let target = format!("{}{folder}", run.root);
            let read_only = folder == "/in";
            if self.selinux {
                binds.push(format!("{source}:{target}:{},z", if read_only { "ro" } else { "rw" }));
            } else {
                let bind = Mount { typ: Some(MountType::BIND), read_only: Some(read_only), ..Default::default() };
                mounts.push(Mount { source: Some(source), target: Some(target), ..bind });
            }
        }
        let devices = run.settings.devices.iter().map(|device| {
            let (outside, inside) = device.split_once(':').unwrap_or((device, device));
            let [path_on_host, path_in_container] = [outside, inside].map(|path| Some(path.to_owned()));
            DeviceMapping { path_on_host, path_in_container, cgroup_permissions: Some("rwm".to_owned()) }
        });
        let memory = run.limits.memory.map(|bytes| bytes as i64);
        let mut entrypoint: Vec<String> = run.settings.entrypoint.iter().cloned().chain(launch::command(run)).collect();
        ContainerCreateBody {
            image: Some(run.image.to_owned()),
            cmd: Some(entrypoint.split_off(1)),
            entrypoint: Some(entrypoint),
            user: Some(user),
            hostname: Some(run.hostname.to_owned()),
            open_stdin: Some(true),
            stdin_once: Some(true),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() }),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                binds: Some(binds),
                network_mode: Some(run.network.to_owned()),
                devices: Some(devices.collect()),
                memory,
                memory_swap: memory,
                nano_cpus: run.limits.cpus.map(|cpus| (cpus.min(self.cpus).max(0.01) * 1e9) as i64),
                // PyTorch's data loaders outgrow the usual 64 MB. Only what is used counts.
                shm_size: Some(4 << 30),
                // The engine's own log would keep secrets unmasked.
                log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    /// Runs the script in a container that exists, judges its end, and collects the outputs.
    fn execute(&self, name: &str, run: &Run, mounted: Mounted, ctx: &TaskContext) -> Result<Attempt> {
        let cancel = &ctx.cancel;
        if mounted != Mounted::All {
            self.upload(name, run, mounted == Mounted::Nothing, cancel)?;
        }
        let state = self.watch(name, run, ctx)?;
        if mounted != Mounted::All {
            self.download(name, run, launch::STATUS, cancel)?;
        }
        let file = run.dir.join(launch::STATUS);
        let mut report = None;
        if file.symlink_metadata().is_ok_and(|file| file.is_file()) {
            report = Some(std::fs::read_to_string(&file).context(|| "cannot read the script's exit status")?);
        }
        fs::remove(&file).context(|| "cannot clear the job's folder")?;
        let exit = state.exit_code.unwrap_or(-1);
        if report.is_none() && exit == launch::NOT_MOUNTED {
            return Ok(Attempt::NoFiles);
        }
        let report = Report::parse(report.as_deref());
        if report.ran_out_of_memory || self.ran_out_of_memory(name, state, report.status.unwrap_or(exit), cancel)? {
            return Err(ending::out_of_memory(run.limits.memory));
        }
        report.judge(exit).map_err(|error| ending::hint(error, run, self.selinux, ctx))?;
        if let Some(image) = run.install {
            self.commit(name, image, cancel)?;
        } else if mounted != Mounted::All {
            self.download(name, run, "out", cancel)?;
        }
        // A link in its place would lead to this machine's files, not the container's.
        let has_outputs = run.dir.join("out").symlink_metadata().is_ok_and(|out| out.is_dir());
        if has_outputs { Ok(Attempt::Done) } else { Err(ending::no_outputs()) }
    }

    /// Starts the container, and copies its output into the log until it stops.
    fn watch(&self, name: &str, run: &Run, ctx: &TaskContext) -> Result<ContainerState> {
        let cancel = &ctx.cancel;
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let request = self.docker.attach_container(name, Some(options));
        let mut attached = self.call("attach to the container", request, cancel)?;
        let started = self.try_call("start the container", self.docker.start_container(name, None), cancel);
        started.map_err(|RequestError { reason, error }| match reason {
            Reason::NoShell => error.help("a toolchain's image needs a shell at /bin/sh"),
            _ => error,
        })?;
        let lines = format!("{}\n", launch::secrets(run));
        let work = async {
            // A container that has ended already takes no input, and its status says why.
            let send = async { attached.input.write_all(lines.as_bytes()).await.and(attached.input.flush().await) };
            let mut send = std::pin::pin!(futures_util::FutureExt::fuse(send));
            loop {
                tokio::select! {
                    _ = &mut send => {}
                    output = attached.output.next() => match output {
                        Some(output) => ctx.log.write(&output?.into_bytes()),
                        None => break,
                    }
                }
            }
            match self.docker.wait_container(name, None).next().await {
                Some(Err(ApiError::DockerContainerWaitError { .. }) | Ok(_)) | None => {}
                Some(Err(cause)) => return Err(cause),
            }
            Ok(self.docker.inspect_container(name, None).await?.state.unwrap_or_default())
        };
        let limit = run.timeout.unwrap_or(Duration::MAX);
        let answer = wait_timeout(work, limit, cancel)?.ok_or_else(|| process::timed_out(limit))?;
        let detail = match answer.map_err(|cause| self.classify("follow the container", cause)) {
            Ok(state) if state.running == Some(true) => "it closed the connection to a running container",
            Err(RequestError { reason: Reason::NotFound, .. }) => "something else removed the container",
            state => return state.map_err(|failed| failed.error),
        };
        Err(self.lost(detail))
    }

    /// A killed child counts even if the script went on: its part of the outputs is missing.
    fn ran_out_of_memory(&self, name: &str, state: ContainerState, status: i64, cancel: &Cancel) -> Result<bool> {
        if state.oom_killed == Some(true) || status != KILLED {
            return Ok(state.oom_killed == Some(true));
        }
        // The engine may hear of the cause after the exit.
        cancel.sleep(Duration::from_millis(500))?;
        let again = self.call("inspect the container", self.docker.inspect_container(name, None), cancel)?;
        Ok(again.state.and_then(|state| state.oom_killed) == Some(true))
    }

    fn commit(&self, container: &str, name: &str, cancel: &Cancel) -> Result<()> {
        let (repo, tag) = name.split_once(':').map(|(repo, tag)| (repo.to_owned(), tag.to_owned())).unzip();
        let options = CommitContainerOptions { container: Some(container.to_owned()), repo, tag, ..Default::default() };
        let request = self.docker.commit_container(options, ContainerConfig::default());
        self.call("save the container as an image", request, cancel).map(drop)
    }

    /// Kills and removes a container, with the volumes that its image asked for.
    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match self.call_uninterrupted("remove the container", self.docker.remove_container(name, Some(options))) {
            Err(RequestError { reason: Reason::NotFound, .. }) => Ok(()),
            removed => removed.map_err(|failed| failed.error),
        }
    }

    /// Like `try_call`, but ended by a timeout and not by Ctrl-C.
    fn call_uninterrupted<T>(&self, action: &str, request: impl Request<T>) -> Reply<T> {
        let answer = wait_timeout(request, CREATE_REMOVE_TIMEOUT, &Cancel::default())?;
        answer.ok_or_else(|| self.lost("it does not answer"))?.map_err(|cause| self.classify(action, cause))
    }
}
