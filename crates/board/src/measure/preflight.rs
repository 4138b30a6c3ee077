//! What a board is, and whether it is fit for the work, found out before anything is sent to it.
//!
//! `inspect` and `probe` ask the board. The `check_` functions hold it against its type and against a cell's needs.

use super::sections::{self, code};
use super::sensors::Sensor;
use super::{Device, Need, discovery};
use crate::{Command, Kept, Session, Streams};
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_recipe::{Jobs, Shell, Text, VersionRange, arch_family, guard};
use std::collections::BTreeMap;
use std::time::Duration;

/// What a board says of itself, by name.
pub type Facts = BTreeMap<String, String>;
/// Each probe's output, or why it has none.
pub type Answers = BTreeMap<String, Result<String, String>>;

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// What `inspect` found.
pub struct Inspection {
    /// `arch`, `kernel`, `libc`, `cpu`, `cpus`, `model` and `os`, as far as the board tells.
    pub facts: Facts,
    pub sensors: Vec<Sensor>,
}

/// Needs no lease, and changes nothing.
pub fn inspect(session: &Session, device: &Device, ctx: &TaskContext) -> Result<Inspection> {
    let sys = shell_word(device.board_type.sysfs.as_ref().map_or("/sys", |path| path));
    let found = sections::ask(session, &format!("sys={sys}\n{}", code(include_str!("sh/inspect.sh"))), ctx)?;
    let (kernel, arch) = found.get("uname").and_then(|uname| uname.rsplit_once(' ')).unzip();
    let cpuinfo = found.get("cpuinfo").unwrap_or_default().lines().filter_map(|line| line.split_once(':'));
    let (cpus, names): (Vec<_>, Vec<_>) = cpuinfo.partition(|(key, _)| key.trim() == "processor");
    let count = if cpus.is_empty() { String::new() } else { cpus.len().to_string() };
    let facts = [
        ("arch", arch),
        ("kernel", kernel),
        ("libc", found.get("libc")),
        ("cpu", names.first().map(|(_, name)| *name)),
        ("cpus", Some(count.as_str())),
        ("model", found.get("model")),
        ("os", found.get("os").and_then(|line| line.split_once('=')).map(|(_, name)| name.trim_matches(['"', '\'']))),
    ];
    let mut facts = Facts::from(facts.map(|(name, value)| (name.to_owned(), one_line(value.unwrap_or_default()))));
    facts.retain(|_, value| !value.is_empty());
    Ok(Inspection { facts, sensors: discovery::sensors(device, &found) })
}

pub fn one_line(output: &str) -> String {
    text::plain(output.as_bytes()).split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect()
}

/// Holds the board against its type's `arch` and `libc`.
pub fn check_platform(device: &Device, facts: &Facts) -> Result<()> {
    if let Some(wanted) = &device.board_type.arch
        && facts.get("arch").is_none_or(|found| arch_family(found) != arch_family(&wanted.to_lowercase()))
    {
        return Err(mismatch(device, facts, "arch", wanted));
    }
    let Some(wanted) = &device.board_type.libc else { return Ok(()) };
    let (name, versions) = VersionRange::after_name(wanted)?;
    match facts.get("libc") {
        Some(found) if found.starts_with(&name) && versions.is_none_or(|range| range.admits(found) == Some(true)) => {
            Ok(())
        }
        _ => Err(mismatch(device, facts, "libc", wanted)),
    }
}

fn mismatch(device: &Device, facts: &Facts, fact: &str, wanted: &Text) -> Error {
    let found = facts.get(fact).map_or("unknown", String::as_str);
    let type_name = device.type_name.as_deref().unwrap_or_default();
    Error::lab(format!("board {} has {fact} {found}, but its type {type_name} has {}", device.name, wanted.value))
        .help("check the board's address, its `type` and the image on it")
        .at(&wanted.span)
}

/// Looks for the device nodes of the board's type, and for the shell that a script asks for.
pub fn check_present(session: &Session, device: &Device, shell: Shell, ctx: &TaskContext) -> Result<()> {
    let paths = &device.board_type.devices;
    let mut script = String::new();
    for (at, path) in paths.iter().enumerate() {
        script += &format!("set -- {}; [ -e \"$1\" ] || echo {at}\n", sections::pattern(path));
    }
    let program = shell.command()[0];
    if program != "sh" {
        script += &format!("type {program} >/dev/null 2>&1 || echo shell\n");
    }
    if script.is_empty() {
        return Ok(());
    }
    let answer = session.ask(&script, ctx)?;
    let Some(missing) = answer.lines().next() else { return Ok(()) };
    Err(match missing.parse().ok().and_then(|at: usize| paths.get(at)) {
        Some(path) => Error::lab(format!("board {} has no {}", device.name, path.value))
            .help("check that its driver is loaded")
            .at(&path.span),
        None => Error::lab(format!("board {} has no {program}", device.name)).help("write the script for `sh`"),
    })
}

/// Runs the type's probes.
pub fn probe(session: &Session, device: &Device, ctx: &TaskContext) -> Result<Answers> {
    let mut answers = BTreeMap::new();
    for (name, script) in &device.board_type.probes {
        let mut output = Kept::default();
        let streams = Streams { stdin: None, stdout: &mut output, stderr: None };
        // Otherwise `tool | head` would make an answer of the tool's error, and a version of any number in that.
        let guarded = guard(script, Shell::default(), Jobs::MayStay);
        let ended = guarded.and_then(|script| session.exec(&Command::new(script, PROBE_TIMEOUT), streams, ctx));
        let said = one_line(&ctx.log.mask(&String::from_utf8_lossy(&output.bytes)));
        let answer = match ended {
            Ok(0) if said.is_empty() => Err("printed nothing".to_owned()),
            Ok(0) => Ok(said),
            Ok(status) => Err(format!("{}: {said}", crate::describe(status)).trim_end_matches(": ").to_owned()),
            Err(error) if error.class == Class::Failed => Err(error.message),
            Err(error) => return Err(error),
        };
        answers.insert(name.clone(), answer);
    }
    Ok(answers)
}

/// Holds the answers of the probes against the versions that a cell needs.
pub fn check_needs(device: &Device, needs: &[Need], answers: &Answers) -> Result<()> {
    for Need { probe, version, by } in needs {
        let range = VersionRange::parse(version)?;
        let help = match answers.get(probe) {
            Some(Err(_)) => "install what the probe runs, or correct it in the type's `probes`",
            _ => "update the board, or pin a toolchain that matches it",
        };
        let has = match answers.get(probe) {
            Some(Ok(found)) if range.admits(found) == Some(true) => continue,
            Some(Ok(found)) => format!("has {probe} {found}"),
            Some(Err(cause)) => format!("does not tell its {probe} (the probe {cause})"),
            None => format!("has no probe `{probe}` in its type"),
        };
        let others = answers.iter().filter(|(name, _)| *name != probe);
        let others = text::list(others.filter_map(|(name, answer)| Some(format!("{name} {}", answer.as_ref().ok()?))));
        let also = if others.is_empty() { others } else { format!(" (it also has {others})") };
        let message = format!("board {} {has}, but {by} needs {probe} {}{also}", device.name, version.value);
        return Err(Error::lab(message).help(help).at(&version.span));
    }
    Ok(())
}
