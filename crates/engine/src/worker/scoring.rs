//! Adds to a model's measurement what its conversion reported, and its scores against the float model.
//!
//! The scores themselves are pure functions in the results crate. This reads their inputs from the files that a model's
//! stages exchange, through `arrays`, and checks that those files belong together.

use super::arrays::{self, json};
use super::pins;
use crate::build::Products;
use crate::plan::{Inference, Scored, Scoring, Work};
use crate::{LockedPlan, TaskRef};
use boardrig_core::{Digest, Error, Result, text};
use boardrig_results::layers::{LAYERS_FILE, Layers};
use boardrig_results::metrics::accuracy::outputs::{Outputs, UnusedLabels};
use boardrig_results::metrics::accuracy::{self, BOXES, Hits, Samples, Score, Scores, UNLABELLED};
use boardrig_results::metrics::definitions::{self, MODEL_BYTES, Role, SUBGRAPHS};
use boardrig_results::{Flag, Measurement, Metric};
use boardrig_store::{Action, Files};
use indexmap::IndexMap;
use serde::Deserialize;
use std::collections::HashSet;

/// What a conversion has that does not add to the model's size: the simulator's files, the model again in a form that
/// some boards load instead, and the list of its layers.
const UNCOUNTED: [&str; 3] = ["simulator", "alternative", LAYERS_FILE];
/// How many times larger or smaller than the scored samples the calibration samples may be.
const MAX_SCALE_RATIO: f64 = 10.0;
/// The scope of scores that had no dataset.
pub const RANDOM_INPUTS: &str = "random inputs";

/// What `prepare` says of its samples.
#[derive(Deserialize)]
pub struct Summary {
    rms: f64,
    pub digests: Vec<String>,
    /// How many samples the whole dataset has.
    #[serde(default)]
    pub available: usize,
    /// What the dataset's reader left out or assumed.
    #[serde(default)]
    notes: Vec<String>,
}

impl TaskRef<'_> {
    /// What this finished task says of a conversion's layers, if it says anything.
    pub fn layers(&self) -> Result<Option<Layers>> {
        json(&self.locked.products.get(self.index)?.files, LAYERS_FILE)
    }

    /// What this finished `prepare` stage says of its samples.
    pub(crate) fn samples(&self) -> Result<Option<Summary>> {
        json(&self.locked.products.get(self.index)?.files, "summary.json")
    }
}

/// An operator on the CPU costs little at the model's end, and much between two parts on the accelerator.
pub fn split_graph(action: &Action) -> Option<String> {
    let parts = *action.metrics.get(SUBGRAPHS.name)?.last().filter(|parts| **parts > 1.0)?;
    let names = action.facts.get("cpu_op_names").map(|names| format!(": {names}")).unwrap_or_default();
    Some(format!("operators on the CPU split the model into {parts} subgraphs{names}"))
}

/// Adds what the conversion said of itself, which is known even if the board never answers.
pub fn add_conversion(locked: &LockedPlan, model: &Scoring, measurement: &mut Measurement) -> Result<()> {
    let product = locked.products.get(model.conversion)?;
    if let (Work::Build(build), Some(action)) = (&locked.plan.tasks[model.conversion].work, &product.action) {
        let mut reported = pins::build_metrics(build, action);
        reported.retain(|_, metric| metric.role != Role::Similarity);
        for metric in reported.values_mut() {
            // No compiler has timed a board.
            if metric.unit.as_deref() == Some("ms") || metric.role == Role::Rate {
                metric.flag = Some(Flag::Estimated);
            }
        }
        add_missing(measurement, reported, action);
    }
    let uncounted = UNCOUNTED.iter().map(|name| product.files.select(name).map_or(0, |files| files.size()));
    let bytes = product.files.size() - uncounted.sum::<u64>();
    let (name, size) = MODEL_BYTES.entry(Metric { value: bytes as f64, n: 1, ..Metric::default() });
    measurement.metrics.entry(name).or_insert(size);
    if model.scored.is_none() {
        measurement.add_notes(["this backend only times: nothing checked that the outputs are right".to_owned()]);
    }
    Ok(())
}

/// Adds a build's metrics and facts, where the board has given none of that name.
fn add_missing(measurement: &mut Measurement, metrics: IndexMap<String, Metric>, action: &Action) {
    for (name, metric) in metrics {
        measurement.metrics.entry(name).or_insert(metric);
    }
    for (name, fact) in &action.facts {
        measurement.conditions.facts.entry(name.clone()).or_insert_with(|| fact.clone());
    }
}

/// Gives another name to each of a model's own scores whose name the cell already has, and says so.
fn rename_taken(scores: IndexMap<String, Metric>, measurement: &mut Measurement) -> IndexMap<String, Metric> {
    let mut renamed = IndexMap::new();
    for (name, score) in &scores {
        let mut free = name.clone();
        while measurement.metrics.contains_key(&free) || (free != *name && scores.contains_key(&free)) {
            free = definitions::own(&free);
        }
        if free != *name {
            measurement.add_notes([format!("the cell already has {name}, so the one from `score` is named {free}")]);
        }
        let role = Role::of(&free);
        renamed.insert(free, Metric { role, ..score.clone() });
    }
    renamed
}

