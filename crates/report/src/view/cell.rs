//! One measurement as a report shows it: a `Cell`, with a `Figure` for each metric, the spread of its samples and a
//! digest of its sensors. Templates see these types and not the stored ones, so their field names are a public format.

use super::{Titles, anchor};
use crate::chart::{Chart, time};
use crate::scores;
use boardrig_core::text;
use boardrig_recipe::{Axes, Better};
use boardrig_results::judge::tails;
use boardrig_results::metrics::definitions::{self, Role};
use boardrig_results::metrics::stats;
use boardrig_results::{
    Category, Cause, Change, CommitRange, Flag, Measurement, Metric, Quantity, Run, Status, Verdict,
};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// One cell, valid or not.
#[derive(Serialize)]
pub struct Cell {
    id: String,
    name: String,
    title: String,
    anchor: String,
    benchmark: String,
    axes: Axes,
    board: Option<String>,
    status: Status,
    valid: bool,
    error: Option<String>,
    help: Option<String>,
    log: Vec<String>,
    /// Unmet requirements, and gates that failed or could not be judged.
    failures: Vec<String>,
    flags: BTreeSet<Flag>,
    seconds: f64,
    /// The worst of its metrics' verdicts.
    verdict: Option<Verdict>,
    causes: Vec<String>,
    metrics: IndexMap<String, Figure>,
    /// The metric that it is compared by.
    main: Option<Figure>,
    samples: Option<Samples>,
    /// The score less the float model's, in percentage points.
    loss: Option<f64>,
    /// Its score against labels, or else `worst`.
    score: Option<Figure>,
    /// Its worst score against the float model.
    worst: Option<Figure>,
    /// Whether it says where operators run.
    placed: bool,
    /// The names of its metrics that describe a soak.
    soak: Vec<String>,
    sensors: Sensors,
    pub thermal: Option<Chart>,
    pins: BTreeMap<String, String>,
    facts: BTreeMap<String, String>,
    notes: Vec<String>,
    kernel_log: Vec<String>,
    /// The commits since its baseline, by source.
    commits: Vec<CommitRange>,
    /// Whether a pipeline knows of its failure.
    known: bool,
    /// Measures it again.
    command: Option<String>,
}

/// One metric, as numbers and as text.
#[derive(Clone, Serialize)]
pub struct Figure {
    name: String,
    value: f64,
    low: Option<f64>,
    high: Option<f64>,
    n: usize,
    unit: Option<String>,
    /// The value with its unit, and the interval likewise.
    pub text: String,
    interval: Option<String>,
    scope: Option<String>,
    statistic: Option<String>,
    /// `emulated`, `simulated`, `estimated` or `published`; `flag` has it only if it is not true of the whole cell.
    origin: Option<Flag>,
    flag: Option<Flag>,
    verdict: Option<Verdict>,
    change: Option<Change>,
    /// The value that it changed from, with its unit.
    before: Option<String>,
}

/// The spread of the main metric over all invocations.
#[derive(Serialize)]
struct Samples {
    count: usize,
    min: f64,
    p90: Option<f64>,
    p99: Option<f64>,
    max: f64,
    /// The median of each invocation's first warm-up sample.
    cold: Option<f64>,
    /// What these are multiplied by to be in the unit of the median's text.
    scale: f64,
}

/// The extremes of the readings, in °C, MHz, W and seconds.
#[derive(Serialize)]
struct Sensors {
    start: Option<f64>,
    peak: Option<f64>,
    lowest_clock: Option<f64>,
    highest_clock: Option<f64>,
    peak_power: Option<f64>,
    first_throttle: Option<f64>,
    throttled_seconds: f64,
}

/// Whether a time is so short that it reads better in microseconds.
pub fn is_brief(metric: &Metric) -> bool {
    metric.unit.as_deref() == Some("ms") && metric.value.abs() < 0.1
}

/// A value of this metric, with the unit that suits it.
pub fn amount(metric: &Metric, value: f64) -> String {
    if is_brief(metric) { format!("{} µs", text::number(value * 1e3)) } else { metric.notation().amount(value) }
}

