//! A board's serial console, on a device or behind a raw TCP serial server.
//!
//! A run records it to a log, and `boards console` attaches a person to it.

use crate::power::blame_lab;
use crate::transport::channel::{Channel, STDOUT};
use crate::{Access, background::Background, net, terminal};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs};
use boardrig_recipe::{Console, file_name};
use rustix::termios::{ControlModes, OptionalActions, tcgetattr, tcsetattr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_BAUD: u32 = 115_200;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A console that never stops talking must not fill the disk.
const MAX_RECORDED_BYTES: usize = 32 << 20;

impl Access {
    /// The file that the console's output goes to.
    pub(crate) fn console_log(&self) -> PathBuf {
        self.state_dir.join("logs/console").join(format!("{}.log", file_name(self.name.clone())))
    }

    /// Appends the console's output to its log until the result is dropped. `None` if the board has no console.
    pub(crate) fn record_console(&self) -> Result<Option<Background>> {
        let Some(console) = self.board.console.clone() else { return Ok(None) };
        let port = open(&console)?;
        let path = self.console_log();
        let log = fs::with_parents(&path, || File::options().create(true).append(true).open(&path));
        let log = log.context(|| format!("cannot write {}", path.display()))?;
        Ok(Some(Background::spawn(move |stop| record(&console, Some(port), log, stop))))
    }

    /// Joins this machine's terminal to the serial console, until Ctrl-] or the console's end.
    pub fn attach_console(&self, ctx: &TaskContext) -> Result<()> {
        let stated = self.board.console.as_ref().ok_or_else(|| {
            Error::usage(format!("board {} has no console", self.name)).help("give it `console:` in its recipe")
        })?;
        let channel = open(stated)?;
        ctx.info(format!("the console of {}; Ctrl-] leaves it", self.name));
        terminal::relay(channel, Some(terminal::ESCAPE), &ctx.cancel, || ())
    }
}

/// Opens the console as a channel without stderr.
fn open(console: &Console) -> Result<Channel> {
    let (place, opened) = match (&console.device, &console.tcp) {
        (Some(device), _) => (device, open_device(&device.path()?, console.baud.unwrap_or(DEFAULT_BAUD))),
        (None, Some(address)) => (address, net::dial(address.as_str(), CONNECT_TIMEOUT).map(OwnedFd::from)),
        (None, None) => return Err(Error::usage("a console needs `device` or `tcp`")),
    };
    let opened = opened.context(|| format!("cannot open the console {}", place.value));
    let port = opened.map_err(|error| blame_lab(error).at(&place.span))?;
    let (no_stderr, _) = io::pipe().context(|| "cannot open the console")?;
    Channel::new(port.try_clone().context(|| "cannot open the console")?, port, no_stderr.into())
}

fn open_device(path: &Path, baud: u32) -> io::Result<OwnedFd> {
    let port = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(path)?;
    // Two readers would each get part of the output. Terminal programs take the same lock.
    port.try_lock().map_err(|_| io::Error::other("another program is using it"))?;
    let mut modes = tcgetattr(&port)?;
    modes.make_raw();
    modes.set_speed(baud)?;
    modes.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    // Dropping DTR on close resets some boards.
    modes.control_modes -= ControlModes::CRTSCTS | ControlModes::HUPCL | ControlModes::CSTOPB;
    tcsetattr(&port, OptionalActions::Now, &modes)?;
    Ok(port.into())
}

/// Copies the console to the log. Once stopped, it still takes what is waiting.
fn record(console: &Console, mut port: Option<Channel>, mut log: File, stopped: &Cancel) {
    let mut written = 0;
    let mut is_last_round = false;
    while !is_last_round {
        is_last_round = stopped.is_cancelled();
        port.take_if(|channel| channel.has_ended());
        let Some(channel) = &mut port else {
            // A USB adapter that the board powers goes away with it, and comes back.
            port = stopped.sleep(Cancel::POLL * 2).and_then(|()| open(console)).ok();
            continue;
        };
        channel.exchange(&[], Cancel::POLL);
        let output = std::mem::take(&mut channel.received[STDOUT]);
        written += output.len();
        if log.write_all(&output).is_err() || written > MAX_RECORDED_BYTES {
            let _ = writeln!(log, "\n[the recording stops here]");
            return;
        }
    }
}
