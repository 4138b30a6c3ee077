//! What a bisection has measured, on disk, so that one that is killed goes on where it was.
//!
//! The search is a function of its pairs. Given them again in the same order, it asks for the same states.

use super::Broken;
use boardrig_core::{Result, fs};
use boardrig_results::{Figure, Invocation, Measurement, Metric};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What became of one wanted pair. States are named by their keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub states: [String; 2],
    pub answer: Answer,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Pair(Box<[Measurement; 2]>),
    Broken(Broken),
}

/// The default one keeps nothing.
#[derive(Default)]
pub struct Journal {
    path: Option<PathBuf>,
    entries: Vec<Entry>,
    /// How many of them this search has been given, or has added.
    used: usize,
}

impl Journal {
    /// A file that cannot be read only costs its pairs.
    pub fn open(path: PathBuf) -> Journal {
        let entries = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Journal { path: Some(path), entries: entries.unwrap_or_default(), used: 0 }
    }

    /// How many pairs an earlier search has left.
    pub fn pairs(&self) -> usize {
        self.entries.iter().filter(|entry| matches!(entry.answer, Answer::Pair(_))).count()
    }

    /// The earlier search's answer, if it asked the same at this point.
    pub(super) fn replay(&mut self, states: &[String; 2]) -> Option<Answer> {
        let Some(entry) = self.entries.get(self.used).filter(|entry| entry.states == *states) else {
            self.entries.truncate(self.used);
            return None;
        };
        self.used += 1;
        Some(entry.answer.clone())
    }

    pub(super) fn add(&mut self, entry: Entry) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        self.entries.push(entry);
        self.used += 1;
        fs::write_atomic(path, serde_json::to_vec(&self.entries).expect("results have string keys"))
    }

    /// For a search that has come to its end: the next one measures afresh.
    pub(super) fn close(&mut self) {
        if let Some(path) = self.path.take() {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// The name under which a search follows the slowest tenth of a metric's samples.
pub fn tail_of(metric: &str) -> String {
    format!("the slowest tenth of {metric}")
}

/// A turn without its samples and readings. Their tails become metrics, so that a search can follow those too.
pub fn slim(mut turn: Measurement) -> Measurement {
    for (name, metric) in turn.metrics.clone() {
        if let Some(value) = Figure::of("", &turn, &metric).tail() {
            turn.metrics.insert(tail_of(&name), Metric { value, companion: true, ..metric });
        }
    }
    turn.conditions.telemetry.clear();
    turn.judgement = Default::default();
    for metric in turn.metrics.values_mut() {
        metric.hits = None;
        if !metric.invocations.is_empty() {
            metric.invocations = vec![Invocation { samples: vec![metric.value], ..Invocation::default() }];
        }
    }
    turn
}
