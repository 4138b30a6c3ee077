//! Adds to a model's measurement what its conversion reported, and its scores against the float model.

use super::arrays::{self, json, tensors};
use super::{Session, pins};
use crate::plan::{Inference, Scored, Scoring, TaskIndex, Work};
use boardrig_core::{Context, Digest, Error, Result, TaskContext, text};
use boardrig_results::metrics::accuracy::{self, BOXES, Hits, Score, Tensor};
use boardrig_results::metrics::definitions::{AGREEMENT, FLOAT_MAP, FLOAT_TOP1, MAP, MODEL_BYTES, Role, SUBGRAPHS};
use boardrig_results::metrics::{Condition, detection};
use boardrig_results::{Finding, Flag, Measurement, Metric, Unmet};
use boardrig_store::{self as store, Action, Files, Inputs};
use serde::Deserialize;
use std::collections::HashSet;
use std::path::Path;

/// How many times larger or smaller than the scored samples the calibration samples may be.
const MAX_SCALE_RATIO: f64 = 10.0;

/// What `prepare` says of its samples.
#[derive(Deserialize)]
struct Summary {
    rms: f64,
    digests: Vec<String>,
    /// How many class names were numbered alphabetically, for want of a list.
    sorted_names: Option<usize>,
}

/// Why a build's backend cannot take its model, if it cannot.
pub fn refusal(work: &Work, inputs: &Inputs) -> Result<Option<String>> {
    let Work::Build(build) = work else { return Ok(None) };
    let (Some(demands), Some(files)) = (&build.converts, inputs.get("model")) else { return Ok(None) };
    let ([item], true) = (&files.0.values().collect::<Vec<_>>()[..], files.size() < 1 << 31) else {
        return Err(Error::failed("`onnx` must be one file, under 2 GiB").help("name a step's file as `STEP:FILE`"));
    };
    demands.refusal(&std::fs::read(&item.from).context(|| "cannot read the model")?)
}

/// An operator on the CPU costs little at the model's end, and much between two parts on the accelerator.
pub fn split_graph(action: &Action) -> Option<String> {
    let parts = *action.metrics.get(SUBGRAPHS.name)?.last().filter(|parts| **parts > 1.0)?;
    let names = action.facts.get("cpu_op_names").map(|names| format!(": {names}")).unwrap_or_default();
    Some(format!("operators on the CPU split the model into {parts} subgraphs{names}"))
}

/// `inferred` is the folder with the board's outputs, if it gave any.
pub fn add(
    session: &Session,
    scoring: &Scoring,
    inferred: Option<&Path>,
    measurement: &mut Measurement,
    ctx: &TaskContext,
) -> Result<()> {
    // What the conversion said of itself is known even if the board never answers.
    add_reported(session, scoring.conversion, measurement, |metric| {
        // No compiler has timed a board.
        metric.flag = (metric.unit.as_deref() == Some("ms") || metric.role == Role::Rate).then_some(Flag::Estimated);
        metric.role != Role::Similarity
    })?;
    let converted = &session.products.get(scoring.conversion)?.files;
    let bytes = converted.size() - converted.select("simulator").map_or(0, |files| files.size());
    let (name, size) = MODEL_BYTES.entry(Metric { value: bytes as f64, n: 1, ..Metric::default() });
    measurement.metrics.entry(name).or_insert(size);
    let Some(scored) = &scoring.scored else {
        measurement.add_notes(["this backend only times: nothing checked that the outputs are right".to_owned()]);
        return Ok(());
    };
    let known = measurement.judgement.findings.len();
    add_scores(session, scored, scoring.input.size(), inferred, measurement)
        .map_err(|error| error.during("scoring"))?;
    for note in &measurement.judgement.findings[known..] {
        ctx.warn(note.to_string());
    }
    Ok(())
}

/// Adds those metrics of a build that `adjust` keeps, and its facts.
fn add_reported(
    session: &Session,
    task: TaskIndex,
    measurement: &mut Measurement,
    adjust: impl Fn(&mut Metric) -> bool,
) -> Result<()> {
    if let (Work::Build(build), Some(action)) = (&session.plan.tasks[task].work, &session.products.get(task)?.action) {
        for (name, mut metric) in pins::build_metrics(build, action) {
            if adjust(&mut metric) {
                measurement.metrics.entry(name).or_insert(metric);
            }
        }
        for (name, fact) in &action.facts {
            measurement.conditions.facts.entry(name.clone()).or_insert_with(|| fact.clone());
        }
    }
    Ok(())
}

