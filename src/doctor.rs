//! `boardrig doctor`: looks for the programs, the container engine and the disk space that a run needs.
//!
//! Everything is looked for, also outside a project. The project's plan decides which of the missing things are errors.

use super::Context;
use boardrig_core::{Class, Context as _, Error, Result, TaskContext, fs, text};
use boardrig_engine::machine;
use boardrig_engine::plan::{Plan, Planner, Work};
use boardrig_image::chroot;
use boardrig_lock::toolchain;
use boardrig_recipe::{Project, Toolchain};
use bytesize::ByteSize;
use console::style;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;

/// Below this, an environment or a model may not fit.
const MIN_FREE_SPACE: u64 = 1 << 30;

/// Check this machine's tools, and exit 4 if the project needs one that is missing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boardrig -C lab doctor")]
pub struct Args {}

/// One thing that was looked for.
struct Check {
    what: String,
    found: Result<String>,
    /// Whether the project cannot run without it.
    needed: bool,
}

impl Check {
    fn new(what: &str, found: Result<String>, needed: bool) -> Self {
        Check { what: what.to_owned(), found, needed }
    }
}

pub fn run(_: Args, context: &Context) -> Result<u8> {
    let mut errors = Vec::new();
    let project = context.root().ok().and_then(|root| Project::load(root, &mut errors));
    let plan = project.as_ref().map(|project| {
        let mut planner = Planner::new(project, &[]);
        planner.everything();
        planner.finish(&mut errors)
    });
    let mut checks = check_machine(plan.as_ref());
    if let Some(project) = &project {
        checks.push(Check::new("project folder", space(&project.root), true));
    }
    if !errors.is_empty() {
        let error = Error::usage(text::count(errors.len(), "error")).help("see `boardrig check`");
        checks.push(Check::new("recipes", Err(error), true));
    }
    let lacking = checks.iter().filter(|check| check.needed).filter_map(|check| check.found.as_ref().err());
    let exit = lacking.map(|error| if error.class == Class::Usage { 2 } else { 4 }).min().unwrap_or(0);
    let objects: Vec<Value> = checks.iter().map(object).collect();
    let text = checks.iter().map(line).collect();
    context.output(|| json!({"exit": exit, "memory_bytes": machine::memory(), "checks": objects}), || text);
    Ok(exit)
}

fn check_machine(plan: Option<&Plan>) -> Vec<Check> {
    let mut toolchains: Vec<&Toolchain> = Vec::new();
    let mut sources = Vec::new();
    let mut entries = Vec::new();
    for task in plan.iter().flat_map(|plan| &plan.tasks) {
        match &task.work {
            Work::Toolchain(recipe, _) => toolchains.push(recipe),
            Work::Fetch(recipe) => sources.push(recipe),
            Work::Image(image, _) => entries.extend(image.entries()),
            _ => {}
        }
    }
    let memory = ByteSize(machine::memory());
    let hardware = format!("{}, {} CPUs, {memory} of memory", std::env::consts::ARCH, *boardrig_core::parallel::CPUS);
    let needs_containers = toolchains.iter().any(|recipe| recipe.container.is_some());
    let mut checks = vec![
        Check::new("machine", Ok(hardware), true),
        Check::new("scripts", program("sh"), true),
        Check::new("containers", boardrig_exec::container::engine_summary(), needs_containers),
        Check::new("git sources", program("git"), sources.iter().any(|source| !source.git.is_empty())),
        Check::new("Debian sources", program("apt-get"), sources.iter().any(|source| source.debian.is_some())),
    ];
    let runs_commands = entries.iter().any(|entry| entry.run.is_some() || entry.packages.is_some() && !entry.unpack);
    checks.push(Check::new("commands in images", chroot::describe(&TaskContext::default()), runs_commands));
    // Only a build finds out which architecture a root has.
    checks.push(Check::new("commands in Arm images", chroot::describe_emulators(), runs_commands));
    let on_bare_host = toolchains.iter().filter(|recipe| recipe.container.is_none() && recipe.conda.is_none());
    let needs_python = on_bare_host.clone().any(|recipe| recipe.python.is_some());
    let needs_conda = toolchains.iter().any(|recipe| recipe.conda.is_some());
    for ((what, found), needed) in toolchain::requirements().into_iter().zip([needs_python, needs_conda]) {
        checks.push(Check::new(what, found, needed));
    }
    // The other toolchains put folders of their own on PATH.
    let plain = on_bare_host.filter(|recipe| recipe.python.is_none() && recipe.path.is_empty());
    let tools = plain.flat_map(|recipe| &recipe.host).flat_map(|host| &host.tools).map(|tool| tool.as_str());
    for tool in BTreeSet::from_iter(tools) {
        checks.push(Check::new(&format!("program {tool}"), program(tool), true));
    }
    let cache = fs::user_cache().and_then(|dir| fs::create_dir(&dir).and_then(|()| space(&dir)));
    checks.push(Check::new("download cache", cache, true));
    checks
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
    let summary = format!("{} free in {}", ByteSize(free), dir.display());
    if free < MIN_FREE_SPACE {
        Err(Error::lab(format!("only {summary}")).help("free some space, for example with `boardrig gc`"))
    } else {
        Ok(summary)
    }
}

fn object(Check { what, found, needed }: &Check) -> Value {
    match found {
        Ok(detail) => json!({"what": what, "ok": true, "needed": needed, "detail": detail}),
        Err(error) => json!({"what": what, "ok": false, "needed": needed, "detail": error.message, "help": error.help}),
    }
}

fn line(Check { what, found, needed }: &Check) -> String {
    match found {
        Ok(detail) => format!("{}  {what}: {detail}\n", style("ok     ").green()),
        Err(error) => {
            let word = if *needed { style("missing").red().bold() } else { style("unused ").dim() };
            let help = error.help.as_ref().map(|help| format!("         help: {help}\n")).unwrap_or_default();
            format!("{word}  {what}: {error}\n{help}")
        }
    }
}
