//! A long-lived `sh` on the board, which runs one command after another.
//!
//! A command costs one round trip. Whatever the login printed is dropped up to a greeting, and a command's output ends
//! at a random mark that carries its status. No mark means that the command was lost, never that it succeeded.

use super::shell::{Channel, STDERR, STDOUT, Shell, last_words};
use super::{Command, Streams};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, text::shell_word};
use boardrig_recipe::no_telemetry;
use memchr::memmem;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// How long a login may take.
const LOGIN: Duration = Duration::from_secs(30);
/// Linux takes at most 128 KiB in one argument.
const LONGEST_ARGUMENT: usize = 100_000;
/// Of the login's noise, only this much is kept.
const NOISE: usize = 16 << 10;

#[derive(Clone)]
pub enum Privilege {
    User,
    Sudo { password: Option<String> },
}

/// What the login shell knew.
#[derive(Clone, Debug, Default)]
pub struct Login {
    pub home: String,
    /// The port that the SSH server listens on, as the board sees it.
    pub port: Option<u16>,
}

pub struct Worker {
    pub channel: Channel,
    /// The value of `BOARDRIG_JOB` in it and in all that it starts.
    pub tag: String,
}

pub struct Ended {
    pub status: u8,
    /// The command's process group, if something is still running in it.
    pub strays: Option<u32>,
}

/// Fails when waiting should stop.
pub type Patience<'a> = &'a dyn Fn() -> Result<()>;

fn mark() -> String {
    format!("@boardrig-{:032x}", fastrand::u128(..))
}

impl Worker {
    pub fn start(shell: &dyn Shell, privilege: &Privilege, tag: String, ctx: &TaskContext) -> Result<(Worker, Login)> {
        let (greeting, prompt) = (mark(), mark());
        let sudo = match privilege {
            Privilege::User => String::new(),
            Privilege::Sudo { password: None } => "sudo -n ".to_owned(),
            Privilege::Sudo { .. } => format!("sudo -S -p {prompt} "),
        };
        // One line with plain quoting, which fish and csh read as sh does. The greeting is in two pieces, so that a
        // login that echoes its command does not greet.
        let (head, tail) = greeting.split_at(4);
        let no_telemetry: String = no_telemetry().map(|(name, value)| format!("{name}={value} ")).collect();
        let start = format!(
            "echo {head}\"{tail}\" >&2; echo {head}\"{tail}\" \"${{2##* }} $1\"; cd /; exec env -i LC_ALL=C \
             {no_telemetry}BOARDRIG_JOB={tag} PATH=\"$PATH:/usr/local/sbin:/usr/sbin:/sbin\" sh"
        );
        let line = format!("exec {sudo}sh -c '{start}' sh \"$HOME\" \"$SSH_CONNECTION\"");
        let mut channel = shell.open(&line, ctx)?;
        let (begun, mut answered) = (Instant::now(), false);
        let facts = loop {
            channel.exchange(&[], Cancel::POLL);
            if let [Some(out), Some(err)] = [STDOUT, STDERR].map(|at| marked_line(&channel.received[at], &greeting)) {
                let facts =
                    String::from_utf8_lossy(&channel.received[STDOUT][out.0 + greeting.len()..out.1]).into_owned();
                channel.received[STDOUT].drain(..=out.1);
                channel.received[STDERR].drain(..=err.1);
                break facts;
            }
            if let (Privilege::Sudo { password: Some(password) }, Some(at)) =
                (privilege, memmem::find(&channel.received[STDERR], prompt.as_bytes()))
            {
                if std::mem::replace(&mut answered, true) {
                    return Err(Error::usage("sudo refused the password").help("correct `sudo: {password: …}`"));
                }
                channel.received[STDERR].drain(..at + prompt.len());
                channel.exchange(format!("{password}\n").as_bytes(), LOGIN);
            }
            ctx.cancel.check()?;
            if channel.has_ended() || begun.elapsed() > LOGIN {
                return Err(shell.failure().unwrap_or_else(|| no_shell(&channel, privilege)));
            }
            for noise in &mut channel.received {
                if memmem::find(noise, greeting.as_bytes()).is_none() {
                    noise.drain(..noise.len().saturating_sub(NOISE));
                }
            }
        };
        let (port, home) = facts.get(1..).and_then(|facts| facts.split_once(' ')).unwrap_or_default();
        Ok((Worker { channel, tag }, Login { home: home.to_owned(), port: port.parse().ok() }))
    }

