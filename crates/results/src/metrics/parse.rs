//! Applies a parser to a tool's output.

use super::{number, units};
use boardrig_core::{Error, Log, Result, text};
use boardrig_recipe::{At, MetricRule, Parser, Pattern, Take, Text};
use indexmap::{IndexMap, IndexSet};
use minijinja::Value;
use regex::{Captures, Match, Regex};
use std::collections::BTreeMap;
use std::sync::LazyLock;

const ONE_AT_A_TIME: &str = "run the tool once, with a `matrix` for the other models or settings";

#[derive(Debug, Default)]
pub struct Parsed {
    /// Each metric's samples, in the order printed and in the unit that is stored.
    pub metrics: IndexMap<String, Vec<f64>>,
    pub facts: BTreeMap<String, String>,
}

/// All that could be read, beside what is wrong.
#[derive(Default)]
pub struct Reading {
    pub parsed: Parsed,
    pub rows: Vec<serde_json::Map<String, serde_json::Value>>,
    /// A failure pattern that matched, or else several results or a number that could be misread.
    pub failure: Option<Error>,
    /// The metrics that are not optional, and that the output lacks.
    pub missing: IndexMap<String, Error>,
}

/// A failure pattern, a missing metric, several results and a number that could be misread are all errors.
pub fn parse(parser: &Parser, output: &[u8]) -> Result<Parsed> {
    read(parser, output)?.into_parsed()
}

impl Reading {
    pub(super) fn into_parsed(self) -> Result<Parsed> {
        self.failure.or(self.missing.into_values().next()).map_or(Ok(self.parsed), Err)
    }
}

/// Reads as much as it can. An `Err` is the parser's fault.
pub fn read(parser: &Parser, output: &[u8]) -> Result<Reading> {
    read_hiding(parser, output, &Log::default())
}

/// The same, with the log's secrets masked in the names and facts that groups cut out.
pub(super) fn read_hiding(parser: &Parser, output: &[u8], log: &Log) -> Result<Reading> {
    let output = text::plain(output);
    let output = output.trim_start_matches('\u{feff}');
    let mut reading = Reading { failure: failure(parser, output)?, ..Reading::default() };
    if let Some(several) = several_results(parser, output, log)? {
        reading.failure.get_or_insert(several);
        return Ok(reading);
    }
    for (name, rule) in &parser.metrics {
        let source = rule.same_as.as_ref().and_then(|other| parser.metrics.get_key_value(&other.value));
        match metric((name, rule), source.unwrap_or((name, rule)), output) {
            Ok(Ok(samples)) => drop(reading.parsed.metrics.insert(name.clone(), samples)),
            Ok(Err(absent)) => reading.missing.extend((!rule.optional).then(|| (name.clone(), absent))),
            Err(error) => drop(reading.failure.get_or_insert(error)),
        }
    }
    for (name, pattern) in &parser.facts {
        let found = pattern.regex()?.captures_iter(output).find_map(|groups| captured(&groups).next());
        reading.parsed.facts.extend(found.map(|found| (name.clone(), quote(found, output, log))));
    }
    for (name, pattern) in &parser.names {
        let words = |groups: Captures| {
            let words: Vec<String> = captured(&groups).map(|word| quote(word, output, log)).collect();
            match &words[..] {
                [name, details @ ..] if !details.is_empty() => format!("{name} ({})", details.join(" ")),
                _ => words.concat(),
            }
        };
        let all: IndexSet<_> =
            pattern.regex()?.captures_iter(output).map(words).filter(|one| !one.is_empty()).collect();
        reading.parsed.facts.extend((!all.is_empty()).then(|| (name.clone(), text::list(all))));
    }
    if let Some(regex) = parser.rows.as_ref().map(|pattern| pattern.regex()).transpose()? {
        let column = |groups: &Captures, name: &str| {
            let text = groups.name(name)?.as_str().trim();
            let value = units::of_name(name).and_then(|_| number::read(text, false));
            Some((name.to_owned(), value.map_or(text.into(), Into::into)))
        };
        let row = |groups| regex.capture_names().flatten().filter_map(|name| column(&groups, name)).collect();
        reading.rows = regex.captures_iter(output).map(row).collect();
    }
    Ok(reading)
}

