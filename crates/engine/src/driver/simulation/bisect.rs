//! `bisect` on a line of 64 commits. It is told neither the size of a step nor the noise.

use super::{Board, Conditions, QUIET, RECIPES, ROUGH, WANDERING, median, percent};
use crate::driver::bisect::{Bisected, Bisector, Journal, Question, Space, StateId};
use crate::graph::{LockedPlan, TaskRef};
use crate::testing;
use boardrig_core::Result;
use boardrig_results::Culprit;
use std::collections::BTreeSet;
use std::sync::Arc;

const COMMITS: usize = 64;

/// State 0 is the good end, and each later one is a commit.
struct Line<'p> {
    locked: Arc<LockedPlan<'p>>,
    built: usize,
}

impl<'p> Space<'p> for Line<'p> {
    fn ends(&self) -> [StateId; 2] {
        [0, COMMITS]
    }

    fn lines_within(&mut self, from: StateId, to: StateId) -> Result<Vec<Vec<StateId>>> {
        Ok(if to > from + 1 { vec![Vec::from_iter(from..=to)] } else { Vec::new() })
    }

    fn cell(&mut self, state: StateId) -> Result<TaskRef<'p>> {
        self.built += 1;
        let LockedPlan { project, plan, lockfile, .. } = &*self.locked;
        Ok(LockedPlan::other(project, plan.clone(), lockfile.detached(), "other", self.title(state)).task(0))
    }

    fn key(&self, state: StateId) -> String {
        state.to_string()
    }

    fn title(&self, state: StateId) -> String {
        state.to_string()
    }

    fn culprit(&self, [from, to]: [StateId; 2], _: &[StateId], _: &[StateId]) -> Culprit {
        Culprit { from: from.to_string(), to: to.to_string(), ..Culprit::default() }
    }
}

/// The commits that slow the cell down, each with its factor, and those that crash.
#[derive(Default)]
struct History {
    steps: Vec<(usize, f64)>,
    broken: BTreeSet<usize>,
}

/// With the number of states that it built.
fn bisect(locked: &Arc<LockedPlan>, board: &mut Board, history: &History) -> (Bisected, usize) {
    let mut line = Line { locked: locked.clone(), built: 0 };
    let mut driver = Bisector::new(&mut line, Question::default(), Journal::default(), None, None, &|_| {});
    let first = driver.start();
    board.drive(first, &mut driver, |task| {
        let commit: usize = task.locked.title.as_ref()?.parse().unwrap();
        let factor: f64 = history.steps.iter().filter(|(at, _)| *at <= commit).map(|(_, factor)| factor).product();
        (!history.broken.contains(&commit)).then_some(10.0 * factor)
    });
    (driver.conclude(), line.built)
}

/// Percentages of trials.
struct Rates {
    /// Every step was named, and nothing else.
    right: f64,
    /// Some commit was named that is no step.
    wrong: f64,
    invocations: usize,
}

/// Each trial has its steps, and so many broken commits, at random places.
fn simulate(name: &str, conditions: Conditions, factors: &[f64], broken: usize, trials: usize) -> Rates {
    let (_folder, project) = testing::project(RECIPES);
    let locked = testing::locked(&project);
    let mut board = Board::new(1, conditions);
    let mut random = fastrand::Rng::with_seed(2);
    let (mut right, mut wrong) = (0, 0);
    let mut invocations = Vec::new();
    let mut builds = Vec::new();
    for _ in 0..trials {
        let places = random.choose_multiple(1..=COMMITS, factors.len());
        let steps = places.iter().copied().zip(factors.iter().copied()).collect();
        let history = History { steps, broken: BTreeSet::from_iter(random.choose_multiple(1..COMMITS, broken)) };
        let (bisected, built) = bisect(&locked, &mut board, &history);
        assert!(bisected.error.is_none(), "{:?}", bisected.error);
        let named = bisected
            .bisection
            .culprits
            .iter()
            .map(|one| one.from.parse::<usize>().unwrap() + 1..=one.to.parse().unwrap());
        let named = Vec::from_iter(named);
        let is_wrong = named.iter().any(|range| !places.iter().any(|place| range.contains(place)));
        wrong += usize::from(is_wrong);
        right += usize::from(!is_wrong && places.iter().all(|place| named.iter().any(|range| range.contains(place))));
        invocations.push(bisected.invocations);
        builds.push(built);
    }
    let rates =
        Rates { right: percent(right, trials), wrong: percent(wrong, trials), invocations: median(invocations) };
    println!("| {name} | {:.1}% | {:.2}% | {} | {} |", rates.right, rates.wrong, rates.invocations, median(builds));
    rates
}

