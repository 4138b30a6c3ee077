//! Child processes that cannot outlive their task.
//!
//! Each child leads a process group of its own, so the terminal's Ctrl-C reaches boardrig alone, and a tool that
//! swallows the signal and exits 0 cannot pass for finished. What leaves its group, as a daemon does, is found
//! through `/proc`.

use super::{Cancel, Cause, Context, Error, Result, TaskContext, text};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// How long what a script leaves running gets to end by itself, as it may be doing after a `kill`.
const GRACE: Duration = Duration::from_secs(2);

/// Runs a command with its stdout and stderr in the task's log.
pub fn run(command: Command, timeout: Option<Duration>, ctx: &TaskContext) -> Result<ExitStatus> {
    supervise(command, timeout, ctx, None, None)
}

/// The same for a user's script. It is an error if it succeeds and leaves something at work, whose part of the
/// `outputs` would be cut short.
pub fn run_script(
    command: Command,
    timeout: Option<Duration>,
    outputs: &Path,
    ctx: &TaskContext,
) -> Result<ExitStatus> {
    supervise(command, timeout, ctx, None, Some(outputs))
}

/// Runs a helper program that must succeed, with all its output in the log. A failure quotes the log's last line.
pub fn require(command: Command, timeout: Option<Duration>, ctx: &TaskContext) -> Result<()> {
    succeed(command, timeout, ctx, None)
}

/// The same, but its stdout is returned.
pub fn capture(command: Command, timeout: Option<Duration>, ctx: &TaskContext) -> Result<String> {
    let mut stdout = Vec::new();
    succeed(command, timeout, ctx, Some(&mut stdout))?;
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

fn succeed(command: Command, timeout: Option<Duration>, ctx: &TaskContext, stdout: Option<&mut Vec<u8>>) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status = supervise(command, timeout, ctx, stdout, None)?;
    if !status.success() {
        let last = ctx.log.tail(1).pop().map(|line| format!(": {line}")).unwrap_or_default();
        return Err(Error::failed(format!("{program} {}{last}", describe(status))));
    }
    Ok(())
}

/// How a process ended, as the rest of a sentence.
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => {
            format!("was killed by {}", signal.and_then(signal_hook::low_level::signal_name).unwrap_or("a signal"))
        }
    }
}

pub fn timed_out(limit: Duration) -> Error {
    Error::failed(format!("timed out after {}", text::duration(limit)))
        .because(Cause::Timeout)
        .help("raise `timeout` if the work needs longer")
}

pub fn left_running(name: &str) -> Error {
    Error::failed(format!("the script ended while a background process ({name}) was still running"))
        .help("`wait` for it, or `kill` it, before the script ends")
}

