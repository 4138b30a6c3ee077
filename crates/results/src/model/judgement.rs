//! What was concluded about a cell: its findings, the attempts that it took, and each metric's verdict.

use super::{Bisection, Category, Cause, Finding};
use crate::format_1::StoredJudgement;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// All that is said about a cell beyond its figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "StoredJudgement")]
pub struct Judgement {
    /// The name of the baseline that the verdicts refer to.
    pub baseline: Option<String>,
    /// In the order in which they were found.
    pub findings: Vec<Finding>,
    /// The tries before the last, oldest first. The cell's figures are those of all attempts but the first.
    pub earlier_attempts: Vec<Attempt>,
}

/// One try at a cell that left a verdict open, so that another followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempt {
    /// What each gated metric stood at after this try.
    pub values: BTreeMap<String, f64>,
}

impl Judgement {
    /// How often the cell was measured: 1 or more.
    pub fn attempts(&self) -> u32 {
        self.earlier_attempts.len() as u32 + 1
    }

    /// The findings of one category.
    pub fn of(&self, category: Category) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.category() == category)
    }

    /// Whether there is a finding of this category.
    pub fn has(&self, category: Category) -> bool {
        self.of(category).next().is_some()
    }

    /// Removes the findings of one category, before they are worked out again.
    pub fn clear(&mut self, category: Category) {
        self.findings.retain(|finding| finding.category() != category);
    }

    /// The finding that keeps the cell's failure from failing the run.
    pub fn known_failure(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| matches!(finding, Finding::Known { .. }))
    }

    /// What bisections made of the cell's regressions.
    pub fn bisections(&self) -> impl Iterator<Item = &Bisection> {
        self.findings.iter().filter_map(|finding| match finding {
            Finding::Bisected(bisection) => Some(&**bisection),
            _ => None,
        })
    }

    /// What differs from the baseline's setup, the likeliest cause first.
    pub fn causes(&self) -> Vec<Cause> {
        let causes = self.findings.iter().filter_map(|finding| match finding {
            Finding::Cause(cause) => Some(cause.clone()),
            _ => None,
        });
        causes.collect()
    }
}

/// How a metric stands to its baseline, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Regressed,
    Inconclusive,
    Improved,
    New,
    Unchanged,
    /// Only from `compare`: it moved, and neither direction is known to be better.
    Changed,
    /// Only from `compare`: the later side lacks it.
    Vanished,
}

impl Verdict {
    /// As JSON and the terminal write it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The comparison behind a verdict. Only `from` and `gate` are computed with; the rest is for the reader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// The baseline's value, in the metric's unit.
    pub from: f64,
    /// Such as `+41%` or `-0.8pp`.
    pub text: String,
    /// As the pipeline states it.
    pub gate: Option<String>,
    /// Why the verdict is not what the size of the change suggests.
    pub reason: Option<String>,
    /// What would settle an inconclusive verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// For two sides that took turns: the number of pairs behind `text`, and the 95% interval of that change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pairs: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
}
