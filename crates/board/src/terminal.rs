//! A person at a board: an interactive shell, or its serial console.

use super::shell::{Channel, Window};
use super::{Access, Session, console};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, text::shell_word};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use std::io::{self, Write};
use std::time::Duration;

/// Ctrl-], as in telnet.
const ESCAPE: u8 = 0x1d;

/// Keeps this machine's terminal in raw mode, if there is one.
struct Raw(Option<Termios>);

impl Raw {
    fn enter() -> Raw {
        let before = tcgetattr(io::stdin()).ok();
        if let Some(mut raw) = before.clone() {
            raw.make_raw();
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
        }
        Raw(before)
    }
}

impl Drop for Raw {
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

fn window() -> Window {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0);
    size.map_or(Window { columns: 80, rows: 24 }, |size| Window { columns: size.ws_col, rows: size.ws_row })
}

/// Joins this machine's terminal to a channel, until that ends or `go_on` says no to what was typed.
fn relay(mut channel: Channel, mut go_on: impl FnMut(&[u8]) -> Result<bool>) -> Result<()> {
    let _raw = Raw::enter();
    let (mut typed, mut open) = (Vec::new(), true);
    while !channel.has_ended() {
        if open && typed.is_empty() {
            let read = read_stdin(Duration::ZERO);
            (open, typed) = (read.is_some(), read.unwrap_or_default());
        }
        if !go_on(&typed)? {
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

impl Session {
    /// Runs the account's login shell on this machine's terminal, until it ends.
    pub fn interact(&self, ctx: &TaskContext) -> Result<()> {
        let tag = format!("BOARDRIG_JOB={}-wt-", self.token);
        if self.access.board.local.is_some() {
            let mut shell = std::process::Command::new("/bin/sh");
            shell
                .args(["-c", &format!("{tag} exec \"${{SHELL:-sh}}\"")])
                .status()
                .context(|| "cannot start a shell")?;
            return Ok(());
        }
        let line = format!("exec sh -c {}", shell_word(&format!("export {tag}; exec \"${{SHELL:-sh}}\" -l")));
        let mut size = window();
        let channel = self.link.shell.open_terminal(&line, size, ctx)?;
        relay(channel, |_| {
            if std::mem::replace(&mut size, window()) != size {
                self.link.shell.resize(size);
            }
            ctx.cancel.check().map(|()| true)
        })?;
        self.lost().map_or(Ok(()), Err)
    }
}

impl Access {
    /// Joins this machine's terminal to the serial console, until Ctrl-] or the console's end.
    pub fn attach_console(&self, ctx: &TaskContext) -> Result<()> {
        let stated = self.board.console.as_ref().ok_or_else(|| {
            Error::usage(format!("board {} has no console", self.name)).help("give it `console:` in its recipe")
        })?;
        let port = console::open(stated)?;
        let opening = || "cannot open the console";
        let (nothing, _) = io::pipe().context(opening)?;
        let channel = Channel::new(port.try_clone().context(opening)?.into(), port.into(), nothing.into())?;
        ctx.info(format!("the console of {}; Ctrl-] leaves it", self.name));
        relay(channel, |typed| ctx.cancel.check().map(|()| !typed.contains(&ESCAPE)))
    }
}
