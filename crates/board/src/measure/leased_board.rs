//! A board while this run holds its lease. Dropping a station puts the board back as it was, and frees it.

use super::journal::{self, Part, SCRIPT_TIMEOUT};
use super::load::{LoadWatch, Usage};
use super::preflight::{self, Facts, Inspection};
use super::telemetry::{Sample, Telemetry, Watch};
use super::{Device, health_check, settings};
use crate::{Command, Output, Session};
use boardrig_core::text::shell_word;
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_recipe::Text;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// With less room than this in the work folder, a script's failure is the board's.
const FULL_KIB: u64 = 64;

pub struct LeasedBoard {
    /// First, since its threads hold on to the session.
    watch: Option<Watch>,
    pub session: Arc<Session>,
    pub device: Arc<Device>,
    pub facts: Facts,
    /// What every result of this lease should say.
    pub notes: Vec<String>,
    pub telemetry: Arc<Telemetry>,
    /// The last sample, if nothing has run on the board since.
    pub fresh: Option<Sample>,
    /// The same for a vigil's look.
    pub looked: Option<health_check::State>,
    /// The board's boot id when the lease began.
    pub boot: Option<String>,
    /// Since when the board has been too warm to start.
    pub hot: Option<Instant>,
    /// Whether the board would be left changed if it vanished now.
    pub has_journal: bool,
    /// The image and modules that have been seen to, which holds for the rest of the lease.
    pub fitted: Option<super::provisioning::Fitted>,
    /// When a setting was last found changed and written again, and the change as a sentence.
    pub drift: Option<(Instant, String)>,
    /// As they read once they had been written.
    pub settings: BTreeMap<String, String>,
    /// From when the board is ready for measuring.
    load: Option<LoadWatch>,
    is_set_up: bool,
    is_tuned: bool,
    folders: u32,
    /// For what has to be said when the lease ends.
    ctx: TaskContext,
}

impl LeasedBoard {
    /// The first thing to do with a new lease.
    pub fn undo_leftovers(session: &Session, ctx: &TaskContext) -> Result<()> {
        if journal::undo(session, ctx)? {
            ctx.info(format!("restored board {} to how it was before an interrupted lease", session.name()));
        }
        Ok(())
    }

    pub fn new(session: Session, device: Arc<Device>, ctx: &TaskContext) -> LeasedBoard {
        LeasedBoard {
            watch: None,
            session: Arc::new(session),
            telemetry: Arc::new(Telemetry::new(Vec::new(), &device.board_type)),
            device,
            facts: Facts::new(),
            notes: Vec::new(),
            fresh: None,
            looked: None,
            boot: None,
            hot: None,
            has_journal: false,
            fitted: None,
            drift: None,
            settings: BTreeMap::new(),
            load: None,
            is_set_up: false,
            is_tuned: false,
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
            self.has_journal = true;
            journal::write_teardown(&self.session, Part::BoardType, &self.type_script(teardown)?, ctx)?;
        }
        if let Some(setup) = &device.board_type.setup {
            ctx.status(format!("setting up {}", device.name));
            let ran = self.run(&Command { daemons: true, ..self.type_script(setup)? }, ctx);
            ran.map_err(|error| match error.class {
                Class::Failed => {
                    error.with_class(Class::Lab).during(format!("the setup of board {}", device.name)).at(&setup.span)
                }
                _ => error,
            })?;
            // It may have loaded a driver that brings sensors.
            inspection = preflight::inspect(&self.session, &device, ctx)?;
        }
        let Inspection { facts, sensors } = inspection;
        (self.facts, self.telemetry) = (facts, Arc::new(Telemetry::new(sensors, &device.board_type)));
        self.is_set_up = true;
        Ok(())
    }

    fn type_script(&self, script: &Text) -> Result<Command> {
        let (script, scratch) = (self.device.render(script)?, self.session.scratch());
        let env = [("HOME", scratch.as_str()), ("TZ", "UTC")].map(|(name, value)| (name.to_owned(), value.to_owned()));
        Ok(Command { env: env.into(), dir: Some(scratch), ..Command::new(script, SCRIPT_TIMEOUT) })
    }

    /// Makes the board ready for measuring, which a step does not need; once in a lease. An error makes the board unfit.
    pub fn tune(&mut self, ctx: &TaskContext) -> Result<()> {
        if self.is_tuned {
            return Ok(());
        }
        let load = self.load.insert(LoadWatch::new(&self.device, self.facts.get("cpus"))?);
        load.check_stated_limit(&self.session, ctx)?;
        load.await_quiet(&self.session, ctx)?;
        self.has_journal |= !self.device.board_type.settings.is_empty();
        self.settings = settings::apply(&self.session, &self.device.board_type, ctx)?;
        self.boot = self.telemetry.sample(&self.session, ctx)?.boot;
        self.notes
            .extend(self.boot.is_none().then(|| "the board has no boot id, so a reboot could go unnoticed".to_owned()));
        self.watch = Some(Watch::start(&self.telemetry, &self.session));
        self.is_tuned = true;
        Ok(())
    }

