//! The threads that carry out tasks on this machine.
//!
//! There is always one more worker than there are running tasks: whoever takes the last idle worker's place starts the
//! next. This file has what all tasks share. `build` fetches, installs and builds; `cell` sends a benchmark's cell to
//! a board and completes its result with `pins`, `scoring` and `requirements`.

mod arrays;
mod build;
mod cell;
mod parsed_scores;
mod pins;
mod provisioning;
mod requirements;
mod scoring;

pub use cell::{Handover, label};
pub use requirements::conclude;

use crate::build::{Product, gather_for};
use crate::engine::{Engine, Message, Mode, Outbox};
use crate::export;
use crate::graph::{Role, TaskRef};
use crate::outcome::Outcome;
use crate::plan::Work;
use crate::scheduler::{Grant, NodeId};
use boardrig_core::{Error, Log, Result, TaskContext};
use boardrig_results::Status;
use boardrig_store::Inputs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::Scope;
use std::time::Instant;

/// How many of a failed task's last lines are shown.
const LOG_TAIL: usize = 12;

/// Why the tasks that need a task cannot run.
#[derive(Clone)]
pub enum Blocker {
    /// With the id of the task that failed first in the chain.
    Failed(String),
    /// With why a backend does not take the model.
    Unsupported(String),
}

/// One task on one thread.
struct Worker<'a, 'p> {
    engine: &'a Engine<'p>,
    task: &'a TaskRef<'p>,
    node: NodeId,
    outbox: &'a Outbox,
    ctx: TaskContext,
}

/// What a task starts from.
enum Start {
    /// Its inputs, and its product as far as that follows from them.
    Ready(Inputs, Box<Product>),
    Blocked(Blocker),
}

/// Starts a worker, which ends when the scheduler closes.
pub fn spawn<'scope>(engine: &'scope Engine, outbox: &'scope Outbox, threads: &'scope Scope<'scope, '_>) {
    threads.spawn(move || {
        let mut previous = None;
        while let Some(mut grant) = engine.scheduler.next_task(previous) {
            if grant.took_last_worker {
                spawn(engine, outbox, threads);
            }
            perform(engine, outbox, &mut grant);
            previous = Some(grant);
        }
    });
}

fn perform(engine: &Engine, outbox: &Outbox, grant: &mut Grant) {
    let node = engine.graph.node(grant.node);
    let mut worker = Worker::new(engine, &node.task, grant.node, outbox);
    let mut outcome = match (&node.role, &node.task.work) {
        (Role::Measure(attempt), Work::Measure(measure)) => {
            grant.continues_on_board = worker.start_cell(measure, attempt);
            return;
        }
        (Role::Score(attempt), Work::Measure(measure)) => {
            catch_panic(|| Ok(worker.finish_cell(measure, attempt))).unwrap_or_else(Outcome::failure)
        }
        _ => worker.perform_build(grant.is_needed),
    };
    if node.task.is_cell() {
        cell::label(&node.task, &mut outcome);
    }
    // The log is closed before anyone hears that it is complete.
    drop(worker);
    let _ = outbox.send((grant.node, Message::Finished(Box::new(outcome))));
}

impl<'a, 'p> Worker<'a, 'p> {
    fn new(engine: &'a Engine<'p>, task: &'a TaskRef<'p>, node: NodeId, outbox: &'a Outbox) -> Self {
        let mut folder = engine.backends.workspace.state_dir.clone();
        if let Some(label) = &task.locked.label {
            folder = folder.join("states").join(label);
        }
        let notices = outbox.clone();
        let log = Log::to_file(export::log_path(&folder, &task.id));
        let ctx = TaskContext::new(engine.cancel.clone(), log, move |notice| {
            let _ = notices.send((node, Message::Notice(notice)));
        });
        Worker { engine, task, node, outbox, ctx }
    }

