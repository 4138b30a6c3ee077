//! The record of one run. Its cells are stored beside it, each as a `Measurement`.

use super::{CommitRange, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One `boardrig run`, or one imported table of published figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Such as `20260131-020000-7f3a`.
    pub id: String,
    pub started: Timestamp,
    /// Both are absent while the run goes on, and if it was killed.
    pub finished: Option<Timestamp>,
    pub exit: Option<u8>,
    /// As given on the command line, or the project's default.
    pub targets: Vec<String>,
    /// The `bench` command that made its recipes, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The version of boardrig.
    pub version: String,
    /// The `description` of the recipes involved, by id; a dataset's includes its licence.
    pub descriptions: BTreeMap<String, String>,
    /// Builds, downloads and toolchains that did not succeed, and why, by id.
    pub failures: BTreeMap<String, String>,
    /// The status of each of them, which tells the work's failures from the lab's.
    pub failure_statuses: BTreeMap<String, Status>,
    /// Gates that failed for no cell of this run, such as a baseline cell that vanished, each as a sentence.
    pub failed_gates: Vec<String>,
    /// Why the run proves nothing although no cell is to blame, such as an empty baseline, each as a sentence.
    pub unjudged: Vec<String>,
    /// What a reader should know that belongs to no cell, such as a board that is out of the farm.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The commits of the sources that the lock did not decide, by id. `--at` with each runs the same again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub commits: BTreeMap<String, String>,
    /// What `--at` named, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub at: Vec<String>,
    /// The commits that came since the baselines and since the run before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<CommitRange>,
    /// What `--against` named. Such a run is never in the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    /// Whether this holds figures imported from a publication, and was never run.
    pub published: bool,
}

impl Run {
    /// Whether an earlier run leads up to this one. One with `--at` may be of an unmerged branch or an old release, and
    /// would show as a change that the nights never had.
    pub fn continues(&self, earlier: &Run) -> bool {
        earlier.at.is_empty() || !self.at.is_empty()
    }
}
