//! A long-lived `sh` on the board, which runs one command after another.
//!
//! A command costs one round trip. Whatever the login printed is dropped up to a greeting, and a command's output ends
//! at a random mark that carries its status. No mark means that the command was lost, never that it succeeded.

use super::{Command, Streams};
use crate::transport::Connection;
use crate::transport::channel::{Channel, STDERR, STDOUT, last_line};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, text::shell_word};
use boardrig_recipe::{Board, ShortOr, no_telemetry};
use memchr::memmem;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

const PRELUDE: &str = include_str!("sh/prelude.sh");

/// How long a login may take.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Linux takes at most 128 KiB in one argument.
const MAX_ARGUMENT_BYTES: usize = 100_000;
/// Of the login's noise, only this much is kept.
const MAX_NOISE_BYTES: usize = 16 << 10;

/// As whom commands run.
pub enum Privilege {
    User,
    Sudo { password: Option<String> },
}

impl Privilege {
    /// What the board's `sudo:` says.
    pub fn of(board: &Board, ctx: &TaskContext) -> Result<Privilege> {
        Ok(match &board.sudo {
            None | Some(ShortOr::Short(false)) => Privilege::User,
            Some(ShortOr::Short(true)) => Privilege::Sudo { password: None },
            Some(ShortOr::Long(sudo)) => Privilege::Sudo { password: Some(sudo.password.reveal(&ctx.log)?) },
        })
    }
}

/// What the login shell knew.
#[derive(Clone)]
pub struct Login {
    pub home: String,
    /// The port that the SSH server listens on, as the board sees it.
    pub port: Option<u16>,
}

/// An `sh` that waits for commands.
pub struct RemoteShell {
    pub channel: Channel,
    /// The value of `BOARDRIG_JOB` in it and in all that it starts.
    pub tag: String,
    pub login: Login,
    /// What is still to be sent in front of a command.
    prelude: &'static str,
}

/// How a command ended.
pub struct Ended {
    pub status: u8,
    /// The command's process, which leads its group, if something that it started is still running.
    pub leftovers: Option<u32>,
}

/// A file on the board without which a command must not start.
type Fence<'a> = Option<&'a String>;
/// Fails when waiting should stop.
pub type KeepWaiting<'a> = &'a dyn Fn() -> Result<()>;

fn mark() -> String {
    format!("@boardrig-{:032x}", fastrand::u128(..))
}

impl RemoteShell {
    /// Starts `sh` with a clean environment, through sudo if need be, and waits for its greeting.
    pub fn start(connection: &dyn Connection, privilege: &Privilege, tag: String, ctx: &TaskContext) -> Result<Self> {
        let greeting = mark();
        let prompt = mark();
        // sudo has the tag too, to be killed with its shell: it stops itself when the shell is stopped, and would stay so.
        let sudo = match privilege {
            Privilege::User => String::new(),
            Privilege::Sudo { password: None } => format!("env BOARDRIG_JOB={tag} sudo -n "),
            Privilege::Sudo { .. } => format!("env BOARDRIG_JOB={tag} sudo -S -p {prompt} "),
        };
        // One line with plain quoting, which fish and csh read as sh does. The greeting is in two pieces, so that a
        // login that echoes its command does not greet.
        let (head, tail) = greeting.split_at(4);
        let no_telemetry: String = no_telemetry().map(|(name, value)| format!("{name}={value} ")).collect();
        let start = format!(
            "type env >/dev/null 2>&1 || {{ echo env: not found >&2; exit; }}; \
             echo {head}\"{tail}\" >&2; echo {head}\"{tail}\" \"${{2##* }} $1\"; cd /; exec env -i LC_ALL=C \
             {no_telemetry}BOARDRIG_JOB={tag} PATH=\"$PATH:/usr/local/sbin:/usr/sbin:/sbin\" sh"
        );
        let line = format!("exec {sudo}sh -c '{start}' sh \"$HOME\" \"$SSH_CONNECTION\"");
        let mut channel = connection.open(&line, ctx)?;
        let begun = Instant::now();
        let mut sent_password = false;
        let facts = loop {
            channel.exchange(&[], Cancel::POLL);
            let [stdout, stderr] = &mut channel.received;
            if let (Some(facts), Some(noise)) = (after_mark(stdout, &greeting), after_mark(stderr, &greeting)) {
                stderr.drain(..=noise.end);
                break take_through(stdout, facts);
            }
            if let Privilege::Sudo { password: Some(password) } = privilege
                && let Some(at) = memmem::find(stderr, prompt.as_bytes())
            {
                if std::mem::replace(&mut sent_password, true) {
                    return Err(Error::usage("sudo refused the password").help("correct `sudo: {password: …}`"));
                }
                stderr.drain(..at + prompt.len());
                channel.exchange(format!("{password}\n").as_bytes(), LOGIN_TIMEOUT);
            }
            ctx.cancel.check()?;
            if channel.has_ended() || begun.elapsed() > LOGIN_TIMEOUT {
                let cause = connection.failure().or_else(|| connection.diagnose());
                return Err(cause.unwrap_or_else(|| no_shell(&channel, privilege)));
            }
            for noise in &mut channel.received {
                if memmem::find(noise, greeting.as_bytes()).is_none() {
                    noise.drain(..noise.len().saturating_sub(MAX_NOISE_BYTES));
                }
            }
        };
        let (port, home) = facts.get(1..).and_then(|facts| facts.split_once(' ')).unwrap_or_default();
        let login = Login { home: home.to_owned(), port: port.parse().ok() };
        Ok(RemoteShell { channel, tag, login, prelude: PRELUDE })
    }

