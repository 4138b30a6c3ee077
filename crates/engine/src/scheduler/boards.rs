//! The scheduler's books on boards: what each is doing, and the requests that wait for one.
//!
//! `board_policy` makes the choices. Nothing here touches a board or answers a request: one that no board can take any
//! more goes to `abandoned`, and is answered once the scheduler's lock is released.

use super::board_policy::{Availability, BoardPolicy};
use boardrig_board::measure::{BoardClaim, Device, Request};
use boardrig_core::{Error, TaskContext};
use std::collections::HashMap;
use std::sync::{Arc, Condvar};
use std::time::Instant;

/// Work is given up when boards have been lost under it this often.
const MAX_LOSSES: usize = 3;

#[derive(Default)]
pub struct Boards {
    pub slots: Vec<Slot>,
    availability: Vec<Availability>,
    by_name: HashMap<String, usize>,
    pub waiting: Vec<Request>,
    pub abandoned: Vec<Request>,
    /// The slots that are timing a cell on this machine, and so hold the quiet host.
    timing_host: Vec<usize>,
}

/// One physical board.
pub struct Slot {
    pub device: Arc<Device>,
    /// Work that the board's worker has yet to pick up.
    pub handed: Option<Request>,
    /// Why it takes no more work in this run.
    out: Option<Error>,
    /// What its worker waits on.
    pub wake: Arc<Condvar>,
}

impl Boards {
    /// The board's slot, which is made when it is first named.
    pub fn slot_of(&mut self, device: Arc<Device>) -> usize {
        let slot = *self.by_name.entry(device.name.clone()).or_insert(self.slots.len());
        if slot == self.slots.len() {
            self.slots.push(Slot { device, handed: None, out: None, wake: Arc::default() });
            self.availability.push(Availability::Free);
        }
        slot
    }

    pub fn enqueue(&mut self, mut request: Request) {
        for slot in request.claim.boards.clone() {
            if let Slot { device, out: Some(error), .. } = &self.slots[slot] {
                request.refuse(slot, device, error);
            }
        }
        let claim = &request.claim;
        if request.ctx.cancel.is_cancelled() || claim.boards.is_empty() || claim.lost_on.len() >= MAX_LOSSES {
            self.abandoned.push(request);
        } else {
            self.waiting.push(request);
        }
    }

    /// Queues all waiting requests again, which weeds out those that can no longer be served.
    pub fn review(&mut self) {
        for request in std::mem::take(&mut self.waiting) {
            self.enqueue(request);
        }
    }

    /// Records what a board is doing. Unless it is at work, it gives back the quiet host and what it was handed.
    pub fn set(&mut self, slot: usize, availability: Availability) {
        if self.slots[slot].out.is_some() {
            return;
        }
        self.availability[slot] = availability;
        if !matches!(availability, Availability::WorkingUntil(_)) {
            self.timing_host.retain(|timing| *timing != slot);
            self.waiting.extend(self.slots[slot].handed.take());
        }
    }

    pub fn set_out(&mut self, slot: usize, error: Error) {
        self.set(slot, Availability::Out);
        self.slots[slot].out.get_or_insert(error);
        self.review();
    }

    pub fn availability(&self, slot: usize) -> Availability {
        self.availability[slot]
    }

    pub fn is_timing_host(&self) -> bool {
        !self.timing_host.is_empty()
    }

    fn policy(&self) -> BoardPolicy<'_> {
        BoardPolicy { boards: &self.availability, now: Instant::now() }
    }

    /// The position of the waiting request that the board would take next, among those that are `eligible`.
    pub fn pick(&self, slot: usize, eligible: impl Fn(&BoardClaim) -> bool) -> Option<usize> {
        let claims = self.waiting.iter().map(|request| &request.claim).enumerate();
        self.policy().pick(slot, claims.filter(|(_, claim)| eligible(claim)))
    }

    /// Whether this request would be timed on this machine, if the board took it.
    pub fn would_time_host(&self, slot: usize, position: usize) -> bool {
        self.slots[slot].device.is_local() && !self.waiting[position].claim.is_step
    }

    pub fn hand_over(&mut self, slot: usize, position: usize) {
        if self.would_time_host(slot, position) {
            self.timing_host.push(slot);
        }
        self.availability[slot] = Availability::WorkingUntil(Instant::now());
        self.slots[slot].handed = Some(self.waiting.remove(position));
        self.slots[slot].wake.notify_one();
    }

    /// Another cell of this benchmark, for a board that is interleaving `running` of them.
    pub fn join(&mut self, slot: usize, benchmark: &str, running: usize) -> Option<Request> {
        let position = self.pick(slot, |claim| claim.interleaves_with() == Some(benchmark))?;
        let claim = &self.waiting[position].claim;
        let others = self.waiting.iter().map(|other| &other.claim);
        let alike = others.filter(|other| other.interleaves_with() == Some(benchmark) && other.boards == claim.boards);
        if !self.policy().should_join(slot, claim, running, alike.count()) {
            return None;
        }
        Some(self.waiting.remove(position))
    }

    /// The context of some waiting request that the board could serve.
    pub fn wanted(&self, slot: usize) -> Option<TaskContext> {
        self.waiting.iter().find(|request| request.claim.allows(slot)).map(|request| request.ctx.clone())
    }
}
