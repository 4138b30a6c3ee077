//! From what each invocation printed to a cell's metrics.
//!
//! `Samples` sets the warm-up apart and adds cold start, power and energy. The functions after it look for shapes in
//! the finished metrics that make them doubtful.

use super::telemetry::Snapshot;
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Benchmark, Better, Parser, Take};
use boardrig_results::metrics::definitions::{self, COLD_START, ENERGY, FPS, LATENCY, POWER, WALL_TIME};
use boardrig_results::metrics::{Parsed, shape, stats, units};
use boardrig_results::{Flag, Invocation, Metric, Quantity};
use indexmap::IndexMap;
use std::sync::Arc;

/// Of one cell. Every sample is kept in memory, stored and charted.
const MAX_SAMPLES: usize = 5_000_000;

/// A cell's metrics, by name.
pub type Metrics = IndexMap<String, Metric>;

/// The metrics that boardrig may add to those of a benchmark's parser.
pub fn added_metrics(benchmark: &Benchmark, parser: Option<&Parser>, warmup: u32) -> Vec<&'static str> {
    let mut added = vec![POWER, ENERGY];
    match parser {
        None => added.push(WALL_TIME),
        Some(parser) if warmup > 0 && parser.metrics.contains_key(LATENCY.name) => added.push(COLD_START),
        Some(_) => {}
    }
    if benchmark.duration.is_some() {
        added.extend(super::soak::METRICS);
    }
    added.iter().map(|metric| metric.name).collect()
}

/// The mean of one sensor's readings over an invocation.
#[derive(Clone)]
pub struct Power {
    sensor: String,
    watts: f64,
    /// Whether the invocation was over before any reading, so that the one just after it stands in.
    is_late: bool,
}

impl Power {
    /// The mean of the first power sensor.
    pub fn over(during: &[Snapshot], after: Option<&Snapshot>) -> Option<Power> {
        let late = after?.of(Quantity::Power).next()?;
        let readings = during.iter().flat_map(|snapshot| snapshot.of(Quantity::Power));
        let watts: Vec<f64> = readings.filter(|one| one.series == late.series).map(|one| one.value).collect();
        Some(Power {
            sensor: late.series.clone(),
            watts: if watts.is_empty() { late.value } else { watts.iter().sum::<f64>() / watts.len() as f64 },
            is_late: watts.is_empty(),
        })
    }
}

/// The power during one invocation.
#[derive(Clone)]
struct PowerSample {
    span: Invocation,
    power: Power,
    /// The time of one inference.
    seconds: Option<f64>,
}

/// What the invocations of one cell have given so far.
#[derive(Clone, Default)]
pub struct Samples {
    parser: Option<Arc<Parser>>,
    warmup: usize,
    timed: IndexMap<String, Vec<Invocation>>,
    /// Without a parser there is one sample to an invocation, so whole invocations warm up.
    warm_walls: Vec<f64>,
    power: Vec<PowerSample>,
    samples: usize,
    /// The invocations that gave samples.
    pub count: usize,
}

impl Samples {
    pub fn new(parser: Option<Arc<Parser>>, warmup: u32) -> Samples {
        Samples { parser, warmup: warmup as usize, ..Samples::default() }
    }

    /// Adds one invocation. `parsed` is absent for a benchmark without a parser.
    pub fn add(&mut self, start: f64, end: f64, parsed: Option<Parsed>, power: Option<Power>) -> Result<()> {
        self.samples += parsed.iter().flat_map(|parsed| parsed.metrics.values()).map(Vec::len).sum::<usize>();
        if self.samples > MAX_SAMPLES {
            return Err(Error::failed(format!("the cell has more than {MAX_SAMPLES} samples"))
                .help("let the tool print fewer, or give the metric `take: mean`"));
        }
        let span = Invocation { start, end, ..Invocation::default() };
        let wall_ms = (end - start) * 1e3;
        let split = match parsed {
            Some(parsed) => self.split_warmup(parsed, &span)?,
            None if self.count == 0 && self.warm_walls.len() < self.warmup => {
                self.warm_walls.push(wall_ms);
                return Ok(());
            }
            None => {
                let warmup = std::mem::take(&mut self.warm_walls);
                IndexMap::from([(WALL_TIME.name.to_owned(), Invocation { warmup, samples: vec![wall_ms], ..span })])
            }
        };
        let median = |name: &str| stats::median(&split.get(name)?.samples).filter(|value| *value > 0.0);
        let seconds = median(FPS.name).map(f64::recip).or(median(LATENCY.name).map(|ms| ms / 1e3));
        self.power.extend(power.map(|power| PowerSample { span, power, seconds }));
        for (name, invocation) in split {
            self.timed.entry(name).or_default().push(invocation);
        }
        self.count += 1;
        Ok(())
    }

    /// Sets the warm-up apart. A figure that sums up a whole invocation has none.
    fn split_warmup(&self, parsed: Parsed, span: &Invocation) -> Result<IndexMap<String, Invocation>> {
        let Some(most) = parsed.metrics.values().map(Vec::len).max() else {
            return Err(Error::failed("the script succeeded, but its parser found no metric in the output")
                .help("compare the parser with the task's log"));
        };
        let warmup = self.warmup;
        let mut split = IndexMap::new();
        for (name, mut samples) in parsed.metrics {
            let rule = self.parser.as_ref().and_then(|parser| parser.metrics.get(&name));
            let is_summary =
                rule.is_some_and(|rule| rule.statistic.is_some() || !matches!(rule.take, Take::Each | Take::List));
            let is_too_short = samples.len() <= warmup;
            if !is_summary && is_too_short && (most <= warmup || name == LATENCY.name) {
                let printed = text::count(samples.len(), "sample");
                let message = format!("an invocation gave {printed} of {name}, and `warmup: {warmup}` leaves none");
                return Err(Error::failed(message).help("lower `warmup`, or let the tool repeat the work more often"));
            }
            let dropped = if is_summary || is_too_short { 0 } else { warmup };
            split.insert(name, Invocation { warmup: samples.drain(..dropped).collect(), samples, ..*span });
        }
        Ok(split)
    }

