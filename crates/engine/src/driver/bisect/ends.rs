//! The first question of a bisection: whether its two ends differ at all, and in which metric.

use super::gauge::{AT_THE_ENDS, Gauge, MAX_PAIRS, Test};
use super::journal::tail_of;
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Allowance, Better, Pipeline};
use boardrig_results::judge::sequential::Scale;
use boardrig_results::judge::{TAIL_GATE, gate_of, is_exact};
use boardrig_results::metrics::stats;
use boardrig_results::{Measurement, Metric};
use std::sync::Arc;

/// What a bisection looks for.
#[derive(Clone, Default)]
pub struct Question {
    /// Without one, every gated metric is looked at, and the one that got worst is followed.
    pub metric: Option<String>,
    /// A change of this size is found, and one of less than half of it is not. By default the metric's gate.
    pub change: Option<Allowance>,
    /// The metrics of the ends' stored results, the one that moved most first. If none differs now, that one is reported.
    pub moved: Vec<String>,
    /// Those that have the cell, for their gates.
    pub pipelines: Vec<Arc<Pipeline>>,
}

/// One metric at both ends.
pub struct Compared {
    pub metric: String,
    pub gauge: Gauge,
    pub pairs: Vec<[f64; 2]>,
    pub test: Test,
    is_tail: bool,
    is_worse: bool,
    /// The change, as a multiple of the one that is looked for.
    weight: f64,
}

impl Question {
    fn gate(&self, cell: &Measurement, name: &str, metric: &Metric) -> Option<Allowance> {
        if self.pipelines.is_empty() {
            return gate_of(&Pipeline::default(), cell, name, metric).map(|(gate, _)| gate);
        }
        self.pipelines.iter().find_map(|pipeline| gate_of(pipeline, cell, name, metric)).map(|(gate, _)| gate)
    }

    /// The metric that decides, after these pairs of the good and the bad end. There must be one.
    pub fn compare(&self, turns: &[[Measurement; 2]]) -> Result<Compared> {
        let [good, bad] = &turns[0];
        let shared = Vec::from_iter(bad.metrics.keys().filter(|name| good.metrics.contains_key(*name)));
        // A cached build gives the same time in every pair, however much of it was chance.
        let can_be_paired =
            |name: &String| !bad.metrics[name].invocations.is_empty() || is_exact(bad, &bad.metrics[name]);
        let mut names = match &self.metric {
            Some(name) if shared.contains(&name) && !can_be_paired(name) => {
                let error = Error::usage(format!("{name} is timed once, and cannot be measured in pairs"));
                return Err(error.help("name a metric of the invocations, a score or a size with `--metric`"));
            }
            Some(name) if shared.contains(&name) => vec![name],
            Some(name) => {
                let error = Error::usage(format!("the cell does not give {name} at both ends"));
                return Err(error.help(text::suggest(name, shared)));
            }
            None => shared.iter().copied().filter(|name| self.gate(bad, name, &bad.metrics[*name]).is_some()).collect(),
        };
        names.retain(|name| can_be_paired(name));
        if names.is_empty() {
            names.extend(
                bad.main_metric("").map(|(name, _)| name).filter(|name| shared.contains(name) && can_be_paired(name)),
            );
        }
        let mut all = Vec::new();
        for name in names {
            all.push(self.compare_metric(name, false, turns)?);
            if let Some(tail) = shared.iter().find(|other| ***other == tail_of(name)) {
                all.push(self.compare_metric(tail, true, turns)?);
            }
        }
        // A level that got worse decides at once. Anything else waits until no such level can turn up.
        let urgency = |one: &Compared| match (one.test, one.is_tail) {
            (Test::Differ, false) if one.is_worse => 7,
            (Test::NeedsMore, _) => 6,
            (Test::Differ, true) if one.is_worse => 5,
            (Test::Differ, false) => 4,
            (Test::Differ, true) => 3,
            (Test::TooNoisy, false) => 2,
            (Test::Alike, false) => 1,
            (Test::TooNoisy | Test::Alike, true) => 0,
        };
        let rank = |one: &Compared| match self.moved.iter().position(|name| *name == one.metric) {
            Some(position) if one.test == Test::Alike => -(position as f64),
            _ => one.weight,
        };
        let deciding =
            all.into_iter().rev().max_by(|a, b| urgency(a).cmp(&urgency(b)).then(rank(a).total_cmp(&rank(b))));
        deciding.ok_or_else(|| Error::failed("the two ends have no metric in common"))
    }

    fn compare_metric(&self, name: &str, is_tail: bool, turns: &[[Measurement; 2]]) -> Result<Compared> {
        let [good, bad] = &turns[0];
        let metric = &bad.metrics[name];
        if good.metrics[name].unit != metric.unit {
            return Err(Error::failed(format!("the two ends give {name} in different units")));
        }
        let pairs = Vec::from_iter(turns.iter().filter_map(|pair| values_of(pair, name)));
        let from = stats::median(&Vec::from_iter(pairs.iter().map(|pair| pair[0]))).unwrap_or_default();
        let change =
            self.change.clone().or_else(|| self.gate(bad, name, metric)).unwrap_or_else(Allowance::default_gate);
        let amount = change.around(from, metric.unit.as_deref()).ok_or_else(|| {
            let error = Error::usage(format!("a change of {} does not fit {name}", change.written));
            error.help("write a share such as `5%`")
        })?;
        let amount = if is_tail { amount.max(TAIL_GATE * from) } else { amount };
        // A count may reach zero on the way, where it has no logarithm.
        let scale = if metric.unit.is_some() { Scale::of(&pairs) } else { Scale::Linear };
        let size = stats::trimmed_mean(&scale.differences(&pairs));
        let looked_for = scale.difference([from, from + amount]);
        let is_exact = metric.invocations.is_empty();
        // An exact figure that was asked for by name has no noise in which a small change could be lost.
        let smallest = if is_exact && self.metric.is_some() && self.change.is_none() {
            looked_for.min(size.abs()) / 2.0
        } else {
            looked_for / 2.0
        };
        let gauge = Gauge { scale, direction: if size < 0.0 { -1.0 } else { 1.0 }, smallest, is_exact };
        let is_starved = turns.len() >= MAX_PAIRS;
        let test = match gauge.test(AT_THE_ENDS, &pairs, None) {
            Test::NeedsMore if is_starved => Test::TooNoisy,
            test => test,
        };
        let weight = if size == 0.0 { 0.0 } else { size.abs() / looked_for };
        let mut stated = self.pipelines.iter().filter_map(|pipeline| pipeline.gates.get(name)?.better);
        let is_worse = stated.next().or(metric.better).is_none_or(|better| (better == Better::Lower) == (size > 0.0));
        Ok(Compared { metric: name.to_owned(), gauge, pairs, test, is_tail, is_worse, weight })
    }
}

/// A metric's value in each turn of a pair, if both gave it.
pub fn values_of([first, second]: &[Measurement; 2], metric: &str) -> Option<[f64; 2]> {
    Some([first.metrics.get(metric)?.value, second.metrics.get(metric)?.value])
}
