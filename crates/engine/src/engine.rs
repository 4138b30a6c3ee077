//! Runs a graph of tasks until its driver adds no more.
//!
//! Workers take tasks from the scheduler and report by message. The calling thread shows each finished task to the
//! driver, adds what the driver asks for, and passes every event to one observer, so that nothing else prints or stores.

use crate::build::{ReadAhead, Workspace};
use crate::driver::Driver;
use crate::farm::{Farm, MeasuringLock};
use crate::graph::{Graph, NewTask, Node, Role, TaskRef};
use crate::outcome::{Event, Outcome};
use crate::plan::{Build, Place, Plan, Work};
use crate::scheduler::{Demand, Entry, NodeId, Resources, Scheduler};
use crate::{machine, sharing, worker};
use boardrig_board::{DisabledBoards, measure};
use boardrig_core::{Cancel, Notice, Result, TaskContext, parallel, process};
use boardrig_exec::container::Cluster;
use boardrig_recipe::Project;
use boardrig_results::Status;
use boardrig_store::shared::Shared;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

/// How long a task that has never run is expected to take.
const UNKNOWN_DURATION: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Run,
    /// Only pins sources and toolchains.
    Lock,
    /// Builds everything twice, and measures nothing.
    Verify,
}

/// How the tasks of a run are carried out, whichever they are.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub mode: Mode,
    pub jobs: Option<usize>,
    pub fail_fast: bool,
    /// How long to wait for a board that another run holds. Without it, for as long as that takes.
    pub wait: Option<Duration>,
    /// Whether cells record their ingredients, and have them kept for `bisect`.
    pub keeps_ingredients: bool,
}

/// Where tasks run, and builds are kept.
#[derive(Clone)]
pub struct Backends {
    pub workspace: Arc<Workspace>,
    pub shared: Option<Arc<Shared>>,
    pub cluster: Option<Arc<Cluster>>,
    pub disabled: DisabledBoards,
}

impl Backends {
    /// Those that the project's settings and its farm say.
    pub fn of(
        project: &Project,
        offline: bool,
        run: &str,
        store: Option<ReadAhead>,
        ctx: &TaskContext,
    ) -> Result<Self> {
        let shared = if offline { None } else { sharing::open(project)?.map(Arc::new) };
        let cluster = sharing::cluster(project, shared.as_ref(), ctx)?;
        let disabled = DisabledBoards::load(&project.root)?;
        let workspace = Arc::new(Workspace::open(&project.state_dir(), run, store, ctx)?);
        Ok(Backends { workspace, shared, cluster, disabled })
    }
}

/// What the threads of one run share.
pub struct Engine<'p> {
    pub(crate) settings: Settings,
    pub(crate) backends: Backends,
    pub(crate) graph: Graph<'p>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) capacity: Resources,
    pub(crate) farm: Farm,
    /// Follows Ctrl-C, and is also cancelled by `--fail-fast`.
    pub(crate) cancel: Cancel,
}

/// What a worker tells the calling thread about a node.
pub(crate) enum Message {
    Started(String),
    Notice(Notice),
    Finished(Box<Outcome>),
}

pub(crate) type Outbox = Sender<(NodeId, Message)>;

impl<'p> Engine<'p> {
    /// `run` is the id by which boards' leases name this run.
    pub fn new(run: &str, settings: Settings, backends: Backends, interrupt: &Cancel) -> Self {
        let cancel = interrupt.child();
        let cluster_jobs = backends.cluster.as_ref().map_or(0, |cluster| cluster.jobs());
        let capacity = Resources::capacity(settings.jobs.unwrap_or(*parallel::CPUS), machine::memory(), cluster_jobs);
        let scheduler = Arc::new(Scheduler::new(capacity, Box::new(MeasuringLock::new(backends.workspace.clone()))));
        let options = measure::Options {
            state_dir: backends.workspace.state_dir.clone(),
            run: run.to_owned(),
            wait: settings.wait,
            cancel: cancel.clone(),
        };
        let farm = Farm::new(scheduler.clone(), options, backends.disabled.clone());
        Engine { settings, backends, graph: Graph::default(), scheduler, capacity, farm, cancel }
    }

    /// Returns when these tasks and all that the driver adds have finished, and every board is free again.
    pub fn drive(self, tasks: Vec<NewTask<'p>>, driver: &mut dyn Driver<'p>, observe: &mut dyn FnMut(Event<'p>)) {
        process::adopt_orphans();
        let (outbox, inbox) = mpsc::channel();
        let mut has_run_anything = false;
        std::thread::scope(|threads| {
            let _close = CloseOnDrop(&self.scheduler);
            let mut unfinished = self.add(tasks, observe);
            worker::spawn(&self, &outbox, threads);
            while unfinished > 0 {
                let (node, message) = receive(&inbox);
                let node = self.graph.node(node);
                let task = node.task.clone();
                let Message::Finished(mut outcome) = message else {
                    observe(message.into_event(task));
                    continue;
                };
                has_run_anything |= outcome.status != Status::Cached;
                let more = driver.finished(&task, &mut outcome);
                if matches!(&node.role, Role::Score(attempt) if attempt.options.is_turn()) {
                    observe(Event::Turn(task));
                } else if more.iter().any(|new| new.options.repeat.is_some() && new.task.is(&task)) {
                    observe(Event::Attempted(task, outcome));
                } else {
                    self.announce(task, outcome, observe);
                }
                for (cell, outcome) in driver.concluded() {
                    observe(Event::Planned(1));
                    self.announce(cell, Box::new(outcome), observe);
                }
                unfinished = unfinished - 1 + self.add(more, observe);
            }
        });
        self.farm.finish();
        // Boards may have had something to say while they were put back.
        for (node, message) in inbox.try_iter() {
            observe(message.into_event(self.graph.node(node).task.clone()));
        }
        if has_run_anything {
            process::kill_orphans();
        }
    }

    fn announce(&self, task: TaskRef<'p>, outcome: Box<Outcome>, observe: &mut dyn FnMut(Event<'p>)) {
        if self.settings.fail_fast && outcome.class.is_some() {
            self.cancel.cancel();
        }
        observe(Event::Finished(task, outcome));
    }

