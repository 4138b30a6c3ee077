//! Accepted results, as `baselines/NAME.json`: sorted, one line for each run of each metric, and changed only on request.
//!
//! A baseline keeps each invocation's median, run by run, since a verdict needs both the noise within a run and the
//! drift between runs. Cells are kept per physical board.

use super::{Flag, Measurement, Metric, Setup, Status, check_format};
use crate::base::{Class, Context, Error, Result, fs, text};
use crate::metrics::{stats, units};
use crate::recipe::{Better, is_name};
use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, PrettyFormatter};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    format: u64,
    /// By cell id, then by board.
    pub cells: BTreeMap<String, BTreeMap<String, Accepted>>,
}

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
}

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
    /// The observations, by run.
    pub runs: BTreeMap<String, Vec<f64>>,
}

impl Figure {
    pub fn of(run_id: &str, cell: &Measurement, metric: &Metric) -> Figure {
        Figure {
            unit: metric.unit.clone(),
            better: metric.better,
            statistic: metric.statistic.clone(),
            scope: metric.scope.clone(),
            origin: cell.origin(metric),
            scored_on: metric.invocations.is_empty().then_some(metric.n),
            runs: BTreeMap::from([(run_id.to_owned(), metric.observations())]),
        }
    }

    pub fn value(&self) -> f64 {
        stats::median(&self.runs.values().flatten().copied().collect::<Vec<_>>()).unwrap_or_default()
    }

    /// Enough of a metric to print its values.
    pub fn as_metric(&self) -> Metric {
        let (value, is_score) = (self.value(), self.scored_on.is_some_and(|n| n > 1));
        Metric {
            value,
            unit: self.unit.clone(),
            statistic: self.statistic.clone(),
            low: is_score.then_some(value),
            ..Metric::default()
        }
    }

    /// The same figure in another unit, if the two measure the same thing.
    pub fn converted(&self, unit: Option<&str>) -> Option<Figure> {
        let mut figure = Figure { unit: unit.map(str::to_owned), ..self.clone() };
        if self.unit.as_deref() != unit {
            for value in figure.runs.values_mut().flatten() {
                *value = units::convert(*value, self.unit.as_deref()?, unit?)?;
            }
        }
        Some(figure)
    }

    /// The ways in which `other` is not a figure of the same thing, such as `scope inference → pipeline`.
    pub fn unlike(&self, other: &Figure) -> Vec<String> {
        let traits = |figure: &Figure| {
            [
                ("scope", figure.scope.clone()),
                ("statistic", figure.statistic.clone()),
                ("origin", Some(figure.origin.map_or("measured".to_owned(), Flag::name))),
                ("samples scored", figure.scored_on.filter(|n| *n > 1).map(|n| n.to_string())),
            ]
        };
        let mut pairs: Vec<_> =
            traits(self).into_iter().zip(traits(other)).map(|((what, a), (_, b))| (what, a, b)).collect();
        if self.converted(other.unit.as_deref()).is_none() {
            pairs.push(("unit", self.unit.clone(), other.unit.clone()));
        }
        let stated = |value: Option<String>| value.unwrap_or("unstated".to_owned());
        pairs
            .into_iter()
            .filter(|(_, a, b)| a != b)
            .map(|(what, a, b)| format!("{what} {} → {}", stated(a), stated(b)))
            .collect()
    }
}

impl Accepted {
    pub fn of(run_id: &str, cell: &Measurement) -> Accepted {
        let figures = cell.metrics.iter().map(|(name, metric)| (name.clone(), Figure::of(run_id, cell, metric)));
        Accepted {
            metrics: figures.collect(),
            temperature: cell.peak(super::Quantity::Temperature),
            setup: Setup::of(cell),
            builds: cell.builds.iter().cloned().collect(),
        }
    }

    /// The newest run that it holds.
    pub fn run(&self) -> Option<&String> {
        self.metrics.values().filter_map(|figure| figure.runs.keys().next_back()).max()
    }
}

/// What `Baseline::accept` did.
#[derive(Debug, Default, Serialize)]
pub struct Acceptance {
    /// From the project's root.
    pub path: PathBuf,
    pub runs: Vec<String>,
    pub accepted: BTreeSet<String>,
    pub refused: Vec<Refusal>,
    /// Cells that had no valid result, and keep their earlier baseline.
    pub kept: Vec<String>,
    /// Cells of the earlier baseline that these runs do not have.
    pub dropped: Vec<String>,
    /// Cells, each with a board that the earlier baseline had it on, and these runs do not.
    pub moved: Vec<(String, String)>,
    /// Cells whose pins differ between the runs, so that their spread may be more than drift.
    pub mixed: BTreeSet<String>,
}

impl Acceptance {
    pub fn describe(&self, name: &str) -> String {
        let (cells, runs) = (text::count(self.accepted.len(), "cell"), text::count(self.runs.len(), "run"));
        let mut lines = vec![format!("baseline `{name}` now has {cells} from {runs}: commit {}", self.path.display())];
        lines.extend(self.refused.iter().map(|one| format!("refused {} of {}: {}", one.id, one.run, one.reason)));
        lines.extend(self.kept.iter().map(|id| format!("kept the earlier baseline of {id}")));
        lines.extend(self.dropped.iter().map(|id| format!("dropped {id}")));
        lines.extend(self.moved.iter().map(|(id, board)| format!("dropped the figures that {board} gave for {id}")));
        if !self.mixed.is_empty() {
            lines.push(format!(
                "note: pins differ between these runs, which may hide a regression in {}",
                text::list(&self.mixed)
            ));
        }
        if self.runs.len() == 1 {
            lines
                .push(format!("note: one run shows no drift; after five, use `boardrig baseline set {name} --last 5`"));
        }
        lines.join("\n")
    }
}

