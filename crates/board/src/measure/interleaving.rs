//! What a leased board does from the moment that it takes work until it has none left.
//!
//! The cells of one benchmark take turns, one invocation each and in a new order every round, so that neither heat nor
//! the cell before favours any of them. After each turn the scheduler may add another cell.

use super::BoardSlot;
use super::cell_run::{CellRun, Progress};
use super::leased_board::LeasedBoard;
use super::request::{Request, Work, failure};
use super::step::Step;
use boardrig_core::{Class, Error, Result};
use boardrig_results::{Measurement, Status};
use std::time::Instant;

/// The most cells that take turns. All of them start again if the board is lost.
const MAX_INTERLEAVED: usize = 16;

/// Why a lease cannot go on. All unfinished work is back with the scheduler.
pub enum Upset {
    /// With whether the work that ran had brought a board down before.
    Lost(Error, bool),
    /// Or some modules were loaded and others not: the next work needs a new lease.
    Rebooted,
    Unfit(Error),
}

pub struct Interleaving<'a> {
    pub slot: &'a dyn BoardSlot,
    pub leased: &'a mut LeasedBoard,
    /// Whether the board has seen any work through.
    pub has_finished: bool,
}

/// The cells that are taking turns.
#[derive(Default)]
struct Round {
    /// Those that have yet to take their turn, the next one last.
    due: Vec<(Request, CellRun)>,
    played: Vec<(Request, CellRun)>,
}

impl Interleaving<'_> {
    /// Gets the board ready for this request, and serves it and all that join it.
    pub fn work(&mut self, request: Request) -> Result<(), Upset> {
        let ctx = request.ctx.clone();
        if self.leased.provisioned.is_none()
            && let Err(error) = request.provisioning().apply(self.leased, &ctx)
        {
            let attempt = failure(Some(&self.leased.device), &error);
            if let Some(loss) = self.loss(&error) {
                return Err(self.lose(request, attempt, Round::default(), loss));
            } else if error.class == Class::Lab {
                self.refuse(request, attempt);
            } else {
                request.answer(attempt);
            }
            return Err(Upset::Rebooted);
        }
        let mut ready = self.leased.set_up(&ctx);
        if ready.is_ok() && !request.claim.is_step {
            ready = self.leased.tune(&ctx);
        }
        if let Err(error) = ready {
            let upset = self.loss(&error).map_or(Upset::Unfit(error), |loss| Upset::Lost(loss, false));
            self.step_aside(vec![request]);
            return Err(upset);
        }
        match request.work.clone() {
            Work::Step(step) => self.run_step(&step, request),
            Work::Cell(_) => self.measure(request),
        }
    }

    fn run_step(&mut self, step: &Step, request: Request) -> Result<(), Upset> {
        let outcome = step.run(self.leased, &request.ctx);
        if let Err(error) = &outcome {
            if let Some(loss) = self.loss(error) {
                return Err(self.lose(request, failure(Some(&self.leased.device), &loss), Round::default(), loss));
            }
            if error.class == Class::Lab {
                self.refuse(request, failure(Some(&self.leased.device), error));
                return Ok(());
            }
        }
        self.has_finished = true;
        request.answer_step(outcome);
        Ok(())
    }

    fn measure(&mut self, first: Request) -> Result<(), Upset> {
        let benchmark = first.claim.interleaves_with().map(str::to_owned);
        let mut round = Round::default();
        round.add(first, self.leased);
        while let Some((request, mut run)) = round.next() {
            match run.take_turn(self.leased) {
                Ok(Progress::More) => round.played.push((request, run)),
                outcome => round = self.end(request, run, outcome.map(drop), round)?,
            }
            let running = round.due.len() + round.played.len();
            let remaining = round.due.iter().chain(&round.played).map(|(_, run)| run.remaining()).sum();
            let wanted = if running < MAX_INTERLEAVED { benchmark.as_deref() } else { None };
            if running > 0
                && let Some(request) = self.slot.join(wanted, running, remaining)
            {
                round.add(request, self.leased);
            }
        }
        Ok(())
    }

    /// Ends one cell. The `others` come back if the board can go on with them.
    fn end(&mut self, request: Request, run: CellRun, outcome: Result<()>, others: Round) -> Result<Round, Upset> {
        let has_rebooted = run.has_rebooted();
        let result = match outcome.as_ref().err().and_then(|error| self.loss(error)) {
            Some(loss) => run.conclude(Err(loss)),
            None => run.finish(self.leased, outcome),
        };
        match (result.status, self.leased.session.lost()) {
            (Status::LabError, Some(loss)) => return Err(self.lose(request, result, others, loss)),
            (Status::LabError, None) => self.refuse(request, result),
            _ => {
                self.has_finished = true;
                request.answer(result);
            }
        }
        if has_rebooted {
            self.interrupt(others, &Error::lab(format!("board {} rebooted", self.leased.device.name)));
            return Err(Upset::Rebooted);
        }
        Ok(others)
    }

    /// Any failure may be the first sign that the board is gone.
    fn loss(&self, error: &Error) -> Option<Error> {
        if error.class == Class::Cancelled { None } else { self.leased.loss() }
    }

    /// Leaves the request to the other boards that it allows.
    fn refuse(&self, mut request: Request, attempt: Measurement) {
        request.refuse_after(self.slot.index(), attempt);
        self.slot.put_back(vec![request]);
    }

    fn lose(&self, mut request: Request, attempt: Measurement, others: Round, loss: Error) -> Upset {
        let is_repeat = !request.claim.lost_on.is_empty();
        request.claim.lost_on.push(self.slot.index());
        request.set_back(attempt);
        self.interrupt(others, &loss);
        self.slot.put_back(vec![request]);
        Upset::Lost(loss, is_repeat)
    }

    fn interrupt(&self, round: Round, cause: &Error) {
        let mut requests = Vec::new();
        for (mut request, _) in round.due.into_iter().chain(round.played) {
            request.set_back(failure(Some(&self.leased.device), cause));
            requests.push(request);
        }
        self.step_aside(requests);
    }

    fn step_aside(&self, requests: Vec<Request>) {
        self.slot.set_away(Instant::now());
        self.slot.put_back(requests);
    }
}

impl Round {
    /// A cell that joins has the next turn.
    fn add(&mut self, request: Request, leased: &LeasedBoard) {
        if let Work::Cell(cell) = &request.work {
            let run = CellRun::new(cell.clone(), leased);
            self.due.push((request, run));
        }
    }

    /// Whose turn it is. A new round is shuffled such that nobody has two turns in a row.
    fn next(&mut self) -> Option<(Request, CellRun)> {
        if self.due.is_empty() {
            let latest = self.played.pop()?;
            self.due = std::mem::take(&mut self.played);
            fastrand::shuffle(&mut self.due);
            self.due.insert(fastrand::usize(..self.due.len().max(1)), latest);
        }
        self.due.pop()
    }
}
