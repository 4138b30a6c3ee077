//! A metric's unit, which the end of its name usually gives.

use boardrig_core::units::spelling;
pub use boardrig_core::units::{convert, of_name, quantity};
use boardrig_recipe::MetricRule;

/// The unit in which a metric is stored: the name's, or else the parser's.
pub fn stored(metric: &str, rule: &MetricRule) -> Option<String> {
    let stated = rule.unit.as_ref().map(|unit| spelling(unit).unwrap_or(unit));
    let named = of_name(metric).filter(|named| stated.is_none_or(|stated| convert(1.0, stated, named).is_some()));
    named.or(stated).map(str::to_owned)
}

/// Whether a unit measures how fast work is done, as a time or as a rate.
pub fn is_speed(unit: Option<&str>) -> bool {
    matches!(unit.and_then(quantity), Some("time" | "rate" | "throughput"))
}

/// Whether it is that of a time, a size or another quantity, and not of a count or a score.
pub fn is_physical(unit: Option<&str>) -> bool {
    unit.and_then(quantity).is_some_and(|kind| kind != "share")
}
