//! Decides which board takes which work. Nothing here touches a board.
//!
//! Work stays in one queue until a board is free for it, so a slow or lost board holds up nothing but what it has begun.
//! A busy board takes on another cell of the same benchmark, to interleave them, if there is plenty for all or no
//! sibling will be free sooner.

use super::Device;
use super::request::{Request, failure};
use boardrig_core::{Error, TaskContext, locked};
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Work is given up when boards have been lost under it this often.
const MAX_LOSSES: usize = 3;
/// With this many times more cells waiting for each board than one board has taken, the farm evens out later.
const PLENTY: usize = 3;

#[derive(Default)]
pub struct Roster(Mutex<State>);

#[derive(Default)]
struct State {
    seats: Vec<Seat>,
    by_name: HashMap<String, usize>,
    queue: Vec<Request>,
    is_closing: bool,
}

struct Seat {
    device: Arc<Device>,
    presence: Presence,
    /// Work that the board's thread has yet to pick up.
    handed: Option<Request>,
    wake: Arc<Condvar>,
}

#[derive(Clone)]
enum Presence {
    Free,
    /// With the time at which it expects to be free.
    Working(Instant),
    /// Lost, or held by another run. Work that prefers it waits until this time.
    Away(Instant),
    Out(Error),
}

pub enum Next {
    Work(Request),
    Nothing,
    Closing,
}

impl State {
    fn may_take(&self, seat: usize, request: &Request) -> bool {
        let is_candidate = |seat: &usize| request.boards.binary_search(seat).is_ok();
        let is_better = |other: &usize| match self.seats[*other].presence {
            _ if *other == seat || request.lost_on.contains(other) => false,
            Presence::Free | Presence::Working(_) => true,
            Presence::Away(until) => Instant::now() < until,
            Presence::Out(_) => false,
        };
        is_candidate(&seat)
            && !request.preferred.filter(is_candidate).is_some_and(|preferred| is_better(&preferred))
            && !(request.lost_on.contains(&seat) && request.boards.iter().any(is_better))
    }

    fn pick(&self, seat: usize, wanted: impl Fn(&Request) -> bool) -> Option<usize> {
        let possible =
            self.queue.iter().enumerate().filter(|(_, request)| wanted(request) && self.may_take(seat, request));
        possible.min_by_key(|(_, request)| std::cmp::Reverse(request.urgency())).map(|(at, _)| at)
    }

    fn hand_to(&mut self, seat: usize) {
        if let (Presence::Free, Some(at)) = (&self.seats[seat].presence, self.pick(seat, |_| true)) {
            (self.seats[seat].handed, self.seats[seat].presence) =
                (Some(self.queue.remove(at)), Presence::Working(Instant::now()));
            self.seats[seat].wake.notify_one();
        }
    }

    fn dispatch(&mut self) {
        for seat in 0..self.seats.len() {
            match self.seats[seat].presence {
                Presence::Free => self.hand_to(seat),
                Presence::Away(_) => self.seats[seat].wake.notify_one(),
                _ => {}
            }
        }
    }

    fn enqueue(&mut self, mut request: Request) {
        if request.ctx.cancel.is_cancelled() {
            return request.answer(failure(None, &Error::cancelled()));
        }
        for seat in request.boards.clone() {
            if let Presence::Out(error) = &self.seats[seat].presence {
                strike_off(&mut request, seat, failure(Some(&self.seats[seat].device), error));
            }
        }
        if request.boards.is_empty() || request.lost_on.len() >= MAX_LOSSES {
            request.give_up()
        } else {
            self.queue.push(request)
        }
    }

    fn wanted(&self, seat: usize) -> Option<TaskContext> {
        self.queue.iter().find(|request| request.boards.binary_search(&seat).is_ok()).map(|request| request.ctx.clone())
    }

    /// Passes the queue through `enqueue` again, which answers what can no longer be done.
    fn review(&mut self, mut change: impl FnMut(&mut Request)) {
        for mut request in std::mem::take(&mut self.queue) {
            change(&mut request);
            self.enqueue(request);
        }
        self.dispatch();
    }
}

fn strike_off(request: &mut Request, seat: usize, attempt: boardrig_results::Measurement) {
    if let Ok(at) = request.boards.binary_search(&seat) {
        request.boards.remove(at);
        request.set_back(attempt);
    }
}

impl Roster {
    /// Queues work, each with its boards and the name of the one that it prefers. Returns the seats that are new.
    pub fn submit(&self, requests: Vec<(Request, Vec<Arc<Device>>, Option<String>)>) -> Vec<(usize, Arc<Device>)> {
        let state = &mut *locked(&self.0);
        let known = state.seats.len();
        for (mut request, boards, preferred) in requests {
            for device in boards {
                let seat = *state.by_name.entry(device.name.clone()).or_insert(state.seats.len());
                if seat == state.seats.len() {
                    state.seats.push(Seat { device, presence: Presence::Free, handed: None, wake: Arc::default() });
                }
                request.boards.push(seat);
            }
            request.boards.sort_unstable();
            request.boards.dedup();
            request.preferred = preferred.and_then(|name| state.by_name.get(&name).copied());
            state.enqueue(request);
        }
        state.dispatch();
        state.seats.iter().map(|seat| seat.device.clone()).enumerate().skip(known).collect()
    }

