//! The one scheduler. It grants every resource of a run: CPUs, memory, boards and the quiet host.
//!
//! Workers come to it for work, and it has no thread of its own. Those on this machine call [`Scheduler::next_task`].
//! A running task that needs a board calls [`Scheduler::request_board`], and each board's worker collects such
//! requests through its `slot`. One lock covers both sides, which is what keeps a build or a score from starting while
//! this machine is being timed, and the other way round.
//!
//! The decisions are in plain data structures that tests can drive: `queue` orders ready tasks, `resources` says what
//! fits, and `board_policy` says which board takes which request. `boards` keeps the books for that policy.

mod board_policy;
mod boards;
mod queue;
mod resources;
mod slot;
#[cfg(test)]
mod tests;

pub use queue::{Entry, NodeId};
pub use resources::{Demand, Resources};
pub use slot::Slot;

use board_policy::Availability;
use boardrig_board::measure::{Device, Request};
use boardrig_core::{Cancel, TaskContext, locked};
use boards::Boards;
use queue::TaskQueue;
use resources::Host;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Cells that become ready within this time of each other are handed out together, so that the policy sees them all.
const GATHER: Duration = Duration::from_millis(10);

/// Keeps other runs from building on this machine while this one times it.
pub trait HostLock: Send {
    /// `false` while another run is building. `waiter` is a cell that would be timed.
    fn try_acquire(&mut self, waiter: &TaskContext) -> bool;
    fn release(&mut self);
}

pub struct Scheduler {
    state: Mutex<State>,
    /// What idle workers of this machine wait on.
    task_ready: Condvar,
}

struct State {
    queue: TaskQueue,
    host: Host,
    boards: Boards,
    host_lock: Box<dyn HostLock>,
    /// Cells are held back until this time, or until this machine has nothing left to do.
    gather_until: Option<Instant>,
    /// When to look at the boards again even if nothing happens. An idle worker keeps this alarm.
    alarm: Option<Instant>,
    idle_workers: usize,
    is_closing: bool,
}

/// A task that may start, and the resources that it holds until its worker asks for the next.
pub struct Grant {
    pub node: NodeId,
    /// Whether any task of the graph needs it.
    pub is_needed: bool,
    /// Whether no worker is left idle, so that the caller should start one.
    pub took_last_worker: bool,
    /// Set by a worker that has passed the task on to a board. It then ends with [`Scheduler::finish`].
    pub continues_on_board: bool,
    demand: Demand,
}

impl Scheduler {
    /// The caller starts one worker.
    pub fn new(capacity: Resources, host_lock: Box<dyn HostLock>) -> Scheduler {
        let state = State {
            queue: TaskQueue::default(),
            host: Host::new(capacity),
            boards: Boards::default(),
            host_lock,
            gather_until: None,
            alarm: None,
            idle_workers: 1,
            is_closing: false,
        };
        Scheduler { state: Mutex::new(state), task_ready: Condvar::new() }
    }

    pub fn add(&self, entries: Vec<Entry>) {
        self.update(|state| state.queue.add(entries));
    }

    /// Lets those that need a task go ahead, apart from the moment at which its worker is done with it.
    pub fn finish(&self, node: NodeId) {
        self.update(|state| state.queue.finish(node));
    }

    /// Ends the worker's previous task, and waits for one that can start. `None` means that the run is over.
    pub fn next_task(&self, previous: Option<Grant>) -> Option<Grant> {
        let mut state = locked(&self.state);
        if let Some(grant) = previous {
            state.end(grant);
        }
        while !state.is_closing {
            if state.is_host_idle() || state.alarm.is_some_and(|alarm| alarm <= Instant::now()) {
                state.dispatch_boards();
            }
            if !state.boards.abandoned.is_empty() {
                self.unlock(state);
                state = locked(&self.state);
            } else if let Some(grant) = state.grant() {
                self.unlock(state);
                return Some(grant);
            } else {
                let alarm = state.alarm;
                state = wait(&self.task_ready, state, alarm);
            }
        }
        None
    }

    /// Gives the cells that wait for a board new estimates of their length, by their ids.
    pub fn revise_expected(&self, expected: impl Fn(&str) -> Duration) {
        for request in &mut locked(&self.state).boards.waiting {
            request.revise_expected(&expected);
        }
    }

