//! A benchmark's cell before and after its time on a board.
//!
//! The measuring node gathers the cell's inputs and pins, and passes it to the farm. The board's answer is left in a
//! `Handover` for the scoring node, which adds what only this machine can work out, and checks `require`.

use super::{Start, Worker, catch_panic, conclude, parsed_scores, pins, provisioning, requirements, scoring};
use crate::build::{self, Product};
use crate::graph::{Attempt, BoardChoice, CellOptions};
use crate::outcome::Outcome;
use crate::plan::{self, Build, Inference, Input, Measure, Scoring, Task, Work};
use crate::states::ingredients::Recorder;
use boardrig_board::measure::{self, Cell, Extent, Inferred};
use boardrig_core::{Digest, Error, Result, TaskContext, fs, locked};
use boardrig_model::Description;
use boardrig_results::{Finding, Flag, Measurement, Status};
use boardrig_store::{self as store, Files, Inputs};
use jiff::Timestamp;
use std::sync::Arc;

/// How many of a failed cell's last lines are stored with it.
const LOG_TAIL: usize = 8;

/// What the measuring node leaves for the scoring node.
pub enum Handover {
    /// The cell never got as far as a board.
    Ended(Box<Outcome>),
    Measured(Box<Measurement>, Box<Prepared>),
}

/// What is known of a cell before it is measured.
pub struct Prepared {
    /// Its pins, and the flags and facts of what lies upstream.
    known: Measurement,
    /// Holds the cell's log, and the secrets that it masks.
    ctx: TaskContext,
    /// Where the board's outputs for the scored samples go.
    inferred: Option<Arc<Inferred>>,
    /// When its result from before an interruption began, if it has one that may stand.
    resumed: Option<Timestamp>,
}

pub fn no_board(name: &str) -> Error {
    Error::lab(format!("there is no board for `{name}`"))
        .help("add one under boards/, with that `type` and the labels asked for")
}

impl Worker<'_, '_> {
    /// Returns whether the cell has gone on to a board. If not, its handover is ready.
    pub(super) fn start_cell(&self, measure: &Measure, attempt: &Arc<Attempt>) -> bool {
        let started = catch_panic(|| match self.start()? {
            Start::Ready(inputs, product) => self.send_to_board(measure, inputs, *product, attempt),
            Start::Blocked(blocker) => Ok(Some(Handover::Ended(Box::new(blocker.outcome())))),
        });
        let Some(handover) = started.unwrap_or_else(|error| Some(Handover::Ended(Box::new(self.failure(error)))))
        else {
            return true;
        };
        *locked(&attempt.handover) = Some(handover);
        false
    }

    /// Returns the handover of a cell that needs no board, or has none.
    fn send_to_board(
        &self,
        measure: &Measure,
        inputs: Inputs,
        product: Product,
        attempt: &Arc<Attempt>,
    ) -> Result<Option<Handover>> {
        let mut known = self.known_beforehand(measure, product)?;
        if self.engine.settings.keeps_ingredients && !attempt.options.is_turn() {
            let workspace = &self.engine.backends.workspace;
            let recorder = Recorder { locked: &self.task.locked, workspace, ctx: &self.ctx };
            known.provenance.ingredients = recorder.record(self.task, measure)?;
        }
        let cell = self.cell(measure, inputs, &attempt.options, &known)?;
        let prepared = Box::new(Prepared {
            known,
            ctx: self.ctx.clone(),
            inferred: cell.infer.as_ref().map(|(_, inferred)| inferred.clone()),
            resumed: cell.resumed.as_ref().map(|earlier| earlier.started),
        });
        let mut result = Box::new(Measurement { started: Timestamp::now(), ..Measurement::default() });
        if !measure.is_simulated && !cell.boards.is_empty() {
            if attempt.options.repeat.is_some() {
                self.ctx.log.keep_earlier();
            }
            self.ctx.log.restart();
            let attempt = attempt.clone();
            let scheduler = self.engine.scheduler.clone();
            let node = self.node;
            self.engine.farm.measure(cell, node, move |result| {
                *locked(&attempt.handover) = Some(Handover::Measured(Box::new(result), prepared));
                scheduler.finish(node);
            });
            return Ok(None);
        }
        if !measure.is_simulated {
            result.status = Status::LabError;
            result.failure = no_board(&self.task.axes["board"]).into();
        } else if let Some(earlier) = cell.resumed {
            *result = Arc::unwrap_or_clone(earlier);
        } else {
            result.status = Status::Measured;
            result.flags.insert(Flag::Simulated);
        }
        Ok(Some(Handover::Measured(result, prepared)))
    }

