//! Accepted results, as `baselines/NAME.json`: sorted, one line for each run of each metric, and changed only on request.
//!
//! A baseline keeps each invocation's median, run by run, since a verdict needs both the noise within a run and the
//! drift between runs. Cells are kept per physical board.

use super::{Flag, Measurement, Metric, Quantity, Setup, check_format};
use crate::metrics::{stats, units};
use crate::wording::Notation;
use boardrig_core::{Context, Error, Result, fs, text};
use boardrig_recipe::{Better, is_name};
use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, PrettyFormatter};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Format 1 lacks `companion`, `samples`, `tails`, `commits`, `ingredients` and `decisions`.
const FORMAT: u64 = 2;

/// The results that later runs are judged against.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    format: u64,
    /// By cell id, then by board.
    pub cells: BTreeMap<String, BTreeMap<String, Accepted>>,
    /// Why single cells were accepted or dropped, oldest first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub decisions: BTreeMap<String, Decision>,
}

/// One cell's figures were replaced or dropped by name. The baseline keeps it under its time and the cell's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub time: jiff::Timestamp,
    pub cell: String,
    /// The run that was accepted. `None` for a cell that was dropped.
    pub run: Option<String>,
    /// Such as `latency_ms 50 ms → 70 ms (+40%)`.
    pub changes: Vec<String>,
    pub reason: String,
}

/// One cell's results on one board.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    pub metrics: BTreeMap<String, Figure>,
    /// The highest temperature, in °C.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(default)]
    pub setup: Setup,
    /// Keys of the cached builds behind the results, which `gc` keeps.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub builds: BTreeSet<String>,
    /// As in `Provenance`. `gc` keeps these too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ingredients: BTreeMap<String, String>,
}

/// A cell's results with the board that gave them.
#[derive(Clone, Copy)]
pub struct OnBoard<'a> {
    pub board: &'a str,
    pub accepted: &'a Accepted,
}

/// One metric of an accepted cell, over all its runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub better: Option<Better>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Emulated, simulated or estimated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Flag>,
    /// For a score, or any other figure that does not come from invocations: the samples behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scored_on: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub companion: bool,
    /// How many samples an invocation gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<SampleCounts>,
    /// The observations, by run.
    pub runs: BTreeMap<String, Vec<f64>>,
    /// For a time or a rate: the mean of the slowest tenth of each invocation's samples, by run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tails: BTreeMap<String, Vec<f64>>,
}

/// How many samples a figure's invocations gave.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SampleCounts {
    pub fewest: usize,
    pub median: usize,
    pub most: usize,
}

impl SampleCounts {
    fn of(metric: &Metric) -> Option<SampleCounts> {
        let mut counts: Vec<usize> = metric.invocations.iter().map(|one| one.samples.len()).collect();
        counts.sort_unstable();
        Some(SampleCounts { fewest: *counts.first()?, median: counts[counts.len() / 2], most: *counts.last()? })
    }
}

fn slowest_tenth(samples: &[f64], better: Option<Better>) -> f64 {
    let sorted = stats::sorted(samples);
    let count = samples.len().div_ceil(10);
    stats::mean(if better == Some(Better::Higher) { &sorted[..count] } else { &sorted[sorted.len() - count..] })
}

impl Figure {
    /// A figure of one run, from one of the cell's metrics.
    pub fn of(run_id: &str, cell: &Measurement, metric: &Metric) -> Figure {
        let mut figure = Figure {
            unit: metric.unit.clone(),
            better: metric.better,
            statistic: metric.statistic.clone(),
            scope: metric.scope.clone(),
            origin: cell.origin(metric),
            scored_on: metric.invocations.is_empty().then_some(metric.n),
            companion: metric.companion,
            samples: SampleCounts::of(metric),
            runs: BTreeMap::from([(run_id.to_owned(), metric.observations())]),
            tails: BTreeMap::new(),
        };
        if figure.is_speed() && figure.samples.is_some_and(|counts| counts.median > 1) {
            let sampled = metric.invocations.iter().filter(|one| !one.samples.is_empty());
            let tails = sampled.map(|one| slowest_tenth(&one.samples, metric.better)).collect();
            figure.tails.insert(run_id.to_owned(), tails);
        }
        figure
    }

    /// Whether it is a time or a rate.
    pub fn is_speed(&self) -> bool {
        units::is_speed(self.unit.as_deref())
    }

    /// The observations of each run.
    pub fn observations(&self) -> Vec<Vec<f64>> {
        self.runs.values().cloned().collect()
    }

    /// The observations of all runs.
    pub fn values(&self) -> Vec<f64> {
        self.runs.values().flatten().copied().collect()
    }

    /// The median over all runs.
    pub fn value(&self) -> f64 {
        stats::median(&self.values()).unwrap_or_default()
    }

    /// The slowest tenth of a typical invocation.
    pub fn tail(&self) -> Option<f64> {
        stats::median(&self.tails.values().flatten().copied().collect::<Vec<_>>())
    }

