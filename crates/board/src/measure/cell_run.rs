//! One attempt to measure one cell on one board. It goes a turn at a time, so that cells can take turns.

use super::contention::Contention;
use super::health_check::HealthCheck;
use super::journal::{self, Part};
use super::leased_board::LeasedBoard;
use super::limits::ClockLimits;
use super::remote_dir::RemoteDir;
use super::samples::{self, Figures, Power};
use super::stopping::Stopping;
use super::telemetry::Sample;
use super::validity::Evidence;
use super::{Cell, Device, cooling, preflight, resumed, soak, step};
use crate::Command;
use boardrig_core::{Cause, Class, Error, Result, text};
use boardrig_recipe::{ShortOr, Text, Thermal};
use boardrig_results::metrics;
use boardrig_results::{BoardInfo, Flag, Measurement, Quantity, Status};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(PartialEq)]
pub enum Progress {
    More,
    Done,
}

#[derive(PartialEq)]
enum Invoked {
    Counted,
    /// Other programs spoilt it and have gone quiet since, so it is dropped and run again.
    Disturbed,
}

pub struct CellRun {
    cell: Arc<Cell>,
    thermal: Thermal,
    result: Measurement,
    evidence: Evidence,
    contention: Contention,
    figures: Figures,
    /// For an adaptive count, with the width to reach.
    stopping: Option<(Stopping, f64)>,
    place: Option<RemoteDir>,
    command: Option<Command>,
    teardown: Option<Command>,
    vigil: Option<HealthCheck>,
    /// Temperature sensors that the type states and that have given a reading, so that a limit depends on them.
    guards: BTreeSet<String>,
    first_start: Option<Instant>,
    /// Invocations so far, and the time in them.
    invoked: (usize, Duration),
    /// The time in this trial's own turns.
    busy: Duration,
    is_timed: bool,
    /// The result from before an interruption, once the board is known to be as it was then.
    kept: Option<Measurement>,
}

/// A result with nothing in it yet.
pub fn blank(device: Option<&Device>) -> Measurement {
    let board = device.map(|device| BoardInfo {
        name: Some(device.name.clone()),
        board_type: device.type_name.clone(),
        price: device.board_type.price,
    });
    Measurement {
        board: board.unwrap_or_default(),
        flags: device.and_then(|device| device.board.qemu.as_ref()).map(|_| Flag::Emulated).into_iter().collect(),
        started: jiff::Timestamp::now(),
        ..Measurement::default()
    }
}

impl CellRun {
    pub fn new(cell: Arc<Cell>, leased: &LeasedBoard) -> CellRun {
        let thermal = cell.recipe.thermal.clone().unwrap_or_default();
        let stopping = match cell.recipe.invocations.as_deref() {
            Some(ShortOr::Long(range)) => Some((Stopping::new(range.min as usize, range.max as usize), range.until.0)),
            _ => None,
        };
        let mut result = blank(Some(&leased.device));
        result.add_notes(leased.notes.clone());
        result.conditions.facts.clone_from(&leased.facts);
        result.conditions.facts.extend(leased.boot.clone().map(|boot| ("boot_id".to_owned(), boot)));
        let clock_limits = ClockLimits::new(leased.device.board_type.capped_clocks, &leased.settings);
        CellRun {
            evidence: Evidence::new(Instant::now(), thermal.limit.map(|limit| limit.0), clock_limits),
            contention: Contention::default(),
            figures: Figures::new(cell.time.parser.clone(), cell.warmup),
            thermal,
            result,
            stopping,
            cell,
            place: None,
            command: None,
            teardown: None,
            vigil: None,
            guards: BTreeSet::new(),
            first_start: None,
            invoked: (0, Duration::ZERO),
            busy: Duration::ZERO,
            is_timed: false,
            kept: None,
        }
    }

    /// How much longer its invocations will take, going by those so far.
    pub fn remaining(&self) -> Duration {
        let left = (self.cell.recipe.invocation_range().0 as usize).saturating_sub(self.figures.count);
        self.invoked.1.mul_f64(left as f64 / self.invoked.0.max(1) as f64)
    }

