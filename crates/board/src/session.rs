//! One connection to a board, and the commands that run over it.

use super::Access;
use super::lease::Claim;
use super::shell::{Shell, last_words};
use super::transfer::Known;
use super::worker::{Ended, Login, Patience, Privilege, Worker};
use boardrig_core::{Class, Error, Log, Result, TaskContext, locked, process, text};
use boardrig_recipe as recipe;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub(super) const STOP: &str = include_str!("sh/stop.sh");

/// The deadline of boardrig's own small commands.
const PLUMBING: Duration = Duration::from_secs(60);
/// OpenSSH allows ten channels on a connection.
const MAX_PARKED: usize = 4;

#[derive(Clone, Debug)]
pub struct Command {
    pub script: String,
    pub shell: recipe::Shell,
    /// Added to `PATH` and `LC_ALL=C`. The values reach no command line.
    pub env: BTreeMap<String, String>,
    pub dir: Option<String>,
    pub timeout: Duration,
    /// Lets what the script leaves running live until the lease ends.
    pub daemons: bool,
    /// Leaves a cancelled script for the end of the lease to stop, which spares the board one search for processes.
    pub ends_with_lease: bool,
    /// For a script that leaves nothing running: it runs in a copy of the waiting shell, so that no new one has to start.
    pub inline: bool,
    /// Fails a script that succeeds and leaves something at work, which is otherwise killed without a word.
    pub must_finish: bool,
}

impl Command {
    pub fn new(script: impl Into<String>, timeout: Duration) -> Command {
        let shell = recipe::Shell::Sh;
        Command {
            script: script.into(),
            shell,
            env: BTreeMap::new(),
            dir: None,
            timeout,
            daemons: false,
            ends_with_lease: false,
            inline: false,
            must_finish: false,
        }
    }
}

/// Writes a command's whole input. A flush also passes on its output, and gives `BrokenPipe` once it has ended.
pub type Feed<'a> = &'a mut dyn FnMut(&mut dyn Write) -> Result<()>;

pub struct Streams<'a> {
    pub stdin: Option<Feed<'a>>,
    pub stdout: &'a mut dyn Write,
    /// Without one, stderr is merged into stdout on the board.
    pub stderr: Option<&'a mut dyn Write>,
}

pub struct Output {
    pub status: u8,
    /// Stdout and stderr, merged, unless that was too much to keep.
    pub text: Result<Vec<u8>>,
    /// By this machine's clock, so it includes a round trip.
    pub elapsed: Duration,
}

/// How a command ended, as the rest of a sentence. A shell reports a signal as 128 plus its number.
pub fn describe(status: u8) -> String {
    match signal_hook::low_level::signal_name(i32::from(status) - 128) {
        Some(signal) => format!("was killed by {signal} (status {status})"),
        None => format!("exited with status {status}"),
    }
}

/// What a session shares with the thread that keeps its lease.
pub(super) struct Link {
    pub name: String,
    pub shell: Box<dyn Shell>,
    lost: OnceLock<Error>,
}

impl Link {
    /// Gives the board up. The first cause stands.
    pub fn lose(&self, cause: &str) -> Error {
        let error = self.lost.get_or_init(|| Error::lab(format!("board {} was lost: {cause}", self.name))).clone();
        self.shell.close();
        error
    }

    pub fn lost(&self) -> Option<Error> {
        self.lost.get().cloned().or_else(|| Some(self.lose(&self.shell.failure()?.message)))
    }
}

pub struct Session {
    /// First, so that the lease ends while the connection is still there.
    pub(super) claim: Option<Claim>,
    /// The shell that will hold the lease, between attempts to get it.
    pub(super) waiting: Option<Worker>,
    pub(super) access: Access,
    pub(super) login: Login,
    pub(super) workdir: String,
    /// Starts the `BOARDRIG_JOB` of every process of this session.
    pub(super) token: String,
    pub(super) known: Mutex<Known>,
    privilege: Privilege,
    started: AtomicU32,
    idle: Mutex<Vec<Worker>>,
    /// Workers that daemons may still write to.
    pub(super) parked: Arc<Mutex<Vec<Worker>>>,
    pub(super) link: Arc<Link>,
}

impl Session {
    pub(super) fn open(access: &Access, shell: Box<dyn Shell>, ctx: &TaskContext) -> Result<Session> {
        let privilege = access.privilege(ctx)?;
        let token = format!("{:016x}", fastrand::u64(..));
        let (worker, login) = Worker::start(shell.as_ref(), &privilege, format!("{token}-w0-"), ctx)?;
        Ok(Session {
            claim: None,
            waiting: None,
            access: access.clone(),
            workdir: access.workdir(&login.home)?,
            login,
            token,
            known: Mutex::default(),
            privilege,
            started: AtomicU32::new(1),
            idle: Mutex::new(vec![worker]),
            parked: Arc::default(),
            link: Arc::new(Link { name: access.name.clone(), shell, lost: OnceLock::new() }),
        })
    }