/// The earliest failure in the output, which is likeliest to be the cause of the others.
fn failure(parser: &Parser, output: &str) -> Result<Option<Error>> {
    let explained = parser.failures.iter().map(|(cause, pattern)| (Some(cause), pattern));
    let mut found = Vec::new();
    for (cause, pattern) in parser.fail_on.iter().map(|pattern| (None, pattern)).chain(explained) {
        found.extend(pattern.regex()?.find(output).map(|at| (at, cause, pattern)));
    }
    Ok(found.into_iter().min_by_key(|(at, ..)| at.start()).map(|(at, cause, pattern)| {
        let cause = cause.cloned().unwrap_or(format!("the output matches the failure pattern `{}`", pattern.text));
        // A pattern may run on into the line that gives the reason.
        let starts = at.as_str().trim_end().match_indices('\n').map(|(offset, _)| at.start() + offset + 1);
        let lines: Vec<_> = [at.start()].into_iter().chain(starts).take(3).map(|at| line_at(output, at)).collect();
        Error::failed(format!("{cause}: {}", lines.join(" ")))
    }))
}

/// An error if the parser's `result` pattern finds more than one.
fn several_results(parser: &Parser, output: &str, log: &Log) -> Result<Option<Error>> {
    let Some(pattern) = &parser.result else { return Ok(None) };
    let mut names = IndexMap::new();
    let mut unnamed = 0;
    for groups in pattern.regex()?.captures_iter(output) {
        match captured(&groups).next() {
            Some(name) => drop(names.insert(name.as_str().trim(), quote(name, output, log))),
            None => unnamed += 1,
        }
    }
    // A tool may both name a result and mark it, so the two counts do not add up.
    let message = if names.len() > 1 {
        format!("the output has several results, of {}", text::list(names.values()))
    } else if unnamed > 1 {
        format!("the output has several results: `{}` matches {unnamed} times", pattern.text)
    } else {
        return Ok(None);
    };
    Ok(Some(Error::failed(message).at(&pattern.span).help(ONE_AT_A_TIME)))
}

fn quote(group: Match, output: &str, log: &Log) -> String {
    log.mask_range(output, group.range()).trim().to_owned()
}

/// The groups that took part in a match.
fn captured<'a>(groups: &Captures<'a>) -> impl Iterator<Item = Match<'a>> {
    groups.iter().skip(1).flatten()
}

/// The metric's samples, read by the rule of `source`, or else why the output lacks it.
fn metric(
    (name, own): (&String, &MetricRule),
    (source, rule): (&String, &MetricRule),
    output: &str,
) -> Result<Result<Vec<f64>>> {
    let absent = |pattern: &At<Pattern>| {
        let error = Error::failed(format!("no metric {name} in the output: nothing matches `{}`", pattern.text));
        Ok(Err(error.at(&pattern.span).help("compare the regex with the task's log")))
    };
    let pattern = rule.regex.as_ref().ok_or_else(|| Error::usage(format!("metric {name} has no `regex`")))?;
    for when in rule.when.iter().chain(&own.when) {
        if !when.regex()?.is_match(output) {
            return absent(when);
        }
    }
    let mut output = output;
    if let Some(after) = &rule.after {
        let Some(last) = after.regex()?.find_iter(output).last() else { return absent(after) };
        output = &output[last.end()..];
    }
    let regex = pattern.regex()?;
    let texts = regex.captures_iter(output).filter_map(|groups| match groups.len() {
        1 => Some(groups.get_match().as_str()),
        _ => captured(&groups).next().map(|text| text.as_str()),
    });
    let take = if own.take == Take::Each { rule.take } else { own.take };
    let samples = match if matches!(take, Take::Count | Take::Distinct) { take } else { rule.take } {
        Take::Count => vec![texts.count() as f64],
        Take::Distinct => vec![texts.collect::<IndexSet<_>>().len() as f64],
        _ => samples(source, rule, regex, output)?,
    };
    let (count, sum) = (samples.len(), samples.iter().sum::<f64>());
    let taken = match take {
        _ if count == 0 => return absent(pattern),
        Take::Only if count > 1 => {
            let error = Error::failed(format!("the output has several results: {count} values of {name}"));
            return Ok(Err(error.at(&pattern.span).help(ONE_AT_A_TIME)));
        }
        // A mean or a percentile sums up a whole run, so another one is of another run.
        Take::Each if own.statistic.is_some() && samples.iter().any(|sample| *sample != samples[0]) => {
            let values = text::list(samples.into_iter().map(text::number));
            let error = Error::failed(format!("the output has several results: {name} is printed as {values}"));
            let help =
                format!("{ONE_AT_A_TIME}; if all are of one measurement, give the metric `take: list` or `last`");
            return Err(error.at(&pattern.span).help(help));
        }
        Take::Each | Take::List | Take::Only | Take::Count | Take::Distinct => samples,
        Take::First => vec![samples[0]],
        Take::Last => vec![samples[count - 1]],
        Take::Min => Vec::from_iter(samples.into_iter().reduce(f64::min)),
        Take::Max => Vec::from_iter(samples.into_iter().reduce(f64::max)),
        Take::Sum => vec![sum],
        Take::Mean => vec![sum / count as f64],
        Take::Any => vec![f64::from(samples.iter().any(|sample| *sample != 0.0))],
    };
    let printed = rule.unit.as_ref().map(|unit| unit.value.clone()).or(units::stored(source, rule));
    let units = printed.zip(units::stored(name, own));
    let stored = |value: f64| units.as_ref().and_then(|(from, to)| units::convert(value, from, to)).unwrap_or(value);
    match Vec::from_iter(taken.into_iter().map(stored)) {
        values if values.iter().all(|value| value.is_finite()) => Ok(Ok(values)),
        _ => Err(Error::failed(format!("{name} is too large a number"))),
    }
}

