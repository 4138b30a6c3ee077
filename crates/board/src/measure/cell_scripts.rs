//! The scripts of a cell that are not timed: its `setup`, its `teardown`, and the `infer` run whose outputs are scored.

use super::journal::{Part, SCRIPT_TIMEOUT};
use super::leased_board::LeasedBoard;
use super::remote_dir::RemoteDir;
use super::validity::Validity;
use super::{Cell, Extent, step, work};
use crate::Command;
use boardrig_core::{Class, Error, Result, TaskContext, locked};
use boardrig_recipe::Text;
use boardrig_results::metrics;

/// What a cell has to clean up on the board.
#[derive(Default)]
pub struct CellScripts {
    dir: Option<RemoteDir>,
    teardown: Option<Command>,
    /// For a turn, what its folder held before the first invocation.
    listing: Option<String>,
}

impl CellScripts {
    /// Sends the inputs and runs the cell's `setup`. Returns the command to time.
    pub fn set_up(&mut self, cell: &Cell, leased: &mut LeasedBoard, validity: &mut Validity) -> Result<Command> {
        let Cell { ctx, time, recipe, .. } = cell;
        let secrets = time.script.secrets.reveal(&ctx.log)?;
        let dir = self.dir.insert(RemoteDir::new(leased, &time.inputs, ctx)?);
        let command = prepare(dir, time, leased, ctx)?;
        if let Some(teardown) = &recipe.teardown {
            let mut teardown = hook(dir, time, teardown)?;
            leased.journal.write_teardown(Part::Benchmark, &teardown, ctx)?;
            teardown.env.extend(secrets.clone());
            self.teardown = Some(teardown);
        }
        if let Some(setup) = &recipe.setup {
            let mut setup = Command { daemons: true, ..hook(dir, time, setup)? };
            setup.env.extend(secrets);
            validity.contention.note_around_setup(leased.await_quiet(ctx)?);
            validity.clock_limits.note_before_setup(&leased.read_sensors(ctx)?);
            ctx.status(format!("setting up on {}", leased.device.name));
            leased.run(&setup, ctx).map_err(|error| during_script(error, "setup"))?;
        }
        if matches!(cell.extent, Extent::Turn) && recipe.duration.is_none() {
            self.listing = Some(dir.listing(leased, ctx)?);
        }
        Ok(command)
    }

    /// Whether a turn's first invocation has left files for the next. It says so only once.
    pub fn has_left_files(&mut self, leased: &LeasedBoard, ctx: &TaskContext) -> Result<bool> {
        let Some((before, dir)) = self.listing.take().zip(self.dir.as_ref()) else { return Ok(false) };
        Ok(dir.listing(leased, ctx)? != before)
    }

    /// Runs the `teardown` and stops what `setup` started, also after a cancellation. The first error is returned.
    pub fn clean_up(
        &mut self,
        cell: &Cell,
        leased: &mut LeasedBoard,
        validity: &mut Validity,
        mut outcome: Result<()>,
    ) -> Result<()> {
        let ctx = cell.ctx.uncancellable();
        if let Some(teardown) = &self.teardown {
            let ran = leased.run(teardown, &ctx).map_err(|error| during_script(error, "teardown"));
            outcome = outcome.and(ran).and(leased.journal.forget(Part::Benchmark, &ctx));
        }
        if cell.recipe.setup.is_some() {
            // Those of the board type's `setup` were started first, and stay.
            let kept = usize::from(leased.device.board_type.setup.is_some());
            outcome = outcome.and(leased.session.stop_daemons(kept, &ctx));
            if outcome.is_ok() {
                outcome = leased.excess_load(&ctx).map(|load| validity.contention.note_around_setup(load));
            }
        }
        if let Some(dir) = self.dir.take() {
            dir.clear(leased, &cell.ctx);
        }
        outcome
    }
}

/// Runs the model's inputs through it once, and fetches the outputs.
pub fn infer(cell: &Cell, leased: &mut LeasedBoard) -> Result<()> {
    let Some((infer, inferred)) = &cell.infer else { return Ok(()) };
    let ctx = &cell.ctx;
    let dir = RemoteDir::new(leased, &infer.inputs, ctx)?;
    let ran = prepare(&dir, infer, leased, ctx).and_then(|mut command| {
        command.outputs = Some(dir.out());
        ctx.status(format!("running the model's inputs through it on {}", leased.device.name));
        let output = leased.run_explained(&command, infer.parser.as_deref(), ctx)?;
        if let Some(parser) = &infer.parser {
            *locked(&inferred.parsed) = Some(metrics::parse_masked(parser, &output.text?, &ctx.log)?);
        }
        step::fetch(&dir, &inferred.folder, leased, ctx)
    });
    dir.clear(leased, ctx);
    ran.map_err(|error| during_script(error, "infer"))
}

/// Makes `dir` ready for the work, and returns the command that runs it there.
fn prepare(dir: &RemoteDir, work: &work::Command, leased: &LeasedBoard, ctx: &TaskContext) -> Result<Command> {
    let rendered = dir.render(&work.script)?;
    dir.lay_out(leased, &rendered, ctx)?;
    let mut command = dir.command(rendered, work.script.shell, work.timeout);
    command.env.extend(work.script.secrets.reveal(&ctx.log)?);
    Ok(command)
}

/// A `setup` or `teardown`, with the inputs and the environment of the timed script, but not its secrets.
fn hook(dir: &RemoteDir, time: &work::Command, run: &Text) -> Result<Command> {
    let timeout = time.timeout.unwrap_or_default().max(SCRIPT_TIMEOUT);
    Ok(dir.command(dir.render(&time.script.sibling(run))?, time.script.shell, Some(timeout)))
}

/// Says which script failed. The lab's errors speak for themselves.
pub fn during_script(error: Error, script: &str) -> Error {
    if error.class == Class::Failed { error.during(script) } else { error }
}
