//! `boardrig compare`: loads two sides, each a run or a baseline, and prints what `judge::compare` finds between them.
//! Two image files go to `boardrig_image::compare` instead.

use super::context::{Context, table};
use boardrig_core::{Cause, Error, Result, text};
use boardrig_recipe::{Gate, Reference};
use boardrig_results::judge::compare::{self, Pair};
use boardrig_results::{Baseline, Database, Refusal};
use indexmap::IndexMap;
use serde_json::json;
use std::collections::HashSet;
use std::path::Path;

/// Say what changed between two runs or baselines, in the numbers and in the pins; or between two image files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig compare main
  boardrig compare previous latest
  boardrig compare 'latest:spin[board=a]' 'latest:spin[board=b]'
  boardrig compare old.img new.img")]
pub struct Args {
    /// The earlier side: a baseline's name, a run's id, `previous` or `latest`; add `:CELLS` to pick some, as in `latest:spin[board=a]`
    a: String,
    /// The later side
    #[arg(default_value = "latest")]
    b: String,
}

/// One argument, loaded.
struct Side {
    name: String,
    results: compare::Side,
    /// The cells that have no valid result.
    left_out: Vec<Refusal>,
}

impl Side {
    fn load(written: &str, root: &Path, database: &Database) -> Result<Side> {
        let (name, cells) = written.split_once(':').map_or((written, None), |(name, cells)| (name, Some(cells)));
        let mut side = Side { name: name.to_owned(), results: compare::Side::default(), left_out: Vec::new() };
        if let Some(baseline) = Baseline::load(root, name.trim_start_matches("baselines/").trim_end_matches(".json"))? {
            side.results.figures = baseline;
        } else {
            let run = database.run(Some(name)).map_err(|error| match error.cause {
                Some(Cause::Missing) => Error { message: format!("there is no baseline or run `{name}`"), ..error },
                _ => error,
            })?;
            side.results.cells = database.measurements(&run.id)?;
            for cell in &side.results.cells {
                side.left_out.extend(side.results.figures.add(&run.id, cell));
            }
            side.results.run = Some(run.id.clone());
            side.name = run.id;
        }
        if let Some(cells) = cells {
            Reference::parse(cells)?;
            let picked = |id: &str| Gate::picks_id(cells, id);
            side.results.figures.cells.retain(|id, _| picked(id));
            side.left_out.retain(|refusal| picked(&refusal.id));
            if side.results.figures.cells.is_empty() {
                return Err(Error::usage(format!("{name} has no valid result for `{cells}`"))
                    .help("`boardrig results RUN` lists a run's cells"));
            }
        }
        Ok(side)
    }

    /// Its cells that are in no pair.
    fn unpaired<'a>(&'a self, pairs: &[Pair]) -> Vec<&'a String> {
        let paired: HashSet<&String> = pairs.iter().flat_map(|pair| pair.against.iter().chain([&pair.id])).collect();
        self.results.figures.cells.keys().filter(|id| !paired.contains(id)).collect()
    }
}

/// Whether an argument is named like an image file, perhaps a compressed one.
fn is_named_like_image(written: &str) -> bool {
    let name = written.rsplit('/').next().unwrap_or_default().to_lowercase();
    [".img", ".wic", ".sdcard", ".zip"].iter().any(|extension| name.contains(extension))
}

/// Whether an argument is an existing file, and neither a baseline nor exported results.
fn is_other_file(written: &str, context: &Context) -> bool {
    let has_results = [".json", ".jsonl", ".csv"].iter().any(|extension| written.ends_with(extension));
    let is_baseline = context.root().is_ok_and(|root| !matches!(Baseline::load(&root, written), Ok(None)));
    context.path(Path::new(written)).is_file() && !has_results && !is_baseline
}

/// Prints the differences. Finding some is no failure.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let sides = [&args.a, &args.b];
    if sides.iter().any(|side| is_named_like_image(side)) || sides.iter().all(|side| is_other_file(side, context)) {
        let [a, b] = sides.map(|written| context.path(Path::new(written)));
        if let Some(missing) = [&a, &b].into_iter().find(|path| !path.is_file()) {
            return Err(Error::usage(format!("there is no file {}", missing.display())).help("name two image files"));
        }
        let differences = boardrig_image::compare(&a, &b, &context.cancel())?;
        context.output(|| json!(differences), || differences.to_string());
        return Ok(0);
    }
    let root = context.root()?;
    let database = context.database()?;
    let a = Side::load(&args.a, &root, &database)?;
    let b = Side::load(&args.b, &root, &database)?;
    let pairs = compare::compare(&a.results, &b.results);
    let document = json!({
        "a": a.name, "b": b.name, "cells": pairs, "only_in_a": a.unpaired(&pairs), "only_in_b": b.unpaired(&pairs),
        "not_compared": Vec::from_iter(a.left_out.iter().chain(&b.left_out)),
    });
    context.output(|| document, || describe([&a, &b], &pairs));
    Ok(0)
}

fn describe(sides: [&Side; 2], pairs: &[Pair]) -> String {
    let mut rows = Vec::new();
    let mut causes: IndexMap<String, Vec<&str>> = IndexMap::new();
    for pair in pairs {
        let name = pair.id.trim_start_matches("benchmark/");
        let against = pair.against.as_ref().map(|id| format!("{} → ", id.trim_start_matches("benchmark/")));
        let mut cell = against.unwrap_or_default() + name;
        for (metric, difference) in &pair.metrics {
            let [a, b] = difference.shown.clone();
            let verdict = match &difference.reason {
                _ if !difference.unlike.is_empty() => format!("not comparable: {}", difference.unlike.join("; ")),
                Some(reason) => format!("{}: {reason}", difference.verdict.name()),
                None => difference.verdict.name(),
            };
            let change = difference.change.clone().unwrap_or_default();
            rows.push(vec![std::mem::take(&mut cell), metric.clone(), a, b, change, verdict]);
        }
        for cause in &pair.causes {
            causes.entry(cause.clone()).or_default().push(name);
        }
    }
    let [a, b] = if sides[0].name == sides[1].name { ["from", "to"] } else { sides.map(|side| side.name.as_str()) };
    let mut lines = vec![table(&["cell", "metric", a, b, "change", "verdict"], rows)];
    if pairs.is_empty() {
        lines.push("the two have no valid cell in common".to_owned());
    } else {
        lines.push(if causes.is_empty() { "no pin or fact differs" } else { "what differs:" }.to_owned());
    }
    for (cause, cells) in causes {
        let place = if cells.len() == pairs.len() { String::new() } else { format!("  (in {})", text::list(cells)) };
        lines.push(format!("  {cause}{place}"));
    }
    for side in sides {
        lines.extend(side.unpaired(pairs).iter().map(|id| format!("only in {}: {id}", side.name)));
        let refusals = side.left_out.iter();
        lines.extend(refusals.map(|one| format!("not compared: {} of {}: {}", one.id, one.run, one.reason)));
    }
    lines.join("\n")
}
