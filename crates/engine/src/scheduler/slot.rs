//! The scheduler as one board's worker sees it.

use super::board_policy::Availability;
use super::{Scheduler, wait};
use boardrig_board::measure::{BoardSlot, Next, Request};
use boardrig_core::{Error, TaskContext, locked};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct Slot {
    pub scheduler: Arc<Scheduler>,
    pub index: usize,
}

impl BoardSlot for Slot {
    fn index(&self) -> usize {
        self.index
    }

    fn next(&self, timeout: Option<Duration>) -> Next {
        self.scheduler.update(|state| {
            if state.boards.slots[self.index].handed.is_none() {
                state.boards.set(self.index, Availability::Free);
            }
        });
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let mut state = locked(&self.scheduler.state);
        let wake = state.boards.slots[self.index].wake.clone();
        loop {
            if let Some(request) = state.boards.slots[self.index].handed.take() {
                return Next::Work(Box::new(request));
            }
            if state.is_closing {
                return Next::Closing;
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Next::Nothing;
            }
            state = wait(&wake, state, deadline);
        }
    }

    fn join(&self, benchmark: Option<&str>, running: usize, remaining: Duration) -> Option<Request> {
        let boards = &mut locked(&self.scheduler.state).boards;
        boards.set(self.index, Availability::WorkingUntil(Instant::now() + remaining));
        boards.join(self.index, benchmark?, running)
    }

    fn put_back(&self, requests: Vec<Request>) {
        self.scheduler.update(|state| {
            for request in requests {
                state.boards.enqueue(request);
            }
        });
    }

    fn refuse_all(&self, error: &Error) {
        self.scheduler.update(|state| {
            for request in &mut state.boards.waiting {
                request.refuse(self.index, &state.boards.slots[self.index].device, error);
            }
            state.boards.review();
        });
    }

    fn set_away(&self, until: Instant) {
        self.scheduler.update(|state| state.boards.set(self.index, Availability::AwayUntil(until)));
    }

    fn set_out(&self, error: Error) {
        self.scheduler.update(|state| state.boards.set_out(self.index, error));
    }

    fn wanted(&self) -> Option<TaskContext> {
        locked(&self.scheduler.state).boards.wanted(self.index)
    }

    fn await_wanted(&self) -> Option<TaskContext> {
        let mut state = locked(&self.scheduler.state);
        let wake = state.boards.slots[self.index].wake.clone();
        while state.boards.wanted(self.index).is_none() && !state.is_closing {
            state = wait(&wake, state, None);
        }
        state.boards.wanted(self.index)
    }

    fn is_closing(&self) -> bool {
        locked(&self.scheduler.state).is_closing
    }
}
