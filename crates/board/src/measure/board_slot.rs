//! What a board's worker needs of the scheduler, which lives in the engine.

use super::Request;
use boardrig_core::{Error, TaskContext};
use std::time::{Duration, Instant};

/// The scheduler's answer to a board that offers itself.
pub enum Next {
    Work(Box<Request>),
    /// No work came in time.
    Nothing,
    /// The run is over.
    Closing,
}

/// One board's place in the scheduler.
pub trait BoardSlot: Send {
    /// The number by which a request's claim names this board.
    fn index(&self) -> usize;

    /// Offers the board for work, and waits for some.
    fn next(&self, timeout: Option<Duration>) -> Next;

    /// Reports that `running` cells have `remaining` work left, and asks for another cell of `benchmark`, if one is given.
    fn join(&self, benchmark: Option<&str>, running: usize, remaining: Duration) -> Option<Request>;

    /// Gives work back, for any board that its claim still allows.
    fn put_back(&self, requests: Vec<Request>);

    /// The board can do none of the work that waits now.
    fn refuse_all(&self, error: &Error);

    /// The board takes no work for now. What prefers it waits for it `until` then.
    fn set_away(&self, until: Instant);

    /// The board takes no more work in this run.
    fn set_out(&self, error: Error);

    /// The context of some waiting work that the board could do.
    fn wanted(&self) -> Option<TaskContext>;

    /// The same, for a board that is away: waits for such work, or for the run to end.
    fn await_wanted(&self) -> Option<TaskContext>;

    fn is_closing(&self) -> bool;
}
