//! Applies a parser recipe to a tool's output, for tasks, sensors and `boardrig parse`.
//!
//! This file finds the failures, facts and rows, and `metric` reads the samples of one metric. An error that quotes the
//! output keeps its `Quote` apart until the end, so that `masked` can replace a quote that may hold a secret.

mod metric;

use super::{number, units};
use boardrig_core::{Error, Log, Result, text};
use boardrig_recipe::Parser;
use indexmap::{IndexMap, IndexSet};
use regex::{Captures, Match, Regex};
use std::collections::BTreeMap;

const ONE_AT_A_TIME: &str = "run the tool once, with a `matrix` for the other models or settings";

/// What a task keeps of a tool's output.
#[derive(Debug, Default)]
pub struct Parsed {
    /// Each metric's samples, in the order printed and in the unit that is stored.
    pub metrics: IndexMap<String, Vec<f64>>,
    /// The parser's `facts` and `names` that the output has.
    pub facts: BTreeMap<String, String>,
}

/// All that could be read, beside what is wrong.
#[derive(Default)]
pub struct Reading {
    pub parsed: Parsed,
    /// The named groups of each match of the parser's `rows`.
    pub rows: Vec<serde_json::Map<String, serde_json::Value>>,
    /// A failure pattern that matched, or else several results or a number that could be misread.
    pub failure: Option<Error>,
    /// The metrics that are not optional, and that the output lacks.
    pub missing: IndexMap<String, Error>,
    /// The end of the failure's message, until `with_quote` joins the two.
    pub(super) quote: Option<Box<Quote>>,
}

/// Text from the output that shows a problem.
pub(super) struct Quote {
    pub problem: Problem,
    pub text: String,
}

/// The problems whose errors quote the output.
#[derive(PartialEq)]
pub(super) enum Problem {
    /// The failure pattern at this position in the parser matched.
    FailurePattern(usize),
    /// This metric's number is ambiguous, cut short or not finite.
    UnreadableNumber(String),
    /// This metric's time was read in part, or in the wrong unit.
    MisreadTime(String),
    /// This metric sums up a run, and was printed with different values.
    SeveralValues(String),
}

impl Reading {
    /// Records a failure, unless there is one already.
    fn fail(&mut self, error: Error, quote: Option<Box<Quote>>) {
        if self.failure.is_none() {
            self.failure = Some(error);
            self.quote = quote;
        }
    }

    /// Completes the failure's message.
    pub(super) fn with_quote(mut self) -> Reading {
        if let (Some(failure), Some(quote)) = (&mut self.failure, self.quote.take()) {
            failure.message = format!("{}: {}", failure.message, quote.text);
        }
        self
    }

    pub(super) fn into_parsed(self) -> Result<Parsed> {
        self.failure.or(self.missing.into_values().next()).map_or(Ok(self.parsed), Err)
    }
}

/// A failure pattern, a missing metric, several results and a number that could be misread are all errors.
pub fn parse(parser: &Parser, output: &[u8]) -> Result<Parsed> {
    read(parser, output)?.into_parsed()
}

/// Reads as much as it can. An `Err` is the parser's fault.
pub fn read(parser: &Parser, output: &[u8]) -> Result<Reading> {
    Ok(scan(parser, &text::plain(output), &Log::default())?.with_quote())
}

/// Reads output that has no colour codes. The log's secrets are masked in the text that groups cut out.
pub(super) fn scan(parser: &Parser, output: &str, log: &Log) -> Result<Reading> {
    let output = output.trim_start_matches('\u{feff}');
    let mut reading = Reading::default();
    find_failure(parser, output, &mut reading)?;
    if let Some(error) = several_results(parser, output, log)? {
        reading.fail(error, None);
        return Ok(reading);
    }
    for (name, rule) in &parser.metrics {
        match metric::read(parser, name, output) {
            Ok(samples) => drop(reading.parsed.metrics.insert(name.clone(), samples)),
            Err(metric::Fault::Missing(_)) if rule.optional => {}
            Err(metric::Fault::Missing(error)) => drop(reading.missing.insert(name.clone(), error)),
            Err(metric::Fault::Failure(error, quote)) => reading.fail(error, quote),
        }
    }
    for (name, pattern) in &parser.facts {
        if let Some(group) = pattern.regex()?.captures_iter(output).find_map(|groups| captured(&groups).next()) {
            reading.parsed.facts.insert(name.clone(), masked_text(group, output, log));
        }
    }
    for (name, pattern) in &parser.names {
        let found = pattern.regex()?.captures_iter(output).map(|groups| name_with_details(&groups, output, log));
        let names: IndexSet<String> = found.filter(|name| !name.is_empty()).collect();
        if !names.is_empty() {
            reading.parsed.facts.insert(name.clone(), text::list(names));
        }
    }
    if let Some(pattern) = &parser.rows {
        let regex = pattern.regex()?;
        reading.rows = regex.captures_iter(output).map(|groups| row(regex, &groups)).collect();
    }
    Ok(reading)
}

