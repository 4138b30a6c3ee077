//! A board type's `settings`: journalled, written and read back.

use super::journal::{self, Part};
use super::sections::{self, Sections, code, pattern};
use crate::Session;
use boardrig_core::text::shell_word;
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::{BoardType, Text};
use indexmap::IndexMap;
use std::collections::BTreeMap;

/// By path.
pub type Values = BTreeMap<String, String>;

fn functions() -> String {
    code(include_str!("sh/settings.sh"))
}

/// A script that prints every setting, for `values`.
pub fn showing(board_type: &BoardType) -> String {
    let calls: String = board_type
        .settings
        .keys()
        .enumerate()
        .map(|(at, path)| format!("show setting-{at} {}\n", pattern(path)))
        .collect();
    if calls.is_empty() { calls } else { functions() + &calls }
}

/// Each file that `showing` read, with its text and the value that the recipe wants there.
fn shown<'a>(board_type: &'a BoardType, found: &'a Sections) -> Vec<(&'a str, &'a str, &'a Text)> {
    let of_file = |(header, text): &'a (String, String)| {
        let (at, path) = header.strip_prefix("setting-")?.split_once(' ')?;
        Some((path, text.as_str(), board_type.settings.get_index(at.parse().ok()?)?.1))
    };
    found.0.iter().filter_map(of_file).collect()
}

pub fn values(board_type: &BoardType, found: &Sections) -> Values {
    shown(board_type, found)
        .into_iter()
        .map(|(path, text, _)| (path.to_owned(), chosen(text).trim().to_owned()))
        .collect()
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

fn ask(session: &Session, script: &str, ctx: &TaskContext) -> Result<Sections> {
    if script.is_empty() {
        return Ok(Sections::default());
    }
    let script = format!("set +e\n{}{script}section end", sections::prelude());
    Ok(Sections::of(session.ask(&script, ctx)?.as_bytes()))
}

fn call(function: &str, path: &str, value: &str) -> String {
    format!("{function} {} {}\n", shell_word(path), shell_word(value))
}

pub fn current(session: &Session, board_type: &BoardType, ctx: &TaskContext) -> Result<Values> {
    Ok(values(board_type, &ask(session, &showing(board_type), ctx)?))
}

/// Returns the values as they then read.
pub fn apply(session: &Session, board_type: &BoardType, ctx: &TaskContext) -> Result<Values> {
    if board_type.settings.is_empty() {
        return Ok(Values::new());
    }
    let paths: Vec<String> = board_type.settings.keys().map(|path| pattern(path)).collect();
    let before = ask(session, &format!("{}show_tunables {}\n", showing(board_type), paths.join(" ")), ctx)?;
    let files = shown(board_type, &before);
    if let Some((path, _, wanted)) =
        files.iter().find(|(path, ..)| before.all("unreadable").any(|(other, _)| other == *path))
    {
        return Err(Error::lab(format!("board {} has no readable {path}", session.name()))
            .help("correct the board type's `settings`; only what can be read can be restored")
            .at(&wanted.span));
    }
    // Twice over, because one file may refuse a value until another has changed, as a lowest and a highest clock do.
    let restore: String = files.iter().rev().map(|(path, text, _)| call("put", path, chosen(text))).collect();
    let tunables: String = before.all("tunable").map(|(path, text)| call("put", path, text)).collect();
    let verify: String = files.iter().map(|(path, text, _)| call("must_hold", path, chosen(text))).collect();
    journal::write(session, Part::Settings, &format!("{}{restore}{restore}{tunables}{verify}", functions()), ctx)?;

    // Where two entries name one file, the later wins.
    write(session, &files.iter().map(|(path, _, wanted)| (*path, wanted.trim())).collect(), board_type, ctx)
}

/// Writes values to files that are in the journal, and reads them back.
pub fn write(
    session: &Session,
    wanted: &IndexMap<&str, &str>,
    board_type: &BoardType,
    ctx: &TaskContext,
) -> Result<Values> {
    let write = |(path, value): (&&str, &&str)| {
        format!("section writing {}\n{}", shell_word(path), call("put", path, &format!("{value}\n")))
    };
    let writes: String = wanted.iter().map(write).collect();
    let after = ask(session, &format!("{}exec 2>&1\n{writes}{writes}{}", functions(), showing(board_type)), ctx)?;
    let now = values(board_type, &after);
    for (path, wanted) in wanted {
        let found = now.get(*path).map_or("", String::as_str);
        if !found.split_whitespace().eq(wanted.split_whitespace()) {
            let said = after.get(&format!("writing {path}")).and_then(|said| said.rsplit_once(": "));
            let cause = said.map(|(_, cause)| format!(" ({cause})")).unwrap_or_default();
            let message =
                format!("{path} on {} reads `{found}` after `{wanted}` was written to it{cause}", session.name());
            return Err(Error::lab(message)
                .help("check that the board accepts the value; most settings need root or `sudo: true`"));
        }
    }
    Ok(now)
}
