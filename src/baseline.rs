//! `boardrig baseline`: sets, lists and shows the files in `baselines/`. It chooses the runs to accept, and
//! `judge::accept` decides which of their results may become the baseline.

use super::context::{Context, table};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Gate, Project, Reference};
use boardrig_results::judge::{self, Candidate};
use boardrig_results::{Baseline, Database, Decision, Run};
use serde_json::json;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::Path;

/// Accept results as the baseline that pipelines are judged against
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig baseline set main --last 5
  boardrig baseline accept main 'detect[size=224]' --reason 'bounds-checks'
  boardrig baseline show main")]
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
    /// Give some cells their latest figures, whatever they changed by, and keep the reason
    Accept {
        #[command(flatten)]
        cells: Cells,
        /// The run to take them from [default: the latest without `--at` that has any of them]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Take some cells out of a baseline, and keep the reason
    Drop(Cells),
    /// List the baselines (the default)
    List,
    /// List a baseline's figures
    Show { name: String },
}

#[derive(clap::Args)]
struct Cells {
    name: String,
    /// Such as 'detect[board=sbc-02]', which picks every cell that has those axes
    #[arg(required = true, value_name = "CELLS")]
    cells: Vec<String>,
    /// Why, for those who read the baseline later
    #[arg(long, value_name = "TEXT", value_parser = crate::context::reason)]
    reason: String,
}

impl Cells {
    fn picks(&self, id: &str) -> bool {
        self.cells.iter().any(|written| Gate::picks_id(written, id))
    }

    /// Fails unless each reference picks one of these cells, which are those of `place`.
    fn check<'a>(&self, ids: impl Iterator<Item = &'a String> + Clone, place: &str) -> Result<()> {
        for written in &self.cells {
            Reference::parse(written)?;
            if !ids.clone().any(|id| Gate::picks_id(written, id)) {
                let names = ids.map(|id| id.trim_start_matches("benchmark/"));
                return Err(
                    Error::usage(format!("{place} has no cell `{written}`")).help(text::suggest(written, names))
                );
            }
        }
        Ok(())
    }
}

/// Does the action, or lists the baselines.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let root = context.root()?;
    match args.action.unwrap_or(Action::List) {
        Action::Set { name, runs, last } => set(&root, &name, &runs, last, context)?,
        Action::Accept { cells, run } => accept(&root, &cells, run.as_deref(), context)?,
        Action::Drop(cells) => {
            let baseline = Baseline::require(&root, &cells.name)?;
            cells.check(baseline.cells.keys(), &format!("baseline `{}`", cells.name))?;
            let ids = Vec::from_iter(baseline.cells.into_keys().filter(|id| cells.picks(id)));
            announce(&cells.name, &judge::drop_cells(&root, &cells.name, &ids, &cells.reason)?, context);
        }
        Action::List => {
            let mut objects = Vec::new();
            let mut rows = Vec::new();
            for name in Baseline::names(&root) {
                let cells = Baseline::require(&root, &name)?.cells;
                let runs: BTreeSet<&String> =
                    cells.values().flatten().flat_map(|(_, accepted)| accepted.runs()).collect();
                objects.push(json!({"name": name, "cells": cells.len(), "runs": runs}));
                rows.push(vec![name, cells.len().to_string(), text::list(runs)]);
            }
            context.output(|| json!({"baselines": objects}), || table(&["baseline", "cells", "runs"], rows));
        }
        Action::Show { name } => {
            let Baseline { cells, decisions, .. } = Baseline::require(&root, &name)?;
            let decisions = Vec::from_iter(decisions.into_values());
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
            let mut text = table(&["cell", "board", "metric", "value", "runs"], rows);
            text.extend(
                decisions
                    .iter()
                    .map(|decision| format!("\n{} {}", decision.time.strftime("%Y-%m-%d"), describe(decision))),
            );
            context.output(|| json!({"cells": cells, "decisions": decisions}), || text);
        }
    }
    Ok(0)
}