/// Records the earliest failure in the output, which is likeliest to be the cause of the others.
fn find_failure(parser: &Parser, output: &str, reading: &mut Reading) -> Result<()> {
    let unexplained = parser.fail_on.iter().map(|pattern| (None, pattern));
    let explained = parser.failures.iter().map(|(cause, pattern)| (Some(cause), pattern));
    let mut matches = Vec::new();
    for (position, (cause, pattern)) in unexplained.chain(explained).enumerate() {
        matches.extend(pattern.regex()?.find(output).map(|found| (found, position, cause, pattern)));
    }
    if let Some((found, position, cause, pattern)) = matches.into_iter().min_by_key(|(found, ..)| found.start()) {
        let cause = cause.cloned().unwrap_or(format!("the output matches the failure pattern `{}`", pattern.text));
        // A pattern may run on into the line that gives the reason.
        let later_lines = found.as_str().trim_end().match_indices('\n').map(|(offset, _)| offset + 1);
        let lines: Vec<_> =
            [0].into_iter().chain(later_lines).take(3).map(|at| line_at(output, found.start() + at)).collect();
        let quote = Quote { problem: Problem::FailurePattern(position), text: lines.join(" ") };
        reading.fail(Error::failed(cause), Some(Box::new(quote)));
    }
    Ok(())
}

/// An error if the parser's `result` pattern finds more than one.
fn several_results(parser: &Parser, output: &str, log: &Log) -> Result<Option<Error>> {
    let Some(pattern) = &parser.result else { return Ok(None) };
    let mut names = IndexMap::new();
    let mut unnamed = 0;
    for groups in pattern.regex()?.captures_iter(output) {
        match captured(&groups).next() {
            Some(name) => drop(names.insert(name.as_str().trim(), masked_text(name, output, log))),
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

/// The first group, with any others behind it in brackets.
fn name_with_details(groups: &Captures, output: &str, log: &Log) -> String {
    let words: Vec<String> = captured(groups).map(|word| masked_text(word, output, log)).collect();
    match &words[..] {
        [name, details @ ..] if !details.is_empty() => format!("{name} ({})", details.join(" ")),
        _ => words.concat(),
    }
}

/// The named groups of a match. One whose name has a unit is a number, if it reads as one.
fn row(regex: &Regex, groups: &Captures) -> serde_json::Map<String, serde_json::Value> {
    let mut row = serde_json::Map::new();
    for (name, text) in named(regex, groups) {
        let value = units::of_name(name).and(number::read(text, false));
        row.insert(name.to_owned(), value.map_or(text.trim().into(), Into::into));
    }
    row
}

fn masked_text(group: Match, output: &str, log: &Log) -> String {
    log.mask_range(output, group.range()).trim().to_owned()
}

/// The groups that took part in a match.
fn captured<'a>(groups: &Captures<'a>) -> impl Iterator<Item = Match<'a>> {
    groups.iter().skip(1).flatten()
}

/// The name and the text of each named group that took part in a match.
fn named<'a>(regex: &'a Regex, groups: &Captures<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
    regex.capture_names().flatten().filter_map(|name| Some((name, groups.name(name)?.as_str())))
}

/// The line that holds this offset, cut short for a message.
fn line_at(output: &str, at: usize) -> String {
    let start = output[..at].rfind('\n').map_or(0, |newline| newline + 1);
    output[start..].lines().next().unwrap_or_default().trim().chars().take(300).collect()
}
