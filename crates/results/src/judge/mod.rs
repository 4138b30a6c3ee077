//! Verdicts, their causes, and change points. `docs/baselines.md` gives the method and its error rates.
//!
//! `gates` applies a pipeline's gates to a cell, `ruling` and `hidden` decide each figure, and `noise` and `drift` say what chance
//! can explain. Apart from reading and writing the baseline, everything here is a pure function of results.

mod accept;
pub mod causes;
pub mod change_points;
pub mod compare;
mod drift;
mod gates;
mod hidden;
mod noise;
pub mod paired;
mod renewal;
mod ruling;
#[cfg(test)]
mod simulation;
pub mod tails;

pub use accept::{Candidate, accept};
pub use gates::{Judge, MAX_ATTEMPTS, Next};

use crate::Metric;
use boardrig_core::text;

/// In one sentence. The report and the JSON have them all.
const MAX_CAUSES: usize = 5;

/// Whether a metric is a share of a dataset, which is shown in percent and changes by percentage points.
pub fn is_score(metric: &Metric) -> bool {
    let scored = metric.invocations.is_empty() && metric.unit.is_none() && metric.statistic.is_none();
    scored && metric.low.is_some() && metric.value.abs() <= 1.0
}

/// A value of this metric, without its unit. A cosine needs more digits than most figures.
pub fn digits(metric: &Metric, value: f64) -> String {
    match &metric.unit {
        None if is_score(metric) => format!("{:.2}%", value * 100.0),
        None if metric.statistic.is_some() && (0.9..=1.0).contains(&value) => format!("{value:.5}"),
        _ => text::number(value),
    }
}

/// A value of this metric, with its unit.
pub fn amount(metric: &Metric, value: f64) -> String {
    match &metric.unit {
        Some(unit) => format!("{} {unit}", text::number(value)),
        None => digits(metric, value),
    }
}

/// A change of this metric, such as `+41%` or `-0.80pp`.
pub fn difference(metric: &Metric, from: f64, to: f64) -> String {
    let percent = (to - from) / from.abs() * 100.0;
    if from == to {
        "0%".to_owned()
    } else if is_score(metric) {
        format!("{:+.2}pp", (to - from) * 100.0)
    } else if !percent.is_finite() {
        format!("{}{}", if to > from { "+" } else { "" }, amount(metric, to - from))
    } else if percent.abs() < 0.05 {
        "0.0%".to_owned()
    } else if (10.0..99.5).contains(&percent.abs()) || percent >= 99.5 {
        format!("{percent:+.0}%")
    } else {
        format!("{percent:+.1}%")
    }
}

/// A change with both its ends, such as `50 ms → 70 ms (+40%)`.
fn transition(metric: &Metric, from: f64, to: f64) -> String {
    format!("{} → {} ({})", amount(metric, from), amount(metric, to), difference(metric, from, to))
}

/// What a judged metric did, and why: `latency_ms +41% (7 ms → 9.870 ms, gate 5%): toolchain sdk 1.2.8 → 1.2.9`.
pub fn sentence(name: &str, metric: &Metric, causes: &[String]) -> Option<String> {
    let change = metric.change.as_ref()?;
    let gate = change.gate.as_ref().map(|gate| format!(", gate {gate}")).unwrap_or_default();
    let (from, to) = (amount(metric, change.from), amount(metric, metric.value));
    let why = Vec::from_iter(change.reason.iter().cloned().chain(causes::first(causes, MAX_CAUSES)));
    let why = if why.is_empty() { "nothing that is recorded differs".to_owned() } else { why.join("; ") };
    Some(format!("{name} {} ({from} → {to}{gate}): {why}", change.text))
}
