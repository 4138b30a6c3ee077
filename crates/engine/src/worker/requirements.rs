//! Checks a cell's result against its benchmark's `require` and its backend's `expect`.
//!
//! The lab's failures never count against a condition. Without a valid result, only what the conversion or a simulator
//! gave is checked.

use super::scoring::RANDOM_INPUTS;
use crate::outcome::Outcome;
use crate::plan::Measure;
use boardrig_board::measure::IsSure;
use boardrig_core::{Class, Error};
use boardrig_results::metrics::definitions::Role;
use boardrig_results::metrics::{Condition, units};
use boardrig_results::{Category, Failure, Finding, Measurement, Metric, Status, Unmet};
use std::sync::Arc;

/// The outcome that a measurement amounts to, before any baseline is looked at.
pub fn conclude(measure: &Measure, mut measurement: Measurement) -> Outcome {
    let status = measurement.status;
    let class = match status {
        Status::Failed => Some(Class::Failed),
        Status::Invalid | Status::LabError => Some(Class::Lab),
        _ => None,
    };
    let Failure { error, help, .. } = measurement.failure.clone();
    let error = error.map(|message| Error { help, ..Error::failed(message) });
    let flags = measurement.flags.clone();
    let mut outcome = Outcome { status, class, error, seconds: measurement.seconds, flags, ..Outcome::default() };
    let required = measure.require.iter().filter_map(|condition| unmet(condition, &measurement));
    let expect = measure.model.iter().flat_map(|model| &model.expect);
    for mut unmet in required.chain(expect.filter_map(|condition| clearly_unmet(condition, &measurement))) {
        if Role::of(&unmet.metric) == Role::Quantised
            && let Some(layers) = measurement.conditions.facts.get("left_in_float")
        {
            unmet.detail += &format!("; left in float: {layers}");
        }
        if Role::of(&unmet.metric).is_placement() {
            unmet.cpu_ops = measurement.conditions.facts.get("cpu_op_names").cloned();
        }
        if let Some(place) = measurement.metrics.get(&unmet.metric).and_then(where_it_deviates) {
            unmet.detail += &place;
        }
        outcome.fail_gate(Finding::Unmet(unmet));
    }
    for finding in measurement.judgement.findings.iter().filter(|finding| matches!(finding, Finding::ScoreUnmet(_))) {
        outcome.fail_gate(finding.clone());
    }
    measurement.judgement.clear(Category::Unmet);
    measurement.judgement.findings.extend(outcome.unmet.clone());
    outcome.measurement = Some(Box::new(measurement));
    outcome
}

/// A verdict is only sure while every invocation meets the `require` on its metrics, so that more could not tip it.
pub fn also_met(measure: &Measure, is_sure: IsSure) -> IsSure {
    let require = measure.require.clone();
    Arc::new(move |so_far| {
        let is_met = require.iter().all(|condition| {
            let Some(metric) = so_far.metrics.get(&condition.metric) else { return true };
            condition.unmet(&metric.observations(), metric.unit.as_deref(), std::iter::empty()).is_none()
        });
        is_met && is_sure(so_far)
    })
}

/// Such as " for the scores in `output0`".
fn where_it_deviates(metric: &Metric) -> Option<String> {
    let place = metric.worst_in.as_ref()?;
    let is_on_noise = metric.scope.as_deref() == Some(RANDOM_INPUTS);
    let advice = if is_on_noise { " on random inputs (a dataset under `accuracy` judges it more fairly)" } else { "" };
    Some(format!(" for {place}{advice}"))
}

fn unmet(condition: &Condition, measurement: &Measurement) -> Option<Unmet> {
    let metric = measurement.metrics.get(&condition.metric);
    let is_checked = match measurement.status {
        Status::Measured => true,
        Status::Invalid => false,
        _ => metric.is_some_and(|metric| metric.invocations.is_empty()),
    };
    if !is_checked {
        return None;
    }
    let values = metric.map(values_to_check).unwrap_or_default();
    condition.unmet(&values, metric.and_then(|metric| metric.unit.as_deref()), measurement.metrics.keys())
}

/// The median, and for a count or a score that most invocations agree on, each of theirs: no noise excuses one that differs.
fn values_to_check(metric: &Metric) -> Vec<f64> {
    let all = metric.observations();
    let is_steady = 2 * all.iter().filter(|value| **value == metric.value).count() > all.len();
    if is_steady && !units::is_physical(metric.unit.as_deref()) { all } else { vec![metric.value] }
}

/// A backend's default fails only by more than the metric's interval, unless its value alone is evidence enough.
fn clearly_unmet(condition: &Condition, measurement: &Measurement) -> Option<Unmet> {
    let metric = measurement.metrics.get(&condition.metric)?;
    // A few ruined samples widen an error's interval down to zero, so that would excuse the worst of them.
    let is_error = metric.role == Role::Deviation;
    // Few samples cannot prove how large a loss is, but they can prove that there is one.
    let is_real_loss = metric.role == Role::Loss && metric.low.is_some_and(|low| low > 0.0);
    if !is_error && !is_real_loss {
        for end in metric.low.into_iter().chain(metric.high) {
            condition.unmet(&[end], metric.unit.as_deref(), std::iter::empty())?;
        }
    }
    let unmet = condition.unmet(&[metric.value], metric.unit.as_deref(), std::iter::empty())?;
    Some(Unmet { is_default: true, ..unmet })
}
