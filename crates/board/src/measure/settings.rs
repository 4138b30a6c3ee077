//! A board type's `settings`: journalled, written and read back.
//!
//! They are applied once in a lease, and again before a cell if something has changed them. `obstacles` says
//! beforehand, and without a lease, what would stand in the way.

use super::Device;
use super::journal::Part;
use super::leased_board::LeasedBoard;
use super::sections::{Sections, ask, code, pattern};
use crate::Session;
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::{BoardType, Text};
use indexmap::IndexMap;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

const NEEDS_ROOT: &str = "log in as root, or add `sudo: true` to the board's recipe";
/// The fact for an optional setting whose file the board lacks.
const NOT_APPLIED: &str = "not applied";

/// The text of each file, by its path.
pub type Values = BTreeMap<String, String>;

fn functions() -> String {
    code(include_str!("sh/settings.sh"))
}

/// A script that prints every setting, for `values`.
pub fn showing(board_type: &BoardType) -> String {
    let mut calls = String::new();
    for (entry, (path, setting)) in board_type.settings.iter().enumerate() {
        calls += &format!("{} || ", showing_unless_absent(entry, path));
        if let Some(fallback) = &setting.fallback {
            calls += &format!("{{ section fallback-{entry}; {}; }} || ", showing_unless_absent(entry, fallback));
        }
        if setting.optional {
            calls += ":\n";
        } else {
            calls += &format!("show setting-{entry} {}\n", pattern(path));
        }
    }
    if calls.is_empty() { calls } else { functions() + &calls }
}

/// A command that fails only if the path is known not to exist. Behind a folder that is closed to the account, it may.
fn showing_unless_absent(entry: usize, path: &str) -> String {
    let mut tests = Vec::new();
    for (at, _) in path.match_indices('/') {
        let folder = if at == 0 { "/" } else { &path[..at] };
        let child = path[at + 1..].split('/').next().unwrap_or_default();
        let need = if child.contains('*') { "list" } else { "enter" };
        tests.push(format!("any_closed {need} {}", pattern(folder)));
    }
    format!(
        "if {}; then show_closed setting-{entry} {}; else show_present setting-{entry} {}; fi",
        tests.join(" || "),
        shell_word(path),
        pattern(path)
    )
}

/// A file that `showing` read.
struct Shown<'a> {
    /// Which of the type's settings names it.
    entry: usize,
    path: &'a str,
    value: &'a str,
    /// What the recipe wants there.
    wanted: &'a Text,
    is_fallback: bool,
}

fn shown<'a>(board_type: &'a BoardType, found: &'a Sections) -> impl Iterator<Item = Shown<'a>> {
    found.0.iter().filter_map(|(header, text)| {
        let (entry, path) = header.strip_prefix("setting-")?.split_once(' ')?;
        let entry = entry.parse().ok()?;
        let (_, setting) = board_type.settings.get_index(entry)?;
        let is_fallback = found.get(&format!("fallback-{entry}")).is_some();
        Some(Shown { entry, path, value: chosen(text), wanted: &setting.value, is_fallback })
    })
}

/// The values in the output of `showing`.
pub fn values(board_type: &BoardType, found: &Sections) -> Values {
    shown(board_type, found).map(|file| (file.path.to_owned(), file.value.trim().to_owned())).collect()
}

/// The same, without the files that could not be read.
pub fn readable_values(board_type: &BoardType, found: &Sections) -> Values {
    let mut values = values(board_type, found);
    for (path, _) in found.all("unreadable") {
        values.remove(path);
    }
    values
}

/// Whether the script that printed `found` gave the file this mark.
fn is_marked(found: &Sections, mark: &str, file: &Shown) -> bool {
    found.all(mark).any(|(path, _)| path == file.path)
}

fn is_same(value: &str, other: &str) -> bool {
    value.split_whitespace().eq(other.split_whitespace())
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
    /// The files that stand for each setting that is optional or has a fallback, by its path in the recipe.
    varying: BTreeMap<String, Files>,
    /// When one was last found changed and written again, and the change as a sentence.
    drift: Option<(Instant, String)>,
}

/// Where a board has one setting.
struct Files {
    paths: Vec<String>,
    are_fallback: bool,
}

impl Settings {
    /// The values as facts of a result. A setting whose files vary from board to board also has a fact under its path
    /// in the recipe, so that there is one name by which all boards of the type can be compared. If a fallback was
    /// written in its place, that fact says so.
    pub fn facts(&self, values: &Values) -> BTreeMap<String, String> {
        let mut facts = values.clone();
        for (stated, files) in &self.varying {
            let held: BTreeSet<&String> = files.paths.iter().filter_map(|path| values.get(path)).collect();
            let fact = if held.is_empty() {
                NOT_APPLIED.to_owned()
            } else if files.are_fallback {
                format!("{} in {}", text::list(held), text::list(&files.paths))
            } else {
                text::list(held)
            };
            facts.insert(stated.clone(), fact);
        }
        facts.into_iter().map(|(path, value)| (format!("setting.{path}"), value)).collect()
    }

    /// The change that `reapply` has undone since then, if any.
    pub fn drift_since(&self, since: Instant) -> Option<String> {
        self.drift.as_ref().filter(|(at, _)| *at > since).map(|(_, drift)| drift.clone())
    }
}

/// What stands between a board and its type's settings.
#[derive(Default)]
pub struct Obstacles {
    /// The files that this account may not write, even if they hold the wanted value for now.
    pub read_only: Vec<String>,
    /// Why a run would refuse the board.
    pub errors: Vec<Error>,
}

