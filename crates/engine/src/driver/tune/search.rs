//! What to try next, from what has been tried. It knows no vendor, starts nothing, and keeps no state.
//!
//! The search is written as if every answer were at hand. Where one is not, it notes the request and stops. Once all
//! requests are answered it runs again from the top, so the same answers always lead to the same trials.
//!
//! It tries the backend's options first. Then it raises the fewest layers, in the order of their effect on the output,
//! and moves fallen-back operators to the accelerator. What is best of each kind is tried on the held-out samples, and
//! those that hold go to the final.

use crate::plan::{Changes, NodeChange};
use boardrig_results::layers::INT8;
use indexmap::{IndexMap, IndexSet};

/// An option that cures nothing is kept only if it leaves at most this share of the error.
const WORTH_KEEPING: f64 = 0.8;
/// Each time that the held-out samples refuse a variant, the search has learnt a little of them.
const MAX_REFUSALS: u32 = 4;
/// After a refusal, the error on the searched samples has to fall by this share, and after each further one by twice as much.
const FIRST_MARGIN: f64 = 0.05;
/// No accelerator has this precision.
const FP32: &str = "fp32";

/// What the search may change.
#[derive(Default)]
pub struct Knobs {
    /// They leave the speed as it is.
    pub calibration: Vec<Changes>,
    pub arithmetic: Vec<Changes>,
    /// The cheapest first.
    pub node_precisions: Vec<String>,
    pub accelerator: Option<String>,
    /// Whether the final is timed.
    pub is_timed: bool,
    /// The most trials.
    pub budget: usize,
}

/// What the search needs to know of a trial.
#[derive(Clone, Debug, Default)]
pub struct Score {
    /// Whether the conditions on its scores hold.
    pub is_accurate: bool,
    /// Whether all conditions hold that can be judged without a board.
    pub is_met: bool,
    /// Whether it misses a condition on its size, or on how much of it is quantised.
    pub is_too_large: bool,
    /// Its `output_error`; infinite if it has none.
    pub error: f64,
    pub subgraphs: usize,
    /// The nodes that are worth moving to the accelerator, by operator.
    pub fallbacks: IndexMap<String, Vec<String>>,
}

/// How some variants did as whole cells.
#[derive(Clone, Debug, Default)]
pub struct Final {
    /// The fastest of those that met every condition.
    pub winner: Option<Changes>,
    pub inaccurate: Vec<Changes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// A conversion, and its score on the searched samples.
    Trial(Changes),
    /// A trial's score on the held-out samples.
    HeldOut(Changes),
    /// A trial's layers in int8, the likeliest cure first.
    Ranking(Changes),
    /// With the simplest variant first.
    Final(Vec<Changes>),
}

/// The answers so far.
#[derive(Default)]
pub struct Known {
    pub trials: IndexMap<Changes, Score>,
    pub held_out: IndexMap<Changes, Score>,
    pub rankings: IndexMap<Changes, Vec<String>>,
    /// How many weights each layer has.
    pub weights: IndexMap<String, u64>,
    pub finals: IndexMap<Vec<Changes>, Final>,
}

pub enum Next {
    /// They can run side by side.
    Ask(Vec<Request>),
    Conclude {
        winner: Option<Changes>,
        is_out_of_budget: bool,
    },
}

/// Why a part of the search cannot go on.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Waiting,
    OutOfBudget,
}

type Step<T> = Result<T, Stop>;

/// What raising some more layers of a variant has to achieve: accuracy, and at most this error.
struct Goal {
    start: Changes,
    change: NodeChange,
    max_error: f64,
}

impl Goal {
    fn raising(start: &Changes, precision: &str, max_error: f64) -> Goal {
        Goal { start: start.clone(), change: NodeChange { on: None, precision: precision.to_owned() }, max_error }
    }

    fn with(&self, layers: &[String]) -> Changes {
        self.start.with_nodes(layers, &self.change)
    }
}

struct Search<'a> {
    knobs: &'a Knobs,
    known: &'a Known,
    requests: IndexSet<Request>,
    /// The trials that this pass has come by.
    seen: IndexMap<Changes, Score>,
    is_out_of_budget: bool,
}

/// What to do after these answers. The original's scores on both halves must be among them.
pub fn next(knobs: &Knobs, known: &Known) -> Next {
    let mut search = Search { knobs, known, requests: IndexSet::new(), seen: IndexMap::new(), is_out_of_budget: false };
    match search.run() {
        Ok(winner) => Next::Conclude { winner, is_out_of_budget: search.is_out_of_budget },
        Err(_) => Next::Ask(search.requests.into_iter().collect()),
    }
}

