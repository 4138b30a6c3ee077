//! `run`, `verify` and `lock`: three ways through the same plan.
//!
//! This file has their arguments, and plans what each asks for. `execute` runs the plan.

mod coverage;
mod culprits;
mod execute;
mod judging;
mod known;
mod optional;
mod ranges;
mod record;
pub mod release;
mod resume;
mod webhook;

pub use execute::{Options, check_lock, execute};
pub use judging::baseline_cells;
pub use optional::Optional;
pub use record::Summary;

use super::{Context, diagnostic, summary};
use boardrig_core::{Class, Error, Result, text};
use boardrig_engine::plan::{Plan, Planner};
use boardrig_engine::states::{OtherSide, SourceRevision};
use boardrig_engine::{Mode, ReadAhead, Settings, out_folder};
use boardrig_lock::{Policy, Update};
use boardrig_recipe::{Kind, Project, Reference};
use boardrig_report::latest;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Build, measure, gate and report
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig run quickstart
  boardrig run 'upper[lang=en]' --jobs 4
  boardrig run nightly --locked --wait 30m
  boardrig run nightly --at app=v1.2
  boardrig run nightly --against origin/main")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    building: Building,
    /// Finish the interrupted run of the same targets and --at; a finished cell is measured again only if its pins or
    /// its board have changed
    #[arg(long)]
    resume: bool,
    /// Start or replace the pipeline's baseline with this run's valid results
    #[arg(long)]
    accept: bool,
    /// Take this git source at another revision, and leave the lock alone; may be repeated
    #[arg(long, value_name = "SOURCE=REV")]
    at: Vec<SourceRevision>,
    /// Instead of using a baseline, measure alternately with this revision of a source, or of the project, and compare
    /// the two; nothing is stored
    #[arg(long, value_name = "[SOURCE=]REV", conflicts_with_all = ["accept", "resume"])]
    against: Option<OtherSide>,
    /// Give up on a board that is in use after this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

/// Rebuild under another path, date, time zone, host name and umask, and name what differs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boardrig verify golden")]
pub struct VerifyArgs {
    /// What to rebuild, with all that it needs [default: as for `run`]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    #[command(flatten)]
    building: Building,
}

/// Add missing pins to boardrig.lock, or move existing ones
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig lock\n  boardrig lock --update onnxruntime")]
pub struct LockArgs {
    /// Pin only what these need [default: all that the project uses]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Resolve these sources and toolchains afresh; with no name, all of them
    #[arg(long, value_name = "NAME", num_args = 0.., conflicts_with_all = ["locked", "offline"])]
    update: Option<Vec<String>>,
    #[command(flatten)]
    building: Building,
}

#[derive(clap::Args, Clone, Default)]
pub struct Selection {
    /// [KIND/]NAME[[axis=value,…]] [default: `default` in boardrig.yaml, or else all of the project's own]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Measure only on this board or board type; it replaces `local` in a benchmark that does not list it
    #[arg(long = "board", value_name = "NAME", value_delimiter = ',')]
    boards: Vec<String>,
    /// Measure only these cells of the targets, such as 'spin[threads=2]'; a pipeline's gates still apply
    #[arg(long, value_name = "CELLS")]
    only: Vec<String>,
}

#[derive(clap::Args, Default)]
struct Building {
    #[command(flatten)]
    limits: Limits,
    /// Stop at the first failure
    #[arg(long)]
    fail_fast: bool,
}

// What every command that builds may be held to.
#[derive(clap::Args, Default)]
pub struct Limits {
    /// How many builds run in parallel [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Exit 2 rather than change boardrig.lock
    #[arg(long)]
    locked: bool,
    /// Download nothing, and turn the shared cache off; cached and local files still work
    #[arg(long)]
    offline: bool,
}

impl Limits {
    pub fn policy(&self) -> Policy {
        Policy { locked: self.locked, offline: self.offline, update: Update::Nothing }
    }

    pub fn settings(&self) -> Settings {
        Settings { jobs: self.jobs.map(usize::from), ..Settings::default() }
    }
}

impl Building {
    fn options(&self, mode: Mode) -> Options {
        let settings = Settings { mode, fail_fast: self.fail_fast, ..self.limits.settings() };
        Options { settings, policy: self.limits.policy(), ..Options::default() }
    }
}