#[derive(Debug, Serialize)]
pub struct Refusal {
    pub run: String,
    pub id: String,
    pub reason: String,
    #[serde(skip)]
    status: Status,
}

impl Baseline {
    /// From the project's root.
    pub fn path(name: &str) -> PathBuf {
        Path::new("baselines").join(format!("{name}.json"))
    }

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
        let hollow = |figure: &Figure| figure.runs.is_empty() || figure.runs.values().any(Vec::is_empty);
        let unusable = |boards: &BTreeMap<String, Accepted>| {
            boards.is_empty() || boards.values().flat_map(|accepted| accepted.metrics.values()).any(hollow)
        };
        match baseline.cells.iter().find(|(_, boards)| unusable(boards)) {
            Some((id, _)) => Err(damaged(&format!("{id} has no values"))),
            None => Ok(Some(baseline)),
        }
    }

    pub fn require(root: &Path, name: &str) -> Result<Baseline> {
        Baseline::load(root, name)?.ok_or_else(|| {
            let start = format!("start it with `boardrig run PIPELINE --accept` or `boardrig baseline set {name}`");
            let names = Baseline::names(root);
            let near = text::nearest(name, names.iter().map(String::as_str));
            Error::usage(format!("there is no baseline `{name}`"))
                .help(near.map_or(start.clone(), |near| format!("did you mean `{near}`? If not, {start}")))
        })
    }

    /// Adds the valid results of a run that is older than those added so far, and notes in `outcome` what it did.
    pub fn add(&mut self, run_id: &str, cells: &[Measurement], outcome: &mut Acceptance) {
        for cell in cells {
            let mut refuse = |reason| {
                outcome.refused.push(Refusal { run: run_id.into(), id: cell.id.clone(), reason, status: cell.status })
            };
            if let Some(reason) = cell.objection() {
                refuse(reason);
                continue;
            }
            let older = Accepted::of(run_id, cell);
            let boards = self.cells.entry(cell.id.clone()).or_default();
            let newer = boards.entry(cell.board.clone().unwrap_or_default()).or_insert_with(|| older.clone());
            for (name, figure) in &mut newer.metrics {
                let Some(old) = older.metrics.get(name) else { continue };
                match (old.unlike(figure), old.converted(figure.unit.as_deref())) {
                    (unlike, Some(old)) if unlike.is_empty() => figure.runs.extend(old.runs),
                    (unlike, _) => refuse(format!("{name} is unlike the later runs': {}", unlike.join("; "))),
                }
            }
            outcome.mixed.extend((newer.setup.pins != older.setup.pins).then(|| cell.id.clone()));
            outcome.accepted.insert(cell.id.clone());
        }
    }

    /// Starts or replaces a baseline with the valid results of these runs, oldest first. Without any, the file stays
    /// as it was. Of the cells that the runs do not have, those in `wanted` keep their earlier baseline.
    pub fn accept(
        root: &Path,
        name: &str,
        runs: Vec<(String, Vec<Measurement>)>,
        wanted: &BTreeSet<String>,
    ) -> Result<Acceptance> {
        if !is_name(name) {
            return Err(Error::usage(format!("`{name}` is not a baseline's name")).help("write a word, like `main`"));
        }
        let earlier = Baseline::load(root, name)?.unwrap_or_default();
        let mut baseline = Baseline { format: FORMAT, ..Baseline::default() };
        let mut outcome = Acceptance { path: Baseline::path(name), ..Acceptance::default() };
        for (run, cells) in runs.into_iter().rev() {
            baseline.add(&run, &cells, &mut outcome);
            outcome.runs.insert(0, run);
        }
        if baseline.cells.is_empty() {
            let refused = outcome.refused.iter().map(|refusal| format!("\n{}: {}", refusal.id, refusal.reason));
            let message =
                format!("no result is valid, so baseline `{name}` is not set{}", refused.take(30).collect::<String>());
            return Err(Error::new(Class::Lab, message).help("measure again, or name another run with `--run`"));
        }
        for (id, boards) in earlier.cells {
            if let Some(now) = baseline.cells.get(&id) {
                let others = boards.keys().filter(|board| !now.contains_key(*board));
                outcome.moved.extend(others.map(|board| (id.clone(), board.clone())));
                continue;
            }
            // A bad night must not take a cell's guard away; a cell that can no longer run is given up.
            let refusal = outcome.refused.iter().find(|refusal| refusal.id == id);
            if refusal.map_or(wanted.contains(&id), |refusal| refusal.status != Status::Unsupported) {
                outcome.kept.push(id.clone());
                baseline.cells.insert(id, boards);
            } else {
                outcome.dropped.push(id);
            }
        }
        let mut content = Vec::new();
        let mut json = serde_json::Serializer::with_formatter(&mut content, ListsOnOneLine(PrettyFormatter::new()));
        baseline.serialize(&mut json).context(|| "cannot write the baseline")?;
        content.push(b'\n');
        fs::write_atomic(&root.join(&outcome.path), content)?;
        Ok(outcome)
    }
}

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
