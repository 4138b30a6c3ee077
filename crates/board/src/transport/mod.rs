//! The ways of reaching a board, and the only code that differs between them.
//!
//! A [`Transport`] makes a [`Connection`], and a connection starts commands, each on a [`Channel`]. Exit statuses,
//! timeouts, leases and file transfer are built on that in `session`. To add a transport, implement the two traits in a
//! file here, and add a line to [`choose`].

mod adb;
pub mod channel;
mod labgrid;
mod local;
mod qemu;
pub mod ssh;

use crate::Access;
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::Board;
use channel::Channel;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The transport that a board's recipe asks for. A valid recipe names exactly one.
pub fn choose(name: &str, board: &Board) -> Arc<dyn Transport> {
    match board {
        Board { ssh: Some(server), .. } => Arc::new(server.clone()),
        Board { adb: Some(adb), .. } => Arc::new(adb::Bridge::new(adb)),
        Board { qemu: Some(qemu), .. } => Arc::new(qemu::Emulator::new(qemu)),
        Board { labgrid: Some(labgrid), .. } => Arc::new(labgrid::Place::new(name, labgrid)),
        _ => Arc::new(local::Local),
    }
}

/// One way of reaching one board. Only `address` and `connect` have to be implemented.
pub trait Transport: Send + Sync {
    /// Where the board is, for `boards list`.
    fn address(&self) -> String;

    /// Connects and logs in. A failure that another try would not mend, such as a refused login, is a usage error.
    fn connect(&self, access: &Access, ctx: &TaskContext) -> Result<Box<dyn Connection>>;

    /// boardrig's folder on the board, unless the session is to choose one. `home` is that of the account there.
    fn workdir(&self, access: &Access, home: &str) -> Result<Option<PathBuf>> {
        let Some(stated) = &access.board.workdir else { return Ok(None) };
        Ok(Some(Path::new("/").join(home).join(stated.strip_prefix("~/").unwrap_or(stated))))
    }

    /// For a board that is handed its image instead of being flashed.
    fn emulator(&self) -> Option<&qemu::Emulator> {
        None
    }

    /// For a board that has to be reserved before it can be reached or switched.
    fn place(&self) -> Option<&labgrid::Place> {
        None
    }
}

/// A login on a board, which can run several commands at once.
pub trait Connection: Send + Sync {
    /// Hands a command line to the board's login shell. It may be started more than once, so it must do nothing that
    /// matters until it has read some input.
    fn open(&self, command: &str, ctx: &TaskContext) -> Result<Channel>;

    /// Runs the account's shell on this machine's terminal until it ends, with `BOARDRIG_JOB` set to `tag`.
    fn interact(&self, tag: &str, ctx: &TaskContext) -> Result<()>;

    /// Whether commands are known to run as root already, so that `sudo: true` needs no sudo.
    fn is_root(&self) -> bool {
        false
    }

    /// One word for the server on the board, under which all who come through it claim the board. An SSH server is
    /// known by its port instead.
    fn server_name(&self) -> Option<&'static str> {
        None
    }

    /// Why no command can be started any more.
    fn failure(&self) -> Option<Error> {
        None
    }

    /// The same, for a transport that has to ask. It is called only once something has gone wrong.
    fn diagnose(&self) -> Option<Error> {
        None
    }

    /// Gives up on the board, without waiting for it.
    fn close(&self) {}
}
