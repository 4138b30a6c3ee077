//! From a board's recipe to its drivers. A new kind of board is added here.

use super::emulator::Emulator;
use super::labgrid::Hold;
use super::local::Local;
use super::power::{ByCommand, Power};
use super::ssh::{self, HostKeys};
use super::worker::Privilege;
use super::{Recording, Session, Shell};
use boardrig_core::{Class, Error, Result, TaskContext, fs, text};
use boardrig_recipe::{Board, ShortOr, file_name};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const WORKDIR: &str = "/var/tmp/boardrig";
const BOOT_TIMEOUT: Duration = Duration::from_secs(120);
/// A booting board may refuse logins for a while, with its SSH server already up.
const REFUSAL: Duration = Duration::from_secs(30);
const OFF_FOR: Duration = Duration::from_secs(3);

/// The ways to one board.
#[derive(Clone, Debug)]
pub struct Access {
    pub name: String,
    pub board: Arc<Board>,
    pub host_keys: HostKeys,
    /// Its labgrid place, while that is held or waited for.
    pub(super) hold: Arc<Mutex<Option<Hold>>>,
    pub(super) state_dir: PathBuf,
    pub(super) emulator: Arc<Mutex<Emulator>>,
}

pub struct Unreached {
    pub error: Error,
    /// The board answered and refused, or the recipe cannot work: a changed host key, a wrong password, a missing secret.
    pub lasting: bool,
}

impl Access {
    pub fn new(name: &str, board: Arc<Board>, state_dir: &Path) -> Access {
        Access {
            name: name.to_owned(),
            board,
            host_keys: HostKeys::of(name, state_dir),
            hold: Arc::default(),
            state_dir: state_dir.to_owned(),
            emulator: Arc::default(),
        }
    }

    /// Where the board is, as its recipe says.
    pub fn address(&self) -> String {
        if let Some(qemu) = &self.board.qemu {
            return format!("QEMU {}", qemu.machine);
        }
        let Some(ssh) = &self.board.ssh else {
            let labgrid = self.board.labgrid.as_ref();
            return labgrid.map_or("local".to_owned(), |stated| format!("labgrid {}", self.filters(stated).join(" ")));
        };
        let user = ssh.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        format!("{user}{}{}", ssh.host, ssh.port.map(|port| format!(":{port}")).unwrap_or_default())
    }

    /// Connects, without taking the lease.
    pub fn connect(&self, ctx: &TaskContext) -> Result<Session> {
        self.reach(ctx).map_err(|unreached| unreached.error)
    }

    /// Connects, and on failure also says whether trying again could help.
    pub fn reach(&self, ctx: &TaskContext) -> Result<Session, Unreached> {
        allow_many_files();
        let session = self.shell(ctx).and_then(|shell| Session::open(self, shell, ctx));
        // Drivers mark what the board or the set-up refuses as a usage error. To a run it is still the lab that failed.
        session.map_err(|error| Unreached {
            lasting: matches!(error.class, Class::Usage | Class::Cancelled),
            error: match error.class {
                Class::Cancelled => error,
                _ => error.with_class(Class::Lab).during(format!("cannot reach board {}", self.name)),
            },
        })
    }

    fn shell(&self, ctx: &TaskContext) -> Result<Box<dyn Shell>> {
        if let Some(qemu) = &self.board.qemu {
            return Ok(Box::new(self.emulate(qemu, ctx)?));
        }
        match (&self.board.ssh, &self.board.labgrid) {
            (Some(server), _) => ssh::shell(server, &self.host_keys, ctx),
            (None, Some(stated)) => self.place_shell(stated, ctx),
            (None, None) => Ok(Box::new(Local::default())),
        }
    }

