//! One connection to a board, and what is done over it. The same for every transport.
//!
//! A [`Session`] runs commands, and is made of parts with one job each:
//!
//! - `shell_pool` lends out the `remote_shell`s that commands run in, kills what they leave, and knows when the board is
//!   lost;
//! - `lease` keeps other runs off the board, for as long as its `heartbeat` goes on, and tells who the `holder` is;
//! - `input_cache` sends files to the board, and `fetch` brings them back.

mod command;
mod fetch;
mod heartbeat;
pub mod holder;
mod input_cache;
mod lease;
mod remote_shell;
mod shell_pool;

pub use command::{Command, Kept, Output, Streams, describe};
pub use holder::{Holder, WaitNotice};
pub use input_cache::Sent;

use crate::Access;
use crate::transport::channel::last_line;
use boardrig_core::{Cause, Error, Result, TaskContext, text};
use boardrig_recipe::Jobs;
use command::{Feed, INTERNAL_TIMEOUT};
use input_cache::InputCache;
use lease::Lease;
use shell_pool::ShellPool;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

/// A connection to a board. Dropping it ends its lease, if it has one.
pub struct Session {
    /// First, so that the lease ends while the connection is still there.
    lease: Lease,
    shells: Arc<ShellPool>,
    inputs: InputCache,
    workdir: String,
}

/// How one of boardrig's own scripts ended.
struct Exit {
    status: u8,
    /// From its stderr, as the end of a message.
    last_line: String,
}

impl Exit {
    /// A board's tools exit with 1 for any failure, so only their words tell. Commands run with `LC_ALL=C`.
    fn is_disk_full(&self) -> bool {
        self.status != 0 && self.last_line.contains("No space left")
    }

    /// If the script failed, the board is to blame.
    fn check(&self, board: &str) -> Result<()> {
        match self.status {
            0 => Ok(()),
            status => Err(Error::lab(format!("a command on {board} {}{}", describe(status), self.last_line))),
        }
    }
}

impl Session {
    /// Connects, and starts the first shell.
    pub(crate) fn open(access: &Access, ctx: &TaskContext) -> Result<Session> {
        let shells = ShellPool::open(access, ctx)?;
        let workdir = access.transport.workdir(access, &shells.login.home)?;
        let workdir: PathBuf = std::path::absolute(&workdir).unwrap_or(workdir).components().collect();
        let workdir = workdir.to_str().ok_or_else(|| Error::usage("the work folder's path is not UTF-8"))?;
        Ok(Session {
            lease: Lease::new(access, workdir, &shells.token, shells.login.port),
            shells: Arc::new(shells),
            inputs: InputCache::new(workdir, access.board.cache_size.map(|size| size.0)),
            workdir: workdir.to_owned(),
        })
    }

    /// The board's name.
    pub fn name(&self) -> &str {
        &self.shells.board
    }

    /// The absolute path of boardrig's folder on the board, which outlasts leases.
    pub fn workdir(&self) -> &str {
        &self.workdir
    }

    /// The home folder of the account that logged in.
    pub fn home(&self) -> &str {
        &self.shells.login.home
    }

    /// Why nothing more can be done in this session.
    pub fn lost(&self) -> Option<Error> {
        self.shells.lost()
    }

    /// Runs a command and returns its status. On a timeout or a cancellation, all that it started is killed first.
    pub fn exec(&self, command: &Command, streams: Streams, ctx: &TaskContext) -> Result<u8> {
        self.shells.run(self.shells.take(ctx)?, command, streams, ctx)
    }

    /// Runs a script, with its output also in the task's log.
    pub fn run(&self, command: &Command, ctx: &TaskContext) -> Result<Output> {
        let mut kept = Kept::logging_to(ctx);
        // A login is not part of the command's time.
        let shell = self.shells.take(ctx)?;
        let start = Instant::now();
        let status = self.shells.run(shell, command, Streams { stdin: None, stdout: &mut kept, stderr: None }, ctx)?;
        Ok(Output { status, elapsed: start.elapsed(), text: kept.whole() })
    }

    /// Runs a user's script, in which nothing may fail unseen.
    pub fn run_script(&self, command: &Command, ctx: &TaskContext) -> Result<Output> {
        let jobs = if command.daemons { Jobs::MayStay } else { Jobs::MustEnd };
        let script = boardrig_recipe::guard(&command.script, command.shell, jobs)?;
        self.run(&Command { script, must_finish: !command.daemons, ..command.clone() }, ctx)
    }

    /// Runs one of boardrig's own scripts, and returns its stdout. If it fails, the board is to blame.
    pub fn ask(&self, script: &str, ctx: &TaskContext) -> Result<String> {
        self.capture(&Command { inline: true, ..Command::new(format!("set -eu\n{script}"), INTERNAL_TIMEOUT) }, ctx)
    }

    /// The same, for a command with a timeout of its own.
    fn capture(&self, command: &Command, ctx: &TaskContext) -> Result<String> {
        let mut stdout = Kept::default();
        self.exec_own(command, None, &mut stdout, ctx)?.check(self.name())?;
        stdout.text()
    }

    /// Runs one of boardrig's own scripts. A timeout is the board's fault, since no user chose it.
    fn exec_own(&self, command: &Command, stdin: Option<Feed>, out: &mut dyn Write, ctx: &TaskContext) -> Result<Exit> {
        let mut stderr = Kept::default();
        let streams = Streams { stdin: stdin.map(|feed| feed as Feed), stdout: out, stderr: Some(&mut stderr) };
        match self.exec(command, streams, ctx) {
            Ok(status) => Ok(Exit { status, last_line: last_line(&ctx.log.mask_bytes(&stderr.bytes)) }),
            Err(error) if error.is(Cause::Timeout) => {
                Err(Error::lab(format!("{} gave no answer within {}", self.name(), text::duration(command.timeout))))
            }
            Err(error) => Err(error),
        }
    }

    /// Kills what commands with `daemons` left running, but for the first `kept` of those commands.
    pub fn stop_daemons(&self, kept: usize, ctx: &TaskContext) -> Result<()> {
        self.shells.unpark(kept).into_iter().try_for_each(|shell| self.shells.kill(shell, None, ctx))
    }

    /// Runs the account's login shell on this machine's terminal, until it ends.
    pub fn interact(&self, ctx: &TaskContext) -> Result<()> {
        self.shells.connection.interact(&format!("{}-wt-", self.shells.token), ctx)?;
        self.lost().map_or(Ok(()), Err)
    }
}
