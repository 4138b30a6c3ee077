//! Who holds a board's lease.
//!
//! The holder writes one line on the board, `USER@HOST (run RUN, pid PID, since TIME)`. Other machines and other versions
//! of boardrig read that line, so it is a stored format. It is written and parsed here, and nowhere else.

use boardrig_core::{Error, TaskContext, text};
use std::fmt;

/// Who has a board that we asked for. Each case holds the words that name the holder to a person.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// Another session under our own run's id, such as the one from before the board was lost.
    ThisRun(String),
    /// Another run, a person, or a labgrid user.
    Other(String),
}

impl Holder {
    /// Reads the line that a holder wrote, as the run `our_run` sees it.
    pub(super) fn parse(record: &str, our_run: &str) -> Holder {
        let run = record.rsplit_once(" (run ").and_then(|(_, details)| details.split_once(", pid "));
        match run {
            Some((run, _)) if run == our_run => Holder::ThisRun(describe(record)),
            _ => Holder::Other(describe(record)),
        }
    }

    /// The error for a run that has waited for as long as `--wait` allows.
    pub fn wait_timed_out(&self, board: &str) -> Error {
        Error::lab(format!("board {board} is held by {self}"))
            .help(format!("allow a longer `--wait`, or end that lease with `boardrig boards release {board}`"))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Holder::ThisRun(name) | Holder::Other(name)) = self;
        f.write_str(name)
    }
}

/// Tells the user whom a run is waiting for, once for each holder.
#[derive(Default)]
pub struct WaitNotice(Option<Holder>);

impl WaitNotice {
    /// Says so, unless this holder was the last to be named.
    pub fn show(&mut self, board: &str, holder: &Holder, ctx: &TaskContext) {
        if self.0.replace(holder.clone()).as_ref() != Some(holder) {
            ctx.info(format!("waiting for board {board}, which is held by {holder}"));
        }
    }
}

/// The line that this process writes when it takes a lease for `run`.
pub(super) fn record(run: &str) -> String {
    let since = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC");
    format!("{}@{} (run {run}, pid {}, since {since})", user_name(), host_name(), std::process::id()).replace('\n', " ")
}

/// A holder's line, fit to print. It is blank while a claim is being made, or if the board's disk is full.
pub(super) fn describe(record: &str) -> String {
    let record = text::plain(record.as_bytes());
    if record.trim().is_empty() { "another run".to_owned() } else { record }
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// This account's name, if the environment has it.
pub fn login_name() -> Option<String> {
    ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok())
}

/// The same, or else this account's number.
pub fn user_name() -> String {
    login_name().unwrap_or_else(|| format!("uid{}", rustix::process::getuid().as_raw()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As every earlier version of boardrig writes it.
    const STORED: &str = "ci@runner-3 (run 20260131-020000-7f3a, pid 4121, since 2026-01-31 02:00:01 UTC)";

    #[test]
    fn a_stored_lease_is_ours_only_under_the_same_run_id() {
        assert_eq!(Holder::parse(STORED, "20260131-020000-7f3a"), Holder::ThisRun(STORED.to_owned()));
        for other in ["20260131-020000-0000", "20260131", ""] {
            assert_eq!(Holder::parse(STORED, other), Holder::Other(STORED.to_owned()));
        }
    }

    #[test]
    fn the_line_that_we_write_is_read_back_and_keeps_the_stored_format() {
        let written = record("boards shell");
        assert_eq!(Holder::parse(&written, "boards shell"), Holder::ThisRun(written.clone()));
        let format = regex::Regex::new(r"^.*@.* \(run [^,]+, pid \d+, since [-\d]{10} [:\d]{8} UTC\)$").unwrap();
        assert!(format.is_match(STORED) && format.is_match(&written), "{written}");
    }

    #[test]
    fn a_blank_or_foreign_line_is_somebody_elses() {
        assert_eq!(Holder::parse("", "r1"), Holder::Other("another run".to_owned()));
        assert_eq!(Holder::parse("run r1", "r1"), Holder::Other("run r1".to_owned()));
    }
}