fn add_scores(
    session: &Session,
    scored: &Scored,
    size: Option<(u32, u32)>,
    inferred: Option<&Path>,
    measurement: &mut Measurement,
) -> Result<()> {
    let files = |task| session.products.get(task).map(|product| &product.files);
    let (outputs, flag) = match (&scored.outputs, inferred) {
        (Inference::Simulated(task), _) => (files(*task)?.clone(), Some(Flag::Simulated)),
        (Inference::Earlier(task), _) => (files(*task)?.clone(), None),
        (Inference::OnBoard(_), Some(folder)) => (store::scan(folder, None, &session.cancel)?, None),
        (Inference::OnBoard(_), None) => return Ok(()),
    };
    let samples = files(scored.samples)?;
    if let (Some(calibration), Some(_)) = (scored.calibration, &scored.dataset) {
        measurement.add_notes(compare_calibration(files(calibration)?, samples)?);
    }
    let float = tensors(files(scored.float)?, &[])?;
    let outputs = tensors(&outputs, &float)?;
    let labels = labels(samples, &float, measurement)?;
    let mut scores = accuracy::score(&outputs, &float, labels.as_deref())?;
    // On noise every class is about as likely, and any rounding changes the winner.
    scores.retain(|score| scored.dataset.is_some() || score.metric != AGREEMENT);
    // A model with its own step, or scored for something else, may have a head that is not YOLO's.
    let wants_boxes = scored.metric.as_ref().map_or(scored.own_score.is_none(), |name| BOXES.contains(&name.as_str()));
    if let (Some(truth), Some(size), true) = (json(samples, "truth.json")?, size, wants_boxes) {
        let of_float = detection::score(&float, size, &truth)?.into_iter().find(|(metric, _)| *metric == MAP);
        scores.extend(detection::score(&outputs, size, &truth)?.into_iter().map(|(def, map)| Score::new(def, map)));
        scores.extend(of_float.map(|(_, map)| Score::new(FLOAT_MAP, map)));
    }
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
    if let Some(task) = scored.own_score {
        add_reported(session, task, measurement, |metric| {
            (metric.scope, metric.flag, metric.n) = (scope.clone(), flag, n);
            true
        })?;
    }
    let classes = (float[0].values.len() / n) as f64;
    let guesses = |top1: &&Metric| n >= 50 && top1.low.is_some_and(|low| low <= 1.0 / classes);
    if measurement.metrics.get(FLOAT_TOP1.name).filter(guesses).is_some() {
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
    let (shared, n) = (scored.digests.iter().filter(|digest| used.contains(digest)).count(), scored.digests.len());
    Ok((shared > 0).then(|| format!("{shared} of the {n} scored samples also calibrated the model, which flatters it")))
}

/// An unmet condition as a finding. One on placement names the operators that are behind it.
pub fn with_cause(mut unmet: Unmet, measurement: &Measurement) -> Finding {
    if Role::of(&unmet.metric).is_placement() {
        unmet.cpu_ops = measurement.conditions.facts.get("cpu_op_names").cloned();
    }
    Finding::Unmet(unmet)
}

/// The backends' conditions that fail by more than the metric's interval.
pub fn unexpected(scoring: &Scoring, measurement: &Measurement) -> Vec<Finding> {
    let unmet = scoring.expect.iter().filter_map(|condition| clearly_unmet(condition, measurement));
    unmet.map(|unmet| with_cause(Unmet { is_default: true, ..unmet }, measurement)).collect()
}

fn clearly_unmet(condition: &Condition, measurement: &Measurement) -> Option<Unmet> {
    let metric = measurement.metrics.get(&condition.metric)?;
    for end in metric.low.into_iter().chain(metric.high) {
        condition.unmet(&[end], metric.unit.as_deref(), std::iter::empty())?;
    }
    condition.unmet(&[metric.value], metric.unit.as_deref(), std::iter::empty())
}
