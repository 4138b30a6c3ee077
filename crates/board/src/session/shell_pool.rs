//! The shells of one connection: lends one out for each command, and kills what a command leaves running.
//!
//! Every process on the board carries its shell's tag in `BOARDRIG_JOB`, by which `sh/stop.sh` finds it. A board on which
//! no shell starts, or a process cannot be killed, is unfit to measure on. It is then lost, and stays so.

use super::command::{Command, INTERNAL_TIMEOUT, Streams};
use super::remote_shell::{Ended, KeepWaiting, Login, Privilege, RemoteShell};
use crate::Access;
use crate::transport::{Connection, channel::last_line};
use boardrig_core::{Class, Error, Result, TaskContext, locked, process, text};
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// Shell functions that find and kill processes by their tag.
pub const STOP_SCRIPT: &str = include_str!("sh/stop.sh");
/// Why a board that still answers refuses our commands.
pub const LEASE_ENDED: &str = "its lease ended, because this run was paused or somebody released the board";
/// OpenSSH allows ten channels on a connection.
const MAX_PARKED: usize = 4;

/// Shared by a session and the thread that keeps its lease.
pub struct ShellPool {
    pub board: String,
    /// Starts the `BOARDRIG_JOB` of every process of this session.
    pub token: String,
    pub login: Login,
    /// Once there is a lease, a file on the board that exists only while the lease does. No command starts without it.
    pub fence: OnceLock<String>,
    privilege: Privilege,
    started: AtomicU32,
    idle: Mutex<Vec<RemoteShell>>,
    /// Shells that daemons may still write to, the newest first.
    parked: Mutex<Vec<RemoteShell>>,
    loss: OnceLock<Error>,
    /// After the shells, which have to end first.
    pub connection: Box<dyn Connection>,
}

impl ShellPool {
    /// Connects, and starts the first shell.
    pub fn open(access: &Access, ctx: &TaskContext) -> Result<ShellPool> {
        let connection = access.transport.connect(access, ctx)?;
        let privilege = if connection.is_root() { Privilege::User } else { Privilege::of(&access.board, ctx)? };
        let token = format!("{:016x}", fastrand::u64(..));
        let first = RemoteShell::start(connection.as_ref(), &privilege, format!("{token}-w0-"), ctx)?;
        Ok(ShellPool {
            board: access.name.clone(),
            token,
            login: first.login.clone(),
            fence: OnceLock::new(),
            privilege,
            started: AtomicU32::new(1),
            idle: Mutex::new(vec![first]),
            parked: Mutex::default(),
            loss: OnceLock::new(),
            connection,
        })
    }

    /// Gives the board up. The first cause stands, unless the transport knows a better one.
    pub fn lose(&self, cause: &str) -> Error {
        let error = self.loss.get_or_init(|| {
            let cause = self.connection.diagnose().map_or(cause.to_owned(), |found| found.message);
            Error::lab(format!("board {} was lost: {cause}", self.board))
        });
        self.connection.close();
        error.clone()
    }

    /// Why the board was given up, or its connection failed.
    pub fn lost(&self) -> Option<Error> {
        self.loss.get().cloned().or_else(|| Some(self.lose(&self.connection.failure()?.message)))
    }

    fn check(&self, ctx: &TaskContext) -> Result<()> {
        ctx.cancel.check()?;
        self.lost().map_or(Ok(()), Err)
    }

    /// An idle shell, or else a new one.
    pub fn take(&self, ctx: &TaskContext) -> Result<RemoteShell> {
        self.check(ctx)?;
        let idle = locked(&self.idle).pop();
        idle.map_or_else(|| self.start('w', ctx), Ok)
    }

    /// Starts a shell with `kind` in its tag. The end of a lease kills those of kind `w`.
    pub fn start(&self, kind: char, ctx: &TaskContext) -> Result<RemoteShell> {
        let tag = format!("{}-{kind}{}-", self.token, self.started.fetch_add(1, Ordering::Relaxed));
        let started = RemoteShell::start(self.connection.as_ref(), &self.privilege, tag, ctx);
        started.map_err(|error| if error.class == Class::Cancelled { error } else { self.lose(&error.message) })
    }

