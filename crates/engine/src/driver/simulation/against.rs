//! `run --against`, with the default gate of 5%.

use super::{Board, Conditions, QUIET, RECIPES, ROUGH, WANDERING, median, percent};
use crate::driver::{Against, Driver, Paired};
use crate::graph::LockedPlan;
use crate::outcome::Outcome;
use crate::testing;
use boardrig_recipe::Pipeline;
use boardrig_results::Verdict;
use boardrig_results::judge::{Circumstances, Judge};

/// The percentages of trials that regressed and that passed, when the own side takes `factor` times as long.
fn simulate(name: &str, conditions: Conditions, factor: f64, trials: usize) -> (f64, f64) {
    simulate_with(name, conditions, || factor, trials)
}

fn simulate_with(name: &str, conditions: Conditions, factor: impl Fn() -> f64, trials: usize) -> (f64, f64) {
    let (_folder, project) = testing::project(RECIPES);
    let own = testing::locked(&project);
    let other = LockedPlan::other(&project, own.plan.clone(), own.lockfile.detached(), "other", "main".to_owned());
    let judge = Judge::without_baseline("main", &Pipeline::default());
    let mut board = Board::new(1, conditions);
    let mut verdicts = Vec::new();
    let mut invocations = Vec::new();
    for _ in 0..trials {
        let mut driver = Against::new(own.clone(), other.clone(), |_, outcome: &mut Outcome, paired: Paired| {
            let circumstances = Circumstances { cells: 1, pairs: Some(paired.pairs), ..Circumstances::default() };
            judge.against(paired.other).judge(outcome.measurement.as_mut().unwrap(), circumstances)
        });
        let first = driver.start();
        invocations.push(
            board.drive(first, &mut driver, |task| {
                Some(if task.locked.title.is_some() { 10.0 } else { 10.0 * factor() })
            }),
        );
        let (_, outcome) = driver.concluded().pop().unwrap();
        verdicts.push(outcome.measurement.unwrap().verdict().unwrap());
    }
    let share =
        |wanted: &[Verdict]| percent(verdicts.iter().filter(|verdict| wanted.contains(verdict)).count(), trials);
    let regressed = share(&[Verdict::Regressed]);
    let passed = share(&[Verdict::Unchanged, Verdict::Improved]);
    println!(
        "| {name} | {passed:.1}% | {regressed:.1}% | {:.1}% | {} |",
        share(&[Verdict::Inconclusive]),
        median(invocations)
    );
    (regressed, passed)
}

#[test]
fn two_equal_sides_pass() {
    for (name, conditions) in [("Equal", ROUGH), ("Equal, wandering", WANDERING)] {
        assert!(simulate(name, conditions, 1.0, 2000).1 >= 99.0);
    }
}

#[test]
fn a_slowdown_of_8_percent_is_caught() {
    for (name, conditions) in [("8% slower", ROUGH), ("8% slower, wandering", WANDERING)] {
        assert!(simulate(name, conditions, 1.08, 1000).0 >= 95.0);
    }
}

#[test]
fn a_slowdown_within_the_gate_passes_and_drift_changes_nothing() {
    assert!(simulate("2% slower", ROUGH, 1.02, 1000).1 >= 98.0);
    assert!(simulate("Equal, 30% drift", Conditions { drift: 0.3, ..ROUGH }, 1.0, 1000).1 >= 99.0);
}

#[test]
fn without_noise_the_gate_is_exact() {
    assert_eq!(simulate("At the gate", QUIET, 1.05, 1), (0.0, 100.0));
    assert_eq!(simulate("Just beyond it", QUIET, 1.051, 1), (100.0, 0.0));
}

#[test]
fn stalls_that_only_one_side_has_do_not_pass() {
    let random = std::cell::RefCell::new(fastrand::Rng::with_seed(2));
    let factor = || if random.borrow_mut().f64() < 0.3 { 5.0 } else { 1.0 };
    assert!(
        simulate_with("Five times slower in 30% of invocations", Conditions { stalls: 0.0, ..ROUGH }, factor, 1000).1
            <= 10.0
    );
}
