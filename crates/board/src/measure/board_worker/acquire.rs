//! Gets the board for its worker.
//!
//! One [`Attempt`] finds the board ours, held or silent. A held board is waited for. A silent one is given time, then a
//! power cycle, and last a new image. Meanwhile the scheduler knows that the board is away, and gives its work to others.

use super::timeouts::{self, LeaseWait};
use super::{BoardWorker, Lease, LeasedBoard};
use crate::access::BOOT_TIMEOUT;
use crate::session::{Holder, Session, WaitNotice};
use boardrig_core::{Error, Result, TaskContext, fs, text};
use std::time::{Duration, Instant};

/// A board that falls silent again after this many revivals, without ever being leased, is given up.
const MAX_REVIVALS: u32 = 3;

/// What came of one try to get the board.
pub enum Attempt {
    Leased(Box<LeasedBoard>),
    Held(Held),
    Silent(Error),
}

/// A board that somebody else has.
pub struct Held {
    by: Holder,
    /// The session on which to ask again, unless the board is held in labgrid.
    session: Option<Box<Session>>,
}

impl BoardWorker {
    /// Connects, unless there is a session, and tries once for the lease. An error is one that waiting would not mend.
    pub(super) fn try_acquire(&mut self, session: Option<Box<Session>>, ctx: &TaskContext) -> Result<Attempt> {
        if let Some(place) = self.access.transport.place()
            && let Some(by) = place.try_acquire(ctx)?
        {
            return Ok(Attempt::Held(Held { by, session: None }));
        }
        if self.console.is_none() && !self.history.has_answered {
            self.console = self.access.record_console().inspect_err(|error| ctx.warn(&error.message)).unwrap_or(None);
        }
        ctx.status(format!("connecting to {}", self.device.name));
        let mut session = match session.map_or_else(|| self.access.reach(ctx), |session| Ok(*session)) {
            Ok(session) => session,
            Err(unreached) if unreached.is_permanent => return Err(unreached.error),
            Err(unreached) => return ctx.cancel.check().map(|()| Attempt::Silent(unreached.error)),
        };
        self.history.has_answered = true;
        let leased = match session.try_lease(&self.options.run, ctx) {
            Ok(Some(by)) => return Ok(Attempt::Held(Held { by, session: Some(Box::new(session)) })),
            Ok(None) => LeasedBoard::undo_leftovers(&session, ctx),
            Err(error) => Err(error),
        };
        if let Err(error) = leased {
            return session.lost().map(Attempt::Silent).ok_or(error);
        }
        self.history.was_lost = false;
        if !self.device.board_type.settings.is_empty() || self.device.board_type.teardown.is_some() {
            let _ = fs::with_parents(&self.changed_marker, || std::fs::write(&self.changed_marker, ""));
        }
        Ok(Attempt::Leased(Box::new(LeasedBoard::new(session, self.device.clone(), ctx))))
    }

    /// Goes on from a first attempt until the board is ours, or is needed no longer.
    pub(super) fn acquire(&mut self, first: Result<Attempt>, ctx: &TaskContext) -> Result<Lease> {
        let mut attempt = first.inspect_err(|error| self.warn_out_of_run(error, ctx))?;
        let mut revivals = 0;
        loop {
            let next = match attempt {
                Attempt::Leased(leased) => return Ok(Some(leased)),
                Attempt::Held(held) => self.await_lease(held, ctx),
                Attempt::Silent(error) if revivals == MAX_REVIVALS => Err(error),
                Attempt::Silent(error) => {
                    self.slot.set_away(Instant::now());
                    revivals += 1;
                    self.revive(error, ctx)
                }
            };
            attempt = match next.inspect_err(|error| self.warn_out_of_run(error, ctx))? {
                Some(attempt) => attempt,
                None => {
                    self.release_place();
                    let Some(ctx) = self.slot.await_wanted() else { return Ok(None) };
                    self.try_acquire(None, &ctx)?
                }
            };
        }
    }