#[test]
fn a_step_of_10_percent_is_found() {
    for (name, conditions) in [("One step of 10%", ROUGH), ("The same, wandering", WANDERING)] {
        let rates = simulate(name, conditions, &[1.1], 0, 2000);
        assert!(rates.right >= 95.0 && rates.wrong <= 0.5 && rates.invocations <= 60);
    }
}

#[test]
fn without_a_step_nothing_is_blamed() {
    for (name, conditions) in [("No step", ROUGH), ("No step, wandering", WANDERING)] {
        assert!(simulate(name, conditions, &[], 0, 2000).wrong <= 0.5);
    }
}

#[test]
fn other_steps_are_found_too() {
    for (name, factor) in [("One step of 6%", 1.06), ("One step of 50%", 1.5), ("A speed-up of 10%", 1.0 / 1.1)] {
        let rates = simulate(name, ROUGH, &[factor], 0, 500);
        assert!(rates.right >= 85.0 && rates.wrong <= 1.0);
    }
}

#[test]
fn two_steps_are_both_found() {
    for (name, factors) in [("Two steps of 10%", [1.1, 1.1]), ("Steps of 30% and 10%", [1.3, 1.1])] {
        let rates = simulate(name, ROUGH, &factors, 0, 500);
        assert!(rates.right >= 85.0 && rates.wrong <= 1.0);
    }
}

#[test]
fn broken_commits_are_stepped_over() {
    let rates = simulate("One step of 10%, 12 broken commits", ROUGH, &[1.1], 12, 500);
    assert!(rates.right >= 95.0 && rates.wrong <= 1.0);
}

#[test]
fn without_noise_every_trial_is_right() {
    for factors in [&[1.1][..], &[1.2, 1.2], &[1.5, 1.06], &[1.1, 1.1, 1.1]] {
        assert_eq!(simulate("No noise", QUIET, factors, 0, 100).right, 100.0, "{factors:?}");
    }
}

#[test]
fn a_step_that_is_undone_is_not_blamed() {
    let (_folder, project) = testing::project(RECIPES);
    let locked = testing::locked(&project);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let mut places = random.choose_multiple(1..=COMMITS, 3);
        random.shuffle(&mut places);
        let history =
            History { steps: places.iter().copied().zip([1.2, 1.7, 1.0 / 1.7]).collect(), ..History::default() };
        let (bisected, _) = bisect(&locked, &mut Board::new(1, QUIET), &history);
        let named = Vec::from_iter(bisected.bisection.culprits.iter().map(|culprit| culprit.to.clone()));
        assert_eq!(named, [places[0].to_string()], "{places:?}");
    }
}

#[test]
fn creep_is_blamed_on_no_commit_and_is_not_called_alike() {
    let (_folder, project) = testing::project(RECIPES);
    let history = History { steps: (1..=COMMITS).map(|commit| (commit, 1.003)).collect(), ..History::default() };
    let (bisected, _) = bisect(&testing::locked(&project), &mut Board::new(1, QUIET), &history);
    let bisection = bisected.bisection;
    assert!(bisection.culprits.is_empty() && bisection.ends_differ == Some(true), "{bisection:?}");
    assert!(bisection.open.unwrap().contains("too small to confirm"));
}
