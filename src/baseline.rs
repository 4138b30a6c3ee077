//! `boardrig baseline`: sets, lists and shows the files in `baselines/`. It chooses the runs to accept, and
//! `judge::accept` decides which of their results may become the baseline.

use super::context::{Context, table};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::Project;
use boardrig_results::Baseline;
use boardrig_results::judge::{self, Candidate};
use serde_json::json;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::Path;

/// Accept results as the baseline that pipelines are judged against
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig baseline set main --last 5\n  boardrig baseline show main")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start or renew baselines/NAME.json with the valid results of some runs
    Set {
        name: String,
        /// A run to accept even if it regressed; may be repeated [default: the latest, unless it regressed]
        #[arg(long = "run", value_name = "ID")]
        runs: Vec<String>,
        /// Accept the latest N runs, apart from results that regressed; five show the drift from run to run
        #[arg(long, value_name = "N")]
        last: Option<NonZeroUsize>,
    },
    /// List the baselines (the default)
    List,
    /// List a baseline's figures
    Show { name: String },
}

/// Does the action, or lists the baselines.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let root = context.root()?;
    match args.action.unwrap_or(Action::List) {
        Action::Set { name, runs, last } => set(&root, &name, &runs, last, context)?,
        Action::List => {
            let mut objects = Vec::new();
            let mut rows = Vec::new();
            for name in Baseline::names(&root) {
                let cells = Baseline::require(&root, &name)?.cells;
                let figures = cells.values().flatten().flat_map(|(_, accepted)| accepted.metrics.values());
                let runs: BTreeSet<&String> = figures.flat_map(|figure| figure.runs.keys()).collect();
                objects.push(json!({"name": name, "cells": cells.len(), "runs": runs}));
                rows.push(vec![name, cells.len().to_string(), text::list(runs)]);
            }
            context.output(|| json!({"baselines": objects}), || table(&["baseline", "cells", "runs"], rows));
        }
        Action::Show { name } => {
            let cells = Baseline::require(&root, &name)?.cells;
            let mut rows = Vec::new();
            for (id, boards) in &cells {
                for (board, accepted) in boards {
                    for (metric, figure) in &accepted.metrics {
                        let value = figure.notation().amount(figure.value());
                        rows.push(vec![
                            id.clone(),
                            board.clone(),
                            metric.clone(),
                            value,
                            figure.runs.len().to_string(),
                        ]);
                    }
                }
            }
            context.output(|| json!({"cells": cells}), || table(&["cell", "board", "metric", "value", "runs"], rows));
        }
    }
    Ok(0)
}

fn set(root: &Path, name: &str, runs: &[String], last: Option<NonZeroUsize>, context: &Context) -> Result<()> {
    let database = context.database()?;
    let mut chosen = runs.iter().map(|id| database.run(Some(id))).collect::<Result<Vec<_>>>()?;
    let named: BTreeSet<String> = chosen.iter().map(|run| run.id.clone()).collect();
    if let Some(last) = last {
        let mut all = database.runs()?;
        if last.get() > all.len() {
            let message = format!("`--last {last}` asks for more than the {} stored", text::count(all.len(), "run"));
            return Err(Error::usage(message).help("`boardrig results` lists the runs"));
        }
        chosen.extend(all.split_off(all.len() - last.get()));
    } else if chosen.is_empty() {
        chosen.push(database.run(None)?);
    }
    if let Some(run) = chosen.iter().find(|run| run.published) {
        return Err(Error::usage(format!("{} holds published figures, which are never a baseline", run.id)));
    }
    let in_order: BTreeSet<_> = chosen.into_iter().map(|run| (run.started, run.id)).collect();
    let mut candidates = Vec::new();
    for (_, run) in in_order {
        candidates.push(Candidate { cells: database.measurements(&run)?, is_named: named.contains(&run), run });
    }
    // Stored results can be accepted whatever has become of the recipes. No cell is dropped then.
    let mut errors = Vec::new();
    let wanted = match Project::load(root.to_owned(), &mut errors) {
        Some(project) if errors.is_empty() => crate::run::baseline_cells(&project, name),
        _ => None,
    };
    let outcome = judge::accept(root, name, candidates, wanted.as_ref())?;
    context.output(|| json!(outcome), || outcome.describe(name));
    Ok(())
}
