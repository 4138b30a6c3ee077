//! One attempt to measure one cell on one board. It goes a turn at a time, so that cells can take turns.
//!
//! This file has the order of events. `CellScripts` sets the cell up and cleans up after it, `Repeats` says when there
//! are enough invocations, and `Samples` collects what they print. `ThermalGuard`, `HealthCheck` and `Validity` watch
//! the board meanwhile, and the last of them decides whether the result stands.

use super::cell_scripts::{self, CellScripts, during_script};
use super::contention::Invoked;
use super::health_check::HealthCheck;
use super::leased_board::LeasedBoard;
use super::repeats::Repeats;
use super::samples::{Power, Samples};
use super::thermal::{self, ThermalGuard};
use super::validity::Validity;
use super::{Cell, Device, preflight, resumed, settings, soak};
use crate::Command;
use boardrig_core::Result;
use boardrig_results::{BoardInfo, Flag, Measurement, Status, metrics};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Whether a cell needs another turn.
#[derive(PartialEq)]
pub enum Progress {
    More,
    Done,
}

enum Phase {
    Starting,
    Timing(Command),
    Inferring,
    /// With the result from before an interruption, since the board is as it was then.
    Resumed(Box<Measurement>),
}

/// A cell that a board has taken, and all that is known of it so far.
pub struct CellRun {
    cell: Arc<Cell>,
    phase: Phase,
    scripts: CellScripts,
    repeats: Repeats,
    samples: Samples,
    thermal: ThermalGuard,
    /// From when the cell is set up.
    health: Option<HealthCheck>,
    validity: Validity,
    result: Measurement,
}

/// A result with nothing in it yet.
pub fn blank(device: Option<&Device>) -> Measurement {
    let mut result = Measurement { started: jiff::Timestamp::now(), ..Measurement::default() };
    if let Some(Device { name, type_name, board, board_type, .. }) = device {
        result.board = BoardInfo { name: Some(name.clone()), board_type: type_name.clone(), price: board_type.price };
        if board.qemu.is_some() {
            result.flags.insert(Flag::Emulated);
        }
    }
    result
}

impl CellRun {
    /// The board must be tuned. Nothing runs on it before the first turn.
    pub fn new(cell: Arc<Cell>, leased: &LeasedBoard) -> CellRun {
        let thermal = cell.recipe.thermal.clone().unwrap_or_default();
        let mut result = blank(Some(&leased.device));
        result.conditions.facts.clone_from(&leased.facts);
        match &leased.boot_id {
            Some(id) => _ = result.conditions.facts.insert("boot_id".to_owned(), id.clone()),
            None => result.add_notes(["the board has no boot id, so a reboot could go unnoticed".to_owned()]),
        }
        result.add_notes(leased.session.workdir_note());
        CellRun {
            phase: Phase::Starting,
            scripts: CellScripts::default(),
            repeats: Repeats::new(&cell),
            samples: Samples::new(cell.time.parser.clone(), cell.warmup),
            validity: Validity::new(thermal.clone(), leased),
            thermal: ThermalGuard::new(thermal, &cell.ctx),
            health: None,
            result,
            cell,
        }
    }

    /// How much longer its invocations will take, going by those so far.
    pub fn remaining(&self) -> Duration {
        self.repeats.remaining(self.samples.count)
    }

    /// Whether the board restarted under this cell, and so has lost its settings.
    pub fn has_rebooted(&self) -> bool {
        self.validity.has(Flag::Rebooted)
    }

    /// One invocation, with the preparations before the first; or else the untimed run after the last.
    pub fn take_turn(&mut self, leased: &mut LeasedBoard) -> Result<Progress> {
        let start = Instant::now();
        let progress = self.advance(leased);
        self.result.seconds += start.elapsed().as_secs_f64();
        progress
    }

    fn advance(&mut self, leased: &mut LeasedBoard) -> Result<Progress> {
        if matches!(self.phase, Phase::Starting) {
            self.phase = self.start(leased)?;
        }
        let command = match &self.phase {
            Phase::Timing(command) => command.clone(),
            Phase::Inferring => return cell_scripts::infer(&self.cell, leased).map(|()| Progress::Done),
            Phase::Starting | Phase::Resumed(_) => return Ok(Progress::Done),
        };
        while self.invoke(&command, leased)? == Invoked::Disturbed {}
        let must_stop = self.has_rebooted() || self.validity.has(Flag::Overheated);
        // Without a parser, whole invocations may have warmed up already.
        if !must_stop && self.scripts.has_left_files(leased, &self.cell.ctx)? && self.samples.count > 0 {
            self.samples = Samples::new(self.cell.time.parser.clone(), self.cell.warmup);
        }
        let has_enough = self.repeats.has_enough(&self.samples, &mut self.result);
        if has_enough {
            self.phase = Phase::Inferring;
        }
        Ok(if must_stop || has_enough && self.cell.infer.is_none() { Progress::Done } else { Progress::More })
    }