    /// Connects as soon as the board answers, within its `boot_timeout`.
    pub fn await_boot(&self, ctx: &TaskContext) -> Result<Session> {
        let (start, limit) = (Instant::now(), self.board.boot_timeout.map_or(BOOT_TIMEOUT, |limit| limit.0));
        ctx.status(format!("waiting for {} to boot", self.name));
        let mut refused_since = None;
        loop {
            let Unreached { error, lasting } = match self.reach(ctx) {
                Ok(session) => return Ok(session),
                Err(unreached) => unreached,
            };
            ctx.cancel.check()?;
            refused_since = refused_since.or(Some(Instant::now())).filter(|_| lasting);
            if refused_since.is_some_and(|since| since.elapsed() > REFUSAL.min(limit)) {
                return Err(error);
            } else if start.elapsed() > limit {
                return Err(error.during(format!("still down after {}", text::duration(limit))));
            }
            ctx.cancel.sleep((start.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(2)))?;
        }
    }

    pub fn has_power(&self) -> bool {
        self.power().is_some()
    }

    fn power(&self) -> Option<Box<dyn Power>> {
        let Some(power) = &self.board.power else { return self.place_power() };
        match (&power.command, &power.http) {
            (Some(commands), _) => Some(Box::new(ByCommand { board: self.clone(), commands: commands.clone() })),
            (None, requests) => Some(Box::new(requests.clone()?)),
        }
    }

    pub fn switch_power(&self, on: bool, ctx: &TaskContext) -> Result<()> {
        self.occupy(Some(Duration::ZERO), ctx)?;
        let power = self.power().ok_or_else(|| {
            Error::usage(format!("board {} has no power switch", self.name)).help("give it `power:` in its recipe")
        })?;
        let action = format!("cannot switch {} {}", self.name, if on { "on" } else { "off" });
        power.switch(on, ctx).map_err(|error| error.during(action))
    }

    /// Switches off and on. Once begun it finishes even after Ctrl-C, so that no board is left off.
    pub fn power_cycle(&self, ctx: &TaskContext) -> Result<()> {
        ctx.cancel.check()?;
        let steady = ctx.uncancellable();
        self.switch_power(false, &steady)?;
        let off_for = self.board.power.as_ref().and_then(|power| power.off_for);
        let _ = ctx.cancel.sleep(off_for.map_or(OFF_FOR, |time| time.0));
        self.switch_power(true, &steady)?;
        ctx.cancel.check()
    }

    pub(super) fn console_log(&self) -> PathBuf {
        self.state_dir.join("logs/console").join(format!("{}.log", file_name(self.name.clone())))
    }

    /// The board's name without the `@PLACE` of one of a labgrid board's places.
    pub fn recipe_name(name: &str) -> &str {
        name.split_once('@').map_or(name, |(pool, _)| pool)
    }

    /// Starts to append the console's output to its log, if the board has a console.
    pub fn record_console(&self) -> Result<Option<Recording>> {
        self.board.console.as_ref().map(|console| Recording::start(console, &self.console_log())).transpose()
    }

    pub(super) fn privilege(&self, ctx: &TaskContext) -> Result<Privilege> {
        Ok(match &self.board.sudo {
            None | Some(ShortOr::Short(false)) => Privilege::User,
            Some(ShortOr::Short(true)) => Privilege::Sudo { password: None },
            Some(ShortOr::Long(sudo)) => Privilege::Sudo { password: Some(sudo.password.reveal(&ctx.log)?) },
        })
    }

    /// `home` is that of the account on the board.
    pub(super) fn workdir(&self, home: &str) -> Result<String> {
        let path = match (&self.board.workdir, self.board.local.is_some()) {
            (Some(stated), true) => stated.path()?,
            (None, true) => fs::user_cache()?.join("boards").join(file_name(self.name.clone())),
            (Some(stated), false) => Path::new("/").join(home).join(stated.strip_prefix("~/").unwrap_or(stated)),
            (None, false) => WORKDIR.into(),
        };
        let path: PathBuf = std::path::absolute(&path).unwrap_or(path).components().collect();
        path.into_os_string().into_string().map_err(|_| Error::usage("the work folder's path is not UTF-8"))
    }
}

/// A board takes about twenty descriptors, and the usual soft limit is 1,024.
fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
