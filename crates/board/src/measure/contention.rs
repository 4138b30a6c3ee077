//! Which of one cell's invocations other programs disturbed, and whether that spoils its result.
//!
//! `load` says whether the board is busy; this counts the invocations, and has the disturbed ones run again.

use super::leased_board::LeasedBoard;
use super::load::Usage;
use boardrig_core::{Result, TaskContext, text};

/// The judge leaves out this share of the slowest invocations, so that many may be disturbed.
const MAX_DISTURBED: f64 = 0.2;

/// What became of an invocation.
#[derive(PartialEq)]
pub enum Invoked {
    Counted,
    /// Other programs spoilt it and have gone quiet since, so it is dropped and run again.
    Disturbed,
}

/// Other programs' load during one cell.
#[derive(Default)]
pub struct Contention {
    /// Since the last time that it could tell.
    pub usage: Usage,
    invocations: usize,
    disturbed: usize,
    /// Disturbed invocations that were dropped and run again.
    repeated: usize,
    /// The largest share of the board that other programs were seen to take.
    worst: f64,
    /// Whether the board was busy when the latest invocation began.
    began_busy: bool,
    /// Whether it was busy around a cell that has its own `setup`.
    was_busy_around: bool,
}

impl Contention {
    /// What a cell's `setup` starts is the cell's own, so such a cell is only looked at before and after.
    pub fn note_around_setup(&mut self, load: Option<f64>) {
        self.was_busy_around |= self.note(load);
    }

    /// Waits for quiet, if the board was last seen busy.
    pub fn before_invocation(&mut self, leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
        self.began_busy = leased.load.is_busy() && self.note(leased.await_quiet(ctx)?);
        Ok(())
    }

    /// Judges the invocation that was last added to `usage`. At most `limit` are dropped and run again.
    pub fn after_invocation(&mut self, leased: &mut LeasedBoard, limit: usize, ctx: &TaskContext) -> Result<Invoked> {
        let is_suspect = leased.load.suspects(&mut self.usage);
        let is_disturbed = self.began_busy || is_suspect && self.note(leased.excess_load(ctx)?);
        if is_disturbed && self.repeated < limit && leased.await_quiet(ctx)?.is_none() {
            self.repeated += 1;
            return Ok(Invoked::Disturbed);
        }
        self.invocations += 1;
        self.disturbed += usize::from(is_disturbed);
        Ok(Invoked::Counted)
    }

    fn note(&mut self, load: Option<f64>) -> bool {
        self.worst = self.worst.max(load.unwrap_or_default());
        load.is_some()
    }

    /// Why the result is invalid, if it is.
    pub fn fault(&self) -> Option<String> {
        let taken = format!("other programs took up to {:.0}% of the board's CPUs", self.worst * 100.0);
        if self.was_busy_around {
            return Some(format!("{taken} before or after this cell"));
        }
        let is_spoilt = self.disturbed as f64 > MAX_DISTURBED * self.invocations as f64;
        is_spoilt.then(|| format!("{taken}, in {} of {}", self.disturbed, text::count(self.invocations, "invocation")))
    }

    /// A note for the result, if invocations were run again.
    pub fn note_on_repeats(&self) -> Option<String> {
        let repeated = text::count(self.repeated, "invocation");
        (self.repeated > 0).then(|| format!("repeated {repeated} that other programs had disturbed"))
    }
}
