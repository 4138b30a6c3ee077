//! What a container's end means.

use super::Run;
use boardrig_core::{Error, Result, TaskContext, process};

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
    pub fn parse(file: Option<&str>) -> Report {
        let mut numbers = file.unwrap_or_default().split_whitespace().map(|word| word.parse::<i64>().ok());
        let (status, kills) = (numbers.next().flatten(), numbers.next().flatten());
        let leftover = file.unwrap_or_default().split_whitespace().nth(2).map(str::to_owned);
        Report { started: file.is_some(), status, ran_out_of_memory: kills > Some(0), leftover }
    }

    /// `exit` is the container's status.
    pub fn judge(&self, exit: i64) -> Result<()> {
        if let Some(name) = &self.leftover {
            return Err(process::left_running(name));
        }
        match (self.status, exit) {
        (Some(0), 0) => Ok(()),
        (Some(KILLED), _) | (None, KILLED) => Err(Error::failed("the script was killed by SIGKILL (status 137)").help(
            "boardrig did not do it, and nothing points to memory: look for `docker kill`, or at the script itself",
        )),
        (Some(0), _) => Err(Error::failed(format!("the entrypoint exited with status {exit} after the script"))),
        (Some(status), _) => Err(Error::failed(format!("the script exited with status {status}"))),
        (None, _) if self.started => {
            Err(Error::failed(format!("the container stopped with status {exit} before the script ended")))
        }
        (None, _) => Err(Error::failed(format!("the container exited with status {exit} without running the script"))
            .help("an `entrypoint` must run its arguments, and the image must be for the engine's processor")),
    }
    }
}

pub fn out_of_memory(limit: Option<u64>) -> Error {
    match limit {
        Some(limit) => {
            Error::failed(format!("out of memory: the script passed its memory limit of {}", bytesize::ByteSize(limit)))
                .help("raise the step's `resources.memory`")
        }
        None => Error::failed("out of memory: the engine's machine ran out, and the step has no memory limit")
            .help("state its need as `resources.memory`, so that less runs beside it"),
    }
}

pub fn no_outputs() -> Error {
    Error::failed("the script removed or replaced its output folder")
}

/// Adds the likely cure, going by what the script printed.
pub fn hint(error: Error, run: &Run, selinux: bool, ctx: &TaskContext) -> Error {
    let printed = |sign: &str| ctx.log.tail(20).iter().any(|line| line.contains(sign));
    if error.help.is_some() || run.install.is_some() {
        error
    } else if printed("No space left on device") {
        error.help("a disk is full, the project's or the engine's: see `boardrig gc` and `docker system df`")
    } else if printed("Permission denied") && selinux {
        error.help("the engine enforces SELinux, which may be what denied access: see `ausearch -m avc -ts recent`")
    } else if printed("Permission denied") && run.settings.user.is_none() {
        error.help("scripts run as the caller; for an image that needs another user, set the container's `user`")
    } else if printed("Read-only file system") {
        error.help("inputs are read-only: copy one into the working folder to change it")
    } else if printed(": not found") || printed("command not found") {
        error.help("if the image sets PATH in a profile or an entrypoint, set `login: true` or `entrypoint: image`")
    } else if run.network == "none" && ["unreachable", "resol", "bad address"].into_iter().any(printed) {
        error.help("a container has no network: make the download a source, or set the step's `network: true`")
    } else {
        error
    }
}
