//! What a leased board does from the moment that it takes work until it has none left.
//!
//! The cells of one benchmark take turns, one invocation each and in a new order every round, so that neither heat nor
//! the cell before favours any of them.

use super::cell_run::{CellRun, Progress};
use super::leased_board::LeasedBoard;
use super::request::{Request, Work, failure};
use super::roster::Roster;
use boardrig_core::{Class, Error, Result};
use boardrig_results::{Measurement, Status};
use std::time::{Duration, Instant};

/// The most cells that take turns. All of them start again if the board is lost.
const MAX_TOGETHER: usize = 16;

/// Why a lease cannot go on. All unfinished work is back in the roster.
pub enum Upset {
    /// With whether the work that ran had brought a board down before.
    Lost(Error, bool),
    /// Or some modules were loaded and others not: the next work needs a new lease.
    Rebooted,
    Unfit(Error),
}

pub struct Interleaving<'a> {
    pub roster: &'a Roster,
    pub seat: usize,
    pub leased: &'a mut LeasedBoard,
    /// Whether the board has seen any work through.
    pub has_finished: bool,
}

impl Interleaving<'_> {
    pub fn work(&mut self, request: Request) -> Result<(), Upset> {
        let ctx = request.ctx.clone();
        if self.leased.fitted.is_none()
            && let Err(error) = request.provisioning().apply(self.leased, &ctx)
        {
            let attempt = failure(Some(&self.leased.device), &error);
            match (self.loss(&error), error.class) {
                (Some(loss), _) => return Err(self.lose(request, attempt, Vec::new(), loss)),
                (None, Class::Lab) => self.roster.refuse(self.seat, request, attempt),
                (None, _) => request.answer(attempt),
            }
            return Err(Upset::Rebooted);
        }
        let ready = self.leased.set_up(&ctx).and_then(|()| match request.work {
            Work::Cell(_) => self.leased.tune(&ctx),
            Work::Step(_) => Ok(()),
        });
        if let Err(error) = ready {
            let upset = self.loss(&error).map_or(Upset::Unfit(error), |loss| Upset::Lost(loss, false));
            self.step_aside([request]);
            return Err(upset);
        }
        let Work::Step(step) = &request.work else { return self.measure(request) };
        match step.run(self.leased, &ctx).map_err(|error| (self.loss(&error), error)) {
            Err((Some(loss), _)) => {
                return Err(self.lose(request, failure(Some(&self.leased.device), &loss), Vec::new(), loss));
            }
            Err((None, error)) if error.class == Class::Lab => {
                self.roster.refuse(self.seat, request, failure(Some(&self.leased.device), &error))
            }
            outcome => {
                self.has_finished = true;
                request.answer_step(outcome.map_err(|(_, error)| error));
            }
        }
        Ok(())
    }

    fn measure(&mut self, first: Request) -> Result<(), Upset> {
        let company = first.company().map(str::to_owned);
        // Those that have yet to take their turn in this round, the next one last; and those that have had it.
        let (mut due, mut played) = (Vec::<(Request, CellRun)>::new(), Vec::new());
        let mut joining = Some(first);
        loop {
            if let Some(request) = joining.take()
                && let Work::Cell(cell) = &request.work
            {
                let trial = CellRun::new(cell.clone(), self.leased);
                due.push((request, trial));
            }
            if due.is_empty() {
                due = new_round(std::mem::take(&mut played));
            }
            let Some((request, mut trial)) = due.pop() else { return Ok(()) };
            match trial.take_turn(self.leased) {
                Ok(Progress::More) => played.push((request, trial)),
                outcome => {
                    let others = || due.drain(..).chain(played.drain(..)).map(|(request, _)| request).collect();
                    self.end(request, trial, outcome.map(drop), others)?;
                }
            }
            let together = due.len() + played.len();
            let remaining: Duration = due.iter().chain(&played).map(|(_, trial)| trial.remaining()).sum();
            if together > 0 {
                joining = self.roster.join(
                    self.seat,
                    company.as_deref().filter(|_| together < MAX_TOGETHER),
                    together,
                    remaining,
                );
            }
        }
    }

    fn end(
        &mut self,
        request: Request,
        trial: CellRun,
        outcome: Result<()>,
        others: impl FnOnce() -> Vec<Request>,
    ) -> Result<(), Upset> {
        let has_rebooted = trial.has_rebooted();
        let result = match outcome.as_ref().err().and_then(|error| self.loss(error)) {
            Some(loss) => trial.conclude(Err(loss)),
            None => trial.finish(self.leased, outcome),
        };
        match (result.status, self.leased.session.lost()) {
            (Status::LabError, Some(loss)) => return Err(self.lose(request, result, others(), loss)),
            (Status::LabError, None) => self.roster.refuse(self.seat, request, result),
            _ => {
                self.has_finished = true;
                request.answer(result);
            }
        }
        if has_rebooted {
            let reboot = Error::lab(format!("board {} rebooted", self.leased.device.name));
            self.interrupt(others(), &reboot);
            return Err(Upset::Rebooted);
        }
        Ok(())
    }

    /// Any failure may be the first sign that the board is gone.
    fn loss(&self, error: &Error) -> Option<Error> {
        if error.class == Class::Cancelled { None } else { self.leased.loss() }
    }

    fn lose(&self, mut request: Request, attempt: Measurement, others: Vec<Request>, loss: Error) -> Upset {
        let is_repeat = !request.lost_on.is_empty();
        request.lost_on.push(self.seat);
        request.set_back(attempt);
        self.interrupt(others, &loss);
        self.roster.put_back([request]);
        Upset::Lost(loss, is_repeat)
    }

    fn interrupt(&self, mut requests: Vec<Request>, cause: &Error) {
        requests.iter_mut().for_each(|request| request.set_back(failure(Some(&self.leased.device), cause)));
        self.step_aside(requests);
    }

    fn step_aside(&self, requests: impl IntoIterator<Item = Request>) {
        self.roster.set_away(self.seat, Instant::now());
        self.roster.put_back(requests);
    }
}

/// Shuffles those that have had their turn, such that nobody has two in a row. The last one goes first.
fn new_round<T>(mut played: Vec<T>) -> Vec<T> {
    if let Some(latest) = played.pop() {
        fastrand::shuffle(&mut played);
        played.insert(fastrand::usize(..played.len().max(1)), latest);
    }
    played
}
