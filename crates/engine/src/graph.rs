//! The graph of one run, which drivers add to while it runs.
//!
//! A plan says what could be done; the graph holds what has been asked for. Each task remembers the project and the
//! lock that it was planned under, so two lock states can share a graph. They also share every build whose key is
//! equal, since both go through one store.
//!
//! A build is one node, however often it is asked for. A benchmark's cell is two new nodes each time: one that measures
//! it on a board, and one that scores it on this machine.

use crate::build::{CommonProducts, Products};
use crate::plan::{Plan, Task, TaskIndex, Work};
use crate::scheduler::NodeId;
use crate::worker::{Blocker, Handover};
use boardrig_board::measure::Extent;
use boardrig_core::{locked, text};
use boardrig_lock::Lockfile;
use boardrig_recipe::Project;
use boardrig_results::Measurement;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

/// A plan under one state of the lock, and what its tasks have produced so far.
pub struct LockedPlan<'p> {
    pub project: &'p Project,
    pub plan: Arc<Plan<'p>>,
    pub lockfile: Arc<Lockfile>,
    /// Names a state other than the project's own. Such a state leaves `out/` alone, and has a folder of logs to itself.
    pub label: Option<String>,
    /// What messages call that state, where there are several.
    pub title: Option<String>,
    pub(crate) products: Products,
    /// The digests of the ingredients that its cells have recorded so far, by name.
    pub(crate) ingredients: Mutex<HashMap<String, String>>,
    /// What it has in common with other plans of the same project and lock.
    pub(crate) common: Option<Arc<CommonProducts>>,
    /// For each task that has ended badly, why those that need it cannot run.
    pub(crate) blockers: Vec<OnceLock<Blocker>>,
    /// The images that boards have been asked to run. Many cells share one, and its manifest lists every file.
    pub(crate) images: Mutex<HashMap<TaskIndex, Arc<boardrig_image::Built>>>,
    /// The node of each build that is in the graph.
    nodes: Vec<OnceLock<NodeId>>,
}

/// A task of a locked plan.
#[derive(Clone)]
pub struct TaskRef<'p> {
    pub locked: Arc<LockedPlan<'p>>,
    pub index: TaskIndex,
}

/// A task to add to the graph, along with whatever it needs that is not there yet.
pub struct NewTask<'p> {
    pub task: TaskRef<'p>,
    pub options: CellOptions,
}

/// How to measure a cell this time.
#[derive(Default)]
pub struct CellOptions {
    pub board: BoardChoice,
    /// Its result from before an interruption, which stands if nothing upstream or on the board has changed.
    pub resumed: Option<Box<Measurement>>,
    /// Why it is being measured again, for the user. Its inputs are at hand already.
    pub repeat: Option<String>,
    pub extent: Extent,
    /// Whether to leave out the model's scores, which another turn has given.
    pub is_only_timed: bool,
}

impl CellOptions {
    /// Whether this is one invocation, whose outcome is for the driver alone.
    pub fn is_turn(&self) -> bool {
        matches!(self.extent, Extent::Turn)
    }
}

#[derive(Debug, Default, PartialEq)]
pub enum BoardChoice {
    #[default]
    Any,
    /// This board, unless it is lost or held for long.
    Prefer(String),
    Only(String),
}

pub struct Node<'p> {
    pub task: TaskRef<'p>,
    pub role: Role,
    pub needs: Vec<NodeId>,
}

pub enum Role {
    /// Everything but a measurement: a fetch, a toolchain, a script or an image.
    Build,
    Measure(Arc<Attempt>),
    Score(Arc<Attempt>),
}

/// What the two nodes of one try at a cell share.
pub struct Attempt {
    pub options: CellOptions,
    pub handover: Mutex<Option<Handover>>,
}

#[derive(Default)]
pub struct Graph<'p>(Mutex<Vec<Arc<Node<'p>>>>);

impl<'p> LockedPlan<'p> {
    pub fn new(project: &'p Project, plan: Arc<Plan<'p>>, lockfile: Lockfile, label: Option<String>) -> Arc<Self> {
        Arc::new(LockedPlan::alone(project, plan, Arc::new(lockfile), label))
    }

