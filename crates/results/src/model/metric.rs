//! A measured figure with the raw samples behind it.

use super::{Change, Flag, Verdict};
use crate::metrics::accuracy::Hits;
use crate::metrics::definitions::Role;
use crate::metrics::stats::{self, Estimate};
use boardrig_recipe::Better;
use serde::{Deserialize, Serialize};

/// One figure of a result. Its `unit`, `better` and `role` come from its definition in `metrics::definitions`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Metric {
    /// The median of the invocations' medians, or a score over `n` samples of a dataset.
    pub value: f64,
    /// The 95% interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    #[serde(default)]
    pub n: usize,
    pub unit: Option<String>,
    pub better: Option<Better>,
    #[serde(default)]
    pub role: Role,
    /// What one sample is, if not a single run: `mean`, `median`, `min`.
    pub statistic: Option<String>,
    /// What was timed, or the dataset that was scored.
    pub scope: Option<String>,
    /// `simulated` or `estimated`, where that holds for this figure and not for the whole measurement.
    pub flag: Option<Flag>,
    /// Whether it only accompanies another figure, as a tool's maximum does, so that the default gate leaves it alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub companion: bool,
    /// For a share of a dataset: which samples were right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hits: Option<Hits>,
    /// For the worst of several errors: where it was found, such as "the scores in `output0`".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_in: Option<String>,
    #[serde(default)]
    pub invocations: Vec<Invocation>,
    /// Only for a gated metric.
    pub verdict: Option<Verdict>,
    pub change: Option<Change>,
}

/// The samples of one metric from one start of the benchmark's script.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    /// Seconds since the measurement's `started`, by the clock of the machine that runs boardrig.
    pub start: f64,
    pub end: f64,
    /// The samples dropped as warm-up; the first is the cold start.
    pub warmup: Vec<f64>,
    pub samples: Vec<f64>,
}

impl Metric {
    /// `None` if no invocation has a sample.
    pub fn from_invocations(invocations: Vec<Invocation>) -> Option<Metric> {
        let estimate = stats::median_estimate(&medians(&invocations))?;
        Some(Metric { invocations, ..estimate.into() })
    }

    /// Whether it passed although its median moved beyond the gate. Its `change` then gives the reason.
    pub fn is_excused(&self) -> bool {
        self.verdict == Some(Verdict::Unchanged) && self.change.as_ref().is_some_and(|change| change.reason.is_some())
    }

    /// The independent observations: each invocation's median, or else the value alone.
    pub fn observations(&self) -> Vec<f64> {
        let medians = medians(&self.invocations);
        if medians.is_empty() { vec![self.value] } else { medians }
    }
}

fn medians(invocations: &[Invocation]) -> Vec<f64> {
    invocations.iter().filter_map(|invocation| stats::median(&invocation.samples)).collect()
}

impl From<Estimate> for Metric {
    fn from(estimate: Estimate) -> Self {
        let (low, high) = estimate.interval.unzip();
        Metric { value: estimate.value, low, high, n: estimate.n, ..Metric::default() }
    }
}
