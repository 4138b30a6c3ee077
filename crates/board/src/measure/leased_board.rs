//! A board while this run holds its lease. Dropping it puts the board back as it was, and frees it.
//!
//! `set_up` makes the board ready for any work, and `tune` for measuring. What lasts as long as the lease is in its
//! parts: the `Journal` of changes to undo, the `Settings`, the `Telemetry` and the `LoadWatch`.

use super::journal::{self, Journal, Part, SCRIPT_TIMEOUT};
use super::load::LoadWatch;
use super::preflight::{self, Facts};
use super::provisioning::Provisioned;
use super::settings::{self, Settings};
use super::telemetry::{self, Snapshot, Telemetry};
use super::{Device, health_check};
use crate::background::Background;
use crate::{Command, Output, Session};
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_recipe::{Parser, Text};
use boardrig_results::metrics;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// With less room than this in the work folder, a script's failure is the board's.
const MIN_FREE_KIB: u64 = 64;

/// A board that only this run uses.
pub struct LeasedBoard {
    /// The threads that read the sensors, from when the board is tuned. They come first, since they hold the session.
    readers: Option<Vec<Background>>,
    pub session: Arc<Session>,
    pub device: Arc<Device>,
    /// From when the board is set up.
    pub facts: Facts,
    /// The image and modules that have been seen to, which holds for the rest of the lease.
    pub provisioned: Option<Provisioned>,
    /// As it was when the board was tuned.
    pub boot_id: Option<String>,
    pub journal: Journal,
    pub settings: Settings,
    pub telemetry: Arc<Telemetry>,
    pub load: LoadWatch,
    pub idle: IdleReadings,
    is_set_up: bool,
    folders: u32,
    /// For what has to be said when the lease ends.
    ctx: TaskContext,
}

/// What has been read from a board since a script last ran on it, so that the next cell need not read it again.
#[derive(Default)]
pub struct IdleReadings {
    pub snapshot: Option<Snapshot>,
    pub health: Option<health_check::State>,
    /// Since when the board has been too warm to start.
    pub hot_since: Option<Instant>,
}

impl LeasedBoard {
    /// The first thing to do with a new lease.
    pub fn undo_leftovers(session: &Session, ctx: &TaskContext) -> Result<()> {
        if journal::undo(session, ctx)? {
            ctx.info(format!("restored board {} to how it was before an interrupted lease", session.name()));
        }
        Ok(())
    }

    /// `session` must hold the board's lease.
    pub fn new(session: Session, device: Arc<Device>, ctx: &TaskContext) -> LeasedBoard {
        let session = Arc::new(session);
        LeasedBoard {
            readers: None,
            journal: Journal::new(session.clone()),
            session,
            device,
            facts: Facts::new(),
            provisioned: None,
            boot_id: None,
            settings: Settings::default(),
            telemetry: Arc::default(),
            load: LoadWatch::default(),
            idle: IdleReadings::default(),
            is_set_up: false,
            folders: 0,
            ctx: ctx.clone(),
        }
    }

    /// Checks the board against its type, and runs the type's `setup`; once in a lease. An error makes the board unfit.
    pub fn set_up(&mut self, ctx: &TaskContext) -> Result<()> {
        self.ctx = ctx.clone();
        if self.is_set_up {
            return Ok(());
        }
        let device = self.device.clone();
        let mut inspection = preflight::inspect(&self.session, &device, ctx)?;
        preflight::check_platform(&device, &inspection.facts)?;
        if let Some(teardown) = &device.board_type.teardown {
            self.journal.write_teardown(Part::BoardType, &self.type_script(teardown)?, ctx)?;
        }
        if let Some(setup) = &device.board_type.setup {
            ctx.status(format!("setting up {}", device.name));
            let action = format!("the setup of board {}", device.name);
            match self.run(&Command { daemons: true, ..self.type_script(setup)? }, ctx) {
                Err(error) if error.class != Class::Failed => return Err(error),
                Err(error) => return Err(error.with_class(Class::Lab).during(action).at(&setup.span)),
                // It may have loaded a driver that brings sensors.
                Ok(_) => inspection = preflight::inspect(&self.session, &device, ctx)?,
            }
        }
        self.facts = inspection.facts;
        self.telemetry = Arc::new(Telemetry::new(inspection.sensors, &device.board_type));
        self.is_set_up = true;
        Ok(())
    }

