//! Channels through an adbd that has no `shell_v2`, such as Buildroot's, which is from Android 4.2.
//!
//! Such an adbd gives each shell a terminal, with one stream of output and no end of input. So a channel takes two shells,
//! one of which only shows stderr. Input is typed: Ctrl-V quotes a control character, Ctrl-D hands over what has been
//! typed, and Ctrl-D alone is the end. The command itself sees three pipes.

use super::Device;
use crate::terminal;
use crate::transport::channel::{Channel, STDERR, last_line};
use crate::transport::local::Children;
use boardrig_core::text::{shell_line, shell_word};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

const SCRIPT: &str = include_str!("legacy.sh");

const CTRL_D: u8 = 0x04;
const CTRL_V: u8 = 0x16;
/// A terminal drops what goes beyond 4 KiB in a line.
const LINE_BYTES: usize = 2048;

/// Ends the input, also when boardrig is killed. The first Ctrl-D may then be quoted, and the second may end a line.
const END_INPUT: &str = r"cat; printf '\004\004\004'";

fn pipe() -> Result<(PipeReader, PipeWriter)> {
    io::pipe().context(|| "cannot make a pipe")
}

/// A shell that runs `line`, and prints to `output`, as adb itself does.
fn shell(device: &Device, line: &str, output: PipeWriter) -> Result<Command> {
    let mut command = device.shell();
    command.args(["-e", "none", &(shell_line(SCRIPT) + line)]);
    command.stderr(output.try_clone().context(|| "cannot make a pipe")?).stdout(output);
    Ok(command)
}

/// Starts a command line on the device.
pub fn open(device: &Device, line: &str, ctx: &TaskContext) -> Result<Channel> {
    let (input_reader, input) = pipe()?;
    let (stdout, stdout_writer) = pipe()?;
    let (stderr, stderr_writer) = pipe()?;
    let mut channel = Channel::new(input.into(), stdout.into(), stderr.into())?;

    device.shells.spawn(shell(device, "show_errors", stderr_writer)?.stdin(Stdio::null()))?;
    let pid = await_error_pipe(&mut channel, device, ctx)?;

    let (typed, keyboard) = pipe()?;
    let (ended, ended_writer) = pipe()?;
    let mut end_input = Command::new("/bin/sh");
    device.shells.spawn(end_input.args(["-c", END_INPUT]).stdin(typed).stdout(ended_writer).stderr(Stdio::null()))?;
    let line = format!("run_between_pipes {pid} {}", shell_word(line));
    device.shells.spawn(shell(device, &line, stdout_writer)?.stdin(ended))?;
    std::thread::spawn(move || type_all(input_reader, keyboard));
    Ok(channel)
}

/// The process on the device whose stdout leads to the channel's stderr.
fn await_error_pipe(channel: &mut Channel, device: &Device, ctx: &TaskContext) -> Result<u32> {
    let serial = &device.serial;
    let start = Instant::now();
    while channel.is_open(STDERR) && start.elapsed() < super::TIMEOUT {
        ctx.cancel.check()?;
        channel.exchange(&[], Cancel::POLL);
        let said = String::from_utf8_lossy(&channel.received[STDERR]).into_owned();
        let Some((answer, _)) = said.split_once("@boardrig ").and_then(|(_, rest)| rest.split_once('\n')) else {
            continue;
        };
        if let Some(tool) = answer.trim().strip_prefix("lacks ") {
            return Err(Error::usage(format!("{serial} has no `{tool}`, which an adbd without `shell_v2` needs"))
                .help(format!("add `{tool}` to the device's image; BusyBox has it")));
        }
        if let Some(pid) = answer.strip_prefix("pipe ").and_then(|pid| pid.parse().ok()) {
            channel.received[STDERR].clear();
            return Ok(pid);
        }
    }
    super::devices::check(serial, ctx)?;
    Err(Error::lab(format!("the adbd of {serial} gave no shell{}", last_line(&channel.received[STDERR]))))
}

/// Types the input into a terminal, so that its reader gets exactly those bytes.
fn type_all(mut input: PipeReader, mut keyboard: PipeWriter) -> io::Result<()> {
    let mut line = [0; LINE_BYTES];
    loop {
        let count = match input.read(&mut line) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        let mut keys = Vec::with_capacity(2 * count + 1);
        for &byte in &line[..count] {
            // NUL is no key, and models hold a lot of it.
            if byte.is_ascii_control() && byte != 0 {
                keys.push(CTRL_V);
            }
            keys.push(byte);
        }
        keys.push(CTRL_D);
        keyboard.write_all(&keys)?;
    }
}

/// Runs a command line on this machine's terminal. adb would leave that as it is, and echo each key a second time.
pub fn interact(device: &Device, line: &str, ctx: &TaskContext) -> Result<()> {
    let size = terminal::size();
    let line = format!("stty sane rows {} cols {}; {line}", size.ws_row, size.ws_col);
    let client = Children::default();
    let channel = client.start(device.shell().args(["-e", "none", &line]))?;
    let relayed = terminal::relay(channel, Some(terminal::ESCAPE), &ctx.cancel, || ());
    client.kill_all();
    relayed
}
