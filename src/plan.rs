//! `boardrig plan`: plans the targets as `run` does, and lists what the engine would do with each task.

use super::Context;
use super::context::table;
use super::run::Selection;
use boardrig_core::{Result, text};
use boardrig_engine::plan::Plan;
use boardrig_engine::preview::{Step, preview};
use serde_json::{Value, json};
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
    let steps = preview(&project, &plan, &context.cancel())?;
    let objects = steps.iter().map(|step| object(&plan, step));
    context.output(|| json!({"tasks": Vec::from_iter(objects)}), || listing(&plan, &steps));
    Ok(0)
}

fn object(plan: &Plan, step: &Step) -> Value {
    let task = &plan.tasks[step.task];
    let needs: Vec<&str> = task.needs.iter().map(|need| plan.tasks[*need].id.as_str()).collect();
    json!({"id": task.id, "action": step.action, "reason": step.reason, "needs": needs})
}

fn listing(plan: &Plan, steps: &[Step]) -> String {
    if steps.is_empty() {
        return "Nothing to do".to_owned();
    }
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let mut rows = Vec::new();
    for step in steps {
        *counts.entry(step.action).or_default() += 1;
        let reason = step.reason.clone().unwrap_or_default();
        rows.push(vec![step.action.to_owned(), plan.tasks[step.task].id.clone(), reason]);
    }
    let counts = text::list(counts.iter().map(|(action, count)| format!("{count} {action}")));
    format!("{}\n{}: {counts}", table(&["action", "task", "why"], rows), text::count(steps.len(), "task"))
}
