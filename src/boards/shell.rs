//! `boardrig boards shell`: a login for a person, or one command with its streams passed through, under the lease.

use crate::context::Context;
use boardrig_board::{Command, Streams, read_stdin};
use boardrig_core::{Cancel, Class, Context as _, Error, Result, text};
use boardrig_recipe::units;
use serde_json::json;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// The options of `boards shell`.
#[derive(clap::Args)]
pub struct Args {
    board: String,
    /// Give up on a board that another run holds after this long
    #[arg(long, value_name = "DURATION")]
    wait: Option<units::Duration>,
    /// Do not take the lease: look at a board while a run uses it, which may disturb that run
    #[arg(long, conflicts_with = "wait")]
    no_lease: bool,
    /// Stop the command after this long
    #[arg(long, value_name = "DURATION", requires = "command")]
    timeout: Option<units::Duration>,
    /// A script as one argument, or a program and its arguments, after `--`
    command: Vec<String>,
}

/// Returns the command's exit status.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let access = super::find_bootable(&context.project()?, &args.board, context)?;
    let ctx = &context.ctx();
    let wait = if args.no_lease { Some(Duration::ZERO) } else { args.wait.map(|wait| wait.0) };
    access.occupy(wait, ctx)?;
    let mut session = access.connect(ctx)?;
    if !args.no_lease {
        session.lease("boards shell", wait, ctx)?;
    }
    let script = match &args.command[..] {
        [] if io::stdin().is_terminal() && !context.json => return session.interact(ctx).map(|()| 0),
        [] => "exec sh".to_owned(),
        [script] => script.clone(),
        words => words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" "),
    };
    let timeout = args.timeout.map_or(Duration::MAX, |timeout| timeout.0);
    let mut command = Command::new(format!("cd 2>/dev/null || :; set +eu\n{script}"), timeout);
    command.env.insert("HOME".to_owned(), session.home().to_owned());
    let stdin = &mut forward_stdin;
    if !context.json {
        // Unbuffered, so that a prompt that ends in no newline shows.
        let stdout = &mut File::from(io::stdout().as_fd().try_clone_to_owned().context(|| "cannot write")?);
        let streams = Streams { stdin: Some(stdin), stdout, stderr: Some(&mut io::stderr()) };
        return session.exec(&command, streams, ctx).map_err(without_recipe_help);
    }
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let streams = Streams { stdin: Some(stdin), stdout: &mut stdout, stderr: Some(&mut stderr) };
    let status = session.exec(&command, streams, ctx).map_err(without_recipe_help)?;
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    context.output(|| json!({"board": access.name, "exit": status, "stdout": stdout, "stderr": stderr}), String::new);
    Ok(status)
}

/// The help for a timeout speaks of a recipe's key, and there is no recipe here.
fn without_recipe_help(error: Error) -> Error {
    if error.class == Class::Failed { Error { help: None, ..error } } else { error }
}

/// Passes on this process's stdin until it ends, or the command does.
fn forward_stdin(to: &mut dyn Write) -> Result<()> {
    while let Some(bytes) = read_stdin(Cancel::POLL / 5) {
        match to.write_all(&bytes).and_then(|()| to.flush()) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
            sent => sent.context(|| "the command was stopped")?,
        }
    }
    Ok(())
}
