//! Turns the way that a container ended into success, or an error with a likely cure.
//!
//! The container's exit status alone proves nothing, since an entrypoint can hide the script's. So the launch script
//! leaves a `Report`, and the two are judged together, on an engine and on a cluster alike.

use super::Run;
use boardrig_core::{Error, Result, TaskContext, process};

/// The status of a process that SIGKILL ended.
pub const KILLED: i64 = 128 + 9;

/// What `launch` left in its status file.
pub struct Report {
    started: bool,
    pub status: Option<i64>,
    pub ran_out_of_memory: bool,
    /// A process that was still at work after the script.
    leftover: Option<String>,
}

impl Report {
    /// `file` is the status file's text, if there is one: the status, the number of kills for memory, and a leftover.
    pub fn parse(file: Option<&str>) -> Report {
        let mut words = file.unwrap_or_default().split_whitespace();
        let status = words.next().and_then(|word| word.parse().ok());
        let ran_out_of_memory = words.next().and_then(|word| word.parse().ok()) > Some(0i64);
        Report { started: file.is_some(), status, ran_out_of_memory, leftover: words.next().map(str::to_owned) }
    }

    /// Succeeds only if the script ran to its end with status 0. `exit` is the container's status.
    pub fn judge(&self, exit: i64) -> Result<()> {
        if let Some(name) = &self.leftover {
            return Err(process::left_running(name));
        }
        Err(match (self.status, exit) {
            (Some(0), 0) => return Ok(()),
            (Some(KILLED), _) | (None, KILLED) => Error::failed("the script was killed by SIGKILL (status 137)").help(
                "boardrig did not do it, and nothing points to memory: look for `docker kill`, or at the script itself",
            ),
            (Some(0), _) => Error::failed(format!("the entrypoint exited with status {exit} after the script")),
            (Some(status), _) => Error::failed(format!("the script exited with status {status}")),
            (None, _) if self.started => {
                Error::failed(format!("the container stopped with status {exit} before the script ended"))
            }
            (None, _) => Error::failed(format!("the container exited with status {exit} without running the script"))
                .help("an `entrypoint` must run its arguments, and the image must be for the engine's processor"),
        })
    }
}

/// The error for a script that the kernel killed for memory, under this limit if it had one.
pub fn out_of_memory(limit: Option<u64>) -> Error {
    let Some(limit) = limit.map(bytesize::ByteSize) else {
        let error = Error::failed("out of memory: the engine's machine ran out, and the step has no memory limit");
        return error.help("state its need as `resources.memory`, so that less runs beside it");
    };
    let error = Error::failed(format!("out of memory: the script passed its memory limit of {limit}"));
    error.help("raise the step's `resources.memory`")
}

/// The error for a script after which `out` is no longer a folder.
pub fn no_outputs() -> Error {
    Error::failed("the script removed or replaced its output folder")
}

/// Adds the likely cure, going by what the script printed.
pub fn hint(error: Error, run: &Run, selinux: bool, ctx: &TaskContext) -> Error {
    let tail = ctx.log.tail(20).join("\n");
    if error.help.is_some() || run.install.is_some() {
        error
    } else if tail.contains("No space left on device") {
        error.help("a disk is full, the project's or the engine's: see `boardrig gc` and `docker system df`")
    } else if tail.contains("Permission denied") && selinux {
        error.help("the engine enforces SELinux, which may be what denied access: see `ausearch -m avc -ts recent`")
    } else if tail.contains("Permission denied") && run.settings.user.is_none() {
        error.help("scripts run as the caller; for an image that needs another user, set the container's `user`")
    } else if tail.contains("Read-only file system") {
        error.help("inputs are read-only: copy one into the working folder to change it")
    } else if tail.contains(": not found") || tail.contains("command not found") {
        error.help("if the image sets PATH in a profile or an entrypoint, set `login: true` or `entrypoint: image`")
    } else if run.network == "none" && ["unreachable", "resol", "bad address"].iter().any(|sign| tail.contains(sign)) {
        error.help("a container has no network: make the download a source, or set the step's `network: true`")
    } else {
        error
    }
}
