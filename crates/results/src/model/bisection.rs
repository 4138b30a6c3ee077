//! What a bisection has found out about one cell.

use super::{Cause, Commit};
use serde::{Deserialize, Serialize};

/// The answer to which pin or commit moved a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bisection {
    /// The two ends against each other, as measured now. `None` if it never got that far.
    pub ends: Option<Step>,
    /// Whether the ends proved to differ. `None` if that is still open.
    pub ends_differ: Option<bool>,
    /// The largest first.
    pub culprits: Vec<Culprit>,
    /// Steps that went the same way, and that another one undoes.
    pub undone: Vec<Culprit>,
    /// Steps that went the other way.
    pub opposed: Vec<Culprit>,
    /// If the stored results moved by more than the ends do now: by how much, such as `+40%`.
    pub stored_change: Option<String>,
    /// What then differs in the board and in the lab.
    pub lab: Vec<Cause>,
    /// Why the search is not complete, if it is not.
    pub open: Option<String>,
}

/// What a metric does between two states, measured in pairs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub metric: String,
    /// The two levels with their unit, such as `10 ms`.
    pub before: String,
    pub after: String,
    /// Such as `+12%`.
    pub change: String,
    pub pairs: usize,
}

/// A pin or a commit that moved a cell, confirmed on pairs that played no part in finding it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    /// Such as `source/app`, `toolchain/sdk` or `./files/model.onnx`.
    pub pin: String,
    /// For a git source, full commits: the culprit's parent and the culprit.
    pub from: String,
    pub to: String,
    /// That of `to`, if it is a commit that this step adds.
    pub subject: Option<String>,
    /// The merge that brought it in.
    pub merge: Option<Commit>,
    /// Whether the step takes the commit `from` away: only the good end has it.
    pub is_removal: bool,
    /// Whether it is a git source's whole move, within which no commit was found.
    pub is_range: bool,
    /// The commits or pins just before it that could not be measured apart from it, and so may be to blame instead.
    pub untested: Vec<String>,
    #[serde(flatten)]
    pub step: Step,
}