    /// Writes the settings again if something has changed them, such as the last cell's `setup`.
    pub fn retune(&mut self, ctx: &TaskContext) -> Result<()> {
        let board_type = &self.device.board_type;
        if let Some(drift) = settings::difference(&self.settings, &settings::current(&self.session, board_type, ctx)?) {
            self.drift = Some((Instant::now(), drift));
            settings::write(
                &self.session,
                &self.settings.iter().map(|(path, value)| (path.as_str(), value.as_str())).collect(),
                board_type,
                ctx,
            )?;
        }
        Ok(())
    }

    /// Whether other programs were too busy at the last look.
    pub fn is_busy(&self) -> bool {
        self.load.as_ref().is_some_and(LoadWatch::is_busy)
    }

    pub fn suspects_load(&mut self, usage: &mut Usage) -> bool {
        self.load.as_mut().is_some_and(|load| load.suspects(usage))
    }

    /// The share of the board that other programs take now, if that is too much.
    pub fn excess_load(&mut self, ctx: &TaskContext) -> Result<Option<f64>> {
        self.fresh = None;
        self.load.as_mut().map_or(Ok(None), |load| load.excess(&self.session, ctx))
    }

    /// The same, after waiting for quiet.
    pub fn await_quiet(&mut self, ctx: &TaskContext) -> Result<Option<f64>> {
        self.fresh = None;
        self.load.as_mut().map_or(Ok(None), |load| load.await_quiet(&self.session, ctx))
    }

    /// A path on the board that nothing else in this lease uses.
    pub fn new_folder(&mut self) -> String {
        self.folders += 1;
        format!("{}/{}", self.session.scratch(), self.folders)
    }

    pub fn sample(&mut self, ctx: &TaskContext) -> Result<Sample> {
        Ok(self.fresh.insert(self.telemetry.sample(&self.session, ctx)?).clone())
    }

    /// Runs a user's script, which must succeed.
    pub fn run(&mut self, command: &Command, ctx: &TaskContext) -> Result<Output> {
        (self.fresh, self.looked, self.hot) = (None, None, None);
        let output = self.session.run_script(command, ctx)?;
        if output.status == 0 {
            return Ok(output);
        }
        let ending = format!("the script {}", crate::describe(output.status));
        if matches!(output.status, 129 | 137 | 143) {
            // A board that shuts down sends these signals a moment before it goes.
            ctx.cancel.sleep(Duration::from_secs(2))?;
        }
        let free = self.session.ask(&format!("df -Pk {} 2>/dev/null || :", shell_word(self.session.workdir())), ctx)?;
        let columns: Vec<&str> = free.lines().skip(1).flat_map(str::split_whitespace).collect();
        let kib = |back: usize| {
            columns.get(columns.iter().position(|word| word.ends_with('%'))?.checked_sub(back)?)?.parse::<u64>().ok()
        };
        if kib(3).is_some_and(|size| size > 0) && kib(1).is_some_and(|free| free < FULL_KIB) {
            return Err(Error::lab(format!(
                "{ending}, and the disk of {} on {} is full",
                self.session.workdir(),
                self.device.name
            ))
            .help("free some space there, or change the board's `workdir`"));
        }
        Err(Error::failed(ending))
    }

    /// Kills what a benchmark's `setup` left running.
    pub fn stop_daemons(&self, ctx: &TaskContext) -> Result<()> {
        self.session.stop_daemons(usize::from(self.device.board_type.setup.is_some()), ctx)
    }

    /// Why the board can no longer be used, if it is gone.
    pub fn loss(&self) -> Option<Error> {
        let _ = self.session.ask(":", &self.ctx);
        self.session.lost()
    }

    /// Puts the board back as it was. It fails if the board was lost first.
    pub fn close(mut self) -> Result<()> {
        self.watch = None;
        let undone = if self.has_journal { journal::undo(&self.session, &self.ctx).map(drop) } else { Ok(()) };
        match (undone, self.session.lost()) {
            (Err(_), Some(loss)) => return Err(loss),
            (Err(error), None) => {
                self.ctx.warn(format!("{error}; {}", error.help.as_deref().unwrap_or("look at the board")))
            }
            (Ok(()), _) => {}
        }
        Ok(())
    }
}