    fn lacks_values(&self) -> bool {
        self.runs.is_empty() || self.runs.values().chain(self.tails.values()).any(Vec::is_empty)
    }

    /// Adds the runs of a figure of the same thing, in the same unit.
    fn extend(&mut self, other: Figure) {
        self.runs.extend(other.runs);
        self.tails.extend(other.tails);
        if let (Some(own), Some(other)) = (&mut self.samples, other.samples) {
            own.fewest = own.fewest.min(other.fewest);
            own.most = own.most.max(other.most);
        }
    }

    /// Enough of a metric to print its values.
    pub(crate) fn as_metric(&self) -> Metric {
        let value = self.value();
        // `Metric::notation` knows a score by its interval.
        let low = if self.scored_on.is_some_and(|n| n > 1) { Some(value) } else { None };
        Metric { value, unit: self.unit.clone(), statistic: self.statistic.clone(), low, ..Metric::default() }
    }

    /// Enough of a metric to tell whether a gate applies.
    pub(crate) fn as_gated(&self) -> Metric {
        Metric { better: self.better, companion: self.companion, ..Metric::default() }
    }

    /// How its values are written.
    pub fn notation(&self) -> Notation {
        self.as_metric().notation()
    }

    /// The same figure in another unit, if the two measure the same thing.
    pub fn converted(&self, unit: Option<&str>) -> Option<Figure> {
        let mut figure = Figure { unit: unit.map(str::to_owned), ..self.clone() };
        if self.unit.as_deref() != unit {
            for value in figure.runs.values_mut().chain(figure.tails.values_mut()).flatten() {
                *value = units::convert(*value, self.unit.as_deref()?, unit?)?;
            }
        }
        Some(figure)
    }

    /// The ways in which `other` is not a figure of the same thing, such as `scope inference → pipeline`.
    pub fn unlike(&self, other: &Figure) -> Vec<String> {
        let both = [self, other];
        let mut traits = vec![
            ("scope", both.map(|one| one.scope.clone())),
            ("statistic", both.map(|one| one.statistic.clone())),
            ("origin", both.map(|one| Some(one.origin.map_or("measured".to_owned(), Flag::name)))),
            ("samples scored", both.map(|one| one.scored_on.filter(|n| *n > 1).map(|n| n.to_string()))),
        ];
        if self.converted(other.unit.as_deref()).is_none() {
            traits.push(("unit", both.map(|one| one.unit.clone())));
        }
        traits.retain(|(_, [from, to])| from != to);
        let stated = traits.into_iter().map(|(what, ends)| (what, ends.map(|end| end.unwrap_or("unstated".into()))));
        stated.map(|(what, [from, to])| format!("{what} {from} → {to}")).collect()
    }
}

impl Accepted {
    /// One run's result, as a baseline keeps it.
    pub fn of(run_id: &str, cell: &Measurement) -> Accepted {
        let figures = cell.metrics.iter().map(|(name, metric)| (name.clone(), Figure::of(run_id, cell, metric)));
        Accepted {
            metrics: figures.collect(),
            temperature: cell.conditions.peak(Quantity::Temperature),
            setup: Setup::of(cell),
            builds: cell.provenance.builds.iter().cloned().collect(),
            ingredients: cell.provenance.ingredients.clone(),
        }
    }

    /// The share of the invocations that gave this figure. An optional metric may be missing from some.
    pub fn coverage(&self, figure: &Figure) -> f64 {
        let invocations = self.metrics.values().map(|other| other.values().len()).max().unwrap_or(1);
        figure.values().len() as f64 / invocations as f64
    }

    /// The ids of the runs that it holds.
    pub fn runs(&self) -> BTreeSet<&String> {
        self.metrics.values().flat_map(|figure| figure.runs.keys()).collect()
    }

    /// Takes over the newest runs of `earlier`, until it holds this many.
    pub(crate) fn fill_up(&mut self, earlier: &Accepted, count: usize) {
        let own = self.runs();
        let others = earlier.runs().into_iter().rev().filter(|run| !own.contains(run));
        let taken = BTreeSet::from_iter(others.take(count.saturating_sub(own.len())));
        if taken.is_empty() {
            return;
        }
        for (name, figure) in &mut self.metrics {
            let alike = earlier.metrics.get(name).filter(|old| old.unlike(figure).is_empty());
            if let Some(mut old) = alike.and_then(|old| old.converted(figure.unit.as_deref())) {
                old.runs.retain(|run, _| taken.contains(run));
                old.tails.retain(|run, _| taken.contains(run));
                figure.extend(old);
            }
        }
    }

    /// The newest run that it holds.
    pub fn run(&self) -> Option<&String> {
        self.metrics.values().filter_map(|figure| figure.runs.keys().next_back()).max()
    }
}

/// A result that a baseline does not take, or does not count.
#[derive(Debug, Serialize)]
pub struct Refusal {
    pub run: String,
    pub id: String,
    pub reason: String,
}