/// The samples of all invocations, smallest first.
pub fn sorted_samples(metric: &Metric) -> Vec<f64> {
    stats::sorted(&metric.invocations.iter().flat_map(|one| &one.samples).copied().collect::<Vec<_>>())
}

/// A value as a table shows it. Publications give their scores with no unit.
fn table_text(cell: &Measurement, metric: &Metric, value: f64) -> String {
    if let Some(text) = scores::rounding_error(metric, value) {
        return text;
    }
    match (metric.role, metric.unit.as_deref()) {
        (Role::Similarity, _) => format!("{value:.5}"),
        (_, Some("B")) => bytesize::ByteSize(value as u64).to_string(),
        (_, None) if cell.flags.contains(&Flag::Published) && metric.better.is_some() => {
            format!("{:.2}%", value * 100.0)
        }
        _ => amount(metric, value),
    }
}

impl Figure {
    /// The cell's metric of this name, if it has one.
    pub fn of(cell: &Measurement, name: &str) -> Option<Figure> {
        let metric = cell.metrics.get(name)?;
        let bare = |value| table_text(cell, metric, value).trim_end_matches(|c: char| !c.is_ascii_digit()).to_owned();
        Some(Figure {
            name: name.to_owned(),
            value: metric.value,
            low: metric.low,
            high: metric.high,
            n: metric.n,
            unit: metric.unit.clone(),
            text: table_text(cell, metric, metric.value),
            interval: metric.low.zip(metric.high).map(|(low, high)| format!("{} – {}", bare(low), bare(high))),
            scope: metric.scope.clone(),
            statistic: metric.statistic.clone(),
            origin: cell.origin(metric),
            flag: metric.flag,
            verdict: metric.verdict,
            change: metric.change.clone(),
            before: metric.change.as_ref().map(|change| table_text(cell, metric, change.from)),
        })
    }
}

impl Samples {
    fn new(metric: &Metric) -> Option<Samples> {
        let sorted = sorted_samples(metric);
        // A percentile of means says nothing of single runs, and a rate's bad tail is the low one.
        let single_runs = metric.statistic.is_none() && metric.better != Some(Better::Higher);
        let cold: Vec<f64> = metric.invocations.iter().filter_map(|one| one.warmup.first().copied()).collect();
        Some(Samples {
            count: sorted.len(),
            min: *sorted.first()?,
            p90: if single_runs { tails::percentile(&sorted, 0.9) } else { None },
            p99: if single_runs { tails::percentile(&sorted, 0.99) } else { None },
            max: *sorted.last()?,
            cold: stats::median(&cold),
            scale: if is_brief(metric) { 1e3 } else { 1.0 },
        })
    }
}

impl Sensors {
    fn new(cell: &Measurement) -> Sensors {
        let temperatures = cell.conditions.telemetry.iter().filter(|series| series.quantity == Quantity::Temperature);
        let clocks = cell.conditions.telemetry.iter().filter(|series| series.quantity == Quantity::Clock);
        Sensors {
            start: temperatures.filter_map(|series| series.points.first()).map(|point| point.1).reduce(f64::max),
            peak: cell.conditions.peak(Quantity::Temperature),
            lowest_clock: clocks.flat_map(|series| &series.points).map(|point| point.1).reduce(f64::min),
            highest_clock: cell.conditions.peak(Quantity::Clock),
            peak_power: cell.conditions.peak(Quantity::Power),
            first_throttle: cell.conditions.throttled.first().map(|span| span.0),
            throttled_seconds: cell.conditions.throttled.iter().map(|(from, to)| to - from).sum(),
        }
    }
}

