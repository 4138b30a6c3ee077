//! What is too dear to read around every invocation: the kernel's log, the settings and the board's clock.

use super::leased_board::LeasedBoard;
use super::sections::{self, Sections};
use super::settings;
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Result, TaskContext};
use boardrig_results::Measurement;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a long trial looks, since the kernel's log is gone once the board is.
const EVERY: Duration = Duration::from_secs(30);
/// How many of the kernel's last lines are compared from one look to the next, and how many new ones are kept.
const KERNEL_LINES: usize = 300;
/// A trial that begins this soon after another's last look, with nothing run between, starts from that look.
const RECENT: Duration = Duration::from_secs(1);
/// In seconds.
const NOTEWORTHY_SKEW: u64 = 60;

#[derive(Clone)]
pub struct State {
    at: Instant,
    settings: BTreeMap<String, String>,
    /// Absent if this account may not read it.
    kernel_log: Option<Arc<[String]>>,
    /// The board's clock less this machine's, in seconds.
    skew: Option<i64>,
}

pub struct HealthCheck {
    began: Instant,
    last: State,
    /// The first setting that was seen to have changed, as a sentence.
    pub drift: Option<String>,
}

impl HealthCheck {
    pub fn begin(leased: &mut LeasedBoard, result: &mut Measurement, ctx: &TaskContext) -> Result<HealthCheck> {
        let is_current = |state: &State| {
            state.at.elapsed() < RECENT && leased.drift.as_ref().is_none_or(|(retuned, _)| *retuned < state.at)
        };
        let state = leased.looked.take().filter(is_current).map_or_else(|| read(leased, ctx), Ok)?;
        result
            .conditions
            .facts
            .extend(state.settings.iter().map(|(path, value)| (format!("setting.{path}"), value.clone())));
        if let Some(skew) = state.skew.filter(|skew| skew.unsigned_abs() > NOTEWORTHY_SKEW) {
            let (size, way) = (roughly(skew), if skew < 0 { "behind" } else { "ahead of" });
            result.conditions.facts.insert("clock_skew".to_owned(), format!("{skew} s"));
            result.add_notes([format!(
                "clock skew: the board's clock is {size} {way} this machine's, which alone is used"
            )]);
        }
        Ok(HealthCheck { began: state.at, last: state, drift: None })
    }

    pub fn is_due(&self) -> bool {
        self.last.at.elapsed() > EVERY
    }

    /// Takes note of what has changed since the last look.
    pub fn look(&mut self, leased: &mut LeasedBoard, result: &mut Measurement, ctx: &TaskContext) -> Result<()> {
        let now = read(leased, ctx)?;
        if let Some((old, new)) = self.last.kernel_log.as_ref().zip(now.kernel_log.as_ref()) {
            result
                .conditions
                .kernel_log
                .extend(added(old, new).iter().map(|line| ctx.log.mask(text::plain(line.as_bytes()).trim())));
            result.conditions.kernel_log.drain(..result.conditions.kernel_log.len().saturating_sub(KERNEL_LINES));
        }
        let jump = now.skew.zip(self.last.skew).map(|(now, before)| now.saturating_sub(before));
        if let Some(jump) = jump.filter(|jump| jump.unsigned_abs() > NOTEWORTHY_SKEW).map(roughly) {
            result.add_notes([format!(
                "clock skew: the board's clock jumped by {jump} while measuring; no figure here uses it"
            )]);
        }
        // A cell that joined meanwhile may have found the change first, and undone it.
        let undone = leased.drift.as_ref().filter(|(at, _)| *at > self.began).map(|(_, drift)| drift.clone());
        self.drift = self.drift.take().or(settings::difference(&self.last.settings, &now.settings)).or(undone);
        (leased.looked, self.last) = (Some(now.clone()), now);
        Ok(())
    }
}

fn read(leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<State> {
    leased.fresh = None;
    let board_type = &leased.device.board_type;
    let kernel_log =
        board_type.kernel_log.as_ref().map_or("dmesg".to_owned(), |command| format!("sh -c {}", shell_word(command)));
    let script = format!(
        "set +e\n{}{}section kernel\n{{ {kernel_log} 2>/dev/null || section denied; }} | tail -n {KERNEL_LINES}\n\
         section clock\ndate +%s\nsection end",
        sections::prelude(),
        settings::showing(board_type),
    );
    let found = Sections::of(leased.session.ask(&script, ctx)?.as_bytes());
    let lines = |log: &str| log.lines().map(str::to_owned).collect();
    let clock = found.get("clock").and_then(|clock| clock.parse::<i64>().ok());
    Ok(State {
        at: Instant::now(),
        settings: settings::values(board_type, &found),
        kernel_log: found.get("kernel").filter(|_| found.get("denied").is_none()).map(lines),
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
