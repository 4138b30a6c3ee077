//! `boardrig plan`.

use super::Context;
use super::context::table;
use super::run::Selection;
use boardrig_core::{Result, text};
use boardrig_engine::run::{self, Step};
use serde_json::json;
use std::collections::BTreeMap;

/// Say what `run` would do, and why
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig plan nightly\n  boardrig plan shootout --board sbc-01")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let plan = context.plan(args.selection.planner(&project), errors)?;
    let steps = run::preview(&project, &plan, &context.cancel())?;
    let object = |step: &Step| {
        let task = &plan.tasks[step.task];
        let needs: Vec<&str> = task.needs.iter().map(|need| plan.tasks[*need].id.as_str()).collect();
        json!({"id": task.id, "action": step.action, "reason": step.reason, "needs": needs})
    };
    let listing = || {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        steps.iter().for_each(|step| *counts.entry(step.action).or_default() += 1);
        let counts = text::list(counts.iter().map(|(action, count)| format!("{count} {action}")));
        let row = |step: &Step| {
            vec![step.action.to_owned(), plan.tasks[step.task].id.clone(), step.reason.clone().unwrap_or_default()]
        };
        match steps.is_empty() {
            true => "Nothing to do".to_owned(),
            false => format!(
                "{}\n{}: {counts}",
                table(&["action", "task", "why"], steps.iter().map(row)),
                text::count(steps.len(), "task")
            ),
        }
    };
    context.output(|| json!({"tasks": steps.iter().map(object).collect::<Vec<_>>()}), listing);
    Ok(0)
}
