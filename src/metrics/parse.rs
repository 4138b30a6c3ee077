//! Applies a parser to a tool's output.

use super::units;
use crate::base::{Error, Result, text};
use crate::recipe::{MetricRule, Parser};
use indexmap::IndexMap;
use regex::Regex;
use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Debug, Default)]
pub struct Parsed {
    /// Each metric's samples, in the order printed and in the unit that is stored.
    pub metrics: IndexMap<String, Vec<f64>>,
    pub facts: BTreeMap<String, String>,
}

/// A failure pattern, a missing metric and a number that could be misread are all errors.
pub fn parse(parser: &Parser, output: &[u8]) -> Result<Parsed> {
    let output = text::plain(output);
    for pattern in &parser.fail_on {
        if let Some(found) = pattern.regex()?.find(&output) {
            let line = line_at(&output, found.start());
            return Err(Error::failed(format!("the output matches the failure pattern `{}`: {line}", pattern.text)));
        }
    }
    let mut parsed = Parsed::default();
    for (name, rule) in &parser.metrics {
        let samples = samples(name, rule, &output)?;
        if !samples.is_empty() {
            parsed.metrics.insert(name.clone(), samples);
        } else if !rule.optional {
            let error = Error::failed(format!("no metric {name} in the output: nothing matches `{}`", rule.regex.text));
            return Err(error.at(&rule.regex.span).help("compare the regex with the task's log"));
        }
    }
    for (name, pattern) in &parser.facts {
        let found = pattern.regex()?.captures(&output).and_then(|groups| groups.iter().skip(1).flatten().next());
        parsed.facts.extend(found.map(|found| (name.clone(), found.as_str().trim().to_owned())));
    }
    Ok(parsed)
}

fn samples(name: &str, rule: &MetricRule, output: &str) -> Result<Vec<f64>> {
    let regex = rule.regex.regex()?;
    let unreadable = |at: usize| {
        Error::failed(format!("{name} is ambiguous or not a finite number in: {}", line_at(output, at)))
            .help("the regex must capture the whole number, written with a decimal point")
    };
    let stored = units::stored(name, rule);
    let mut samples = Vec::new();
    let mut matched = Vec::new();
    for groups in regex.captures_iter(output) {
        let (whole, Some(number)) = (groups.get_match(), groups.iter().skip(1).flatten().next()) else { continue };
        let value = number.as_str().trim().parse().ok().filter(|value: &f64| value.is_finite());
        let value = value
            .filter(|_| !is_cut(output, number.range(), whole.range()))
            .ok_or_else(|| unreadable(number.start()))?;
        let converted = rule.unit.as_ref().zip(stored.as_ref()).and_then(|(from, to)| units::convert(value, from, to));
        samples.push(converted.unwrap_or(value));
        matched.push(whole.range());
    }
    // A line that would match but for its `NaN` or `12,5` must not just be skipped.
    let overlooked = |found: &regex::Match| {
        let next = matched.partition_point(|range| range.end <= found.start());
        matched.get(next).is_none_or(|range| range.start >= found.end())
    };
    match lookalike(regex, output).and_then(|lookalike| lookalike.find_iter(output).find(overlooked)) {
        Some(found) => Err(unreadable(found.start())),
        None => Ok(samples),
    }
}

/// Whether the captured digits are part of a longer number, such as `12,5` or `1.2e+06`, that the regex did not see.
fn is_cut(output: &str, number: std::ops::Range<usize>, whole: std::ops::Range<usize>) -> bool {
    let (before, after) = (&output.as_bytes()[..number.start], &output.as_bytes()[number.end..]);
    let cut_before = match before {
        [.., digit, b',' | b'.' | b'e' | b'E'] | [.., digit, b'e' | b'E', b'+' | b'-'] => digit.is_ascii_digit(),
        _ => false,
    };
    let cut_after = match after {
        [b'e' | b'E', b'+' | b'-', digit, ..] | [b',' | b'.' | b'e' | b'E', digit, ..] => digit.is_ascii_digit(),
        _ => false,
    };
    cut_before && whole.start == number.start || cut_after && whole.end == number.end
}

/// The regex with its first group matching only what must not pass for a number, if the output has any such text.
fn lookalike(regex: &Regex, output: &str) -> Option<Regex> {
    use regex_syntax::ast::{self, Ast};
    const BAD: &str = r"[-+]?(?i-u:\b(?:nan|inf(?:inity)?))|[0-9][0-9.]*(?:,[0-9][0-9.,]*|[eE][-+]?[0-9]+)";
    static ANY_BAD: LazyLock<Regex> = LazyLock::new(|| Regex::new(BAD).expect("a valid regex"));
    struct FirstGroup;
    impl ast::Visitor for FirstGroup {
        type Output = ();
        /// Returned as an error, which ends the walk.
        type Err = ast::Span;

        fn finish(self) -> Result<(), ast::Span> {
            Ok(())
        }

        fn visit_pre(&mut self, node: &Ast) -> Result<(), ast::Span> {
            match node {
                Ast::Group(group) if group.is_capturing() => Err(group.span),
                _ => Ok(()),
            }
        }
    }
    ANY_BAD.find(output)?;
    let pattern = regex.as_str();
    let group = ast::visit(&ast::parse::Parser::new().parse(pattern).ok()?, FirstGroup).err()?;
    let (before, after) = (&pattern[..group.start.offset], &pattern[group.end.offset..]);
    let boundary = if after.is_empty() { r"\b" } else { "" };
    regex::RegexBuilder::new(&format!("{before}(?:{BAD}){boundary}{after}")).multi_line(true).build().ok()
}

fn line_at(output: &str, at: usize) -> String {
    let start = output[..at].rfind('\n').map_or(0, |newline| newline + 1);
    output[start..].lines().next().unwrap_or_default().trim().chars().take(300).collect()
}