    fn known_beforehand(&self, measure: &Measure, product: Product) -> Result<Measurement> {
        let mut known = Measurement { flags: product.flags, ..Measurement::default() };
        pins::add_upstream(&self.task.locked, self.task.index, &mut known.provenance);
        for (name, digest) in &product.local_inputs {
            known.provenance.pins.insert(format!("input {name}"), pins::shown(digest));
        }
        if let Some(step) = measure.own_score() {
            for (name, digest) in pins::local_inputs(Some(&step.command.inputs), &self.gather(&step.command)?) {
                known.provenance.pins.insert(format!("score input {name}"), pins::shown(&digest));
            }
        }
        let products = &self.task.locked.products;
        let rendered = products.script(&measure.time)?.render_under("")?;
        let protocol = (&measure.time.parser, measure.warmup, &measure.benchmark.setup);
        let command = Digest::of_json(&(rendered.script, rendered.env, rendered.files, protocol));
        known.provenance.pins.insert("command".to_owned(), pins::shown(&command));
        if let Some(model) = &measure.model {
            let described = model.described_by.map(|task| products.model(task)).transpose()?;
            let shapes = described.map_or_else(|| model.stated_shapes.clone(), Description::shapes);
            if !shapes.is_empty() {
                known.conditions.facts.insert("input".to_owned(), shapes);
            }
        }
        Ok(known)
    }

    /// The cell as a board needs it, with all its files.
    fn cell(&self, measure: &Measure, inputs: Inputs, options: &CellOptions, known: &Measurement) -> Result<Cell> {
        let mut infer = None;
        if let Some(Inference::OnBoard(runner)) = measure.scored().map(|scored| &scored.outputs)
            && !options.is_only_timed
        {
            let folder = self.engine.backends.workspace.unused_path("inferred-");
            fs::create_dir(&folder)?;
            let inferred = Arc::new(Inferred { folder, parsed: Default::default() });
            infer = Some((self.board_command(runner, self.gather(runner)?)?, inferred));
        }
        let mut cell = Cell {
            id: self.task.id.clone(),
            benchmark: self.task.recipe.name.value.clone(),
            recipe: measure.benchmark.clone(),
            boards: measure.boards.clone(),
            preferred: None,
            resumed: options
                .resumed
                .clone()
                .filter(|earlier| earlier.provenance.pins == known.provenance.pins)
                .map(Arc::from),
            needs: measure.needs.clone(),
            provisioning: provisioning::resolve(&self.task.locked, &measure.time, &inputs)?,
            time: self.board_command(&measure.time, inputs)?,
            warmup: measure.warmup,
            extent: match &options.extent {
                Extent::UntilSure(is_sure) => Extent::UntilSure(requirements::also_met(measure, is_sure.clone())),
                other => other.clone(),
            },
            infer,
            ctx: self.ctx.clone(),
        };
        match &options.board {
            BoardChoice::Any => {}
            BoardChoice::Prefer(name) => cell.preferred = Some(name.clone()),
            BoardChoice::Only(name) => {
                cell.boards = Vec::from_iter(measure.boards.iter().find_map(|device| device.narrowed_to(name)));
            }
        }
        if let (Some(step), Some(earlier)) = (measure.own_score(), &cell.resumed)
            && !self.is_score_current(step, earlier)?
        {
            cell.resumed = None;
        }
        if let Some(earlier) = &cell.resumed {
            cell.preferred.clone_from(&earlier.board.name);
        }
        Ok(cell)
    }

    fn board_command(&self, command: &plan::Command, inputs: Inputs) -> Result<measure::Command> {
        let script = self.task.locked.products.script(command)?.into_owned();
        Ok(measure::Command { script, inputs, parser: command.parser.clone(), timeout: command.timeout })
    }

    fn gather(&self, command: &plan::Command) -> Result<Inputs> {
        let locked = &self.task.locked;
        build::gather(
            &command.inputs,
            &locked.plan,
            &locked.products,
            &self.engine.backends.workspace,
            &self.ctx.cancel,
        )
    }

    pub(super) fn finish_cell(&mut self, measure: &Measure, attempt: &Attempt) -> Outcome {
        let (mut measurement, prepared) = match locked(&attempt.handover).take() {
            Some(Handover::Measured(measurement, prepared)) => (*measurement, *prepared),
            Some(Handover::Ended(outcome)) => return *outcome,
            None => return Outcome::failure(Error::crashed()),
        };
        if prepared.resumed == Some(measurement.started) {
            let reason = Some("measured before the run was interrupted".to_owned());
            return Outcome { reason, ..conclude(measure, measurement) };
        }
        self.ctx.log = prepared.ctx.log;
        measurement.flags.extend(prepared.known.flags);
        measurement.conditions.facts.extend(prepared.known.conditions.facts);
        measurement.provenance = prepared.known.provenance;
        if let Some(model) = &measure.model
            && !attempt.options.is_only_timed
            && let Err(error) = catch_panic(|| self.score(model, prepared.inferred, &mut measurement))
        {
            measurement.status = Status::of(&error);
            measurement.failure = Error { message: self.ctx.log.mask(&error.message), ..error }.into();
        }
        let mut outcome = conclude(measure, measurement);
        if outcome.status == Status::Failed {
            outcome.log_tail = self.ctx.log.tail(LOG_TAIL);
        }
        outcome
    }

