//! What a board is, and whether it is fit for the work, found out before anything is sent to it.

use super::sections::{self, Sections, code};
use super::sensors::Sensor;
use super::{Device, Need, discovery};
use crate::{Command, Kept, Session, Streams};
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_recipe::VersionRange;
use std::collections::BTreeMap;
use std::time::Duration;

pub type Facts = BTreeMap<String, String>;

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// Names that mean one architecture.
const ARCHES: [&[&str]; 3] = [&["aarch64", "arm64"], &["x86_64", "amd64"], &["armv7l", "armv7", "armhf", "armv8l"]];

pub struct Inspection {
    /// `arch`, `kernel`, `libc`, `cpu`, `cpus`, `model` and `os`, as far as the board tells.
    pub facts: Facts,
    pub sensors: Vec<Sensor>,
}

/// Needs no lease, and changes nothing.
pub fn inspect(session: &Session, device: &Device, ctx: &TaskContext) -> Result<Inspection> {
    let sys = shell_word(device.board_type.sysfs.as_ref().map_or("/sys", |path| path));
    let script =
        format!("set +e\n{}sys={sys}\n{}section end", sections::prelude(), code(include_str!("sh/inspect.sh")));
    let found = Sections::of(session.ask(&script, ctx)?.as_bytes());
    let (kernel, arch) = found.get("uname").and_then(|uname| uname.rsplit_once(' ')).unzip();
    let cpuinfo = found.get("cpuinfo").unwrap_or_default().lines().filter_map(|line| line.split_once(':'));
    let (cpus, names): (Vec<_>, Vec<_>) = cpuinfo.partition(|(key, _)| key.trim() == "processor");
    let count = cpus.len().to_string();
    let facts = [
        ("arch", arch),
        ("kernel", kernel),
        ("libc", found.get("libc")),
        ("cpu", names.first().map(|(_, name)| *name)),
        ("cpus", Some(count.as_str()).filter(|_| !cpus.is_empty())),
        ("model", found.get("model")),
        ("os", found.get("os").and_then(|line| line.split_once('=')).map(|(_, name)| name.trim_matches(['"', '\'']))),
    ];
    let known = |(name, value): (&str, Option<&str>)| {
        Some((name.to_owned(), one_line(value?))).filter(|(_, value)| !value.is_empty())
    };
    Ok(Inspection { facts: facts.into_iter().filter_map(known).collect(), sensors: discovery::sensors(device, &found) })
}

fn one_line(output: &str) -> String {
    text::plain(output.as_bytes()).split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect()
}

/// Holds the board against its type's `arch` and `libc`.
pub fn check_platform(device: &Device, facts: &Facts) -> Result<()> {
    let mismatch = |fact: &str, wanted: &boardrig_recipe::Text| {
        let (found, type_name) =
            (facts.get(fact).map_or("unknown", String::as_str), device.type_name.as_deref().unwrap_or_default());
        Error::lab(format!("board {} has {fact} {found}, but its type {type_name} has {}", device.name, wanted.value))
            .help("check the board's address, its `type` and the image on it")
            .at(&wanted.span)
    };
    if let Some(wanted) = &device.board_type.arch {
        let family =
            |name: &str| ARCHES.iter().find(|names| names.contains(&name)).map_or(name, |names| names[0]).to_owned();
        if facts.get("arch").is_none_or(|found| family(found) != family(&wanted.to_lowercase())) {
            return Err(mismatch("arch", wanted));
        }
    }
    if let Some(wanted) = &device.board_type.libc {
        let (name, versions) = VersionRange::after_name(wanted)?;
        let fits = |found: &String| {
            found.starts_with(&name) && versions.is_none_or(|versions| versions.admits(found) == Some(true))
        };
        if !facts.get("libc").is_some_and(fits) {
            return Err(mismatch("libc", wanted));
        }
    }
    Ok(())
}

/// Looks for the device nodes of the board's type, and for the shell that a script asks for.
pub fn check_present(
    session: &Session,
    device: &Device,
    shell: boardrig_recipe::Shell,
    ctx: &TaskContext,
) -> Result<()> {
    let (paths, program) = (&device.board_type.devices, shell.command()[0]);
    let test = |(at, path): (usize, &boardrig_recipe::Text)| {
        format!("set -- {}; [ -e \"$1\" ] || echo {at}\n", sections::pattern(path))
    };
    let mut script: String = paths.iter().enumerate().map(test).collect();
    script.extend((program != "sh").then(|| format!("command -v {program} >/dev/null || echo shell\n")));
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

/// Runs the type's probes. Each gives its output, or why it has none.
pub fn probe(
    session: &Session,
    device: &Device,
    ctx: &TaskContext,
) -> Result<BTreeMap<String, Result<String, String>>> {
    let mut answers = BTreeMap::new();
    for (name, script) in &device.board_type.probes {
        let mut output = Kept::default();
        let streams = Streams { stdin: None, stdout: &mut output, stderr: None };
        let ended = session.exec(&Command::new(script.as_str(), PROBE_TIMEOUT), streams, ctx);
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

pub fn check_needs(device: &Device, needs: &[Need], answers: &BTreeMap<String, Result<String, String>>) -> Result<()> {
    for Need { probe, version, by } in needs {
        let range = VersionRange::parse(version)?;
        let has = match answers.get(probe) {
            Some(Ok(found)) if range.admits(found) == Some(true) => continue,
            Some(Ok(found)) => format!("has {probe} {found}"),
            Some(Err(cause)) => format!("does not tell its {probe} (the probe {cause})"),
            None => format!("has no probe `{probe}` in its type"),
        };
        let others = answers
            .iter()
            .filter(|(name, _)| *name != probe)
            .filter_map(|(name, answer)| Some(format!("{name} {}", answer.as_ref().ok()?)));
        let others = Some(text::list(others))
            .filter(|list| !list.is_empty())
            .map(|list| format!(" (it also has {list})"))
            .unwrap_or_default();
        return Err(Error::lab(format!(
            "board {} {has}, but {by} needs {probe} {}{others}",
            device.name, version.value
        ))
        .help("update the board, or pin a toolchain that matches it")
        .at(&version.span));
    }
    Ok(())
}
