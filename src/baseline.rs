//! `boardrig baseline`.

use super::context::{Context, table};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::Project;
use boardrig_results::Baseline;
use boardrig_results::judge::{self, Candidate};
use serde_json::json;
use std::collections::BTreeSet;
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
        last: Option<std::num::NonZeroUsize>,
    },
    /// List the baselines (the default)
    List,
    /// List a baseline's figures
    Show { name: String },
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let root = context.root()?;
    match args.action.unwrap_or(Action::List) {
        Action::Set { name, runs, last } => {
            let database = context.database()?;
            let mut chosen = runs.iter().map(|id| database.run(Some(id))).collect::<Result<Vec<_>>>()?;
            let named: BTreeSet<String> = chosen.iter().map(|run| run.id.clone()).collect();
            if let Some(last) = last {
                let mut all = database.runs()?;
                let start = all.len().checked_sub(last.get()).ok_or_else(|| {
                    Error::usage(format!(
                        "`--last {last}` asks for more than the {} stored",
                        text::count(all.len(), "run")
                    ))
                    .help("`boardrig results` lists the runs")
                })?;
                chosen.extend(all.drain(start..));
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
            let wanted = sound_project(&root).and_then(|project| crate::run::baseline_cells(&project, &name));
            let outcome = judge::accept(&root, &name, candidates, wanted.as_ref())?;
            context.output(|| json!(outcome), || outcome.describe(&name));
        }
        Action::List => {
            let summary = |name: String| {
                let baseline = Baseline::require(&root, &name)?;
                let figures = baseline.cells.values().flatten().flat_map(|(_, accepted)| accepted.metrics.values());
                let runs: BTreeSet<String> = figures.flat_map(|figure| figure.runs.keys().cloned()).collect();
                Ok((name, baseline.cells.len(), runs))
            };
            let all = Baseline::names(&root).into_iter().map(summary).collect::<Result<Vec<_>>>()?;
            let objects: Vec<_> =
                all.iter().map(|(name, cells, runs)| json!({"name": name, "cells": cells, "runs": runs})).collect();
            let rows = all.iter().map(|(name, cells, runs)| vec![name.clone(), cells.to_string(), text::list(runs)]);
            context.output(|| json!({"baselines": objects}), || table(&["baseline", "cells", "runs"], rows));
        }
        Action::Show { name } => {
            let baseline = Baseline::require(&root, &name)?;
            let mut rows = Vec::new();
            for (id, boards) in &baseline.cells {
                for (board, accepted) in boards {
                    rows.extend(accepted.metrics.iter().map(|(metric, figure)| {
                        let value = figure.notation().amount(figure.value());
                        vec![id.clone(), board.clone(), metric.clone(), value, figure.runs.len().to_string()]
                    }));
                }
            }
            context.output(
                || json!({"cells": baseline.cells}),
                || table(&["cell", "board", "metric", "value", "runs"], rows),
            );
        }
    }
    Ok(0)
}

fn sound_project(root: &Path) -> Option<Project> {
    let mut errors = Vec::new();
    let project = Project::load(root.to_owned(), &mut errors)?;
    errors.is_empty().then_some(project)
}