    pub fn has_rebooted(&self) -> bool {
        self.evidence.faults.contains_key(&Flag::Rebooted)
    }

    /// One invocation, with the preparations before the first; or else the untimed run after the last.
    pub fn take_turn(&mut self, leased: &mut LeasedBoard) -> Result<Progress> {
        let start = Instant::now();
        let progress = if self.is_timed { self.infer(leased).map(|()| Progress::Done) } else { self.time(leased) };
        self.busy += start.elapsed();
        progress
    }

    fn time(&mut self, leased: &mut LeasedBoard) -> Result<Progress> {
        let command = match self.command.take() {
            Some(command) => command,
            None => {
                self.check_board(leased)?;
                if self.kept.is_some() {
                    return Ok(Progress::Done);
                }
                self.prepare(leased)?
            }
        };
        while self.invoke(&command, leased)? == Invoked::Disturbed {}
        self.command = Some(command);
        let must_stop = self.has_rebooted() || self.evidence.faults.contains_key(&Flag::Overheated);
        self.is_timed = self.has_enough();
        Ok(if must_stop || self.is_timed && self.cell.infer.is_none() { Progress::Done } else { Progress::More })
    }

    /// The cell's own preflight. Nothing is sent yet.
    fn check_board(&mut self, leased: &LeasedBoard) -> Result<()> {
        let cell = self.cell.clone();
        let (ctx, script) = (&cell.ctx, &cell.time.script);
        // From here on the log masks them, in what the probes print too.
        script.secrets.reveal(&ctx.log)?;
        preflight::check_present(&leased.session, &leased.device, script.shell, ctx)?;
        let answers = preflight::probe(&leased.session, &leased.device, ctx)?;
        for (name, answer) in &answers {
            match answer {
                Ok(answer) => _ = self.result.conditions.facts.insert(format!("probe.{name}"), answer.clone()),
                Err(cause) => self.result.add_notes([format!("probe {name} {cause}")]),
            }
        }
        preflight::check_needs(&leased.device, &cell.needs, &answers)?;
        if let Some(earlier) = &cell.resumed {
            match resumed::check(earlier, &self.result, leased) {
                Ok(kept) => self.kept = Some(kept),
                Err(change) => ctx.info(format!("measuring again, since {change} after the interruption")),
            }
        }
        Ok(())
    }

    /// Sends the inputs and runs the cell's `setup`. Returns the command to time.
    fn prepare(&mut self, leased: &mut LeasedBoard) -> Result<Command> {
        let cell = self.cell.clone();
        let (ctx, script) = (&cell.ctx, &cell.time.script);
        let secrets = script.secrets.reveal(&ctx.log)?;
        leased.retune(ctx)?;
        let place = self.place.insert(RemoteDir::new(leased, &cell.time.inputs, ctx)?);
        let rendered = place.render(script)?;
        place.lay_out(leased, &rendered, ctx)?;
        let with_secrets = |mut command: Command| {
            command.env.extend(secrets.clone());
            command
        };
        let sibling = |run: &Text| -> Result<Command> {
            let timeout = cell.time.timeout.unwrap_or_default().max(journal::SCRIPT_TIMEOUT);
            Ok(place.command(place.render(&script.sibling(run))?, script.shell, Some(timeout)))
        };
        if let Some(teardown) = cell.recipe.teardown.as_ref().map(sibling).transpose()? {
            leased.has_journal = true;
            journal::write_teardown(&leased.session, Part::Benchmark, &teardown, ctx)?;
            self.teardown = Some(with_secrets(teardown));
        }
        if let Some(setup) = cell.recipe.setup.as_ref().map(sibling).transpose()? {
            self.contention.look_around_setup(leased.await_quiet(ctx)?);
            self.evidence.record_before_setup(&leased.sample(ctx)?);
            ctx.status(format!("setting up on {}", leased.device.name));
            leased
                .run(&Command { daemons: true, ..with_secrets(setup) }, ctx)
                .map_err(|error| during_script(error, "setup"))?;
        }
        let command = with_secrets(place.command(rendered, script.shell, cell.time.timeout));
        self.vigil = Some(HealthCheck::begin(leased, &mut self.result, ctx)?);
        Ok(command)
    }

