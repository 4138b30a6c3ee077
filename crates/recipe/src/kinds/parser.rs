//! `kind: parser`: how to read metrics and failures from a tool's output.
//!
//! A parser is a recipe of its own, or is written in place under `parse`. The `results` crate applies it.

use crate::pattern::can_match_output;
use crate::{At, Pattern, ShortOr, Text};
use boardrig_core::{Error, text, units};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A parser's name, or a parser written in place.
pub type ParserChoice = ShortOr<Text, Parser>;

/// How to read a tool's output.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Parser {
    /// The numbers to read, by name. A suffix such as `_ms`, `_w`, `_c` or `_pct` fixes the unit that is stored. With
    /// `_per_s`, `_per_w` and `_per_j`, higher is better.
    pub metrics: IndexMap<String, MetricRule>,
    /// Text to keep with the result, such as a runtime's version: the first group of the first match.
    pub facts: IndexMap<String, At<Pattern>>,
    /// Facts that list every match, such as the operators left on the CPU. Further groups follow the first in brackets.
    pub names: IndexMap<String, At<Pattern>>,
    /// Patterns that mean failure, whatever the exit status.
    pub fail_on: Vec<At<Pattern>>,
    /// Patterns that mean failure, each under the cause to report. The earliest in the output is reported. Unlike
    /// `fail_on`, these add up under `extends`.
    pub failures: IndexMap<String, At<Pattern>>,
    /// For a tool that times several models: `boardrig parse` lists each match as a row, with its named groups as
    /// columns.
    pub rows: Option<At<Pattern>>,
    /// A pattern that the tool prints for each result; output with several results fails. With a group, each different
    /// text is a result. Without one, each match is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<At<Pattern>>,
}

/// How to read one metric.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MetricRule {
    /// The first group that takes part in a match is the number, and `0x` starts a hexadecimal one. A match without
    /// such a group is skipped, so `PMIC@\S+|@([0-9.]+)C` leaves one sensor out.
    pub regex: Option<At<Pattern>>,
    /// In place of `regex`: another metric of this parser, whose values this one repeats.
    pub same_as: Option<Text>,
    /// Only the output after the last match of this is read.
    pub after: Option<At<Pattern>>,
    /// Without a match of this the metric is missing, so that a count is unknown rather than 0.
    pub when: Option<At<Pattern>>,
    /// What to make of several matches. By default `each` is a sample.
    pub take: Take,
    /// A minijinja expression that computes the sample from the number `x` and the regex's named groups, such as
    /// `x % 2`.
    pub value: Option<Text>,
    /// Whether commas in the number group thousands.
    pub thousands: bool,
    /// The unit that the tool prints. A name such as `latency_ms` fixes the unit that is stored.
    pub unit: Option<Text>,
    /// Which direction is better, where the unit does not tell.
    pub better: Option<Better>,
    /// Lets the output lack this metric. Otherwise the task fails.
    pub optional: bool,
    /// What one printed number is, if it is not a single run: `mean`, `median`, `min` or `p99`, for example.
    pub statistic: Option<String>,
    /// What was timed, such as `inference`. Only figures with the same scope and statistic are ranked together.
    pub scope: Option<String>,
    /// Exempts the metric from the default regression gate. Beside `latency_ms`, that is the default for a `statistic`
    /// other than `mean` and `median`.
    #[serde(skip_serializing)]
    pub companion: Option<bool>,
}

/// What a metric makes of several matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Take {
    /// Every match is a sample. If the metric has a `statistic`, matches that differ are several results, and fail.
    #[default]
    Each,
    /// Every match is a sample, with or without a `statistic`, and `parse` prints a list even of one.
    List,
    /// Several matches are of different things, and give no value.
    Only,
    First,
    Last,
    Min,
    Max,
    Sum,
    Mean,
    /// 1 if any sample is not 0, and otherwise 0; `parse` prints `true` or `false`.
    Any,
    /// The number of matches.
    Count,
    /// The number of different texts captured.
    Distinct,
}

/// The direction in which a metric improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Lower,
    Higher,
}

