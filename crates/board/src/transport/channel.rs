//! The three streams of a command that runs on a board.
//!
//! Every transport hands out plain file descriptors, so one non-blocking loop serves them all, and a board that stops
//! reading or writing never blocks the caller.

use boardrig_core::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// The streams of a running command, and what has been read from them but not yet used.
pub struct Channel {
    input: Option<OwnedFd>,
    /// Stdout and stderr, each until its end.
    outputs: [Option<OwnedFd>; 2],
    pub received: [Vec<u8>; 2],
}

/// Indexes into `Channel::received`.
pub const STDOUT: usize = 0;
pub const STDERR: usize = 1;

impl Channel {
    /// Makes the descriptors non-blocking.
    pub fn new(input: OwnedFd, stdout: OwnedFd, stderr: OwnedFd) -> Result<Channel> {
        for fd in [&input, &stdout, &stderr] {
            rustix::io::ioctl_fionbio(fd, true).context(|| "cannot set up a channel")?;
        }
        Ok(Channel { input: Some(input), outputs: [Some(stdout), Some(stderr)], received: Default::default() })
    }

    /// Waits until something can move, adds what arrived to `received`, and returns how much of `input` was taken.
    /// Input for a command that no longer reads is dropped.
    pub fn exchange(&mut self, input: &[u8], wait: Duration) -> usize {
        let destination = if input.is_empty() { None } else { self.input.as_ref() };
        let writable = destination.map(|fd| PollFd::new(fd, PollFlags::OUT));
        let readable = self.outputs.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN));
        if input.is_empty() || self.input.is_some() {
            let _ = poll(&mut readable.chain(writable).collect::<Vec<_>>(), Timespec::try_from(wait).ok().as_ref());
        }
        for (output, received) in self.outputs.iter_mut().zip(&mut self.received) {
            let Some(fd) = output else { continue };
            // Sized by what is waiting, so that hundreds of quiet channels hold no memory.
            received.reserve(rustix::io::ioctl_fionread(&fd).unwrap_or(0).max(64) as usize);
            match rustix::io::read(&fd, rustix::buffer::spare_capacity(received)) {
                Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
                _ => *output = None,
            }
        }
        match destination.map(|fd| rustix::io::write(fd, input)) {
            Some(Ok(taken)) => taken,
            Some(Err(Errno::AGAIN | Errno::INTR)) => 0,
            _ => input.len(),
        }
    }

    /// Closes the command's stdin.
    pub fn end_input(&mut self) {
        if let Some(fd) = self.input.take() {
            // One socket may carry stdout as well, and then closing this copy of it says nothing.
            let _ = rustix::net::shutdown(&fd, rustix::net::Shutdown::Write);
        }
    }

    /// Whether more may still come on `STDOUT` or `STDERR`.
    pub fn is_open(&self, stream: usize) -> bool {
        self.outputs[stream].is_some()
    }

    /// Whether both stdout and stderr are closed.
    pub fn has_ended(&self) -> bool {
        self.outputs.iter().all(Option::is_none)
    }

    /// Takes the next whole line of stdout.
    pub fn line(&mut self) -> Option<String> {
        let end = memchr::memchr(b'\n', &self.received[STDOUT])?;
        let line: Vec<u8> = self.received[STDOUT].drain(..=end).collect();
        Some(String::from_utf8_lossy(&line[..end]).into_owned())
    }
}

/// The last line of a command's output as `: LINE`, to end a message with; empty if there is none.
pub fn last_line(output: &[u8]) -> String {
    let text = boardrig_core::text::plain(output);
    let last = text.lines().map(str::trim).rfind(|line| !line.is_empty());
    last.map(|line| format!(": {}", line.chars().take(300).collect::<String>())).unwrap_or_default()
}
