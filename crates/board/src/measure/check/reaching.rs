//! From the login to the lease, and from there back to a free board.

use super::super::journal::{self, Part};
use super::super::leased_board::LeasedBoard;
use super::files::WORK_FOLDER;
use super::{Checker, Found, Passed, Problem};
use crate::session::{REQUIRED_TOOLS, lacking_tools};
use crate::{Access, Session};
use boardrig_core::{Cause, Error, Result};
use boardrig_recipe::{Board, ShortOr};
use std::sync::Arc;

pub const LOGIN: &str = "login";
const SUDO: &str = "sudo";
const LEASE: &str = "lease";
const ROOT: &str = "0";

impl Checker<'_> {
    /// Leaves a session, and the lease if it can be had.
    pub(super) fn reach(&mut self) -> Result<()> {
        if let Err(error) = self.subject.access.occupy(self.subject.wait, self.ctx) {
            return self.report_unreserved(error);
        }
        let mut session = self.log_in()?;
        let mut no_lease = None;
        if self.uses_sudo() {
            let found = self.become_root(&mut session);
            no_lease = self.record_essential(SUDO, found)?;
        }
        let found = self.find_tools(&session);
        no_lease = no_lease.or(self.record_essential("shell tools", found)?);
        match session {
            Ok(session) => self.take_lease(session, no_lease),
            Err(problem) => {
                self.cut_off(&problem);
                self.record(LEASE, Err(problem)).map(drop)
            }
        }
    }

    /// A board that labgrid does not give us cannot even be logged in to.
    fn report_unreserved(&mut self, error: Error) -> Result<()> {
        self.record(LEASE, Err(error.or_help("wait for the place to be free, or give a longer `--wait`").into()))?;
        let problem = Problem::Blocked(LEASE.to_owned());
        self.cut_off(&problem);
        self.record(LOGIN, Err(problem.clone()))?;
        if self.uses_sudo() {
            self.record(SUDO, Err(problem.clone()))?;
        }
        self.record("shell tools", Err(problem)).map(drop)
    }

    fn uses_sudo(&self) -> bool {
        !matches!(self.subject.access.board.sudo, None | Some(ShortOr::Short(false)))
    }

    fn connect(&self, board: Board) -> Result<Session> {
        let mut access: Access = self.subject.access.clone();
        access.board = Arc::new(Board { keeps_no_inputs: true, ..board });
        access.connect(self.ctx)
    }

    /// Without sudo, so that a refused login and a refused sudo are told apart.
    fn log_in(&mut self) -> Result<Result<Session, Problem>> {
        let access = &self.subject.access;
        self.ctx.status(format!("connecting to {}", access.name));
        if let Some(emulator) = access.transport.emulator() {
            let images = self.subject.provisioning.as_ref().map(|provisioning| provisioning.images.values().next());
            let Ok(Some(image)) = images else {
                let problem = Problem::Blocked("image".to_owned());
                self.record(LOGIN, Err(problem.clone()))?;
                return Ok(Err(problem));
            };
            emulator.insert(image.clone());
        }
        let connected = self.connect(Board { sudo: None, ..(*access.board).clone() });
        match connected.and_then(|session| Ok((self.user_id(&session)?, session))) {
            Ok((user, session)) => {
                let account = if user == ROOT { "root".to_owned() } else { format!("user {user}, who is not root") };
                self.record(LOGIN, Ok(Passed::new(format!("as {account}"))))?;
                Ok(Ok(session))
            }
            Err(error) => {
                let help = "check that the board is on, and the address, account and key in its recipe";
                self.record(LOGIN, Err(error.or_help(help).into()))?;
                Ok(Err(Problem::Blocked(LOGIN.to_owned())))
            }
        }
    }

    /// The effective one, read without a program that the board may lack.
    fn user_id(&self, session: &Session) -> Result<String> {
        let script = "while read -r key _ id _; do case $key in Uid:) echo \"$id\" ;; esac; done </proc/self/status";
        Ok(session.ask(script, self.ctx)?.trim().to_owned())
    }

    /// Replaces the session. If that fails, the account's own is still good for reading.
    fn become_root(&self, session: &mut Result<Session, Problem>) -> Found {
        let session = session.as_mut().map_err(|problem| problem.clone())?;
        let help = "allow the account to use sudo, or log in as root";
        let elevated = self.connect((*self.subject.access.board).clone()).map_err(|error| error.or_help(help))?;
        let user = self.user_id(&elevated)?;
        if user != ROOT {
            return Err(Error::lab(format!("under sudo, commands run as user {user} and not as root"))
                .help(help)
                .into());
        }
        *session = elevated;
        Ok(Passed::new("commands run as root"))
    }

    fn find_tools(&self, session: &Result<Session, Problem>) -> Found {
        let session = session.as_ref().map_err(Problem::clone)?;
        let missing = session.missing_tools(self.ctx)?;
        if !missing.is_empty() {
            return Err(lacking_tools(session.name(), &missing.join(" ")).into());
        }
        Ok(Passed::new(format!("all {} are there", REQUIRED_TOOLS.len())))
    }

    /// `blocked` is why there is no point in trying.
    fn take_lease(&mut self, mut session: Session, blocked: Option<Problem>) -> Result<()> {
        let taken = match blocked {
            Some(problem) => Err(problem),
            None => session.lease(&self.subject.run, self.subject.wait, self.ctx).map_err(Problem::from),
        };
        let Err(mut problem) = taken else {
            let undone = LeasedBoard::undo_leftovers(&session, self.ctx);
            let leased = LeasedBoard::new(session, self.subject.device.clone(), self.ctx);
            self.session = Ok(leased.session.clone());
            self.leased = Ok(leased);
            let found = undone.map(|()| Passed::new("taken, with nothing left to undo from an earlier run"));
            if let Some(problem) = self.record_essential(LEASE, found.map_err(Problem::from))? {
                // A change of ours would take the place of the old values in the journal.
                self.leased = Err(problem);
            }
            return Ok(());
        };
        let mut of_folder = None;
        if matches!(&problem, Problem::Failed(error) if error.is(Cause::Denied)) {
            of_folder = Some(std::mem::replace(&mut problem, Problem::Blocked(WORK_FOLDER.to_owned())));
        }
        let is_held = matches!(session.holder(self.ctx), Ok(Some(_)));
        let problem = self.record_essential(LEASE, Err(problem))?.unwrap_or(Problem::Blocked(LEASE.to_owned()));
        // Even reading would disturb another run's measurement.
        self.session = if is_held { Err(problem.clone()) } else { Ok(Arc::new(session)) };
        self.leased = Err(problem);
        self.folder_refusal = of_folder;
        Ok(())
    }

    /// Runs the type's `teardown`, and then all else that the journal holds.
    pub(super) fn put_back(&mut self) -> Result<()> {
        let ctx = self.ctx;
        if let Some(teardown) = &self.subject.device.board_type.teardown {
            let found = self.leased().and_then(|leased| {
                let ran = leased.journal.undo_part(Part::BoardType, ctx);
                ran.map_err(|error| error.or_help("correct the type's `teardown`").at(&teardown.span))?;
                Ok(Passed::new("it succeeded"))
            });
            if self.record("teardown", found)?.is_some() {
                self.working_type.teardown = None;
            }
        }
        match self.leased().and_then(|leased| Ok(journal::undo(&leased.session, ctx)?)) {
            Ok(_) => self.record("restoring", self.compare_with_original_settings()).map(drop),
            Err(problem) => self.record_essential("restoring", Err(problem)).map(drop),
        }
    }
}