/// Checks a `parse` that is written in place. One that is named is checked as a recipe of its own.
pub(super) fn check_parse(parse: &Option<ParserChoice>, name: &Text, errors: &mut Vec<Error>) {
    if let Some(ShortOr::Long(parser)) = parse {
        parser.check(name, errors);
    }
}

impl Parser {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        for (metric, rule) in &self.metrics {
            self.check_rule(name, metric, rule, errors);
        }
        for pattern in self.facts.values().chain(self.names.values()).chain(&self.rows) {
            check_pattern(pattern, true, errors);
        }
        for pattern in self.fail_on.iter().chain(self.failures.values()).chain(&self.result) {
            check_pattern(pattern, false, errors);
        }
    }

    fn check_rule(&self, owner: &Text, metric: &str, rule: &MetricRule, errors: &mut Vec<Error>) {
        for pattern in rule.after.iter().chain(&rule.when) {
            check_pattern(pattern, false, errors);
        }
        if let (Some(printed), Some(named)) = (&rule.unit, units::of_name(metric))
            && units::quantity(named) == Some("time")
            && units::spelling(printed).is_none()
        {
            let error = printed.error(format!("`{}` cannot be converted to the {named} of {metric}", printed.value));
            errors.push(error.help("write `ns`, `us`, `ms` or `s`, or convert the number with `value`"));
        }
        match (&rule.regex, &rule.same_as) {
            (Some(regex), None) => check_pattern(regex, rule.take != Take::Count, errors),
            (None, None) => {
                let error = owner.error(format!("metric {metric} has no `regex`"));
                errors.push(error.help("add one like `took ([0-9.]+) ms`, or `same_as` another metric"));
            }
            (None, Some(other)) if rule.after.is_none() && rule.value.is_none() => {
                let read = self.metrics.iter().filter(|(_, rule)| rule.regex.is_some()).map(|(name, _)| name);
                if !read.clone().any(|name| *name == other.value) {
                    let error = other.error(format!("this parser has no metric {} with a `regex`", other.value));
                    errors.push(error.help(text::suggest(other, read)));
                }
            }
            (_, Some(other)) => errors.push(
                other.error("`same_as` repeats another metric").help("remove this one's `regex`, `after` and `value`"),
            ),
        }
        if let (Some(value), Some(Ok(regex))) = (&rule.value, rule.regex.as_ref().map(|pattern| pattern.regex())) {
            errors.extend(check_expression(value, regex).err());
        }
    }
}

/// A metric's `value` may use only `x` and the named groups of its regex.
fn check_expression(value: &Text, regex: &regex::Regex) -> Result<(), Error> {
    let environment = minijinja::Environment::new();
    let expression = environment
        .compile_expression(value.as_str())
        .map_err(|cause| value.error(format!("invalid expression: {cause}")).help("write one like `x / 4`"))?;
    let known: Vec<&str> = regex.capture_names().flatten().chain(["x"]).collect();
    let unknown = expression.undeclared_variables(false).into_iter().filter(|name| !known.contains(&name.as_str()));
    let Some(name) = unknown.min() else { return Ok(()) };
    Err(value.error(format!("`{name}` is undefined")).help(text::suggest(&name, known)))
}

fn check_pattern(pattern: &At<Pattern>, needs_group: bool, errors: &mut Vec<Error>) {
    let error = match regex_syntax::ParserBuilder::new().multi_line(true).build().parse(&pattern.text) {
        Err(cause) => pattern.error(format!("invalid regex: {}", cause.to_string().lines().last().unwrap_or_default())),
        Ok(parsed) if needs_group && parsed.properties().explicit_captures_len() == 0 => {
            pattern.error("the regex captures nothing").help("put the value in parentheses, like `took ([0-9.]+) ms`")
        }
        Ok(parsed) if can_match_output(&parsed) => return,
        Ok(_) => pattern.error("the regex, or one of its alternatives, can never match").help(
            "a parser sees no colour codes, carriage returns or other control characters; \
             put `\\` before a `^` or `$` that stands for itself",
        ),
    };
    errors.push(error);
}
