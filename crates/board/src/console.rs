//! A board's serial console, on a device or behind a raw TCP serial server.

use super::power::blame_lab;
use boardrig_core::{Cancel, Context, Error, Result, fs};
use boardrig_recipe::Console;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{ControlModes, OptionalActions, tcgetattr, tcsetattr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::Duration;

const BAUD: u32 = 115_200;
/// A console that never stops talking must not fill the disk.
const MOST: u64 = 32 << 20;

/// Opens the console for reading and writing, without blocking.
pub(super) fn open(console: &Console) -> Result<File> {
    let (place, opened) = match (&console.device, &console.tcp) {
        (Some(device), _) => (device, open_device(&device.path()?, console.baud.unwrap_or(BAUD))),
        (None, Some(address)) => (address, open_tcp(address)),
        (None, None) => return Err(Error::usage("a console needs `device` or `tcp`")),
    };
    opened
        .context(|| format!("cannot open the console {}", place.value))
        .map_err(|error| blame_lab(error).at(&place.span))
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
    let stream = super::shell::dial(address, Duration::from_secs(5))?;
    stream.set_nonblocking(true)?;
    Ok(OwnedFd::from(stream).into())
}

/// Appends a console's output to a file until it is dropped.
pub struct Recording {
    stop: Cancel,
    thread: Option<JoinHandle<()>>,
}

impl Recording {
    pub(super) fn start(console: &Console, path: &Path) -> Result<Recording> {
        let mut port = Some(open(console)?);
        let append = || File::options().create(true).append(true).open(path);
        let mut log = fs::with_parents(path, append).context(|| format!("cannot write {}", path.display()))?;
        let stop = Cancel::default();
        let (console, stopped) = (console.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            let (mut buffer, mut written) = ([0; 4096], 0);
            loop {
                let last = stopped.is_cancelled();
                match port.as_mut().map(|port| port.read(&mut buffer)) {
                    Some(Ok(count @ 1..)) => {
                        written += count as u64;
                        if log.write_all(&buffer[..count]).is_err() || written > MOST {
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
                        port = stopped.sleep(Cancel::POLL * 2).and_then(|()| open(&console)).ok();
                    }
                }
                if last {
                    return;
                }
            }
        });
        Ok(Recording { stop, thread: Some(thread) })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stop.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}
