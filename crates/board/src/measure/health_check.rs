//! What costs too much to read around every invocation: the kernel's log, the settings and the board's clock.
//!
//! They are read when a cell begins, now and then while it runs, and when it ends. Each state is compared with the last.

use super::leased_board::LeasedBoard;
use super::{sections, settings};
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Result, TaskContext};
use boardrig_results::Measurement;
use std::time::{Duration, Instant};

/// How often a long cell is checked, since the kernel's log is gone once the board is.
const INTERVAL: Duration = Duration::from_secs(30);
/// How many of the kernel's last lines are compared from one check to the next, and how many new ones are kept.
const MAX_LOG_LINES: usize = 300;
/// A cell that begins this soon after another's last check, with nothing run between, starts from that one.
const MAX_AGE: Duration = Duration::from_secs(1);
/// In seconds. More than this gets a note.
const MAX_SKEW: u64 = 60;

/// What one check read.
#[derive(Clone)]
pub struct State {
    at: Instant,
    settings: settings::Values,
    /// Absent if this account may not read it.
    kernel_log: Option<Vec<String>>,
    /// The board's clock less this machine's, in seconds.
    skew: Option<i64>,
}

/// The checks of one cell.
pub struct HealthCheck {
    began: Instant,
    last: State,
    /// The first setting that was seen to have changed, as a sentence.
    pub drift: Option<String>,
}

impl HealthCheck {
    /// Reads the first state, and adds the settings and any clock skew to `result`.
    pub fn begin(leased: &mut LeasedBoard, result: &mut Measurement, ctx: &TaskContext) -> Result<HealthCheck> {
        let state = match leased.idle.health.take() {
            Some(state) if state.at.elapsed() < MAX_AGE && leased.settings.drift_since(state.at).is_none() => state,
            _ => read(leased, ctx)?,
        };
        result.conditions.facts.extend(leased.settings.facts(&state.settings));
        if let Some(skew) = state.skew.filter(|skew| skew.unsigned_abs() > MAX_SKEW) {
            let offset = format!("{} {}", roughly(skew), if skew < 0 { "behind" } else { "ahead of" });
            result.conditions.facts.insert("clock_skew".to_owned(), format!("{skew} s"));
            let note = format!("clock skew: the board's clock is {offset} this machine's, which alone is used");
            result.add_notes([note]);
        }
        Ok(HealthCheck { began: state.at, last: state, drift: None })
    }

    /// Whether it is time for an `update`.
    pub fn is_due(&self) -> bool {
        self.last.at.elapsed() > INTERVAL
    }

    /// Takes note of what has changed since the last check.
    pub fn update(&mut self, leased: &mut LeasedBoard, result: &mut Measurement, ctx: &TaskContext) -> Result<()> {
        let now = read(leased, ctx)?;
        if let Some((old, new)) = self.last.kernel_log.as_ref().zip(now.kernel_log.as_ref()) {
            let log = &mut result.conditions.kernel_log;
            log.extend(added(old, new).iter().map(|line| ctx.log.mask(text::plain(line.as_bytes()).trim())));
            log.drain(..log.len().saturating_sub(MAX_LOG_LINES));
        }
        let jump = now.skew.zip(self.last.skew).map(|(now, before)| now.saturating_sub(before));
        if let Some(jump) = jump.filter(|jump| jump.unsigned_abs() > MAX_SKEW).map(roughly) {
            let note =
                format!("clock skew: the board's clock jumped by {jump} while measuring; no figure here uses it");
            result.add_notes([note]);
        }
        // A cell that joined meanwhile may have found the change first, and undone it.
        let undone = leased.settings.drift_since(self.began);
        self.drift = self.drift.take().or(settings::difference(&self.last.settings, &now.settings)).or(undone);
        leased.idle.health = Some(now.clone());
        self.last = now;
        Ok(())
    }
}

fn read(leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<State> {
    leased.idle.snapshot = None;
    let board_type = &leased.device.board_type;
    let dmesg = board_type.kernel_log.as_ref().map_or("dmesg".to_owned(), |run| format!("sh -c {}", shell_word(run)));
    let kernel = format!("section kernel\n{{ {dmesg} 2>/dev/null || section denied; }} | tail -n {MAX_LOG_LINES}\n");
    let script = settings::showing(board_type) + &kernel + "section clock\ndate +%s\n";
    let found = sections::ask(&leased.session, &script, ctx)?;
    let log = if found.get("denied").is_some() { None } else { found.get("kernel") };
    let clock = found.get("clock").and_then(|clock| clock.parse::<i64>().ok());
    Ok(State {
        at: Instant::now(),
        settings: settings::values(board_type, &found),
        kernel_log: log.map(|log| log.lines().map(str::to_owned).collect()),
        skew: clock.and_then(|clock| clock.checked_sub(jiff::Timestamp::now().as_second())),
    })
}

/// The lines at the end of a log that were not there before. Its start may have scrolled away.
fn added<'a>(old: &[String], new: &'a [String]) -> &'a [String] {
    let overlap = (0..=old.len().min(new.len())).rev().find(|length| old[old.len() - length..] == new[..*length]);
    &new[overlap.unwrap_or(0)..]
}

fn roughly(seconds: i64) -> String {
    let exact = text::duration(Duration::from_secs(seconds.unsigned_abs()));
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
