//! Many channels over one libssh2 session, for any number of threads.
//!
//! A libssh2 session cannot be shared, so one thread owns it and never blocks in it. Its `EventLoop` moves bytes between
//! the SSH channels and socket pairs. The [`Multiplexer`] asks it for new channels, and hands out the pairs' other ends.
//!
//! Dropbear 2022.83 to 2024.85 closes a channel that has no command yet whenever another channel's command ends. It still
//! starts the command that was on its way, and aborts the whole connection when it reads that command's output. It reads
//! none without a window, so its channels get theirs only once the command is confirmed, and a closed one is opened anew.

use super::{Stream, login_shell};
use crate::terminal;
use crate::transport::{Channel, Connection};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, locked};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::termios::Winsize;
use ssh2::{BlockDirections, ErrorCode};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

/// How long the server may take to open a channel.
const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
const BUFFER_SIZE: usize = 128 << 10;
/// How much the server may send ahead on a channel, in all and in one packet.
const WINDOW: u32 = 2 << 20;
const PACKET_SIZE: u32 = 32 << 10;
/// The pauses before each attempt at a command. They grow, because the end of an abandoned one can spoil the next.
const PAUSES_MS: [u64; 10] = [0, 10, 20, 40, 80, 160, 320, 640, 1280, 2560];

const SEND_FAILURE: ErrorCode = ErrorCode::Session(-7);
const DISCONNECT: ErrorCode = ErrorCode::Session(-13);
const RECEIVE_FAILURE: ErrorCode = ErrorCode::Session(-43);

/// A logged-in connection through libssh2.
pub struct Multiplexer {
    requests: mpsc::Sender<Request>,
    shared: Arc<Shared>,
}

struct Shared {
    stream: Stream,
    wake: OwnedFd,
    failure: OnceLock<Error>,
    resized: Mutex<Option<Winsize>>,
}

enum Purpose {
    /// With the size of a terminal that is yet to be asked for.
    Exec(String, Option<Winsize>),
    Tunnel(String, u16),
}

#[derive(PartialEq)]
enum Answer {
    Ready,
    /// The server closed the channel without confirming or refusing the command.
    Closed,
}

struct Request {
    purpose: Purpose,
    /// The event loop's ends: the first carries stdin and stdout, and the second stderr.
    ends: Vec<UnixStream>,
    reply: mpsc::Sender<io::Result<Answer>>,
    channel: Option<ssh2::Channel>,
    is_terminal: bool,
}

impl Multiplexer {
    pub(super) fn start(session: ssh2::Session, stream: Stream) -> Result<Multiplexer> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).context(|| "cannot set up SSH")?;
        let shared = Arc::new(Shared { stream, wake, failure: OnceLock::new(), resized: Mutex::default() });
        let (requests, inbox) = mpsc::channel();
        session.set_blocking(false);
        let event_loop = EventLoop { session, shared: shared.clone(), inbox, opening: None, pipes: Vec::new() };
        std::thread::Builder::new().spawn(|| event_loop.run()).context(|| "cannot set up SSH")?;
        Ok(Multiplexer { requests, shared })
    }

    /// A stream to a port that the server can reach.
    pub(super) fn tunnel(&self, host: &str, port: u16, ctx: &TaskContext) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket")?;
        let opened = self.request(Purpose::Tunnel(host.to_owned(), port), vec![theirs], ctx);
        opened.map(|_| ours).map_err(|error| error.during(format!("the jump host cannot reach {host}:{port}")))
    }

    fn exec(&self, command: &str, terminal: Option<Winsize>, ctx: &TaskContext) -> Result<Channel> {
        for pause in PAUSES_MS {
            ctx.cancel.sleep(Duration::from_millis(pause))?;
            let (io, their_io) = UnixStream::pair().context(|| "cannot make a socket")?;
            let (errors, their_errors) = UnixStream::pair().context(|| "cannot make a socket")?;
            let answer =
                self.request(Purpose::Exec(command.to_owned(), terminal), vec![their_io, their_errors], ctx)
                    .map_err(|error| self.failure().unwrap_or_else(|| error.during("the server starts no command")))?;
            if answer == Answer::Ready {
                return Channel::new(
                    io.try_clone().context(|| "cannot make a socket")?.into(),
                    io.into(),
                    errors.into(),
                );
            }
        }
        Err(Error::lab("the server starts no command: it closes each channel without an answer"))
    }

    fn request(&self, purpose: Purpose, ends: Vec<UnixStream>, ctx: &TaskContext) -> Result<Answer> {
        ends.iter().try_for_each(|end| end.set_nonblocking(true)).context(|| "cannot make a socket")?;
        let (reply, answer) = mpsc::channel();
        let _ = self.requests.send(Request { purpose, ends, reply, channel: None, is_terminal: false });
        self.shared.wake();
        let start = Instant::now();
        loop {
            match answer.recv_timeout(Cancel::POLL) {
                Ok(result) => return result.map_err(|cause| Error::lab(cause.to_string())),
                Err(RecvTimeoutError::Timeout) if start.elapsed() < OPEN_TIMEOUT => ctx.cancel.check()?,
                Err(_) => return Err(self.shared.fail(format!("it was silent for {} s", OPEN_TIMEOUT.as_secs()))),
            }
        }
    }
}

