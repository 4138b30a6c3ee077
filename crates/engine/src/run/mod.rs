//! Runs a plan. Workers take tasks from a queue; the calling thread hands cells to the farm, stores their results,
//! and passes every event to one observer, so that nothing else prints.

mod arrays;
mod cells;
mod coverage;
mod export;
pub mod gc;
mod judging;
pub mod machine;
mod out_folder;
mod outcome;
mod pins;
mod preview;
mod provisioning;
mod queue;
mod receipt;
mod record;
mod resume;
mod scoring;
pub mod sharing;
mod webhook;
mod worker;

pub use export::{log_path, out_folder};
pub use judging::baseline_cells;
pub use outcome::{Event, Outcome, Output, Summary};
pub use preview::{Step, preview};
pub use receipt::Receipt;
pub use record::{fail_afterwards, new_id};

use crate::build::{Products, Workspace};
use crate::plan::{Place, Plan, TaskIndex, Work};
use boardrig_board::measure::{self, Farm};
use boardrig_core::{Cancel, Class, Log, Result, TaskContext, process};
use boardrig_exec::container::Cluster;
use boardrig_lock::{self as lock, Lockfile, Policy};
use boardrig_recipe::Project;
use boardrig_results::judge::Next;
use boardrig_results::{Measurement, Status};
use boardrig_store::shared::Shared;
use queue::Queue;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Run,
    /// Only pins sources and toolchains.
    Lock,
    /// Builds everything twice, and measures nothing.
    Verify,
}

#[derive(Default)]
pub struct Options {
    pub mode: Mode,
    /// As the user gave them, for the record.
    pub targets: Vec<String>,
    pub jobs: Option<usize>,
    pub policy: Policy,
    pub fail_fast: bool,
    pub resume: bool,
    /// Make the results the pipelines' baselines.
    pub accept: bool,
    /// Whether `--board` or `--only` left cells out.
    pub narrowed: bool,
    pub wait: Option<Duration>,
}

/// What the threads of one run share.
struct Session<'a> {
    project: &'a Project,
    plan: &'a Plan<'a>,
    options: &'a Options,
    workspace: Workspace,
    lockfile: Lockfile,
    products: Products,
    /// The tasks whose backend turned out not to take their model, and why.
    unsupported: std::sync::Mutex<std::collections::HashMap<TaskIndex, String>>,
    farm: Farm,
    /// The images that boards have been asked to run.
    images: std::sync::Mutex<std::collections::HashMap<TaskIndex, Arc<boardrig_image::Built>>>,
    shared: Option<Arc<Shared>>,
    cluster: Option<Arc<Cluster>>,
    /// Follows Ctrl-C, and is also cancelled by `--fail-fast`.
    cancel: Cancel,
    messages: Sender<Message>,
}

enum Message {
    Event(Event),
    /// A cell whose inputs are ready, and what is known of its result so far.
    Ready(TaskIndex, Box<(measure::Cell, Measurement)>),
    Measured(TaskIndex, Box<Measurement>),
    /// The queue is empty and no worker is busy.
    Built,
}

impl Session<'_> {
    fn send(&self, event: Event) {
        let _ = self.messages.send(Message::Event(event));
    }

    /// Whether a build takes none of this machine's CPUs and memory.
    fn runs_elsewhere(&self, place: &Place) -> bool {
        match place {
            Place::Host => false,
            Place::Board(..) => true,
            Place::Toolchain(toolchain) => {
                let work = &self.plan.tasks[*toolchain].work;
                self.cluster.is_some() && matches!(work, Work::Toolchain(recipe, _) if recipe.suits_cluster())
            }
        }
    }

    fn ctx(&self, task: TaskIndex) -> TaskContext {
        let log = Log::to_file(log_path(&self.workspace.state_dir, &self.plan.tasks[task].id));
        let messages = self.messages.clone();
        TaskContext::new(self.cancel.clone(), log, move |notice| {
            drop(messages.send(Message::Event(Event::Notice(Some(task), notice))))
        })
    }
}