    pub fn name(&self) -> &str {
        &self.link.name
    }

    /// The absolute path of boardrig's folder on the board, which outlasts leases.
    pub fn workdir(&self) -> &str {
        &self.workdir
    }

    /// The home folder of the account that logged in.
    pub fn home(&self) -> &str {
        &self.login.home
    }

    /// Why nothing more can be done in this session.
    pub fn lost(&self) -> Option<Error> {
        self.link.lost()
    }

    /// Runs a user's script, in which nothing may fail unseen.
    pub fn run_script(&self, command: &Command, ctx: &TaskContext) -> Result<Output> {
        let jobs = if command.daemons { recipe::Jobs::MayStay } else { recipe::Jobs::MustEnd };
        let script = recipe::guard(&command.script, command.shell, jobs)?;
        self.run(&Command { script, must_finish: !command.daemons, ..command.clone() }, ctx)
    }

    /// Runs a script, with its output also in the task's log.
    pub fn run(&self, command: &Command, ctx: &TaskContext) -> Result<Output> {
        let mut kept = Kept { ctx: Some(ctx), ..Kept::default() };
        // A login is not part of the command's time.
        let worker = self.worker(ctx)?;
        let start = Instant::now();
        let status = self.exec_on(worker, command, Streams { stdin: None, stdout: &mut kept, stderr: None }, ctx)?;
        Ok(Output { status, elapsed: start.elapsed(), text: kept.whole() })
    }

    /// Runs one of boardrig's own scripts, and returns its stdout. If it fails, the board is to blame.
    pub fn ask(&self, script: &str, ctx: &TaskContext) -> Result<String> {
        self.ask_with(&Command { inline: true, ..Command::new(format!("set -eu\n{script}"), PLUMBING) }, None, ctx)
    }

    pub(super) fn ask_with(&self, command: &Command, stdin: Option<Feed>, ctx: &TaskContext) -> Result<String> {
        let mut stdout = Kept::default();
        self.plumb(command, stdin, &mut stdout, ctx)?;
        Ok(String::from_utf8_lossy(&stdout.whole()?).into_owned())
    }

    pub(super) fn plumb(
        &self,
        command: &Command,
        stdin: Option<Feed>,
        stdout: &mut dyn Write,
        ctx: &TaskContext,
    ) -> Result<()> {
        let (mut stderr, start) = (Kept::default(), Instant::now());
        let stdin = stdin.map(|feed| feed as Feed);
        match self.exec(command, Streams { stdin, stdout, stderr: Some(&mut stderr) }, ctx) {
            Ok(0) => Ok(()),
            Ok(status) => {
                let said = last_words(&ctx.log.mask_bytes(&stderr.bytes));
                Err(Error::lab(format!("a command on {} {}{said}", self.name(), describe(status))))
            }
            Err(error) if error.class == Class::Failed && start.elapsed() > command.timeout => {
                Err(Error::lab(format!("{} gave no answer within {}", self.name(), text::duration(command.timeout))))
            }
            Err(error) => Err(error),
        }
    }

    /// Runs a command and returns its status. On a timeout or a cancellation, all that it started is killed first.
    pub fn exec(&self, command: &Command, streams: Streams, ctx: &TaskContext) -> Result<u8> {
        self.exec_on(self.worker(ctx)?, command, streams, ctx)
    }

    fn exec_on(&self, mut worker: Worker, command: &Command, streams: Streams, ctx: &TaskContext) -> Result<u8> {
        let fed = streams.stdin.is_some();
        let start = Instant::now();
        let patience = || {
            self.check(ctx)?;
            if start.elapsed() > command.timeout { Err(process::timed_out(command.timeout)) } else { Ok(()) }
        };
        let fence = self.claim.as_ref().map(|claim| claim.fence.as_str());
        let Streams { stdin, stdout, stderr } = streams;
        let streams = Streams {
            stdin: stdin.map(|feed| feed as Feed),
            stdout: &mut *stdout,
            stderr: stderr.map(|stderr| stderr as &mut dyn Write),
        };
        let mut ran = worker.run(command, fence, streams, &patience);
        if let Ok(Ended { status: 0, strays: Some(session) }) = ran
            && command.must_finish
        {
            // On the same worker, so that what they still print is part of the output.
            ran = await_leftovers(&mut worker, session, stdout, &patience).and(ran);
        }
        match ran {
            Ok(ended) => {
                if command.daemons {
                    let mut parked = locked(&self.parked);
                    parked.insert(0, worker);
                    parked.truncate(MAX_PARKED);
                } else if ended.strays.is_some() {
                    self.stop(worker, ended.strays, ctx)?;
                } else if !fed {
                    locked(&self.idle).push(worker);
                }
                Ok(ended.status)
            }
            Err(error) if command.ends_with_lease && error.class == Class::Cancelled => Err(error),
            Err(error) => {
                let stopped = self.stop(worker, None, ctx);
                ctx.cancel.check()?;
                stopped.and(Err(error))
            }
        }
    }