    fn perform_build(&self, is_needed: bool) -> Outcome {
        let start = Instant::now();
        let locked = &self.task.locked;
        let mut blocker = None;
        let mut make = || match self.start()? {
            Start::Ready(inputs, product) => self.make(inputs, *product, is_needed),
            Start::Blocked(cause) => Ok(blocker.insert(cause).outcome()),
        };
        let result = catch_panic(|| match &locked.common {
            Some(common) if !self.task.is_traced() => common.find_or_make(self.task, make),
            _ => make(),
        });
        let mut outcome = result.unwrap_or_else(|error| self.failure(error));
        outcome.seconds = start.elapsed().as_secs_f64();
        let mode = self.engine.settings.mode;
        if mode == Mode::Run && !matches!(outcome.status, Status::Built | Status::Cached | Status::Cancelled) {
            self.out().withdraw(self.task);
        }
        // A build that only differs from its rebuild still has outputs, so `verify` goes on to what needs them.
        let has_outputs_to_verify = mode == Mode::Verify && locked.products.get(self.task.index).is_ok();
        if !outcome.is_good() && !has_outputs_to_verify {
            let _ = locked.blockers[self.task.index].set(blocker.unwrap_or(Blocker::Failed(self.task.id.clone())));
        }
        // A failure that a pipeline knows of is none, and only the driver can tell.
        let may_be_known = locked.plan.pipelines.iter().any(|run| !run.pipeline.known_failures.is_empty());
        if self.engine.settings.fail_fast && outcome.class.is_some() && !may_be_known {
            self.engine.cancel.cancel();
        }
        outcome
    }

    fn start(&self) -> Result<Start> {
        let locked = &self.task.locked;
        if let Work::Unsupported(reason) = &self.task.work {
            return Ok(Start::Blocked(Blocker::Unsupported(reason.clone())));
        }
        self.ctx.cancel.check()?;
        // A failure goes first, since `fail_on` and the baseline would blame a cell for being unsupported.
        let blockers = self.task.needs.iter().filter_map(|need| locked.blockers[*need].get());
        if let Some(blocker) = blockers.min_by_key(|blocker| matches!(blocker, Blocker::Unsupported(_))) {
            return Ok(Start::Blocked(blocker.clone()));
        }
        if let Work::Build(build) = &self.task.work
            && let (Some(demands), Some(model)) = (&build.converts, &build.command.model)
            && let Some(reason) = demands.refusal(locked.products.model(model.task)?)?
        {
            return Ok(Start::Blocked(Blocker::Unsupported(reason)));
        }
        let workspace = &self.engine.backends.workspace;
        let inputs = gather_for(self.task, &locked.plan, &locked.products, workspace, &self.ctx.cancel)?;
        let mut product = Box::<Product>::default();
        product.local_inputs = pins::local_inputs(self.task.work.bindings(), &inputs);
        for need in &self.task.needs {
            product.flags.extend(&locked.products.get(*need)?.flags);
        }
        Ok(Start::Ready(inputs, product))
    }

    fn failure(&self, mut error: Error) -> Outcome {
        error.message = self.ctx.log.mask(&error.message);
        let mut outcome = Outcome::failure(error);
        if outcome.status != Status::Cancelled {
            outcome.log_tail = self.ctx.log.tail(LOG_TAIL);
        }
        outcome
    }

    fn send(&self, message: Message) {
        let _ = self.outbox.send((self.node, message));
    }

    fn out(&self) -> export::Exporter<'_> {
        let workspace = &self.engine.backends.workspace;
        export::Exporter { locked: &self.task.locked, workspace, mode: self.engine.settings.mode, ctx: &self.ctx }
    }
}

/// The outcome of a task that its recipes rule out.
pub fn unsupported(task: &TaskRef) -> Outcome {
    let reason = if let Work::Unsupported(reason) = &task.work { reason.clone() } else { String::new() };
    Blocker::Unsupported(reason).outcome()
}

fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::crashed()))
}

impl Blocker {
    /// The outcome of a task that it keeps from running, and that is not to blame.
    fn outcome(&self) -> Outcome {
        let (status, why) = match self {
            Blocker::Failed(id) => (Status::Skipped, format!("it needs {id}, which did not succeed")),
            Blocker::Unsupported(reason) => (Status::Unsupported, reason.clone()),
        };
        Outcome { status, error: Some(Error::failed(why)), ..Outcome::default() }
    }
}
