//! What is known of a git source's commits without asking git, so that a report can be rendered anywhere.

use serde::{Deserialize, Serialize};

/// A commit's full id, and the first line of its message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

/// The commits between two results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommitRange {
    /// The source's id.
    pub source: String,
    pub from: String,
    pub to: String,
    /// How many commits `to` has that `from` lacks.
    pub added: usize,
    /// And the other way round, after a rebase or for an older revision.
    pub removed: usize,
    /// The newest of those that were added, or if there are none, of those that were removed.
    pub newest: Vec<Commit>,
}

impl CommitRange {
    /// The most commits that `newest` lists.
    pub const MAX_LISTED: usize = 10;
}
