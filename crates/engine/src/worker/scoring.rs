//! Adds to a model's measurement what its conversion reported, and its scores against the float model.
//!
//! The scores themselves are pure functions in the results crate. This reads their inputs from the files that a model's
//! stages exchange, through `arrays`, and checks that those files belong together.

use super::arrays::{self, json, tensors};
use super::pins;
use crate::LockedPlan;
use crate::build::Products;
use crate::plan::{Inference, Scoring, Work};
use boardrig_core::{Digest, Error, Result, text};
use boardrig_results::metrics::accuracy::{self, BOXES, Hits, Score, Tensor};
use boardrig_results::metrics::definitions::{
    self, AGREEMENT, FLOAT_MAP, FLOAT_TOP1, MAP, MODEL_BYTES, Role, SUBGRAPHS,
};
use boardrig_results::metrics::detection;
use boardrig_results::{Flag, Measurement, Metric};
use boardrig_store::{Action, Files};
use indexmap::IndexMap;
use serde::Deserialize;
use std::collections::HashSet;

/// How many times larger or smaller than the scored samples the calibration samples may be.
const MAX_SCALE_RATIO: f64 = 10.0;
/// With fewer samples, a sound model's interval may reach down to chance too.
const MIN_SAMPLES_FOR_CHANCE: usize = 50;

/// What `prepare` says of its samples.
#[derive(Deserialize)]
struct Summary {
    rms: f64,
    digests: Vec<String>,
    /// How many class names were numbered alphabetically, for want of a list.
    sorted_names: Option<usize>,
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
    let bytes = product.files.size() - product.files.select("simulator").map_or(0, |files| files.size());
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
    if let Some(calibration) = scored.calibration
        && scored.dataset.is_some()
    {
        measurement.add_notes(compare_calibration(&products.get(calibration)?.files, samples)?);
    }
    let float = tensors(&products.get(scored.float)?.files, &[])?;
    let outputs = tensors(outputs, &float)?;
    let labels = labels(samples, &float, measurement)?;
    let mut scores = accuracy::score(&outputs, &float, labels.as_deref())?;
    // On noise every class is about as likely, and any rounding changes the winner.
    scores.retain(|score| scored.dataset.is_some() || score.metric != AGREEMENT);
    // A model with its own step, or scored for something else, may have a head that is not YOLO's.
    let wants_boxes = scored.metric.as_ref().map_or(scored.own_score.is_none(), |name| BOXES.contains(&name.as_str()));
    if let Some(truth) = json(samples, "truth.json")?
        && let Some(task) = model.described_by
        && let Some(size) = products.model(task)?.image_size()
        && wants_boxes
    {
        let of_float = detection::score(&float, size, &truth)?.into_iter().find(|(metric, _)| *metric == MAP);
        scores.extend(detection::score(&outputs, size, &truth)?.into_iter().map(|(def, map)| Score::new(def, map)));
        scores.extend(of_float.map(|(_, map)| Score::new(FLOAT_MAP, map)));
    }
    let flag = matches!(scored.outputs, Inference::Simulated(_)).then_some(Flag::Simulated);
    let scope = Some(scored.dataset.clone().unwrap_or_else(|| "random inputs".to_owned()));
    let digests = json::<Summary>(samples, "summary.json")?.map(|summary| summary.digests);
    let same_samples = Digest::of_json(&(digests, &labels)).short();
    for Score { metric, estimate, right } in scores {
        let hits = right.map(|right| Hits::new(same_samples.clone(), &right));
        // The float model ran on this machine, whatever ran the converted one.
        let flag = if metric.role == Role::FloatScore { None } else { flag };
        measurement.metrics.extend([metric.entry(Metric { scope: scope.clone(), flag, hits, ..estimate.into() })]);
    }
    let n = float[0].shape[0] as usize;
    if let (Some(step), Some(action)) = (&scored.own_score, own) {
        let mut reported = pins::build_metrics(step, action);
        for metric in reported.values_mut() {
            *metric = Metric { scope: scope.clone(), flag, n, ..std::mem::take(metric) };
        }
        let reported = rename_taken(reported, measurement);
        add_missing(measurement, reported, action);
    }
    let chance = 1.0 / (float[0].values.len() / n) as f64;
    let float_top1 = measurement.metrics.get(FLOAT_TOP1.name).and_then(|top1| top1.low);
    if n >= MIN_SAMPLES_FOR_CHANCE && float_top1.is_some_and(|low| low <= chance) {
        let note =
            "the float model itself does no better than guessing: check the model's `input` and the labels' order";
        measurement.add_notes([note.to_owned()]);
    }
    match scored.metric.as_ref().filter(|wanted| !measurement.metrics.contains_key(*wanted)) {
        Some(wanted) => Err(Error::failed(format!("these samples and outputs do not give {wanted}")).help(
            "top1 and top5 need labels for the model's classes, and one output that is a list of enough class scores",
        )),
        None => Ok(()),
    }
}

/// The samples' classes, unless they were numbered from only some of the model's.
fn labels(samples: &Files, float: &[Tensor], measurement: &mut Measurement) -> Result<Option<Vec<i64>>> {
    let names = json::<Summary>(samples, "summary.json")?.and_then(|summary| summary.sorted_names);
    if let Some((names, classes)) = names.zip(accuracy::classes(float)).filter(|(names, classes)| names != classes) {
        measurement.add_notes([format!(
            "the labels were not used: they have {names} names, and the model has {classes} classes; \
             list those in the dataset's `classes`"
        )]);
        return Ok(None);
    }
    arrays::labels(samples)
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