impl Connection for Multiplexer {
    fn open(&self, command: &str, ctx: &TaskContext) -> Result<Channel> {
        self.exec(command, None, ctx)
    }

    fn interact(&self, tag: &str, ctx: &TaskContext) -> Result<()> {
        let mut size = terminal::size();
        terminal::relay(self.exec(&login_shell(tag), Some(size), ctx)?, None, &ctx.cancel, || {
            if std::mem::replace(&mut size, terminal::size()) != size {
                *locked(&self.shared.resized) = Some(size);
                self.shared.wake();
            }
        })
    }

    fn failure(&self) -> Option<Error> {
        self.shared.failure.get().cloned()
    }

    fn close(&self) {
        self.shared.fail("the connection was closed".to_owned());
    }
}

impl Drop for Multiplexer {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    /// Ends the connection. The first cause stands.
    fn fail(&self, cause: String) -> Error {
        let error = self.failure.get_or_init(|| Error::lab(cause)).clone();
        let _ = rustix::net::shutdown(&self.stream.socket, rustix::net::Shutdown::Both);
        error
    }
}

/// A channel and the sockets that stand for it.
struct Pipe {
    channel: ssh2::Channel,
    /// Empty once its user has gone or the command has ended, while the channel is being closed.
    ends: Vec<UnixStream>,
    is_terminal: bool,
    /// Stdin that the server has not yet taken.
    up: VecDeque<u8>,
    input_ended: bool,
    /// The server's window was used up.
    stalled: bool,
    sent_eof: bool,
    /// Stdout and stderr that its user has not yet taken.
    down: [VecDeque<u8>; 2],
}

struct EventLoop {
    // Before the session, since channels have to be freed first.
    pipes: Vec<Pipe>,
    opening: Option<Request>,
    session: ssh2::Session,
    shared: Arc<Shared>,
    inbox: mpsc::Receiver<Request>,
}

/// One round over all channels.
struct Round<'a> {
    session: &'a ssh2::Session,
    socket: &'a OwnedFd,
    moved: bool,
    /// Something waits for the server.
    listening: bool,
}

impl Round<'_> {
    /// Runs a libssh2 call; `None` means that it has to wait for the server. A call that has sent half a packet is
    /// repeated until the rest is out, since no other may come between.
    fn call<T, E: Into<io::Error>>(&mut self, mut call: impl FnMut() -> Result<T, E>) -> io::Result<Option<T>> {
        loop {
            match call().map_err(Into::into) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                done => return done.map(Some),
            }
            if matches!(self.session.block_directions(), BlockDirections::Inbound | BlockDirections::None) {
                self.listening = true;
                return Ok(None);
            }
            let mut fds = [PollFd::new(self.socket, PollFlags::OUT)];
            let _ = poll(&mut fds, None);
            if fds[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
                return Err(ErrorKind::ConnectionReset.into());
            }
        }
    }
}