    /// Queues a request for any one of these boards. Returns the slots that are new, and so have no worker yet.
    pub fn request_board(
        &self,
        mut request: Request,
        boards: Vec<Arc<Device>>,
        preferred: Option<&str>,
    ) -> Vec<(usize, Arc<Device>)> {
        let mut state = locked(&self.state);
        let known = state.boards.slots.len();
        for device in boards {
            let is_preferred = preferred == Some(&device.name);
            let slot = state.boards.slot_of(device);
            request.claim.boards.push(slot);
            if is_preferred {
                request.claim.preferred = Some(slot);
            }
        }
        request.claim.boards.sort_unstable();
        request.claim.boards.dedup();
        let is_step = request.claim.is_step;
        state.boards.enqueue(request);
        if is_step {
            state.dispatch_boards();
        } else {
            state.gather_until = Some(Instant::now() + GATHER);
            state.alarm = state.alarm.or(state.gather_until);
        }
        let new = state.boards.slots.iter().map(|slot| slot.device.clone()).enumerate().skip(known).collect();
        self.unlock(state);
        new
    }

    /// Sends every worker home, once all tasks have finished.
    pub fn close(&self) {
        let mut state = locked(&self.state);
        state.is_closing = true;
        self.task_ready.notify_all();
        for slot in &state.boards.slots {
            slot.wake.notify_one();
        }
    }

    /// Makes a change, and hands out whatever it has made possible.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = locked(&self.state);
        let result = change(&mut state);
        state.dispatch_boards();
        self.unlock(state);
        result
    }

    /// Answering a request calls back into the scheduler, so abandoned ones are answered after the lock is released.
    fn unlock(&self, mut state: MutexGuard<State>) {
        let has_work = state.alarm.is_some() || state.next_demand().is_some();
        let abandoned = std::mem::take(&mut state.boards.abandoned);
        drop(state);
        if has_work {
            self.task_ready.notify_one();
        }
        for request in abandoned {
            request.give_up();
        }
    }
}

impl State {
    fn next_demand(&self) -> Option<Demand> {
        self.queue.peek(|demand| self.host.admits(demand, self.boards.is_timing_host()))
    }

    fn grant(&mut self) -> Option<Grant> {
        let demand = self.next_demand()?;
        let node = self.queue.pop(&demand)?;
        self.host.acquire(&demand);
        let took_last_worker = self.idle_workers == 1;
        if !took_last_worker {
            self.idle_workers -= 1;
        }
        let is_needed = self.queue.has_dependents(node);
        Some(Grant { node, is_needed, took_last_worker, continues_on_board: false, demand })
    }

    fn end(&mut self, grant: Grant) {
        self.idle_workers += 1;
        self.host.release(&grant.demand);
        if !grant.continues_on_board {
            self.queue.finish(grant.node);
        }
    }

    /// Whether no task that would load this machine is running or ready.
    fn is_host_idle(&self) -> bool {
        !self.host.is_loaded() && self.queue.peek(|demand| demand.loads_host).is_none()
    }

    /// Hands waiting requests to free boards. This machine is timed last, when it has nothing else to do, so that all
    /// of its cells are there to be interleaved.
    fn dispatch_boards(&mut self) {
        if self.boards.waiting.first().is_some_and(|request| request.ctx.cancel.is_cancelled()) {
            self.boards.review();
        }
        let now = Instant::now();
        let is_host_idle = self.is_host_idle();
        self.gather_until.take_if(|until| is_host_idle || *until <= now);
        self.alarm = self.gather_until;
        for slot in 0..self.boards.slots.len() {
            match self.boards.availability(slot) {
                Availability::Free => self.dispatch_to(slot, is_host_idle),
                Availability::AwayUntil(_) => self.boards.slots[slot].wake.notify_one(),
                Availability::WorkingUntil(_) | Availability::Out => {}
            }
        }
        if !self.boards.is_timing_host() {
            self.host_lock.release();
        }
    }

    fn dispatch_to(&mut self, slot: usize, is_host_idle: bool) {
        let is_quiet = is_host_idle || self.boards.is_timing_host();
        let takes_cells = self.gather_until.is_none() && (is_quiet || !self.boards.slots[slot].device.is_local());
        let Some(position) = self.boards.pick(slot, |claim| claim.is_step || takes_cells) else { return };
        if self.boards.would_time_host(slot, position)
            && !self.host_lock.try_acquire(&self.boards.waiting[position].ctx)
        {
            self.alarm = Some(Instant::now() + Cancel::POLL);
            return;
        }
        self.boards.hand_over(slot, position);
    }
}

/// Waits to be notified, at most until `deadline`.
fn wait<'a>(condvar: &Condvar, state: MutexGuard<'a, State>, deadline: Option<Instant>) -> MutexGuard<'a, State> {
    let Some(deadline) = deadline else { return condvar.wait(state).unwrap_or_else(PoisonError::into_inner) };
    let timeout = deadline.saturating_duration_since(Instant::now());
    condvar.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0
}
