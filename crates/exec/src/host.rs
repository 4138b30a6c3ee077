//! Runs a script on this machine. It works on copies of its inputs, since permissions do not stop root.

use super::namespace::Namespaces;
use super::{Executor, Job};
use boardrig_core::{Context, Error, Result, TaskContext, process};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Linux takes at most 128 KiB in one argument.
const MAX_ARGUMENT: usize = 100_000;

/// Runs scripts as children of this process.
#[derive(Debug, Default)]
pub struct HostExecutor {
    /// Folders to put in front of `PATH`.
    pub path: Vec<PathBuf>,
    /// The toolchain's variables; a step's own `env` wins.
    pub env: BTreeMap<String, String>,
    /// On the toolchain's environments, which `gc` leaves alone while these are held.
    pub locks: Vec<std::fs::File>,
}

impl HostExecutor {
    /// The folders of a script's `PATH`.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        self.path.iter().cloned().chain(std::env::split_paths(&inherited)).collect()
    }
}

impl Executor for HostExecutor {
    fn is_host(&self) -> bool {
        true
    }

    fn run(&self, job: &Job, ctx: &TaskContext) -> Result<()> {
        let root = job.dir.to_str().ok_or_else(|| Error::failed("the project's path is not UTF-8"))?;
        let rendered = job.render_guarded(root)?;
        job.stage(&rendered, &ctx.cancel)?;
        let path = std::env::join_paths(self.search_path());
        let shell = job.script.shell.command();
        // With a bare name and a changed PATH, the standard library would fork this whole process to look for it.
        let mut command = Command::new(shell_path(shell[0])?);
        command.args(&shell[1..]).current_dir(job.dir.join("work")).env_clear().envs(boardrig_recipe::no_telemetry());
        command.env("PATH", path.context(|| "cannot set PATH")?).env("HOME", job.dir.join("home"));
        command.envs(&self.env).envs(&rendered.env).envs(&job.secrets);
        if rendered.script.len() <= MAX_ARGUMENT {
            command.args(["-c", "--", &rendered.script]);
        } else {
            let file = job.dir.join("script");
            std::fs::write(&file, &rendered.script).context(|| "cannot write the script")?;
            command.arg(file);
        }
        isolate(job, &mut command)?;
        match process::run_script(command, job.timeout, &job.out_dir(), ctx)? {
            status if status.success() => Ok(()),
            status => Err(Error::failed(format!("the script {}", process::describe(status)))),
        }
    }
}

/// Keeps the script from writing through the links among its inputs, and gives a rebuild its host name.
fn isolate(job: &Job, command: &mut Command) -> Result<()> {
    let exposed = exposed_by_links(job);
    if exposed.is_empty() && job.variation.is_none() {
        return Ok(());
    }
    let hostname = job.variation.map(|variation| variation.hostname);
    let is_isolated = Namespaces { hostname, read_only: exposed.keys().cloned().collect() }.try_apply(command);
    match exposed.first_key_value() {
        Some((target, link)) if !is_isolated => Err(Error::failed(format!(
            "input {link} is a link to {}, which the script could overwrite, and this machine allows no mount namespace",
            target.display()
        ))
        .help("pass the folder as a tar archive, or run the step in a container")),
        _ => Ok(()),
    }
}

/// The writable files and folders outside the job that links among the staged inputs lead to, each with such a link.
fn exposed_by_links(job: &Job) -> BTreeMap<PathBuf, String> {
    let mut exposed = BTreeMap::new();
    for (name, files) in job.inputs {
        for (path, _) in files.outward_links() {
            let link = format!("{name}/{path}");
            let Ok(target) = job.dir.join("in").join(&link).canonicalize() else { continue };
            let Ok(dir) = job.dir.canonicalize() else { continue };
            // Any script needs these, and they hold nothing of the user's.
            let is_common = boardrig_store::is_virtual(&target)
                || [Path::new("/tmp"), Path::new("/var/tmp")].contains(&target.as_path());
            let is_the_jobs = target.starts_with(&dir) || dir.starts_with(&target);
            if !is_common && !is_the_jobs && rustix::fs::access(&target, rustix::fs::Access::WRITE_OK).is_ok() {
                exposed.insert(target, link);
            }
        }
    }
    exposed
}

fn shell_path(name: &str) -> Result<PathBuf> {
    match name {
        "sh" => Ok("/bin/sh".into()),
        _ => boardrig_core::fs::find_program(name).ok_or_else(|| Error::failed(format!("{name} is not installed"))),
    }
}
