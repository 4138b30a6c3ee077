//! All that a bisection knows, whichever pairs it came from: first of its ends, and then of the states between them.

use super::blame::blame;
use super::ends::{Compared, Question, values_of};
use super::gauge::Test;
use super::outcome::{Bisected, Broken, Measured};
use super::search::{Found, Search, Wanted};
use super::{Space, StateId};
use boardrig_core::{Error, Result};
use boardrig_results::metrics::stats;
use boardrig_results::{Bisection, Culprit, Measurement, Step};
use std::collections::HashMap;

pub struct Knowledge {
    question: Question,
    stage: Stage,
    /// The ends' pairs, until it is known whether they differ.
    end_turns: Vec<[Measurement; 2]>,
    /// For an exact metric, the turn that each state has had.
    exact: HashMap<StateId, Measurement>,
}

enum Stage {
    /// With what the pairs so far say.
    Ends(Option<Compared>),
    Searching(Compared, Box<Search>),
}

impl Knowledge {
    pub fn new(question: Question) -> Knowledge {
        Knowledge { question, stage: Stage::Ends(None), end_turns: Vec::new(), exact: HashMap::new() }
    }

    /// The next pair. `None` once there is nothing more to find out.
    pub fn wanted(&mut self, space: &mut dyn Space) -> Result<Option<Wanted>> {
        let ends = Wanted { states: space.ends(), is_fresh: true };
        match &mut self.stage {
            Stage::Ends(None) => Ok(Some(ends)),
            Stage::Ends(Some(compared)) => Ok((compared.test == Test::NeedsMore).then_some(ends)),
            Stage::Searching(_, search) => search.next(space),
        }
    }

    /// Those of a pair's turns that need not be taken again.
    pub fn turns_of(&self, wanted: Wanted) -> [Option<Measurement>; 2] {
        if wanted.is_fresh { [None, None] } else { wanted.states.map(|state| self.exact.get(&state).cloned()) }
    }

    /// Whether the next turn has no use for the model's scores.
    pub fn is_only_timed(&self) -> bool {
        match &self.stage {
            Stage::Ends(compared) => compared.is_some(),
            Stage::Searching(compared, _) => !compared.gauge.is_exact,
        }
    }

    pub fn add_broken(&mut self, state: StateId) {
        if let Stage::Searching(_, search) = &mut self.stage {
            search.add_broken(state);
        }
    }

    /// Takes in a pair. A state that does not give the metric counts as broken.
    pub fn add_pair(
        &mut self,
        space: &mut dyn Space,
        states: [StateId; 2],
        turns: [Measurement; 2],
    ) -> Result<Result<Measured, Broken>> {
        if let Stage::Searching(Compared { metric, gauge, .. }, search) = &mut self.stage {
            let Some(values) = values_of(&turns, metric) else {
                let side = usize::from(turns[0].metrics.contains_key(metric));
                if space.ends().contains(&states[side]) {
                    return Err(Error::failed(format!("{} did not give {metric}", space.title(states[side]))));
                }
                return Ok(Err(Broken { side, why: format!("it does not give {metric}") }));
            };
            search.add(states, values);
            let measured = Measured::of(&turns[1], metric, values);
            if gauge.is_exact {
                self.exact.extend(states.into_iter().zip(turns));
            }
            return Ok(Ok(measured));
        }
        self.end_turns.push(turns);
        let mut compared = self.question.compare(&self.end_turns)?;
        if states[0] == states[1] && compared.test != Test::NeedsMore {
            compared.test = Test::Alike;
        }
        let seen = Measured::of(&self.end_turns[0][1], &compared.metric, compared.pairs[compared.pairs.len() - 1]);
        self.stage = if compared.test == Test::Differ {
            if compared.gauge.is_exact {
                self.exact.extend(states.into_iter().zip(self.end_turns[0].clone()));
            }
            let search = Search::new(space, compared.gauge, &compared.pairs)?;
            Stage::Searching(compared, Box::new(search))
        } else {
            Stage::Ends(Some(compared))
        };
        Ok(Ok(seen))
    }

    /// Fills in what was found.
    pub fn conclude(self, space: &dyn Space, ended: &mut Bisected) {
        let (compared, search) = match &self.stage {
            Stage::Ends(None) => return,
            Stage::Ends(Some(compared)) => (compared, None),
            Stage::Searching(compared, search) => (compared, Some(search)),
        };
        let ends = self.step(compared, &compared.pairs);
        let mut bisection = Bisection::default();
        match (compared.test, search) {
            (Test::Alike, _) => bisection.ends_differ = Some(false),
            (Test::TooNoisy, _) => {
                bisection.open =
                    Some(format!("{} pairs are too noisy to tell whether the ends differ: {ends}", ends.pairs));
            }
            (_, Some(search)) => {
                bisection.ends_differ = Some(true);
                let blame = blame(search);
                let named = |steps: Vec<&Found>| {
                    let culprits = steps.into_iter().map(|one| {
                        let culprit = space.culprit(one.states, &one.untested, &search.broken_inside(one));
                        Culprit { step: self.step(compared, &one.pairs), ..culprit }
                    });
                    Vec::from_iter(culprits)
                };
                bisection.culprits = named(blame.culprits);
                bisection.undone = named(blame.undone);
                bisection.opposed = named(blame.opposed);
                if ended.error.is_none() {
                    bisection.open = left_open(search, space.ends(), &bisection, &ends);
                }
            }
            (_, None) => {}
        }
        let (from, to) = levels(compared, &compared.pairs);
        ended.gauge = Some(compared.gauge);
        ended.ratio = Some(to / from);
        ended.bisection = Bisection { ends: Some(ends), ..bisection };
        ended.ends = self.end_turns.into_iter().next();
    }

    fn step(&self, compared: &Compared, pairs: &[[f64; 2]]) -> Step {
        let notation = self.end_turns[0][1].metrics[&compared.metric].notation();
        let (from, to) = levels(compared, pairs);
        Step {
            metric: compared.metric.clone(),
            before: notation.amount(from),
            after: notation.amount(to),
            change: notation.difference(from, to),
            pairs: pairs.len(),
        }
    }
}

/// The first state's level, and the second's by the pairs' typical difference.
fn levels(compared: &Compared, pairs: &[[f64; 2]]) -> (f64, f64) {
    let scale = compared.gauge.scale;
    if let [[from, to]] = pairs {
        return (*from, *to);
    }
    let from = stats::median(&Vec::from_iter(pairs.iter().map(|pair| pair[0]))).unwrap_or_default();
    (from, scale.add(from, stats::trimmed_mean(&scale.differences(pairs))))
}

fn left_open(search: &Search, states: [StateId; 2], bisection: &Bisection, ends: &Step) -> Option<String> {
    let spread = "spread over steps that are each too small to confirm";
    if bisection.culprits.is_empty() {
        return Some(format!("the ends differ, {ends}, but no single step held: the change may be {spread}"));
    }
    if let Some(range) = bisection.culprits.iter().find(|culprit| culprit.is_range) {
        let causes = "they have no history in common, as in a shallow clone, or the change is";
        return Some(format!("no one commit of {} was found: {causes} {spread}", range.pin));
    }
    search.is_short_of(states).then(|| format!("the ends differ by {}, and the rest is {spread}", ends.change))
}
