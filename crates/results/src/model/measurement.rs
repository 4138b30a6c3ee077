//! The result of one cell, in parts with one job each. The parts are flattened in JSON, where their fields stand side by
//! side.

use super::{Attempt, Category, Conditions, Finding, Flag, Invocation, Judgement, Metric, Movement, Status, Verdict};
use crate::metrics::definitions::Role;
use boardrig_core::Error;
use boardrig_recipe::Axes;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// One cell of a benchmark, whether or not it could be measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// The task's id, which is made of `benchmark` and `axes`.
    pub id: String,
    pub benchmark: String,
    pub axes: Axes,
    #[serde(flatten)]
    pub board: BoardInfo,
    pub status: Status,
    #[serde(flatten)]
    pub failure: Failure,
    pub flags: BTreeSet<Flag>,
    pub started: Timestamp,
    pub seconds: f64,
    pub metrics: IndexMap<String, Metric>,
    #[serde(flatten)]
    pub conditions: Conditions,
    #[serde(flatten)]
    pub provenance: Provenance,
    #[serde(flatten)]
    pub judgement: Judgement,
}

/// The physical board that took a cell. The cell's `board` axis may name a type instead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BoardInfo {
    #[serde(rename = "board")]
    pub name: Option<String>,
    pub board_type: Option<String>,
    /// The board type's `price`.
    pub price: Option<f64>,
}

/// Why a cell has no valid result. Empty if it has one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failure {
    pub error: Option<String>,
    pub help: Option<String>,
    /// The end of a failed cell's log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_tail: Vec<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error: Some(error.message), help: error.help, log_tail: Vec::new() }
    }
}

/// What a result was made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// Everything upstream, by id: a version or a digest that changes when the thing does.
    #[serde(deserialize_with = "crate::format_1::pins")]
    pub pins: BTreeMap<String, String>,
    /// Keys of the cached builds upstream, which `gc` keeps for a baseline.
    pub builds: Vec<String>,
    /// The full commit of each git source upstream, by id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub commits: BTreeMap<String, String>,
    /// The digest of each recipe with its pin, and of each of the project's files, that went in. `bisect` finds their
    /// earlier versions by these.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ingredients: BTreeMap<String, String>,
}

impl Measurement {
    /// Adds remarks for the reader, on which nothing is decided.
    pub fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        let notes = notes.into_iter().map(|text| Finding::Text { category: Category::Note, text });
        self.judgement.findings.extend(notes);
    }

    /// Makes this the attempt after `earlier`. The first was picked out for looking bad, so only those after it are
    /// judged, all together.
    pub fn follow(&mut self, earlier: Measurement) {
        let gated = earlier.metrics.iter().filter(|(_, metric)| metric.verdict.is_some());
        let values = gated.map(|(name, metric)| (name.clone(), metric.value)).collect();
        self.judgement.earlier_attempts.clone_from(&earlier.judgement.earlier_attempts);
        self.judgement.earlier_attempts.push(Attempt { values });
        if earlier.judgement.attempts() > 1 {
            self.prepend(earlier);
        }
    }

    /// Puts an earlier attempt's invocations and readings in front of this one's.
    fn prepend(&mut self, earlier: Measurement) {
        let delay = self.started.duration_since(earlier.started).as_secs_f64();
        for (name, metric) in &mut self.metrics {
            let Some(before) = earlier.metrics.get(name) else { continue };
            let mut invocations = before.invocations.clone();
            for later in &metric.invocations {
                invocations.push(Invocation { start: later.start + delay, end: later.end + delay, ..later.clone() });
            }
            if let Some(all) = Metric::from_invocations(invocations) {
                let Metric { value, low, high, n, invocations, .. } = all;
                *metric = Metric { value, low, high, n, invocations, ..metric.clone() };
            }
        }
        self.conditions.prepend(earlier.conditions, delay);
        self.started = earlier.started;
        self.seconds += earlier.seconds;
    }

    /// Adds the invocations and readings of a later turn of the same cell. What only the first turn gave stays.
    pub fn add_turn(&mut self, mut later: Measurement) {
        let first = std::mem::take(self);
        let order: Vec<String> = first.metrics.keys().cloned().collect();
        let mut only_first = first.metrics.clone();
        only_first.retain(|name, _| later.metrics.get(name).is_none_or(|again| again.invocations.is_empty()));
        later.judgement.findings.retain(|finding| !first.judgement.findings.contains(finding));
        later.judgement.findings.splice(..0, first.judgement.findings.clone());
        later.flags.extend(&first.flags);
        later.conditions.facts.extend(first.conditions.facts.clone());
        later.provenance = first.provenance.clone();
        later.prepend(first);
        later.metrics.extend(only_first);
        later.metrics.sort_by_cached_key(|name, _| order.iter().position(|known| known == name).unwrap_or(usize::MAX));
        *self = later;
    }

    /// Whether its figures may be ranked, judged or accepted as a baseline.
    pub fn is_valid(&self) -> bool {
        self.status == Status::Measured && self.faults().next().is_none()
    }

    /// The flags that make it invalid.
    pub fn faults(&self) -> impl Iterator<Item = Flag> {
        self.flags.iter().copied().filter(|flag| flag.invalidates())
    }

    /// The worst of its metrics' verdicts.
    pub fn verdict(&self) -> Option<Verdict> {
        self.metrics.values().filter_map(|metric| metric.verdict).min()
    }

    /// What this metric did against the baseline, if it was compared with one.
    pub fn movement(&self, name: &str) -> Option<Movement> {
        let metric = self.metrics.get(name)?;
        let change = metric.change.clone()?;
        let causes = self.judgement.causes();
        Some(Movement { metric: name.to_owned(), value: metric.value, notation: metric.notation(), change, causes })
    }

    /// The first metric that plays this role.
    pub fn with_role(&self, role: Role) -> Option<&Metric> {
        self.metrics.values().find(|metric| metric.role == role)
    }

    /// The metric that it is compared by: the wanted one, or else the likeliest.
    pub fn main_metric(&self, wanted: &str) -> Option<(&String, &Metric)> {
        let (name, metric) = self.metrics.iter().min_by_key(|(name, metric)| {
            (*name != wanted, metric.role != Role::Latency, metric.invocations.is_empty(), metric.better.is_none())
        })?;
        // A cell that was never timed still has its model's size, which is nothing to compare it by.
        let is_comparable = name == wanted || !metric.invocations.is_empty() || self.status == Status::Measured;
        if is_comparable { Some((name, metric)) } else { None }
    }

    /// The name of the physical board that took it, or nothing.
    pub(crate) fn board_name(&self) -> &str {
        self.board.name.as_deref().unwrap_or_default()
    }

    /// The id without its kind.
    pub fn name(&self) -> &str {
        self.id.strip_prefix("benchmark/").unwrap_or(&self.id)
    }

    /// What makes a figure something else than a real board's measurement.
    pub fn origin(&self, metric: &Metric) -> Option<Flag> {
        self.flags.iter().copied().chain(metric.flag).find(|flag| (Flag::Emulated..=Flag::Published).contains(flag))
    }
}
