//! A cell or a step on its way to a board, with what has gone wrong so far.
//!
//! A request passes back and forth between the scheduler and the boards' workers until one of them answers it. The
//! scheduler looks only at its claim. Whatever the lab spoils is kept as a setback, and is never the work's failure.

use super::step::Step;
use super::{Cell, Device, Provisioning, cell_run};
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::is_template;
use boardrig_results::{Finding, Measurement, Status};
use indexmap::IndexSet;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

/// The most reasons that the error of a request that was given up lists.
const MAX_REASONS: usize = 4;

#[derive(Clone)]
pub enum Work {
    Cell(Arc<Cell>),
    Step(Arc<Step>),
}

enum Reply {
    Cell(Box<dyn FnOnce(Measurement) + Send>),
    Step(Sender<Result<()>>),
}

/// What the scheduler needs to know to choose a board. Boards are named by their slots.
#[derive(Clone, Debug, Default)]
pub struct BoardClaim {
    /// The boards that may still take it, in rising order.
    pub boards: Vec<usize>,
    pub preferred: Option<usize>,
    /// The boards that were lost while it ran.
    pub lost_on: Vec<usize>,
    /// Whether it is a step, which other tasks wait for, and not a cell.
    pub is_step: bool,
    /// Its benchmark, if that lets its cells take turns.
    pub group: Option<String>,
    /// How long it is likely to take, where that matters.
    pub expected: Option<Duration>,
    /// Decides between requests that are otherwise equal.
    pub order: usize,
}

/// It is answered exactly once, at the latest when it is dropped.
pub struct Request {
    pub(super) work: Work,
    pub ctx: TaskContext,
    pub claim: BoardClaim,
    /// What the lab made of each earlier try.
    setbacks: Vec<Measurement>,
    reply: Option<Reply>,
}

impl BoardClaim {
    pub fn allows(&self, slot: usize) -> bool {
        self.boards.binary_search(&slot).is_ok()
    }

    /// The benchmark with whose other cells it may take turns. What has brought a board down once must not take others
    /// with it again.
    pub fn interleaves_with(&self) -> Option<&str> {
        if self.lost_on.is_empty() { self.group.as_deref() } else { None }
    }
}

impl Request {
    /// `done` may be called from any thread.
    pub fn cell(cell: Cell, done: impl FnOnce(Measurement) + Send + 'static) -> Request {
        let recipe = &cell.recipe;
        // A soak needs the board to itself, and one cell's `setup` could spoil another's.
        let runs_alone = recipe.duration.is_some() || recipe.setup.is_some() || recipe.teardown.is_some();
        let provisioning_varies = recipe.image.iter().any(|name| is_template(name)) || !recipe.modules.is_empty();
        let group = if runs_alone || provisioning_varies { None } else { Some(cell.benchmark.clone()) };
        Request {
            ctx: cell.ctx.clone(),
            work: Work::Cell(Arc::new(cell)),
            claim: BoardClaim { group, ..BoardClaim::default() },
            setbacks: Vec::new(),
            reply: Some(Reply::Cell(Box::new(done))),
        }
    }

    pub fn step(step: Step, ctx: TaskContext, answer: Sender<Result<()>>) -> Request {
        let claim = BoardClaim { is_step: true, ..BoardClaim::default() };
        Request { ctx, work: Work::Step(Arc::new(step)), claim, setbacks: Vec::new(), reply: Some(Reply::Step(answer)) }
    }

    /// Takes a new estimate of a cell's length, by its id, if it had one.
    pub fn revise_expected(&mut self, expected: impl Fn(&str) -> Duration) {
        if let Work::Cell(cell) = &self.work
            && self.claim.expected.is_some()
        {
            self.claim.expected = Some(expected(&cell.id));
        }
    }

    pub(super) fn provisioning(&self) -> &Provisioning {
        match &self.work {
            Work::Cell(cell) => &cell.provisioning,
            Work::Step(step) => &step.provisioning,
        }
    }

    pub(super) fn set_back(&mut self, attempt: Measurement) {
        self.setbacks.push(attempt);
    }

    /// Takes a board out of the claim, because of this error.
    pub fn refuse(&mut self, slot: usize, device: &Device, error: &Error) {
        self.refuse_after(slot, failure(Some(device), error));
    }

    /// The same, after a try that got some way.
    pub(super) fn refuse_after(&mut self, slot: usize, attempt: Measurement) {
        if let Ok(position) = self.claim.boards.binary_search(&slot) {
            self.claim.boards.remove(position);
            self.set_back(attempt);
        }
    }

    /// Answers with this error, since no board may take it.
    pub fn turn_down(self, error: &Error) {
        self.answer(failure(None, error));
    }

    /// Answers with the try that got furthest, and the reasons of all.
    pub fn give_up(mut self) {
        if self.ctx.cancel.is_cancelled() {
            return self.answer(failure(None, &Error::cancelled()));
        }
        let setbacks = std::mem::take(&mut self.setbacks);
        let reasons: IndexSet<&str> = setbacks.iter().filter_map(|attempt| attempt.failure.error.as_deref()).collect();
        let mut error = Vec::from_iter(reasons.iter().copied().take(MAX_REASONS)).join("; ");
        if reasons.len() > MAX_REASONS {
            error += &format!("; and {} more", reasons.len() - MAX_REASONS);
        }
        if self.claim.lost_on.len() > 1 {
            error += &format!(" (tried {} times)", self.claim.lost_on.len());
        }
        let furthest = setbacks.into_iter().max_by_key(|attempt| !attempt.conditions.facts.is_empty());
        let mut result = furthest.unwrap_or_else(|| failure(None, &Error::lab("there is no board for it")));
        if !error.is_empty() {
            result.failure.error = Some(error);
        }
        self.answer(result);
    }

    pub(super) fn answer(mut self, result: Measurement) {
        self.send(result);
    }

    /// For a step, whose error keeps its place in the recipe.
    pub(super) fn answer_step(mut self, outcome: Result<()>) {
        if let Some(Reply::Step(answer)) = self.reply.take() {
            let _ = answer.send(outcome);
        }
    }

    fn send(&mut self, mut result: Measurement) {
        match (self.reply.take(), &self.work) {
            (Some(Reply::Cell(done)), Work::Cell(cell)) => {
                for earlier in &self.setbacks {
                    let Some(error) = earlier.failure.error.clone() else { continue };
                    let boots = earlier.conditions.facts.get("boot_id").zip(result.conditions.facts.get("boot_id"));
                    let has_rebooted =
                        earlier.board.name == result.board.name && boots.is_some_and(|(old, new)| old != new);
                    result.judgement.findings.push(Finding::Setback { error, has_rebooted });
                }
                done(Measurement { id: cell.id.clone(), benchmark: cell.benchmark.clone(), ..result });
            }
            (Some(Reply::Step(answer)), _) => {
                let error = match result.status {
                    Status::Cancelled => Error::cancelled(),
                    Status::Failed => Error::failed(result.failure.error.unwrap_or_default()),
                    _ => Error::lab(result.failure.error.unwrap_or_default()),
                };
                let _ = answer.send(Err(Error { help: result.failure.help, ..error }));
            }
            _ => {}
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.reply.is_some() {
            self.send(failure(None, &Error::crashed()));
        }
    }
}

/// The result of a try that got nowhere.
pub(super) fn failure(device: Option<&Device>, error: &Error) -> Measurement {
    Measurement { status: Status::of(error), failure: error.clone().into(), ..cell_run::blank(device) }
}
