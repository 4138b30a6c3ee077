//! `archive` builds targets and writes all that they need into one file. `rebuild` builds them again from that file's
//! content, and compares.

use super::execute::{Executed, execute_and_keep};
use super::{Building, Selection, Summary};
use crate::{Context, diagnostic, flash, summary};
use boardrig_core::{Class, Error, Result, text};
use boardrig_engine::Mode;
use boardrig_engine::plan::Plan;
use boardrig_engine::release::{self, Archived, Difference, Format, Record};
use boardrig_recipe::Project;
use bytesize::ByteSize;
use serde_json::{Value, json};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Write one file from which these targets rebuild offline, to the same bytes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig archive golden
  boardrig archive golden bundle --locked --output golden-1.4.tar.zst")]
pub struct ArchiveArgs {
    /// The images, steps or models of the release
    #[arg(value_name = "TARGET", required = true)]
    targets: Vec<String>,
    /// The file to write: .tar, .tar.gz or .tar.zst [default: out/NAME-release.tar]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave this boardrig program out
    #[arg(long)]
    no_binary: bool,
    /// Archive even steps that use the network, run on a board or are not reproducible
    #[arg(long)]
    incomplete: bool,
    #[command(flatten)]
    building: Building,
}

/// Build an unpacked archive's targets offline, and check that they have the archived bytes
#[derive(clap::Args)]
#[command(after_help = "Example, after `tar xf golden-release.tar`:\n  boardrig -C golden-release rebuild")]
pub struct RebuildArgs {
    /// Builds at a time [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub fn archive(args: ArchiveArgs, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let selection = Selection { targets: args.targets, boards: Vec::new(), only: Vec::new() };
    let plan = context.plan(selection.planner(&project), errors)?;
    check_archivable(&plan, args.incomplete)?;
    let usual = project.root.join(format!("out/{}.tar", release::folder_name(&plan)));
    let output = &args.output.map_or(usual, |output| context.path(&output));
    let format = Format::of(output)?;

    let options = args.building.options(Mode::Run);
    let Executed { mut summary, locked, workspace } = execute_and_keep(context, &project, &plan, &options, None)?;
    let mut archived = None;
    if summary.exit == 0 {
        let request =
            release::Request { locked: &locked, workspace: &workspace, output, format, with_binary: !args.no_binary };
        archived = release::write(&request, &flash::progress(context)).map_err(|error| fail(&mut summary, error)).ok();
    }
    let fields = json!({"archive": archived.as_ref().map(|archived| archive_json(output, archived))});
    let closing = archived.map(|archived| archive_text(output, &archived)).unwrap_or_default();
    Ok(conclude(context, &project, &plan, &summary, fields, &closing))
}

fn check_archivable(plan: &Plan, may_be_incomplete: bool) -> Result<()> {
    if let Some(cell) = plan.tasks.iter().find(|task| task.is_cell()) {
        let error = Error::usage(format!("{} is measured, and only what is built can be archived", cell.recipe.id()));
        return Err(error.help("name the images, steps or models themselves"));
    }
    if !plan.tasks.iter().any(|task| task.is_target) {
        return Err(Error::usage("these targets have nothing to archive").help("name an image, a step or a model"));
    }
    let gaps = Vec::from_iter(release::gaps(plan));
    if !gaps.is_empty() && !may_be_incomplete {
        let error = Error::usage(format!("no archive can promise the same bytes offline: {}", gaps.join("; ")));
        return Err(error.help("make what it fetches or builds a source, or archive the rest with `--incomplete`"));
    }
    Ok(())
}

fn archive_json(path: &Path, Archived { sha256, size, record }: &Archived) -> Value {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    json!({"path": path.to_string_lossy(), "sha256": sha256, "size": size, "needs": record.needs, "gaps": record.gaps})
}

fn archive_text(path: &Path, Archived { sha256, size, record }: &Archived) -> String {
    let shown = path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path).display();
    let mut closing = format!("\nArchive: {shown} ({}, SHA-256 {sha256})\n", ByteSize(*size));
    for (title, lines) in [("A rebuild also needs", &record.needs), ("It is incomplete", &record.gaps)] {
        if !lines.is_empty() {
            closing += &format!("{title}:\n");
            closing.extend(lines.iter().map(|line| format!("  {line}\n")));
        }
    }
    closing
}

pub fn rebuild(args: RebuildArgs, context: &Context) -> Result<u8> {
    let record = Record::open(&context.root()?, &flash::progress(context))?;
    let (project, errors) = context.load()?;
    let selection =
        Selection { targets: record.outputs.keys().cloned().collect(), boards: Vec::new(), only: Vec::new() };
    let plan = context.plan(selection.planner(&project), errors)?;
    let limits = super::Limits { jobs: args.jobs, locked: true, offline: true };
    let options = Building { limits, fail_fast: false }.options(Mode::Run);
    let Executed { mut summary, locked, .. } = execute_and_keep(context, &project, &plan, &options, None)?;
    if summary.exit != 0 {
        return Ok(conclude(context, &project, &plan, &summary, json!({"same": false, "differences": null}), ""));
    }
    let differences = record.differences(&locked)?;
    let mut closing = String::new();
    if differences.is_empty() {
        let count = record.outputs.values().flat_map(|files| files.values()).filter_map(|entry| entry.sha256()).count();
        closing = format!("\nThe same bytes as the archived release, in {}.\n", text::count(count, "file"));
    } else {
        fail(&mut summary, not_the_same(&differences, &record));
    }
    let fields = json!({"same": differences.is_empty(), "differences": differences});
    Ok(conclude(context, &project, &plan, &summary, fields, &closing))
}

fn not_the_same(differences: &[Difference], record: &Record) -> Error {
    let outputs = text::list(differences.iter().map(|one| format!("{}:{}", one.task, one.output)));
    let suspects = record.suspects();
    let help = if suspects.is_empty() {
        "`boardrig verify` tells whether a build depends on the path, the date or the machine".to_owned()
    } else {
        format!("look at these:\n{}", suspects.join("\n"))
    };
    Error::new(Class::Gate, format!("the rebuild differs from the archived release: {outputs}")).help(help)
}

fn fail(summary: &mut Summary, error: Error) {
    diagnostic::say(&diagnostic::render(&error));
    summary.fail(error);
}

/// Prints the run as `run` does, with these further JSON fields or closing lines, and returns its exit code.
fn conclude(context: &Context, project: &Project, plan: &Plan, summary: &Summary, fields: Value, closing: &str) -> u8 {
    let mut document = summary::json(plan, summary);
    for (key, value) in fields.as_object().into_iter().flatten() {
        document[key] = value.clone();
    }
    context.output(|| document, || summary::text(project, plan, summary, Mode::Run) + closing);
    summary.exit
}
