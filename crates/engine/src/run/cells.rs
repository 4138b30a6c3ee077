//! A benchmark's cells on their way to the farm and back.
//!
//! Cells that become ready together go together, so that the farm can interleave them. Those for this machine wait
//! until nothing is being built on it.

use super::record::Record;
use super::{Event, Message, Outcome, Session, pins, scoring};
use crate::build::{self, Activity, Product};
use crate::plan::{self, Inference, Measure, TaskIndex, Work};
use boardrig_board::measure::{self, Cell};
use boardrig_core::{Class, Digest, Error, Notice, Result, TaskContext};
use boardrig_results::judge::MAX_ATTEMPTS;
use boardrig_results::{Category, Failure, Flag, Measurement, Status};
use boardrig_store::Inputs;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long after one cell is ready the next may follow and still join it.
pub const GATHER: Duration = Duration::from_millis(10);
const LOG_TAIL: usize = 8;

pub fn no_board(name: &str) -> Error {
    Error::lab(format!("there is no board for `{name}`"))
        .help("add one under boards/, with that `type` and the labels asked for")
}

/// The cell for the farm, and what is known of its result before measuring.
pub fn prepare(
    session: &Session,
    task: TaskIndex,
    measure: &Measure,
    inputs: Inputs,
    own: Product,
    ctx: TaskContext,
) -> Result<(Cell, Measurement)> {
    let command = |command: &plan::Command, inputs: Inputs| measure::Command {
        script: command.script.clone(),
        inputs,
        parser: command.parser.clone(),
        timeout: command.timeout,
    };
    let mut known = Measurement { flags: own.flags, ..Measurement::default() };
    pins::add_upstream(session, task, &mut known.provenance);
    known
        .provenance
        .pins
        .extend(own.local_inputs.iter().map(|(name, digest)| (format!("input {name}"), pins::shown(digest))));
    let rendered = measure.time.script.render_under("")?;
    let protocol = (&measure.time.parser, measure.warmup, &measure.benchmark.setup);
    known.provenance.pins.insert(
        "command".to_owned(),
        pins::shown(&Digest::of_json(&(rendered.script, rendered.env, rendered.files, protocol))),
    );
    let mut infer = None;
    if let Some(model) = &measure.model {
        let shape: Vec<_> = model.input.shape.iter().map(u32::to_string).collect();
        known.conditions.facts.insert("input".to_owned(), shape.join("x"));
        if let Some(Inference::OnBoard(runner)) = model.scored.as_ref().map(|scored| &scored.outputs) {
            let inputs =
                build::gather(&runner.inputs, session.plan, &session.products, &session.workspace, &ctx.cancel)?;
            let folder = session.workspace.unused_path("inferred-");
            boardrig_core::fs::create_dir(&folder)?;
            infer = Some((command(runner, inputs), folder));
        }
    }
    let task = &session.plan.tasks[task];
    let cell = Cell {
        id: task.id.clone(),
        benchmark: task.recipe.name.value.clone(),
        recipe: measure.benchmark.clone(),
        boards: measure.boards.clone(),
        preferred: None,
        resumed: None,
        needs: measure.needs.clone(),
        provisioning: super::provisioning::resolve(session, &measure.time, &inputs)?,
        time: command(&measure.time, inputs),
        warmup: measure.warmup,
        infer,
        ctx,
    };
    Ok((cell, known))
}

struct Outstanding {
    known: Measurement,
    ctx: TaskContext,
    inferred: Option<PathBuf>,
    is_local: bool,
    /// When its result from before an interruption began, if it has one.
    resumed: Option<jiff::Timestamp>,
}

pub struct Cells<'a> {
    session: &'a Session<'a>,
    outstanding: HashMap<TaskIndex, Outstanding>,
    /// What it takes to measure each cell again.
    spares: HashMap<TaskIndex, (Cell, Measurement)>,
    /// The result so far of each cell that is being measured again.
    earlier: HashMap<TaskIndex, Measurement>,
    remote: Vec<(TaskIndex, Cell)>,
    local: Vec<(TaskIndex, Cell)>,
    last_ready: Instant,
    builds_ended: bool,
    /// Held while this machine is being measured.
    measuring: Option<std::fs::File>,
    told_of_wait: bool,
}