    fn type_script(&self, script: &Text) -> Result<Command> {
        let scratch = self.session.scratch();
        let env = [("HOME".to_owned(), scratch.clone()), ("TZ".to_owned(), "UTC".to_owned())];
        Ok(Command { env: env.into(), dir: Some(scratch), ..Command::new(self.device.render(script)?, SCRIPT_TIMEOUT) })
    }

    /// Makes the board ready for measuring, which a step does not need; once in a lease. An error makes the board unfit.
    pub fn tune(&mut self, ctx: &TaskContext) -> Result<()> {
        if self.readers.is_some() {
            return Ok(());
        }
        self.load = LoadWatch::new(&self.device, self.facts.get("cpus"))?;
        self.load.check_stated_limit(&self.session, ctx)?;
        self.await_quiet(ctx)?;
        settings::apply(self, ctx)?;
        self.boot_id = self.telemetry.read(&self.session, ctx)?.boot_id;
        self.readers = Some(telemetry::read_in_background(&self.telemetry, &self.session));
        Ok(())
    }

    /// The share of the board that other programs take now, if that is too much.
    pub fn excess_load(&mut self, ctx: &TaskContext) -> Result<Option<f64>> {
        self.idle.snapshot = None;
        self.load.excess(&self.session, ctx)
    }

    /// The same, after waiting for quiet.
    pub fn await_quiet(&mut self, ctx: &TaskContext) -> Result<Option<f64>> {
        self.idle.snapshot = None;
        self.load.await_quiet(&self.session, ctx)
    }

    /// A path on the board that nothing else in this lease uses.
    pub fn new_folder(&mut self) -> String {
        self.folders += 1;
        format!("{}/{}", self.session.scratch(), self.folders)
    }

    /// Reads every sensor now.
    pub fn read_sensors(&mut self, ctx: &TaskContext) -> Result<Snapshot> {
        Ok(self.idle.snapshot.insert(self.telemetry.read(&self.session, ctx)?).clone())
    }

    /// Runs a user's script, which must succeed.
    pub fn run(&mut self, command: &Command, ctx: &TaskContext) -> Result<Output> {
        self.run_explained(command, None, ctx)
    }

    /// The same. If it fails, the error has the cause that the parser finds in its output.
    pub fn run_explained(&mut self, command: &Command, parser: Option<&Parser>, ctx: &TaskContext) -> Result<Output> {
        self.idle = IdleReadings::default();
        let output = self.session.run_script(command, ctx)?;
        if output.status == 0 {
            return Ok(output);
        }
        let ending = format!("the script {}", crate::describe(output.status));
        if matches!(output.status, 129 | 137 | 143) {
            // A board that shuts down sends these signals a moment before it goes.
            ctx.cancel.sleep(Duration::from_secs(2))?;
        }
        let workdir = self.session.workdir();
        if self.session.free_kib(ctx)?.is_some_and(|free| free < MIN_FREE_KIB) {
            return Err(Error::lab(format!("{ending}, and the disk of {workdir} on {} is full", self.device.name))
                .help("free some space there, or change the board's `workdir`"));
        }
        if let (Some(parser), Ok(text)) = (parser, &output.text)
            && let Some(cause) = metrics::failure_masked(parser, text, &ctx.log)
        {
            return Err(Error::failed(format!("{ending}; {}", cause.message)));
        }
        Err(Error::failed(ending))
    }

    /// Why the board can no longer be used, if it is gone.
    pub fn loss(&self) -> Option<Error> {
        let _ = self.session.ask(":", &self.ctx);
        self.session.lost()
    }

    /// Puts the board back as it was. It fails if the board was lost first.
    pub fn close(mut self) -> Result<()> {
        self.readers = None;
        let Err(error) = self.journal.close(&self.ctx) else { return Ok(()) };
        if let Some(loss) = self.session.lost() {
            return Err(loss);
        }
        self.ctx.warn(format!("{error}; {}", error.help.as_deref().unwrap_or("look at the board")));
        Ok(())
    }
}
