//! Measures each cell of a run in turns with the same cell of another side, until its verdict is sure.
//!
//! Both sides are built first, so no board is leased for a side that cannot be had. Each side then has an opening turn,
//! which finds the cell its board, warms it up and gives the scores. Pairs follow, for one cell at a time on each board,
//! so that nothing comes between the two turns of a pair.

use super::Driver;
use super::awaited::Awaited;
use super::turns::{MAX_SPOILT_PAIRS, first_side, same_board, turn};
use crate::graph::{BoardChoice, LockedPlan, NewTask, TaskRef};
use crate::outcome::Outcome;
use crate::plan::{Measure, TaskIndex, Work};
use crate::worker::{self, conclude};
use boardrig_core::{Class, Error};
use boardrig_results::judge::{Next, Pairs};
use boardrig_results::{Category, Finding, Measurement, Status};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

/// Fewer pairs say too little about their noise, whatever a benchmark's `invocations` are.
const MIN_PAIRS: usize = 5;
/// A benchmark may ask for more.
const MAX_PAIRS: usize = 40;
const OTHER: usize = 0;
const OWN: usize = 1;

/// What a cell's own side is judged against.
pub struct Paired<'a> {
    /// All turns of the other side. `None` if that lacks the cell.
    pub other: Option<&'a Measurement>,
    pub pairs: &'a Pairs,
}

pub struct Against<'p, J> {
    /// Gives a task of the own side its verdicts.
    judge: J,
    own: Arc<LockedPlan<'p>>,
    other: Arc<LockedPlan<'p>>,
    builds: Awaited<'p>,
    /// By the index of the own side's cell.
    duels: HashMap<TaskIndex, Duel<'p>>,
    /// The index of the own side's cell, by that of the other's.
    counterparts: HashMap<TaskIndex, TaskIndex>,
    /// The cells that are ready for their pairs, by board. The first is having them.
    queues: HashMap<Option<String>, VecDeque<TaskIndex>>,
    concluded: Vec<(TaskRef<'p>, Outcome)>,
}

/// One cell on both sides. Each array has the other side first.
struct Duel<'p> {
    cells: [TaskRef<'p>; 2],
    board: Option<String>,
    /// All turns so far, from the opening one on.
    totals: [Option<Measurement>; 2],
    /// The first turn of the pair that is under way.
    half: Option<Measurement>,
    pairs: Pairs,
    spoilt: usize,
    /// The outcome of an own side that is unsupported, until it is known whether the other is too.
    unsupported: Option<Outcome>,
}

impl<'p, J: FnMut(TaskIndex, &mut Outcome, Paired) -> Next> Against<'p, J> {
    pub fn new(own: Arc<LockedPlan<'p>>, other: Arc<LockedPlan<'p>>, judge: J) -> Self {
        let by_id: HashMap<&str, TaskIndex> =
            other.plan.tasks.iter().enumerate().map(|(index, task)| (task.id.as_str(), index)).collect();
        let mut duels = HashMap::new();
        let mut counterparts = HashMap::new();
        for (index, task) in own.plan.tasks.iter().enumerate().filter(|(_, task)| task.is_cell()) {
            let theirs = by_id.get(task.id.as_str()).copied();
            if let Some(theirs) = theirs.filter(|theirs| matches!(other.plan.tasks[*theirs].work, Work::Measure(_))) {
                counterparts.insert(theirs, index);
                duels.insert(index, Duel::new([other.task(theirs), own.task(index)]));
            }
        }
        let builds = Awaited::default();
        Against { judge, own, other, builds, duels, counterparts, queues: HashMap::new(), concluded: Vec::new() }
    }

