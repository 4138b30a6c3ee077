//! A cell or a step on its way through the farm, with what has gone wrong so far.

use super::step::Step;
use super::{Cell, Device, Done, cell_run};
use boardrig_core::{Error, Result, TaskContext};
use boardrig_results::{Finding, Measurement, Status};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

#[derive(Clone)]
pub enum Work {
    Cell(Arc<Cell>),
    Step(Arc<Step>),
}

enum Reply {
    Cell(Done),
    Step(Sender<Result<()>>),
}

/// It is answered exactly once, at the latest when it is dropped.
pub struct Request {
    pub work: Work,
    pub ctx: TaskContext,
    /// The seats of the boards that may still take it, in rising order.
    pub boards: Vec<usize>,
    pub preferred: Option<usize>,
    /// Only for a cell with a choice of boards. On one board the order makes no difference to the total.
    pub expected: Option<Duration>,
    /// The seats of the boards that were lost while it ran.
    pub lost_on: Vec<usize>,
    /// What the lab made of each earlier attempt.
    setbacks: Vec<Measurement>,
    reply: Option<Reply>,
}

impl Request {
    pub fn cell(cell: Cell, done: Done) -> Request {
        Request::new(cell.ctx.clone(), Work::Cell(Arc::new(cell)), Reply::Cell(done))
    }

    pub fn step(step: Step, ctx: TaskContext, answer: Sender<Result<()>>) -> Request {
        Request::new(ctx, Work::Step(Arc::new(step)), Reply::Step(answer))
    }

    fn new(ctx: TaskContext, work: Work, reply: Reply) -> Request {
        let (boards, lost_on, setbacks) = Default::default();
        Request { work, ctx, boards, preferred: None, expected: None, lost_on, setbacks, reply: Some(reply) }
    }

    pub fn provisioning(&self) -> &super::Provisioning {
        match &self.work {
            Work::Cell(cell) => &cell.provisioning,
            Work::Step(step) => &step.provisioning,
        }
    }

    /// The benchmark with whose other cells it may take turns. A soak needs the board to itself, one cell's `setup`
    /// could spoil another's, and what has brought a board down once must not take others with it again.
    pub fn company(&self) -> Option<&str> {
        let Work::Cell(cell) = &self.work else { return None };
        let is_alone = cell.recipe.duration.is_some() || cell.recipe.setup.is_some() || cell.recipe.teardown.is_some();
        // Its cells may then need different images or modules.
        let varies =
            cell.recipe.image.iter().any(|name| boardrig_recipe::is_template(name)) || !cell.recipe.modules.is_empty();
        (!is_alone && !varies && self.lost_on.is_empty()).then_some(&cell.benchmark)
    }

    /// Higher goes first: what others wait for, what has fewest boards to choose from, and then the longest.
    pub fn urgency(&self) -> impl Ord + use<> {
        let is_step = matches!(self.work, Work::Step(_));
        let choice = if self.preferred.is_some() { 1 } else { self.boards.len() };
        (self.lost_on.is_empty(), is_step, std::cmp::Reverse(choice), self.expected)
    }

    pub fn set_back(&mut self, attempt: Measurement) {
        self.setbacks.push(attempt);
    }

    /// Answers with the lab's last attempt, and the reasons of all.
    pub fn give_up(mut self) {
        let mut reasons = indexmap::IndexSet::new();
        reasons.extend(self.setbacks.iter().filter_map(|attempt| attempt.failure.error.as_deref()));
        let more = reasons.len().checked_sub(4).filter(|more| *more > 0).map(|more| format!("and {more} more"));
        let mut error = reasons.into_iter().take(4).chain(more.as_deref()).collect::<Vec<_>>().join("; ");
        error.extend((self.lost_on.len() > 1).then(|| format!(" (tried {} times)", self.lost_on.len())));
        let furthest =
            std::mem::take(&mut self.setbacks).into_iter().max_by_key(|attempt| !attempt.conditions.facts.is_empty());
        let mut result = furthest.unwrap_or_else(|| failure(None, &Error::lab("there is no board for it")));
        if !error.is_empty() {
            result.failure.error = Some(error);
        }
        self.answer(result);
    }

    pub fn answer(mut self, result: Measurement) {
        self.send(result);
    }

    /// For a step, whose error keeps its place in the recipe.
    pub fn answer_step(mut self, outcome: Result<()>) {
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
            self.send(failure(None, &crashed()));
        }
    }
}

pub fn crashed() -> Error {
    Error::failed("boardrig itself crashed in this task").help("please report it, with the message above")
}

/// The result of an attempt that got nowhere.
pub fn failure(device: Option<&Device>, error: &Error) -> Measurement {
    Measurement { status: Status::of(error), failure: error.clone().into(), ..cell_run::blank(device) }
}