fn samples(name: &str, rule: &MetricRule, regex: &Regex, output: &str) -> Result<Vec<f64>> {
    let unreadable = |at: usize| {
        Error::failed(format!("{name} is ambiguous or not a finite number in: {}", line_at(output, at)))
            .help("capture the whole number, with its sign and a decimal point; match what stands beside it too")
    };
    let printed = rule.unit.as_ref().map(|unit| unit.value.clone()).or(units::stored(name, rule));
    let is_plain_number = rule.value.is_none() && !matches!(rule.take, Take::Count | Take::Distinct);
    let time_unit = printed.filter(|unit| is_plain_number && units::quantity(unit) == Some("time"));
    let mut samples = Vec::new();
    let mut matched = Vec::new();
    for groups in regex.captures_iter(output) {
        matched.push(groups.get_match().range());
        let Some(first) = captured(&groups).next() else { continue };
        let value = match &rule.value {
            Some(expression) => computed(expression, regex, &groups, rule.thousands),
            None => number::read(first.as_str(), rule.thousands),
        };
        let used_groups = if rule.value.is_some() { groups.len() } else { 1 };
        let is_cut = captured(&groups).take(used_groups).any(|group| {
            number::read(group.as_str(), rule.thousands).is_some() && number::is_cut(regex, output, &groups, group)
        });
        if let Some(unit) = &time_unit
            && !is_cut
            && let Some(how) = number::misread_time(output, groups.get_match(), first, unit)
        {
            return Err(Error::failed(format!("{name} {how}: {}", line_at(output, first.start())))
                .help("match the unit in the regex and state it as `unit`; a `value` can add up several parts"));
        }
        match value {
            Some(value) if !is_cut => samples.push(value),
            _ => return Err(unreadable(first.start())),
        }
    }
    // A line that would match but for its `NaN`, `-1` or `12,5` must not just be skipped.
    let overlooked = |found: &Match| {
        let next = matched.partition_point(|range| range.end <= found.start());
        matched.get(next).is_none_or(|range| range.start >= found.end())
    };
    match number::lookalike(regex, output).and_then(|lookalike| lookalike.find_iter(output).find(overlooked)) {
        Some(found) => Err(unreadable(found.start())),
        None => Ok(samples),
    }
}

/// What a `value` expression makes of a match. A group that is no number is text to it.
fn computed(expression: &Text, regex: &Regex, groups: &Captures, thousands: bool) -> Option<f64> {
    static ENVIRONMENT: LazyLock<minijinja::Environment> = LazyLock::new(|| {
        let mut environment = minijinja::Environment::new();
        environment.set_fuel(Some(10_000));
        environment
    });
    let value = |text: Match| number::read(text.as_str(), thousands).map_or(Value::from(text.as_str()), Value::from);
    let named = regex.capture_names().flatten().filter_map(|name| Some((name, value(groups.name(name)?))));
    let names: BTreeMap<&str, Value> = captured(groups).take(1).map(|x| ("x", value(x))).chain(named).collect();
    let result = ENVIRONMENT.compile_expression_owned(expression.value.clone()).ok()?.eval(Value::from(names)).ok()?;
    let truth = (result.kind() == minijinja::value::ValueKind::Bool).then(|| f64::from(result.is_true()));
    truth.or(f64::try_from(result).ok()).filter(|value| value.is_finite())
}

fn line_at(output: &str, at: usize) -> String {
    let start = output[..at].rfind('\n').map_or(0, |newline| newline + 1);
    output[start..].lines().next().unwrap_or_default().trim().chars().take(300).collect()
}