    /// Runs a command, unless the file `fence` is gone. After a command with `stdin`, or an error, the worker is spent.
    pub fn run(&mut self, command: &Command, fence: Option<&str>, streams: Streams, wait: Patience) -> Result<Ended> {
        let Streams { stdin, stdout, stderr } = streams;
        let mark = mark();
        let text = framed(command, fence, &mark, stdin.is_some(), stderr.is_none())?;
        let mut flow = Flow { channel: &mut self.channel, mark: &mark, stdout, stderr, wait, ends: [None, None] };
        flow.send(text.as_bytes())?;
        if let Some(feed) = stdin {
            // The shell reads ahead, so the data has to wait until it has read the whole command.
            while flow.ends[STDOUT].is_none() {
                flow.step(&[])?;
            }
            flow.ends[STDOUT] = None;
            let mut buffered = io::BufWriter::with_capacity(64 << 10, &mut flow);
            feed(&mut buffered)?;
            buffered.into_inner().map_err(io::IntoInnerError::into_error).context(|| "cannot send to the board")?;
            flow.channel.end_input();
        }
        while flow.ends.contains(&None) {
            flow.step(&[])?;
        }
        let end = flow.ends[STDOUT].take().unwrap_or_default();
        let mut words = end.split_whitespace();
        let status = words.next().and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| Error::lab("the board's shell gave no exit status"))?;
        Ok(Ended { status, strays: words.next().and_then(|group| group.parse().ok()) })
    }
}

fn no_shell(channel: &Channel, privilege: &Privilege) -> Error {
    let said = last_words(&channel.received.concat());
    match (channel.has_ended(), privilege) {
        (false, _) => Error::lab(format!("the login gave no shell within {} s{said}", LOGIN.as_secs()))
            .help("the account's start-up files must not wait for input"),
        (true, Privilege::Sudo { .. }) => Error::usage(format!("sudo gave no shell{said}"))
            .help("allow the account to use sudo, and give its password as `sudo: {password: {env: NAME}}`"),
        (true, Privilege::User) => Error::usage(format!("the login gave no shell{said}"))
            .help("the account must be able to run `sh`: one that is limited to SFTP will not do"),
    }
}

/// The text that makes the worker run a command and report its end.
///
/// The command runs in the foreground, since `&` would make it ignore SIGINT, and in a session of its own, so that one
/// `kill -0` tells whether it left anything running. Variables are set by the shell, and so reach no command line.
fn framed(command: &Command, fence: Option<&str>, mark: &str, fed: bool, merged: bool) -> Result<String> {
    let mut text = String::from("{ ");
    if let Some(fence) = fence {
        let _ = write!(text, "[ -e {} ] || exit; ", shell_word(fence));
    }
    if fed {
        let _ = write!(text, "echo {mark}; ");
    }
    let input = if fed { "" } else { "</dev/null" };
    // Data that the command left unread must never be taken for commands.
    let last = if fed { "exit; " } else { "" };
    let errors = if merged { "2>&1" } else { "" };
    text.push_str(": \"${_setsid=$(command -v setsid)}\"; ");
    // A subshell has no `$$` of its own, and `read` would take a system call for each byte of /proc/self/stat.
    let _ = write!(text, "_job=$(cd -P /proc/self; echo \"${{PWD##*/}}\"; cd /; exec >&4 4>&- {errors} {input}; ");
    if let Some(dir) = &command.dir {
        let _ = write!(text, "cd {} || exit 126; ", shell_word(dir));
    }
    for (name, value) in &command.env {
        let mut letters = name.chars().enumerate();
        if name.is_empty()
            || !letters.all(|(at, c)| c == '_' || c.is_ascii_alphabetic() || at > 0 && c.is_ascii_digit())
        {
            return Err(Error::failed(format!("`{name}` cannot be the name of a variable on a board")));
        }
        let _ = write!(text, "export {name}={}; ", shell_word(value));
    }
    let (shell, script) = (command.shell.command().join(" "), shell_word(&command.script));
    let _ = if command.inline {
        write!(text, "eval {script}")
    } else if command.script.len() <= LONGEST_ARGUMENT || fed {
        write!(text, "exec $_setsid {shell} -c -- {script}")
    } else {
        write!(text, "printf %s {script} | $_setsid {shell} -c 'eval \"$(cat)\"'")
    };
    let _ = writeln!(
        text,
        "); _status=$?; kill -0 \"-$_job\" 2>/dev/null || _job=; echo {mark} >&2; echo {mark} $_status $_job; {last}}} 4>&1"
    );
    if text.contains('\0') {
        return Err(Error::failed("a script or variable for a board cannot hold a NUL character"));
    }
    Ok(text)
}