impl Selection {
    pub fn planner<'p>(&self, project: &'p Project) -> Planner<'p> {
        let mut planner = Planner::new(project, &self.boards);
        planner.only(&self.only);
        planner.targets(&self.targets);
        planner
    }

    /// Plans the benchmarks of these cells in another version of the project, as far as that has them.
    fn counterparts<'p>(&self, plan: &Plan, other: &'p Project) -> Result<Plan<'p>> {
        let cells = plan.tasks.iter().filter(|task| task.is_cell());
        let mut benchmarks = BTreeSet::from_iter(cells.map(|cell| cell.recipe.id()));
        benchmarks.retain(|id| other.by_id(id).is_some());
        let mut planner = Planner::new(other, &self.boards);
        if !benchmarks.is_empty() {
            planner.targets(&Vec::from_iter(benchmarks));
        }
        planner.into_plan()
    }
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    // A run that ends before it has a report, however it ends, must not leave an older one as the latest.
    let root = context.root()?;
    let (project, errors) = context.load().inspect_err(|_| latest::withdraw(&root))?;
    let state_dir = project.state_dir();
    let store = std::thread::spawn(move || ReadAhead::try_open(&state_dir));
    let mut planner = args.selection.planner(&project);
    planner.is_paired = args.against.is_some();
    let plan = context.plan(planner, errors);
    let store = store.join().ok().flatten();
    let plan = plan.inspect_err(|_| latest::withdraw(&root))?;
    if plan.tasks.is_empty() || plan.tasks.iter().any(|task| task.is_cell()) {
        latest::withdraw(&root);
    }
    if plan.tasks.is_empty() {
        return Err(Error::usage("there is nothing to run")
            .help("name a target, or add a step, benchmark or pipeline in a `.yaml` file below `recipes/`"));
    }
    if args.against.is_some() && plan.tasks.iter().all(|task| !task.is_cell()) {
        return Err(Error::usage("`--against` compares measurements, and these targets have none")
            .help("name a benchmark, or a pipeline that has one"));
    }
    let mut targets = args.selection.targets.clone();
    if targets.is_empty() {
        targets.extend(project.settings.default.iter().map(|target| target.value.clone()));
    }
    let mut options = Options {
        targets,
        accept: args.accept,
        narrowed: !args.selection.boards.is_empty() || !args.selection.only.is_empty(),
        resume: args.resume,
        at: args.at,
        against: args.against,
        selection: args.selection,
        ..args.building.options(Mode::Run)
    };
    options.settings.wait = args.wait;
    options.settings.keeps_ingredients = options.against.is_none();
    let summary = execute(context, &project, &plan, &options, store)?;
    let answer = answer(context, &project, &plan, &summary, Mode::Run);
    if let Err(error) = context.try_print(&answer) {
        diagnostic::say(&diagnostic::render(&error));
        return Ok(record::fail_afterwards(&project, &plan, &summary, &error));
    }
    // The process is about to end, and freeing a large plan piece by piece would only delay that.
    std::mem::forget(plan);
    std::mem::forget(project);
    Ok(summary.exit)
}

pub fn verify(args: VerifyArgs, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let plan = context
        .plan(Selection { targets: args.targets, boards: Vec::new(), only: Vec::new() }.planner(&project), errors)?;
    if !plan.tasks.iter().any(|task| task.is_build()) {
        return Err(Error::usage("these targets build nothing, so there is nothing to verify")
            .help("name a step, an image or a model, or something that needs one"));
    }
    conclude(context, &project, &plan, &args.building.options(Mode::Verify))
}

pub fn lock(args: LockArgs, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let mut options = args.building.options(Mode::Lock);
    let mut targets = args.targets;
    let everything = targets.is_empty() && args.update.as_ref().is_none_or(Vec::is_empty);
    if let Some(names) = &args.update {
        let ids = names.iter().map(|name| pinned(&project, name)).collect::<Result<BTreeSet<String>>>()?;
        targets.extend(ids.iter().cloned());
        options.policy.update = if ids.is_empty() { Update::All } else { Update::Only(ids) };
    }
    let mut planner = Planner::new(&project, &[]);
    if everything {
        planner.everything();
    } else {
        planner.targets(&targets);
    }
    conclude(context, &project, &context.plan(planner, errors)?, &options)
}

/// The id of the source or toolchain that a name on the command line stands for.
fn pinned(project: &Project, written: &str) -> Result<String> {
    let reference = Reference::parse(written)?;
    let kinds: Vec<Kind> = [Kind::Source, Kind::Toolchain]
        .into_iter()
        .filter(|kind| reference.kind.is_none_or(|its| its == *kind))
        .collect();
    if kinds.is_empty() {
        return Err(Error::usage(format!("`{written}` has no pin")).help("name a source or a toolchain"));
    }
    Ok(project.find(&reference.name, &kinds, None)?.id())
}

/// Builds one target for another command, and returns the folder of its outputs.
pub fn build_target(context: &Context, target: &str) -> Result<PathBuf> {
    let (project, errors) = context.load()?;
    let selection = Selection { targets: vec![target.to_owned()], boards: Vec::new(), only: Vec::new() };
    let plan = context.plan(selection.planner(&project), errors)?;
    let wanted: Vec<_> = plan.tasks.iter().filter(|task| task.is_target).collect();
    let [task] = wanted[..] else {
        let ids = text::list(wanted.iter().map(|task| &task.id));
        return Err(Error::usage(format!("`{target}` is not one thing")).help(format!("name one of: {ids}")));
    };
    let summary = execute(context, &project, &plan, &Building::default().options(Mode::Run), None)?;
    match Class::of_exit(summary.exit) {
        Some(class) => Err(Error::new(class, format!("{} was not built", task.id))),
        None => Ok(project.root.join(out_folder(&project, task))),
    }
}

fn conclude<'p>(context: &Context, project: &'p Project, plan: &Arc<Plan<'p>>, options: &Options) -> Result<u8> {
    let summary = execute(context, project, plan, options, None)?;
    context.print(&answer(context, project, plan, &summary, options.settings.mode));
    Ok(summary.exit)
}

fn answer(context: &Context, project: &Project, plan: &Plan, summary: &Summary, mode: Mode) -> String {
    context.answer(|| summary::json(plan, summary), || summary::text(project, plan, summary, mode))
}
