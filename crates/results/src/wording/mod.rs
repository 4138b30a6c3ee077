//! Puts results into words: values in their notation, and findings and causes as sentences.
//!
//! Words go one way. Whoever needs to decide something looks at the `Finding`, never at what is written here.

mod commits;

pub use commits::quoted;

use crate::{Category, Cause, Finding, Flag, Judgement, Measurement, Metric, Movement, Unmet};
use boardrig_core::text;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};

/// In one sentence. The report and the JSON have them all.
const MAX_CAUSES: usize = 5;

/// How the values of a metric are written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notation {
    /// A number with this unit.
    Unit(String),
    /// A share of a dataset, which is shown in percent and changes by percentage points.
    Share,
    /// A statistic without a unit. Near 1 it needs more digits than most figures, as a cosine does.
    Statistic,
    Plain,
}

impl Metric {
    /// How its values are written.
    pub fn notation(&self) -> Notation {
        match &self.unit {
            Some(unit) => Notation::Unit(unit.clone()),
            None if self.statistic.is_some() => Notation::Statistic,
            None if self.invocations.is_empty() && self.low.is_some() && self.value.abs() <= 1.0 => Notation::Share,
            None => Notation::Plain,
        }
    }
}

impl Notation {
    /// A value without its unit.
    pub fn digits(&self, value: f64) -> String {
        match self {
            Notation::Share => format!("{:.2}%", value * 100.0),
            Notation::Statistic if (0.9..=1.0).contains(&value) => format!("{value:.5}"),
            _ => text::number(value),
        }
    }

    /// A value with its unit.
    pub fn amount(&self, value: f64) -> String {
        match self {
            Notation::Unit(unit) => format!("{} {unit}", text::number(value)),
            _ => self.digits(value),
        }
    }

    /// A change, such as `+41%` or `-0.80pp`.
    pub fn difference(&self, from: f64, to: f64) -> String {
        let percent = (to - from) / from.abs() * 100.0;
        if from == to {
            "0%".to_owned()
        } else if *self == Notation::Share {
            format!("{:+.2}pp", (to - from) * 100.0)
        } else if !percent.is_finite() {
            format!("{}{}", if to > from { "+" } else { "" }, self.amount(to - from))
        } else if percent.abs() < 0.05 {
            "0.0%".to_owned()
        } else if (10.0..99.5).contains(&percent.abs()) || percent >= 99.5 {
            format!("{percent:+.0}%")
        } else {
            format!("{percent:+.1}%")
        }
    }

    /// A change with both its ends, such as `50 ms → 70 ms (+40%)`.
    pub fn transition(&self, from: f64, to: f64) -> String {
        format!("{} → {} ({})", self.amount(from), self.amount(to), self.difference(from, to))
    }
}

impl Judgement {
    /// The findings of one category, each as a sentence.
    pub fn sentences(&self, category: Category) -> Vec<String> {
        self.of(category).map(Finding::to_string).collect()
    }
}

impl Measurement {
    /// Why it can be neither ranked nor a baseline, starting with its status.
    pub fn objection(&self) -> Option<String> {
        if self.is_valid() {
            let unmet = self.judgement.sentences(Category::Unmet);
            return if unmet.is_empty() { None } else { Some(format!("unmet requirement: {}", unmet.join("; "))) };
        }
        let flags = text::list(self.faults().map(Flag::name));
        let flags = if flags.is_empty() { flags } else { format!(" ({flags})") };
        let error = self.failure.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        Some(format!("{}{flags}{error}", self.status.name()))
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Finding::ScoreUnmet(unmet) => write!(f, "score: {}", Finding::Unmet(unmet.clone())),
            Finding::Unmet(Unmet { condition, metric, detail, cpu_ops, is_default }) => {
                write!(f, "`{condition}` is not met: {detail}")?;
                if let Some(names) = cpu_ops {
                    write!(f, "; on the CPU: {names}")?;
                }
                if *is_default {
                    write!(f, ", so the conversion looks broken (a `require` on {metric} replaces this default)")?;
                }
                Ok(())
            }
            Finding::UnsupportedIn { pipeline } => write!(f, "{pipeline} fails on what is unsupported"),
            Finding::Regressed(movement) => write!(f, "regressed: {movement}"),
            Finding::Inconclusive { movement, .. } => write!(f, "inconclusive: {movement}"),
            Finding::NowUnsupported { baseline } => {
                write!(f, "baseline `{baseline}` has this cell, and it is now unsupported")
            }
            Finding::NotMeasured { metric, baseline } => {
                write!(f, "{metric} is in baseline `{baseline}`, and was not measured")
            }
            Finding::New { metric, baseline } => {
                write!(f, "baseline `{baseline}` lacks {metric}, and the pipeline fails on what is new")
            }
            Finding::Known { reason, until } => write!(f, "known to fail until {until}: {reason}"),
            Finding::Bisected(bisection) => f.write_str(&bisection.sentences().join("; ")),
            Finding::Cause(cause) => cause.fmt(f),
            Finding::Setback { error, has_rebooted } => {
                let reboot = if *has_rebooted { "; the board has rebooted since" } else { "" };
                write!(f, "nothing is kept of an earlier attempt: {error}{reboot}")
            }
            Finding::Text { text, .. } => f.write_str(text),
        }
    }
}

