//! `boardrig check`: finds every error that can be found without running anything.
//!
//! It loads the recipes, the lock, the baselines and the reports' templates, and plans every recipe.

use super::Context;
use boardrig_board::DisabledBoards;
use boardrig_core::{Result, text};
use boardrig_engine::plan::Planner;
use boardrig_lock::{Lockfile, Policy};
use boardrig_recipe::Kind;
use boardrig_report as report;
use boardrig_results::Baseline;
use serde_json::json;

/// Validate every recipe and the lock, offline, and report all errors at once
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig check\n  boardrig -C lab check --json")]
pub struct Args {}

pub fn run(_: Args, context: &Context) -> Result<u8> {
    let (project, mut errors) = context.load()?;
    errors.extend(Lockfile::open(&project.root, Policy::default()).err());
    errors.extend(DisabledBoards::load(&project.root).err());
    let baselines = Baseline::names(&project.root);
    errors.extend(baselines.iter().filter_map(|name| Baseline::load(&project.root, name).err()));
    errors.extend(project.of_kind(Kind::Report).filter(|one| !one.damaged).filter_map(|one| report::check(one).err()));
    let mut planner = Planner::new(&project, &[]);
    planner.everything();
    let plan = context.plan(planner, errors)?;
    let recipes = project.own_recipes().count();
    let tasks = plan.tasks.len();
    context.output(
        || json!({"exit": 0, "recipes": recipes, "tasks": tasks, "errors": [], "warnings": plan.warnings}),
        || format!("No errors in {} and {}", text::count(recipes, "recipe"), text::count(tasks, "task")),
    );
    Ok(0)
}
