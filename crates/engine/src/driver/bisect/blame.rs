//! Which of the steps that a search has found are to blame.
//!
//! A step that another one undoes explains nothing: a commit and its revert, a commit on both sides of a rebase, or two
//! pins that only work together.

use super::search::{Found, Search};

/// Two steps undo each other if they leave no more than this share of the larger, or than their noise.
const LEFT_OVER: f64 = 0.05;

/// A search's steps, sorted out.
pub struct Blame<'a> {
    /// The largest first.
    pub culprits: Vec<&'a Found>,
    /// Those that go the bad end's way, and are undone.
    pub undone: Vec<&'a Found>,
    /// Those that go the other way, and undo none.
    pub opposed: Vec<&'a Found>,
}

pub fn blame(search: &Search) -> Blame<'_> {
    let mut steps = Vec::from_iter(search.steps().map(|found| (found, search.shift(&found.pairs))));
    steps.sort_by(|a, b| a.0.place.cmp(&b.0.place));
    let (mut forward, backward): (Vec<_>, Vec<_>) = steps.into_iter().partition(|(_, shift)| shift.size > 0.0);
    let mut undone = Vec::new();
    let mut opposed = Vec::new();
    for (back, its) in backward {
        let undoes = |position: &usize| {
            let own = &forward[*position].1;
            (own.size + its.size).abs() <= (LEFT_OVER * own.size).max(own.margin(0.01).hypot(its.margin(0.01)))
        };
        // The last before it, or else the first after it.
        let before = forward.partition_point(|(found, _)| found.place < back.place);
        match (0..before).rev().chain(before..forward.len()).find(undoes) {
            Some(position) => undone.push(forward.remove(position).0),
            None => opposed.push(back),
        }
    }
    forward.sort_by(|a, b| b.1.size.total_cmp(&a.1.size));
    Blame { culprits: forward.into_iter().map(|(found, _)| found).collect(), undone, opposed }
}
