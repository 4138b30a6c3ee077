//! Prints each check as it ends, or all of them as one JSON document.

use super::secrets::Secrets;
use crate::{Context, diagnostic};
use boardrig_board::measure::Device;
use boardrig_board::measure::check::{Check, Passed, Problem};
use boardrig_core::{Class, Error, Notice, TaskContext, text};
use console::{StyledObject, style};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// The longest status, `not checked`.
const STATUS_WIDTH: usize = 11;
/// A longer name has its details on the next line.
const NAME_WIDTH: usize = 26;
const INDENT: usize = STATUS_WIDTH + NAME_WIDTH + 3;
/// Details are not wrapped narrower than this.
const MIN_WIDTH: usize = 36;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Status {
    Ok,
    Warning,
    Failed,
    NotChecked,
}

/// A check, without secrets.
#[derive(Serialize)]
struct Row {
    name: String,
    ok: bool,
    status: Status,
    seen: String,
    help: Option<String>,
    blocked_by: Option<String>,
    /// The place in a recipe, as `FILE:LINE:COLUMN`.
    at: Option<String>,
    log: Vec<String>,
}

pub struct Output<'a> {
    rows: Vec<Row>,
    /// What is being done, on a terminal.
    status: ProgressBar,
    secrets: &'a Secrets,
    context: &'a Context,
}

impl<'a> Output<'a> {
    pub fn new(secrets: &'a Secrets, context: &'a Context) -> Output<'a> {
        let status = ProgressBar::new_spinner().with_prefix("checking");
        if let Ok(layout) = ProgressStyle::with_template("{prefix:>11.cyan.bold} {wide_msg}") {
            status.set_style(layout);
        }
        status.enable_steady_tick(Duration::from_millis(200));
        Output { rows: Vec::new(), status, secrets, context }
    }

    /// For the work on the board.
    pub fn ctx(&self) -> TaskContext {
        let status = self.status.clone();
        TaskContext::new(self.context.cancel(), self.secrets.log.sibling(), move |notice| match notice {
            Notice::Status(doing) => status.set_message(doing),
            Notice::Info(line) => status.suspend(|| diagnostic::say(&line)),
            Notice::Warning(line) => status.suspend(|| diagnostic::say(&diagnostic::warning(&line))),
            Notice::Transfer { .. } | Notice::FirstLatency(_) => {}
        })
    }

    /// The engine has a display of its own.
    pub fn end_status(&mut self) {
        std::mem::replace(&mut self.status, ProgressBar::hidden()).finish_and_clear();
    }

    pub fn add(&mut self, check: Check) {
        let row = Row::new(check).without(self.secrets);
        if !self.context.json {
            self.status.suspend(|| self.context.print(&row.text()));
        }
        self.rows.push(row);
    }

    /// Prints the conclusion, and returns the exit code.
    pub fn finish(self, device: &Device, facts: &BTreeMap<String, String>, has_inferred: bool) -> u8 {
        let exit = if self.rows.iter().all(|row| row.ok) { 0 } else { Class::Lab.exit_code() };
        let facts = BTreeMap::from_iter(facts.iter().map(|(name, value)| (name, self.secrets.remove(value))));
        let document = json!({
            "exit": exit,
            "boardrig": env!("CARGO_PKG_VERSION"),
            "host_arch": std::env::consts::ARCH,
            "board": device.name,
            "type": device.type_name,
            "facts": facts,
            "inference": has_inferred,
            "checks": self.rows,
        });
        self.context.output(|| document, || self.conclusion(&device.name, has_inferred));
        exit
    }

    fn conclusion(&self, board: &str, has_inferred: bool) -> String {
        let mut counts = Vec::new();
        for status in [Status::Failed, Status::NotChecked, Status::Warning, Status::Ok] {
            match self.rows.iter().filter(|row| row.status == status).count() {
                0 => {}
                count if status == Status::Warning => counts.push(text::count(count, status.word())),
                count => counts.push(format!("{count} {}", status.word())),
            }
        }
        let verdict = match self.rows.iter().all(|row| row.ok) {
            true if has_inferred => style("is ready").green(),
            true => style("has passed, with no inference tried").green(),
            false => style("is not ready").red(),
        };
        format!("\nBoard {board} {}: {}.", verdict.bold(), text::list(counts))
    }
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "failed",
            Status::NotChecked => "not checked",
        }
    }

    fn styled(self) -> StyledObject<&'static str> {
        let word = style(self.word());
        match self {
            Status::Ok => word.green(),
            Status::Warning => word.yellow().bold(),
            Status::Failed => word.red().bold(),
            Status::NotChecked => word.red(),
        }
    }
}

impl Row {
    fn new(Check { name, found, log_tail }: Check) -> Row {
        let mut row = Row {
            name,
            ok: found.is_ok(),
            status: Status::NotChecked,
            seen: String::new(),
            help: None,
            blocked_by: None,
            at: None,
            log: log_tail,
        };
        match found {
            Ok(Passed { seen, caveat }) => {
                row.status = if caveat.is_some() { Status::Warning } else { Status::Ok };
                row.seen = seen;
                row.help = caveat;
            }
            Err(Problem::Failed(error)) => {
                row.status = Status::Failed;
                row.describe(error);
            }
            Err(Problem::Untried(error)) => row.describe(error),
            Err(Problem::Blocked(by)) => {
                row.seen = format!("it needs `{by}`");
                row.help = Some(format!("put `{by}` right, and check again"));
                row.blocked_by = Some(by);
            }
        }
        row
    }

    fn describe(&mut self, error: Error) {
        self.log.retain(|line| !error.message.contains(line.trim()));
        self.seen = error.message;
        self.help = error.help.or_else(|| Some("look at the board's power, its connection and its console".to_owned()));
        self.at = error.span.map(|span| span.to_string());
    }

    fn without(mut self, secrets: &Secrets) -> Row {
        // Together, since a key takes several lines.
        self.log = secrets.remove(&self.log.join("\n")).lines().map(str::to_owned).collect();
        for field in [&mut self.seen].into_iter().chain(&mut self.help) {
            *field = secrets.remove(&text::plain(field.as_bytes()));
        }
        self
    }

    fn text(&self) -> String {
        let mut details = wrapped(&self.seen);
        details.extend(self.log.iter().map(|line| format!("{} {line}", style("|").dim())));
        details.extend(self.at.iter().map(|at| format!("{} {at}", style("-->").dim())));
        if let (Some(help), None) = (&self.help, &self.blocked_by) {
            let mut lines = wrapped(&format!("help: {help}"));
            lines[0].replace_range(.."help:".len(), &style("help:").bold().to_string());
            details.extend(lines);
        }
        let next_line = format!("\n{:INDENT$}", "");
        let gap = if console::measure_text_width(&self.name) > NAME_WIDTH { &next_line } else { "  " };
        format!("{:>STATUS_WIDTH$} {:NAME_WIDTH$}{gap}{}", self.status.styled(), self.name, details.join(&next_line))
    }
}

/// Lines that fit beside the names on a terminal. A file gets whole ones, which can be searched.
fn wrapped(text: &str) -> Vec<String> {
    let columns = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let width = columns.map_or(usize::MAX, |columns| columns.saturating_sub(INDENT + 1).max(MIN_WIDTH));
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if console::measure_text_width(line) + console::measure_text_width(word) < width => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