/// `latency_ms +41% (7 ms → 9.870 ms, gate 5%): toolchain sdk 1.2.8 → 1.2.9`.
impl Display for Movement {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Movement { metric, value, notation, change, causes } = self;
        let gate = change.gate.as_ref().map(|gate| format!(", gate {gate}")).unwrap_or_default();
        let pairs = change.pairs.map(|pairs| format!(", {pairs} pairs")).unwrap_or_default();
        let why = Vec::from_iter(change.reason.iter().cloned().chain(first_causes(causes, MAX_CAUSES)));
        let why = if why.is_empty() { "nothing that is recorded differs".to_owned() } else { why.join("; ") };
        let from = notation.amount(change.from);
        write!(f, "{metric} {} ({from} → {}{gate}{pairs}): {why}", change.text, notation.amount(*value))
    }
}

/// `toolchain openexplorer 1.2.8 → 1.2.9`.
impl Display for Cause {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Cause::Board { from, to } => write!(f, "board {from} → {to}"),
            Cause::Pin { pin, from, to } => {
                let colon = if from.as_ref().is_some_and(|from| from.contains(", ")) { ":" } else { "" };
                write!(f, "{}{colon} {}", pin.replacen('/', " ", 1), version_change(from, to))
            }
            Cause::Commits(range) => range.fmt(f),
            Cause::Fact { fact, from, to } => {
                let name = fact.strip_prefix("probe.").unwrap_or(fact).replacen("setting.", "setting ", 1);
                write!(f, "{name} {}", version_change(from, to))
            }
            Cause::Count { metric, from, to } => write!(f, "{metric} {from} → {to}"),
            Cause::Temperature { from, to } => {
                write!(f, "peak temperature {} °C → {} °C", text::number(from.round()), text::number(to.round()))
            }
            Cause::Text(text) => f.write_str(text),
        }
    }
}

/// At most `max` lines about these causes, the last of which counts any that are left out.
pub fn first_causes(causes: &[Cause], max: usize) -> Vec<String> {
    let mut lines: Vec<String> = causes.iter().map(Cause::to_string).collect();
    if lines.len() > max {
        lines.splice(max - 1.., [format!("{} more changes", causes.len() + 1 - max)]);
    }
    lines
}

/// `1.2.8 → 1.2.9`. Of a list such as `numpy 2.4, ncnn 1.0 (DIGEST)`, only the items that differ are given.
fn version_change(from: &Option<String>, to: &Option<String>) -> String {
    let [from, to] = [from, to].map(|value| value.as_deref().unwrap_or("none"));
    let [old, new] = [from, to].map(listed_items);
    let mut forms = vec![[abridged(from), abridged(to)]];
    if old.len() > 1 {
        let removed = text::list(old.iter().filter(|item| !new.contains(item)));
        let added = text::list(new.iter().filter(|item| !old.contains(item)));
        forms.insert(0, [abridged(&removed), abridged(&added)]);
    }
    let telling = forms.into_iter().find(|[from, to]| from != to && !from.is_empty() && !to.is_empty());
    telling.map_or(format!("{from} → {to}"), |ends| ends.join(" → "))
}

fn listed_items(pin: &str) -> Vec<&str> {
    let before_digest = pin.strip_suffix(')').and_then(|pin| pin.rsplit_once(" ("));
    before_digest.map_or(pin, |(items, _)| items).split(", ").collect()
}

/// The text with each digest cut to twelve digits.
pub fn abridged(value: &str) -> String {
    let words = value.as_bytes().chunk_by(|a, b| a.is_ascii_hexdigit() == b.is_ascii_hexdigit());
    let cut = words.flat_map(|word| if word.len() >= 32 && word[0].is_ascii_hexdigit() { &word[..12] } else { word });
    String::from_utf8_lossy(&cut.copied().collect::<Vec<u8>>()).into_owned()
}