    /// Runs a command, unless its fence is gone. After a command with `stdin`, or an error, the shell is spent.
    pub fn run(&mut self, command: &Command, fence: Fence, streams: &mut Streams, wait: KeepWaiting) -> Result<Ended> {
        let stdin = streams.stdin.take();
        let mark = mark();
        let text = framed(command, fence, &mark, stdin.is_some(), streams.stderr.is_none())?;
        let text = [std::mem::take(&mut self.prelude), &text].concat();
        let mut exchange = Exchange { channel: &mut self.channel, mark: &mark, streams, wait, ends: [None, None] };
        exchange.send(text.as_bytes())?;
        if let Some(feed) = stdin {
            // The shell reads ahead, so the data has to wait until it has read the whole command.
            while exchange.ends[STDOUT].is_none() {
                exchange.step(&[], Cancel::POLL)?;
            }
            exchange.ends[STDOUT] = None;
            let mut buffered = io::BufWriter::with_capacity(64 << 10, &mut exchange);
            feed(&mut buffered)?;
            buffered.into_inner().map_err(io::IntoInnerError::into_error).context(|| "cannot send to the board")?;
            exchange.channel.end_input();
        }
        while exchange.ends.contains(&None) {
            exchange.step(&[], Cancel::POLL)?;
        }
        let end = exchange.ends[STDOUT].take().unwrap_or_default();
        let mut words = end.split_whitespace();
        let status = words.next().and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| Error::lab("the board's shell gave no exit status"))?;
        Ok(Ended { status, leftovers: words.next().and_then(|group| group.parse().ok()) })
    }
}

fn no_shell(channel: &Channel, privilege: &Privilege) -> Error {
    let said = last_line(&channel.received.concat());
    match privilege {
        // Only its words tell why sshd ended a login that it had accepted.
        _ if said.contains("Password change required") => {
            Error::usage(format!("the account's password has expired{said}"))
                .help("log in once with `ssh`, and choose a new password")
        }
        _ if !channel.has_ended() => {
            Error::lab(format!("the login gave no shell within {} s{said}", LOGIN_TIMEOUT.as_secs()))
                .help("the account's start-up files must not wait for input")
        }
        Privilege::Sudo { .. } => Error::usage(format!("sudo gave no shell{said}"))
            .help("allow the account to use sudo, and give its password as `sudo: {password: {env: NAME}}`"),
        Privilege::User => Error::usage(format!("the login gave no shell{said}"))
            .help("the account must be able to run `sh` and `env`: one that is limited to SFTP will not do"),
    }
}

/// The text that makes the shell run a command and report its end.
///
/// The command runs in the foreground, since `&` would make it ignore SIGINT, and in a session of its own, so that one
/// `kill -0` tells whether it left anything running. A board without `setsid` has to search for the command's tag
/// instead, which is the shell's with `job` behind it. Variables are set by the shell, and so reach no command line.
fn framed(command: &Command, fence: Fence, mark: &str, has_input: bool, merged: bool) -> Result<String> {
    let mut text = String::from("{ ");
    if let Some(fence) = fence {
        let _ = write!(text, "[ -e {} ] || exit; ", shell_word(fence));
    }
    if has_input {
        let _ = write!(text, "echo {mark}; ");
    }
    let input = if has_input { "" } else { "</dev/null" };
    // Data that the command left unread must never be taken for commands.
    let last = if has_input { "exit; " } else { "" };
    let errors = if merged { "2>&1" } else { "" };
    if command.outputs.is_some() {
        text.push_str("note_job_start; ");
    } else if !command.inline {
        text.push_str("[ -n \"$_setsid\" ] || note_job_start; ");
    }
    // A subshell has no `$$` of its own, and `read` would take a system call for each byte of /proc/self/stat.
    // Only mksh needs that, since it does not follow this link.
    text.push_str("_job=$(cd -P /proc/self; _job=${PWD##*/}; [ \"$_job\" != self ] || read -r _job _rest <stat; ");
    let _ = write!(text, "echo \"$_job\"; cd /; exec >&4 4>&- {errors} {input}; ");
    if let Some(dir) = &command.dir {
        let _ = write!(text, "cd {} || exit 126; ", shell_word(dir));
    }
    for (name, value) in &command.env {
        let has_valid_start = name.starts_with(|first: char| !first.is_ascii_digit());
        if !has_valid_start || !name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric()) {
            return Err(Error::failed(format!("`{name}` cannot be the name of a variable on a board")));
        }
        let _ = write!(text, "export {name}={}; ", shell_word(value));
    }
    let mut has_leftovers = String::from("kill -0 \"-$_job\" 2>/dev/null");
    if !command.inline {
        text.push_str("BOARDRIG_JOB=${BOARDRIG_JOB}job; ");
        has_leftovers += " || { [ -z \"$_setsid\" ] && has_left; }";
    }
    let mut shell = command.shell.command().join(" ");
    if command.daemons {
        shell = format!("${{_setsid:+sh -c \"$_anchor\" sh}} {shell}");
    }
    let script = shell_word(&command.script);
    let _ = if command.inline {
        write!(text, "eval {script}")
    } else if command.script.len() <= MAX_ARGUMENT_BYTES || has_input {
        write!(text, "exec $_setsid {shell} -c -- {script}")
    } else {
        write!(text, "printf %s {script} | $_setsid {shell} -c 'eval \"$(cat)\"'")
    };
    let _ = writeln!(
        text,
        "); _status=$?; {has_leftovers} || _job=; echo {mark} >&2; echo {mark} $_status $_job; {last}}} 4>&1"
    );
    if text.contains('\0') {
        return Err(Error::failed("a script or variable for a board cannot hold a NUL character"));
    }
    Ok(text)
}

