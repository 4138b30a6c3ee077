//! Joins this machine's terminal to a board, for `boards shell` and `boards console`.

use crate::transport::channel::Channel;
use boardrig_core::{Cancel, Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, Winsize, tcgetattr, tcgetwinsize, tcsetattr};
use std::io::{self, Write};
use std::time::Duration;

/// Ctrl-], which leaves a terminal that has no other way out.
pub const ESCAPE: u8 = 0x1d;

/// Keeps this machine's terminal in raw mode, if there is one.
struct RawMode(Option<Termios>);

impl RawMode {
    fn enter() -> RawMode {
        let before = tcgetattr(io::stdin()).ok();
        if let Some(mut raw) = before.clone() {
            raw.make_raw();
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
        }
        RawMode(before)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, before);
        }
    }
}

/// What stdin has within `wait`: nothing yet is empty, and its end is `None`.
pub fn read_stdin(wait: Duration) -> Option<Vec<u8>> {
    let stdin = io::stdin();
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Timespec::try_from(wait).ok().as_ref()) != Ok(1) {
        return Some(Vec::new());
    }
    let mut bytes = Vec::with_capacity(64 << 10);
    rustix::io::read(&stdin, rustix::buffer::spare_capacity(&mut bytes)).is_ok_and(|count| count > 0).then_some(bytes)
}

/// The size of this machine's terminal, or 80 by 24.
pub fn size() -> Winsize {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0);
    size.unwrap_or(Winsize { ws_col: 80, ws_row: 24, ws_xpixel: 0, ws_ypixel: 0 })
}

/// Joins this machine's terminal to a channel, until that ends or `escape` is typed. Calls `tick` many times a second.
pub fn relay(mut channel: Channel, escape: Option<u8>, cancel: &Cancel, mut tick: impl FnMut()) -> Result<()> {
    let _raw = RawMode::enter();
    let mut typed = Vec::new();
    let mut stdin_is_open = true;
    while !channel.has_ended() {
        if stdin_is_open && typed.is_empty() {
            let read = read_stdin(Duration::ZERO);
            stdin_is_open = read.is_some();
            typed = read.unwrap_or_default();
        }
        tick();
        cancel.check()?;
        if escape.is_some_and(|escape| typed.contains(&escape)) {
            break;
        }
        typed.drain(..channel.exchange(&typed, Cancel::POLL / 5));
        for received in &mut channel.received {
            let mut stdout = io::stdout();
            stdout.write_all(&std::mem::take(received)).and_then(|()| stdout.flush()).context(|| "cannot write")?;
        }
    }
    Ok(())
}
