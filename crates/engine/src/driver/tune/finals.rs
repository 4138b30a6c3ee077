//! The last variants, each as the whole cell: on all of its samples, and timed in turns with the original on one board.

use super::search::Final;
use super::{Trial, Tuned, trial_of};
use crate::driver::Plans;
use crate::driver::awaited::Awaited;
use crate::graph::{BoardChoice, NewTask, TaskRef};
use crate::outcome::Outcome;
use crate::plan::{Changes, Study};
use boardrig_core::Result;
use std::collections::BTreeSet;

pub struct Finals<'p> {
    /// Those that may win, the simplest first.
    pub entrants: Vec<Changes>,
    /// The original, and then the other entrants.
    variants: Vec<Changes>,
    /// The cell of each variant, and perhaps after them that of the float model.
    cells: Vec<TaskRef<'p>>,
    /// For each cell, once it has been measured.
    results: Vec<Option<Trial>>,
    /// The board that all go to, once they have gone to several.
    board: Option<String>,
}

impl<'p> Finals<'p> {
    pub fn new(study: &Study<'p>, entrants: Vec<Changes>, plans: &Plans<'p>) -> Result<Self> {
        let mut variants = vec![Changes::default()];
        variants.extend(entrants.iter().filter(|changes| !changes.is_original()).cloned());
        let float = if study.is_simulated { None } else { study.float_precision() };
        let (plan, tasks) = study.plan_cells(&variants, float.map(String::as_str))?;
        let locked = plans.add(plan);
        let cells = Vec::from_iter(tasks.into_iter().map(|task| locked.task(task)));
        Ok(Finals { entrants, variants, results: vec![None; cells.len()], cells, board: None })
    }

    /// All that the cells need goes first, so that they reach the board together.
    pub fn start(&self, awaited: &mut Awaited<'p>) -> Vec<NewTask<'p>> {
        let needs = BTreeSet::from_iter(self.cells.iter().flat_map(|cell| cell.needs.iter().copied()));
        needs.into_iter().map(|need| awaited.add(self.cells[0].locked.task(need))).collect()
    }

    /// Takes the outcome of one of its tasks, and returns those that follow.
    pub fn finished(
        &mut self,
        task: &TaskRef<'p>,
        outcome: &Outcome,
        awaited: &mut Awaited<'p>,
    ) -> Result<Vec<NewTask<'p>>> {
        let position = self.cells.iter().position(|cell| cell.is(task));
        if let Some(position) = position {
            self.results[position] = match self.variants.get(position) {
                Some(changes) => Some(trial_of(changes.clone(), task, outcome, awaited)?),
                // The float model is only there to compare with.
                None => trial_of(Changes::default(), task, outcome, awaited).ok(),
            };
        }
        if !awaited.is_empty() {
            return Ok(Vec::new());
        }
        if position.is_some() {
            let boards = self.results.iter().flatten().filter_map(|trial| trial.cell.board.name.as_ref());
            let boards = BTreeSet::from_iter(boards);
            if boards.len() < 2 || self.board.is_some() {
                return Ok(Vec::new());
            }
            self.board = boards.first().copied().cloned();
            awaited.forget(&self.cells);
        }
        let mut tasks = Vec::from_iter(self.cells.iter().map(|cell| awaited.add(cell.clone())));
        for new in &mut tasks {
            new.options.board = self.board.clone().map_or(BoardChoice::Any, BoardChoice::Only);
        }
        Ok(tasks)
    }

    /// Once every cell has been measured.
    pub fn conclude(&self, tuned: &mut Tuned) -> Final {
        tuned.finals = self.results[..self.variants.len()].iter().flatten().cloned().collect();
        tuned.float = self.results.get(self.variants.len()).cloned().flatten();
        let trials = self.entrants.iter().filter_map(|changes| tuned.finals.iter().find(|one| one.changes == *changes));
        let met = trials.clone().filter(|trial| trial.is_met());
        let winner = met.reduce(|best, next| if next.is_faster_than(best) { next } else { best });
        Final {
            winner: winner.map(|trial| trial.changes.clone()),
            inaccurate: trials.filter(|trial| !trial.is_accurate()).map(|trial| trial.changes.clone()).collect(),
        }
    }
}