    /// Offers the board for work, and waits for some, at most `patience`.
    pub fn next(&self, seat: usize, patience: Option<Duration>) -> Next {
        let mut state = locked(&self.0);
        if state.queue.first().is_some_and(|request| request.ctx.cancel.is_cancelled()) {
            state.review(|_| {});
        }
        if state.seats[seat].handed.is_none() {
            state.seats[seat].presence = Presence::Free;
            state.hand_to(seat);
        }
        let mut state = wait(state, seat, patience, |state| state.seats[seat].handed.is_none() && !state.is_closing);
        let idle = if state.is_closing { Next::Closing } else { Next::Nothing };
        state.seats[seat].handed.take().map_or(idle, Next::Work)
    }

    /// Another cell of this benchmark for a board that has `together` cells, with `remaining` work left in them.
    pub fn join(&self, seat: usize, company: Option<&str>, together: usize, remaining: Duration) -> Option<Request> {
        let mut state = locked(&self.0);
        let free_at = Instant::now() + remaining;
        state.seats[seat].presence = Presence::Working(free_at);
        let at = state.pick(seat, |request| company.is_some() && request.company() == company)?;
        let request = &state.queue[at];
        let is_sooner = |other: &usize| {
            matches!(state.seats[*other].presence, Presence::Working(time) if time < free_at)
                && state.may_take(*other, request)
        };
        let waiting = state.queue.iter().filter(|other| other.company() == company && other.boards == request.boards);
        let is_plenty = waiting.count() >= PLENTY * together * request.boards.len();
        (is_plenty || !request.boards.iter().any(is_sooner)).then(|| state.queue.remove(at))
    }

    /// Takes work back, for any board that may still have it.
    pub fn put_back(&self, requests: impl IntoIterator<Item = Request>) {
        let mut state = locked(&self.0);
        requests.into_iter().for_each(|request| state.enqueue(request));
        state.dispatch();
    }

    /// Takes back work that this board cannot do.
    pub fn refuse(&self, seat: usize, mut request: Request, attempt: boardrig_results::Measurement) {
        strike_off(&mut request, seat, attempt);
        self.put_back([request]);
    }

    /// The board can do none of the work that waits now.
    pub fn refuse_all(&self, seat: usize, error: &Error) {
        let mut state = locked(&self.0);
        let attempt = failure(Some(&state.seats[seat].device), error);
        state.review(|request| strike_off(request, seat, attempt.clone()));
    }

    /// The board takes no work for now. What prefers it waits for it `until` then.
    pub fn set_away(&self, seat: usize, until: Instant) {
        self.withdraw(seat, Presence::Away(until));
    }

    /// The board takes no more work in this run.
    pub fn set_out(&self, seat: usize, error: Error) {
        self.withdraw(seat, Presence::Out(error));
    }

    fn withdraw(&self, seat: usize, presence: Presence) {
        let mut state = locked(&self.0);
        if matches!(state.seats[seat].presence, Presence::Out(_)) {
            return;
        }
        state.seats[seat].presence = presence;
        let handed = state.seats[seat].handed.take();
        state.queue.extend(handed);
        state.review(|_| {});
    }

    /// The context of some waiting work that the board could do.
    pub fn wanted(&self, seat: usize) -> Option<TaskContext> {
        locked(&self.0).wanted(seat)
    }

    /// The same, for a board that is away: waits for such work, or for the farm to close.
    pub fn await_wanted(&self, seat: usize) -> Option<TaskContext> {
        wait(locked(&self.0), seat, None, |state| state.wanted(seat).is_none() && !state.is_closing).wanted(seat)
    }

    pub fn is_closing(&self) -> bool {
        locked(&self.0).is_closing
    }

    pub fn close(&self) {
        let mut state = locked(&self.0);
        state.is_closing = true;
        state.seats.iter().for_each(|seat| seat.wake.notify_one());
    }
}

fn wait<'a>(
    state: MutexGuard<'a, State>,
    seat: usize,
    patience: Option<Duration>,
    unchanged: impl Fn(&mut State) -> bool,
) -> MutexGuard<'a, State> {
    let wake = state.seats[seat].wake.clone();
    match patience {
        Some(patience) => wake.wait_timeout_while(state, patience, unchanged).unwrap_or_else(PoisonError::into_inner).0,
        None => wake.wait_while(state, unchanged).unwrap_or_else(PoisonError::into_inner),
    }
}