/// Where the mark starts, and where its line ends.
fn marked_line(bytes: &[u8], mark: &str) -> Option<(usize, usize)> {
    let start = memmem::find(bytes, mark.as_bytes())?;
    Some((start, start + memchr::memchr(b'\n', &bytes[start..])?))
}

/// How many bytes surely come before the mark.
fn before_mark(bytes: &[u8], mark: &str) -> usize {
    let mut tails = bytes.len().saturating_sub(mark.len())..bytes.len();
    memmem::find(bytes, mark.as_bytes())
        .or_else(|| tails.find(|&at| mark.as_bytes().starts_with(&bytes[at..])))
        .unwrap_or(bytes.len())
}

/// One command's bytes on their way in and out.
struct Flow<'a, 'b> {
    channel: &'a mut Channel,
    mark: &'a str,
    stdout: &'b mut dyn Write,
    stderr: Option<&'b mut dyn Write>,
    wait: Patience<'a>,
    /// What followed the mark on each stream.
    ends: [Option<String>; 2],
}

impl Flow<'_, '_> {
    fn step(&mut self, input: &[u8]) -> Result<usize> {
        self.step_within(input, Cancel::POLL)
    }

    fn step_within(&mut self, input: &[u8], wait: Duration) -> Result<usize> {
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
            let sink = match &mut self.stderr {
                Some(stderr) if stream == STDERR => stderr,
                _ => &mut self.stdout,
            };
            let output = before_mark(received, self.mark);
            if output > 0 {
                sink.write_all(&received[..output]).context(|| "cannot keep the board's output")?;
                received.drain(..output);
            }
            if let Some((_, end)) = marked_line(received, self.mark) {
                self.ends[stream] = Some(String::from_utf8_lossy(&received[self.mark.len()..end]).into_owned());
                received.drain(..=end);
            }
        }
        Ok(taken)
    }

    fn send(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() && self.ends[STDOUT].is_none() {
            bytes = &bytes[self.step(bytes)?..];
        }
        Ok(())
    }
}

impl Write for Flow<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.step_within(&[], Duration::ZERO).map_err(io::Error::other)?;
        if self.ends[STDOUT].is_some() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_start_the_mark_is_held_back() {
        assert_eq!(before_mark(b"temp=41\n", "@mark"), 8);
        assert_eq!(before_mark(b"a@b@ma", "@mark"), 3);
        assert_eq!(before_mark(b"no newline@mark 0", "@mark"), 10);
    }

    #[test]
    fn a_shell_that_is_gone_loses_only_a_command_whose_end_it_did_not_mark() {
        for (said, kind) in [("@mark 0\n", io::ErrorKind::BrokenPipe), ("", io::ErrorKind::Other)] {
            let closed_after = |text: &str| {
                let (reader, mut writer) = io::pipe().unwrap();
                writer.write_all(text.as_bytes()).unwrap();
                reader.into()
            };
            let input = io::pipe().unwrap().1.into();
            let channel = &mut Channel::new(input, closed_after(said), closed_after(said)).unwrap();
            let (stdout, wait) = (&mut io::sink(), &|| Ok(()));
            let mut flow = Flow { channel, mark: "@mark", stdout, stderr: None, wait, ends: [None, None] };
            while !flow.channel.has_ended() {
                flow.step(&[]).unwrap();
            }
            assert_eq!(flow.flush().unwrap_err().kind(), kind);
        }
    }
}