/// Scores a board's or a simulator's `outputs`. `own` is what the model's own step made of them.
pub fn add_scores(
    products: &Products,
    model: &Scoring,
    outputs: &Files,
    own: Option<&Action>,
    measurement: &mut Measurement,
) -> Result<()> {
    let Some(scored) = &model.scored else { return Ok(()) };
    let samples = &products.get(scored.samples)?.files;
    let summary = json::<Summary>(samples, "summary.json")?;
    measurement.add_notes(summary.iter().flat_map(|summary| summary.notes.clone()));
    if let Some(calibration) = scored.calibration
        && scored.dataset.is_some()
    {
        measurement.add_notes(compare_calibration(&products.get(calibration)?.files, samples)?);
    }
    let float = &products.get(scored.float)?.files;
    let described: Outputs =
        json(float, "outputs.json")?.ok_or_else(|| Error::failed("the float model's stage left no outputs.json"))?;
    measurement.add_notes(excuse_unused_labels(&described, scored)?);
    let pairs = arrays::pairs(&described, float, outputs)?;
    let labels = arrays::labels(samples)?;
    // A model's own step may give a `map` of its own.
    let wants_boxes = scored.metric.as_ref().map_or(scored.own_score.is_none(), |name| BOXES.contains(&name.as_str()));
    let truth = if wants_boxes && described.unused_labels.is_none() { json(samples, "truth.json")? } else { None };
    let known = Samples { are_random: scored.dataset.is_none(), labels: labels.as_deref(), truth: truth.as_ref() };
    let Scores { scores, notes } = accuracy::score(&described, &pairs, known)?;
    measurement.add_notes(notes);

    let flag = matches!(scored.outputs, Inference::Simulated(_)).then_some(Flag::Simulated);
    let scope = Some(scored.dataset.clone().unwrap_or_else(|| RANDOM_INPUTS.to_owned()));
    let digests = summary.map(|summary| summary.digests);
    let same_samples = Digest::of_json(&(&digests, &labels)).short();
    for Score { metric, estimate, right, place } in scores {
        let hits = right.map(|right| Hits::new(same_samples.clone(), &right));
        // The float model ran on this machine, whatever ran the converted one.
        let flag = if metric.role == Role::FloatScore { None } else { flag };
        let values = Metric { scope: scope.clone(), flag, hits, worst_in: place, ..estimate.into() };
        measurement.metrics.extend([metric.entry(values)]);
    }
    if let (Some(step), Some(action)) = (&scored.own_score, own) {
        let n = digests.map_or(pairs[0].float.count, |digests| digests.len());
        let mut reported = pins::build_metrics(step, action);
        for metric in reported.values_mut() {
            *metric = Metric { scope: scope.clone(), flag, n, ..std::mem::take(metric) };
        }
        let reported = rename_taken(reported, measurement);
        add_missing(measurement, reported, action);
    }
    match scored.metric.as_ref().filter(|wanted| !measurement.metrics.contains_key(*wanted)) {
        Some(wanted) => Err(not_given(wanted, &described)),
        None => Ok(()),
    }
}

/// Labels that fit no output stop the run, unless something else was asked to judge it. Then this may give a note.
fn excuse_unused_labels(described: &Outputs, scored: &Scored) -> Result<Option<String>> {
    let Some(UnusedLabels { message, help }) = &described.unused_labels else { return Ok(None) };
    if scored.own_score.is_some() {
        Ok(None)
    } else if scored.metric.as_deref().is_some_and(|metric| UNLABELLED.contains(&metric)) {
        Ok(Some(message.clone()))
    } else {
        Err(Error::failed(message).help(help))
    }
}

/// The error for a metric that the benchmark asks for in vain.
fn not_given(wanted: &str, described: &Outputs) -> Error {
    let error = Error::failed(format!("these samples and outputs do not give {wanted}"));
    match &described.unused_labels {
        Some(unused) if !UNLABELLED.contains(&wanted) => error.help(format!("{}; {}", unused.message, unused.help)),
        _ => error.help(
            "it needs a dataset, and an output of its kind: state that in the model, like `outputs: {NAME: classes}`; \
             top5 also needs over five classes",
        ),
    }
}

/// Refuses calibration samples on another scale, and says if the scored ones are not held out.
fn compare_calibration(calibration: &Files, samples: &Files) -> Result<Option<String>> {
    let (Some(calibration), Some(scored)) =
        (json::<Summary>(calibration, "summary.json")?, json::<Summary>(samples, "summary.json")?)
    else {
        return Ok(None);
    };
    let ratio = calibration.rms / scored.rms;
    if !(1.0 / MAX_SCALE_RATIO..=MAX_SCALE_RATIO).contains(&ratio) {
        let message = format!("the calibration samples are mis-scaled: {} times the scored ones", text::number(ratio));
        return Err(Error::failed(message).help("give both datasets the same scale, that before `mean` and `std`"));
    }
    let used: HashSet<_> = calibration.digests.iter().collect();
    let shared = scored.digests.iter().filter(|digest| used.contains(digest)).count();
    let n = scored.digests.len();
    Ok((shared > 0).then(|| format!("{shared} of the {n} scored samples also calibrated the model, which flatters it")))
}