    /// Kills what commands with `daemons` left running, but for the first `kept` of those commands.
    pub fn stop_daemons(&self, kept: usize, ctx: &TaskContext) -> Result<()> {
        let mut parked = locked(&self.parked);
        let newer = parked.len().saturating_sub(kept);
        let victims: Vec<Worker> = parked.drain(..newer).collect();
        drop(parked);
        victims.into_iter().try_for_each(|victim| self.stop(victim, None, ctx))
    }

    fn check(&self, ctx: &TaskContext) -> Result<()> {
        ctx.cancel.check()?;
        self.lost().map_or(Ok(()), Err)
    }

    fn worker(&self, ctx: &TaskContext) -> Result<Worker> {
        self.check(ctx)?;
        let idle = locked(&self.idle).pop();
        match idle {
            Some(worker) => Ok(worker),
            None => self.start_worker('w', ctx),
        }
    }

    /// The end of a lease kills the workers of kind `w`.
    pub(super) fn start_worker(&self, kind: char, ctx: &TaskContext) -> Result<Worker> {
        let tag = format!("{}-{kind}{}-", self.token, self.started.fetch_add(1, Ordering::Relaxed));
        match Worker::start(self.link.shell.as_ref(), &self.privilege, tag, ctx) {
            Ok((worker, _)) => Ok(worker),
            Err(error) if error.class == Class::Cancelled => Err(error),
            Err(error) => Err(self.link.lose(&error.message)),
        }
    }

    /// Kills a worker with all that it started. A board where that fails is unfit to measure on, and is given up.
    fn stop(&self, victim: Worker, group: Option<u32>, ctx: &TaskContext) -> Result<()> {
        let mut worker = self.worker(&ctx.uncancellable())?;
        let command = Command::new(format!("{STOP}\nstop_tagged {} {}", victim.tag, group.unwrap_or(0)), PLUMBING);
        // After Ctrl-C nobody waits long: the end of the lease kills them too.
        let (start, mut said) = (Instant::now(), Vec::new());
        let patience = || {
            let limit = if ctx.cancel.is_cancelled() { PLUMBING / 6 } else { PLUMBING };
            let late = (start.elapsed() > limit).then(|| Error::lab("no answer"));
            self.lost().or(late).map_or(Ok(()), Err)
        };
        let fence = self.claim.as_ref().map(|claim| claim.fence.as_str());
        match worker.run(&command, fence, Streams { stdin: None, stdout: &mut said, stderr: None }, &patience) {
            Ok(ended) if ended.status == 0 => {
                locked(&self.idle).push(worker);
                Ok(())
            }
            Ok(_) => Err(self.link.lose(&format!("a command cannot be stopped{}", last_words(&said)))),
            Err(_) if worker.channel.has_ended() => {
                Err(self.lost().unwrap_or_else(|| self.link.lose(super::lease::ENDED)))
            }
            Err(error) => Err(self.link.lose(&error.message)),
        }
    }
}

/// Gives the processes that a script has left in its session a moment to end, and fails if one does not.
fn await_leftovers(worker: &mut Worker, session: u32, stdout: &mut dyn Write, patience: Patience) -> Result<()> {
    let script = format!("{}\nawait_leftovers {session} 0; printf %s \"$leftover\" >&2", boardrig_exec::LEFTOVERS);
    let command = Command { inline: true, ..Command::new(script, PLUMBING) };
    let mut name = Vec::new();
    worker.run(&command, None, Streams { stdin: None, stdout, stderr: Some(&mut name) }, patience)?;
    if name.is_empty() { Ok(()) } else { Err(process::left_running(&text::plain(&name))) }
}

/// Output in memory, up to a limit.
#[derive(Default)]
pub struct Kept<'a> {
    pub bytes: Vec<u8>,
    overflowed: bool,
    ctx: Option<&'a TaskContext>,
}

impl Kept<'_> {
    fn whole(self) -> Result<Vec<u8>> {
        if self.overflowed { Err(Log::too_long()) } else { Ok(self.bytes) }
    }
}

impl Write for Kept<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(ctx) = self.ctx {
            ctx.log.write(bytes);
        }
        self.overflowed |= self.bytes.len() + bytes.len() > Log::LIMIT;
        if !self.overflowed {
            self.bytes.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