    /// Checks that the board has what the cell needs, and only then sets the cell up.
    fn start(&mut self, leased: &mut LeasedBoard) -> Result<Phase> {
        let Cell { ctx, time, needs, .. } = &*self.cell;
        // From here on the log masks them, in what the probes print too.
        time.script.secrets.reveal(&ctx.log)?;
        preflight::check_present(&leased.session, &leased.device, time.script.shell, ctx)?;
        let answers = preflight::probe(&leased.session, &leased.device, ctx)?;
        for (name, answer) in &answers {
            match answer {
                Ok(answer) => _ = self.result.conditions.facts.insert(format!("probe.{name}"), answer.clone()),
                Err(cause) => self.result.add_notes([format!("probe {name} {cause}")]),
            }
        }
        preflight::check_needs(&leased.device, needs, &answers)?;
        if let Some(earlier) = &self.cell.resumed {
            match resumed::check(earlier, &self.result, leased) {
                Ok(kept) => return Ok(Phase::Resumed(Box::new(kept))),
                Err(change) => ctx.info(format!("measuring again, since {change} after the interruption")),
            }
        }
        settings::reapply(leased, ctx)?;
        let command = self.scripts.set_up(&self.cell, leased, &mut self.validity)?;
        self.health = Some(HealthCheck::begin(leased, &mut self.result, ctx)?);
        Ok(Phase::Timing(command))
    }

    fn invoke(&mut self, command: &Command, leased: &mut LeasedBoard) -> Result<Invoked> {
        let Cell { ctx, time, recipe, .. } = &*self.cell;
        let number = self.repeats.invoked + 1;
        let watches_load = recipe.setup.is_none();
        if watches_load {
            self.validity.contention.before_invocation(leased, ctx)?;
        }
        let before = self.thermal.await_start(leased, number, &mut self.result)?;
        if self.validity.check_reboot(leased, &before, &format!("before invocation {number}")) {
            return Ok(Invoked::Counted);
        }
        ctx.status(format!("{} on {}", self.repeats.describe(self.samples.count + 1), leased.device.name));
        let start = Instant::now();
        let ran = leased.run_explained(command, time.parser.as_deref(), ctx);
        let end = Instant::now();
        self.repeats.add(start, end);

        let during = leased.telemetry.between(start, end);
        let after = leased.read_sensors(ctx);
        let power = Power::over(&during, after.as_ref().ok());
        let mut snapshots: Vec<_> = [before.clone()].into_iter().chain(during).chain(after.clone()).collect();
        self.validity.record(number, &snapshots);
        let after = after?;
        let when = format!("in invocation {number}");
        if self.validity.check_reboot(leased, &after, &when) {
            return Ok(Invoked::Counted);
        }
        let in_invocation =
            |error| if number > 1 { during_script(error, &format!("invocation {number}")) } else { error };
        let output = ran.map_err(in_invocation)?;
        self.thermal.require(&snapshots);
        if self.thermal.lacks_reading(leased, &snapshots) {
            // One reading that fails is tried again.
            snapshots.push(leased.read_sensors(ctx)?);
            self.validity.record(number, &snapshots[snapshots.len() - 2..]);
            if self.thermal.lacks_reading(leased, &snapshots) {
                return Err(thermal::no_temperature(leased, &when));
            }
        }
        let parsed = time.parser.as_ref().map(|parser| metrics::parse_masked(parser, &output.text?, &ctx.log));
        let mut parsed = parsed.transpose().map_err(in_invocation)?;
        if let Some(parsed) = &mut parsed {
            self.result.conditions.facts.extend(std::mem::take(&mut parsed.facts));
        }
        if watches_load {
            let contention = &mut self.validity.contention;
            contention.usage.add(before.cpu, after.cpu);
            if contention.after_invocation(leased, self.repeats.max_reruns(), ctx)? == Invoked::Disturbed {
                return Ok(Invoked::Disturbed);
            }
        }
        let end = self.validity.seconds(end);
        self.samples.add(end - output.elapsed.as_secs_f64(), end, parsed, power).map_err(in_invocation)?;
        if let Some(ms) = self.samples.first_latency() {
            ctx.first_latency(ms);
        }
        if let Some(health) = self.health.as_mut().filter(|health| health.is_due()) {
            health.update(leased, &mut self.result, ctx)?;
        }
        Ok(Invoked::Counted)
    }

    /// Cleans up on the board, whatever the outcome, and gives the result.
    pub fn finish(mut self, leased: &mut LeasedBoard, mut outcome: Result<()>) -> Measurement {
        if let Phase::Resumed(kept) = self.phase {
            return *kept;
        }
        let start = Instant::now();
        if let Some(health) = &mut self.health {
            outcome = outcome.and(health.update(leased, &mut self.result, &self.cell.ctx));
        }
        outcome = self.scripts.clean_up(&self.cell, leased, &mut self.validity, outcome);
        self.result.add_notes(leased.telemetry.notes());
        self.result.seconds += start.elapsed().as_secs_f64();
        self.conclude(outcome)
    }

    /// The result as far as it goes, without a word to the board.
    pub fn conclude(self, outcome: Result<()>) -> Measurement {
        let CellRun { cell, mut repeats, mut validity, mut result, .. } = self;
        let mut metrics = self.samples.into_metrics();
        repeats.correct_intervals(&mut metrics);
        if cell.recipe.duration.is_some() {
            soak::add_metrics(&mut metrics, validity.first_throttle());
        }
        validity.check_metrics(&metrics, &mut result);
        let (status, error) = validity.status(outcome, self.health.and_then(|health| health.drift));
        result.status = status;
        if let Some(error) = error {
            result.failure.error = Some(cell.ctx.log.mask(&error.message));
            result.failure.help = error.help;
        }
        if matches!(status, Status::Measured | Status::Invalid) {
            result.metrics = metrics;
        }
        validity.add_to(&mut result);
        result
    }
}