impl<'a> Cells<'a> {
    pub fn new(session: &'a Session<'a>) -> Self {
        let (outstanding, spares, remote, local) = Default::default();
        Cells {
            session,
            outstanding,
            spares,
            earlier: HashMap::new(),
            remote,
            local,
            last_ready: Instant::now(),
            builds_ended: false,
            measuring: None,
            told_of_wait: false,
        }
    }

    /// Whether `submit_due` may have work even if no message comes.
    pub fn is_waiting(&self) -> bool {
        !self.remote.is_empty() || self.builds_ended && !self.local.is_empty()
    }

    pub fn builds_ended(&mut self) -> Option<Event> {
        self.builds_ended = true;
        None
    }

    pub fn ready(&mut self, task: TaskIndex, (mut cell, known): (Cell, Measurement), record: &Record) -> Option<Event> {
        cell.preferred = record.judging.board(task);
        self.spares.extend(cell.preferred.is_some().then(|| (task, (cell.clone(), known.clone()))));
        if let Some(earlier) = record.resumed(&cell.id, &known) {
            if cell.recipe.simulate {
                return Some(self.keep_resumed(task, earlier));
            }
            cell.preferred.clone_from(&earlier.board.name);
            cell.resumed = Some(Arc::new(earlier));
        }
        self.enqueue(task, cell, known)
    }

    fn keep_resumed(&self, task: TaskIndex, earlier: Measurement) -> Event {
        let reason = Some("measured before the run was interrupted".to_owned());
        Event::Finished(task, Box::new(Outcome { reason, ..self.conclude(task, earlier) }))
    }

    /// Measures a cell whose verdict is open again, on the same board.
    pub fn again(&mut self, task: TaskIndex, first: &Outcome) {
        let (mut cell, known) = self.spares[&task].clone();
        let board = first.measurement.as_ref().and_then(|first| first.board.name.as_ref());
        if let Some(same) = cell.boards.iter().find_map(|device| device.narrowed_to(board?)) {
            cell.boards = vec![same];
        }
        if let Some((_, folder)) = &mut cell.infer {
            *folder = self.session.workspace.unused_path("inferred-");
            // The farm reports a folder that it cannot write to.
            let _ = boardrig_core::fs::create_dir(folder);
        }
        self.earlier.extend(first.measurement.clone().map(|earlier| (task, earlier)));
        let attempt = first.measurement.as_ref().map_or(1, |first| first.judgement.attempts()) + 1;
        cell.ctx.info(format!("its verdict is open, so measuring again: attempt {attempt} of at most {MAX_ATTEMPTS}"));
        self.enqueue(task, cell, known).into_iter().for_each(|event| self.session.send(event));
    }

    fn enqueue(&mut self, task: TaskIndex, cell: Cell, known: Measurement) -> Option<Event> {
        let is_local = cell.boards.iter().any(|board| board.is_local());
        let inferred = cell.infer.as_ref().map(|(_, folder)| folder.clone());
        let resumed = cell.resumed.as_ref().map(|earlier| earlier.started);
        self.outstanding.insert(task, Outstanding { known, ctx: cell.ctx.clone(), inferred, is_local, resumed });
        if cell.recipe.simulate {
            let (status, flags, started) = (Status::Measured, [Flag::Simulated].into(), jiff::Timestamp::now());
            return self.measured(task, Measurement { status, flags, started, ..Measurement::default() });
        }
        if cell.boards.is_empty() {
            let error = no_board(&self.session.plan.tasks[task].axes["board"]);
            let unmeasured = Measurement { status: Status::LabError, failure: error.into(), ..Measurement::default() };
            return self.measured(task, Measurement { started: jiff::Timestamp::now(), ..unmeasured });
        }
        self.last_ready = Instant::now();
        if is_local { &mut self.local } else { &mut self.remote }.push((task, cell));
        None
    }

    pub fn submit_due(&mut self) {
        let mut due = Vec::new();
        if self.builds_ended || self.last_ready.elapsed() >= GATHER {
            due.append(&mut self.remote);
        }
        if self.builds_ended && !self.local.is_empty() && self.machine_is_quiet() {
            due.append(&mut self.local);
        }
        due.sort_by_key(|(task, _)| *task);
        let session = self.session;
        let with_done = |(task, cell): (TaskIndex, Cell)| {
            cell.ctx.log.restart();
            let messages = session.messages.clone();
            let done: measure::Done =
                Box::new(move |measurement| drop(messages.send(Message::Measured(task, Box::new(measurement)))));
            (cell, done)
        };
        if !due.is_empty() {
            session.farm.submit(due.into_iter().map(with_done).collect());
        }
    }