fn supervise(
    mut command: Command,
    timeout: Option<Duration>,
    ctx: &TaskContext,
    mut captured: Option<&mut Vec<u8>>,
    outputs: Option<&Path>,
) -> Result<ExitStatus> {
    ctx.cancel.check()?;
    let program = command.get_program().to_string_lossy().into_owned();
    let (mut child, mut pipes) = spawn(&mut command, captured.is_some()).context(|| format!("cannot run {program}"))?;
    drop(command);
    let pid = Pid::from_child(&child);
    // Readable once the child has ended. Kernels before 5.3 lack it, and notice at the next poll.
    let ended = pidfd_open(pid, PidfdFlags::empty()).ok();
    let start = Instant::now();
    let mut buffer = [0; 16 << 10];
    let mut pump = |pipes: &mut Vec<(PipeReader, bool)>, wait: Duration| {
        let mut fds: Vec<PollFd> = pipes.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::IN)).collect();
        fds.extend(ended.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        let _ = poll(&mut fds, Timespec::try_from(wait).ok().as_ref());
        let ready: Vec<bool> = fds.iter().take(pipes.len()).map(|fd| !fd.revents().is_empty()).collect();
        let mut flags = ready.iter();
        pipes.retain_mut(|(pipe, is_stdout)| {
            if flags.next() != Some(&true) {
                return true;
            }
            let read = pipe.read(&mut buffer).unwrap_or(0);
            match &mut captured {
                Some(captured) if *is_stdout => captured.extend_from_slice(&buffer[..read]),
                _ => ctx.log.write(&buffer[..read]),
            }
            read > 0
        });
        ready.contains(&true)
    };
    let mut outcome = loop {
        pump(&mut pipes, Cancel::POLL);
        if let Some(status) = child.try_wait().transpose() {
            break status.context(|| format!("cannot wait for {program}"));
        }
        let late = timeout.filter(|limit| start.elapsed() > *limit).map(timed_out);
        if let Some(error) = ctx.cancel.check().err().or(late) {
            kill_tree(pid);
            let _ = child.wait();
            break Err(error);
        }
    };
    if let Some(outputs) = outputs.filter(|_| outcome.as_ref().is_ok_and(ExitStatus::success)) {
        let exited = Instant::now();
        while let Some(name) = leftover(pid, outputs) {
            if exited.elapsed() > GRACE || ctx.cancel.is_cancelled() {
                outcome = Err(left_running(&name));
                break;
            }
            if !pump(&mut pipes, Duration::ZERO) {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
    let _ = kill_process_group(pid, Signal::KILL);
    // A pipe holds at most 1 MiB; more than that comes from a daemon, which is not waited for.
    for _ in 0..256 {
        if pipes.is_empty() || !pump(&mut pipes, Duration::ZERO) {
            break;
        }
    }
    ctx.cancel.check()?;
    outcome
}

/// The name of a live process in this group, or of a daemon that works on the outputs. A bare `sleep` does not
/// count: it is what a stopped loop or timer leaves, and it writes nothing.
fn leftover(group: Pid, outputs: &Path) -> Option<String> {
    if !may_have_orphans() {
        return None;
    }
    let group = group.as_raw_pid().to_string();
    let this_process = std::process::id().to_string();
    for pid in all_pids() {
        let Ok(stat) = std::fs::read_to_string(format!("/proc/{pid}/stat")) else { continue };
        let Some((name, fields)) = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')) else { continue };
        let [state, parent, its_group] = fields.split_whitespace().take(3).collect::<Vec<_>>()[..] else { continue };
        if state != "Z" && name != "sleep" && (its_group == group || parent == this_process && works_on(pid, outputs)) {
            return Some(name.to_owned());
        }
    }
    None
}

/// Whether a process names the folder in its command line, or has a file in it open.
fn works_on(pid: i32, folder: &Path) -> bool {
    let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    if memchr::memmem::find(&command_line, folder.as_os_str().as_encoded_bytes()).is_some() {
        return true;
    }
    let mut descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| descriptor.path().read_link().is_ok_and(|file| file.starts_with(folder)))
}

/// Starts the command, and returns its pipes, each with whether it carries stdout alone.
fn spawn(command: &mut Command, separate: bool) -> io::Result<(Child, Vec<(PipeReader, bool)>)> {
    let (errors, errors_end) = io::pipe()?;
    let mut pipes = vec![(errors, false)];
    if separate {
        let (output, output_end) = io::pipe()?;
        pipes.push((output, true));
        command.stdout(output_end);
    } else {
        command.stdout(errors_end.try_clone()?);
    }
    Ok((command.stderr(errors_end).stdin(Stdio::null()).process_group(0).spawn()?, pipes))
}

/// Kills a process and all that descend from it. Each is stopped first, so that none forks out of reach.
pub fn kill_tree(root: Pid) {
    let _ = kill_process(root, Signal::STOP);
    children(root).into_iter().for_each(kill_tree);
    let _ = kill_process(root, Signal::KILL);
}

/// Makes orphaned descendants children of this process, where `kill_orphans` finds them.
pub fn adopt_orphans() {
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// False only if no process has outlived its parent since `adopt_orphans`. The kernel gives those to the main thread.
pub fn may_have_orphans() -> bool {
    !std::fs::read(format!("/proc/self/task/{}/children", std::process::id())).is_ok_and(|children| children.is_empty())
}

/// Kills every remaining descendant of this process.
pub fn kill_orphans() {
    children(rustix::process::getpid()).into_iter().for_each(kill_tree);
}

/// A field of `/proc/PID/stat`, counted from the state, which follows the program's name.
pub fn stat_field(pid: impl std::fmt::Display, field: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(field).map(str::to_owned)
}

fn children(parent: Pid) -> Vec<Pid> {
    let parent_of = |pid: i32| stat_field(pid, 1)?.parse::<i32>().ok();
    all_pids().filter(|pid| parent_of(*pid) == Some(parent.as_raw_pid())).filter_map(Pid::from_raw).collect()
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
