//! Writes the type's settings as a run does, and sees that each holds and goes back.
//!
//! One setting may need another, so they are written together. The one that is refused is left out, and the rest are
//! written again.

use super::super::journal::Part;
use super::super::sections;
use super::super::settings::{self, Values};
use super::{Checker, Found, Passed, Problem};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::BoardType;
use indexmap::{IndexMap, IndexSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The settings stay in effect for at least this long, so that a daemon that resets one has its turn.
const HOLD: Duration = Duration::from_millis(2500);

/// Each setting, by its path in the recipe, once it has been written.
pub type Applied = IndexMap<String, Result<Change, Problem>>;

/// The files of one setting.
pub struct Change {
    before: Values,
    written: Values,
    /// How one of them changed while the setting was in effect.
    drift: Option<String>,
}

impl Checker<'_> {
    /// Notes the files that have not been seen yet. What keeps them from being read fails the settings' own checks.
    pub(super) fn note_original_settings(&mut self) {
        for (file, value) in self.read_all_settings().unwrap_or_default() {
            self.original_settings.entry(file).or_insert(value);
        }
    }

    fn read_all_settings(&self) -> Result<Values, Problem> {
        let board_type = &self.subject.device.board_type;
        let shown = sections::ask(&*self.session.clone()?, &settings::showing(board_type), self.ctx)?;
        Ok(settings::readable_values(board_type, &shown))
    }

    /// For the very end, since `teardown` runs after the settings are restored.
    pub(super) fn compare_with_original_settings(&self) -> Found {
        let mut changes = Vec::new();
        for (file, new) in self.read_all_settings()? {
            if let Some(old) = self.original_settings.get(&file).filter(|old| **old != new) {
                changes.push(format!("{file} was `{old}`, and is left at `{new}`"));
            }
        }
        if changes.is_empty() {
            return Ok(Passed::new("the board is as it was"));
        }
        let help = "set it back by hand; the type's `teardown` must undo what its `setup` changes, and change no more";
        Err(Error::lab(changes.join("; ")).help(help).into())
    }

    /// Leaves those in effect that the board takes.
    pub(super) fn apply_settings(&mut self) -> Result<Applied> {
        let paths = Vec::from_iter(self.working_type.settings.keys().cloned());
        self.ctx.status(format!("writing the settings of {}", self.subject.device.name));
        let before = Vec::from_iter(paths.iter().map(|path| self.read_setting(path)));
        let mut refused = IndexMap::new();
        while let Err(problem) = self.write_settings() {
            self.ctx.cancel.check()?;
            let culprit = self.culprit(&problem);
            let undone = self.undo_settings();
            match (culprit, undone) {
                (Some(path), Ok(())) => {
                    self.working_type.settings.shift_remove(&path);
                    refused.insert(path, problem);
                }
                // Another try would journal the changed values as the old ones.
                (culprit, _) => {
                    let rest = match &culprit {
                        Some(path) => Problem::Blocked(name(path)),
                        None => problem.clone(),
                    };
                    refused.extend(self.working_type.settings.drain(..).map(|(path, _)| (path, rest.clone())));
                    refused.extend(culprit.map(|path| (path, problem)));
                    break;
                }
            }
        }
        let in_effect = self.leased().map(|leased| leased.settings.values.clone()).unwrap_or_default();
        let mut applied = Applied::new();
        for (path, before) in paths.into_iter().zip(before) {
            let change = match refused.swap_remove(&path) {
                Some(problem) => Err(problem),
                None => before.map(|before| {
                    let mut written = in_effect.clone();
                    written.retain(|file, _| before.contains_key(file));
                    Change { before, written, drift: None }
                }),
            };
            applied.insert(path, change);
        }
        Ok(applied)
    }

    /// Reads the settings again, as a run does after measuring.
    pub(super) fn hold_settings(&mut self, applied: &mut Applied, since: Instant) -> Result<()> {
        if applied.values().flatten().all(|change| change.written.is_empty()) {
            return Ok(());
        }
        self.ctx.status(format!("seeing whether the settings of {} hold", self.subject.device.name));
        self.ctx.cancel.sleep(HOLD.saturating_sub(since.elapsed()))?;
        for (path, outcome) in applied {
            let Ok(change) = outcome else { continue };
            match self.read_setting(path) {
                Ok(now) => change.drift = settings::difference(&change.written, &now),
                Err(problem) => *outcome = Err(problem),
            }
        }
        Ok(())
    }

    fn write_settings(&mut self) -> Result<(), Problem> {
        if self.working_type.settings.is_empty() {
            return Ok(());
        }
        let ctx = self.ctx;
        self.prepared_session()?;
        let device = Arc::new(self.device_of(self.working_type.clone()));
        let leased = self.leased()?;
        leased.device = device;
        Ok(settings::apply(leased, ctx)?)
    }

    /// The setting that the error points at.
    fn culprit(&self, problem: &Problem) -> Option<String> {
        let Problem::Failed(Error { span: Some(span), .. }) = problem else { return None };
        self.working_type.settings.iter().find(|(_, setting)| setting.value.span == *span).map(|(path, _)| path.clone())
    }

    fn undo_settings(&mut self) -> Result<(), Problem> {
        let ctx = self.ctx;
        Ok(self.leased()?.journal.undo_part(Part::Settings, ctx)?)
    }

    fn type_with_only(&self, path: &str) -> BoardType {
        let mut settings = self.subject.device.board_type.settings.clone();
        settings.retain(|other, _| other == path);
        BoardType { settings, ..BoardType::default() }
    }

    fn read_setting(&self, path: &str) -> Result<Values, Problem> {
        let only = self.type_with_only(path);
        let shown = sections::ask(&*self.prepared_session()?, &settings::showing(&only), self.ctx)?;
        Ok(settings::values(&only, &shown))
    }

    /// Reports every setting. What the journal itself has to say comes with `restoring`.
    pub(super) fn restore_settings(&mut self, applied: Applied) -> Result<()> {
        if !applied.is_empty() {
            let _ = self.undo_settings();
            self.ctx.log.discard();
        }
        for (path, change) in applied {
            let found = change.and_then(|change| self.compare_setting(&path, &change));
            if self.record(&name(&path), found)?.is_some() {
                self.working_type.settings.shift_remove(&path);
            }
        }
        Ok(())
    }

    fn compare_setting(&self, path: &str, Change { before, written, drift }: &Change) -> Found {
        let now = self.read_setting(path)?;
        for (file, old) in before {
            if let Some(new) = now.get(file).filter(|new| *new != old) {
                let error = Error::lab(format!("{file} cannot be set back to `{old}`, and still reads `{new}`"));
                return Err(error.help("set it back by hand, and take it out of the type's `settings`").into());
            }
        }
        if let Some(drift) = drift {
            let help = "stop what resets it, such as a power daemon, in the type's `setup`";
            return Err(Error::lab(format!("a result would be invalid: {drift}")).help(help).into());
        }
        let files = if before.len() > 1 { format!(", in {} files", before.len()) } else { String::new() };
        if before.is_empty() {
            return Ok(Passed::new("it is optional, and this board has no such file"));
        }
        if before != written {
            return Ok(Passed::new(format!("{} → {} and back{files}", distinct(before), distinct(written))));
        }
        let seen = format!("already {}{files}", distinct(before));
        let only = self.device_of(self.type_with_only(path));
        if settings::obstacles(&*self.prepared_session()?, &only, self.ctx)?.read_only.is_empty() {
            return Ok(Passed::new(seen));
        }
        let caveat = "once it changes, a run cannot set it; log in as root, or add `sudo: true` to the board's recipe";
        Ok(Passed::with_caveat(format!("{seen}, but this account may not write it"), caveat))
    }
}

fn name(path: &str) -> String {
    format!("setting {path}")
}

fn distinct(values: &Values) -> String {
    text::list(IndexSet::<&String>::from_iter(values.values()))
}