    /// The sample before an invocation. The first waits for the board to cool, as does one after another cell's heat.
    fn await_start(&mut self, leased: &mut LeasedBoard) -> Result<Sample> {
        let ctx = &self.cell.ctx;
        if self.invoked.0 > 0 {
            let sample = leased.fresh.take().map_or_else(|| leased.sample(ctx), Ok)?;
            let is_hot =
                sample.hottest().zip(self.thermal.limit).is_some_and(|(hottest, limit)| hottest.value > limit.0);
            if !is_hot {
                return Ok(sample);
            }
        }
        let (sample, waited) = cooling::cool_down(leased, &self.thermal, ctx)?;
        self.result
            .add_notes(waited.map(|waited| format!("waited {:.1} s for the board to cool down", waited.as_secs_f64())));
        Ok(sample)
    }

    fn invoke(&mut self, command: &Command, leased: &mut LeasedBoard) -> Result<Invoked> {
        let cell = self.cell.clone();
        let (ctx, number) = (&cell.ctx, self.invoked.0 + 1);
        let watches_load = cell.recipe.setup.is_none();
        if watches_load {
            self.contention.before_invocation(leased, ctx)?;
        }
        let before = self.await_start(leased)?;
        if self.notice_reboot(leased, &before, &format!("before invocation {number}")) {
            return Ok(Invoked::Counted);
        }
        ctx.status(format!("{} on {}", self.describe_turn(), leased.device.name));
        let start = Instant::now();
        let ran = leased.run(command, ctx);
        let end = Instant::now();
        self.first_start.get_or_insert(start);
        self.invoked = (number, self.invoked.1 + (end - start));

        let during = leased.telemetry.between(start, end);
        let after = leased.sample(ctx);
        let power = Power::over(&during, after.as_ref().ok());
        let samples: Vec<Sample> = [before.clone()].into_iter().chain(during).chain(after.clone()).collect();
        self.evidence.record(number, &samples);
        let after = after?;
        if self.notice_reboot(leased, &after, &format!("in invocation {number}")) {
            return Ok(Invoked::Counted);
        }
        let in_invocation =
            |error| if number > 1 { during_script(error, &format!("invocation {number}")) } else { error };
        let output = ran.map_err(in_invocation)?;
        self.check_watched(leased, samples, number)?;
        let parsed = cell.time.parser.as_ref().map(|parser| metrics::parse_masked(parser, &output.text?, &ctx.log));
        let mut parsed = parsed.transpose().map_err(in_invocation)?;
        let facts = parsed.iter_mut().flat_map(|parsed| std::mem::take(&mut parsed.facts));
        self.result.conditions.facts.extend(facts);
        // A soak goes by the clock, and must not rest.
        let max_repeats = if cell.recipe.duration.is_some() { 0 } else { cell.recipe.invocation_range().0 as usize };
        if watches_load && self.contention.after_invocation(leased, (&before, &after), max_repeats, ctx)? {
            return Ok(Invoked::Disturbed);
        }
        let end = self.evidence.seconds(end);
        self.figures.add((end - output.elapsed.as_secs_f64(), end), parsed, power).map_err(in_invocation)?;
        if let Some(vigil) = self.vigil.as_mut().filter(|vigil| vigil.is_due()) {
            vigil.look(leased, &mut self.result, ctx)?;
        }
        Ok(Invoked::Counted)
    }

