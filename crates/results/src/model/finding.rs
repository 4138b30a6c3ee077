//! Typed facts about a result. Code decides by their variants and categories, and `wording` turns them into sentences.
//!
//! They are stored as they are here, so a variant or a field is never renamed.

use super::{Bisection, Change, CommitRange};
use crate::wording::Notation;
use serde::{Deserialize, Serialize};

/// One fact about a cell, or about a build that has conditions to meet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// A `require` condition, or a backend's default one, does not hold.
    Unmet(Unmet),
    /// The `require` of a model's own `score` step does not hold. It is about what that step printed, not the cell's figures.
    ScoreUnmet(Unmet),
    /// The task is unsupported, and this pipeline has `fail_on: unsupported`.
    UnsupportedIn { pipeline: String },
    /// A metric is worse than its gate allows.
    Regressed(Movement),
    /// A metric's verdict is open. It `fails` in a pipeline with `fail_on: inconclusive`.
    Inconclusive { movement: Movement, fails: bool },
    /// The baseline has this cell, which can no longer be measured.
    NowUnsupported { baseline: String },
    /// The baseline has a metric that the cell did not give.
    NotMeasured { metric: String, baseline: String },
    /// The baseline lacks a gated metric, and the pipeline has `fail_on: new`.
    New { metric: String, baseline: String },
    /// A pipeline knows that the cell fails, so its failure does not count up to and on that day.
    Known { reason: String, until: jiff::civil::Date },
    /// What the pipeline's bisection made of a regression.
    Bisected(Box<Bisection>),
    /// Something differs from the baseline's setup.
    Cause(Cause),
    /// The lab spoilt an earlier try, of which nothing is kept.
    Setback { error: String, has_rebooted: bool },
    /// A free remark, or a sentence of format 1. Its category is all that is known of it.
    Text { category: Category, text: String },
}

/// What a finding means for the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    /// A requirement does not hold: exit code 3, and the result is neither ranked nor a baseline.
    Unmet,
    /// A pipeline's gate failed: exit code 3.
    FailedGate,
    /// A pipeline's gate could not be judged: exit code 4.
    Unjudged,
    /// It may explain a change.
    Cause,
    /// A reader should know it, such as clock skew or a sensor's guessed unit.
    Note,
}

impl Finding {
    /// What it means for the run.
    pub fn category(&self) -> Category {
        match self {
            Finding::Unmet(_) | Finding::ScoreUnmet(_) | Finding::UnsupportedIn { .. } => Category::Unmet,
            Finding::Inconclusive { fails: false, .. } => Category::Unjudged,
            Finding::Regressed(_) | Finding::Inconclusive { .. } => Category::FailedGate,
            Finding::NowUnsupported { .. } | Finding::NotMeasured { .. } | Finding::New { .. } => Category::FailedGate,
            Finding::Cause(_) => Category::Cause,
            Finding::Setback { .. } | Finding::Known { .. } | Finding::Bisected(_) => Category::Note,
            Finding::Text { category, .. } => *category,
        }
    }

    /// The judged metric that it is about, if it is a verdict.
    pub fn movement(&self) -> Option<&Movement> {
        match self {
            Finding::Regressed(movement) | Finding::Inconclusive { movement, .. } => Some(movement),
            _ => None,
        }
    }
}

/// A condition that does not hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unmet {
    /// As the recipe writes it.
    pub condition: String,
    pub metric: String,
    /// Such as `top1 is 0.41`.
    pub detail: String,
    /// For a condition on placement: the operators that run on the CPU.
    pub cpu_ops: Option<String>,
    /// Whether it is the backend's `expect`, which a `require` on the metric would replace.
    pub is_default: bool,
}

/// What one metric did against one baseline. It stands alone, since a cell may be judged by several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Movement {
    pub metric: String,
    pub value: f64,
    pub notation: Notation,
    pub change: Change,
    pub causes: Vec<Cause>,
}

/// One difference between the circumstances of two results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Another physical board measured it.
    Board { from: String, to: String },
    /// Something upstream changed. `None` is a pin that one side lacks.
    Pin { pin: String, from: Option<String>, to: Option<String> },
    /// A git source is at another commit.
    Commits(CommitRange),
    /// The board, a probe or a setting says something else.
    Fact { fact: String, from: Option<String>, to: Option<String> },
    /// A count that describes the converted model changed.
    Count { metric: String, from: f64, to: f64 },
    /// The peak temperature moved, in °C.
    Temperature { from: f64, to: f64 },
    /// A sentence of format 1.
    Text(String),
}