    /// Gives a labgrid board's place back, or leaves the queue for it.
    pub(super) fn release_place(&self) {
        if let Some(place) = self.access.transport.place() {
            place.release();
        }
    }

    /// Waits for another lease to end. `None` if the board is not needed any more, or `--wait` is over.
    fn await_lease(&mut self, mut held: Held, ctx: &TaskContext) -> Result<Option<Attempt>> {
        let start = Instant::now();
        let mut notice = WaitNotice::default();
        loop {
            let lost_a_lease = self.history.was_lost || self.changed_marker.exists();
            let wait = LeaseWait::decide(&held.by, lost_a_lease, self.options.wait);
            self.slot.set_away(start + wait.affinity());
            let waiting_work = match (self.slot.wanted(), wait) {
                (Some(work), _) => work,
                (None, LeaseWait::StaleLease) => ctx.clone(),
                (None, LeaseWait::OtherRun(_)) => return Ok(None),
            };
            let left = wait.timeout().saturating_sub(start.elapsed());
            if left.is_zero() {
                self.slot.refuse_all(&held.by.wait_timed_out(&self.device.name));
                return Ok(None);
            }
            if wait != LeaseWait::StaleLease {
                notice.show(&self.device.name, &held.by, &waiting_work);
            }
            self.options.cancel.sleep(left.min(Duration::from_millis(fastrand::u64(300..700))))?;
            match self.try_acquire(held.session, &waiting_work)? {
                Attempt::Held(still) => held = still,
                other => return Ok(Some(other)),
            }
        }
    }

    /// Waits for a silent board to answer, after a power cycle if it has a switch. `None` if it is not needed for now.
    fn revive(&mut self, error: Error, ctx: &TaskContext) -> Result<Option<Attempt>> {
        let has_power = self.access.has_power();
        let stated = self.device.board.boot_timeout.map(|timeout| timeout.0);
        let timeout = timeouts::without_power_cycle(has_power, self.history.has_answered, stated);
        let mut error = match self.await_answer(error, timeout, ctx)? {
            Some(Attempt::Silent(error)) => error,
            other => return Ok(other),
        };
        if has_power {
            ctx.warn(format!("power-cycling board {}", self.device.name));
            self.access.power_cycle(ctx).map_err(|cause| cause.during(&error))?;
            let timeout = stated.unwrap_or(BOOT_TIMEOUT);
            error = match self.await_answer(error, timeout, ctx)? {
                Some(Attempt::Silent(error)) => error,
                other => return Ok(other),
            };
            error.message += &format!(", still {} after a power cycle", text::duration(timeout));
        }
        // Its card may be blank or broken.
        if self.image.is_some() && self.device.board.flash.is_some() && !self.history.was_flashed {
            return self.flash(&error.message, ctx).map(Some);
        }
        if self.history.has_answered && self.changed_marker.exists() {
            let board = &self.device.name;
            ctx.warn(format!("board {board} may still have this run's settings; it is put back when it is next used"));
        }
        Err(error)
    }

    /// Tries for the board until it answers or the time is up. `None` if the run has no more use for it.
    fn await_answer(&mut self, mut error: Error, timeout: Duration, ctx: &TaskContext) -> Result<Option<Attempt>> {
        // A board is not left changed, or hung when we can switch it, just because the work is done.
        let must_return = self.changed_marker.exists() || self.access.has_power() && self.history.was_lost;
        let start = Instant::now();
        while start.elapsed() < timeout {
            if !must_return && self.slot.wanted().is_none() && self.slot.is_closing() {
                return Ok(None);
            }
            let pause = (start.elapsed() / 10).clamp(Duration::from_millis(300), Duration::from_secs(2));
            self.options.cancel.sleep(pause)?;
            match self.try_acquire(None, ctx)? {
                Attempt::Silent(latest) => error = latest,
                other => return Ok(Some(other)),
            }
        }
        Ok(Some(Attempt::Silent(error)))
    }
}
