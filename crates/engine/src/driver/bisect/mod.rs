//! Finds the pin or the commit that moved a cell, by measuring states of the project in pairs on one board.
//!
//! A `Space` has the states. `ends` proves that the first and the last differ, and `search` then says which two to
//! measure next. This file has them built and measured, and keeps the `journal` of what came of it.

mod ends;
mod journal;
mod locate;
mod search;

pub use ends::Question;
pub use journal::Journal;

use super::Driver;
use super::awaited::Awaited;
use super::turns::{MAX_SPOILT_PAIRS, first_side, turn};
use crate::graph::{BoardChoice, NewTask, TaskRef};
use crate::outcome::Outcome;
use boardrig_core::{Class, Error, Result, text};
use boardrig_results::metrics::stats;
use boardrig_results::{Bisection, Culprit, Measurement, Status, Step};
use ends::{Compared, values_of};
use journal::{Answer, Entry};
use search::{Gauge, Search, Test, Wanted};
use std::collections::HashMap;
use std::time::Duration;

/// A search that has not ended after so many pairs never will.
const MAX_PAIRS_IN_ALL: usize = 500;

/// A state's number in its space.
pub type StateId = usize;

/// The states between a good and a bad one.
pub trait Space<'p> {
    fn ends(&self) -> [StateId; 2];

    /// The lines of smaller steps that explain the step between two states, if it has any.
    fn lines_within(&mut self, from: StateId, to: StateId) -> Result<Vec<Vec<StateId>>>;

    /// The cell in a state. It is asked for once for each.
    fn cell(&mut self, state: StateId) -> Result<TaskRef<'p>>;

    /// What stands for a state in every run.
    fn key(&self, state: StateId) -> String;

    fn title(&self, state: StateId) -> String;

    /// What changes in a step. Its figures are the caller's to add.
    fn culprit(&self, from: StateId, to: StateId, untested: &[StateId]) -> Culprit;
}

/// What became of one pair that was asked for.
pub struct Visit {
    /// The titles of its states.
    pub states: [String; 2],
    pub result: Result<Measured, Broken>,
    /// Whether an earlier search had measured it.
    pub is_resumed: bool,
}

/// What a pair gave.
pub struct Measured {
    pub metric: String,
    pub values: [f64; 2],
    /// Such as `10 ms → 11.2 ms (+12%)`.
    pub change: String,
}

/// The state on one side of a pair cannot be built or run.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Broken {
    pub side: usize,
    pub why: String,
}

/// How a bisection ended.
#[derive(Default)]
pub struct Bisected {
    pub bisection: Bisection,
    /// What cut it short. It can be resumed then.
    pub error: Option<Error>,
    pub visits: Vec<Visit>,
    /// The first turn of each end.
    pub ends: Option<[Measurement; 2]>,
    /// The second over the first.
    pub ratio: Option<f64>,
    gauge: Option<Gauge>,
    pub invocations: usize,
    pub board_time: Duration,
}

pub struct Bisector<'p, 'a> {
    space: &'a mut dyn Space<'p>,
    question: Question,
    journal: Journal,
    /// The board time that it may take.
    budget: Option<Duration>,
    /// Is told of each pair.
    observe: &'a dyn Fn(&Visit),
    cells: HashMap<StateId, TaskRef<'p>>,
    builds: Awaited<'p>,
    board: Board,
    stage: Stage,
    pair: Option<PairUnderWay>,
    /// The ends' pairs, until it is known whether they differ.
    end_turns: Vec<[Measurement; 2]>,
    /// For an exact metric, the turn that each state has had.
    exact: HashMap<StateId, Measurement>,
    spoilt: usize,
    ended: Bisected,
}

struct Board {
    name: Option<String>,
    /// Whether a turn has been measured there. Until then it is only preferred.
    is_fixed: bool,
}

enum Stage {
    /// With what the pairs so far say.
    Ends(Option<Compared>),
    Searching(Compared, Box<Search>),
}

struct PairUnderWay {
    wanted: Wanted,
    turns: [Option<Measurement>; 2],
}

impl<'p, 'a> Bisector<'p, 'a> {
    /// `board` is the one to prefer.
    pub fn new(
        space: &'a mut dyn Space<'p>,
        question: Question,
        journal: Journal,
        board: Option<String>,
        budget: Option<Duration>,
        observe: &'a dyn Fn(&Visit),
    ) -> Self {
        Bisector {
            space,
            question,
            journal,
            budget,
            observe,
            cells: HashMap::new(),
            builds: Awaited::default(),
            board: Board { name: board, is_fixed: false },
            stage: Stage::Ends(None),
            pair: None,
            end_turns: Vec::new(),
            exact: HashMap::new(),
            spoilt: 0,
            ended: Bisected::default(),
        }
    }

