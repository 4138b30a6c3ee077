//! Reads one metric from a tool's output: finds its samples, applies `take`, and converts them to the stored unit.
//!
//! A metric with `same_as` has two rules. The source's says where the numbers are, and its own what is made of them.

use super::{ONE_AT_A_TIME, Problem, Quote, captured, line_at, named, number, units};
use boardrig_core::{Error, text};
use boardrig_recipe::{At, MetricRule, Parser, Pattern, Take, Text};
use indexmap::IndexSet;
use minijinja::Value;
use regex::{Captures, Regex};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// Why a metric has no samples.
pub enum Fault {
    /// The output lacks it, which is no error if it is optional.
    Missing(Error),
    /// The output cannot be trusted.
    Failure(Error, Option<Box<Quote>>),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Failure(error, None)
    }
}

/// The samples of the parser's metric of this name.
pub fn read(parser: &Parser, name: &str, mut output: &str) -> Result<Vec<f64>, Fault> {
    let own = &parser.metrics[name];
    let repeated = own.same_as.as_ref().and_then(|other| parser.metrics.get_key_value(&other.value));
    let (source, rule) = repeated.map_or((name, own), |(source, rule)| (source.as_str(), rule));
    let pattern = rule.regex.as_ref().ok_or_else(|| Error::usage(format!("metric {name} has no `regex`")))?;
    for when in rule.when.iter().chain(&own.when) {
        when.regex()?.find(output).ok_or_else(|| missing(name, when))?;
    }
    if let Some(after) = &rule.after {
        let last = after.regex()?.find_iter(output).last().ok_or_else(|| missing(name, after))?;
        output = &output[last.end()..];
    }
    let regex = pattern.regex()?;
    // What `count` and `distinct` count: the first group that took part, or the whole match if the regex has none.
    let first_group = usize::from(regex.captures_len() > 1);
    let texts = regex.captures_iter(output).filter_map(|groups| groups.iter().skip(first_group).flatten().next());
    let printed_unit = rule.unit.as_ref().map(|unit| unit.value.clone()).or(units::stored(source, rule));
    let take = if own.take == Take::Each { rule.take } else { own.take };
    let counting = if matches!(take, Take::Count | Take::Distinct) { take } else { rule.take };
    let samples = match counting {
        Take::Count => vec![texts.count() as f64],
        Take::Distinct => vec![texts.map(|text| text.as_str()).collect::<IndexSet<_>>().len() as f64],
        _ => samples(source, rule, printed_unit.as_deref(), regex, output)?,
    };
    let count = samples.len();
    let mut values = match take {
        _ if count == 0 => return Err(missing(name, pattern)),
        Take::Only if count > 1 => {
            let error = Error::failed(format!("the output has several results: {count} values of {name}"));
            return Err(Fault::Missing(error.at(&pattern.span).help(ONE_AT_A_TIME)));
        }
        // A mean or a percentile sums up a whole run, so another one is of another run.
        Take::Each if own.statistic.is_some() && samples.iter().any(|sample| *sample != samples[0]) => {
            let help =
                format!("{ONE_AT_A_TIME}; if all are of one measurement, give the metric `take: list` or `last`");
            let error = Error::failed("the output has several results").at(&pattern.span).help(help);
            let values = format!("{name} is printed as {}", text::list(samples.into_iter().map(text::number)));
            return Err(quoting(error, Problem::SeveralValues(name.to_owned()), values));
        }
        Take::Each | Take::List | Take::Only | Take::Count | Take::Distinct => samples,
        Take::First => vec![samples[0]],
        Take::Last => vec![samples[count - 1]],
        Take::Min => Vec::from_iter(samples.into_iter().reduce(f64::min)),
        Take::Max => Vec::from_iter(samples.into_iter().reduce(f64::max)),
        Take::Sum => vec![samples.iter().sum()],
        Take::Mean => vec![samples.iter().sum::<f64>() / count as f64],
        Take::Any => vec![f64::from(samples.iter().any(|sample| *sample != 0.0))],
    };
    if let Some((from, to)) = printed_unit.zip(units::stored(name, own)) {
        values = values.into_iter().map(|value| units::convert(value, &from, &to).unwrap_or(value)).collect();
    }
    if !values.iter().all(|value| value.is_finite()) {
        return Err(Error::failed(format!("{name} is too large a number")).into());
    }
    Ok(values)
}