impl Baseline {
    /// From the project's root.
    pub fn path(name: &str) -> PathBuf {
        Path::new("baselines").join(format!("{name}.json"))
    }

    /// The names of the project's baselines, sorted.
    pub fn names(root: &Path) -> Vec<String> {
        let files = root.join("baselines").read_dir().into_iter().flatten().flatten();
        let names = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()));
        names.filter(|name| is_name(name)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// `None` if there is no such file.
    pub fn load(root: &Path, name: &str) -> Result<Option<Baseline>> {
        let path = Baseline::path(name);
        if !is_name(name) || !root.join(&path).exists() {
            return Ok(None);
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::usage(format!("{} is not a baseline: {cause}", path.display()))
                .help(format!("restore it from git, or delete it and run `boardrig baseline set {name}`"))
        };
        let content = std::fs::read_to_string(root.join(&path)).map_err(|cause| damaged(&cause))?;
        let content = content.trim_start_matches('\u{feff}');
        #[derive(Deserialize)]
        struct Head {
            format: u64,
        }
        let head: Head = serde_json::from_str(content).map_err(|cause| damaged(&cause))?;
        check_format(path.display(), head.format, FORMAT)?;
        let baseline: Baseline = serde_json::from_str(content).map_err(|cause| damaged(&cause))?;
        for (id, boards) in &baseline.cells {
            let mut figures = boards.values().flat_map(|accepted| accepted.metrics.values());
            if boards.is_empty() || figures.any(Figure::lacks_values) {
                return Err(damaged(&format!("{id} has no values")));
            }
        }
        Ok(Some(baseline))
    }

    /// Like `load`, but a missing file is an error.
    pub fn require(root: &Path, name: &str) -> Result<Baseline> {
        Baseline::load(root, name)?.ok_or_else(|| {
            let start = format!("start it with `boardrig run PIPELINE --accept` or `boardrig baseline set {name}`");
            let names = Baseline::names(root);
            let near = text::nearest(name, names.iter().map(String::as_str));
            Error::usage(format!("there is no baseline `{name}`"))
                .help(near.map_or(start.clone(), |near| format!("did you mean `{near}`? If not, {start}")))
        })
    }

    /// A cell's figures with their board: those of this board, or else of the one that measured it last.
    pub fn entry(&self, id: &str, board: Option<&str>) -> Option<OnBoard<'_>> {
        let boards = self.cells.get(id)?;
        let own = board.and_then(|board| boards.get_key_value(board));
        let found = own.or_else(|| boards.iter().max_by_key(|(_, accepted)| accepted.run()));
        found.map(|(board, accepted)| OnBoard { board, accepted })
    }

    /// Adds a result of a run that is older than those added so far. Returns what it could not take.
    pub fn add(&mut self, run_id: &str, cell: &Measurement) -> Vec<Refusal> {
        if let Some(reason) = cell.objection() {
            return vec![Refusal { run: run_id.to_owned(), id: cell.id.clone(), reason }];
        }
        let older = Accepted::of(run_id, cell);
        let boards = self.cells.entry(cell.id.clone()).or_default();
        let newer = boards.entry(cell.board_name().to_owned()).or_insert_with(|| older.clone());
        let mut refused = Vec::new();
        for (name, figure) in &mut newer.metrics {
            let Some(old) = older.metrics.get(name) else { continue };
            let unlike = old.unlike(figure);
            if !unlike.is_empty() {
                let reason = format!("{name} is unlike the later runs': {}", unlike.join("; "));
                refused.push(Refusal { run: run_id.to_owned(), id: cell.id.clone(), reason });
            } else if let Some(old) = old.converted(figure.unit.as_deref()) {
                figure.extend(old);
            }
        }
        refused
    }

    /// Writes the file, in the current format.
    pub fn save(mut self, root: &Path, name: &str) -> Result<()> {
        self.format = FORMAT;
        let mut content = Vec::new();
        let mut json = serde_json::Serializer::with_formatter(&mut content, ListsOnOneLine(PrettyFormatter::new()));
        self.serialize(&mut json).context(|| "cannot write the baseline")?;
        content.push(b'\n');
        fs::write_atomic(&root.join(Baseline::path(name)), content)
    }
}

/// Indents objects and not lists, so that a diff shows one line for each run.
struct ListsOnOneLine(PrettyFormatter<'static>);

macro_rules! indented {
    ($($method:ident($($flag:ident)?)),*) => {
        $(fn $method<W: ?Sized + Write>(&mut self, to: &mut W $(, $flag: bool)?) -> io::Result<()> {
            self.0.$method(to $(, $flag)?)
        })*
    };
}

impl Formatter for ListsOnOneLine {
    indented!(begin_object(), end_object(), begin_object_key(first), begin_object_value(), end_object_value());

    fn begin_array_value<W: ?Sized + Write>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        to.write_all(if first { b"" } else { b", " })
    }
}