impl EventLoop {
    fn run(mut self) {
        let mut buffer = vec![0; BUFFER_SIZE];
        loop {
            if let Err(cause) = self.round(&mut buffer) {
                // Before the sockets close, so that whoever sees them end finds the reason.
                self.shared.fail(self.explain(&cause));
                return;
            }
        }
    }

    /// Why the connection ended. libssh2's text only says what it was doing, and its code what went wrong.
    fn explain(&self, cause: &io::Error) -> String {
        let is_from_libssh2 = cause.kind() == ErrorKind::Other;
        match ssh2::Error::last_session_error(&self.session).filter(|_| is_from_libssh2).map(|error| error.code()) {
            Some(DISCONNECT) => "the SSH server disconnected; its log may say why".to_owned(),
            None | Some(SEND_FAILURE | RECEIVE_FAILURE) => {
                "the SSH server or the network ended the connection; the server's log may say why".to_owned()
            }
            Some(code) => format!("the SSH connection failed: {} ({cause})", ssh2::Error::from_errno(code).message()),
        }
    }

    fn round(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let mut round =
            Round { session: &self.session, socket: &self.shared.stream.socket, moved: false, listening: false };
        let _ = rustix::io::read(&self.shared.wake, &mut [0; 8]);
        let resized = locked(&self.shared.resized).take();
        let terminal = self.pipes.iter_mut().find(|pipe| pipe.is_terminal && !pipe.ends.is_empty());
        if let (Some(size), Some(pipe)) = (resized, terminal) {
            round.call(|| pipe.channel.request_pty_size(size.ws_col.into(), size.ws_row.into(), None, None))?;
        }
        let mut at = 0;
        while let Some(pipe) = self.pipes.get_mut(at) {
            if !pipe.ends.is_empty() {
                pipe.send(&mut round, buffer)?;
                pipe.receive(&mut round, buffer)?;
            }
            if pipe.ends.is_empty() && round.call(|| pipe.channel.close())?.is_some() {
                self.pipes.remove(at);
            } else {
                at += 1;
            }
        }
        // Last, because any call may read another's answer off the socket, and only for data can that be told afterwards.
        self.opening = match self.opening.take().map_or_else(|| self.inbox.try_recv(), Ok) {
            Ok(request) => request.advance(&mut round, &mut self.pipes),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => return Err(ErrorKind::ConnectionAborted.into()),
        };
        if self.opening.is_some() {
            // The server holds its answer back until its last packet is acknowledged, which Linux delays by 40 ms.
            let _ = rustix::net::sockopt::set_tcp_quickack(round.socket, true);
        }
        let busy = round.moved || self.pipes.iter().any(Pipe::has_work);
        let listen = if round.listening { PollFlags::IN } else { PollFlags::RDHUP };
        let mut fds = vec![PollFd::new(round.socket, listen), PollFd::new(&self.shared.wake, PollFlags::IN)];
        let mut owners = Vec::new();
        for (at, pipe) in self.pipes.iter().enumerate() {
            for (stream, end) in pipe.ends.iter().enumerate() {
                let mut interest = PollFlags::empty();
                interest.set(PollFlags::IN, stream == 0 && pipe.wants_input());
                interest.set(PollFlags::OUT, !pipe.down[stream].is_empty());
                fds.push(PollFd::new(end, interest));
                owners.push(at);
            }
        }
        let _ = poll(&mut fds, Some(&Timespec { tv_sec: i64::from(!busy), tv_nsec: 0 }));
        if !round.listening && !fds[0].revents().is_empty() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        let hung_up = fds[2..].iter().zip(owners).filter(|(fd, _)| fd.revents().contains(PollFlags::HUP));
        for at in hung_up.map(|(_, at)| at).collect::<Vec<_>>() {
            self.pipes[at].ends.clear();
        }
        Ok(())
    }
}

