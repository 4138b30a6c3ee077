//! One container, from its creation to its removal.

use super::ending::{self, KILLED, Report};
use super::engine::is_missing;
use super::{Engine, Settings, launch, owner, transfer};
use crate::Limits;
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs, process, wait};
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
const PATIENCE: Duration = Duration::from_secs(120);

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
    pub path: &'a [String],
    pub env: BTreeMap<String, String>,
    pub secrets: &'a BTreeMap<String, String>,
    /// The engine's name of a network.
    pub network: &'a str,
    pub limits: Limits,
    pub timeout: Option<Duration>,
    pub install: Option<Install<'a>>,
}

/// Keeps the container as an image if the script succeeds.
pub struct Install<'a> {
    /// A folder to make for the script.
    pub folder: &'a str,
    pub name: &'a str,
}

/// How much of the job's folder is mounted. The rest is copied.
#[derive(Clone, Copy, PartialEq)]
enum Mounted {
    All,
    Inputs,
    Nothing,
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
            if self.attempt(run, mounted, ctx)? {
                return Ok(());
            }
            if self.can_mount.swap(false, Ordering::Relaxed) {
                ctx.info(format!(
                    "the engine at {} cannot see this machine's folders, so files are copied",
                    self.address
                ));
            }
        }
        match self.attempt(run, Mounted::Nothing, ctx)? {
            true => Ok(()),
            false => {
                Err(Error::lab(format!("the engine at {} did not pass the inputs on to the container", self.address)))
            }
        }
    }

    /// Returns false if the container could not see its files.
    fn attempt(&self, run: &Run, mounted: Mounted, ctx: &TaskContext) -> Result<bool> {
        ctx.cancel.check()?;
        let (name, labels) = owner::identify(run.task);
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let body = ContainerCreateBody { labels: Some(labels), ..self.configuration(run, mounted) };
        let created = match self.patiently(self.docker.create_container(Some(options), body))? {
            // Docker's words, then Podman's.
            Err(cause) if ["bind source path", "statfs"].iter().any(|sign| cause.to_string().contains(sign)) => {
                return Ok(false);
            }
            created => created.map_err(|cause| self.explain("create the container", cause))?,
        };
        created.warnings.iter().filter(|warning| !warning.contains("swap")).for_each(|warning| ctx.warn(warning));
        let outcome = self.operate(&name, run, mounted, ctx);
        if let Err(error) = self.remove(&name) {
            ctx.warn(format!("the container {name} is left for the next run to remove: {error}"));
        }
        ctx.cancel.check()?;
        outcome
    }

    fn configuration(&self, run: &Run, mounted: Mounted) -> ContainerCreateBody {
        let caller = || format!("{}:{}", rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let user = run.settings.user.clone().unwrap_or_else(|| if self.rootless { "0:0".to_owned() } else { caller() });
        let folders = [("", false, mounted == Mounted::All), ("/in", true, mounted != Mounted::Nothing)];
        let (mut mounts, mut binds) = (Vec::new(), Vec::new());
        for (folder, read_only, _) in folders.into_iter().filter(|(.., is_mounted)| *is_mounted) {
            let (source, target) = (format!("{}{folder}", run.dir.display()), format!("{}{folder}", run.root));
            if self.selinux {
                binds.push(format!("{source}:{target}:{},z", if read_only { "ro" } else { "rw" }));
            } else {
                let (source, target, typ) = (Some(source), Some(target), Some(MountType::BIND));
                mounts.push(Mount { source, target, typ, read_only: Some(read_only), ..Default::default() });
            }
        }
        let device = |device: &String| {
            let (outside, inside) = device.split_once(':').unwrap_or((device, device));
            let [path_on_host, path_in_container, cgroup_permissions] =
                [outside, inside, "rwm"].map(|text| Some(text.to_owned()));
            DeviceMapping { path_on_host, path_in_container, cgroup_permissions }
        };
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
                devices: Some(run.settings.devices.iter().map(device).collect()),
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

    fn operate(&self, name: &str, run: &Run, mounted: Mounted, ctx: &TaskContext) -> Result<bool> {
        let cancel = &ctx.cancel;
        if mounted != Mounted::All {
            self.upload(name, run, mounted == Mounted::Nothing, cancel)?;
        }
        let state = self.watch(name, run, ctx)?;
        if mounted != Mounted::All {
            self.download(name, run, launch::STATUS, cancel)?;
        }
        let file = run.dir.join(launch::STATUS);
        let report = file.symlink_metadata().is_ok_and(|file| file.is_file()).then(|| std::fs::read_to_string(&file));
        let report = report.transpose().context(|| "cannot read the script's exit status")?;
        fs::remove(&file).context(|| "cannot clear the job's folder")?;
        let exit = state.exit_code.unwrap_or(-1);
        if report.is_none() && exit == launch::NOT_MOUNTED {
            return Ok(false);
        }
        let report = Report::parse(report.as_deref());
        if report.ran_out_of_memory || self.ran_out_of_memory(name, state, report.status.unwrap_or(exit), cancel)? {
            return Err(ending::out_of_memory(run.limits.memory));
        }
        report.judge(exit).map_err(|error| ending::hint(error, run, self.selinux, ctx))?;
        if let Some(install) = &run.install {
            self.commit(name, install.name, cancel)?;
        } else if mounted != Mounted::All {
            self.download(name, run, "out", cancel)?;
        }
        // A link in its place would lead to this machine's files, not the container's.
        match run.dir.join("out").symlink_metadata().is_ok_and(|out| out.is_dir()) {
            true => Ok(true),
            false => Err(ending::no_outputs()),
        }
    }

    /// Starts the container, and copies its output into the log until it stops.
    fn watch(&self, name: &str, run: &Run, ctx: &TaskContext) -> Result<ContainerState> {
        let cancel = &ctx.cancel;
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let mut attached =
            self.call("attach to the container", self.docker.attach_container(name, Some(options)), cancel)?;
        self.call("start the container", self.docker.start_container(name, None), cancel).map_err(
            |error| match error.message.contains("\"/bin/sh\"") {
                true => error.help("a toolchain's image needs a shell at /bin/sh"),
                false => error,
            },
        )?;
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
        match wait(async { tokio::time::timeout(limit, work).await }, cancel)? {
            Err(_) => Err(process::timed_out(limit)),
            Ok(Ok(state)) if state.running == Some(true) => {
                Err(self.lost("it closed the connection to a running container"))
            }
            Ok(Err(cause)) if is_missing(&cause) => Err(self.lost("something else removed the container")),
            Ok(state) => state.map_err(|cause| self.explain("follow the container", cause)),
        }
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
        self.call(
            "save the container as an image",
            self.docker.commit_container(options, ContainerConfig::default()),
            cancel,
        )
        .map(drop)
    }

    /// Kills and removes a container, with the volumes that its image asked for.
    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match self.patiently(self.docker.remove_container(name, Some(options)))? {
            Err(cause) if !is_missing(&cause) => Err(self.explain("remove the container", cause)),
            _ => Ok(()),
        }
    }

    fn patiently<T>(&self, request: impl Future<Output = T>) -> Result<T> {
        let answer = wait(async { tokio::time::timeout(PATIENCE, request).await }, &Cancel::default())?;
        answer.map_err(|_| self.lost("it does not answer"))
    }
}