    /// The tasks to start the engine with.
    pub fn start(&mut self) -> Vec<NewTask<'p>> {
        let own = (0..self.own.plan.tasks.len()).map(|index| self.own.task(index)).filter(|task| !task.is_cell());
        let needs = BTreeSet::from_iter(self.duels.values().flat_map(|duel| duel.cells[OTHER].needs.iter().copied()));
        let builds = Vec::from_iter(own.chain(needs.into_iter().map(|need| self.other.task(need))));
        if builds.is_empty() {
            return self.open();
        }
        builds.into_iter().map(|task| self.builds.add(task)).collect()
    }

    /// The opening turns, once everything is built.
    fn open(&mut self) -> Vec<NewTask<'p>> {
        let mut tasks = Vec::new();
        for index in self.own.plan.order.clone() {
            let cell = self.own.task(index);
            if !cell.is_cell() {
                continue;
            }
            let Some(duel) = self.duels.get(&index) else {
                tasks.push(NewTask { task: cell, options: Default::default() });
                continue;
            };
            match self.builds.failure(&duel.cells[OTHER]) {
                // What the other side's backend does not support is a usage error, and makes this side's cell new.
                Some((failed, error)) if error.class != Class::Usage && self.builds.failure(&cell).is_none() => {
                    let why = self.unmeasured(error.clone().during(&failed.id));
                    let mut outcome = Outcome { status: Status::Skipped, ..Outcome::default() };
                    worker::label(&cell, &mut outcome);
                    leave_unjudged(&mut outcome, why);
                    self.conclude(index, outcome);
                }
                _ if matches!(cell.work, Work::Unsupported(_)) => {
                    let mut outcome = worker::unsupported(&cell);
                    worker::label(&cell, &mut outcome);
                    tasks.extend(self.after_own_opening(index, outcome));
                }
                _ => tasks.push(turn(&cell, BoardChoice::Any, false)),
            }
        }
        tasks
    }

    fn unmeasured(&self, error: Error) -> Error {
        let side = self.other.title.as_deref().unwrap_or_default();
        let error = Error { message: error.first_line().to_owned(), ..error };
        error.during(format!("there is nothing to compare with, since it cannot be measured at {side}"))
    }

    fn after_own_opening(&mut self, index: TaskIndex, outcome: Outcome) -> Vec<NewTask<'p>> {
        let Some(duel) = self.duels.get_mut(&index) else { return Vec::new() };
        match outcome.status {
            Status::Measured => {
                duel.totals[OWN] = outcome.measurement.map(|cell| *cell);
                duel.board = duel.totals[OWN].as_ref().and_then(|cell| cell.board.name.clone());
            }
            Status::Unsupported => duel.unsupported = Some(outcome),
            _ => return self.end(index, outcome, None),
        }
        vec![turn(&duel.cells[OTHER], same_board(duel.board.as_ref()), false)]
    }

    fn after_other_opening(&mut self, index: TaskIndex, outcome: Outcome) -> Vec<NewTask<'p>> {
        let Some(duel) = self.duels.get_mut(&index) else { return Vec::new() };
        if outcome.status == Status::Measured {
            duel.totals[OTHER] = outcome.measurement.map(|cell| *cell);
        } else if outcome.status != Status::Unsupported && duel.unsupported.is_none() {
            return self.end_for_other_side(index, outcome);
        }
        if duel.totals.iter().any(Option::is_none) || duel.pair_range().is_none() {
            let outcome = duel.unsupported.take().unwrap_or_else(|| duel.so_far());
            let other = duel.totals[OTHER].take();
            return self.end(index, outcome, other);
        }
        let queue = self.queues.entry(duel.board.clone()).or_default();
        queue.push_back(index);
        if queue.len() == 1 { vec![duel.next_turn()] } else { Vec::new() }
    }

    fn after_turn(&mut self, index: TaskIndex, side: usize, outcome: Outcome) -> Vec<NewTask<'p>> {
        let Some(duel) = self.duels.get_mut(&index) else { return Vec::new() };
        if outcome.status != Status::Measured {
            return if side == OWN { self.end(index, outcome, None) } else { self.end_for_other_side(index, outcome) };
        }
        duel.add(side, outcome.measurement.map(|cell| *cell).unwrap_or_default());
        let (min, max) = duel.pair_range().unwrap_or_default();
        if duel.half.is_some() || duel.pairs.count < min {
            return vec![duel.next_turn()];
        }
        duel.pairs.is_last = duel.pairs.count >= max;
        let mut outcome = duel.so_far();
        let paired = Paired { other: duel.totals[OTHER].as_ref(), pairs: &duel.pairs };
        if (self.judge)(index, &mut outcome, paired) == Next::MeasureAgain {
            return vec![duel.next_turn()];
        }
        self.conclude(index, outcome)
    }

    /// Ends a cell whose other side has not given a valid result.
    fn end_for_other_side(&mut self, index: TaskIndex, theirs: Outcome) -> Vec<NewTask<'p>> {
        let mut outcome = self.duels[&index].so_far();
        if theirs.status == Status::Cancelled {
            return self.conclude(index, theirs);
        }
        let why = self.unmeasured(theirs.error.unwrap_or_else(Error::crashed));
        leave_unjudged(&mut outcome, why);
        self.conclude(index, outcome)
    }

    /// Judges a cell that has no pairs.
    fn end(&mut self, index: TaskIndex, mut outcome: Outcome, other: Option<Measurement>) -> Vec<NewTask<'p>> {
        (self.judge)(index, &mut outcome, Paired { other: other.as_ref(), pairs: &Pairs::none() });
        self.conclude(index, outcome)
    }

    /// Gives the cell its result, and its board to the next in the queue.
    fn conclude(&mut self, index: TaskIndex, outcome: Outcome) -> Vec<NewTask<'p>> {
        self.concluded.push((self.own.task(index), outcome));
        let Some(queue) = self.duels.remove(&index).and_then(|duel| self.queues.get_mut(&duel.board)) else {
            return Vec::new();
        };
        if queue.pop_front_if(|first| *first == index).is_none() {
            return Vec::new();
        }
        Vec::from_iter(queue.front().map(|next| self.duels[next].next_turn()))
    }
}

