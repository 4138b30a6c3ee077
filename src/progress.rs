//! The one printer of a run's events: a live display on a terminal, and plain lines elsewhere.
//!
//! Cache hits get no line, so what is printed is what happened.

use super::{diagnostic, summary};
use boardrig_core::{Error, Notice, text};
use boardrig_engine::plan::{Plan, TaskIndex};
use boardrig_engine::run::{Event, Outcome};
use boardrig_results::Status;
use bytesize::ByteSize;
use console::style;
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

/// The most tasks that the live display lists.
const MAX_LIVE: usize = 10;
/// The longest status word, `unsupported`.
const WORD: usize = 11;

pub struct Progress<'a> {
    plan: &'a Plan<'a>,
    /// Only on a terminal.
    bar: Option<ProgressBar>,
    /// What each running task is doing, and how far its transfer is.
    live: IndexMap<TaskIndex, (String, String)>,
}

impl<'a> Progress<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        Progress { plan, bar: None, live: IndexMap::new() }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Planned(tasks) => self.bar = start_bar(*tasks),
            Event::Started(task, reason) if self.bar.is_some() => {
                self.live.entry(*task).or_default().0.clone_from(reason)
            }
            Event::Started(task, reason) => self.line(style("building").cyan(), *task, &format!(": {reason}")),
            Event::Notice(task, notice) => self.notice(*task, notice),
            Event::Finished(task, outcome) => {
                self.live.shift_remove(task);
                self.bar.iter().for_each(|bar| bar.inc(1));
                self.finished(*task, outcome);
            }
        }
        self.redraw();
    }

    fn notice(&mut self, task: Option<TaskIndex>, notice: &Notice) {
        let about = task.map(|task| format!("{}: ", self.plan.tasks[task].id)).unwrap_or_default();
        match (notice, task) {
            (Notice::Info(line), _) => self.say(&format!("{:>WORD$} {about}{line}", style("note").dim().for_stderr())),
            (Notice::Warning(line), _) => self.say(&diagnostic::warning(&format!("{about}{line}"))),
            (Notice::Status(status), Some(task)) => drop(self.live.insert(task, (status.clone(), String::new()))),
            (Notice::Transfer { done, total }, Some(task)) => {
                let total = total.map(|total| format!(" of {}", ByteSize(total))).unwrap_or_default();
                self.live.entry(task).or_default().1 = format!(" {}{total}", ByteSize(*done));
            }
            (Notice::Status(_) | Notice::Transfer { .. }, None) => {}
        }
    }

    fn finished(&self, task: TaskIndex, outcome: &Outcome) {
        let word = summary::styled(outcome);
        let took = format!(" in {}", summary::seconds(outcome.seconds));
        match (outcome.status, &outcome.error) {
            (Status::Cached | Status::Cancelled, _) => {}
            (Status::Built, _) => {
                let reason =
                    outcome.reason.as_ref().filter(|_| self.bar.is_some() || !self.plan.tasks[task].is_build());
                self.line(
                    word,
                    task,
                    &format!("{took}{}", reason.map(|reason| format!(": {reason}")).unwrap_or_default()),
                );
            }
            (Status::Failed | Status::LabError, Some(error)) => {
                self.line(word, task, &took);
                outcome
                    .log_tail
                    .iter()
                    .for_each(|line| self.say(&format!("{:>WORD$} {line}", style("|").dim().for_stderr())));
                let id = &self.plan.tasks[task].id;
                let logs =
                    (!outcome.log_tail.is_empty()).then(|| format!("see `boardrig logs {}`", text::shell_word(id)));
                self.say(&diagnostic::render(&Error { help: error.help.clone().or(logs), ..error.clone() }.during(id)));
            }
            (Status::Invalid, Some(error)) => {
                self.line(word, task, &format!(": {error}"));
                error.help.iter().for_each(|help| self.say(&format!("{:>WORD$} {help}", "help:")));
            }
            (_, Some(error)) => self.line(word, task, &format!(": {error}")),
            (_, None) => self.line(word, task, &took),
        }
        for why in &outcome.unmet {
            self.line(style("unmet").red(), task, &format!(": {why}"));
        }
        for error in &outcome.unjudged {
            self.say(&diagnostic::render(&error.clone().during(&self.plan.tasks[task].id)));
        }
    }

    fn line(&self, word: console::StyledObject<&str>, task: TaskIndex, rest: &str) {
        self.say(&format!("{:>WORD$} {}{rest}", word.bold().for_stderr(), self.plan.tasks[task].id));
    }

    fn say(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.println(line),
            None => diagnostic::say(line),
        }
    }

    fn redraw(&self) {
        let Some(bar) = &self.bar else { return };
        let (rows, columns) = console::Term::stderr().size();
        let shown = MAX_LIVE.min(usize::from(rows).saturating_sub(3));
        let line = |(task, (status, transfer)): (&TaskIndex, &(String, String))| {
            let status = style(format!("{}{transfer}", status.lines().next().unwrap_or_default())).dim().for_stderr();
            let line = format!("{:WORD$} {} {status}", "", self.plan.tasks[*task].id);
            format!("\n{}", console::truncate_str(&line, usize::from(columns).saturating_sub(1), "…"))
        };
        let more = (self.live.len() > shown).then(|| format!("\n{:WORD$} and {} more", "", self.live.len() - shown));
        bar.set_message(self.live.iter().take(shown).map(line).chain(more).collect::<String>());
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn start_bar(tasks: usize) -> Option<ProgressBar> {
    let bar = Some(ProgressBar::new(tasks as u64)).filter(|bar| !bar.is_hidden())?;
    let layout = ProgressStyle::with_template("{prefix:>11.cyan.bold} [{bar:24}] {pos}/{len} {elapsed}{msg}").ok()?;
    bar.set_style(layout.progress_chars("=> "));
    bar.set_prefix("running");
    bar.enable_steady_tick(Duration::from_millis(500));
    Some(bar)
}
