//! The search, as a function of the pairs so far: it says which two states to measure next.
//!
//! It works on stretches of a line of states. The ends of one must prove to differ. Then `locate` finds a suspect step,
//! which is tested on fresh pairs. A step that holds is looked into, if it is a source's move or a merge. If it does not
//! explain its stretch, or the search cannot settle, the stretch is split there and both parts are searched. A part may
//! go either way, since a step can be undone by a later one.

use super::gauge::{FOR_A_SUSPECT, Gauge, MIN_PAIRS, ON_THE_WAY, Test};
use super::locate::{self, Lead, Observation, Standing};
use super::{Space, StateId};
use boardrig_core::Result;
use boardrig_results::judge::sequential::Shift;
use boardrig_results::metrics::stats::{self, Spread};
use std::collections::{BTreeMap, HashMap, HashSet};

/// A state that so many pairs have not placed on either side of the step lies between two steps.
const MAX_PROBES: usize = 8;
const MAX_STEPS: usize = 12;

/// A step that has held on fresh pairs.
pub struct Found {
    pub states: [StateId; 2],
    /// The broken states between the two.
    pub untested: Vec<StateId>,
    pub pairs: Vec<[f64; 2]>,
    /// Sorts the steps from the good end to the bad one.
    pub place: Vec<usize>,
    /// The states of the lines within it.
    inside: Vec<StateId>,
    direction: f64,
    /// Whether a step within it has held too, and so is the better answer.
    is_refined: bool,
}

struct Stretch {
    line: Vec<StateId>,
    /// The position of its start on its line, after those of the steps that it lies within.
    place: Vec<usize>,
    /// The step that it lies within.
    within: Option<usize>,
    /// In its own direction.
    gauge: Gauge,
    stage: Stage,
    /// The suspects that did not hold, by their later state.
    cleared: Vec<StateId>,
}

impl Stretch {
    /// The part between these positions, whose ends have yet to prove that they differ.
    fn part(&self, first: usize, last: usize) -> Stretch {
        let line = self.line[first..=last].to_vec();
        Stretch { line, place: self.place_of(first), stage: Stage::Ends, cleared: Vec::new(), ..*self }
    }

    fn place_of(&self, position: usize) -> Vec<usize> {
        let mut place = self.place.clone();
        *place.last_mut().expect("a stretch has a place") += position;
        place
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Ends,
    Locating,
    /// The positions of the suspect's states, and the number of pairs before the fresh ones.
    Confirming {
        from: usize,
        to: usize,
        start: usize,
    },
}

/// The two states of the next pair, the earlier first.
#[derive(Clone, Copy, PartialEq)]
pub struct Wanted {
    pub states: [StateId; 2],
    /// Whether it must be measured anew even if the metric is exact.
    pub is_fresh: bool,
}

pub struct Search {
    gauge: Gauge,
    pairs: Vec<([StateId; 2], [f64; 2])>,
    broken: HashSet<StateId>,
    /// The last is being searched.
    stretches: Vec<Stretch>,
    found: Vec<Found>,
}

impl Search {
    /// `pairs` have shown that the ends differ.
    pub fn new<'p>(space: &mut dyn Space<'p>, gauge: Gauge, pairs: &[[f64; 2]]) -> Result<Search> {
        let ends = space.ends();
        let spanning = space.lines_within(ends[0], ends[1])?.into_iter().find(|line| ends_of(line) == ends);
        let line = spanning.unwrap_or(ends.to_vec());
        Ok(Search {
            gauge,
            pairs: pairs.iter().map(|pair| (ends, *pair)).collect(),
            broken: HashSet::new(),
            stretches: vec![Stretch {
                line,
                place: vec![0],
                within: None,
                gauge,
                stage: Stage::Locating,
                cleared: Vec::new(),
            }],
            found: Vec::new(),
        })
    }

    pub fn add(&mut self, states: [StateId; 2], values: [f64; 2]) {
        self.pairs.push((states, values));
    }

    /// Takes note of a state that cannot be built or run.
    pub fn add_broken(&mut self, state: StateId) {
        self.broken.insert(state);
    }

    /// The steps that no step within them explains better, whichever way they go.
    pub fn steps(&self) -> impl Iterator<Item = &Found> {
        self.found.iter().filter(|found| !found.is_refined)
    }