/// Needs no lease, and changes nothing.
pub fn obstacles(session: &Session, device: &Device, ctx: &TaskContext) -> Result<Obstacles> {
    let found = ask(session, &showing(&device.board_type), ctx)?;
    let all = Vec::from_iter(shown(&device.board_type, &found));
    let files: IndexMap<&str, &Shown> = all.iter().map(|file| (file.path, file)).collect();
    let mut obstacles = Obstacles::default();
    obstacles.errors.extend(conflict(session, &device.board_type, &all));
    let mut unchangeable = Vec::new();
    for file in files.values() {
        if is_marked(&found, "unreadable", file) {
            obstacles.errors.push(unreadable(session, &found, file));
            if is_marked(&found, "denied-setting", file) {
                obstacles.read_only.push(file.path.to_owned());
            }
        } else if is_marked(&found, "read-only", file) {
            obstacles.read_only.push(file.path.to_owned());
            if !is_same(file.value, file.wanted) {
                unchangeable.push(file);
            }
        }
    }
    if let [file, others @ ..] = &unchangeable[..] {
        let mut message = format!("the account on board {} may not write {}", session.name(), file.path);
        if !others.is_empty() {
            message += &format!(", nor {}", text::count(others.len(), "more setting"));
        }
        obstacles.errors.push(Error::lab(message).help(NEEDS_ROOT));
    }
    Ok(obstacles)
}

/// The first file on which a fallback meets another setting's value. Of two paths that a recipe states, the later wins.
fn conflict(session: &Session, board_type: &BoardType, files: &[Shown]) -> Option<Error> {
    files.iter().enumerate().find_map(|(at, file)| {
        let mut rivals =
            files[..at].iter().filter(|other| other.path == file.path && !is_same(other.wanted, file.wanted));
        let earlier = rivals.find(|other| other.is_fallback || file.is_fallback)?;
        let (first, _) = board_type.settings.get_index(earlier.entry)?;
        let (second, _) = board_type.settings.get_index(file.entry)?;
        let message = format!(
            "two settings give {} on board {} different values: `{}` from {first}, and `{}` from {second}",
            file.path,
            session.name(),
            earlier.wanted.trim(),
            file.wanted.trim()
        );
        Some(
            Error::lab(message)
                .help("change a path or `fallback`, so that each file gets one value")
                .at(&file.wanted.span),
        )
    })
}

fn unreadable(session: &Session, found: &Sections, file: &Shown) -> Error {
    if is_marked(found, "denied-setting", file) {
        let message =
            format!("the account on board {} may not read {}, or a folder on the way", session.name(), file.path);
        return Error::lab(message).help(NEEDS_ROOT).at(&file.wanted.span);
    }
    Error::lab(format!("board {} has no readable {}", session.name(), file.path))
        .help("only what can be read can be restored; correct the board type's `settings`, or make this one `optional`")
        .at(&file.wanted.span)
}

/// Journals the present values, and writes those of the type.
pub fn apply(leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
    let board_type = &leased.device.board_type;
    if board_type.settings.is_empty() {
        return Ok(());
    }
    let fallbacks = board_type.settings.values().filter_map(|setting| Some(&setting.fallback.as_ref()?.value));
    let paths: Vec<String> = board_type.settings.keys().chain(fallbacks).map(|path| pattern(path)).collect();
    let before = ask(&leased.session, &format!("{}show_tunables {}\n", showing(board_type), paths.join(" ")), ctx)?;
    let files: Vec<Shown> = shown(board_type, &before).collect();
    if let Some(file) = files.iter().find(|file| is_marked(&before, "unreadable", file)) {
        return Err(unreadable(&leased.session, &before, file));
    }
    if let Some(error) = conflict(&leased.session, board_type, &files) {
        return Err(error);
    }
    for (entry, (stated, setting)) in board_type.settings.iter().enumerate() {
        if setting.optional || setting.fallback.is_some() {
            let paths = files.iter().filter(|file| file.entry == entry).map(|file| file.path.to_owned());
            let are_fallback = before.get(&format!("fallback-{entry}")).is_some();
            leased.settings.varying.insert(stated.clone(), Files { paths: paths.collect(), are_fallback });
        }
    }
    // Twice over, because one file may refuse a value until another has changed, as a lowest and a highest clock do.
    let restore: String = files.iter().rev().map(|file| call("put", file.path, file.value)).collect();
    let tunables: String = before.all("tunable").map(|(path, text)| call("put", path, text)).collect();
    let verify: String = files.iter().map(|file| call("must_hold", file.path, file.value)).collect();
    leased.journal.write(Part::Settings, &format!("{}{restore}{restore}{tunables}{verify}", functions()), ctx)?;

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
        if !is_same(found, wanted) {
            let said = after.get(&format!("writing {path}")).and_then(|said| said.rsplit_once(": "));
            let cause = said.map(|(_, cause)| format!(" ({cause})")).unwrap_or_default();
            let board = leased.session.name();
            let error =
                Error::lab(format!("{path} on {board} reads `{found}` after `{wanted}` was written to it{cause}"))
                    .help("check that the board accepts the value; most settings need root or `sudo: true`");
            let stated = shown(board_type, &after).filter(|file| file.path == *path).last();
            return Err(Error { span: stated.map(|file| file.wanted.span.clone()), ..error });
        }
    }
    Ok(now)
}