    /// Adds tasks to the graph and the scheduler, and returns how many outcomes they will bring.
    fn add(&self, tasks: Vec<NewTask<'p>>, observe: &mut dyn FnMut(Event<'p>)) -> usize {
        if tasks.is_empty() {
            return 0;
        }
        let mut repeats = 0;
        for new in &tasks {
            if let Some(why) = &new.options.repeat {
                repeats += 1;
                observe(Event::Notice(Some(new.task.clone()), Notice::Info(why.clone())));
            }
        }
        let nodes = self.graph.add(tasks);
        let outcomes = nodes.iter().filter(|node| !matches!(node.role, Role::Measure(_))).count();
        observe(Event::Planned(outcomes - repeats));
        self.scheduler.add(nodes.iter().map(|node| self.entry(node)).collect());
        outcomes
    }

    fn entry(&self, node: &Node) -> Entry {
        let task = &node.task;
        let plan = &task.locked.plan;
        let demand = match (&node.role, &task.work) {
            (Role::Measure(attempt), _) => Demand::cell_task(attempt.options.repeat.is_none()),
            (Role::Score(attempt), _) if attempt.options.is_only_timed => Demand::cell_task(false),
            (Role::Score(_), Work::Measure(measure)) => match measure.own_score() {
                Some(step) => self.build_demand(plan, step),
                None => Demand::cell_task(measure.scored().is_some()),
            },
            (_, Work::Unsupported(_)) => Demand::cell_task(false),
            (_, Work::Build(build)) => self.build_demand(plan, build),
            _ => Demand::build(Resources { cpus: 1, ..Resources::default() }),
        };
        // A board that waits is the dearest thing in a run, and a result that is not stored yet can be lost.
        let expected = if task.is_cell() {
            Duration::MAX
        } else {
            let last = self.backends.workspace.store.index.last_duration(&task.id);
            last.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(UNKNOWN_DURATION)
        };
        Entry { needs: node.needs.clone(), demand, expected }
    }

    /// A build that asks for more than there is gets all of it. Its worker refuses it if that is memory.
    fn build_demand(&self, plan: &Plan, build: &Build) -> Demand {
        if self.runs_elsewhere(plan, &build.place) {
            return Demand::build(Resources { remote_builds: 1, ..Resources::default() });
        }
        Demand::build(Resources {
            cpus: build.limits.cpus.map_or(1, |cpus| cpus.ceil() as usize).clamp(1, self.capacity.cpus),
            memory: build.limits.memory.unwrap_or(0).min(self.capacity.memory),
            ..Resources::default()
        })
    }

    /// Whether a build takes none of this machine's CPUs and memory.
    pub(crate) fn runs_elsewhere(&self, plan: &Plan, place: &Place) -> bool {
        match place {
            Place::Host => false,
            Place::Board(..) => true,
            Place::Toolchain(toolchain) => {
                let work = &plan.tasks[*toolchain].work;
                self.backends.cluster.is_some() && matches!(work, Work::Toolchain(recipe, _) if recipe.suits_cluster())
            }
        }
    }
}

/// An id such as `20260131-020000-7f3a`.
pub fn new_run_id(started: jiff::Timestamp) -> String {
    // Baselines tell the order of runs by their ids, so the first digit is the sixteenth of the second.
    let sixteenth = started.subsec_millisecond() * 16 / 1000;
    format!("{}-{sixteenth:x}{:03x}", started.strftime("%Y%m%d-%H%M%S"), fastrand::u16(..0x1000))
}

impl Message {
    fn into_event(self, task: TaskRef) -> Event {
        match self {
            Message::Started(reason) => Event::Started(task, reason),
            Message::Notice(notice) => Event::Notice(Some(task), notice),
            Message::Finished(outcome) => Event::Finished(task, outcome),
        }
    }
}

/// Lets the workers end even if the driver or the observer panics.
struct CloseOnDrop<'a>(&'a Scheduler);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A short sleep first lets messages gather, so that workers need not wake this thread for every cache hit.
fn receive<T>(inbox: &Receiver<T>) -> T {
    inbox.try_recv().unwrap_or_else(|_| {
        std::thread::sleep(Duration::from_micros(500));
        inbox.recv().expect("the caller holds a sender")
    })
}
