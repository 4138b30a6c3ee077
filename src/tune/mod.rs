//! `boardrig tune`: runs the search, shows each trial as it ends, and saves the winner.

mod wording;

use crate::context::table;
use crate::progress::Progress;
use crate::study;
use crate::{Context, diagnostic, summary};
use boardrig_core::{Class, Result, text};
use boardrig_engine::driver::tune::{Stage, Trial, Tuned, Tuner};
use boardrig_engine::plan::Study;
use boardrig_recipe::{Saved, save_variant};
use boardrig_report::tuning::{self, Search};
use console::style;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::num::NonZeroUsize;
use wording::Words;

/// Search for the fastest variant of a cell that meets its conditions
#[derive(clap::Args)]
#[command(after_help = "With --json it prints `met`, `conversions`, `variant` (the backend's options),
`calibration_count` and `saved`, and the `metrics` and `unmet` conditions of each of the `trials`,
`held_out` and `finals`.

Examples:
  boardrig tune 'shootout[board=rdk-x5,precision=int8]'
  boardrig tune embed --budget 100 --save")]
pub struct Args {
    /// One cell of a benchmark of models
    #[arg(value_name = "CELL")]
    cell: String,
    /// The most conversions to try, counting the original and cached ones
    #[arg(long, value_name = "N", default_value = "50")]
    budget: NonZeroUsize,
    /// Add the winner to the model's recipe as the variant `tuned`, or `tuned-2` and so on if that is taken. A built-in
    /// model gets a new file in recipes/
    #[arg(long)]
    save: bool,
    #[command(flatten)]
    options: study::Options,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let study = args.options.select(context, &project, std::slice::from_ref(&args.cell), errors)?.remove(0);
    let progress = RefCell::new(Progress::new(false));
    let mut words = Words::new(&study);
    let mut show = |stage: Stage, trial: &Trial| {
        if let Some(line) = words.line(stage, trial) {
            progress.borrow().say(&line);
        }
    };
    let mut tuner = Tuner::new(&study, args.budget.get(), args.options.plans(&project)?, &mut show)?;
    let tasks = tuner.start()?;
    args.options.drive(context, &project, tasks, &mut tuner, &progress)?;
    let mut tuned = tuner.tuned;
    drop(progress);
    context.cancel().check()?;
    let mut errors = Vec::from_iter(tuned.error.take());
    let Some(best) = tuned.best() else { return context.refuse(errors).map(|()| Class::Failed.exit_code()) };

    let variant = study.variant(&best.changes);
    let yaml = if best.changes.is_original() { None } else { Some(variant.to_yaml(study.model)) };
    let search = words.search(&study, &tuned, yaml, !errors.is_empty());
    let page = tuning::write(&project.root, &search)?;
    let mut saved = None;
    if args.save && search.is_met && search.yaml.is_some() {
        saved = save_variant(&project.root, study.model, &variant).map_err(|error| errors.push(error)).ok();
    }
    for error in &errors {
        diagnostic::say(&diagnostic::render(error));
    }
    let unmet = if search.is_met { None } else { Some(Class::Gate) };
    let exit = errors.iter().map(|error| error.class).min().or(unmet).map_or(0, Class::exit_code);
    context.output(
        || {
            json!({
                "exit": exit,
                "cell": study.id,
                "met": search.is_met,
                "conversions": tuned.trials.len(),
                "out_of_budget": tuned.is_out_of_budget,
                "variant": variant.options[study.backend()],
                "calibration_count": best.changes.calibration_count,
                "trials": trials_json(&tuned.trials, &study),
                "held_out": trials_json(&tuned.held_out, &study),
                "finals": finals_json(&tuned, &study),
                "float": tuned.float.as_ref().map(|float| trial_json(float, &study)["metrics"].take()),
                "notes": search.sentences,
                "saved": saved.as_ref().map(|Saved { name, file }| json!({"variant": name, "file": file})),
                "errors": Vec::from_iter(errors.iter().map(diagnostic::json)),
                "reports": [page],
            })
        },
        || {
            let mut parts = closing_text(&search);
            parts.push(
                next_step(&study, &search, saved.as_ref(), args.save) + &study::report_line(&project.root, &page),
            );
            parts.join("\n")
        },
    );
    Ok(exit)
}

fn trials_json(trials: &[Trial], study: &Study) -> Vec<Value> {
    trials.iter().map(|trial| trial_json(trial, study)).collect()
}

fn finals_json(tuned: &Tuned, study: &Study) -> Vec<Value> {
    let mut finals = trials_json(&tuned.finals, study);
    for (json, trial) in finals.iter_mut().zip(&tuned.finals) {
        json["board"] = json!(trial.cell.board.name);
        json["time_ratio"] = json!(trial.time_against(&tuned.finals[0]).map(|(ratio, _)| ratio));
    }
    finals
}

fn trial_json(trial: &Trial, study: &Study) -> Value {
    json!({
        "variant": study.variant(&trial.changes).options[study.backend()],
        "calibration_count": trial.changes.calibration_count,
        "met": trial.is_met(),
        "unmet": Vec::from_iter(trial.unmet.iter().map(ToString::to_string)),
        "error": trial.failure.as_ref().map(|error| &error.message),
        "cached": trial.is_cached,
        "metrics": Value::from_iter(trial.cell.metrics.iter().map(|(name, metric)| (name, summary::metric_json(metric)))),
    })
}

fn closing_text(search: &Search) -> Vec<String> {
    let mut parts = Vec::new();
    if !search.finals.is_empty() {
        let is_timed = search.finals.iter().any(|row| row.latency.is_some());
        let mut header = vec!["variant", search.score, "conditions"];
        if is_timed {
            header.splice(2..2, ["latency_ms", "against the original"]);
        }
        let rows = search.finals.iter().map(|row| {
            let mut cells = vec![study::shown(&row.changes), row.score.clone().unwrap_or_default()];
            if is_timed {
                cells.extend([row.latency.map(text::number), row.time_change.clone()].map(Option::unwrap_or_default));
            }
            cells.push(if row.is_met { style("met").green() } else { style("not met").red() }.to_string());
            cells
        });
        parts.push(table(&header, rows));
    }
    let verdict = style(&search.sentences[0]).bold();
    let mut lines = vec![if search.is_met { verdict.green() } else { verdict.red() }.to_string()];
    lines.extend(search.sentences[1..].iter().map(|sentence| study::shown(sentence)));
    parts.push(lines.join("\n") + "\n");
    parts.extend(search.yaml.clone());
    if console::user_attended() {
        parts.insert(0, String::new());
    }
    parts
}

fn next_step(study: &Study, search: &Search, saved: Option<&Saved>, was_asked_to_save: bool) -> String {
    match saved {
        Some(Saved { name, file }) if study.names_its_variants() => {
            format!("Saved as variant {name} in {}. Add it to the benchmark's axis `variant`.\n", file.display())
        }
        Some(Saved { name, file }) => {
            let cell = text::shell_word(study.id_in(name).trim_start_matches("benchmark/"));
            format!("Saved as variant {name} in {}. Measure it with `boardrig run {cell}`.\n", file.display())
        }
        None if was_asked_to_save => "Nothing was saved.\n".to_owned(),
        None if search.is_met && search.yaml.is_some() => format!("`--save` adds this to {}.\n", study.model.id()),
        None => String::new(),
    }
}