impl Search<'_> {
    fn run(&mut self) -> Step<Option<Changes>> {
        let starts = self.try_options();
        self.wait()?;
        for start in starts {
            // One that has to wait has noted its request, and the next goes on beside it.
            let _ = self.cure(&start);
        }
        self.wait()?;
        for start in self.other_starts() {
            if self.seen.values().any(|score| score.is_met) {
                break;
            }
            let _ = self.cure(&start);
            self.wait()?;
        }
        self.confirm()
    }

    fn cure(&mut self, start: &Changes) -> Step<()> {
        let raised = self.raise(start)?;
        // A calibration that makes up for a bad layer may only do harm once that layer is raised.
        if raised != *start && self.knobs.calibration.contains(start) {
            let without = Changes { nodes: raised.nodes.clone(), ..Changes::default() };
            if self.score(&without)?.is_accurate {
                let plain = self.raise(&Changes::default())?;
                if self.score(&plain)?.is_met && plain.nodes.len() <= raised.nodes.len() {
                    return self.place(plain);
                }
            }
        }
        self.place(raised)
    }

    /// What is left to go on from if the best starts lead nowhere: the original, and each option that beat it.
    fn other_starts(&self) -> Vec<Changes> {
        let Some(original) = self.seen.get(&Changes::default()) else { return Vec::new() };
        let options = self.knobs.arithmetic.iter().chain(&self.knobs.calibration);
        let better = options.filter(|start| self.seen.get(*start).is_some_and(|score| score.error < original.error));
        [Changes::default()].into_iter().chain(better.cloned()).collect()
    }

    fn wait(&self) -> Step<()> {
        if self.requests.is_empty() { Ok(()) } else { Err(Stop::Waiting) }
    }

    fn ask<T>(&mut self, request: Request) -> Step<T> {
        self.requests.insert(request);
        Err(Stop::Waiting)
    }

    fn score(&mut self, changes: &Changes) -> Step<Score> {
        if let Some(score) = self.known.trials.get(changes) {
            let mut score = score.clone();
            // The original is not chosen for its scores, so it may be judged by all of the samples.
            if changes.is_original() && !self.known.held_out[changes].is_accurate {
                score.is_accurate = false;
                score.is_met = false;
            }
            self.seen.insert(changes.clone(), score.clone());
            return Ok(score);
        }
        let request = Request::Trial(changes.clone());
        let asked = self.requests.iter().filter(|request| matches!(request, Request::Trial(_))).count();
        if self.known.trials.len() + asked >= self.knobs.budget && !self.requests.contains(&request) {
            self.is_out_of_budget = true;
            return Err(Stop::OutOfBudget);
        }
        self.ask(request)
    }

    fn ranking(&mut self, changes: &Changes) -> Step<Vec<String>> {
        match self.known.rankings.get(changes) {
            Some(ranking) => Ok(ranking.clone()),
            None => self.ask(Request::Ranking(changes.clone())),
        }
    }

    /// The scores of those of these trials that have one yet. The others are asked for together.
    fn scores(&mut self, all: &[Changes]) -> Vec<(Changes, Score)> {
        all.iter().filter_map(|changes| Some((changes.clone(), self.score(changes).ok()?))).collect()
    }

    /// Returns the variants to go on from: the best calibration, and each other arithmetic that looks better.
    fn try_options(&mut self) -> Vec<Changes> {
        let Knobs { calibration, arithmetic, is_timed, .. } = self.knobs;
        let Some((mut best, mut best_score)) = self.scores(&[Changes::default()]).pop() else { return Vec::new() };
        if best_score.is_accurate && !is_timed {
            return vec![best];
        }
        if !best_score.is_accurate {
            if !self.knobs.node_precisions.is_empty() {
                // Options seldom cure it, so the layers are ranked meanwhile.
                let _ = self.ranking(&best);
            }
            let mut calibrated = self.scores(calibration);
            calibrated.retain(|(_, score)| is_clearly_better(score, &best_score));
            calibrated.sort_by(|(_, a), (_, b)| b.is_accurate.cmp(&a.is_accurate).then(a.error.total_cmp(&b.error)));
            (best, best_score) = calibrated.into_iter().next().unwrap_or((best, best_score));
        }
        let mut others = self.scores(arithmetic);
        others.retain(|(_, score)| is_clearly_better(score, &best_score));
        // With no time to go by, no variant with raised layers can beat one without.
        let is_settled = !is_timed && !best_score.is_accurate && others.iter().any(|(_, score)| score.is_met);
        let mut starts = Vec::from_iter(others.into_iter().map(|(changes, _)| changes));
        if !is_settled {
            starts.push(best);
        }
        starts
    }

    /// The start with as few layers raised as make it accurate, and as little.
    fn raise(&mut self, start: &Changes) -> Step<Changes> {
        let precisions = &self.knobs.node_precisions[..];
        if precisions.is_empty() || self.score(start)?.is_accurate {
            return Ok(start.clone());
        }
        let ranking = self.ranking(start)?;
        let mut best = start.clone();
        // The highest precision may send a layer to the CPU, and so break a condition that a lower one keeps.
        for (position, precision) in precisions.iter().enumerate().rev() {
            let goal = Goal::raising(start, precision, f64::INFINITY);
            let Some(needed) = self.fewest_that_fit(&goal, ranking.clone())? else { break };
            best = self.lower(goal.with(&needed), &needed, &precisions[..position])?;
            let score = self.score(&best)?;
            if score.is_met || score.subgraphs <= self.score(start)?.subgraphs {
                break;
            }
        }
        Ok(best)
    }

    /// If a cure makes the model too large, other layers may do in place of its heaviest.
    fn fewest_that_fit(&mut self, goal: &Goal, mut ranking: Vec<String>) -> Step<Option<Vec<String>>> {
        let mut found = None;
        while let Some(cure) = self.fewest(goal, &ranking)? {
            let is_to_blame = self.score(&goal.with(&cure))?.is_too_large && !self.score(&goal.start)?.is_too_large;
            let heaviest = cure.iter().max_by_key(|layer| self.known.weights.get(*layer)).cloned();
            found = Some(cure);
            if !is_to_blame {
                break;
            }
            ranking.retain(|layer| Some(layer) != heaviest.as_ref());
        }
        Ok(found)
    }

    fn reaches(&mut self, goal: &Goal, layers: &[String]) -> Step<bool> {
        let score = self.score(&goal.with(layers))?;
        Ok(score.is_accurate && score.error <= goal.max_error)
    }

    /// Layers that reach the goal, of which none can be left out. `None` if even all of them do not.
    fn fewest(&mut self, goal: &Goal, ranking: &[String]) -> Step<Option<Vec<String>>> {
        let mut too_few = 0;
        let mut enough = loop {
            if too_few == ranking.len() {
                return Ok(None);
            }
            let count = (2 * too_few).clamp(1, ranking.len());
            if self.reaches(goal, &ranking[..count])? {
                break count;
            }
            too_few = count;
        };
        while enough > too_few + 1 {
            let count = (too_few + enough) / 2;
            if self.reaches(goal, &ranking[..count])? { enough = count } else { too_few = count }
        }
        self.needed(goal, &ranking[..enough]).map(Some)
    }

    /// Those of the shortest cure that it cannot do without. Its last layer is one, or it would be shorter.
    fn needed(&mut self, goal: &Goal, cure: &[String]) -> Step<Vec<String>> {
        let mut open = cure.to_vec();
        let mut needed = Vec::from_iter(open.pop());
        // How many of the last open layers are left out at once. It doubles while that works.
        let mut block = 1;
        while !open.is_empty() {
            block = block.min(open.len());
            let rest = open.len() - block;
            let is_enough = self.reaches(goal, &[&open[..rest], &needed].concat());
            if block == 1 && rest > 0 {
                // The layer is probably needed, and the trial that would follow can run beside this one.
                let _ = self.reaches(goal, &[&open[..rest - 1], &open[rest..], &needed].concat());
            }
            if is_enough? {
                open.truncate(rest);
                block *= 2;
            } else if block > 1 {
                block /= 2;
            } else {
                needed.extend(open.pop());
            }
        }
        Ok(needed)
    }

    /// Gives these raised layers the cheapest of these precisions that is enough: all at once, or else one by one.
    fn lower(&mut self, mut cured: Changes, layers: &[String], precisions: &[String]) -> Step<Changes> {
        let mut open = layers.to_vec();
        for precision in precisions {
            let mut goal = Goal::raising(&cured, precision, f64::INFINITY);
            if self.reaches(&goal, &open)? {
                return Ok(goal.with(&open));
            }
            for layer in std::mem::take(&mut open).chunks(1) {
                if self.reaches(&goal, layer)? {
                    goal.start = goal.with(layer);
                } else {
                    open.extend_from_slice(layer);
                }
            }
            cured = goal.start;
        }
        Ok(cured)
    }

    /// Moves each kind of operator that has fallen back, in the cheapest precision that stays accurate.
    fn place(&mut self, mut placed: Changes) -> Step<()> {
        let Knobs { accelerator, node_precisions, .. } = self.knobs;
        let mut tried = IndexSet::new();
        while accelerator.is_some() && self.score(&placed)?.is_accurate {
            let mut fallbacks = self.score(&placed)?.fallbacks.into_values();
            let Some(mut nodes) = fallbacks.find(|nodes| tried.insert(nodes.clone())) else { break };
            nodes.retain(|node| !placed.nodes.contains_key(node));
            let raised = node_precisions.iter().map(String::as_str).filter(|precision| *precision != FP32);
            for precision in [INT8].into_iter().chain(raised) {
                let moved =
                    placed.with_nodes(&nodes, &NodeChange { on: accelerator.clone(), precision: precision.to_owned() });
                if self.score(&moved)?.is_accurate {
                    placed = moved;
                    break;
                }
            }
        }
        Ok(())
    }

    /// The trials that met the conditions, in the order in which they would be preferred if none could be timed.
    fn simplest_first(&self) -> Vec<Changes> {
        let mut met = Vec::from_iter(self.seen.iter().filter(|(_, score)| score.is_met));
        met.sort_by(|(_, one), (_, other)| one.error.total_cmp(&other.error));
        met.sort_by_key(|(changes, score)| {
            let precisions = changes.nodes.values().map(|change| self.cost(&change.precision));
            let kind = self.kind(changes);
            (score.subgraphs, changes.raised().len(), precisions.sum::<usize>(), !changes.is_original(), kind)
        });
        met.into_iter().map(|(changes, _)| changes.clone()).collect()
    }

    fn cost(&self, precision: &str) -> usize {
        self.knobs.node_precisions.iter().position(|known| known == precision).map_or(0, |position| position + 1)
    }

    /// Only a board can tell which of two kinds is the faster: their arithmetic, and whether they move any node.
    fn kind(&self, changes: &Changes) -> (Option<usize>, bool) {
        let arithmetic = self.knobs.arithmetic.iter().position(|knob| knob.options == changes.options);
        (arithmetic, !changes.moved().is_empty())
    }

    fn confirm(&mut self) -> Step<Option<Changes>> {
        let mut kinds = IndexSet::new();
        let mut finalists = self.simplest_first();
        finalists.retain(|changes| kinds.insert(self.kind(changes)));
        let mut finalists = Vec::from_iter(finalists.into_iter().map(|changes| (changes, 0)));
        loop {
            let each = Vec::from_iter(finalists.into_iter().map(|(changes, refusals)| self.hold(changes, refusals)));
            self.wait()?;
            let mut holding = Vec::from_iter(each.into_iter().flatten().flatten());
            let order = self.simplest_first();
            holding.sort_by_key(|(changes, _)| order.iter().position(|other| other == changes));
            let entrants = Vec::from_iter(holding.iter().map(|(changes, _)| changes.clone()));
            if entrants.is_empty() {
                return Ok(None);
            }
            let Some(result) = self.known.finals.get(&entrants) else { return self.ask(Request::Final(entrants)) };
            if result.winner.is_some() {
                return Ok(result.winner.clone());
            }
            // A board may compute otherwise than its simulator.
            finalists = Vec::new();
            for (changes, refusals) in holding.into_iter().filter(|(changes, _)| result.inaccurate.contains(changes)) {
                finalists.extend(self.stronger(&changes, refusals)?.map(|stronger| (stronger, refusals + 1)));
            }
        }
    }

    /// This variant if the held-out samples accept it, or else a stronger one that they do; and their refusals so far.
    fn hold(&mut self, mut changes: Changes, mut refusals: u32) -> Step<Option<(Changes, u32)>> {
        loop {
            let Some(score) = self.known.held_out.get(&changes) else { return self.ask(Request::HeldOut(changes)) };
            if score.is_met {
                return Ok(Some((changes, refusals)));
            }
            let Some(stronger) = self.stronger(&changes, refusals)? else { return Ok(None) };
            changes = stronger;
            refusals += 1;
        }
    }

    /// The refused variant with as few more layers raised as give it a margin. Only the searched samples choose them.
    fn stronger(&mut self, refused: &Changes, refusals: u32) -> Step<Option<Changes>> {
        if refusals == MAX_REFUSALS {
            return Ok(None);
        }
        let error = self.seen[refused].error;
        let max_error = error * (1.0 - FIRST_MARGIN * f64::from(1 << refusals));
        for precision in &self.knobs.node_precisions {
            let mut ranking = self.ranking(&Changes { nodes: Default::default(), ..refused.clone() })?;
            ranking.retain(|name| !refused.nodes.contains_key(name));
            let goal = Goal::raising(refused, precision, max_error);
            match self.fewest(&goal, &ranking) {
                Ok(Some(more)) if self.seen[&goal.with(&more)].is_met => return Ok(Some(goal.with(&more))),
                Err(Stop::Waiting) => return Err(Stop::Waiting),
                _ => {}
            }
        }
        // The budget may leave only what has been tried already.
        let mut others = self.simplest_first().into_iter();
        Ok(others.find(|other| self.kind(other) == self.kind(refused) && self.seen[other].error < max_error))
    }
}

fn is_clearly_better(score: &Score, than: &Score) -> bool {
    score.is_accurate || (!than.is_accurate && score.error < WORTH_KEEPING * than.error)
}