impl Cell {
    pub(super) fn new(cell: &Measurement, run: &Run, titles: &Titles, wanted: &str) -> Cell {
        let main = cell.main_metric(wanted);
        let worst = scores::worst(cell);
        let score = scores::against_labels(&[cell]).or(worst).and_then(|name| cell.metrics.get_key_value(name));
        let float = score.and_then(|(name, _)| cell.metrics.get(&definitions::in_float(name)));
        let is_soak = cell.with_role(Role::Sustained).is_some();
        let soak = cell.metrics.iter().filter(|(_, metric)| matches!(metric.role, Role::Sustained | Role::SoakDetail));
        let failures = [Category::Unmet, Category::FailedGate, Category::Unjudged];
        Cell {
            id: cell.id.clone(),
            name: cell.name().to_owned(),
            title: titles.of(cell),
            anchor: anchor(cell),
            benchmark: cell.benchmark.clone(),
            axes: cell.axes.clone(),
            board: cell.board.name.clone(),
            status: cell.status,
            valid: cell.is_valid(),
            error: cell.failure.error.clone(),
            help: cell.failure.help.clone(),
            log: cell.failure.log_tail.clone(),
            failures: failures.map(|category| cell.judgement.sentences(category)).concat(),
            flags: cell.flags.clone(),
            seconds: cell.seconds,
            verdict: cell.verdict(),
            causes: cell.judgement.sentences(Category::Cause),
            metrics: cell.metrics.keys().filter_map(|name| Some((name.clone(), Figure::of(cell, name)?))).collect(),
            main: main.and_then(|(name, _)| Figure::of(cell, name)),
            samples: main.and_then(|(_, metric)| Samples::new(metric)),
            loss: score.zip(float).map(|((_, score), float)| (score.value - float.value) * 100.0),
            score: score.and_then(|(name, _)| Figure::of(cell, name)),
            worst: worst.and_then(|name| Figure::of(cell, name)),
            placed: cell.metrics.values().any(|metric| metric.role.is_placement()),
            soak: if is_soak { soak.map(|(name, _)| name.clone()).collect() } else { Vec::new() },
            sensors: Sensors::new(cell),
            thermal: time::thermal(cell, main),
            pins: cell.provenance.pins.clone(),
            facts: cell.conditions.facts.clone(),
            notes: cell.judgement.sentences(Category::Note).into_iter().chain(attempts(cell)).collect(),
            kernel_log: cell.conditions.kernel_log.clone(),
            commits: Vec::from_iter(cell.judgement.causes().into_iter().filter_map(|cause| match cause {
                Cause::Commits(range) => Some(range),
                _ => None,
            })),
            known: cell.judgement.known_failure().is_some(),
            command: if cell.flags.contains(&Flag::Published) { None } else { Some(command(cell, run)) },
        }
    }
}

/// A note on the first attempt, if there was more than one.
fn attempts(cell: &Measurement) -> Option<String> {
    let first = cell.judgement.earlier_attempts.first()?.values.iter();
    let values =
        first.filter_map(|(name, value)| Some(format!("{name} {}", cell.metrics.get(name)?.notation().amount(*value))));
    Some(format!("measured {} times; the first attempt gave {}", cell.judgement.attempts(), text::list(values)))
}

/// The command that measures the cell again. One that a pipeline judged is judged by it again.
fn command(cell: &Measurement, run: &Run) -> String {
    if let Some(command) = &run.command {
        return command.clone();
    }
    let mut words = vec!["boardrig run --locked".to_owned()];
    let is_ungated = cell.is_valid() && cell.verdict().is_none();
    if cell.judgement.baseline.is_some() && !is_ungated {
        words.extend(run.targets.iter().map(|target| text::shell_word(target)));
        words.push("--only".to_owned());
    }
    words.push(text::shell_word(&cell.id));
    if let Some(board) = cell.board.name.as_ref().filter(|board| *board != "local") {
        words.push(format!("--board {}", text::shell_word(board)));
    }
    for (id, commit) in run.commits.iter().filter(|(id, _)| cell.provenance.commits.contains_key(*id)) {
        words.push(format!("--at {}={commit}", id.trim_start_matches("source/")));
    }
    words.extend(run.against.iter().map(|other| format!("--against {}", text::shell_word(other))));
    words.join(" ")
}
