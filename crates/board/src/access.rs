//! One board of the project, before any connection is made: its recipe, its transport and its host keys.
//!
//! This file reserves the board and connects to it. `power`, `console` and `flashing` add the methods for the equipment
//! around it.

use crate::Session;
use crate::session::WaitNotice;
use crate::transport::ssh::HostKeys;
use crate::transport::{self, Transport};
use boardrig_core::{Class, Error, Result, TaskContext, text};
use boardrig_recipe::Board;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a board gets to boot, without `boot_timeout`.
pub const BOOT_TIMEOUT: Duration = Duration::from_secs(120);
/// A booting board may refuse logins for this long, with its SSH server already up.
pub const REFUSAL_GRACE: Duration = Duration::from_secs(30);

/// The ways to one board. Copies share the transport, and with it a reservation or a running emulator.
#[derive(Clone)]
pub struct Access {
    pub name: String,
    pub board: Arc<Board>,
    pub host_keys: HostKeys,
    pub transport: Arc<dyn Transport>,
    pub(crate) state_dir: PathBuf,
}

/// A connection that failed.
pub struct Unreached {
    pub error: Error,
    /// The error's message without the board's name, for a table that already has that.
    pub reason: String,
    /// Trying again would not help: a changed host key, a wrong password, a missing secret.
    pub is_permanent: bool,
}

impl Access {
    /// Touches nothing yet. Host keys and console logs are kept under `state_dir`.
    pub fn new(name: &str, board: Arc<Board>, state_dir: &Path) -> Access {
        let transport = transport::choose(name, &board);
        let host_keys = HostKeys::of(name, state_dir);
        Access { name: name.to_owned(), board, host_keys, transport, state_dir: state_dir.to_owned() }
    }

    /// The board's name without the `@PLACE` of one of a labgrid board's places.
    pub fn recipe_name(name: &str) -> &str {
        name.split_once('@').map_or(name, |(pool, _)| pool)
    }

    /// The names of the physical boards that this one stands for.
    pub fn members(&self, ctx: &TaskContext) -> Result<Vec<String>> {
        let pool = self.transport.place().filter(|place| place.name().is_none());
        pool.map_or(Ok(vec![self.name.clone()]), |pool| pool.members(ctx))
    }

    /// Reserves a board that needs it, waiting for it at most `wait`.
    pub fn occupy(&self, wait: Option<Duration>, ctx: &TaskContext) -> Result<()> {
        let Some(place) = self.transport.place() else { return Ok(()) };
        let start = Instant::now();
        let mut notice = WaitNotice::default();
        while let Some(holder) = place.try_acquire(ctx)? {
            if wait.is_some_and(|wait| start.elapsed() >= wait) {
                place.release();
                return Err(Error::lab(format!("board {} is held by {holder}", self.name)));
            }
            notice.show(&self.name, &holder, ctx);
            ctx.cancel.sleep(Duration::from_millis(200))?;
        }
        Ok(())
    }

    /// Connects, without taking the lease.
    pub fn connect(&self, ctx: &TaskContext) -> Result<Session> {
        self.reach(ctx).map_err(|unreached| unreached.error)
    }

    /// Connects, and on failure also says whether trying again could help.
    pub fn reach(&self, ctx: &TaskContext) -> Result<Session, Box<Unreached>> {
        raise_open_file_limit();
        Session::open(self, ctx).map_err(|mut error| {
            // Transports mark what the board or the set-up refuses as a usage error. To a run it is still the lab's.
            let is_permanent = matches!(error.class, Class::Usage | Class::Cancelled);
            let reason = error.message.clone();
            if error.class != Class::Cancelled {
                error = error.with_class(Class::Lab).during(format!("cannot reach board {}", self.name));
            }
            Box::new(Unreached { error, reason, is_permanent })
        })
    }

    /// The recipe's `boot_timeout`, or else `default`.
    pub(crate) fn boot_timeout(&self, default: Duration) -> Duration {
        self.board.boot_timeout.map_or(default, |timeout| timeout.0)
    }

    /// Connects as soon as the board answers, within its `boot_timeout`.
    pub(crate) fn await_boot(&self, ctx: &TaskContext) -> Result<Session> {
        let start = Instant::now();
        let timeout = self.boot_timeout(BOOT_TIMEOUT);
        ctx.status(format!("waiting for {} to boot", self.name));
        let mut refused_since = None;
        loop {
            let unreached = match self.reach(ctx) {
                Ok(session) => return Ok(session),
                Err(unreached) => unreached,
            };
            ctx.cancel.check()?;
            if !unreached.is_permanent {
                refused_since = None;
            } else if refused_since.get_or_insert_with(Instant::now).elapsed() > REFUSAL_GRACE.min(timeout) {
                return Err(unreached.error);
            }
            if start.elapsed() > timeout {
                return Err(unreached.error.during(format!("still down after {}", text::duration(timeout))));
            }
            ctx.cancel.sleep((start.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(2)))?;
        }
    }
}

/// A board takes about twenty descriptors, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
