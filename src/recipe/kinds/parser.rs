//! `kind: parser`: how to read metrics and failures from a tool's output.

use crate::base::Error;
use crate::recipe::{At, Pattern, ShortOr, Text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// A parser's name, or a parser written in place.
pub type ParserChoice = ShortOr<Text, Parser>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Parser {
    pub metrics: IndexMap<String, MetricRule>,
    /// Text to keep with the result, such as a runtime's version: the first group of the first match.
    pub facts: IndexMap<String, At<Pattern>>,
    /// Output that means failure, whatever the exit status.
    pub fail_on: Vec<At<Pattern>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricRule {
    /// Its first group is the number; every match is a sample.
    pub regex: At<Pattern>,
    /// The unit that the tool prints. A name such as `latency_ms` fixes the unit that is stored.
    pub unit: Option<Text>,
    pub better: Option<Better>,
    /// Whether the output may lack it.
    #[serde(default)]
    pub optional: bool,
    /// What one printed number is, where it is not a single run: `mean`, `median`, `min`.
    pub statistic: Option<String>,
    /// What was timed, such as `inference`. Only like is ranked with like.
    pub scope: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Lower,
    Higher,
}

impl Parser {
    pub(super) fn check(&self, _name: &Text, errors: &mut Vec<Error>) {
        let capturing = self.metrics.values().map(|rule| &rule.regex).chain(self.facts.values());
        for (pattern, needs_group) in
            capturing.map(|pattern| (pattern, true)).chain(self.fail_on.iter().map(|pattern| (pattern, false)))
        {
            match regex_syntax::parse(&pattern.text) {
                Err(cause) => errors.push(
                    pattern.error(format!("invalid regex: {}", cause.to_string().lines().last().unwrap_or_default())),
                ),
                Ok(parsed) if needs_group && parsed.properties().explicit_captures_len() == 0 => errors.push(
                    pattern
                        .error("the regex captures nothing")
                        .help("put the value in parentheses, like `took ([0-9.]+) ms`"),
                ),
                Ok(_) => {}
            }
        }
    }
}
