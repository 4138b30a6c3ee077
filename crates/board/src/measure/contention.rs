//! Which of one cell's invocations other programs disturbed, and whether that spoils its result.

use super::leased_board::LeasedBoard;
use super::load::Usage;
use super::telemetry::Sample;
use boardrig_core::{Result, TaskContext, text};

/// The judge leaves out this share of the slowest invocations, so that many may be disturbed.
const MAX_DISTURBED: f64 = 0.2;

#[derive(Default)]
pub struct Contention {
    /// Since the last time that it could tell.
    usage: Usage,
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
    pub fn look_around_setup(&mut self, load: Option<f64>) {
        self.was_busy_around |= self.note(load);
    }

    pub fn before_invocation(&mut self, leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
        self.began_busy = leased.is_busy() && self.note(leased.await_quiet(ctx)?);
        Ok(())
    }

    /// Returns whether the invocation is to be dropped and run again, which happens at most `max_repeats` times.
    pub fn after_invocation(
        &mut self,
        leased: &mut LeasedBoard,
        (before, after): (&Sample, &Sample),
        max_repeats: usize,
        ctx: &TaskContext,
    ) -> Result<bool> {
        self.usage.add(before.cpu, after.cpu);
        let is_suspect = leased.suspects_load(&mut self.usage);
        let is_disturbed = self.began_busy || is_suspect && self.note(leased.excess_load(ctx)?);
        if is_disturbed && self.repeated < max_repeats && leased.await_quiet(ctx)?.is_none() {
            self.repeated += 1;
            return Ok(true);
        }
        self.invocations += 1;
        self.disturbed += usize::from(is_disturbed);
        Ok(false)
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

    pub fn note_on_repeats(&self) -> Option<String> {
        let repeated = text::count(self.repeated, "invocation");
        (self.repeated > 0).then(|| format!("repeated {repeated} that other programs had disturbed"))
    }
}
