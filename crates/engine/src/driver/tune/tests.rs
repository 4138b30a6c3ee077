//! The search, against made-up conversions whose cure is known.

use super::search::{self, Final, Knobs, Known, Next, Request, Score};
use crate::plan::Changes;
use serde_json::json;
use std::collections::BTreeSet;

/// A backend and a model: what each variant scores on the searched and on the held-out samples.
struct Lab<'a> {
    knobs: Knobs,
    ranking: Vec<String>,
    searched: &'a dyn Fn(&Changes) -> Score,
    held_out: &'a dyn Fn(&Changes) -> Score,
}

struct Found {
    winner: Option<Changes>,
    known: Known,
    is_out_of_budget: bool,
}

fn option(name: &str, value: &str) -> Changes {
    Changes { options: [(name.to_owned(), json!(value))].into(), ..Changes::default() }
}

fn knobs(node_precisions: &[&str]) -> Knobs {
    Knobs {
        calibration: vec![option("method", "a"), option("method", "b")],
        arithmetic: vec![option("activations", "dynamic")],
        node_precisions: node_precisions.iter().map(|precision| (*precision).to_owned()).collect(),
        accelerator: None,
        is_timed: true,
        budget: 1000,
    }
}

fn layers(count: usize) -> Vec<String> {
    (0..count).map(|layer| format!("l{layer}")).collect()
}

/// The error falls with each layer that is raised, and is small enough once all of `needed` are.
fn needing(needed: &[String], changes: &Changes) -> Score {
    let missing = needed.iter().filter(|layer| !changes.nodes.contains_key(*layer)).count();
    let error = missing as f64 + 0.1 / (1 + changes.nodes.len()) as f64;
    Score { is_accurate: missing == 0, is_met: missing == 0, error, subgraphs: 1, ..Score::default() }
}

impl Lab<'_> {
    /// In the final, the last entrant is the fastest.
    fn search(&self) -> Found {
        // The first layer is the heaviest.
        let mut known = Known { weights: self.ranking.iter().rev().cloned().zip(1..).collect(), ..Known::default() };
        let mut requests = vec![Request::Trial(Changes::default()), Request::HeldOut(Changes::default())];
        loop {
            assert!(!requests.is_empty(), "the search waits for nothing");
            for request in requests {
                let is_new = match request {
                    Request::Trial(one) => known.trials.insert(one.clone(), (self.searched)(&one)).is_none(),
                    Request::HeldOut(one) => known.held_out.insert(one.clone(), (self.held_out)(&one)).is_none(),
                    Request::Ranking(one) => known.rankings.insert(one, self.ranking.clone()).is_none(),
                    Request::Final(all) => {
                        let result = Final { winner: all.last().cloned(), inaccurate: Vec::new() };
                        known.finals.insert(all, result).is_none()
                    }
                };
                assert!(is_new, "the search asks twice");
            }
            requests = match search::next(&self.knobs, &known) {
                Next::Ask(requests) => requests,
                Next::Conclude { winner, is_out_of_budget } => return Found { winner, known, is_out_of_budget },
            };
        }
    }
}

fn search(knobs: Knobs, ranking: Vec<String>, score: &dyn Fn(&Changes) -> Score) -> Found {
    Lab { knobs, ranking, searched: score, held_out: score }.search()
}

#[test]
fn exactly_the_needed_layers_are_raised_whatever_the_ranking() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let ranking = layers(random.usize(1..70));
        let mut needed = ranking.clone();
        random.shuffle(&mut needed);
        needed.truncate(random.usize(1..6));
        let found = search(knobs(&["fp32"]), ranking, &|changes| needing(&needed, changes));
        let winner = found.winner.unwrap();
        assert_eq!(BTreeSet::from_iter(winner.raised()), BTreeSet::from_iter(&needed));
        assert!(winner.options.is_empty(), "{winner:?}");
    }
}

#[test]
fn a_ranking_that_has_the_faults_first_costs_the_same_at_any_depth() {
    for depth in [8, 500] {
        for (faults, conversions) in [(1, 5), (2, 7), (3, 10)] {
            let found = search(knobs(&["fp32"]), layers(depth), &|changes| needing(&layers(faults), changes));
            assert_eq!(found.known.trials.len(), conversions, "{faults} in {depth}");
        }
    }
}

#[test]
fn a_calibration_that_cures_it_raises_no_layer_and_another_arithmetic_has_to_race() {
    let cured_by = |cure: Changes| {
        let score = |changes: &Changes| needing(&layers(usize::from(changes.options != cure.options)), changes);
        search(knobs(&["fp32"]), layers(9), &score)
    };
    let found = cured_by(option("method", "b"));
    assert_eq!((found.winner, found.known.trials.len()), (Some(option("method", "b")), 4));
    let found = cured_by(option("activations", "dynamic"));
    let entrants = found.known.finals.keys().next().unwrap();
    assert_eq!(entrants[0], option("activations", "dynamic"));
    assert_eq!((entrants.len(), entrants[1].raised()), (2, vec![&"l0".to_owned()]));
}

