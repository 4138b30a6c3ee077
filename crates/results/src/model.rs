//! One run and its measurements, as they are stored, exported and reported.

use crate::metrics::accuracy::Hits;
use crate::metrics::stats::{self, Estimate};
use boardrig_core::{Class, Error};
use boardrig_recipe::{Axes, Better};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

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
    /// Whether this holds figures imported from a publication, and was never run.
    pub published: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Built,
    Cached,
    Measured,
    Invalid,
    Failed,
    #[default]
    Skipped,
    Unsupported,
    LabError,
    Cancelled,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Built => "built",
            Status::Cached => "cached",
            Status::Measured => "measured",
            Status::Invalid => "invalid",
            Status::Failed => "failed",
            Status::Skipped => "skipped",
            Status::Unsupported => "unsupported",
            Status::LabError => "lab-error",
            Status::Cancelled => "cancelled",
        }
    }

    /// The status of a task that ended with this error.
    pub fn of(error: &Error) -> Status {
        match error.class {
            Class::Cancelled => Status::Cancelled,
            Class::Lab => Status::LabError,
            Class::Usage | Class::Failed | Class::Gate => Status::Failed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flag {
    // Why a result is invalid.
    Throttled,
    Overheated,
    Rebooted,
    Undervoltage,
    /// Other programs took enough of the board to change it.
    Busy,
    /// It got steadily slower while it was measured.
    Unsteady,
    Implausible,
    // What it is.
    Emulated,
    Simulated,
    Estimated,
    Published,
    Unpinned,
    /// Made with a tool that is declared not to give the same bytes twice.
    Irreproducible,
}

impl Flag {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn invalidates(self) -> bool {
        self <= Flag::Implausible
    }
}

/// One cell of a benchmark, whether or not it could be measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// The task's id.
    pub id: String,
    pub benchmark: String,
    pub axes: Axes,
    /// The physical board; the `board` axis may name a type.
    pub board: Option<String>,
    pub board_type: Option<String>,
    /// The board type's `price`.
    pub price: Option<f64>,
    pub status: Status,
    pub error: Option<String>,
    pub help: Option<String>,
    /// The end of a failed cell's log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log_tail: Vec<String>,
    /// The `require` conditions that did not hold, each as a sentence.
    pub unmet: Vec<String>,
    pub flags: BTreeSet<Flag>,
    pub started: Timestamp,
    pub seconds: f64,
    pub metrics: IndexMap<String, Metric>,
    /// Empty on a board without sensors. A reading that failed is left out, never stored as 0.
    pub telemetry: Vec<Series>,
    /// Stretches during which the board throttled, in seconds since `started`.
    pub throttled: Vec<(f64, f64)>,
    /// What the board said of itself: `arch`, `cpu`, `kernel`, `libc`, `probe.NAME`, `setting.PATH` and so on.
    pub facts: BTreeMap<String, String>,
    /// Everything upstream, by id: a version or a digest that changes when the thing does.
    pub pins: BTreeMap<String, String>,
    /// Keys of the cached builds upstream, which `gc` keeps for a baseline.
    pub builds: Vec<String>,
    /// Kernel messages that appeared while measuring.
    pub kernel_log: Vec<String>,
    /// What a reader should know, such as clock skew, a sensor's guessed unit, or a retry on another board.
    pub notes: Vec<String>,
    /// The name of the baseline that the verdicts refer to.
    pub baseline: Option<String>,
    /// What differs from the baseline's setup, such as `toolchain openexplorer 1.2.8 → 1.2.9`.
    pub causes: Vec<String>,
    /// The gates that this cell failed, each as a sentence.
    pub failed_gates: Vec<String>,
    /// The gates that could not be judged, each as a sentence.
    pub unjudged: Vec<String>,
    /// How often it was measured, where that was more than once. The figures are those of all attempts but the first.
    pub attempts: u32,
    /// What the first of several attempts gave for each gated metric.
    pub first_attempt: BTreeMap<String, f64>,
}

impl Measurement {
    /// Makes this the attempt after `earlier`. The first was picked out for looking bad, so only those after it are
    /// judged, all together.
    pub fn follow(&mut self, earlier: Measurement) {
        self.attempts = earlier.attempts.max(1) + 1;
        if earlier.attempts > 1 {
            self.first_attempt.clone_from(&earlier.first_attempt);
            self.prepend(earlier);
        } else {
            let gated = earlier.metrics.into_iter().filter(|(_, metric)| metric.verdict.is_some());
            self.first_attempt = gated.map(|(name, metric)| (name, metric.value)).collect();
        }
    }

    /// Puts an earlier attempt's invocations and readings in front of this one's.
    fn prepend(&mut self, earlier: Measurement) {
        let delay = self.started.duration_since(earlier.started).as_secs_f64();
        for (name, metric) in &mut self.metrics {
            let Some(before) = earlier.metrics.get(name) else { continue };
            let later = metric.invocations.iter().map(|one| Invocation {
                start: one.start + delay,
                end: one.end + delay,
                ..one.clone()
            });
            if let Some(all) = Metric::from_invocations(before.invocations.iter().cloned().chain(later).collect()) {
                let Metric { value, low, high, n, invocations, .. } = all;
                *metric = Metric { value, low, high, n, invocations, ..metric.clone() };
            }
        }
        for series in &mut self.telemetry {
            let before = earlier.telemetry.iter().filter(|other| other.name == series.name);
            let later = series.points.iter().map(|(at, value)| (at + delay, *value));
            series.points = before.flat_map(|other| other.points.iter().copied()).chain(later).collect();
        }
        let later = self.throttled.iter().map(|(from, to)| (from + delay, to + delay));
        self.throttled = earlier.throttled.into_iter().chain(later).collect();
        self.kernel_log.splice(0..0, earlier.kernel_log);
        self.started = earlier.started;
        self.seconds += earlier.seconds;
    }

    /// Whether its figures may be ranked, judged or accepted as a baseline.
    pub fn is_valid(&self) -> bool {
        self.status == Status::Measured && !self.flags.iter().any(|flag| flag.invalidates())
    }

    /// Why it can be neither ranked nor a baseline, starting with its status.
    pub fn objection(&self) -> Option<String> {
        if self.is_valid() {
            return (!self.unmet.is_empty()).then(|| format!("unmet requirement: {}", self.unmet.join("; ")));
        }
        let flags: Vec<String> = self.flags.iter().filter(|flag| flag.invalidates()).map(|flag| flag.name()).collect();
        let flags = if flags.is_empty() { String::new() } else { format!(" ({})", flags.join(", ")) };
        let error = self.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        Some(format!("{}{flags}{error}", self.status.name()))
    }

    /// The metric that it is compared by: the wanted one, or else the likeliest.
    pub fn main_metric(&self, wanted: &str) -> Option<(&String, &Metric)> {
        self.metrics
            .iter()
            .min_by_key(|(name, metric)| {
                (*name != wanted, *name != "latency_ms", metric.invocations.is_empty(), metric.better.is_none())
            })
            // A cell that was never timed still has its model's size, which is nothing to compare it by.
            .filter(|(name, metric)| {
                *name == wanted || !metric.invocations.is_empty() || self.status == Status::Measured
            })
    }

    /// The id without its kind.
    pub fn name(&self) -> &str {
        self.id.strip_prefix("benchmark/").unwrap_or(&self.id)
    }

    /// What makes a figure something else than a real board's measurement.
    pub fn origin(&self, metric: &Metric) -> Option<Flag> {
        let foreign = |flag: &Flag| (Flag::Emulated..=Flag::Published).contains(flag);
        self.flags.iter().copied().chain(metric.flag).find(foreign)
    }

    /// The highest reading of any sensor of this quantity.
    pub fn peak(&self, quantity: Quantity) -> Option<f64> {
        let series = self.telemetry.iter().filter(|series| series.quantity == quantity);
        series.flat_map(|series| &series.points).map(|(_, value)| *value).reduce(f64::max)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Regressed,
    Inconclusive,
    Improved,
    New,
    Unchanged,
}

impl Verdict {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// How a figure stands to its baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
}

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
    #[serde(default)]
    pub invocations: Vec<Invocation>,
    /// Only for a gated metric.
    pub verdict: Option<Verdict>,
    pub change: Option<Change>,
}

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
        let medians: Vec<f64> =
            invocations.iter().filter_map(|invocation| stats::median(&invocation.samples)).collect();
        Some(Metric { invocations, ..stats::median_estimate(&medians)?.into() })
    }

    /// The independent observations: each invocation's median, or else the value alone.
    pub fn observations(&self) -> Vec<f64> {
        let medians: Vec<f64> =
            self.invocations.iter().filter_map(|invocation| stats::median(&invocation.samples)).collect();
        if medians.is_empty() { vec![self.value] } else { medians }
    }
}

impl From<Estimate> for Metric {
    fn from(estimate: Estimate) -> Self {
        let (low, high) = estimate.interval.unzip();
        Metric { value: estimate.value, low, high, n: estimate.n, ..Metric::default() }
    }
}

/// One sensor's readings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub quantity: Quantity,
    /// Seconds since the measurement's `started`, and the value in the quantity's unit.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    /// °C.
    Temperature,
    /// MHz.
    Clock,
    /// Percent.
    Load,
    /// MiB in use.
    Memory,
    /// W.
    Power,
    /// 1 while the condition holds, else 0.
    Throttle,
    Undervoltage,
    Other,
}