    /// The tasks to start the engine with.
    pub fn start(&mut self) -> Vec<NewTask<'p>> {
        let tasks = self.advance();
        self.or_stop(tasks)
    }

    fn or_stop(&mut self, tasks: Result<Vec<NewTask<'p>>>) -> Vec<NewTask<'p>> {
        tasks.unwrap_or_else(|error| {
            self.ended.error = Some(error);
            Vec::new()
        })
    }

    /// Goes on until a task has to run, or the search is over.
    fn advance(&mut self) -> Result<Vec<NewTask<'p>>> {
        loop {
            if self.pair.is_none() {
                let Some(wanted) = self.wanted()? else {
                    self.journal.close();
                    return Ok(Vec::new());
                };
                if let Some(answer) = self.journal.replay(&wanted.states.map(|state| self.space.key(state))) {
                    self.learn(wanted, answer, true)?;
                    continue;
                }
                self.check_limits()?;
                let turns = wanted.states.map(|state| self.exact.get(&state).filter(|_| !wanted.is_fresh).cloned());
                self.pair = Some(PairUnderWay { wanted, turns });
            }
            if let Some(tasks) = self.work_on_pair()? {
                return Ok(tasks);
            }
        }
    }

    fn wanted(&mut self) -> Result<Option<Wanted>> {
        let ends = Wanted { states: self.space.ends(), is_fresh: true };
        match &mut self.stage {
            Stage::Ends(None) => Ok(Some(ends)),
            Stage::Ends(Some(compared)) => Ok((compared.test == Test::NeedsMore).then_some(ends)),
            Stage::Searching(_, search) => search.next(self.space),
        }
    }

    fn check_limits(&self) -> Result<()> {
        if let Some(budget) = self.budget.filter(|budget| self.ended.board_time >= *budget) {
            let error = Error::lab(format!("its board time of {} is used up", text::duration(budget)));
            return Err(error.help("`boardrig bisect` goes on from here"));
        }
        if self.ended.visits.len() >= MAX_PAIRS_IN_ALL {
            return Err(Error::lab(format!("{MAX_PAIRS_IN_ALL} pairs have not settled it")).help("quieten the board"));
        }
        Ok(())
    }

    /// The next tasks of the pair that is under way. `None` once it has its answer.
    fn work_on_pair(&mut self) -> Result<Option<Vec<NewTask<'p>>>> {
        let Some(PairUnderWay { wanted, turns }) = &self.pair else { return Ok(None) };
        let states = wanted.states;
        if let [Some(first), Some(second)] = turns {
            let answer = Answer::Pair(Box::new([first.clone(), second.clone()]));
            return self.answer(answer).map(|()| None);
        }
        let first = first_side(self.ended.visits.len());
        let side = if turns[first].is_none() { first } else { 1 - first };

        let mut builds = Vec::new();
        for (side, state) in states.into_iter().enumerate() {
            if !self.cells.contains_key(&state) {
                let cell = match self.space.cell(state) {
                    Ok(cell) => cell,
                    Err(error) if builds.is_empty() => return self.fail(side, error).map(|()| None),
                    // Its turn comes again when those builds are done.
                    Err(_) => break,
                };
                builds.extend(cell.needs.iter().map(|need| self.builds.add(cell.locked.task(*need))));
                self.cells.insert(state, cell);
            }
        }
        if !builds.is_empty() {
            return Ok(Some(builds));
        }
        for (side, state) in states.iter().enumerate() {
            if let Err(error) = self.builds.check(&self.cells[state]) {
                return self.fail(side, error).map(|()| None);
            }
            if let crate::plan::Work::Unsupported(why) = &self.cells[state].work {
                return self.fail(side, Error::failed(why.clone())).map(|()| None);
            }
        }
        let board = match self.board.name.clone() {
            Some(name) if self.board.is_fixed => BoardChoice::Only(name),
            Some(name) => BoardChoice::Prefer(name),
            None => BoardChoice::Any,
        };
        let is_only_timed = match &self.stage {
            Stage::Ends(compared) => compared.is_some(),
            Stage::Searching(compared, _) => !compared.gauge.is_exact,
        };
        Ok(Some(vec![turn(&self.cells[&states[side]], board, is_only_timed)]))
    }

    fn after_turn(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Result<()> {
        let first = first_side(self.ended.visits.len());
        let Some(pair) = &mut self.pair else { return Ok(()) };
        let side = if pair.turns[first].is_none() { first } else { 1 - first };
        let result = outcome.measurement.take().map(|cell| *cell).unwrap_or_default();
        self.ended.invocations += 1;
        self.ended.board_time += Duration::try_from_secs_f64(result.seconds).unwrap_or_default();
        let error = || outcome.error.clone().unwrap_or_else(Error::crashed).during(&task.id);
        match outcome.status {
            Status::Measured => {
                self.board = Board { name: result.board.name.clone(), is_fixed: true };
                pair.turns[side] = Some(journal::slim(result));
                Ok(())
            }
            Status::Invalid if self.spoilt + 1 < MAX_SPOILT_PAIRS => {
                self.spoilt += 1;
                pair.turns = [None, None];
                Ok(())
            }
            Status::Cancelled => Err(Error::cancelled()),
            // Work that takes no time is the state's fault.
            Status::Invalid if result.flags.contains(&boardrig_results::Flag::Implausible) => self.fail(side, error()),
            Status::Invalid | Status::LabError => Err(error().with_class(Class::Lab)),
            _ => self.fail(side, error()),
        }
    }

    /// Steps over a state that does not build or run. The lab's failures and those of an end stop the search.
    fn fail(&mut self, side: usize, error: Error) -> Result<()> {
        let Some(state) = self.pair.as_ref().map(|pair| pair.wanted.states[side]) else { return Ok(()) };
        if matches!(error.class, Class::Lab | Class::Cancelled) || self.space.ends().contains(&state) {
            return Err(error.during(format!("{} cannot be measured", self.space.title(state))));
        }
        self.answer(Answer::Broken(Broken { side, why: error.message.lines().next().unwrap_or_default().to_owned() }))
    }

    fn answer(&mut self, answer: Answer) -> Result<()> {
        let Some(PairUnderWay { wanted, .. }) = self.pair.take() else { return Ok(()) };
        self.spoilt = 0;
        self.learn(wanted, answer.clone(), false)?;
        self.journal.add(Entry { states: wanted.states.map(|state| self.space.key(state)), answer })
    }

    fn learn(&mut self, wanted: Wanted, answer: Answer, is_resumed: bool) -> Result<()> {
        let result = match answer {
            Answer::Pair(turns) => self.learn_pair(wanted.states, *turns)?,
            Answer::Broken(broken) => Err(broken),
        };
        if let (Err(broken), Stage::Searching(_, search)) = (&result, &mut self.stage) {
            search.add_broken(wanted.states[broken.side]);
        }
        let visit = Visit { states: wanted.states.map(|state| self.space.title(state)), result, is_resumed };
        if !is_resumed {
            (self.observe)(&visit);
        }
        self.ended.visits.push(visit);
        Ok(())
    }

    fn learn_pair(&mut self, states: [StateId; 2], turns: [Measurement; 2]) -> Result<Result<Measured, Broken>> {
        self.board = Board { name: turns[0].board.name.clone(), is_fixed: true };
        if let Stage::Searching(Compared { metric, gauge, .. }, search) = &mut self.stage {
            let Some(values) = values_of(&turns, metric) else {
                let side = usize::from(turns[0].metrics.contains_key(metric));
                if self.space.ends().contains(&states[side]) {
                    return Err(Error::failed(format!("{} did not give {metric}", self.space.title(states[side]))));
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
            let search = Search::new(self.space, compared.gauge, &compared.pairs)?;
            Stage::Searching(compared, Box::new(search))
        } else {
            Stage::Ends(Some(compared))
        };
        Ok(Ok(seen))
    }

    /// What it has found, also if it was cut short.
    pub fn conclude(mut self) -> Bisected {
        let (compared, search) = match &self.stage {
            Stage::Ends(None) => return self.ended,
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
                let mut found = Vec::from_iter(search.culprits());
                found.sort_by(|a, b| search.size(&b.pairs).total_cmp(&search.size(&a.pairs)));
                for one in found {
                    let culprit = self.space.culprit(one.states[0], one.states[1], &one.untested);
                    bisection.culprits.push(Culprit { step: self.step(compared, &one.pairs), ..culprit });
                }
                if self.ended.error.is_none() {
                    bisection.open = self.left_open(search, &bisection, &ends);
                }
            }
            (_, None) => {}
        }
        let (from, to) = levels(compared, &compared.pairs);
        self.ended.gauge = Some(compared.gauge);
        self.ended.ratio = Some(to / from);
        self.ended.bisection = Bisection { ends: Some(ends), ..bisection };
        self.ended.ends = self.end_turns.into_iter().next();
        self.ended
    }

    fn left_open(&self, search: &Search, bisection: &Bisection, ends: &Step) -> Option<String> {
        let spread = "spread over steps that are each too small to confirm";
        if bisection.culprits.is_empty() {
            return Some(format!("the ends differ, {ends}, but no single step held: the change may be {spread}"));
        }
        search
            .unexplained(self.space.ends())
            .map(|_| format!("the ends differ by {}, and the rest is {spread}", ends.change))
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

impl Measured {
    fn of(turn: &Measurement, metric: &str, values: [f64; 2]) -> Measured {
        Measured {
            metric: metric.to_owned(),
            values,
            change: turn.metrics[metric].notation().transition(values[0], values[1]),
        }
    }
}

impl Bisected {
    /// Whether the followed metric, going from one value to the other, changes by as much as was looked for.
    pub fn is_change(&self, from: f64, to: f64) -> bool {
        self.gauge.is_some_and(|gauge| gauge.scale.difference([from, to]).abs() > 2.0 * gauge.smallest)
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

impl<'p> Driver<'p> for Bisector<'p, '_> {
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>> {
        if self.ended.error.is_some() {
            return Vec::new();
        }
        let tasks = if task.is_cell() {
            self.after_turn(task, outcome).and_then(|()| self.advance())
        } else if self.builds.finished(task, outcome) && self.builds.is_empty() {
            self.advance()
        } else {
            Ok(Vec::new())
        };
        self.or_stop(tasks)
    }
}
