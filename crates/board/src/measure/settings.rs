//! A board type's `settings`: journalled, written and read back.
//!
//! They are applied once in a lease, and again before a cell if something has changed them.

use super::journal::Part;
use super::leased_board::LeasedBoard;
use super::sections::{Sections, ask, code, pattern};
use boardrig_core::text::shell_word;
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::{BoardType, Text};
use indexmap::IndexMap;
use std::collections::BTreeMap;
use std::time::Instant;

/// The text of each file, by its path.
pub type Values = BTreeMap<String, String>;

fn functions() -> String {
    code(include_str!("sh/settings.sh"))
}

/// A script that prints every setting, for `values`.
pub fn showing(board_type: &BoardType) -> String {
    let paths = board_type.settings.keys().enumerate();
    let calls: String = paths.map(|(at, path)| format!("show setting-{at} {}\n", pattern(path))).collect();
    if calls.is_empty() { calls } else { functions() + &calls }
}

/// A file that `showing` read.
struct Shown<'a> {
    path: &'a str,
    value: &'a str,
    /// What the recipe wants there.
    wanted: &'a Text,
}

fn shown<'a>(board_type: &'a BoardType, found: &'a Sections) -> impl Iterator<Item = Shown<'a>> {
    found.0.iter().filter_map(|(header, text)| {
        let (at, path) = header.strip_prefix("setting-")?.split_once(' ')?;
        Some(Shown { path, value: chosen(text), wanted: board_type.settings.get_index(at.parse().ok()?)?.1 })
    })
}

/// The values in the output of `showing`.
pub fn values(board_type: &BoardType, found: &Sections) -> Values {
    shown(board_type, found).map(|file| (file.path.to_owned(), file.value.trim().to_owned())).collect()
}

/// The values as facts of a result.
pub fn as_facts(values: &Values) -> impl Iterator<Item = (String, String)> {
    values.iter().map(|(path, value)| (format!("setting.{path}"), value.clone()))
}

/// A file may list its choices, as `always [madvise] never`.
fn chosen(text: &str) -> &str {
    text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(text, |(chosen, _)| chosen)
}

/// The first value that differs, as a sentence.
pub fn difference(old: &Values, new: &Values) -> Option<String> {
    old.iter().find_map(|(path, value)| {
        let now = new.get(path).filter(|now| *now != value)?;
        Some(format!("{path} changed from `{value}` to `{now}` while measuring"))
    })
}

fn call(function: &str, path: &str, value: &str) -> String {
    format!("{function} {} {}\n", shell_word(path), shell_word(value))
}

/// The settings of one lease.
#[derive(Default)]
pub struct Settings {
    /// As they read once they had been written.
    pub values: Values,
    /// When one was last found changed and written again, and the change as a sentence.
    drift: Option<(Instant, String)>,
}

impl Settings {
    /// The change that `reapply` has undone since then, if any.
    pub fn drift_since(&self, since: Instant) -> Option<String> {
        self.drift.as_ref().filter(|(at, _)| *at > since).map(|(_, drift)| drift.clone())
    }
}

/// Journals the present values, and writes those of the type.
pub fn apply(leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
    let board_type = &leased.device.board_type;
    if board_type.settings.is_empty() {
        return Ok(());
    }
    let paths: Vec<String> = board_type.settings.keys().map(|path| pattern(path)).collect();
    let before = ask(&leased.session, &format!("{}show_tunables {}\n", showing(board_type), paths.join(" ")), ctx)?;
    let files: Vec<Shown> = shown(board_type, &before).collect();
    if let Some(file) = files.iter().find(|file| before.all("unreadable").any(|(path, _)| path == file.path)) {
        return Err(Error::lab(format!("board {} has no readable {}", leased.session.name(), file.path))
            .help("correct the board type's `settings`; only what can be read can be restored")
            .at(&file.wanted.span));
    }
    // Twice over, because one file may refuse a value until another has changed, as a lowest and a highest clock do.
    let restore: String = files.iter().rev().map(|file| call("put", file.path, file.value)).collect();
    let tunables: String = before.all("tunable").map(|(path, text)| call("put", path, text)).collect();
    let verify: String = files.iter().map(|file| call("must_hold", file.path, file.value)).collect();
    leased.journal.write(Part::Settings, &format!("{}{restore}{restore}{tunables}{verify}", functions()), ctx)?;

    // Where two entries name one file, the later wins.
    let wanted = files.iter().map(|file| (file.path, file.wanted.trim())).collect();
    leased.settings.values = write(leased, &wanted, ctx)?;
    Ok(())
}

/// Writes the values again if something has changed them, such as the last cell's `setup`.
pub fn reapply(leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
    let board_type = &leased.device.board_type;
    let now = values(board_type, &ask(&leased.session, &showing(board_type), ctx)?);
    let Some(drift) = difference(&leased.settings.values, &now) else { return Ok(()) };
    leased.settings.drift = Some((Instant::now(), drift));
    let wanted = leased.settings.values.iter().map(|(path, value)| (path.as_str(), value.as_str())).collect();
    write(leased, &wanted, ctx).map(drop)
}

/// Writes values to files that are in the journal, and reads them back.
fn write(leased: &LeasedBoard, wanted: &IndexMap<&str, &str>, ctx: &TaskContext) -> Result<Values> {
    let board_type = &leased.device.board_type;
    let mut writes = String::new();
    for (path, value) in wanted {
        writes += &format!("section writing {}\n{}", shell_word(path), call("put", path, &format!("{value}\n")));
    }
    let after =
        ask(&leased.session, &format!("{}exec 2>&1\n{writes}{writes}{}", functions(), showing(board_type)), ctx)?;
    let now = values(board_type, &after);
    for (path, wanted) in wanted {
        let found = now.get(*path).map_or("", String::as_str);
        if !found.split_whitespace().eq(wanted.split_whitespace()) {
            let said = after.get(&format!("writing {path}")).and_then(|said| said.rsplit_once(": "));
            let cause = said.map(|(_, cause)| format!(" ({cause})")).unwrap_or_default();
            let board = leased.session.name();
            return Err(Error::lab(format!(
                "{path} on {board} reads `{found}` after `{wanted}` was written to it{cause}"
            ))
            .help("check that the board accepts the value; most settings need root or `sudo: true`"));
        }
    }
    Ok(now)
}
