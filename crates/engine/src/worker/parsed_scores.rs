//! The scores of a backend that says `scores_itself`, which come from the parser of its `infer` or `simulate`.
//!
//! A language model's outputs are too large to bring back, and its runtime has a program that compares them with the
//! reference's. The parser gives each score, how many things were `scored`, and a mean's standard error as
//! `NAME_stderr`. This makes metrics of those, with the same intervals as boardrig's own scores have.

use crate::LockedPlan;
use crate::plan::{Inference, Scored, Work};
use boardrig_core::{Error, Result};
use boardrig_recipe::Parser;
use boardrig_results::metrics::stats::{self, Estimate};
use boardrig_results::metrics::{Parsed, definitions};
use boardrig_results::{Flag, Measurement, Metric, Status};

const COUNT: &str = "scored";
const STANDARD_ERROR: &str = "_stderr";
/// A fact whose name ends so is a sentence for the user.
const NOTE: &str = "_note";

/// Adds the scores and the facts. `inferred` is what the parser of `infer` read, if the cell got that far.
pub fn add(
    locked: &LockedPlan,
    scored: &Scored,
    inferred: Option<Parsed>,
    measurement: &mut Measurement,
) -> Result<()> {
    let (parser, parsed, flag) = match &scored.outputs {
        Inference::OnBoard(command) => (command.parser.as_deref(), inferred, None),
        Inference::Simulated(task) => {
            let Work::Build(build) = &locked.plan.tasks[*task].work else { return Ok(()) };
            let action = locked.products.get(*task)?.action.clone();
            let parsed =
                action.map(|action| Parsed { metrics: action.metrics.into_iter().collect(), facts: action.facts });
            (build.command.parser.as_deref(), parsed, Some(Flag::Simulated))
        }
    };
    // A cell that the lab cut short never got to `infer`.
    if parsed.is_none() && measurement.status != Status::Measured {
        return Ok(());
    }
    let parsed = parsed.unwrap_or_default();
    for (name, mut score) in scores(parser.unwrap_or(&Parser::default()), &parsed)? {
        score.scope = scored.dataset.clone().or(score.scope);
        measurement.metrics.insert(name, Metric { flag, ..score });
    }
    measurement.conditions.facts.extend(parsed.facts);
    let notes = measurement.conditions.facts.extract_if(.., |name, _| name.ends_with(NOTE));
    let notes: Vec<String> = notes.map(|(_, note)| note).collect();
    measurement.add_notes(notes);
    match &scored.metric {
        Some(wanted) if !measurement.metrics.contains_key(wanted) => {
            Err(Error::failed(format!("the backend gave no {wanted} for this model")))
        }
        _ => Ok(()),
    }
}

fn scores(parser: &Parser, parsed: &Parsed) -> Result<Vec<(String, Metric)>> {
    let n = last(parsed, COUNT).unwrap_or_default() as usize;
    let mut scores = Vec::new();
    for (name, rule) in parser.metrics.iter().filter(|(name, _)| *name != COUNT && !name.ends_with(STANDARD_ERROR)) {
        let Some(value) = last(parsed, name) else { continue };
        let error = last(parsed, &format!("{name}{STANDARD_ERROR}"));
        let values = Metric { scope: rule.scope.clone(), ..estimate(name, value, error, n).into() };
        scores.push(match definitions::find(name) {
            Some(definition) => definition.entry(values),
            None => (name.clone(), definitions::from_rule(name, rule, values)),
        });
    }
    if n == 0 || scores.is_empty() {
        let help = format!("with `scores_itself`, the stage's parser needs a score, and their count as `{COUNT}`");
        return Err(Error::failed("the backend scored nothing").help(help));
    }
    Ok(scores)
}

/// Student's interval for a mean with its standard error, and Wilson's for a share.
fn estimate(name: &str, value: f64, standard_error: Option<f64>, n: usize) -> Estimate {
    let is_share = definitions::Role::of(name).is_accuracy() && (0.0..=1.0).contains(&value);
    match standard_error {
        Some(error) if n > 1 => {
            let margin = error * stats::student(0.975, (n - 1) as f64);
            Estimate { value, interval: Some((value - margin, value + margin)), n }
        }
        None if is_share && n > 0 => stats::proportion((value * n as f64).round() as usize, n),
        _ => Estimate { value, interval: None, n },
    }
}

/// A program may print a running figure, of which the last counts.
fn last(parsed: &Parsed, name: &str) -> Option<f64> {
    parsed.metrics.get(name)?.last().copied()
}