/// An `Err` means that nothing ran.
pub fn run(
    project: &Project,
    plan: &Plan,
    options: &Options,
    interrupt: &Cancel,
    observe: &mut dyn FnMut(&Event),
) -> Result<Summary> {
    let start = Instant::now();
    let wanted = wanted(plan, options.mode);
    let (messages, inbox) = mpsc::channel();
    let lockfile = Lockfile::open(&project.root, options.policy.clone())?;
    let notices = messages.clone();
    let ctx = TaskContext::new(interrupt.clone(), Log::default(), move |notice| {
        drop(notices.send(Message::Event(Event::Notice(None, notice))))
    });
    let shared = sharing::open(project)?.filter(|_| !options.policy.offline).map(Arc::new);
    let cluster = sharing::cluster(project, shared.as_ref(), &ctx)?;
    check_lock(project, plan, &wanted, &lockfile, options.mode, &ctx)?;
    let mut record = record::Record::open(project, plan, &wanted, options, &ctx)?;
    let (state_dir, cancel) = (project.state_dir(), interrupt.child());
    let session = Session {
        workspace: Workspace::open(&state_dir, &record.run.id, &ctx)?,
        farm: Farm::new(measure::Options {
            state_dir,
            run: record.run.id.clone(),
            wait: options.wait,
            cancel: cancel.clone(),
        }),
        products: Products::new(plan.tasks.len()),
        unsupported: Default::default(),
        images: Default::default(),
        project,
        plan,
        options,
        lockfile,
        shared,
        cluster,
        cancel,
        messages,
    };
    record.begin()?;
    let sharing_history = session.shared.as_ref().filter(|_| record.db.is_some());
    sharing_history.inspect(|shared| sharing::try_exchange(shared, project, true, &ctx));
    export::sweep(&session, &ctx);
    process::adopt_orphans();
    observe(&Event::Planned(wanted.len()));
    let queue = Queue::new(&session, &wanted);
    let mut cells = cells::Cells::new(&session);
    let mut outcomes: Vec<Option<Outcome>> = plan.tasks.iter().map(|_| None).collect();
    std::thread::scope(|threads| {
        for _ in 0..queue.workers() {
            threads.spawn(|| worker::work(&session, &queue));
        }
        let mut left = wanted.len();
        while left > 0 {
            let event = match receive(&inbox, cells.is_waiting().then_some(cells::GATHER)) {
                Some(Message::Event(event)) => Some(event),
                Some(Message::Ready(task, ready)) => cells.ready(task, *ready, &record),
                Some(Message::Measured(task, measurement)) => cells.measured(task, *measurement),
                Some(Message::Built) => cells.builds_ended(),
                None => None,
            };
            cells.submit_due();
            let Some(mut event) = event else { continue };
            if let Event::Finished(task, outcome) = &mut event {
                if record.keep(*task, outcome) == Next::MeasureAgain {
                    cells.again(*task, outcome);
                    continue;
                }
                if options.fail_fast && outcome.class.is_some() {
                    session.cancel.cancel();
                }
            }
            observe(&event);
            if let Event::Finished(task, outcome) = event {
                outcomes[task] = Some(*outcome);
                left -= 1;
            }
        }
    });
    session.farm.finish();
    if outcomes.iter().flatten().any(|outcome| outcome.status != Status::Cached) {
        process::kill_orphans();
    }
    if let Err(error) = session.workspace.store.index.flush() {
        ctx.warn(error.message);
    }
    let outcomes = plan.order.iter().filter_map(|task| Some((*task, outcomes[*task].take()?))).collect();
    let summary = record.finish(
        outcomes,
        interrupt.is_cancelled().then_some(Class::Cancelled),
        session.lockfile.changes(),
        start.elapsed(),
        &ctx,
    );
    sharing_history.inspect(|shared| sharing::try_exchange(shared, project, false, &ctx));
    inbox.try_iter().for_each(|message| {
        if let Message::Event(event) = message {
            observe(&event)
        }
    });
    Ok(summary)
}

/// A short nap first lets messages gather, so that workers need not wake this thread for every cache hit.
fn receive(inbox: &Receiver<Message>, limit: Option<Duration>) -> Option<Message> {
    inbox.try_recv().ok().or_else(|| {
        std::thread::sleep(Duration::from_micros(500));
        inbox.recv_timeout(limit.unwrap_or(Duration::MAX)).ok()
    })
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

/// All that can be known of the lock before anything runs.
fn check_lock(
    project: &Project,
    plan: &Plan,
    wanted: &[TaskIndex],
    lockfile: &Lockfile,
    mode: Mode,
    ctx: &TaskContext,
) -> Result<()> {
    for task in wanted.iter().map(|task| &plan.tasks[*task]) {
        let spec = match &task.work {
            Work::Fetch(source) => Some(lock::source::spec(source)),
            Work::Toolchain(toolchain, _) => lock::toolchain::spec(toolchain),
            _ => None,
        };
        spec.map_or(Ok(()), |spec| lockfile.check_frozen(&task.id, &spec))?;
    }
    if mode == Mode::Lock {
        lockfile.prune(|id| project.by_id(id).is_some(), ctx)?;
    }
    let pinned = plan.recipes.values().filter(|recipe| !recipe.is_built_in());
    lockfile.use_catalog(&pinned.flat_map(|recipe| recipe.catalog_digests()).collect(), ctx)
}
