//! A board's serial console, on a device or behind a raw TCP serial server.
//!
//! A run records it to a log, and `boards console` attaches a person to it.

use crate::power::blame_lab;
use crate::transport::channel::Channel;
use crate::{Access, background::Background, net, terminal};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs};
use boardrig_recipe::{Console, file_name};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{ControlModes, OptionalActions, tcgetattr, tcsetattr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_BAUD: u32 = 115_200;
/// A console that never stops talking must not fill the disk.
const MAX_RECORDED_BYTES: u64 = 32 << 20;
/// Ctrl-], as in telnet.
const ESCAPE: u8 = 0x1d;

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
        let port = open(stated)?;
        let input = port.try_clone().context(|| "cannot open the console")?;
        let (no_stderr, _) = io::pipe().context(|| "cannot open the console")?;
        let channel = Channel::new(input.into(), port.into(), no_stderr.into())?;
        ctx.info(format!("the console of {}; Ctrl-] leaves it", self.name));
        terminal::relay(channel, Some(ESCAPE), &ctx.cancel, || ())
    }
}

/// Opens the console for reading and writing, without blocking.
fn open(console: &Console) -> Result<File> {
    let (place, opened) = match (&console.device, &console.tcp) {
        (Some(device), _) => (device, open_device(&device.path()?, console.baud.unwrap_or(DEFAULT_BAUD))),
        (None, Some(address)) => (address, open_tcp(address)),
        (None, None) => return Err(Error::usage("a console needs `device` or `tcp`")),
    };
    let opened = opened.context(|| format!("cannot open the console {}", place.value));
    opened.map_err(|error| blame_lab(error).at(&place.span))
}

fn open_device(path: &Path, baud: u32) -> io::Result<File> {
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
    Ok(port)
}

fn open_tcp(address: &str) -> io::Result<File> {
    let stream = net::dial(address, Duration::from_secs(5))?;
    stream.set_nonblocking(true)?;
    Ok(OwnedFd::from(stream).into())
}

/// Copies the console to the log. Once stopped, it still takes what is waiting.
fn record(console: &Console, mut port: Option<File>, mut log: File, stopped: &Cancel) {
    let mut buffer = [0; 4096];
    let mut written = 0;
    loop {
        let is_last_round = stopped.is_cancelled();
        match port.as_mut().map(|port| port.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => {
                written += count as u64;
                if log.write_all(&buffer[..count]).is_err() || written > MAX_RECORDED_BYTES {
                    let _ = writeln!(log, "\n[the recording stops here]");
                    return;
                }
                if count == buffer.len() {
                    continue;
                }
            }
            Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => {
                let mut fds: Vec<_> = port.iter().map(|port| PollFd::new(port, PollFlags::IN)).collect();
                let _ = poll(&mut fds, Timespec::try_from(Cancel::POLL).ok().as_ref());
            }
            // A USB adapter that the board powers goes away with it, and comes back.
            _ => {
                drop(port.take());
                port = stopped.sleep(Cancel::POLL * 2).and_then(|()| open(console)).ok();
            }
        }
        if is_last_round {
            return;
        }
    }
}
