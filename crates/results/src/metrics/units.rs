//! A metric's unit and direction, which its name usually gives.

use boardrig_core::units::spelling;
pub use boardrig_core::units::{convert, of_name, quantity};
use boardrig_recipe::{Better, MetricRule};

/// The unit in which a metric is stored: the name's, or else the parser's.
pub fn stored(metric: &str, rule: &MetricRule) -> Option<String> {
    let stated = rule.unit.as_ref().map(|unit| spelling(unit).unwrap_or(unit));
    let named = of_name(metric).filter(|named| stated.is_none_or(|stated| convert(1.0, stated, named).is_some()));
    named.or(stated).map(str::to_owned)
}

/// Which way is better: as the parser says, or else as the unit suggests. Where neither tells, nothing is ranked.
pub fn better(metric: &str, rule: &MetricRule) -> Option<Better> {
    rule.better.or_else(|| match quantity(&stored(metric, rule)?)? {
        "time" | "power" | "energy" | "size" | "temperature" => Some(Better::Lower),
        "rate" | "throughput" | "work per power" | "work per energy" => Some(Better::Higher),
        _ => None,
    })
}

/// Whether a unit measures how fast work is done, as a time or as a rate.
pub fn is_speed(unit: Option<&str>) -> bool {
    matches!(unit.and_then(quantity), Some("time" | "rate" | "throughput"))
}
