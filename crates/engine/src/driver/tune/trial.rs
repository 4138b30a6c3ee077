//! One variant's result, and what the search makes of it.

use super::search::Score;
use crate::plan::{Changes, Measure};
use crate::worker::conclude;
use boardrig_core::Error;
use boardrig_results::judge::paired;
use boardrig_results::layers::{self, Layers};
use boardrig_results::metrics::definitions::{self, LATENCY, OUTPUT_ERROR, Role, SUBGRAPHS};
use boardrig_results::{Finding, Measurement};
use indexmap::IndexMap;
use std::collections::HashMap;

/// A variant displaces a simpler one only if so large a lead is this unlikely between two that are alike.
const CHANCE_OF_A_FALSE_LEAD: f64 = 0.05;

/// One variant, on some of the cell's samples or as a whole cell.
#[derive(Clone)]
pub struct Trial {
    pub changes: Changes,
    pub cell: Measurement,
    /// Why it has no scores.
    pub failure: Option<Error>,
    pub unmet: Vec<Finding>,
    /// Whether its conversion was there already.
    pub is_cached: bool,
    /// What that conversion says of its layers.
    pub listed: Layers,
}

impl Trial {
    /// Whether it meets every condition that it was judged by.
    pub fn is_met(&self) -> bool {
        self.failure.is_none() && self.unmet.is_empty()
    }

    /// Whether those on its scores hold, whatever becomes of those on its speed, size and placement.
    pub fn is_accurate(&self) -> bool {
        self.failure.is_none() && !self.unmet.iter().any(|finding| self.is_about_scores(finding))
    }

    /// Its `output_error`; infinite if it has none.
    pub fn error(&self) -> f64 {
        self.cell.metrics.get(OUTPUT_ERROR.name).map_or(f64::INFINITY, |metric| metric.value)
    }

    /// What a model's own `score` step gives has no known role, but the dataset as its scope.
    fn is_about_scores(&self, finding: &Finding) -> bool {
        let Finding::Unmet(unmet) = finding else { return true };
        let Some(metric) = self.cell.metrics.get(&unmet.metric) else { return false };
        metric.role.is_scored() || (metric.invocations.is_empty() && metric.scope.is_some())
    }

    /// Judges a trial on half of the samples. Conditions on what only a board measures wait for the final.
    ///
    /// One half may be harder than the other even for the float model. So a score against labels is moved by as much as
    /// the float model's score on this half differs from `float_scores`, its own on both.
    pub(super) fn judge_half(&mut self, measure: &Measure, float_scores: &HashMap<String, f64>) {
        let mut cell = self.cell.clone();
        for (name, metric) in &mut cell.metrics {
            let in_float = if metric.role == Role::FloatScore { name.clone() } else { definitions::in_float(name) };
            if let Some((on_both, on_half)) = float_scores.get(&in_float).zip(self.cell.metrics.get(&in_float)) {
                metric.value += on_both - on_half.value;
            }
        }
        self.unmet = conclude(measure, cell).unmet;
        self.unmet
            .retain(|finding| !matches!(finding, Finding::Unmet(one) if !self.cell.metrics.contains_key(&one.metric)));
    }

    fn misses(&self, has_role: fn(Role) -> bool) -> bool {
        self.unmet.iter().any(|finding| matches!(finding, Finding::Unmet(unmet) if has_role(Role::of(&unmet.metric))))
    }

    pub(super) fn score(&self) -> Score {
        let on_cpu = layers::fallbacks(&self.listed.layers);
        // One at the model's end costs little, so it is moved only for a condition that nothing else explains.
        let wants_all = self.misses(Role::is_placement) && on_cpu.iter().all(|(_, splits)| !splits);
        let mut fallbacks = IndexMap::<String, Vec<String>>::new();
        for (layer, _) in on_cpu.into_iter().filter(|(_, splits)| *splits || wants_all) {
            fallbacks.entry(layer.op.clone()).or_default().push(layer.name.clone());
        }
        Score {
            is_accurate: self.is_accurate(),
            is_met: self.is_met(),
            is_too_large: self.misses(|role| matches!(role, Role::Quantised | Role::Footprint)),
            error: self.error(),
            subgraphs: self.cell.metrics.get(SUBGRAPHS.name).map_or(1, |metric| metric.value as usize),
            fallbacks,
        }
    }

    /// Its time as a share of another's, round by round, and whether the two clearly differ.
    pub fn time_against(&self, other: &Trial) -> Option<(f64, bool)> {
        let paired = paired::compare(&other.cell, &self.cell, LATENCY.name)?;
        Some((paired.ratio, paired.chance < CHANCE_OF_A_FALSE_LEAD))
    }

    /// Without rounds to compare, as with one invocation, the figures alone decide.
    pub(super) fn is_faster_than(&self, other: &Trial) -> bool {
        match (self.time_against(other), self.latency().zip(other.latency())) {
            (Some((ratio, is_clear)), _) => is_clear && ratio < 1.0,
            (None, Some((own, others))) => own < others,
            (None, None) => false,
        }
    }

    /// If it was timed on a board.
    pub fn latency(&self) -> Option<f64> {
        let metric = self.cell.metrics.get(LATENCY.name)?;
        if metric.invocations.is_empty() { None } else { Some(metric.value) }
    }
}

/// The float model's scores against labels over the samples of both halves.
pub(super) fn float_scores(searched: &Measurement, held_out: &Measurement) -> HashMap<String, f64> {
    let mut scores = HashMap::new();
    for (name, one) in searched.metrics.iter().filter(|(_, metric)| metric.role == Role::FloatScore) {
        if let Some(other) = held_out.metrics.get(name) {
            let sum = one.value * one.n as f64 + other.value * other.n as f64;
            scores.insert(name.clone(), sum / (one.n + other.n) as f64);
        }
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Work;
    use crate::testing;
    use boardrig_results::metrics::definitions::{FLOAT_TOP1, TOP1};
    use boardrig_results::{Metric, Status};

    fn scored(top1: f64, in_float: f64) -> Trial {
        let mut cell = Measurement { status: Status::Measured, ..Measurement::default() };
        for (definition, value) in [(TOP1, top1), (FLOAT_TOP1, in_float)] {
            cell.metrics.extend([definition.entry(Metric { value, n: 50, ..Metric::default() })]);
        }
        let listed = Layers::default();
        Trial { changes: Changes::default(), cell, failure: None, unmet: Vec::new(), is_cached: true, listed }
    }

    #[test]
    fn a_hard_half_is_not_held_against_a_trial_nor_an_easy_one_counted_for_it_and_time_waits() {
        let (_folder, project) =
            testing::project("{kind: benchmark, name: b, run: 'true', require: [top1 >= 0.85, latency_ms < 1]}");
        let cell = testing::locked(&project).task(0);
        let Work::Measure(measure) = &cell.work else { panic!("a benchmark's task measures") };
        let [mut hard, mut easy] = [scored(0.80, 0.82), scored(0.88, 0.98)];
        let on_both = float_scores(&hard.cell, &easy.cell);
        hard.judge_half(measure, &on_both);
        easy.judge_half(measure, &on_both);
        assert!(hard.is_met() && !easy.is_accurate());
    }
}