    /// A state that is compared with another.
    pub fn other(
        project: &'p Project,
        plan: Arc<Plan<'p>>,
        lockfile: Lockfile,
        label: &str,
        title: String,
    ) -> Arc<Self> {
        let locked = LockedPlan::alone(project, plan, Arc::new(lockfile), Some(label.to_owned()));
        Arc::new(LockedPlan { title: Some(title), ..locked })
    }

    pub(crate) fn alone(
        project: &'p Project,
        plan: Arc<Plan<'p>>,
        lockfile: Arc<Lockfile>,
        label: Option<String>,
    ) -> Self {
        LockedPlan {
            title: None,
            ingredients: Mutex::default(),
            common: None,
            products: Products::new(plan.tasks.len()),
            blockers: plan.tasks.iter().map(|_| OnceLock::new()).collect(),
            nodes: plan.tasks.iter().map(|_| OnceLock::new()).collect(),
            images: Mutex::default(),
            project,
            plan,
            lockfile,
            label,
        }
    }

    pub fn task(self: &Arc<Self>, index: TaskIndex) -> TaskRef<'p> {
        TaskRef { locked: self.clone(), index }
    }
}

impl TaskRef<'_> {
    /// Where to read what it printed.
    pub fn log_help(&self) -> String {
        let state = if self.locked.title.is_some() { " --other" } else { "" };
        format!("see `boardrig logs{state} {}`", text::shell_word(&self.id))
    }

    /// Whether both are the same task under the same lock.
    pub fn is(&self, other: &Self) -> bool {
        self.index == other.index && Arc::ptr_eq(&self.locked, &other.locked)
    }
}

impl<'p> Deref for TaskRef<'p> {
    type Target = Task<'p>;

    fn deref(&self) -> &Task<'p> {
        &self.locked.plan.tasks[self.index]
    }
}

impl<'p> Graph<'p> {
    pub fn node(&self, id: NodeId) -> Arc<Node<'p>> {
        locked(&self.0)[id].clone()
    }

    /// Returns the nodes that are new, each after all that it needs.
    pub fn add(&self, tasks: Vec<NewTask<'p>>) -> Vec<Arc<Node<'p>>> {
        let nodes = &mut *locked(&self.0);
        let first = nodes.len();
        for NewTask { task, options } in tasks {
            if !matches!(task.work, Work::Measure(_)) {
                add_builds(nodes, &task.locked, &[task.index]);
                continue;
            }
            let needs = add_builds(nodes, &task.locked, &task.needs);
            let attempt = Arc::new(Attempt { options, handover: Mutex::default() });
            let measure = nodes.len();
            nodes.push(Arc::new(Node { task: task.clone(), role: Role::Measure(attempt.clone()), needs }));
            nodes.push(Arc::new(Node { task, role: Role::Score(attempt), needs: vec![measure] }));
        }
        nodes[first..].to_vec()
    }
}

/// The nodes of these builds. Those that have none get one, after all that they need. A chain may be too long to recurse.
fn add_builds<'p>(nodes: &mut Vec<Arc<Node<'p>>>, locked: &Arc<LockedPlan<'p>>, builds: &[TaskIndex]) -> Vec<NodeId> {
    let mut stack: Vec<TaskIndex> = builds.iter().rev().copied().collect();
    while let Some(index) = stack.pop() {
        if locked.nodes[index].get().is_some() {
            continue;
        }
        let needs = &locked.plan.tasks[index].needs;
        if let Some(needs) = needs.iter().map(|need| locked.nodes[*need].get().copied()).collect() {
            let _ = locked.nodes[index].set(nodes.len());
            nodes.push(Arc::new(Node { task: locked.task(index), role: Role::Build, needs }));
        } else {
            stack.push(index);
            stack.extend(needs.iter().rev());
        }
    }
    builds.iter().filter_map(|build| locked.nodes[*build].get().copied()).collect()
}
