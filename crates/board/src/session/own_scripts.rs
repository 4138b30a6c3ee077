//! Runs boardrig's own scripts on a board. No user wrote them or chose their timeouts, so a failure is the lab's.

use super::command::{Command, Feed, INTERNAL_TIMEOUT, Kept, Streams, describe};
use super::shell_pool::ShellPool;
use crate::transport::channel::last_line;
use boardrig_core::{Cause, Error, Result, TaskContext, text};
use std::io::Write;

/// How one of boardrig's own scripts ended.
pub struct Exit {
    status: u8,
    /// From its stderr, as the end of a message.
    pub last_line: String,
}

impl Exit {
    /// A board's tools exit with 1 for any failure, so only their words tell. Commands run with `LC_ALL=C`.
    pub fn is_disk_full(&self) -> bool {
        self.status != 0 && self.last_line.contains("No space left")
    }

    /// If the script failed, the board is to blame.
    pub fn check(&self, board: &str) -> Result<()> {
        match self.status {
            0 => Ok(()),
            status => Err(Error::lab(format!("a command on {board} {}{}", describe(status), self.last_line))),
        }
    }
}

impl ShellPool {
    /// Runs a short script that must succeed, and returns its stdout.
    pub fn ask(&self, script: &str, ctx: &TaskContext) -> Result<String> {
        self.capture(&Command { inline: true, ..Command::new(format!("set -eu\n{script}"), INTERNAL_TIMEOUT) }, ctx)
    }

    /// The same, for a command with a timeout of its own.
    pub fn capture(&self, command: &Command, ctx: &TaskContext) -> Result<String> {
        let mut stdout = Kept::default();
        self.exec_own(command, None, &mut stdout, ctx)?.check(&self.board)?;
        stdout.text()
    }

    /// Runs one of boardrig's own scripts. A timeout is the board's fault, since no user chose it.
    pub fn exec_own(
        &self,
        command: &Command,
        stdin: Option<Feed>,
        out: &mut dyn Write,
        ctx: &TaskContext,
    ) -> Result<Exit> {
        let mut stderr = Kept::default();
        let streams = Streams { stdin: stdin.map(|feed| feed as Feed), stdout: out, stderr: Some(&mut stderr) };
        match self.take(ctx).and_then(|shell| self.run(shell, command, streams, ctx)) {
            Ok(status) => Ok(Exit { status, last_line: last_line(&ctx.log.mask_bytes(&stderr.bytes)) }),
            Err(error) if error.is(Cause::Timeout) => {
                Err(Error::lab(format!("{} gave no answer within {}", self.board, text::duration(command.timeout))))
            }
            Err(error) => Err(error),
        }
    }
}