    /// Runs a command and returns its status. Afterwards the shell is idle again, parked or killed.
    pub fn run(&self, mut shell: RemoteShell, command: &Command, mut io: Streams, ctx: &TaskContext) -> Result<u8> {
        let has_input = io.stdin.is_some();
        let start = Instant::now();
        let keep_waiting = || {
            self.check(ctx)?;
            if start.elapsed() > command.timeout { Err(process::timed_out(command.timeout)) } else { Ok(()) }
        };
        let mut ran = shell.run(command, self.fence.get(), &mut io, &keep_waiting);
        let leftovers = ran.as_ref().ok().and_then(|ended| ended.leftovers);
        if let Ok(Ended { status: 0, .. }) = ran
            && command.must_finish
            && (leftovers.is_some() || command.outputs.is_some())
        {
            // In the same shell, so that what they still print is part of the output.
            ran = await_leftovers(&mut shell, leftovers, command.outputs.as_deref(), io.stdout, &keep_waiting).and(ran);
        }
        let ended = match ran {
            Ok(ended) => ended,
            Err(error) if command.ends_with_lease && error.class == Class::Cancelled => return Err(error),
            Err(error) => {
                let killed = self.kill(shell, leftovers, ctx);
                ctx.cancel.check()?;
                return killed.and(Err(error));
            }
        };
        if command.daemons {
            let mut parked = locked(&self.parked);
            parked.insert(0, shell);
            parked.truncate(MAX_PARKED);
        } else if leftovers.is_some() {
            self.kill(shell, leftovers, ctx)?;
        } else if !has_input {
            locked(&self.idle).push(shell);
        }
        Ok(ended.status)
    }

    /// Takes out the parked shells, but for the `kept` oldest.
    pub fn unpark(&self, kept: usize) -> Vec<RemoteShell> {
        let mut parked = locked(&self.parked);
        let newer = parked.len().saturating_sub(kept);
        parked.drain(..newer).collect()
    }

    /// Throws away what daemons have printed, so that they never block on a full channel.
    pub fn drain_parked(&self) {
        for shell in locked(&self.parked).iter_mut() {
            shell.channel.exchange(&[], Duration::ZERO);
            shell.channel.received = Default::default();
        }
    }

    /// Kills a shell with all that it started, and the process group `group`. If that fails, the board is lost.
    pub fn kill(&self, victim: RemoteShell, group: Option<u32>, ctx: &TaskContext) -> Result<()> {
        let mut shell = self.take(&ctx.uncancellable())?;
        let script = format!("{STOP_SCRIPT}\nstop_tagged {} {}", victim.tag, group.unwrap_or(0));
        let start = Instant::now();
        let keep_waiting = || {
            // After Ctrl-C nobody waits long: the end of the lease kills them too.
            let timeout = if ctx.cancel.is_cancelled() { INTERNAL_TIMEOUT / 6 } else { INTERNAL_TIMEOUT };
            self.lost().map_or(Ok(()), Err)?;
            if start.elapsed() > timeout { Err(Error::lab("no answer")) } else { Ok(()) }
        };
        let mut output = Vec::new();
        let streams = &mut Streams { stdin: None, stdout: &mut output, stderr: None };
        match shell.run(&Command::new(script, INTERNAL_TIMEOUT), self.fence.get(), streams, &keep_waiting) {
            Ok(Ended { status: 0, .. }) => {
                locked(&self.idle).push(shell);
                Ok(())
            }
            Ok(_) => Err(self.lose(&format!("a command cannot be stopped{}", last_line(&output)))),
            Err(_) if shell.channel.has_ended() => Err(self.lost().unwrap_or_else(|| self.lose(LEASE_ENDED))),
            Err(error) => Err(self.lose(&error.message)),
        }
    }
}

/// Gives the processes that a script has left in its group, or at work on its outputs, a moment to end. Fails if one does not.
fn await_leftovers(
    shell: &mut RemoteShell,
    group: Option<u32>,
    outputs: Option<&str>,
    stdout: &mut dyn Write,
    wait: KeepWaiting,
) -> Result<()> {
    let group = group.map_or("none".to_owned(), |group| group.to_string());
    let is_of_script = if outputs.is_some() { "began_with_job" } else { "true" };
    let outputs = text::shell_word(outputs.unwrap_or_default());
    let script = format!(
        r#"{}
        if [ -n "$_setsid" ]; then
            await_leftovers {group} {is_of_script} {outputs}
        else
            read_stat $$; await_leftovers "$_session" is_of_job {outputs}
        fi
        printf %s "$leftover" >&2"#,
        boardrig_exec::LEFTOVERS
    );
    let command = Command { inline: true, ..Command::new(script, INTERNAL_TIMEOUT) };
    let mut name = Vec::new();
    shell.run(&command, None, &mut Streams { stdin: None, stdout, stderr: Some(&mut name) }, wait)?;
    if name.is_empty() { Ok(()) } else { Err(process::left_running(&text::plain(&name))) }
}
