//! Runs one plan, from the first check to the exit code.
//!
//! The engine does the work, with the driver that confirms suspects or with the one of `--against`. `judging` gives
//! either its verdicts, and `known` excuses the failures that a pipeline lists. `record` stores each cell as it ends and
//! closes the run, once `culprits` has looked into its regressions.

use super::judging::Judging;
use super::known::KnownFailures;
use super::optional::{Excuses, Optional};
use super::ranges::Ranges;
use super::record::{Record, Summary};
use super::{Selection, culprits};
use crate::bisect::Lab;
use crate::progress::Progress;
use crate::{Context, diagnostic};
use boardrig_core::{Error, Log, Notice, Result, TaskContext};
use boardrig_engine::driver::{Against, Confirm, Driver, Paired};
use boardrig_engine::plan::{Plan, TaskIndex, Work};
use boardrig_engine::states::{OtherSide, SourceRevision};
use boardrig_engine::{
    Backends, BoardChoice, CellOptions, Engine, Event, LockedPlan, Mode, Outcome, Settings, Workspace,
};
use boardrig_engine::{Exporter, ReadAhead, sharing};
use boardrig_lock::{self as lock, Lockfile, Policy};
use boardrig_recipe::{Project, Source, Typed};
use std::sync::{Arc, mpsc};

/// What the command line says of a run.
#[derive(Default)]
pub struct Options {
    pub settings: Settings,
    pub policy: Policy,
    /// As the user gave them, for the record.
    pub targets: Vec<String>,
    pub resume: bool,
    /// Make the results the pipelines' baselines.
    pub accept: bool,
    pub at: Vec<SourceRevision>,
    pub against: Option<OtherSide>,
    pub selection: Selection,
    /// Whether `--board` or `--only` left cells out.
    pub narrowed: bool,
    /// The backends that `bench` has picked by itself.
    pub optional: Option<Optional>,
    /// What measures the same again, if the project has no recipes for it.
    pub command: Option<String>,
    pub shows_first_latencies: bool,
}

/// A finished run, with what its tasks have produced.
pub struct Executed<'p> {
    pub summary: Summary,
    pub locked: Arc<LockedPlan<'p>>,
    /// Keeps `gc` away from those products.
    pub workspace: Arc<Workspace>,
}

/// An `Err` means that nothing ran.
pub fn execute<'p>(
    context: &Context,
    project: &'p Project,
    plan: &Arc<Plan<'p>>,
    options: &Options,
    store: Option<ReadAhead>,
) -> Result<Summary> {
    Ok(execute_and_keep(context, project, plan, options, store)?.summary)
}

/// The same, for a command that goes on to use the products.
pub fn execute_and_keep<'p>(
    context: &Context,
    project: &'p Project,
    plan: &Arc<Plan<'p>>,
    options: &Options,
    store: Option<ReadAhead>,
) -> Result<Executed<'p>> {
    let interrupt = context.cancel();
    let mut progress = Progress::new(options.shows_first_latencies);
    let mode = options.settings.mode;
    let wanted = wanted(plan, mode);
    let (sender, notices) = mpsc::channel();
    let ctx = TaskContext::new(interrupt.clone(), Log::default(), move |notice| drop(sender.send(notice)));
    let mut lockfile = lock_at(project, plan, options, &ctx)?;
    let mut record = Record::open(project, plan, &wanted, options, &ctx)?;
    // A resumed run stays with the commits that it began with, wherever their branches are by now.
    for (id, commit) in &record.run.commits {
        if lockfile.commit_of(id).is_none() {
            lockfile.take_at(id, commit);
        }
    }
    let mut locked = LockedPlan::new(project, plan.clone(), lockfile, None);
    check_lock(&locked, &wanted, mode, &ctx)?;
    let backends = Backends::of(project, options.policy.offline, &record.run.id, store, &ctx)?;
    let workspace = backends.workspace.clone();
    let mut other_side = None;
    if let Some(against) = &options.against {
        let counterparts = |other| options.selection.counterparts(plan, other);
        let sides = against.sides(project, plan, &locked.lockfile, counterparts, &workspace, &ctx)?;
        record.note_sides(&sides);
        locked = sides.own;
        other_side = Some(sides.other);
    }
    let ranges = Ranges::new(project, locked.lockfile.clone(), &ctx);
    let judging = Judging::open(project, plan, options, &ranges)?;
    record.begin(&backends)?;
    let history = if record.is_in_history() { backends.shared.clone() } else { None };
    if let Some(shared) = &history {
        sharing::try_exchange(shared, project, true, &ctx);
    }
    Exporter { locked: &locked, workspace: &workspace, mode, ctx: &ctx }.sweep();
    show(&notices, &mut progress);

    let mut excuses = Excuses::default();
    let (tasks, driver): (_, Box<dyn Driver>) = match other_side {
        Some(other) => {
            let judge = |task, outcome: &mut Outcome, paired: Paired| judging.judge(task, outcome, Some(paired));
            let mut against = Against::new(locked.clone(), other, judge);
            (against.start(), Box::new(against))
        }
        None => {
            let mut confirm = Confirm::new(|task, outcome: &mut Outcome| {
                if let Some(optional) = &options.optional {
                    excuses.apply(optional, plan, task, outcome);
                }
                judging.judge(task, outcome, None)
            });
            let first =
                wanted.iter().map(|task| confirm.start(locked.task(*task), first_attempt(*task, &judging, &record)));
            (first.collect(), Box::new(confirm))
        }
    };
    let mut driver = KnownFailures::new(plan, driver);
    let engine = Engine::new(&record.run.id, options.settings, backends.clone(), &interrupt);
    let mut outcomes: Vec<Option<Outcome>> = plan.tasks.iter().map(|_| None).collect();
    engine.drive(tasks, &mut driver, &mut |event| {
        record.store(&event);
        progress.show(&event);
        if let Event::Finished(task, outcome) = event
            && Arc::ptr_eq(&task.locked, &locked)
        {
            outcomes[task.index] = Some(*outcome);
        }
    });
    let mut outcomes = Vec::from_iter(plan.order.iter().filter_map(|task| Some((*task, outcomes[*task].take()?))));
    if record.is_in_history() {
        record.add_ranges(&outcomes, &ranges);
        let lockfile = &locked.lockfile;
        let lab = Lab {
            project,
            lockfile,
            boards: &options.selection.boards,
            settings: options.settings,
            backends,
            ctx: &ctx,
        };
        show(&notices, &mut progress);
        culprits::find(&lab, plan, &mut outcomes, &mut record, &mut progress);
    }
    if let Err(error) = workspace.store.index.flush() {
        ctx.warn(error.message);
    }

    let summary = record.finish(outcomes, &judging, locked.lockfile.changes(), &ctx);
    if let Some(shared) = &history {
        sharing::try_exchange(shared, project, false, &ctx);
    }
    show(&notices, &mut progress);
    drop(progress);
    for error in &summary.errors {
        diagnostic::say(&diagnostic::render(error));
    }
    Ok(Executed { summary, locked, workspace })
}