#[test]
fn a_calibration_that_only_helped_before_layers_were_raised_is_dropped() {
    let score = |changes: &Changes| {
        let is_calibrated = changes.options == option("method", "b").options;
        let score = needing(&layers(if is_calibrated { 3 } else { 2 }), changes);
        Score { error: if is_calibrated { score.error / 4.0 } else { score.error }, ..score }
    };
    let found = search(knobs(&["fp32"]), layers(9), &score);
    let winner = found.winner.unwrap();
    assert!(found.known.trials.keys().any(|trial| !trial.options.is_empty() && trial.nodes.len() == 3));
    assert_eq!((winner.options.len(), winner.raised().len()), (0, 2));
}

#[test]
fn an_option_that_looked_no_better_is_gone_on_from_before_giving_up() {
    let score = |changes: &Changes| {
        let is_dynamic = changes.options == option("activations", "dynamic").options;
        let score = needing(&[if is_dynamic { "l0" } else { "other" }.to_owned()], changes);
        Score { error: if is_dynamic { score.error * 0.9 } else { score.error }, ..score }
    };
    let winner = search(knobs(&["fp32"]), layers(9), &score).winner.unwrap();
    assert_eq!((&winner.options, winner.raised().len()), (&option("activations", "dynamic").options, 1));
}

#[test]
fn each_layer_gets_the_cheapest_precision_that_is_enough() {
    let score = |changes: &Changes| {
        let is_high = changes.nodes.get("l1").is_some_and(|change| change.precision == "fp32");
        needing(&layers(if is_high { 2 } else { 99 }), changes)
    };
    let winner = search(knobs(&["int16", "fp32"]), layers(9), &score).winner.unwrap();
    assert_eq!(json!(winner.nodes), json!({"l0": {"precision": "int16"}, "l1": {"precision": "fp32"}}));
}

#[test]
fn light_layers_stand_in_for_one_that_makes_the_model_too_large() {
    let score = |changes: &Changes| {
        let is_too_large = changes.nodes.contains_key("l0");
        let score = needing(&layers(4)[if is_too_large { 0..2 } else { 1..4 }], changes);
        Score { is_too_large, is_met: score.is_met && !is_too_large, ..score }
    };
    assert_eq!(search(knobs(&["fp32"]), layers(9), &score).winner.unwrap().raised(), ["l1", "l2", "l3"]);
}

#[test]
fn a_fallback_is_moved_in_the_first_precision_that_stays_accurate_and_one_that_cannot_be_stays() {
    let score = |changes: &Changes| {
        let softmax = changes.nodes.get("softmax").map(|change| change.precision.as_str());
        let is_accurate = softmax != Some("int8") && !changes.nodes.contains_key("odd");
        let mut score = Score { is_accurate, is_met: is_accurate, subgraphs: 1, ..Score::default() };
        for node in ["odd", "softmax"].into_iter().filter(|node| !changes.nodes.contains_key(*node)) {
            score.fallbacks.insert(node.to_owned(), vec![node.to_owned()]);
            score.subgraphs += 1;
        }
        score
    };
    let knobs = Knobs { accelerator: Some("NPU".to_owned()), is_timed: false, ..knobs(&["int16", "fp32"]) };
    let found = search(knobs, layers(9), &score);
    let entrants = found.known.finals.keys().next().unwrap();
    assert_eq!(json!(entrants[0].nodes), json!({"softmax": {"on": "NPU", "precision": "int16"}}));
    assert_eq!(found.known.trials.len(), 5);
}

#[test]
fn a_variant_that_fails_on_the_held_out_samples_never_wins() {
    let searched = |changes: &Changes| needing(&layers(1), changes);
    let with_held_out = |needed: usize| {
        let held_out = |changes: &Changes| needing(&layers(needed), changes);
        Lab { knobs: knobs(&["fp32"]), ranking: layers(99), searched: &searched, held_out: &held_out }.search()
    };
    assert_eq!(with_held_out(2).winner.unwrap().raised().len(), 2);
    let hopeless = with_held_out(99);
    assert!(hopeless.winner.is_none() && hopeless.known.finals.is_empty());
    assert_eq!(hopeless.known.held_out.len(), 6, "the original, a finalist and four stronger ones");
}

#[test]
fn no_budget_is_passed_and_a_larger_one_only_adds_trials() {
    let mut before: Vec<Changes> = Vec::new();
    let mut first_cure = None;
    for budget in 1..16 {
        let found = search(Knobs { budget, ..knobs(&["fp32"]) }, layers(40), &|changes| needing(&layers(3), changes));
        let trials = Vec::from_iter(found.known.trials.into_keys());
        assert!(trials.len() == budget.min(10) && trials.starts_with(&before), "{budget}: {trials:?}");
        assert_eq!(found.is_out_of_budget, budget < 10);
        first_cure = first_cure.or(found.winner.map(|winner| (budget, winner.raised().len())));
        before = trials;
    }
    assert_eq!(first_cure, Some((7, 4)), "a cure that is not yet the smallest is still one");
}

#[test]
fn a_model_that_nothing_cures_has_no_winner() {
    let found = search(knobs(&["fp32"]), layers(64), &|changes| needing(&["other".to_owned()], changes));
    assert!(found.winner.is_none() && !found.is_out_of_budget);
    assert_eq!(found.known.trials.last().unwrap().0.raised().len(), 64);
}