    fn machine_is_quiet(&mut self) -> bool {
        if self.measuring.is_some() || self.session.cancel.is_cancelled() {
            return true;
        }
        let Ok(entered) = self.session.workspace.try_enter(Activity::Measuring) else { return true };
        self.measuring = entered;
        if self.measuring.is_none()
            && self.last_ready.elapsed() > Duration::from_secs(1)
            && !std::mem::replace(&mut self.told_of_wait, true)
        {
            self.session.send(Event::Notice(
                None,
                Notice::Info("waiting for another run to finish building on this machine".to_owned()),
            ));
        }
        self.measuring.is_some()
    }

    pub fn measured(&mut self, task: TaskIndex, mut measurement: Measurement) -> Option<Event> {
        let Outstanding { known, ctx, inferred, resumed, .. } = self.outstanding.remove(&task)?;
        if !self.outstanding.values().any(|other| other.is_local) {
            self.measuring = None;
        }
        if resumed == Some(measurement.started) {
            return Some(self.keep_resumed(task, measurement));
        }
        measurement.flags.extend(known.flags);
        measurement.conditions.facts.extend(known.conditions.facts);
        measurement.provenance = known.provenance;
        if let Work::Measure(measure) = &self.session.plan.tasks[task].work
            && let Some(model) = &measure.model
        {
            // A cell that the lab cut short never got to `infer`.
            let has_outputs =
                inferred.as_ref().is_some_and(|dir| dir.read_dir().is_ok_and(|mut files| files.next().is_some()));
            let ran = measurement.status == Status::Measured || measurement.status == Status::Invalid && has_outputs;
            let inferred = inferred.as_deref().filter(|_| ran);
            if let Err(error) = scoring::add(self.session, model, inferred, &mut measurement, &ctx) {
                measurement.status = Status::Failed;
                measurement.failure = error.into();
            }
        }
        if let (Some(earlier), Status::Measured) = (self.earlier.remove(&task), measurement.status) {
            measurement.follow(earlier);
        }
        let mut outcome = self.conclude(task, measurement);
        if outcome.status == Status::Failed {
            outcome.log_tail = ctx.log.tail(LOG_TAIL);
        }
        Some(Event::Finished(task, Box::new(outcome)))
    }

    /// Checks `require`. The lab's failures never count against it, so without a valid result only what the
    /// conversion or a simulator gave is checked.
    fn conclude(&self, task: TaskIndex, mut measurement: Measurement) -> Outcome {
        let class = match measurement.status {
            Status::Failed => Some(Class::Failed),
            Status::Invalid | Status::LabError => Some(Class::Lab),
            _ => None,
        };
        let Failure { error, help, .. } = measurement.failure.clone();
        let error = error.map(|message| Error { help, ..Error::failed(message) });
        let (status, seconds, flags) = (measurement.status, measurement.seconds, measurement.flags.clone());
        let mut outcome = Outcome { status, class, error, seconds, flags, ..Outcome::default() };
        let Work::Measure(measure) = &self.session.plan.tasks[task].work else { return outcome };
        for condition in &measure.require {
            let metric = measurement.metrics.get(&condition.metric);
            if status == Status::Measured
                || status != Status::Invalid && metric.is_some_and(|metric| metric.invocations.is_empty())
            {
                let values = Vec::from_iter(metric.map(|metric| metric.value));
                if let Some(why) = condition.unmet(
                    &values,
                    metric.and_then(|metric| metric.unit.as_deref()),
                    measurement.metrics.keys(),
                ) {
                    outcome.fail_gate(scoring::with_cause(why, &measurement));
                }
            }
        }
        for why in measure.model.iter().flat_map(|model| scoring::unexpected(model, &measurement)) {
            outcome.fail_gate(why);
        }
        measurement.judgement.clear(Category::Unmet);
        measurement.judgement.findings.extend(outcome.unmet.clone());
        outcome.measurement = Some(measurement);
        outcome
    }
}