    /// A limit holds only if the temperature was read. One reading that fails is tried again.
    fn check_watched(&mut self, leased: &mut LeasedBoard, mut samples: Vec<Sample>, number: usize) -> Result<()> {
        // A discovered zone may come and go, as a GPU's does with its power, and cannot stand in for a stated one.
        let has_stated = leased.telemetry.sensors.iter().any(|sensor| sensor.is_stated && sensor.is_thermometer());
        let names = |samples: &[Sample], only_stated: bool| -> BTreeSet<String> {
            let readings = samples.iter().flat_map(|sample| sample.of(Quantity::Temperature));
            readings.filter(|reading| reading.is_stated || !only_stated).map(|reading| reading.series.clone()).collect()
        };
        self.guards.extend(names(&samples, true));
        let is_blind = |samples: &[Sample]| {
            let read = names(&samples[1..], has_stated);
            read.is_empty() || !read.is_superset(&self.guards)
        };
        if self.thermal.limit.is_some() && is_blind(&samples) {
            samples.push(leased.sample(&self.cell.ctx)?);
            self.evidence.record(number, &samples[samples.len() - 2..]);
            if is_blind(&samples) {
                return Err(cooling::blind(leased, &format!("in invocation {number}")));
            }
        }
        Ok(())
    }

    fn describe_turn(&self) -> String {
        let number = self.figures.count + 1;
        match (&self.cell.recipe.duration, self.cell.recipe.invocation_range().1) {
            (Some(duration), _) => format!(
                "soaking, {} s of {}",
                self.first_start.map_or(0, |start| start.elapsed().as_secs()),
                text::duration(duration.0)
            ),
            (None, most) if self.stopping.is_some() => format!("invocation {number} of at most {most}"),
            (None, count) => format!("invocation {number} of {count}"),
        }
    }

    fn notice_reboot(&mut self, leased: &LeasedBoard, sample: &Sample, when: &str) -> bool {
        if let Some((old, new)) = leased.boot.as_ref().zip(sample.boot.as_ref()).filter(|(old, new)| old != new) {
            self.evidence.fault(
                Flag::Rebooted,
                format!("the board rebooted {when} (boot id {old} → {new}); only the samples from before are kept"),
            );
        }
        self.has_rebooted()
    }

    fn has_enough(&mut self) -> bool {
        let (count, (min, max)) = (self.figures.count, self.cell.recipe.invocation_range());
        match (&self.cell.recipe.duration, &mut self.stopping) {
            (Some(duration), _) => count > 0 && self.first_start.is_some_and(|start| start.elapsed() >= duration.0),
            (None, Some((stopping, until))) if count >= min as usize => {
                let is_narrow = stopping.is_within(&self.figures.main_values(), *until);
                if !is_narrow && count >= max as usize {
                    let until = text::number(*until * 100.0);
                    let note = format!(
                        "after {count} invocations, the most allowed, the interval is not yet within ±{until}%"
                    );
                    self.result.add_notes([note]);
                }
                is_narrow || count >= max as usize
            }
            _ => count >= max as usize,
        }
    }

    fn infer(&mut self, leased: &mut LeasedBoard) -> Result<()> {
        let Some((infer, folder)) = &self.cell.infer else { return Ok(()) };
        let ctx = &self.cell.ctx;
        let place = RemoteDir::new(leased, &infer.inputs, ctx)?;
        let mut run = || {
            let rendered = place.render(&infer.script)?;
            place.lay_out(leased, &rendered, ctx)?;
            let mut command = place.command(rendered, infer.script.shell, infer.timeout);
            command.env.extend(infer.script.secrets.reveal(&ctx.log)?);
            ctx.status(format!("running the model's inputs through it on {}", leased.device.name));
            let output = leased.run(&command, ctx)?;
            infer.parser.as_ref().map(|parser| metrics::parse_masked(parser, &output.text?, &ctx.log)).transpose()?;
            step::fetch(&place, folder, leased, ctx)
        };
        let ran = run();
        place.clear(leased, ctx);
        ran.map_err(|error| during_script(error, "infer"))
    }