fn leave_unjudged(outcome: &mut Outcome, why: Error) {
    if let Some(cell) = &mut outcome.measurement {
        cell.judgement.findings.push(Finding::Text { category: Category::Unjudged, text: why.message.clone() });
    }
    outcome.leave_unjudged(why.with_class(Class::Lab));
}

impl<'p, J: FnMut(TaskIndex, &mut Outcome, Paired) -> Next> Driver<'p> for Against<'p, J> {
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>> {
        let side = if Arc::ptr_eq(&task.locked, &self.own) { OWN } else { OTHER };
        let index = if side == OWN { Some(task.index) } else { self.counterparts.get(&task.index).copied() };
        let Some((index, duel)) = index.and_then(|index| Some((index, self.duels.get_mut(&index)?))) else {
            let was_awaited = self.builds.finished(task, outcome);
            if side == OWN {
                (self.judge)(task.index, outcome, Paired { other: None, pairs: &Pairs::none() });
            }
            return if was_awaited && self.builds.is_empty() { self.open() } else { Vec::new() };
        };
        let is_opening = duel.totals[side].is_none();
        if outcome.status == Status::Invalid && duel.spoilt + 1 < MAX_SPOILT_PAIRS {
            duel.spoilt += 1;
            duel.half = None;
            return vec![if is_opening {
                turn(task, same_board(duel.board.as_ref()), false)
            } else {
                duel.next_turn()
            }];
        }
        let outcome = std::mem::take(outcome);
        match (is_opening, side) {
            (true, OWN) => self.after_own_opening(index, outcome),
            (true, _) => self.after_other_opening(index, outcome),
            (false, _) => self.after_turn(index, side, outcome),
        }
    }

    fn concluded(&mut self) -> Vec<(TaskRef<'p>, Outcome)> {
        std::mem::take(&mut self.concluded)
    }
}

impl<'p> Duel<'p> {
    fn new(cells: [TaskRef<'p>; 2]) -> Self {
        let pairs = Pairs::default();
        Duel { cells, board: None, totals: [None, None], half: None, pairs, spoilt: 0, unsupported: None }
    }

    fn measure(&self) -> Option<&Measure> {
        if let Work::Measure(measure) = &self.cells[OWN].work { Some(measure) } else { None }
    }

    /// The fewest and the most pairs. `None` if the opening turns are all: a simulator times nothing, and a soak is long.
    fn pair_range(&self) -> Option<(usize, usize)> {
        let measure = self.measure().filter(|measure| !measure.is_simulated && measure.benchmark.duration.is_none())?;
        let (min, max) = measure.benchmark.invocation_range();
        Some((MIN_PAIRS.max(min as usize), MAX_PAIRS.max(max as usize)))
    }

    fn next_turn(&self) -> NewTask<'p> {
        let first = first_side(self.pairs.count);
        let side = if self.half.is_some() { 1 - first } else { first };
        turn(&self.cells[side], same_board(self.board.as_ref()), true)
    }

    fn add(&mut self, side: usize, result: Measurement) {
        let Some(first) = self.half.take() else {
            self.half = Some(result);
            return;
        };
        let turns = if side == OWN { [first, result] } else { [result, first] };
        self.pairs.add(&turns[OTHER], &turns[OWN]);
        for (total, turn) in self.totals.iter_mut().flatten().zip(turns) {
            total.add_turn(turn);
        }
        self.spoilt = 0;
    }

    /// The own side's turns as one result, which its `require` is held to.
    fn so_far(&self) -> Outcome {
        match self.measure().zip(self.totals[OWN].clone()) {
            Some((measure, total)) => conclude(measure, total),
            None => Outcome::failure(Error::crashed()),
        }
    }
}
