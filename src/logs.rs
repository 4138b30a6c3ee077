//! `boardrig logs`: prints the logs that runs left in the project's state folder.
//!
//! A task's id leads straight to its log. Any other target is planned, to find the ids that it stands for.

use super::Context;
use crate::bench::Workspace;
use boardrig_core::{Context as _, Error, Result, text};
use boardrig_engine::driver::STUDY_STATE;
use boardrig_engine::log_path;
use boardrig_engine::plan::Planner;
use boardrig_engine::states::OTHER_STATE;
use serde_json::json;
use std::path::PathBuf;

/// Print the log of a task's last run
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig logs 'step/upper[lang=en]'\n  boardrig logs upper")]
pub struct Args {
    /// A task's id, or a target that stands for several
    target: String,
    /// Print its log from the other revision of `run --against`, or from the last state that `bisect` tried
    #[arg(long)]
    other: bool,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let state_dir = if args.other {
        context.root()?.join(boardrig_recipe::STATE_DIR).join("states").join(OTHER_STATE)
    } else {
        state_dir(&args.target, context)?
    };
    // An id finds its log whatever has become of the recipe.
    let ids = if log_path(&state_dir, &args.target).is_file() {
        vec![args.target.clone()]
    } else {
        ids(&args.target, context)?
    };
    let mut logs = Vec::new();
    let mut text = String::new();
    for id in &ids {
        let path = log_path(&state_dir, id);
        if !path.is_file() {
            continue;
        }
        let bytes = std::fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
        let log = String::from_utf8_lossy(&bytes);
        if ids.len() == 1 {
            text += &log;
        } else {
            text += &format!("{}\n{}\n", console::style(format!("==> {id}")).bold(), log.trim_end_matches('\n'));
        }
        logs.push(json!({"id": id, "path": path.to_string_lossy(), "text": log}));
    }
    if logs.is_empty() {
        return Err(Error::usage(format!("there is no log for {}", text::list(&ids)))
            .help("it has not run here, or it printed nothing"));
    }
    context.output(|| json!({"logs": logs}), || text);
    Ok(0)
}

/// The project's, unless `profile`, `tune` or `bench` ran the task with this id more recently.
fn state_dir(id: &str, context: &Context) -> Result<PathBuf> {
    let own = context.root().map(|root| root.join(boardrig_recipe::STATE_DIR));
    let written = |folder: &PathBuf| log_path(folder, id).metadata().and_then(|file| file.modified()).ok();
    let of_studies = own.iter().map(|own| own.join("states").join(STUDY_STATE));
    let others = of_studies.chain(Workspace::locate(context).map(|bench| bench.state_dir()));
    match others.max_by_key(written) {
        Some(other) if written(&other) > own.as_ref().ok().and_then(written) => Ok(other),
        _ => own,
    }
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