    /// Cleans up on the board, whatever the outcome, and gives the result.
    pub fn finish(mut self, leased: &mut LeasedBoard, mut outcome: Result<()>) -> Measurement {
        if let Some(kept) = self.kept {
            return kept;
        }
        let (start, cell) = (Instant::now(), self.cell.clone());
        if let Some(vigil) = &mut self.vigil {
            outcome = outcome.and(vigil.look(leased, &mut self.result, &cell.ctx));
        }
        let steady = cell.ctx.uncancellable();
        if let Some(teardown) = self.teardown.take() {
            let ran = leased.run(&teardown, &steady).map_err(|error| during_script(error, "teardown"));
            outcome = outcome.and(ran).and(journal::forget(&leased.session, Part::Benchmark, &steady));
        }
        if cell.recipe.setup.is_some() {
            outcome = outcome.and(leased.stop_daemons(&steady));
            if outcome.is_ok() {
                outcome = leased.excess_load(&steady).map(|load| self.contention.look_around_setup(load));
            }
        }
        self.place.take().into_iter().for_each(|place| place.clear(leased, &cell.ctx));
        self.result.add_notes(leased.telemetry.notes());
        self.busy += start.elapsed();
        self.conclude(outcome)
    }

    /// The result as far as it goes, without a word to the board.
    pub fn conclude(mut self, outcome: Result<()>) -> Measurement {
        let mut metrics = self.figures.into_metrics();
        if let Some((stopping, _)) = &mut self.stopping {
            metrics
                .values_mut()
                .for_each(|metric| (metric.low, metric.high) = stopping.interval(&metric.observations()).unzip());
        }
        if self.cell.recipe.duration.is_some() {
            soak::add_figures(&mut metrics, self.evidence.first_throttle());
        }
        samples::impossible(&metrics).into_iter().for_each(|reason| self.evidence.fault(Flag::Implausible, reason));
        self.contention.fault().into_iter().for_each(|reason| self.evidence.fault(Flag::Busy, reason));
        // What a sensor has explained needs no second flag.
        if self.evidence.faults.is_empty() {
            samples::steady_decline(&metrics)
                .into_iter()
                .for_each(|reason| self.evidence.fault(Flag::Unsteady, reason));
        }
        self.result.add_notes(self.contention.note_on_repeats().into_iter().chain(samples::two_speeds(&metrics)));
        if self.thermal.allow_throttling {
            for flag in [Flag::Throttled, Flag::Unsteady] {
                let allowed = self.evidence.faults.remove(&flag);
                self.result.add_notes(allowed.map(|reason| format!("{reason}, which this benchmark allows")));
            }
        }
        let faults = &self.evidence.faults;
        let reasons: Vec<String> = faults.values().cloned().chain(self.vigil.and_then(|vigil| vigil.drift)).collect();
        let advice = self.evidence.advice();
        // A script may well fail on a board that is too hot, starved or restarting. Throttling only makes it slow.
        let is_excused =
            [Flag::Overheated, Flag::Undervoltage, Flag::Rebooted].iter().any(|flag| faults.contains_key(flag));
        let invalid = |reasons: String| (Status::Invalid, Some(Error::lab(reasons).help(advice)));
        let (status, error) = match outcome {
            Ok(()) if reasons.is_empty() => (Status::Measured, None),
            Ok(()) => invalid(reasons.join("; ")),
            Err(error)
                if error.class == Class::Failed
                    && (is_excused || faults.contains_key(&Flag::Throttled) && error.is(Cause::Timeout)) =>
            {
                invalid(format!("{}; and {error}", reasons.join("; ")))
            }
            Err(error) => (Status::of(&error), Some(error)),
        };
        let mut result = Measurement { status, seconds: self.busy.as_secs_f64(), ..self.result };
        result.failure.help = error.as_ref().and_then(|error| error.help.clone());
        result.failure.error = error.map(|error| self.cell.ctx.log.mask(&error.message));
        if matches!(status, Status::Measured | Status::Invalid) {
            result.metrics = metrics;
        }
        self.evidence.add_to(&mut result);
        result
    }
}

/// Says which script failed. The lab's errors speak for themselves.
fn during_script(error: Error, script: &str) -> Error {
    if error.class == Class::Failed { error.during(script) } else { error }
}
