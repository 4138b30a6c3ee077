//! Which gate a metric has, how much that allows in the metric's own unit, and what is too good to be true.

use crate::metrics::{stats, units};
use crate::{Figure, Measurement, Metric};
use boardrig_core::text;
use boardrig_recipe::{Allowance, Better, Pipeline};

/// A speed-up by more than this factor is more likely a broken benchmark than a faster one.
const MAX_SPEED_UP: f64 = 20.0;

/// Whether the default gate applies. Companions, such as a tool's maximum, are too noisy to gate beside another figure.
pub(super) fn is_gated_by_default(cell: &Measurement, metric: &Metric) -> bool {
    let has_headline = cell.metrics.values().any(|other| other.better.is_some() && !other.companion);
    metric.better.is_some() && !(metric.companion && has_headline)
}

/// How much worse the pipeline lets one of a cell's metrics get, and which way is better. `None` without a gate.
pub fn gate_of(
    pipeline: &Pipeline,
    cell: &Measurement,
    name: &str,
    metric: &Metric,
) -> Option<(Allowance, Option<Better>)> {
    let Some(gate) = pipeline.gates.get(name) else {
        let has_default = pipeline.gates.is_empty() && is_gated_by_default(cell, metric);
        return has_default.then(|| (Allowance::default_gate(), metric.better));
    };
    let allowance = gate.allowance(&cell.benchmark, &cell.axes);
    allowance.amount.is_some().then(|| (allowance.clone(), gate.better.or(metric.better)))
}

/// The metric's direction and its allowance in its own unit, or why the gate cannot be applied.
pub(super) fn limits(name: &str, metric: &Metric, allowance: &Allowance, from: f64) -> Result<(Better, f64), String> {
    let better = metric.better.ok_or_else(|| {
        format!("the gate on {name} does not know which way is better: add `better: lower` or `better: higher` to it")
    })?;
    let written = &allowance.written;
    let allowed = allowance.around(from, metric.unit.as_deref()).ok_or_else(|| {
        let unit = metric.unit.as_deref().unwrap_or("no unit");
        format!("the gate of {written} does not fit {name} ({unit}): write a share such as `5%`")
    })?;
    let value = text::number(from);
    let stated_unit = allowance.amount.as_ref().map_or("", |(_, unit)| unit);
    let is_share = metric.unit.is_none() && from > 0.0 && from < 1.0;
    if stated_unit == "pp" && metric.unit.is_none() && from > 1.0 {
        return Err(format!(
            "the gate of {written} is for a share, and {name} is {value}: give the metric `unit: '%'` if it is a percentage"
        ));
    }
    if stated_unit.is_empty() && is_share && allowed >= 0.5 {
        return Err(format!(
            "the gate of {written} is on another scale than {name}, which is {value}: write `{written}pp` or `{written}%`"
        ));
    }
    let whole = if metric.unit.is_none() { 1.0 } else { 100.0 };
    if stated_unit == "pp" && allowed >= whole {
        return Err(format!("the gate of {written} on {name} can never fail: write a smaller one"));
    }
    if better == Better::Higher && from > 0.0 && allowed >= from {
        return Err(format!("the gate of {written} can never fail, since {name} is only {value}: write a smaller one"));
    }
    // A change of exactly the allowance passes, however the arithmetic rounds.
    Ok((better, allowed + from.abs() * 1e-12))
}

/// The reason, if this is a time or a rate that became too good to be true.
pub(super) fn implausible(name: &str, old: &Figure, new: &Metric) -> Option<String> {
    let unit = new.unit.as_deref()?;
    if new.invocations.is_empty() || old.scope != new.scope || old.origin.is_some() {
        return None;
    }
    let from = old.converted(Some(unit))?.value();
    // A few invocations that did no work would pull the level down, so the best fifth decides.
    let values = stats::sorted(&new.observations());
    let fifth = values.len() / 5;
    let (to, factor) = match new.better? {
        Better::Lower => units::convert(1.0, unit, "s").map(|_| (values[fifth], from / values[fifth]))?,
        Better::Higher => (values[values.len() - 1 - fifth], values[values.len() - 1 - fifth] / from),
    };
    let [before, now] = [from, to].map(|value| new.notation().amount(value));
    let why = format!("{name} went from {before} to {now}, and a speed-up of over {MAX_SPEED_UP} times is implausible");
    (from > 0.0 && factor > MAX_SPEED_UP).then_some(why)
}
