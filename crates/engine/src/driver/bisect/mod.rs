//! Finds the pin or the commit that moved a cell, by measuring states of the project in pairs on one board.
//!
//! A `Space` has the states. `knowledge` says which two to measure next: by `ends` until those have proved to differ, and
//! then by `search`. This file has them built and measured, and keeps the `journal` of what came of it.

mod blame;
mod ends;
mod gauge;
mod journal;
mod knowledge;
mod locate;
mod outcome;
mod search;

pub use ends::Question;
pub use journal::Journal;
pub use outcome::{Bisected, Broken, Measured, Visit};

use super::Driver;
use super::awaited::Awaited;
use super::turns::{MAX_SPOILT_PAIRS, first_side, turn};
use crate::graph::{BoardChoice, NewTask, TaskRef};
use crate::outcome::Outcome;
use crate::plan::Work;
use boardrig_core::{Class, Error, Result, text};
use boardrig_results::{Culprit, Flag, Measurement, Status};
use journal::{Answer, Entry};
use knowledge::Knowledge;
use search::Wanted;
use std::collections::HashMap;
use std::time::{Duration, Instant};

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
    /// `between` are the broken states on its own line, and `inside` those on the lines within it.
    fn culprit(&self, states: [StateId; 2], between: &[StateId], inside: &[StateId]) -> Culprit;
}

pub struct Bisector<'p, 'a> {
    space: &'a mut dyn Space<'p>,
    knowledge: Knowledge,
    journal: Journal,
    /// The board time that it may take.
    budget: Option<Duration>,
    /// Is told of each pair.
    observe: &'a dyn Fn(&Visit),
    cells: HashMap<StateId, TaskRef<'p>>,
    builds: Awaited<'p>,
    board: Board,
    pair: Option<PairUnderWay>,
    spoilt: usize,
    /// When the latest turn was asked for. Flashing the board for it counts as board time.
    turn_began: Instant,
    ended: Bisected,
}

struct Board {
    name: Option<String>,
    /// Whether a turn has been measured there. Until then it is only preferred.
    is_fixed: bool,
}

struct PairUnderWay {
    wanted: Wanted,
    turns: [Option<Measurement>; 2],
    has_failed: bool,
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
            knowledge: Knowledge::new(question),
            journal,
            budget,
            observe,
            cells: HashMap::new(),
            builds: Awaited::default(),
            board: Board { name: board, is_fixed: false },
            pair: None,
            spoilt: 0,
            turn_began: Instant::now(),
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
                let Some(wanted) = self.knowledge.wanted(self.space)? else {
                    self.journal.close();
                    return Ok(Vec::new());
                };
                if let Some(answer) = self.journal.replay(&wanted.states.map(|state| self.space.key(state))) {
                    self.learn(wanted, answer, true)?;
                    continue;
                }
                self.check_limits()?;
                self.pair = Some(PairUnderWay { wanted, turns: self.knowledge.turns_of(wanted), has_failed: false });
            }
            if let Some(tasks) = self.work_on_pair()? {
                return Ok(tasks);
            }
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
        let Some(pair) = &self.pair else { return Ok(None) };
        let states = pair.wanted.states;
        if let [Some(first), Some(second)] = &pair.turns {
            let answer = Answer::Pair(Box::new([first.clone(), second.clone()]));
            return self.answer(answer).map(|()| None);
        }
        let due = states[pair.due(self.ended.visits.len())];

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
            if let Work::Unsupported(why) = &self.cells[state].work {
                return self.fail(side, Error::failed(why.clone())).map(|()| None);
            }
        }
        let board = match self.board.name.clone() {
            Some(name) if self.board.is_fixed => BoardChoice::Only(name),
            Some(name) => BoardChoice::Prefer(name),
            None => BoardChoice::Any,
        };
        self.turn_began = Instant::now();
        Ok(Some(vec![turn(&self.cells[&due], board, self.knowledge.is_only_timed())]))
    }

    fn after_turn(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Result<()> {
        let Some(pair) = &mut self.pair else { return Ok(()) };
        let side = pair.due(self.ended.visits.len());
        let result = outcome.measurement.take().map(|cell| *cell).unwrap_or_default();
        self.ended.invocations += 1;
        self.ended.board_time += self.turn_began.elapsed();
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
            Status::Invalid if result.flags.contains(&Flag::Implausible) => self.fail(side, error()),
            Status::Invalid | Status::LabError => Err(error().with_class(Class::Lab)),
            // It may have failed by chance.
            Status::Failed if !pair.has_failed => {
                pair.has_failed = true;
                pair.turns = self.knowledge.turns_of(pair.wanted);
                Ok(())
            }
            _ => self.fail(side, error()),
        }
    }

    /// Steps over a state that does not build or run. The lab's failures and those of an end stop the search.
    fn fail(&mut self, side: usize, error: Error) -> Result<()> {
        let Some(state) = self.pair.as_ref().map(|pair| pair.wanted.states[side]) else { return Ok(()) };
        if matches!(error.class, Class::Lab | Class::Cancelled) || self.space.ends().contains(&state) {
            return Err(error.during(format!("{} cannot be measured", self.space.title(state))));
        }
        self.answer(Answer::Broken(Broken { side, why: error.first_line().to_owned() }))
    }

    fn answer(&mut self, answer: Answer) -> Result<()> {
        let Some(PairUnderWay { wanted, .. }) = self.pair.take() else { return Ok(()) };
        self.spoilt = 0;
        self.learn(wanted, answer.clone(), false)?;
        self.journal.add(Entry { states: wanted.states.map(|state| self.space.key(state)), answer })
    }

    fn learn(&mut self, wanted: Wanted, answer: Answer, is_resumed: bool) -> Result<()> {
        let result = match answer {
            Answer::Pair(turns) => {
                self.board = Board { name: turns[0].board.name.clone(), is_fixed: true };
                self.knowledge.add_pair(self.space, wanted.states, *turns)?
            }
            Answer::Broken(broken) => Err(broken),
        };
        if let Err(broken) = &result {
            self.knowledge.add_broken(wanted.states[broken.side]);
        }
        let visit = Visit { states: wanted.states.map(|state| self.space.title(state)), result, is_resumed };
        if !is_resumed {
            (self.observe)(&visit);
        }
        self.ended.visits.push(visit);
        Ok(())
    }

    /// What it has found, also if it was cut short.
    pub fn conclude(mut self) -> Bisected {
        self.knowledge.conclude(self.space, &mut self.ended);
        self.ended
    }
}

impl PairUnderWay {
    /// The side whose turn it is, in the pair with this number.
    fn due(&self, number: usize) -> usize {
        let first = first_side(number);
        if self.turns[first].is_none() { first } else { 1 - first }
    }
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
