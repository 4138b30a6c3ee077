//! One connection to a board, and what is done over it. The same for every transport.
//!
//! A [`Session`] runs commands, and is made of parts with one job each:
//!
//! - `shell_pool` lends out the `remote_shell`s that commands run in, kills what they leave, and knows when the board is
//!   lost; `own_scripts` runs boardrig's own scripts in them;
//! - `lease` keeps other runs off the board, for as long as its `heartbeat` goes on, and tells who the `holder` is;
//! - `input_cache` sends files to the board, and `fetch` brings them back;
//! - `workdir` chooses the folder for all that, and `tools` has the programs that it takes.

mod command;
mod fetch;
mod heartbeat;
pub mod holder;
mod input_cache;
mod lease;
mod own_scripts;
mod remote_shell;
mod shell_pool;
mod tools;
mod workdir;

pub use command::{Command, Kept, Output, Streams, describe};
pub use holder::{Holder, WaitNotice};
pub use input_cache::Sent;
pub use tools::{REQUIRED_TOOLS, lacking as lacking_tools};

use crate::Access;
use boardrig_core::text::shell_word;
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::Jobs;
use input_cache::InputCache;
use lease::Lease;
use shell_pool::ShellPool;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use workdir::Workdir;

/// A connection to a board. Dropping it ends its lease, if it has one.
pub struct Session {
    /// First, so that the lease ends while the connection is still there.
    lease: Lease,
    shells: Arc<ShellPool>,
    inputs: InputCache,
    workdir: Workdir,
}

impl Session {
    /// Connects, starts the first shell, and finds the work folder.
    pub(crate) fn open(access: &Access, ctx: &TaskContext) -> Result<Session> {
        let shells = ShellPool::open(access, ctx)?;
        let home = &shells.login.home;
        let stated = access.transport.workdir(access, home)?.map(absolute_text).transpose()?;
        let answer = shells.ask(&Workdir::question(stated.as_deref(), home), ctx)?;
        let workdir = Workdir::choose(stated.as_deref(), &answer);
        let inputs_in =
            if access.board.keeps_no_inputs { lease::scratch_in(&workdir.path) } else { workdir.path.clone() };
        Ok(Session {
            lease: Lease::new(access, &workdir, &shells),
            shells: Arc::new(shells),
            inputs: InputCache::new(&inputs_in, workdir.is_in_ram, access.board.cache_size.map(|size| size.0)),
            workdir,
        })
    }

    /// The board's name.
    pub fn name(&self) -> &str {
        &self.shells.board
    }

    /// The absolute path of boardrig's folder on the board, which outlasts leases.
    pub fn workdir(&self) -> &str {
        &self.workdir.path
    }

    /// Whether that folder is in RAM, such as on a tmpfs.
    pub fn is_workdir_in_ram(&self) -> bool {
        self.workdir.is_in_ram
    }

    /// If it is, a sentence that says so, what it costs and what to do.
    pub fn workdir_note(&self) -> Option<String> {
        self.workdir.note()
    }

    /// The free KiB in that folder, unless its file system has no size to report.
    pub fn free_kib(&self, ctx: &TaskContext) -> Result<Option<u64>> {
        let df = self.ask(&format!("df -Pk {} 2>/dev/null || :", shell_word(self.workdir())), ctx)?;
        Ok(workdir::free_kib(&df))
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
        self.shells.ask(script, ctx)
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

fn absolute_text(folder: PathBuf) -> Result<String> {
    let folder: PathBuf = std::path::absolute(&folder).unwrap_or(folder).components().collect();
    folder.into_os_string().into_string().map_err(|_| Error::usage("the work folder's path is not UTF-8"))
}