fn accept(root: &Path, cells: &Cells, run: Option<&str>, context: &Context) -> Result<()> {
    let database = context.database()?;
    let mut chosen = database.run(run)?;
    refuse_published(&chosen)?;
    if run.is_none() {
        chosen = latest_with(cells, &database)?;
    }
    let mut results = database.measurements(&chosen.id)?;
    cells.check(results.iter().map(|cell| &cell.id), &format!("run {}", chosen.id))?;
    results.retain(|cell| cells.picks(&cell.id));
    let judged = wanted_cells(root, &cells.name);
    if let Some(foreign) = results.iter().find(|cell| judged.as_ref().is_some_and(|judged| !judged.contains(&cell.id)))
    {
        let error = Error::usage(format!("no pipeline with baseline `{}` has {}", cells.name, foreign.id));
        return Err(error.help("add it to the pipeline's `targets` first"));
    }
    let candidate = Candidate { run: chosen.id, cells: results, is_named: true };
    announce(&cells.name, &judge::accept_cells(root, &cells.name, candidate, &cells.reason)?, context);
    Ok(())
}

fn announce(name: &str, decisions: &[Decision], context: &Context) {
    let path = Baseline::path(name);
    let lines: String = decisions.iter().map(|decision| describe(decision) + "\n").collect();
    context.output(|| json!({"path": path, "decisions": decisions}), || format!("{lines}commit {}", path.display()));
}

fn describe(Decision { cell, run, changes, reason, .. }: &Decision) -> String {
    let changes: String = changes.iter().map(|change| format!(", {change}")).collect();
    match run {
        Some(run) => format!("accepted {cell} from run {run}{changes}: {reason}"),
        None => format!("dropped {cell}: {reason}"),
    }
}

fn refuse_published(run: &Run) -> Result<()> {
    if run.published {
        return Err(Error::usage(format!("{} holds published figures, which are never a baseline", run.id)));
    }
    Ok(())
}

fn set(root: &Path, name: &str, runs: &[String], last: Option<NonZeroUsize>, context: &Context) -> Result<()> {
    let database = context.database()?;
    let mut chosen = runs.iter().map(|id| database.run(Some(id))).collect::<Result<Vec<_>>>()?;
    let named: BTreeSet<String> = chosen.iter().map(|run| run.id.clone()).collect();
    if let Some(last) = last {
        chosen.extend(latest_runs(&database, last.get())?);
    } else if chosen.is_empty() {
        refuse_published(&database.run(None)?)?;
        chosen = latest_runs(&database, 1)?;
    }
    chosen.iter().try_for_each(refuse_published)?;
    let in_order: BTreeSet<_> = chosen.into_iter().map(|run| (run.started, run.id)).collect();
    let mut candidates = Vec::new();
    for (_, run) in in_order {
        candidates.push(Candidate { cells: database.measurements(&run)?, is_named: named.contains(&run), run });
    }
    let outcome = judge::accept(root, name, candidates, wanted_cells(root, name).as_ref())?;
    context.output(|| json!(outcome), || outcome.describe(name));
    Ok(())
}

const NAME_A_RUN: &str = "`boardrig results` lists the runs; one that was made with `--at` counts only with `--run ID`";

/// A run with `--at` may be of an unmerged branch or an old release, so it counts only when it is named.
fn runs_without_at(database: &Database) -> Result<Vec<Run>> {
    Ok(database.runs()?.into_iter().filter(|run| run.at.is_empty()).collect())
}

/// The latest run that has any of the cells, or else the latest of all, whose cells an error can suggest.
fn latest_with(cells: &Cells, database: &Database) -> Result<Run> {
    let mut runs = runs_without_at(database)?;
    for run in runs.iter().rev() {
        if database.summaries(&run.id)?.iter().any(|past| cells.picks(&past.id)) {
            return Ok(run.clone());
        }
    }
    runs.pop().ok_or_else(|| Error::usage("every stored run was made with `--at`").help(NAME_A_RUN))
}

fn latest_runs(database: &Database, count: usize) -> Result<Vec<Run>> {
    let mut runs = runs_without_at(database)?;
    let Some(older) = runs.len().checked_sub(count) else {
        let message = format!("`--last {count}` asks for more than the {} stored", text::count(runs.len(), "run"));
        return Err(Error::usage(message).help(NAME_A_RUN));
    };
    Ok(runs.split_off(older))
}

/// The cells of the pipelines with this baseline. Stored results can be accepted whatever has become of the recipes.
fn wanted_cells(root: &Path, name: &str) -> Option<BTreeSet<String>> {
    let mut errors = Vec::new();
    let project = Project::load(root.to_owned(), &mut errors)?;
    if !errors.is_empty() {
        return None;
    }
    crate::run::baseline_cells(&project, name)
}
