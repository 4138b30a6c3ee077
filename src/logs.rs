//! `boardrig logs`.

use super::Context;
use boardrig_core::{Context as _, Error, Result, text};
use boardrig_engine::plan::Planner;
use boardrig_engine::run::log_path;
use serde_json::json;
use std::path::PathBuf;

/// Print what a task wrote when it last ran
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig logs 'step/upper[lang=en]'\n  boardrig logs upper")]
pub struct Args {
    /// A task's id, or a target that stands for several
    target: String,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let state_dir = context.root()?.join(boardrig_recipe::STATE_DIR);
    // An id finds its log whatever has become of the recipe.
    let ids = if log_path(&state_dir, &args.target).is_file() {
        vec![args.target.clone()]
    } else {
        ids(&args.target, context)?
    };
    let mut logs: Vec<(&String, PathBuf, String)> = Vec::new();
    for (id, path) in ids.iter().map(|id| (id, log_path(&state_dir, id))).filter(|(_, path)| path.is_file()) {
        let bytes = std::fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
        logs.push((id, path, String::from_utf8_lossy(&bytes).into_owned()));
    }
    if logs.is_empty() {
        return Err(Error::usage(format!("there is no log for {}", text::list(&ids)))
            .help("it has not run here, or it printed nothing"));
    }
    let titled = |(id, _, log): &(&String, PathBuf, String)| match ids.len() {
        1 => log.clone(),
        _ => format!("{}\n{}\n", console::style(format!("==> {id}")).bold(), log.trim_end_matches('\n')),
    };
    context.output(
        || json!({"logs": logs.iter().map(|(id, path, log)| json!({"id": id, "path": path, "text": log})).collect::<Vec<_>>()}),
        || logs.iter().map(titled).collect(),
    );
    Ok(0)
}

fn ids(target: &str, context: &Context) -> Result<Vec<String>> {
    let (project, mut errors) = context.load()?;
    let mut planner = Planner::new(&project, &[]);
    planner.targets(&[target.to_owned()]);
    let plan = planner.finish(&mut errors);
    let ids: Vec<String> = plan.tasks.into_iter().filter(|task| task.is_target).map(|task| task.id).collect();
    if ids.is_empty() {
        context.refuse(errors)?;
    }
    Ok(ids)
}
