//! Decides which task starts next: the head of the longest remaining chain among those that fit the free CPUs and
//! memory.

use super::{Message, Session, machine};
use crate::plan::{TaskIndex, Work};
use boardrig_core::locked;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::mpsc::Sender;
use std::sync::{Condvar, Mutex, PoisonError};

/// How far past a task that does not fit the queue looks for one that does.
const LOOKAHEAD: usize = 64;
/// Steps on boards only wait, so this many may run beyond `--jobs`.
const MAX_BOARD_STEPS: usize = 64;

#[derive(Clone, Copy, Default)]
struct Cost {
    cpus: usize,
    memory: u64,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    dependents: Vec<Vec<TaskIndex>>,
    /// The milliseconds from a task's start to the end of the run, going by earlier runs.
    priority: Vec<u64>,
    cost: Vec<Cost>,
    workers: usize,
    messages: Sender<Message>,
    pub memory: u64,
}

struct State {
    ready: BTreeSet<(Reverse<u64>, TaskIndex)>,
    /// How many needs of each task have yet to finish.
    waiting: Vec<usize>,
    /// The failed task that keeps each from running.
    blocker: Vec<Option<TaskIndex>>,
    free: Cost,
    unfinished: usize,
    /// Workers that wait for a change.
    idle: usize,
}

pub struct Ticket {
    pub task: TaskIndex,
    pub blocker: Option<TaskIndex>,
    /// Whether any task of this run needs it.
    pub is_needed: bool,
}

impl Queue {
    pub fn new(session: &Session, wanted: &[TaskIndex]) -> Queue {
        let (tasks, jobs) = (&session.plan.tasks, session.options.jobs.unwrap_or_else(machine::cpus));
        let limits_memory =
            tasks.iter().any(|task| matches!(&task.work, Work::Build(build) if build.limits.memory.is_some()));
        let memory = if limits_memory { machine::memory() } else { u64::MAX };
        let cost = |work: &Work| match work {
            Work::Build(build) if session.runs_elsewhere(&build.place) => Cost::default(),
            Work::Build(build) => Cost {
                cpus: build.limits.cpus.map_or(1, |cpus| cpus.ceil() as usize).clamp(1, jobs),
                memory: build.limits.memory.unwrap_or(0).min(memory),
            },
            Work::Measure(_) | Work::Unsupported(_) => Cost::default(),
            _ => Cost { cpus: 1, memory: 0 },
        };
        let cost: Vec<Cost> = tasks.iter().map(|task| cost(&task.work)).collect();
        let mut dependents = vec![Vec::new(); tasks.len()];
        for task in wanted {
            tasks[*task].needs.iter().for_each(|need| dependents[*need].push(*task));
        }
        let mut priority = vec![0; tasks.len()];
        for &task in session.plan.order.iter().rev() {
            let own = session
                .workspace
                .store
                .index
                .last_duration(&tasks[task].id)
                .map_or(1000, |seconds| (seconds * 1e3) as u64 + 1);
            priority[task] = own + dependents[task].iter().map(|dependent| priority[*dependent]).max().unwrap_or(0);
        }
        // Handing a cell to its board takes no time, and a board that waits is the dearest thing in a run.
        wanted.iter().filter(|task| tasks[**task].is_cell()).for_each(|task| priority[*task] = u64::MAX);
        let state = State {
            ready: wanted
                .iter()
                .filter(|task| tasks[**task].needs.is_empty())
                .map(|task| (Reverse(priority[*task]), *task))
                .collect(),
            waiting: tasks.iter().map(|task| task.needs.len()).collect(),
            blocker: vec![None; tasks.len()],
            free: Cost { cpus: jobs, memory },
            unfinished: wanted.len(),
            idle: 0,
        };
        let elsewhere =
            wanted.iter().filter(|task| matches!(tasks[**task].work, Work::Build(_)) && cost[**task].cpus == 0).count();
        let on_cluster = session.cluster.as_ref().map_or(0, |cluster| cluster.jobs());
        let workers = jobs.saturating_add(elsewhere.min(MAX_BOARD_STEPS + on_cluster)).min(wanted.len());
        Queue {
            state: Mutex::new(state),
            changed: Condvar::new(),
            dependents,
            priority,
            cost,
            workers,
            messages: session.messages.clone(),
            memory,
        }
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    /// Waits for a task that can start. `None` means that all have finished.
    pub fn take(&self) -> Option<Ticket> {
        let mut state = locked(&self.state);
        while state.unfinished > 0 {
            let fits = |(_, task): &&(Reverse<u64>, TaskIndex)| {
                self.cost[*task].cpus <= state.free.cpus && self.cost[*task].memory <= state.free.memory
            };
            if let Some(entry @ (_, task)) = state.ready.iter().take(LOOKAHEAD).find(fits).copied() {
                state.ready.remove(&entry);
                state.free.cpus -= self.cost[task].cpus;
                state.free.memory -= self.cost[task].memory;
                return Some(Ticket {
                    task,
                    blocker: state.blocker[task],
                    is_needed: !self.dependents[task].is_empty(),
                });
            }
            state.idle += 1;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
        }
        None
    }

    /// `blocker` is the failed task, this one or an earlier, that its dependents cannot do without.
    pub fn finish(&self, task: TaskIndex, blocker: Option<TaskIndex>) {
        let mut state = locked(&self.state);
        state.free.cpus += self.cost[task].cpus;
        state.free.memory += self.cost[task].memory;
        for &dependent in &self.dependents[task] {
            state.blocker[dependent] = state.blocker[dependent].or(blocker);
            state.waiting[dependent] -= 1;
            if state.waiting[dependent] == 0 {
                state.ready.insert((Reverse(self.priority[dependent]), dependent));
            }
        }
        state.unfinished -= 1;
        if state.unfinished == 0 {
            let _ = self.messages.send(Message::Built);
        }
        if state.idle > 0 {
            self.changed.notify_all();
        }
    }
}
