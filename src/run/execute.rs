//! Runs one plan under the project's own lock, from the first check to the exit code.
//!
//! The engine does the work, with the driver that confirms suspects. `judging` gives that driver its verdicts, and
//! `record` stores each cell as it ends and closes the run.

use super::judging::Judging;
use super::optional::{Excuses, Optional};
use super::record::{Record, Summary};
use crate::progress::Progress;
use crate::{Context, diagnostic};
use boardrig_core::{Log, Result, TaskContext};
use boardrig_engine::driver::Confirm;
use boardrig_engine::plan::{Plan, TaskIndex, Work};
use boardrig_engine::{
    Backends, BoardChoice, CellOptions, Engine, Event, LockedPlan, Mode, NewTask, Outcome, Settings, Workspace,
};
use boardrig_engine::{Exporter, ReadAhead, sharing};
use boardrig_lock::{self as lock, Lockfile, Policy};
use boardrig_recipe::Project;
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
    let lockfile = Lockfile::open(&project.root, options.policy.clone())?;
    let shared = if options.policy.offline { None } else { sharing::open(project)?.map(Arc::new) };
    let cluster = sharing::cluster(project, shared.as_ref(), &ctx)?;
    let locked = LockedPlan::new(project, plan.clone(), lockfile, None);
    check_lock(&locked, &wanted, mode, &ctx)?;
    let judging = Judging::open(project, plan, options)?;
    let mut record = Record::open(project, plan, &wanted, options, &ctx)?;
    let workspace = Arc::new(Workspace::open(&project.state_dir(), &record.run.id, store, &ctx)?);
    record.begin()?;
    let history = if record.db.is_some() { shared.clone() } else { None };
    if let Some(shared) = &history {
        sharing::try_exchange(shared, project, true, &ctx);
    }
    Exporter { locked: &locked, workspace: &workspace, mode, ctx: &ctx }.sweep();
    for notice in notices.try_iter() {
        progress.show(&Event::Notice(None, notice));
    }

    let mut tasks = Vec::with_capacity(wanted.len());
    for index in wanted {
        let board = judging.board(index).map_or(BoardChoice::Any, BoardChoice::Prefer);
        let resumed = record.resumed(&plan.tasks[index].id).map(Box::new);
        tasks.push(NewTask { task: locked.task(index), options: CellOptions { board, resumed, repeat: None } });
    }
    let backends = Backends { workspace: workspace.clone(), shared, cluster };
    let engine = Engine::new(&record.run.id, options.settings, backends, &interrupt);
    let mut outcomes: Vec<Option<Outcome>> = plan.tasks.iter().map(|_| None).collect();
    let mut excuses = Excuses::default();
    let mut confirm = Confirm::new(|task, outcome: &mut Outcome| {
        if let Some(optional) = &options.optional {
            excuses.apply(optional, plan, task, outcome);
        }
        judging.judge(task, outcome)
    });
    engine.drive(tasks, &mut confirm, &mut |event| {
        record.store(&event);
        progress.show(&event);
        if let Event::Finished(task, outcome) = event {
            outcomes[task.index] = Some(*outcome);
        }
    });
    if let Err(error) = workspace.store.index.flush() {
        ctx.warn(error.message);
    }

    let outcomes = plan.order.iter().filter_map(|task| Some((*task, outcomes[*task].take()?))).collect();
    let summary = record.finish(outcomes, &judging, locked.lockfile.changes(), &ctx);
    if let Some(shared) = &history {
        sharing::try_exchange(shared, project, false, &ctx);
    }
    for notice in notices.try_iter() {
        progress.show(&Event::Notice(None, notice));
    }
    drop(progress);
    for error in &summary.errors {
        diagnostic::say(&diagnostic::render(error));
    }
    Ok(Executed { summary, locked, workspace })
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
            Work::Fetch(source) => Some(lock::source::spec(source)),
            Work::Toolchain(toolchain, _) => lock::toolchain::spec(toolchain),
            _ => None,
        };
        if let Some(spec) = spec {
            lockfile.check_frozen(&task.id, &spec)?;
        }
    }
    if mode == Mode::Lock {
        lockfile.prune(|id| project.by_id(id).is_some(), ctx)?;
    }
    let has_image = plan.tasks.iter().any(|task| matches!(task.work, Work::Image(..)));
    lockfile.use_version(has_image.then_some(boardrig_image::FORMAT), mode == Mode::Lock, ctx)?;
    let pinned = plan.recipes.iter().filter(|recipe| !recipe.is_built_in());
    lockfile.use_catalog(&pinned.flat_map(|recipe| recipe.catalog_digests()).collect(), ctx)
}