/// The rest of the mark's line, once all of that has arrived.
fn after_mark(bytes: &[u8], mark: &str) -> Option<Range<usize>> {
    let start = memmem::find(bytes, mark.as_bytes())? + mark.len();
    Some(start..start + memchr::memchr(b'\n', &bytes[start..])?)
}

/// Returns the text at the end of a line, and removes everything up to the next line.
fn take_through(bytes: &mut Vec<u8>, text: Range<usize>) -> String {
    let taken = String::from_utf8_lossy(&bytes[text.clone()]).into_owned();
    bytes.drain(..=text.end);
    taken
}

/// How many bytes surely come before the mark.
fn before_mark(bytes: &[u8], mark: &str) -> usize {
    let mut tails = bytes.len().saturating_sub(mark.len())..bytes.len();
    memmem::find(bytes, mark.as_bytes())
        .or_else(|| tails.find(|&at| mark.as_bytes().starts_with(&bytes[at..])))
        .unwrap_or(bytes.len())
}

/// One command's bytes on their way in and out.
struct Exchange<'a, 'b> {
    channel: &'a mut Channel,
    mark: &'a str,
    streams: &'a mut Streams<'b>,
    wait: KeepWaiting<'a>,
    /// What followed the mark on each stream.
    ends: [Option<String>; 2],
}

impl Exchange<'_, '_> {
    /// Moves what can be moved within `wait`, and returns how much of `input` was taken.
    fn step(&mut self, input: &[u8], wait: Duration) -> Result<usize> {
        (self.wait)()?;
        if self.channel.has_ended() && self.ends.contains(&None) {
            return Err(Error::lab("the board's shell ended before the command did"));
        }
        let taken = self.channel.exchange(input, wait);
        for (stream, received) in self.channel.received.iter_mut().enumerate() {
            if self.ends[stream].is_some() {
                received.clear();
                continue;
            }
            let sink = match &mut self.streams.stderr {
                Some(stderr) if stream == STDERR => stderr,
                _ => &mut self.streams.stdout,
            };
            let output = before_mark(received, self.mark);
            if output > 0 {
                sink.write_all(&received[..output]).context(|| "cannot keep the board's output")?;
                received.drain(..output);
            }
            self.ends[stream] = after_mark(received, self.mark).map(|end| take_through(received, end));
        }
        Ok(taken)
    }

    fn send(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() && self.ends[STDOUT].is_none() {
            bytes = &bytes[self.step(bytes, Cancel::POLL)?..];
        }
        Ok(())
    }
}

impl Write for Exchange<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.step(&[], Duration::ZERO).map_err(io::Error::other)?;
        if self.ends[STDOUT].is_some() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closed_after(text: &str) -> std::os::fd::OwnedFd {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(text.as_bytes()).unwrap();
        reader.into()
    }

    #[test]
    fn only_what_may_start_the_mark_is_held_back() {
        assert_eq!(before_mark(b"temp=41\n", "@mark"), 8);
        assert_eq!(before_mark(b"a@b@ma", "@mark"), 3);
        assert_eq!(before_mark(b"no newline@mark 0", "@mark"), 10);
    }

    #[test]
    fn a_shell_that_is_gone_loses_only_a_command_whose_end_it_did_not_mark() {
        for (said, kind) in [("@mark 0\n", io::ErrorKind::BrokenPipe), ("", io::ErrorKind::Other)] {
            let input = io::pipe().unwrap().1.into();
            let channel = &mut Channel::new(input, closed_after(said), closed_after(said)).unwrap();
            let streams = &mut Streams { stdin: None, stdout: &mut io::sink(), stderr: None };
            let mut exchange = Exchange { channel, mark: "@mark", streams, wait: &|| Ok(()), ends: [None, None] };
            while !exchange.channel.has_ended() {
                exchange.step(&[], Cancel::POLL).unwrap();
            }
            assert_eq!(exchange.flush().unwrap_err().kind(), kind);
        }
    }
}
