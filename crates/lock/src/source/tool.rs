//! Runs apt, git and pip, and tells a fault of the network from a wrong request by what they print.

use boardrig_core::{Class, Error, Result, TaskContext, fs, process};
use std::process::Command;
use std::time::Duration;

const ERROR_PREFIXES: [&str; 4] = ["E: ", "fatal: ", "error: ", "ssh: "];
const NETWORK_FAULTS: [&str; 17] = [
    "could not connect",
    "couldn't connect",
    "unable to connect",
    "failed to connect",
    "connection refused",
    "connection reset",
    "connection failed",
    "connection closed",
    "could not resolve",
    "failure resolving",
    "timed out",
    "unreachable",
    "no route to host",
    "early eof",
    "empty reply",
    "returned error: 5",
    "returned error: 429",
];

/// A command that answers in English.
pub fn command(program: &str, help: &str) -> Result<Command> {
    let path = fs::find_program(program).ok_or_else(|| Error::lab(format!("{program} is not installed")).help(help))?;
    let mut command = Command::new(path);
    command.env("LC_ALL", "C");
    Ok(command)
}

/// The command's stdout. A failure quotes the lines in which the tool says what went wrong.
pub fn output(command: Command, ctx: &TaskContext) -> Result<String> {
    output_within(command, None, ctx)
}

/// The same with a time limit.
pub fn output_within(command: Command, timeout: Option<Duration>, ctx: &TaskContext) -> Result<String> {
    let mut apart = ctx.clone();
    apart.log = ctx.log.sibling();
    let outcome = process::capture(command, timeout, &apart);
    let lines = apart.log.tail(100);
    for line in &lines {
        ctx.log.line(line);
    }
    outcome.map_err(|error| {
        if error.class == Class::Cancelled {
            return error;
        }
        let causes = lines.iter().filter_map(|line| ERROR_PREFIXES.iter().find_map(|start| line.strip_prefix(start)));
        let causes: Vec<&str> = causes.map(|cause| cause.trim_end_matches('.')).take(3).collect();
        let message = ctx.log.mask(&if causes.is_empty() { error.message } else { causes.join("; ") });
        let all = lines.join("\n").to_lowercase();
        // apt puts two spaces on each side of an HTTP status.
        let mut faults = ["  500  ", "  502  ", "  503  ", "  504  ", "  429  "].iter().chain(&NETWORK_FAULTS);
        if faults.any(|fault| all.contains(fault)) {
            Error::lab(message).help("check the network, and run again")
        } else if all.contains("no space left") {
            Error::failed(message).help("the disk is full: free some space, and run again")
        } else {
            Error::failed(message)
        }
    })
}
