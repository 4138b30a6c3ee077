//! The one printer of a run's events: a live display on a terminal, and plain lines elsewhere.
//!
//! Cache hits get no line, so what is printed is what happened.

use super::{diagnostic, summary};
use boardrig_core::{Notice, text};
use boardrig_engine::plan::Task;
use boardrig_engine::{Event, Outcome, TaskRef};
use boardrig_recipe::Reference;
use boardrig_results::Status;
use bytesize::ByteSize;
use console::style;
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

/// The most tasks that the live display lists.
const MAX_LIVE: usize = 10;
/// The longest status word, `unsupported`.
pub const WORD: usize = 11;
/// How much of what a task is doing the live display keeps, by shortening its id.
const MIN_STATUS: usize = 28;

pub struct Progress {
    /// Cells take turns, so their results all come at the end. Someone who waits for them wants an earlier sign.
    shows_first_latencies: bool,
    /// Only on a terminal.
    bar: Option<ProgressBar>,
    /// What each running task is doing, and how far its transfer is, by the task's id.
    live: IndexMap<String, (String, String)>,
}

impl Progress {
    pub fn new(shows_first_latencies: bool) -> Progress {
        Progress { shows_first_latencies, bar: None, live: IndexMap::new() }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Planned(tasks) => match &self.bar {
                Some(bar) => bar.inc_length(*tasks as u64),
                None => self.bar = start_bar(*tasks),
            },
            Event::Started(task, reason) if self.bar.is_some() => {
                self.live.entry(task.id.clone()).or_default().0.clone_from(reason)
            }
            Event::Started(task, reason) => self.line(style("building").cyan(), task, &format!(": {reason}")),
            Event::Notice(task, notice) => self.notice(task.as_ref(), notice),
            Event::Attempted(..) => {}
            Event::Turn(task) => self.count(task),
            Event::Finished(task, outcome) => {
                self.count(task);
                self.finished(task, outcome);
            }
        }
        self.redraw();
    }

    /// Keeps the live display up to date, and prints only what tells why a task is waiting.
    pub fn show_briefly(&mut self, event: &Event) {
        match event {
            Event::Finished(task, _) => self.count(task),
            Event::Started(..) if self.bar.is_none() => {}
            Event::Notice(_, Notice::Warning(_)) => {}
            _ => self.show(event),
        }
    }

    /// Takes a task that has finished off the live display, without a line for it.
    pub fn count(&mut self, task: &Task) {
        self.live.shift_remove(&task.id);
        if let Some(bar) = &self.bar {
            bar.inc(1);
        }
        self.redraw();
    }

    fn notice(&mut self, task: Option<&TaskRef>, notice: &Notice) {
        let about = task.map(|task| format!("{}: ", name(task))).unwrap_or_default();
        match (notice, task) {
            (Notice::Info(line), _) => {
                let line = line.strip_prefix(&about).unwrap_or(line);
                self.say(&format!("{:>WORD$} {about}{line}", style("note").dim().for_stderr()));
            }
            (Notice::Warning(line), _) => self.say(&diagnostic::warning(&format!("{about}{line}"))),
            (Notice::Status(status), Some(task)) => {
                self.live.insert(task.id.clone(), (status.clone(), String::new()));
            }
            (Notice::Transfer { done, total }, Some(task)) => {
                let total = total.map(|total| format!(" of {}", ByteSize(total))).unwrap_or_default();
                self.live.entry(task.id.clone()).or_default().1 = format!(" {}{total}", ByteSize(*done));
            }
            (Notice::FirstLatency(ms), Some(task)) if self.shows_first_latencies => {
                self.line(style("timing").cyan(), task, &format!(": about {} ms so far", text::number(*ms)));
            }
            (Notice::Status(_) | Notice::Transfer { .. } | Notice::FirstLatency(_), _) => {}
        }
    }

    fn finished(&self, task: &TaskRef, outcome: &Outcome) {
        let word = summary::styled(outcome);
        let took = format!(" in {}", summary::seconds(outcome.seconds));
        match (outcome.status, &outcome.error) {
            (Status::Cached | Status::Cancelled, _) => {}
            (Status::Built, _) => match &outcome.reason {
                // Without a live display, a build has said why when it started.
                Some(reason) if self.bar.is_some() || !task.is_build() => {
                    self.line(word, task, &format!("{took}: {reason}"))
                }
                _ => self.line(word, task, &took),
            },
            (Status::Failed | Status::LabError, Some(error)) => {
                self.line(word, task, &took);
                for line in &outcome.log_tail {
                    self.say(&format!("{:>WORD$} {line}", style("|").dim().for_stderr()));
                }
                let mut error = error.clone().during(name(task));
                if error.help.is_none() && !outcome.log_tail.is_empty() {
                    error.help = Some(task.log_help());
                }
                self.say(&diagnostic::render(&error));
            }
            (Status::Invalid, Some(error)) => {
                self.line(word, task, &format!(": {error}"));
                if let Some(help) = &error.help {
                    self.say(&format!("{:>WORD$} {help}", "help:"));
                }
            }
            (_, Some(error)) => self.line(word, task, &format!(": {error}")),
            (_, None) => self.line(word, task, &format!("{took}{}", headline(outcome).unwrap_or_default())),
        }
        for why in &outcome.unmet {
            self.line(style("unmet").red(), task, &format!(": {why}"));
        }
        for error in &outcome.unjudged {
            self.say(&diagnostic::render(&error.clone().during(&task.id)));
        }
    }

    fn line(&self, word: console::StyledObject<&str>, task: &TaskRef, rest: &str) {
        self.say(&format!("{:>WORD$} {}{rest}", word.bold().for_stderr(), name(task)));
    }

    /// Prints a line above the live display.
    pub fn say(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.println(line),
            None => diagnostic::say(line),
        }
    }

    fn redraw(&self) {
        let Some(bar) = &self.bar else { return };
        let (rows, columns) = console::Term::stderr().size();
        let shown = MAX_LIVE.min(usize::from(rows).saturating_sub(3));
        let mut message = String::new();
        for (id, (status, transfer)) in self.live.iter().take(shown) {
            let status = format!("{}{transfer}", status.lines().next().unwrap_or_default());
            let room = usize::from(columns).saturating_sub(WORD + 3 + status.len().min(MIN_STATUS));
            let line = format!("{:WORD$} {} {}", "", shortened(id, room), style(status).dim().for_stderr());
            message += &format!("\n{}", console::truncate_str(&line, usize::from(columns).saturating_sub(1), "…"));
        }
        if self.live.len() > shown {
            message += &format!("\n{:WORD$} and {} more", "", self.live.len() - shown);
        }
        bar.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

/// A task's id, with its state where a run has several.
fn name(task: &TaskRef) -> String {
    match &task.locked.title {
        Some(state) => format!("{} at {state}", task.id),
        None => task.id.clone(),
    }
}

/// A task's id, or if that is wider than this, only the values of its axes.
fn shortened(id: &str, width: usize) -> String {
    match Reference::parse(id) {
        Ok(task) if console::measure_text_width(id) > width && !task.axes.is_empty() => {
            let values = Vec::from_iter(task.axes.into_values()).join(",");
            console::truncate_str(&format!("{}[{values}]", task.name), width, "…").into_owned()
        }
        _ => id.to_owned(),
    }
}

/// A cell's main figure, so that a long run shows each as it comes.
fn headline(outcome: &Outcome) -> Option<String> {
    let cell = outcome.measurement.as_deref()?;
    let metric = &cell.metrics[summary::main_metric(cell)?];
    Some(format!(": {}", metric.notation().amount(metric.value)))
}

fn start_bar(tasks: usize) -> Option<ProgressBar> {
    let bar = Some(ProgressBar::new(tasks as u64)).filter(|bar| !bar.is_hidden())?;
    let layout = ProgressStyle::with_template("{prefix:>11.cyan.bold} [{bar:24}] {pos}/{len} {elapsed}{msg}").ok()?;
    bar.set_style(layout.progress_chars("=> "));
    bar.set_prefix("running");
    bar.enable_steady_tick(Duration::from_millis(500));
    Some(bar)
}
