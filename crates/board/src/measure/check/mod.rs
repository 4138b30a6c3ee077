//! The part of `boards check` that needs no model: it does to a board what a run does, and goes on after each failure.
//!
//! Every check calls the code that a run calls. Where that stops at its first complaint, it is given a board type that
//! has only the one thing to check. `reaching` gets as far as the lease, `files` tries the work folder and transfers,
//! `platform` holds the board against its type, and `settings` and `sensors` cover what measuring adds.

mod files;
mod platform;
mod reaching;
mod sensors;
mod settings;

use super::leased_board::LeasedBoard;
use super::preflight::Facts;
use super::settings::Values;
use super::{Device, Need, Provisioning};
use crate::{Access, Session};
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_recipe::units::Percent;
use boardrig_recipe::{Board, BoardType};
use indexmap::IndexMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many of a failed script's last lines are kept.
const LOG_TAIL: usize = 8;

/// One thing that a run relies on, and what was found.
pub struct Check {
    pub name: String,
    pub found: Found,
    /// The end of what a script that failed has printed.
    pub log_tail: Vec<String>,
}

pub type Found = Result<Passed, Problem>;

pub struct Passed {
    pub seen: String,
    /// What a run cannot promise all the same, and what to do about that.
    pub caveat: Option<String>,
}

#[derive(Clone)]
pub enum Problem {
    Failed(Error),
    /// It could not be tried, because the check of this name failed.
    Blocked(String),
    /// It could not be tried, for a reason that is not the board's.
    Untried(Error),
}

impl Passed {
    pub fn new(seen: impl Into<String>) -> Passed {
        Passed { seen: seen.into(), caveat: None }
    }

    pub fn with_caveat(seen: impl Into<String>, caveat: impl Into<String>) -> Passed {
        Passed { seen: seen.into(), caveat: Some(caveat.into()) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        Problem::Failed(error)
    }
}

/// The board to check.
pub struct Subject {
    pub access: Access,
    pub device: Arc<Device>,
    /// Its image and its type's modules, or why they were not built.
    pub provisioning: Result<Provisioning>,
    /// The `needs` of each backend, by its name.
    pub needs: IndexMap<String, Vec<Need>>,
    /// The id by which the lease is known.
    pub run: String,
    pub wait: Option<Duration>,
}

/// What is known once the board is free again.
pub struct Checked {
    pub facts: Facts,
    /// The board as the engine is to see it, or the check whose failure keeps all work off it.
    pub usable: Result<Device, Problem>,
    /// The backends whose `needs` are not met.
    pub refused: BTreeMap<String, Problem>,
}

/// Passes each check to `report` as it ends. The only error is an interruption, after which the board is as it was too.
pub fn run(subject: &Subject, ctx: &TaskContext, report: &mut dyn FnMut(Check)) -> Result<Checked> {
    let mut checker = Checker {
        subject,
        ctx,
        report,
        session: Err(Problem::Blocked(reaching::LOGIN.to_owned())),
        leased: Err(Problem::Blocked(reaching::LOGIN.to_owned())),
        folder_refusal: None,
        unprepared: None,
        unusable: None,
        working_type: (*subject.device.board_type).clone(),
        original_settings: Values::new(),
        facts: Facts::new(),
        refused: BTreeMap::new(),
    };
    checker.reach()?;
    checker.check_files()?;
    checker.check_platform()?;
    checker.note_original_settings();
    checker.prepare()?;
    checker.check_idle()?;
    checker.note_original_settings();
    let mut applied = checker.apply_settings()?;
    let applied_at = Instant::now();
    let readings = checker.read_sensors();
    let answers = checker.run_probes();
    checker.hold_settings(&mut applied, applied_at)?;
    checker.restore_settings(applied)?;
    checker.report_sensors(readings)?;
    checker.report_probes(answers)?;
    checker.put_back()?;
    Ok(checker.finish())
}

/// Dropping it ends the lease, and the board then undoes whatever its journal still holds.
struct Checker<'a> {
    subject: &'a Subject,
    ctx: &'a TaskContext,
    report: &'a mut dyn FnMut(Check),
    leased: Result<LeasedBoard, Problem>,
    /// For what only reads. That needs no lease, as long as nobody else has it.
    session: Result<Arc<Session>, Problem>,
    /// What the lease had against the work folder.
    folder_refusal: Option<Problem>,
    /// Why the type's modules and `setup` are not in effect, if it has any. Devices, sensors and probes may need them.
    unprepared: Option<Problem>,
    /// The first failure that leaves no point in trying a runtime.
    unusable: Option<Problem>,
    /// The board's type, less what has failed.
    working_type: BoardType,
    /// The files of the type's settings, as each first read. Some only come with the modules or `setup`.
    original_settings: Values,
    facts: Facts,
    refused: BTreeMap<String, Problem>,
}

impl Checker<'_> {
    /// Reports a check. If it has not passed, returns what that means for the checks that depend on it.
    fn record(&mut self, name: &str, found: Found) -> Result<Option<Problem>> {
        self.ctx.cancel.check()?;
        let mut log_tail = Vec::new();
        let consequence = match &found {
            Ok(_) => None,
            Err(Problem::Failed(error)) if error.class == Class::Cancelled => return Err(error.clone()),
            Err(Problem::Blocked(by)) => Some(Problem::Blocked(by.clone())),
            Err(Problem::Failed(_) | Problem::Untried(_)) => {
                log_tail = self.ctx.log.tail(LOG_TAIL);
                Some(Problem::Blocked(name.to_owned()))
            }
        };
        self.ctx.log.discard();
        if let Some(problem) = &consequence
            && self.session.as_ref().is_ok_and(|session| session.lost().is_some())
        {
            self.cut_off(problem);
        }
        (self.report)(Check { name: name.to_owned(), found, log_tail });
        Ok(consequence)
    }

    /// The same, for a check without which no runtime can be tried.
    fn record_essential(&mut self, name: &str, found: Found) -> Result<Option<Problem>> {
        let consequence = self.record(name, found)?;
        self.unusable = self.unusable.take().or(consequence.clone());
        Ok(consequence)
    }

    /// Nothing more may be done on the board.
    fn cut_off(&mut self, problem: &Problem) {
        self.leased = Err(problem.clone());
        self.session = Err(problem.clone());
        self.unusable.get_or_insert(problem.clone());
    }

    fn leased(&mut self) -> Result<&mut LeasedBoard, Problem> {
        self.leased.as_mut().map_err(|problem| problem.clone())
    }

    /// For reading what the type's modules or `setup` may bring.
    fn prepared_session(&self) -> Result<Arc<Session>, Problem> {
        let session = self.session.clone()?;
        self.unprepared.clone().map_or(Ok(session), Err)
    }

    /// The board, as if it were of this type.
    fn device_of(&self, board_type: BoardType) -> Device {
        Device { board_type: Arc::new(board_type), ..(*self.subject.device).clone() }
    }

    /// What has been reported once is not held against the board again, and nothing may flash it or stay in its cache.
    fn finish(self) -> Checked {
        let mut device = self.device_of(BoardType {
            devices: Vec::new(),
            max_idle_load: Some(Percent(1.0)),
            ..self.working_type.clone()
        });
        device.board = Arc::new(Board { flash: None, keeps_no_inputs: true, ..(*device.board).clone() });
        Checked { facts: self.facts, usable: self.unusable.map_or(Ok(device), Err), refused: self.refused }
    }
}
