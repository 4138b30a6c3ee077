//! Arguments, and everything that is printed. Results go to stdout; progress and errors go to stderr.

mod baseline;
mod bench;
mod bisect;
mod boards;
mod check;
mod ci;
mod compare;
mod context;
mod diagnostic;
mod doctor;
mod flash;
mod flash_card;
mod gc;
mod init;
mod logs;
mod man;
mod parse;
mod plan;
mod profile;
mod progress;
mod report;
mod results;
mod run;
mod schema;
mod show;
mod study;
mod summary;
mod tune;

use boardrig_core::{Error, Result};
use boardrig_image::chroot;
use clap::{CommandFactory, Parser, Subcommand};
use context::Context;
use std::path::PathBuf;
use std::process::ExitCode;

/// Reproducible builds and benchmarks for edge-AI boards.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
#[command(
    after_help = "Examples:\n  boardrig bench model.onnx\n  boardrig init lab\n  boardrig -C lab run\n  boardrig help run"
)]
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
    Bench(bench::Args),
    Init(init::Args),
    Check(check::Args),
    Plan(plan::Args),
    Run(run::Args),
    Bisect(bisect::Args),
    Profile(profile::Args),
    Tune(tune::Args),
    Lock(run::LockArgs),
    Verify(run::VerifyArgs),
    Archive(run::release::ArchiveArgs),
    Rebuild(run::release::RebuildArgs),
    Boards(boards::Args),
    Flash(flash::Args),
    Results(results::Args),
    Baseline(baseline::Args),
    Compare(compare::Args),
    Report(report::Args),
    Parse(parse::Args),
    Show(show::Args),
    Logs(logs::Args),
    Doctor(doctor::Args),
    Gc(gc::Args),
    Schema(schema::Args),
    /// Print the completion script for a shell
    #[command(
        after_help = "Example:\n  boardrig completions bash > ~/.local/share/bash-completion/completions/boardrig"
    )]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    Man(man::Args),
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == chroot::ARGUMENT) {
        return ExitCode::from(chroot::serve());
    }
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            let message = error.to_string().trim_start_matches("error: ").trim_end().to_owned();
            return ExitCode::from(Context::new(PathBuf::new(), true).fail(Error::usage(message)));
        }
        Err(error) => error.exit(),
    };
    boardrig_core::fs::fix_umask();
    grow_heap_in_large_steps();
    let context = Context::new(arguments.dir, arguments.json);
    ExitCode::from(dispatch(arguments.command, &context).unwrap_or_else(|error| context.fail(error)))
}

/// glibc otherwise makes a system call for every page that a thread's heap gains. Untouched pages cost nothing.
fn grow_heap_in_large_steps() {
    // SAFETY: no other thread is running yet.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 4 << 20)
    };
}

fn dispatch(command: Command, context: &Context) -> Result<u8> {
    match command {
        Command::Bench(args) => bench::run(args, context),
        Command::Init(args) => init::run(args, context),
        Command::Check(args) => check::run(args, context),
        Command::Plan(args) => plan::run(args, context),
        Command::Run(args) => run::run(args, context),
        Command::Bisect(args) => bisect::run(args, context),
        Command::Profile(args) => profile::run(args, context),
        Command::Tune(args) => tune::run(args, context),
        Command::Lock(args) => run::lock(args, context),
        Command::Verify(args) => run::verify(args, context),
        Command::Archive(args) => run::release::archive(args, context),
        Command::Rebuild(args) => run::release::rebuild(args, context),
        Command::Boards(args) => boards::run(args, context),
        Command::Flash(args) => flash::run(args, context),
        Command::Results(args) => results::run(args, context),
        Command::Baseline(args) => baseline::run(args, context),
        Command::Compare(args) => compare::run(args, context),
        Command::Report(args) => report::run(args, context),
        Command::Parse(args) => parse::run(args, context),
        Command::Show(args) => show::run(args, context),
        Command::Logs(args) => logs::run(args, context),
        Command::Doctor(args) => doctor::run(args, context),
        Command::Schema(args) => schema::run(args, context),
        Command::Gc(args) => gc::run(args, context),
        Command::Man(args) => man::run(args, context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "boardrig", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            context.output(|| serde_json::json!({"script": script}), || script.clone());
            Ok(0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_accepts_them() {
        for command in Arguments::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<&str> = help.lines().filter(|line| line.starts_with("  boardrig ")).collect();
            assert!(!examples.is_empty(), "`{}` has no example", command.get_name());
            for example in examples {
                let words = example.split_whitespace().take_while(|word| *word != ">");
                let found = Arguments::command().try_get_matches_from(words.map(|word| word.trim_matches('\'')));
                assert_eq!(found.unwrap().subcommand_name(), Some(command.get_name()));
            }
        }
    }
}