    fn score(&self, model: &Scoring, inferred: Option<Arc<Inferred>>, measurement: &mut Measurement) -> Result<()> {
        let locked = &self.task.locked;
        scoring::add_conversion(locked, model, measurement)?;
        let Some(scored) = &model.scored else { return Ok(()) };
        if scored.is_parsed {
            let parsed = inferred.and_then(|inferred| boardrig_core::locked(&inferred.parsed).take());
            return self
                .warning_of_notes(measurement, |measurement| parsed_scores::add(locked, scored, parsed, measurement));
        }
        let _building = self.engine.backends.workspace.start_building(&self.ctx)?;
        let outputs = match (&scored.outputs, inferred) {
            (Inference::Simulated(task), _) => locked.products.get(*task)?.files.clone(),
            // Ctrl-C does not throw away what a board has finished.
            (_, Some(inferred)) => store::scan(&inferred.folder, None, &Default::default())?,
            (_, None) => Files::default(),
        };
        // A cell that the lab cut short never got to `infer`.
        let has_inferred =
            measurement.status == Status::Measured || (measurement.status == Status::Invalid && !outputs.0.is_empty());
        if !has_inferred && matches!(scored.outputs, Inference::OnBoard(_)) {
            return Ok(());
        }
        self.ctx.status("scoring");
        let mut own = None;
        if let Some(step) = &scored.own_score {
            own = self.run_own_score(step, &outputs, measurement).map_err(|error| error.during("score"))?.action;
        }
        self.warning_of_notes(measurement, |measurement| {
            scoring::add_scores(&locked.products, model, &outputs, own.as_ref(), measurement)
        })
    }

    /// Adds scores, and shows the notes that come with them.
    fn warning_of_notes(
        &self,
        measurement: &mut Measurement,
        add_scores: impl FnOnce(&mut Measurement) -> Result<()>,
    ) -> Result<()> {
        let known = measurement.judgement.findings.len();
        add_scores(measurement).map_err(|error| error.during("scoring"))?;
        for note in &measurement.judgement.findings[known..] {
            self.ctx.warn(note.to_string());
        }
        Ok(())
    }

    /// Runs the model's own `score` step on these outputs. It is cached like any build, under the cell's id.
    fn run_own_score(&self, step: &Build, outputs: &Files, measurement: &mut Measurement) -> Result<Product> {
        let mut inputs = self.gather(&step.command)?;
        for (name, _) in step.command.inputs.iter().filter(|(_, input)| matches!(input, Input::Inferred)) {
            inputs.insert(name.clone(), outputs.clone());
        }
        let mut product = Product::default();
        let (_, outcome) = self.build(&self.builder(&self.score_task(step), inputs)?, &mut product)?;
        measurement.flags.extend(&product.flags);
        measurement.provenance.builds.extend(product.key.map(|key| key.to_string()));
        for finding in outcome.unmet {
            if let Finding::Unmet(unmet) = finding {
                measurement.judgement.findings.push(Finding::ScoreUnmet(unmet));
            }
        }
        Ok(product)
    }

    /// Whether the programs and secrets that the model's own step used for this result are still the same. The pins cover
    /// the rest. The step's key is the last of the result's builds.
    fn is_score_current(&self, step: &Build, earlier: &Measurement) -> Result<bool> {
        let Some(key) = earlier.provenance.builds.last().and_then(|key| key.parse().ok()) else { return Ok(false) };
        let Some(action) = self.engine.backends.workspace.store.index.stored_action(&key)? else { return Ok(false) };
        let task = self.score_task(step);
        let builder = self.builder(&task, self.gather(&step.command)?)?;
        Ok(step.cache && task.board_to_ask().is_none() && builder.implicit.values == action.implicit)
    }

    fn score_task(&self, step: &Build) -> Task<'_> {
        let Task { id, recipe, axes, .. } = &**self.task;
        let work = Work::Build(Box::new(step.clone()));
        Task { id: id.clone(), recipe, axes: axes.clone(), is_target: false, needs: Vec::new(), work }
    }
}

/// Gives every cell's outcome a measurement that names it, also if it never ran, so that it can be stored.
pub fn label(task: &Task, outcome: &mut Outcome) {
    let measurement = outcome.measurement.get_or_insert_with(|| {
        let failure = outcome.error.clone().map(Into::into).unwrap_or_default();
        Box::new(Measurement { status: outcome.status, failure, started: Timestamp::now(), ..Measurement::default() })
    });
    measurement.id.clone_from(&task.id);
    measurement.benchmark.clone_from(&task.recipe.name.value);
    measurement.axes.clone_from(&task.axes);
    measurement.failure.log_tail.clone_from(&outcome.log_tail);
}
