//! Child processes that cannot outlive their task.
//!
//! Each child leads a process group of its own, so the terminal's Ctrl-C reaches boardrig alone, and a tool that
//! swallows the signal and exits 0 cannot pass for finished. What leaves its group, as a daemon does, is found
//! through `/proc`.

use super::{Cancel, Cause, Context, Error, Log, Result, TaskContext, locked, text};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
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
    let signal = status.signal().and_then(signal_hook::low_level::signal_name).unwrap_or("a signal");
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was killed by {signal}"),
    }
}

/// The error for work that outlasted its `timeout`.
pub fn timed_out(limit: Duration) -> Error {
    Error::failed(format!("timed out after {}", text::duration(limit)))
        .because(Cause::Timeout)
        .help("raise `timeout` if the work needs longer")
}

/// The error for a script that left this process running.
pub fn left_running(name: &str) -> Error {
    Error::failed(format!("the script ended while a background process ({name}) was still running"))
        .help("`wait` for it, or `kill` it, before the script ends")
}

fn supervise(
    mut command: Command,
    timeout: Option<Duration>,
    ctx: &TaskContext,
    captured: Option<&mut Vec<u8>>,
    outputs: Option<&Path>,
) -> Result<ExitStatus> {
    ctx.cancel.check()?;
    let program = command.get_program().to_string_lossy().into_owned();
    let (mut child, pipes) = spawn(&mut command, captured).context(|| format!("cannot run {program}"))?;
    drop(command);
    let pid = Pid::from_child(&child);
    let mut output = Output { pipes, ended: pidfd_open(pid, PidfdFlags::empty()).ok(), log: &ctx.log };
    let start = Instant::now();
    let mut outcome = loop {
        output.read(Cancel::POLL);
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
    if let Some(outputs) = outputs
        && outcome.as_ref().is_ok_and(ExitStatus::success)
    {
        let exited = Instant::now();
        while let Some(name) = leftover(pid, outputs) {
            if exited.elapsed() > GRACE || ctx.cancel.is_cancelled() {
                outcome = Err(left_running(&name));
                break;
            }
            if !output.read(Duration::ZERO) {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
    let _ = kill_process_group(pid, Signal::KILL);
    // A pipe holds at most 1 MiB; more than that comes from a daemon, which is not waited for.
    for _ in 0..256 {
        if output.pipes.is_empty() || !output.read(Duration::ZERO) {
            break;
        }
    }
    ctx.cancel.check()?;
    outcome
}

/// What a child prints, on its way to the log.
struct Output<'a> {
    pipes: Vec<Pipe<'a>>,
    /// Readable once the child has ended. Kernels before 5.3 lack it, and notice at the next poll.
    ended: Option<OwnedFd>,
    log: &'a Log,
}

struct Pipe<'a> {
    reader: PipeReader,
    /// Where its bytes go in place of the log.
    captured: Option<&'a mut Vec<u8>>,
}

impl Output<'_> {
    /// Waits for output or the child's end, reads what is there, and says whether any pipe was ready.
    fn read(&mut self, timeout: Duration) -> bool {
        let mut fds: Vec<PollFd> = self.pipes.iter().map(|pipe| PollFd::new(&pipe.reader, PollFlags::IN)).collect();
        fds.extend(self.ended.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
        let ready: Vec<bool> = fds.iter().take(self.pipes.len()).map(|fd| !fd.revents().is_empty()).collect();
        let mut flags = ready.iter();
        self.pipes.retain_mut(|pipe| {
            if flags.next() != Some(&true) {
                return true;
            }
            let mut buffer = [0; 16 << 10];
            let read = pipe.reader.read(&mut buffer).unwrap_or(0);
            match &mut pipe.captured {
                Some(captured) => captured.extend_from_slice(&buffer[..read]),
                None => self.log.write(&buffer[..read]),
            }
            read > 0
        });
        ready.contains(&true)
    }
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

/// Starts the command in a process group of its own. Its stdout shares stderr's pipe, unless it is captured.
fn spawn<'a>(command: &mut Command, captured: Option<&'a mut Vec<u8>>) -> io::Result<(Child, Vec<Pipe<'a>>)> {
    let (errors, errors_end) = io::pipe()?;
    let mut pipes = vec![Pipe { reader: errors, captured: None }];
    if captured.is_some() {
        let (reader, output_end) = io::pipe()?;
        pipes.push(Pipe { reader, captured });
        command.stdout(output_end);
    } else {
        command.stdout(errors_end.try_clone()?);
    }
    Ok((command.stderr(errors_end).stdin(Stdio::null()).process_group(0).spawn()?, pipes))
}

/// Kills a process and all that descend from it. Each is stopped first, so that none forks out of reach.
pub fn kill_tree(root: Pid) {
    let _ = kill_process(root, Signal::STOP);
    kill_children(root);
    let _ = kill_process(root, Signal::KILL);
}

/// Makes orphaned descendants children of this process, where `kill_orphans` finds them.
pub fn adopt_orphans() {
    change_adoption(|adoption| adoption.is_wanted = true);
}

/// Runs work that may start a daemon for other programs to use, which `kill_orphans` must not find. It should be short,
/// since no other orphan is adopted meanwhile either.
pub fn without_adopting<T>(work: impl FnOnce() -> T) -> T {
    change_adoption(|adoption| adoption.pauses += 1);
    let result = work();
    change_adoption(|adoption| adoption.pauses -= 1);
    result
}

/// Whether this process adopts orphans.
struct Adoption {
    is_wanted: bool,
    /// How many calls of `without_adopting` are under way.
    pauses: usize,
}

fn change_adoption(change: impl FnOnce(&mut Adoption)) {
    static ADOPTION: Mutex<Adoption> = Mutex::new(Adoption { is_wanted: false, pauses: 0 });
    let mut adoption = locked(&ADOPTION);
    change(&mut adoption);
    let adopter = if adoption.is_wanted && adoption.pauses == 0 { Some(rustix::process::getpid()) } else { None };
    let _ = rustix::process::set_child_subreaper(adopter);
}

/// False only if no process has outlived its parent since `adopt_orphans`. The kernel gives those to the main thread.
pub fn may_have_orphans() -> bool {
    !std::fs::read(format!("/proc/self/task/{}/children", std::process::id())).is_ok_and(|children| children.is_empty())
}

/// Kills every remaining descendant of this process.
pub fn kill_orphans() {
    kill_children(rustix::process::getpid());
}

/// A field of `/proc/PID/stat`, counted from the state, which follows the program's name.
pub fn stat_field(pid: impl std::fmt::Display, field: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(field).map(str::to_owned)
}

fn kill_children(parent: Pid) {
    let parent = Some(parent.as_raw_pid().to_string());
    let children: Vec<Pid> = all_pids().filter(|pid| stat_field(pid, 1) == parent).filter_map(Pid::from_raw).collect();
    for child in children {
        kill_tree(child);
    }
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
