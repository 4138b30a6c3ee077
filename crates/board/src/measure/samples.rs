//! From what each invocation printed to a cell's metrics.

use super::telemetry::Sample;
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Benchmark, Better, Parser, Take};
use boardrig_results::metrics::definitions::{self, COLD_START, ENERGY, FPS, LATENCY, POWER, WALL_TIME};
use boardrig_results::metrics::{Parsed, shape, stats, units};
use boardrig_results::{Flag, Invocation, Metric, Quantity};
use indexmap::IndexMap;
use std::sync::Arc;

/// Of one cell. Every sample is kept in memory, stored and charted.
const MAX_SAMPLES: usize = 5_000_000;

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
pub struct Power {
    pub sensor: String,
    pub watts: f64,
    /// Whether the invocation was over before any reading, so that the one just after it stands in.
    pub is_late: bool,
}

impl Power {
    /// The mean of the first power sensor.
    pub fn over(during: &[Sample], after: Option<&Sample>) -> Option<Power> {
        let late = after?.of(Quantity::Power).next()?;
        let readings = during.iter().flat_map(|sample| sample.of(Quantity::Power));
        let watts: Vec<f64> = readings.filter(|one| one.series == late.series).map(|one| one.value).collect();
        Some(Power {
            sensor: late.series.clone(),
            watts: if watts.is_empty() { late.value } else { watts.iter().sum::<f64>() / watts.len() as f64 },
            is_late: watts.is_empty(),
        })
    }
}

pub struct Figures {
    parser: Option<Arc<Parser>>,
    warmup: usize,
    timed: IndexMap<String, Vec<Invocation>>,
    /// Without a parser there is one sample to an invocation, so whole invocations warm up.
    warm_walls: Vec<f64>,
    power: Vec<(Invocation, Power, Option<f64>)>,
    samples: usize,
    pub count: usize,
}

impl Figures {
    pub fn new(parser: Option<Arc<Parser>>, warmup: u32) -> Figures {
        let (timed, warm_walls, power) = Default::default();
        Figures { parser, warmup: warmup as usize, timed, warm_walls, power, samples: 0, count: 0 }
    }

    /// `parsed` is absent for a benchmark without a parser.
    pub fn add(&mut self, (start, end): (f64, f64), parsed: Option<Parsed>, power: Option<Power>) -> Result<()> {
        self.samples += parsed.iter().flat_map(|parsed| parsed.metrics.values()).map(Vec::len).sum::<usize>();
        if self.samples > MAX_SAMPLES {
            return Err(Error::failed(format!("the cell has more than {MAX_SAMPLES} samples"))
                .help("let the tool print fewer, or give the metric `take: mean`"));
        }
        let span = Invocation { start, end, ..Invocation::default() };
        let split = match parsed {
            Some(parsed) => self.split(parsed, &span)?,
            None if self.count == 0 && self.warm_walls.len() < self.warmup => {
                self.warm_walls.push((end - start) * 1e3);
                return Ok(());
            }
            None => {
                let (warmup, samples) = (std::mem::take(&mut self.warm_walls), vec![(end - start) * 1e3]);
                IndexMap::from([(WALL_TIME.name.to_owned(), Invocation { warmup, samples, ..span })])
            }
        };
        let median = |name: &str| stats::median(&split.get(name)?.samples).filter(|value| *value > 0.0);
        let seconds_each = median(FPS.name).map(f64::recip).or(median(LATENCY.name).map(|ms| ms / 1e3));
        self.power.extend(power.map(|power| (span, power, seconds_each)));
        split.into_iter().for_each(|(name, invocation)| self.timed.entry(name).or_default().push(invocation));
        self.count += 1;
        Ok(())
    }

    /// Sets the warm-up apart. A figure that sums up a whole invocation has none.
    fn split(&self, parsed: Parsed, span: &Invocation) -> Result<IndexMap<String, Invocation>> {
        let most = parsed.metrics.values().map(Vec::len).max();
        let most = most.ok_or_else(|| {
            Error::failed("the script succeeded, but its parser found no metric in the output")
                .help("compare the parser with the task's log")
        })?;
        let split = |(name, mut samples): (String, Vec<f64>)| {
            let is_summary = self
                .rule(&name)
                .is_some_and(|rule| rule.statistic.is_some() || !matches!(rule.take, Take::Each | Take::List));
            let dropped = match samples.len() > self.warmup {
                _ if is_summary => 0,
                true => self.warmup,
                false if most > self.warmup && name != LATENCY.name => 0,
                false => {
                    let printed = text::count(samples.len(), "sample");
                    return Err(Error::failed(format!(
                        "an invocation gave {printed} of {name}, and `warmup: {}` leaves none",
                        self.warmup
                    ))
                    .help("lower `warmup`, or let the tool repeat the work more often"));
                }
            };
            Ok((name, Invocation { warmup: samples.drain(..dropped).collect(), samples, ..*span }))
        };
        parsed.metrics.into_iter().map(split).collect()
    }

