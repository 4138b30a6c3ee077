//! Arguments, and everything that is printed. Results go to stdout; progress and errors go to stderr.

mod baseline;
mod boards;
mod compare;
mod context;
mod diagnostic;
mod flash;
mod parse;
mod report;
mod results;

use crate::base::Result;
use clap::{Parser, Subcommand};
use context::Context;
use std::path::PathBuf;
use std::process::ExitCode;

/// Reproducible builds and benchmarks for edge-AI boards.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Arguments {
    /// Work in this folder
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".", hide_default_value = true)]
    dir: PathBuf,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Boards(boards::Args),
    Flash(flash::Args),
    Results(results::Args),
    Baseline(baseline::Args),
    Compare(compare::Args),
    Report(report::Args),
    Parse(parse::Args),
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let context = Context::new(arguments.dir, arguments.json);
    ExitCode::from(dispatch(arguments.command, &context).unwrap_or_else(|error| context.fail(error)))
}

fn dispatch(command: Command, context: &Context) -> Result<u8> {
    match command {
        Command::Boards(args) => boards::run(args, context),
        Command::Flash(args) => flash::run(args, context),
        Command::Results(args) => results::run(args, context),
        Command::Baseline(args) => baseline::run(args, context),
        Command::Compare(args) => compare::run(args, context),
        Command::Report(args) => report::run(args, context),
        Command::Parse(args) => parse::run(args, context),
    }
}