fn show(notices: &mpsc::Receiver<Notice>, progress: &mut Progress) {
    for notice in notices.try_iter() {
        progress.show(&Event::Notice(None, notice));
    }
}

/// The project's lock. With `--at` or `--against` it is detached, and has the commits that `--at` names.
fn lock_at(project: &Project, plan: &Plan, options: &Options, ctx: &TaskContext) -> Result<Lockfile> {
    let mut lockfile = Lockfile::open(&project.root, options.policy.clone())?;
    if !options.at.is_empty() || options.against.is_some() {
        lockfile = lockfile.detached();
    }
    for revision in &options.at {
        let (id, commit) = revision.resolve(project, plan, &lockfile, ctx)?;
        if lockfile.commit_of(&id).is_some_and(|other| other != commit) {
            return Err(
                Error::usage(format!("`--at` names two revisions of {id}")).help("compare two with `--against`")
            );
        }
        lockfile.take_at(&id, &commit);
    }
    Ok(lockfile)
}

fn first_attempt(task: TaskIndex, judging: &Judging, record: &Record) -> CellOptions {
    CellOptions {
        board: judging.board(task).map_or(BoardChoice::Any, BoardChoice::Prefer),
        resumed: record.resumed(task).map(Box::new),
        extent: judging.extent(task),
        ..CellOptions::default()
    }
}

/// The tasks that a mode runs.
fn wanted(plan: &Plan, mode: Mode) -> Vec<TaskIndex> {
    let all = 0..plan.tasks.len();
    match mode {
        Mode::Run => all.collect(),
        Mode::Verify => all.filter(|task| !plan.tasks[*task].is_cell()).collect(),
        Mode::Lock => {
            plan.upstream(all.filter(|task| matches!(plan.tasks[*task].work, Work::Fetch(_) | Work::Toolchain(..))))
        }
    }
}

/// Checks all that can be known of the lock before anything runs.
pub fn check_lock(locked: &LockedPlan, wanted: &[TaskIndex], mode: Mode, ctx: &TaskContext) -> Result<()> {
    let LockedPlan { project, plan, lockfile, .. } = locked;
    for task in wanted.iter().map(|task| &plan.tasks[*task]) {
        let spec = match &task.work {
            Work::Fetch(source) if lock::source::is_pinned(&task.id, source, lockfile) => {
                Some(lock::source::spec(source))
            }
            Work::Toolchain(toolchain, _) => lock::toolchain::spec(toolchain),
            _ => None,
        };
        if let Some(spec) = spec {
            lockfile.check_frozen(&task.id, &spec)?;
        }
    }
    if mode == Mode::Lock {
        let follows = |recipe| Source::of(recipe).is_some_and(|source| source.follow);
        lockfile.prune(|id| project.by_id(id).is_some_and(|recipe| !follows(recipe)), ctx)?;
    }
    let has_image = plan.tasks.iter().any(|task| matches!(task.work, Work::Image(..)));
    lockfile.use_version(has_image.then_some(boardrig_image::FORMAT), mode == Mode::Lock, ctx)?;
    let pinned = plan.recipes.iter().filter(|recipe| !recipe.is_built_in());
    lockfile.use_catalog(&pinned.flat_map(|recipe| recipe.catalog_digests()).collect(), ctx)
}
