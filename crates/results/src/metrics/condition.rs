//! One `require` entry, such as `top1 >= 0.85` or `latency_ms < 20ms`.

use super::definitions::Role;
use super::units;
use crate::Unmet;
use boardrig_core::{Result, text};
use boardrig_recipe::Text;

/// A bound on one metric.
#[derive(Clone, Debug)]
pub struct Condition {
    pub metric: String,
    /// Whether a value below, equal to and above the bound passes.
    passes: [bool; 3],
    bound: f64,
    unit: Option<String>,
    written: String,
}

const OPERATORS: [(&str, [bool; 3]); 6] = [
    ("<=", [true, true, false]),
    (">=", [false, true, true]),
    ("==", [false, true, false]),
    ("!=", [true, false, true]),
    ("<", [true, false, false]),
    (">", [false, false, true]),
];

impl Condition {
    /// Reads it as a recipe writes it.
    pub fn parse(written: &Text) -> Result<Condition> {
        Condition::read(written).ok_or_else(|| {
            written
                .error(format!("`{}` is not a condition", written.value))
                .help("write a metric, one of < <= == != >= >, and a number, like `top1 >= 0.85`")
        })
    }

    fn read(written: &str) -> Option<Condition> {
        let &(operator, passes) = OPERATORS.iter().find(|(operator, _)| written.contains(operator))?;
        let (metric, rest) = written.split_once(operator)?;
        let [metric, rest] = [metric, rest].map(str::trim);
        let number = rest.trim_end_matches(|c: char| c.is_alphabetic() || "%°".contains(c));
        let bound = number.trim().parse().ok().filter(|bound: &f64| bound.is_finite())?;
        let unit = Some(rest[number.len()..].to_owned()).filter(|unit| !unit.is_empty());
        let is_name = !metric.is_empty() && !metric.contains(char::is_whitespace);
        is_name.then(|| Condition { metric: metric.into(), passes, bound, unit, written: written.trim().into() })
    }

    /// Why the condition does not hold for all these values of its metric, if it does not. No value is a failure too.
    pub fn unmet<'a>(
        &self,
        values: &[f64],
        unit: Option<&str>,
        known: impl Iterator<Item = &'a String>,
    ) -> Option<Unmet> {
        let detail = if values.is_empty() {
            format!("there is no metric {} ({})", self.metric, text::suggest(&self.metric, known))
        } else {
            self.failure(values, unit.or_else(|| units::of_name(&self.metric)))?
        };
        Some(Unmet { condition: self.written.clone(), metric: self.metric.clone(), detail, ..Unmet::default() })
    }

    fn failure(&self, values: &[f64], unit: Option<&str>) -> Option<String> {
        if let Some(why) = values.iter().find_map(|value| self.wrong_scale(*value, unit)) {
            return Some(why);
        }
        let bound = match (self.unit.as_deref(), unit) {
            (None, _) => Some(self.bound),
            (Some("%"), None) => Some(self.bound / 100.0),
            (Some(from), to) => to.and_then(|to| units::convert(self.bound, from, to)),
        };
        let Some(bound) = bound else { return Some(format!("{} is not measured in such a unit", self.metric)) };
        let value = *values.iter().find(|value| !self.holds(**value, bound))?;
        // Rounding must not make a failing value look like a passing one.
        let short = text::number(value);
        let looks_passing = short.parse().is_ok_and(|shown| self.holds(shown, bound));
        Some(format!("{} is {}", self.metric, if looks_passing { value.to_string() } else { short }))
    }

    fn holds(&self, value: f64, bound: f64) -> bool {
        value.partial_cmp(&bound).is_some_and(|order| self.passes[(order as i8 + 1) as usize])
    }

    /// Why the bound and the value are on different scales, a share of 1 and a percentage, if they are.
    fn wrong_scale(&self, value: f64, unit: Option<&str>) -> Option<String> {
        let metric = &self.metric;
        let [bound, shown] = [self.bound, value].map(text::number);
        let role = Role::of(metric);
        let is_score = role.is_scored() && role != Role::Deviation;
        let [below_passes, _, above_passes] = self.passes;
        let is_floor_of_share = above_passes && !below_passes && self.bound > 0.0 && self.bound <= 1.0;
        let is_ceiling_of_percent = below_passes && !above_passes && self.bound >= 1.0;
        let no_share = format!("{metric} is {shown}, which is no share of 1: give it `unit: '%'` in its parser");
        match (self.unit.as_deref(), unit) {
            (Some("%"), None) if value.abs() > 1.0 => Some(no_share),
            (None, None) if is_score && is_floor_of_share && value > 1.0 => Some(no_share),
            (None, None) if is_score && is_ceiling_of_percent && value.abs() <= 1.0 => {
                Some(format!("{metric} is a share of 1, so this could never fail: write `{bound}%`"))
            }
            (None, Some("%")) if is_floor_of_share => {
                let percent = text::number(self.bound * 100.0);
                Some(format!("{metric} is a percentage: write `{percent}%`, or `{bound}%` if that is meant"))
            }
            _ => None,
        }
    }
}