/// The number of each match, in the unit that the tool prints.
fn samples(name: &str, rule: &MetricRule, unit: Option<&str>, regex: &Regex, output: &str) -> Result<Vec<f64>, Fault> {
    let time_unit = unit.filter(|unit| rule.value.is_none() && units::quantity(unit) == Some("time"));
    let mut samples = Vec::new();
    let mut matched = Vec::new();
    for groups in regex.captures_iter(output) {
        matched.push(groups.get_match().range());
        let Some(first) = captured(&groups).next() else { continue };
        let used_groups = if rule.value.is_some() { groups.len() } else { 1 };
        let mut numbers =
            captured(&groups).take(used_groups).filter(|group| number::read(group.as_str(), rule.thousands).is_some());
        if numbers.any(|group| number::is_cut(regex, output, &groups, group)) {
            return Err(unreadable(name, output, first.start()));
        }
        if let Some(how) = time_unit.and_then(|unit| number::misread_time(output, groups.get_match(), first, unit)) {
            let error = Error::failed(format!("{name} {how}"))
                .help("match the unit in the regex and state it as `unit`; a `value` can add up several parts");
            return Err(quoting(error, Problem::MisreadTime(name.to_owned()), line_at(output, first.start())));
        }
        let value = match &rule.value {
            Some(expression) => evaluate(expression, regex, &groups, rule.thousands),
            None => number::read(first.as_str(), rule.thousands),
        };
        samples.push(value.ok_or_else(|| unreadable(name, output, first.start()))?);
    }
    // A line that would match but for its `NaN`, `-1` or `12,5` must not just be skipped.
    for found in number::lookalike(regex, output).iter().flat_map(|lookalike| lookalike.find_iter(output)) {
        let next = matched.partition_point(|range| range.end <= found.start());
        if matched.get(next).is_none_or(|range| range.start >= found.end()) {
            return Err(unreadable(name, output, found.start()));
        }
    }
    Ok(samples)
}

/// What a `value` expression makes of a match. A group that is no number is text to it.
fn evaluate(expression: &Text, regex: &Regex, groups: &Captures, thousands: bool) -> Option<f64> {
    static ENVIRONMENT: LazyLock<minijinja::Environment> = LazyLock::new(|| {
        let mut environment = minijinja::Environment::new();
        environment.set_fuel(Some(10_000));
        environment
    });
    let mut variables = BTreeMap::new();
    for (name, text) in [("x", captured(groups).next()?.as_str())].into_iter().chain(named(regex, groups)) {
        variables.insert(name, number::read(text, thousands).map_or(Value::from(text), Value::from));
    }
    let result =
        ENVIRONMENT.compile_expression_owned(expression.value.clone()).ok()?.eval(Value::from(variables)).ok()?;
    match result.kind() {
        minijinja::value::ValueKind::Bool => Some(f64::from(result.is_true())),
        _ => f64::try_from(result).ok().filter(|value| value.is_finite()),
    }
}

fn missing(name: &str, pattern: &At<Pattern>) -> Fault {
    let error = Error::failed(format!("no metric {name} in the output: nothing matches `{}`", pattern.text));
    Fault::Missing(error.at(&pattern.span).help("compare the regex with the task's log"))
}

fn unreadable(name: &str, output: &str, at: usize) -> Fault {
    let error = Error::failed(format!("{name} is ambiguous or not a finite number in"))
        .help("capture the whole number, with its sign and a decimal point; match what stands beside it too");
    quoting(error, Problem::UnreadableNumber(name.to_owned()), line_at(output, at))
}

fn quoting(error: Error, problem: Problem, text: String) -> Fault {
    Fault::Failure(error, Some(Box::new(Quote { problem, text })))
}