impl Request {
    /// Returns itself while the server has yet to answer.
    fn advance(mut self, round: &mut Round, pipes: &mut Vec<Pipe>) -> Option<Request> {
        let session = round.session;
        let result = round.call(|| {
            let channel = match (&mut self.channel, &self.purpose) {
                (Some(channel), _) => channel,
                (slot, Purpose::Exec(..)) => {
                    slot.insert(session.channel_open("session", first_window(session), PACKET_SIZE, None)?)
                }
                (slot, Purpose::Tunnel(host, port)) => slot.insert(session.channel_direct_tcpip(host, *port, None)?),
            };
            let Purpose::Exec(command, terminal) = &mut self.purpose else { return Ok(()) };
            if let Some(size) = terminal {
                let kind = std::env::var("TERM").unwrap_or_else(|_| "vt100".to_owned());
                channel.request_pty(&kind, None, Some((size.ws_col.into(), size.ws_row.into(), 0, 0)))?;
                *terminal = None;
                self.is_terminal = true;
            }
            channel.exec(command)
        });
        let result = match result {
            Ok(Some(())) => Ok(Answer::Ready),
            Ok(None) if self.channel.as_ref().is_some_and(ssh2::Channel::eof) => Ok(Answer::Closed),
            Ok(None) => return Some(self),
            Err(cause) => Err(cause),
        };
        round.moved = true;
        if let Some(channel) = self.channel {
            pipes.push(Pipe {
                channel,
                ends: if matches!(result, Ok(Answer::Ready)) { self.ends } else { Vec::new() },
                is_terminal: self.is_terminal,
                up: VecDeque::new(),
                input_ended: false,
                stalled: false,
                sent_eof: false,
                down: Default::default(),
            });
        }
        let _ = self.reply.send(result);
        None
    }
}

/// The window of a channel until its command is confirmed.
fn first_window(session: &ssh2::Session) -> u32 {
    let is_dropbear = session.banner().is_some_and(|banner| banner.contains("dropbear"));
    if is_dropbear { 0 } else { WINDOW }
}

impl Pipe {
    fn wants_input(&self) -> bool {
        self.up.is_empty() && !self.input_ended
    }

    /// Whether libssh2 already holds something that the next round could use.
    fn has_work(&self) -> bool {
        let room = self.down[..self.ends.len()].iter().all(VecDeque::is_empty);
        let readable = room && (self.channel.read_window().available > 0 || self.channel.eof());
        !self.ends.is_empty() && (readable || self.stalled && self.channel.write_window().remaining > 0)
    }

    fn send(&mut self, round: &mut Round, buffer: &mut [u8]) -> io::Result<()> {
        if self.wants_input() {
            match (&self.ends[0]).read(buffer) {
                Ok(count @ 1..) => self.up.extend(&buffer[..count]),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                _ => self.input_ended = true,
            }
        }
        while !self.up.is_empty() {
            let Some(count @ 1..) = round.call(|| self.channel.write(self.up.as_slices().0))? else {
                self.stalled = self.channel.write_window().remaining == 0;
                round.listening = true;
                return Ok(());
            };
            self.up.drain(..count);
            round.moved = true;
        }
        self.stalled = false;
        if self.input_ended && !self.sent_eof {
            self.sent_eof = round.call(|| self.channel.send_eof())?.is_some();
        }
        Ok(())
    }

    fn receive(&mut self, round: &mut Round, buffer: &mut [u8]) -> io::Result<()> {
        // libssh2 itself only refills the window to its first size.
        let window = self.channel.read_window().remaining;
        if window < WINDOW / 4 * 3 {
            round.call(|| self.channel.adjust_receive_window((WINDOW - window).into(), true))?;
        }
        for (stream, (down, mut end)) in self.down.iter_mut().zip(&self.ends).enumerate() {
            if down.is_empty() {
                let mut stream = self.channel.stream(stream as i32);
                let count = round.call(|| stream.read(buffer))?.unwrap_or(0);
                down.extend(&buffer[..count]);
            }
            if !down.is_empty() {
                // If its user has gone, the next poll says so.
                let count = end.write(down.as_slices().0).unwrap_or(0);
                down.drain(..count);
                round.moved |= count > 0;
            }
        }
        if self.channel.eof() && self.down.iter().all(VecDeque::is_empty) {
            self.ends.clear();
        }
        Ok(())
    }
}
