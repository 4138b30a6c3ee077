//! `boardrig doctor`.

use super::Context;
use boardrig_core::{Context as _, Error, Result, fs};
use boardrig_engine::plan::{Plan, Planner, Work};
use boardrig_lock::toolchain;
use boardrig_recipe::{Project, Source, Toolchain};
use bytesize::ByteSize;
use console::style;
use serde_json::json;
use std::path::Path;

/// Below this, an environment or a model may not fit.
const LITTLE_SPACE: u64 = 1 << 30;

/// Say what this machine has, and what it lacks for this project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boardrig -C lab doctor")]
pub struct Args {}

struct Finding {
    what: String,
    found: Result<String>,
    /// Whether the project cannot run without it.
    needed: bool,
}

pub fn run(_: Args, context: &Context) -> Result<u8> {
    let mut errors = Vec::new();
    let project = context.root().ok().and_then(|root| Project::load(root, &mut errors));
    let plan = project.as_ref().map(|project| {
        let mut planner = Planner::new(project, &[]);
        planner.everything();
        planner.finish(&mut errors)
    });
    let mut findings = examine(plan.as_ref());
    findings.extend(project.as_ref().map(|project| Finding {
        what: "project folder".into(),
        found: space(&project.root),
        needed: true,
    }));
    if !errors.is_empty() {
        let found = Err(Error::usage(boardrig_core::text::count(errors.len(), "error")).help("see `boardrig check`"));
        findings.push(Finding { what: "recipes".into(), found, needed: true });
    }
    let lacking = findings.iter().filter(|finding| finding.needed).filter_map(|finding| finding.found.as_ref().err());
    let exit = lacking.map(|error| if error.class == boardrig_core::Class::Usage { 2 } else { 4 }).min().unwrap_or(0);
    let object = |Finding { what, found, needed }: &Finding| match found {
        Ok(detail) => json!({"what": what, "ok": true, "needed": needed, "detail": detail}),
        Err(error) => json!({"what": what, "ok": false, "needed": needed, "detail": error.message, "help": error.help}),
    };
    context.output(|| json!({"exit": exit, "memory_bytes": boardrig_engine::run::machine::memory(), "checks": findings.iter().map(object).collect::<Vec<_>>()}), || findings.iter().map(line).collect());
    Ok(exit)
}

fn examine(plan: Option<&Plan>) -> Vec<Finding> {
    let work = || plan.iter().flat_map(|plan| &plan.tasks).map(|task| &task.work);
    let toolchains: Vec<&Toolchain> =
        work().filter_map(|work| if let Work::Toolchain(recipe, _) = work { Some(&**recipe) } else { None }).collect();
    let sources: Vec<&Source> =
        work().filter_map(|work| if let Work::Fetch(recipe) = work { Some(&**recipe) } else { None }).collect();
    let on_host = || toolchains.iter().filter(|recipe| recipe.container.is_none());
    let finding = |what: &str, found, needed| Finding { what: what.to_owned(), found, needed };
    let (cpus, memory) = (boardrig_engine::run::machine::cpus(), ByteSize(boardrig_engine::run::machine::memory()));
    let mut findings = vec![
        finding("machine", Ok(format!("{}, {cpus} CPUs, {memory} of memory", std::env::consts::ARCH)), true),
        finding("scripts", program("sh"), true),
        finding(
            "containers",
            boardrig_exec::container::engine_summary(),
            toolchains.iter().any(|recipe| recipe.container.is_some()),
        ),
        finding("git sources", program("git"), sources.iter().any(|source| !source.git.is_empty())),
        finding("Debian sources", program("apt-get"), sources.iter().any(|source| source.debian.is_some())),
    ];
    let needs_python = on_host().any(|recipe| recipe.python.is_some() && recipe.conda.is_none());
    let needed = [needs_python, toolchains.iter().any(|recipe| recipe.conda.is_some())];
    findings.extend(
        toolchain::requirements().into_iter().zip(needed).map(|((what, found), needed)| finding(what, found, needed)),
    );
    let plain = on_host().filter(|recipe| recipe.python.is_none() && recipe.conda.is_none() && recipe.path.is_empty());
    let tools: std::collections::BTreeSet<&str> =
        plain.flat_map(|recipe| &recipe.host).flat_map(|host| &host.tools).map(|tool| tool.as_str()).collect();
    findings.extend(tools.into_iter().map(|tool| finding(&format!("program {tool}"), program(tool), true)));
    findings.push(finding(
        "download cache",
        fs::user_cache().and_then(|dir| fs::create_dir(&dir).and_then(|()| space(&dir))),
        true,
    ));
    findings
}

fn program(name: &str) -> Result<String> {
    let path =
        fs::find_program(name).ok_or_else(|| Error::lab(format!("`{name}` is not on PATH")).help("install it"))?;
    Ok(path.display().to_string())
}

fn space(dir: &Path) -> Result<String> {
    tempfile::tempfile_in(dir).context(|| format!("cannot write in {}", dir.display()))?;
    let filesystem = rustix::fs::statvfs(dir).context(|| format!("cannot examine {}", dir.display()))?;
    let free = filesystem.f_bavail.saturating_mul(filesystem.f_frsize);
    let said = format!("{} free in {}", ByteSize(free), dir.display());
    if free < LITTLE_SPACE {
        Err(Error::lab(format!("only {said}")).help("free some space, for example with `boardrig gc`"))
    } else {
        Ok(said)
    }
}

fn line(Finding { what, found, needed }: &Finding) -> String {
    match found {
        Ok(detail) => format!("{}  {what}: {detail}\n", style("ok     ").green()),
        Err(error) => {
            let word = if *needed { style("missing").red().bold() } else { style("unused ").dim() };
            let help = error.help.as_ref().map(|help| format!("         help: {help}\n")).unwrap_or_default();
            format!("{word}  {what}: {error}\n{help}")
        }
    }
}