    /// Each invocation's median of the metric that the cell is compared by.
    pub fn main_values(&self) -> Vec<f64> {
        let main = self.timed.get(LATENCY.name).or(self.timed.values().next());
        main.into_iter().flatten().filter_map(|invocation| stats::median(&invocation.samples)).collect()
    }

    /// The median latency, while there has been only one invocation.
    pub fn first_latency(&self) -> Option<f64> {
        let [first] = &self.timed.get(LATENCY.name)?[..] else { return None };
        stats::median(&first.samples)
    }

    /// The parser's metrics, and those that boardrig adds.
    pub fn into_metrics(mut self) -> Metrics {
        let mut metrics = IndexMap::new();
        for (name, invocations) in std::mem::take(&mut self.timed) {
            let Some(metric) = Metric::from_invocations(invocations) else { continue };
            metrics.extend([self.define(name, metric)]);
        }
        let cold = metrics.get(LATENCY.name).and_then(cold_start);
        let power = self.power_metric(|watts, _| Some(watts));
        let energy = self.power_metric(|watts, seconds| Some(watts * seconds?));
        for (definition, metric) in [(COLD_START, cold), (POWER, power), (ENERGY, energy)] {
            if let Some(metric) = metric {
                let (name, metric) = definition.entry(metric);
                metrics.entry(name).or_insert(metric);
            }
        }
        metrics
    }

    /// Says what a timed metric is: what its parser defines, or without one the time of the whole process.
    fn define(&self, name: String, values: Metric) -> (String, Metric) {
        let Some(parser) = &self.parser else {
            return WALL_TIME.entry(Metric { scope: Some("process".to_owned()), ..values });
        };
        let rule = &parser.metrics[&name];
        let values = Metric { statistic: rule.statistic.clone(), scope: rule.scope.clone(), ..values };
        let companion = definitions::is_companion(parser, &name);
        let metric = Metric { companion, ..definitions::from_rule(&name, rule, values) };
        (name, metric)
    }

    /// Readings taken after the work are used only if there are no others, and make the figure an estimate.
    fn power_metric(&self, figure: fn(f64, Option<f64>) -> Option<f64>) -> Option<Metric> {
        let best = self.power.iter().map(|one| &one.power).min_by_key(|power| power.is_late)?;
        let alike =
            self.power.iter().filter(|one| one.power.is_late == best.is_late && one.power.sensor == best.sensor);
        let invocations = alike.filter_map(|PowerSample { span, power, seconds }| {
            Some(Invocation { samples: vec![figure(power.watts, *seconds)?], ..span.clone() })
        });
        Some(Metric {
            scope: Some(format!("sensor {}", best.sensor)),
            flag: best.is_late.then_some(Flag::Estimated),
            ..Metric::from_invocations(invocations.collect())?
        })
    }
}

/// The first warm-up sample of each invocation.
fn cold_start(latency: &Metric) -> Option<Metric> {
    let warmed = latency.invocations.iter().filter(|one| !one.warmup.is_empty());
    let firsts = warmed.map(|one| Invocation { warmup: Vec::new(), samples: vec![one.warmup[0]], ..*one });
    Some(Metric { scope: latency.scope.clone(), ..Metric::from_invocations(firsts.collect())? })
}

/// Why the metrics cannot be true, if they cannot.
pub fn impossible(metrics: &Metrics) -> Option<String> {
    [LATENCY.name, FPS.name].into_iter().find_map(|name| {
        let lowest = metrics.get(name)?.observations().into_iter().reduce(f64::min).filter(|value| *value <= 0.0)?;
        Some(format!("{name} is {}, which no real work gives", text::number(lowest)))
    })
}

/// The times and rates that a cell is judged by.
fn speeds(metrics: &Metrics) -> impl Iterator<Item = (&String, &Metric)> {
    let headlines = metrics.iter().filter(|(_, metric)| !metric.companion && !metric.invocations.is_empty());
    headlines.filter(|(_, metric)| units::is_speed(metric.unit.as_deref()))
}

/// How the work got steadily slower while it was measured, if it did. Its median then depends on when measuring stopped.
pub fn steady_decline(metrics: &Metrics) -> Option<String> {
    speeds(metrics).find_map(|(name, metric)| {
        let mut series = metric.observations();
        if series.len() < 6 {
            let samples: Vec<f64> = metric.invocations.iter().flat_map(|one| &one.samples).copied().collect();
            series = shape::stretches(&samples, 10);
        }
        let is_rate = metric.better == Some(Better::Higher);
        let as_time = |value: f64| if is_rate { value.recip() } else { value };
        let (first, last) = shape::steady_rise(&Vec::from_iter(series.into_iter().map(as_time)))?;
        let [first, last] = [first, last].map(as_time).map(text::number);
        Some(format!("the work got steadily slower: {name} went from {first} in the first third to {last} in the last"))
    })
}

/// A note, if the invocations ran at two speeds. The median is then one of the two, by chance.
pub fn two_speeds(metrics: &Metrics) -> Option<String> {
    let (name, metric) = speeds(metrics).next()?;
    let found = shape::two_speeds(&metric.observations()).filter(|found| found.low_count.min(found.high_count) >= 3)?;
    let low = format!("near {} in {} invocations", text::number(found.low), found.low_count);
    let high = format!("near {} in {}", text::number(found.high), found.high_count);
    Some(format!("two speeds, as on big and little cores: {name} was {low} and {high}"))
}
