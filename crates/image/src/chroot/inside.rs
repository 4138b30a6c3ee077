//! The helper's own life: it enters its namespaces, takes the files, runs scripts, and cleans up.
//!
//! Its first process only waits and then removes the working folder. The second is process 1 of the namespace and does
//! the work, so nothing that a script starts can outlive it.

use super::files::Folder;
use super::namespace::{self, GIVEN_FILES, VIEW};
use super::protocol::{self, Reply, Request, Setup};
use super::{SHELL, files};
use boardrig_core::{Context, Error, Result, fs, process};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, wait};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// The only argument with which boardrig is the helper.
pub const ARGUMENT: &str = "--serve-root-commands";

/// Is the helper until its input closes, and returns its exit code. No other thread may be running.
pub fn serve() -> u8 {
    match enter_and_serve() {
        Ok(has_succeeded) => (!has_succeeded).into(),
        Err(error) => namespace::exit_code(Err(error)),
    }
}

/// A child that fails has said why itself.
fn enter_and_serve() -> Result<bool> {
    let mut requests = BufReader::with_capacity(256 << 10, io::stdin().lock());
    let setup: Setup = protocol::receive(&mut requests)?.ok_or_else(protocol::unexpected)?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    if !namespace::enter(&setup.hostname)? {
        return Ok(false);
    }
    let made = std::fs::DirBuilder::new().mode(0o700).create(&setup.folder);
    made.context(|| format!("cannot create {}", setup.folder.display()))?;
    fs::set_mode(&setup.folder, 0o700)?;
    let worker = namespace::fork(|| work(&setup, &mut requests))?;
    let has_succeeded = namespace::succeeded(worker);
    std::fs::remove_dir_all(&setup.folder).context(|| format!("cannot remove {}", setup.folder.display()))?;
    Ok(has_succeeded)
}

fn work(setup: &Setup, requests: &mut impl BufRead) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).context(|| "cannot follow the parent process")?;
    namespace::prepare(setup)?;
    let stdout = io::stdout().as_fd().try_clone_to_owned().context(|| "cannot use standard output")?;
    let mut replies = BufWriter::with_capacity(256 << 10, File::from(stdout));
    protocol::send(&mut replies, &Reply::Ready)?;
    replies.flush().map_err(|_| protocol::unexpected())?;

    let mut folders = Vec::new();
    for number in 0..=setup.partitions.len() {
        let Some(folder) = Folder::receive(number, requests)? else { return Ok(()) };
        folders.push(folder);
    }
    namespace::assemble(setup)?;
    while let Some(request) = protocol::receive(requests)? {
        match request {
            Request::Give { name, size } => files::receive_file(&Path::new(GIVEN_FILES).join(name), size, requests)?,
            Request::Run { script, env } => {
                let started = files::next_tick()?;
                let Some(status) = run(&script, &env)? else { return Ok(()) };
                let failure = if status.success() { None } else { Some(process::describe(status)) };
                protocol::send(&mut replies, &Reply::Ran { failure })?;
                if status.success() {
                    folders.iter_mut().try_for_each(|folder| folder.report(started, &mut replies))?;
                }
                replies.flush().map_err(|_| protocol::unexpected())?;
            }
            Request::Name(_) | Request::End => return Err(protocol::unexpected()),
        }
    }
    Ok(())
}

/// Runs a script in the root, and then ends all that it left running. Nothing, if boardrig has gone meanwhile.
fn run(script: &str, env: &BTreeMap<String, String>) -> Result<Option<ExitStatus>> {
    // As an argument, a long list of packages could be too long.
    fs::write_atomic(&Path::new(GIVEN_FILES).join("run"), script)?;
    // A pipe of its own, which the script may open again as /dev/stderr whichever user it has become.
    let (output, output_end) = io::pipe().context(|| "cannot make a pipe")?;
    rustix::fs::fchmod(&output_end, rustix::fs::Mode::from_raw_mode(0o666)).context(|| "cannot make a pipe")?;
    let mut command = Command::new(SHELL);
    command.args(["-e", &format!("{}/run", super::GIVEN)]).env_clear().envs(env).stdin(Stdio::null());
    command.stdout(output_end.try_clone().context(|| "cannot make a pipe")?).stderr(output_end);
    // SAFETY: these are plain system calls, in a process with one thread.
    unsafe { command.pre_exec(|| std::os::unix::fs::chroot(VIEW).and_then(|()| std::env::set_current_dir("/"))) };
    let shell = Pid::from_child(&command.spawn().map_err(cannot_start)?);
    drop(command);

    let status = relay_until_ended(shell, &output)?;
    // SAFETY: `kill` takes no pointer. From process 1, -1 is every other process of the namespace.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    while wait(WaitOptions::empty()).is_ok() {}
    io::copy(&mut &output, &mut io::stderr()).context(|| "cannot pass on the output")?;
    Ok(status)
}

/// Passes the output on, and collects orphans as an init does.
fn relay_until_ended(shell: Pid, output: &io::PipeReader) -> Result<Option<ExitStatus>> {
    let stdin = io::stdin();
    let mut buffer = [0; 16 << 10];
    loop {
        let mut watched = [PollFd::new(&stdin, PollFlags::IN), PollFd::new(output, PollFlags::IN)];
        let _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 }));
        if !watched[0].revents().is_empty() {
            return Ok(None);
        }
        if !watched[1].revents().is_empty() {
            match rustix::io::read(output, &mut buffer).unwrap_or(0) {
                0 => std::thread::sleep(std::time::Duration::from_millis(5)),
                count => io::stderr().write_all(&buffer[..count]).context(|| "cannot pass on the output")?,
            }
        }
        while let Ok(Some((ended, status))) = wait(WaitOptions::NOHANG) {
            if ended == shell {
                return Ok(Some(ExitStatus::from_raw(status.as_raw())));
            }
        }
    }
}

fn cannot_start(cause: io::Error) -> Error {
    let why = match cause.raw_os_error() {
        Some(libc::ENOEXEC) => "before Linux 6.7, the machine itself must have qemu-user-static's binfmt handlers",
        Some(libc::ENOENT) => "the root lacks its dynamic loader",
        _ => return Error::of(&cause).during(format!("cannot start {SHELL} in the root")),
    };
    Error::failed(format!("cannot start {SHELL} in the root: {why}"))
}
