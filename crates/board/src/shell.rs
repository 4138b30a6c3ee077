//! The one thing that a way to a board must offer: starting a command with its three streams attached.

use boardrig_core::{Cancel, Context, Error, Result, TaskContext};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub trait Shell: Send + Sync {
    /// Hands a command line to the board's login shell.
    fn open(&self, command: &str, ctx: &TaskContext) -> Result<Channel>;

    /// The same on a terminal, for a person.
    fn open_terminal(&self, _command: &str, _size: Window, _monitor: &TaskContext) -> Result<Channel> {
        Err(Error::usage("this board offers no terminal").help("give a command after `--`"))
    }

    fn resize(&self, _size: Window) {}

    /// Why no command can be started any more.
    fn failure(&self) -> Option<Error> {
        None
    }

    /// Gives up on the board, without waiting for it.
    fn close(&self) {}
}

#[derive(Clone, Copy, PartialEq)]
pub struct Window {
    pub columns: u16,
    pub rows: u16,
}

/// The streams of a running command, and what has been read from them but not yet used.
pub struct Channel {
    input: Option<OwnedFd>,
    /// Stdout and stderr, each until its end.
    outputs: [Option<OwnedFd>; 2],
    pub(super) received: [Vec<u8>; 2],
}

pub(super) const STDOUT: usize = 0;
pub(super) const STDERR: usize = 1;

impl Channel {
    pub fn new(input: OwnedFd, stdout: OwnedFd, stderr: OwnedFd) -> Result<Channel> {
        for fd in [&input, &stdout, &stderr] {
            rustix::io::ioctl_fionbio(fd, true).context(|| "cannot set up a channel")?;
        }
        Ok(Channel { input: Some(input), outputs: [Some(stdout), Some(stderr)], received: Default::default() })
    }

    /// Waits until something can move, adds what arrived to `received`, and returns how much of `input` was taken.
    /// Input for a command that no longer reads is dropped.
    pub(super) fn exchange(&mut self, input: &[u8], wait: Duration) -> usize {
        let writable = self.input.iter().filter(|_| !input.is_empty()).map(|fd| PollFd::new(fd, PollFlags::OUT));
        let readable = self.outputs.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN));
        if input.is_empty() || self.input.is_some() {
            let _ = poll(&mut readable.chain(writable).collect::<Vec<_>>(), Timespec::try_from(wait).ok().as_ref());
        }
        let again = |cause: rustix::io::Errno| matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
        for (output, received) in self.outputs.iter_mut().zip(&mut self.received) {
            let Some(fd) = output else { continue };
            // Sized by what is waiting, so that hundreds of quiet channels hold no memory.
            received.reserve(rustix::io::ioctl_fionread(&fd).unwrap_or(0).max(64) as usize);
            match rustix::io::read(&fd, rustix::buffer::spare_capacity(received)) {
                Ok(1..) => {}
                Err(cause) if again(cause) => {}
                _ => *output = None,
            }
        }
        match self.input.as_ref().filter(|_| !input.is_empty()).map(|fd| rustix::io::write(fd, input)) {
            Some(Ok(taken)) => taken,
            Some(Err(cause)) if again(cause) => 0,
            _ => input.len(),
        }
    }

    pub(super) fn end_input(&mut self) {
        if let Some(fd) = self.input.take() {
            // One socket may carry stdout as well, and then closing this copy of it says nothing.
            let _ = rustix::net::shutdown(&fd, rustix::net::Shutdown::Write);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.outputs.iter().all(Option::is_none)
    }

    /// Takes the next whole line of stdout.
    pub(super) fn line(&mut self) -> Option<String> {
        let end = memchr::memchr(b'\n', &self.received[STDOUT])?;
        let line: Vec<u8> = self.received[STDOUT].drain(..=end).collect();
        Some(String::from_utf8_lossy(&line[..end]).into_owned())
    }
}

/// The last thing that a command said, as the end of a message.
pub(super) fn last_words(output: &[u8]) -> String {
    let text = boardrig_core::text::plain(output);
    let last = text.lines().map(str::trim).rfind(|line| !line.is_empty());
    last.map(|line| format!(": {}", line.chars().take(300).collect::<String>())).unwrap_or_default()
}

/// Connects to the first of a name's addresses that answers.
pub(super) fn dial(to: impl ToSocketAddrs, patience: Duration) -> std::io::Result<TcpStream> {
    let none = Err(std::io::Error::other("the name has no address"));
    to.to_socket_addrs()?
        .fold(none, |stream, address| stream.or_else(|_| TcpStream::connect_timeout(&address, patience)))
}

/// Runs blocking work, which has deadlines of its own, in a way that Ctrl-C can walk away from.
pub(super) fn interruptible<T: Send + 'static>(
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(done.send(work()))).context(|| "cannot start a thread")?;
    loop {
        match result.recv_timeout(Cancel::POLL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => cancel.check()?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::failed("a thread panicked")),
        }
    }
}