    /// The states within a step that could not be measured.
    pub fn broken_inside(&self, found: &Found) -> Vec<StateId> {
        found.inside.iter().copied().filter(|state| self.broken.contains(state)).collect()
    }

    /// The typical difference in these pairs, towards the bad end.
    pub fn shift(&self, pairs: &[[f64; 2]]) -> Shift {
        self.shift_by(&self.gauge, pairs)
    }

    /// Whether the steps clearly leave some of the difference between these states unexplained.
    pub fn is_short_of(&self, ends: [StateId; 2]) -> bool {
        let total = self.shift(&self.between(ends, 0));
        let steps = Vec::from_iter(self.steps().map(|found| self.shift(&found.pairs)));
        let rest = (total.size - steps.iter().map(|step| step.size).sum::<f64>()).abs();
        let margin =
            steps.iter().chain([&total]).map(|shift| shift.margin(ON_THE_WAY.false_step)).fold(0.0, f64::hypot);
        rest > 2.0 * self.gauge.smallest && rest > margin
    }

    /// `None` once the search is over.
    pub fn next<'p>(&mut self, space: &mut dyn Space<'p>) -> Result<Option<Wanted>> {
        while self.steps().count() < MAX_STEPS
            && let Some(mut stretch) = self.stretches.pop()
        {
            // A merged branch may begin or end with commits that do not build.
            let usable = stretch.line.iter().enumerate().filter(|(_, state)| !self.broken.contains(state));
            let usable = Vec::from_iter(usable.map(|(at, _)| at));
            let [first, .., last] = usable[..] else { continue };
            if last - first + 1 < stretch.line.len() {
                stretch = stretch.part(first, last);
            }
            let wanted = match stretch.stage {
                Stage::Ends => self.test_ends(stretch),
                Stage::Locating => self.locate(stretch),
                Stage::Confirming { from, to, start } => self.confirm(stretch, [from, to], start, space)?,
            };
            if wanted.is_some() {
                return Ok(wanted);
            }
        }
        Ok(None)
    }

    /// The pairs of these two states, from the pair with that number on.
    fn between(&self, states: [StateId; 2], start: usize) -> Vec<[f64; 2]> {
        self.pairs[start..].iter().filter(|(its, _)| *its == states).map(|(_, values)| *values).collect()
    }

    /// The noise within all pairs that were taken more than once.
    fn noise(&self) -> Spread {
        let mut groups: BTreeMap<[StateId; 2], Vec<f64>> = BTreeMap::new();
        for (states, values) in &self.pairs {
            groups.entry(*states).or_default().push(self.gauge.scale.difference(*values));
        }
        stats::trimmed_spread(&Vec::from_iter(groups.into_values()))
    }

    fn shift_by(&self, gauge: &Gauge, pairs: &[[f64; 2]]) -> Shift {
        Shift::with_noise(&gauge.differences(pairs), self.noise())
    }

    fn resume(&mut self, stretch: Stretch, stage: Stage) {
        self.stretches.push(Stretch { stage, ..stretch });
    }

    fn test_ends(&mut self, mut stretch: Stretch) -> Option<Wanted> {
        let states = ends_of(&stretch.line);
        let pairs = self.between(states, 0);
        if !pairs.is_empty() && self.shift_by(&stretch.gauge, &pairs).size < 0.0 {
            stretch.gauge.direction = -stretch.gauge.direction;
        }
        match stretch.gauge.test(ON_THE_WAY, &pairs, Some(self.noise())) {
            Test::Differ => self.resume(stretch, Stage::Locating),
            Test::Alike | Test::TooNoisy => {}
            Test::NeedsMore => {
                self.resume(stretch, Stage::Ends);
                return Some(Wanted { states, is_fresh: false });
            }
        }
        None
    }

    fn locate(&mut self, stretch: Stretch) -> Option<Wanted> {
        let line = &stretch.line;
        let gauge = &stretch.gauge;
        let total = self.shift_by(gauge, &self.between(ends_of(line), 0));
        let positions: HashMap<StateId, usize> = line.iter().enumerate().map(|(at, state)| (*state, at)).collect();
        let mut standings = vec![Standing::Untried; line.len()];
        let mut observations = Vec::new();
        for (states, values) in &self.pairs {
            let Some((&from, &to)) = positions.get(&states[0]).zip(positions.get(&states[1])) else { continue };
            standings[from] = Standing::Built;
            standings[to] = Standing::Built;
            observations.push(Observation { from, to, difference: gauge.direction * gauge.scale.difference(*values) });
        }
        for at in self.broken.iter().filter_map(|state| positions.get(state)) {
            standings[*at] = Standing::Broken;
        }
        let noise = if self.gauge.is_exact { None } else { Some(self.noise().deviation) };
        match locate::lead(&standings, &observations, total.size.max(self.gauge.smallest).max(1e-12), noise) {
            Lead::Suspect(from, to) if stretch.cleared.contains(&line[to]) => self.split(stretch, [from, to]),
            Lead::Suspect(from, to) => self.resume(stretch, Stage::Confirming { from, to, start: self.pairs.len() }),
            Lead::Probe(at) => {
                let states = [line[0], line[at]];
                if self.lies_between_steps(gauge, &self.between(states, 0), &total) {
                    self.split(stretch, [at, at]);
                } else {
                    self.resume(stretch, Stage::Locating);
                    return Some(Wanted { states, is_fresh: false });
                }
            }
        }
        None
    }

    /// Whether a state's pairs with the good end show that it is neither like that end nor like the bad one.
    fn lies_between_steps(&self, gauge: &Gauge, pairs: &[[f64; 2]], total: &Shift) -> bool {
        if pairs.len() < MIN_PAIRS {
            return false;
        }
        let own = self.shift_by(gauge, pairs);
        let margin = own.margin(ON_THE_WAY.false_step);
        let is_unlike_good = own.size.abs() > margin;
        let is_unlike_bad = (total.size - own.size).abs() > margin.hypot(total.margin(ON_THE_WAY.false_step));
        pairs.len() >= MAX_PROBES || is_unlike_good && is_unlike_bad
    }

    fn confirm<'p>(
        &mut self,
        mut stretch: Stretch,
        [from, to]: [usize; 2],
        start: usize,
        space: &mut dyn Space<'p>,
    ) -> Result<Option<Wanted>> {
        let states = [stretch.line[from], stretch.line[to]];
        if states.iter().any(|state| self.broken.contains(state)) {
            self.resume(stretch, Stage::Locating);
            return Ok(None);
        }
        let pairs = self.between(states, start);
        let gauge = stretch.gauge;
        match gauge.test(FOR_A_SUSPECT, &pairs, Some(self.noise())) {
            Test::Differ => {}
            Test::NeedsMore => {
                self.stretches.push(stretch);
                return Ok(Some(Wanted { states, is_fresh: true }));
            }
            Test::Alike | Test::TooNoisy => {
                stretch.cleared.push(states[1]);
                self.resume(stretch, Stage::Locating);
                return Ok(None);
            }
        }
        let total = self.shift_by(&gauge, &self.between(ends_of(&stretch.line), 0));
        let step = self.shift_by(&gauge, &pairs);
        let untested = stretch.line[from + 1..to].to_vec();
        let lines = if untested.is_empty() { space.lines_within(states[0], states[1])? } else { Vec::new() };
        if let Some(outer) = stretch.within.map(|outer| &mut self.found[outer]) {
            outer.is_refined |= outer.direction == gauge.direction;
        }
        let within = Some(self.found.len());
        let place = stretch.place_of(from);
        let inner_place = [place.clone(), vec![0]].concat();
        let inside = lines.concat();
        self.found.push(Found {
            states,
            untested,
            pairs,
            place,
            inside,
            direction: gauge.direction,
            is_refined: false,
        });

        let rest = total.size - step.size;
        let margin = |chance| total.margin(chance).hypot(step.margin(chance));
        let falls_short = rest > gauge.smallest || rest + margin(0.1) > 4.0 * gauge.smallest;
        let overshoots = -rest > gauge.smallest.max(margin(0.01));
        if falls_short || overshoots {
            self.split(stretch, [from, to]);
        }
        for line in lines {
            let place = inner_place.clone();
            self.stretches.push(Stretch { line, place, within, gauge, stage: Stage::Ends, cleared: Vec::new() });
        }
        Ok(None)
    }

    /// Goes on with what lies up to the first position, and from the second on.
    fn split(&mut self, stretch: Stretch, [from, to]: [usize; 2]) {
        self.stretches.extend([stretch.part(to, stretch.line.len() - 1), stretch.part(0, from)]);
    }
}

fn ends_of(line: &[StateId]) -> [StateId; 2] {
    [line[0], line[line.len() - 1]]
}