    fn rule(&self, name: &str) -> Option<&boardrig_recipe::MetricRule> {
        self.parser.as_ref()?.metrics.get(name)
    }

    /// Each invocation's median of the metric that the cell is compared by.
    pub fn main_values(&self) -> Vec<f64> {
        let main = self.timed.get(LATENCY.name).or(self.timed.values().next());
        main.into_iter().flatten().filter_map(|invocation| stats::median(&invocation.samples)).collect()
    }

    pub fn into_metrics(mut self) -> IndexMap<String, Metric> {
        let mut metrics = IndexMap::new();
        for (name, invocations) in std::mem::take(&mut self.timed) {
            let Some(metric) = Metric::from_invocations(invocations) else { continue };
            metrics.extend([self.define(name, metric)]);
        }
        let cold = metrics.get(LATENCY.name).and_then(|latency| {
            let first =
                |one: &Invocation| Some(Invocation { warmup: Vec::new(), samples: vec![*one.warmup.first()?], ..*one });
            let cold = Metric::from_invocations(latency.invocations.iter().filter_map(first).collect())?;
            Some(Metric { scope: latency.scope.clone(), ..cold })
        });
        let power = self.power_figure(|watts, _| Some(watts));
        let energy = self.power_figure(|watts, seconds| Some(watts * seconds?));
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
    fn power_figure(&self, figure: fn(f64, Option<f64>) -> Option<f64>) -> Option<Metric> {
        let (_, best, _) = self.power.iter().min_by_key(|(_, power, _)| power.is_late)?;
        let alike =
            self.power.iter().filter(|(_, power, _)| (power.is_late, &power.sensor) == (best.is_late, &best.sensor));
        let invocations = alike.filter_map(|(span, power, seconds)| {
            Some(Invocation { samples: vec![figure(power.watts, *seconds)?], ..span.clone() })
        });
        Some(Metric {
            scope: Some(format!("sensor {}", best.sensor)),
            flag: best.is_late.then_some(Flag::Estimated),
            ..Metric::from_invocations(invocations.collect())?
        })
    }
}

/// Why the figures cannot be true, if they cannot.
pub fn impossible(metrics: &IndexMap<String, Metric>) -> Option<String> {
    let lowest = |name: &str| metrics.get(name)?.observations().into_iter().reduce(f64::min);
    let mut speeds = [LATENCY.name, FPS.name].into_iter().filter_map(|name| Some((name, lowest(name)?)));
    speeds
        .find(|(_, value)| *value <= 0.0)
        .map(|(name, value)| format!("{name} is {}, which no real work gives", text::number(value)))
}

/// The times and rates that a cell is judged by.
fn speeds(metrics: &IndexMap<String, Metric>) -> impl Iterator<Item = (&String, &Metric)> {
    let is_headline = |metric: &Metric| !metric.companion && !metric.invocations.is_empty();
    metrics.iter().filter(move |(_, metric)| is_headline(metric) && units::is_speed(metric.unit.as_deref()))
}

/// How the work got steadily slower while it was measured, if it did. Its median then depends on when measuring stopped.
pub fn steady_decline(metrics: &IndexMap<String, Metric>) -> Option<String> {
    speeds(metrics).find_map(|(name, metric)| {
        let mut series = metric.observations();
        if series.len() < 6 {
            let samples: Vec<f64> = metric.invocations.iter().flat_map(|one| &one.samples).copied().collect();
            series = shape::stretches(&samples, 10);
        }
        let is_rate = metric.better == Some(Better::Higher);
        let as_time = |value: f64| if is_rate { value.recip() } else { value };
        let (first, last) = shape::steady_rise(&Vec::from_iter(series.into_iter().map(as_time)))?;
        let (first, last) = (text::number(as_time(first)), text::number(as_time(last)));
        Some(format!("the work got steadily slower: {name} went from {first} in the first third to {last} in the last"))
    })
}

/// A note, if the invocations ran at two speeds. The median is then one of the two, by chance.
pub fn two_speeds(metrics: &IndexMap<String, Metric>) -> Option<String> {
    let (name, metric) = speeds(metrics).next()?;
    let found = shape::two_speeds(&metric.observations()).filter(|found| found.low_count.min(found.high_count) >= 3)?;
    Some(format!(
        "two speeds, as on big and little cores: {name} was near {} in {} invocations and near {} in {}",
        text::number(found.low),
        found.low_count,
        text::number(found.high),
        found.high_count
    ))
}
