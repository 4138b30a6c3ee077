//! Measures a suspect cell again, on the same board, until its verdict is settled.
//!
//! Whether a verdict is open is the judge's decision. This driver keeps the attempts so far, joins each new one to
//! them, and asks for the next.

use super::Driver;
use crate::graph::{BoardChoice, CellOptions, NewTask, TaskRef};
use crate::outcome::Outcome;
use crate::plan::{TaskIndex, Work};
use crate::worker::conclude;
use boardrig_board::measure::Extent;
use boardrig_results::judge::{MAX_ATTEMPTS, Next};
use boardrig_results::{Measurement, Movement, Status, Verdict};
use std::collections::HashMap;

pub struct Confirm<J> {
    /// Gives a finished task its verdicts.
    judge: J,
    /// The result so far of each cell that is being measured again.
    open: HashMap<TaskIndex, Measurement>,
    /// How much of each cell its first attempt was asked for.
    extents: HashMap<TaskIndex, Extent>,
}

impl<J: FnMut(TaskIndex, &mut Outcome) -> Next> Confirm<J> {
    pub fn new(judge: J) -> Self {
        Confirm { judge, open: HashMap::new(), extents: HashMap::new() }
    }

    /// The first attempt at a task.
    pub fn start<'p>(&mut self, task: TaskRef<'p>, options: CellOptions) -> NewTask<'p> {
        if matches!(options.extent, Extent::UntilSure(_)) {
            self.extents.insert(task.index, options.extent.clone());
        }
        NewTask { task, options }
    }
}

impl<'p, J: FnMut(TaskIndex, &mut Outcome) -> Next> Driver<'p> for Confirm<J> {
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>> {
        if let Some(earlier) = self.open.remove(&task.index)
            && let Work::Measure(measure) = &task.work
            && let Some(latest) = &mut outcome.measurement
        {
            match latest.status {
                // What was measured so far stands, unconfirmed, and `--resume` takes it up again.
                Status::Cancelled => {
                    *outcome = Outcome { status: earlier.status, seconds: earlier.seconds, ..Outcome::default() };
                    outcome.flags.clone_from(&earlier.flags);
                    outcome.measurement = Some(Box::new(earlier));
                    return Vec::new();
                }
                Status::Measured => {
                    latest.follow(earlier);
                    *outcome = conclude(measure, std::mem::take(latest));
                }
                _ => latest.add_notes(doubts(&earlier)),
            }
        }
        let next = (self.judge)(task.index, outcome);
        let (Next::MeasureAgain, Some(so_far)) = (next, &outcome.measurement) else { return Vec::new() };
        let attempt = so_far.judgement.attempts() + 1;
        let options = CellOptions {
            board: so_far.board.name.clone().map_or(BoardChoice::Any, BoardChoice::Only),
            // Only the second attempt is judged by itself, and so can tell when it is sure.
            extent: self.extents.remove(&task.index).unwrap_or_default(),
            repeat: Some(format!(
                "its verdict is open, so measuring again: attempt {attempt} of at most {MAX_ATTEMPTS}"
            )),
            ..CellOptions::default()
        };
        self.open.insert(task.index, Measurement::clone(so_far));
        vec![NewTask { task: task.clone(), options }]
    }
}

/// What an earlier attempt had left open, for a cell whose next attempt came to nothing.
fn doubts(earlier: &Measurement) -> Vec<String> {
    let open = earlier.metrics.iter().filter(|(_, metric)| metric.verdict == Some(Verdict::Inconclusive));
    let movements = open.filter_map(|(name, _)| earlier.movement(name));
    movements.map(|one| format!("an earlier attempt gave {}", Movement { causes: Vec::new(), ..one })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;
    use boardrig_results::{Invocation, Metric};

    const RECIPES: &str =
        "{kind: benchmark, name: b, run: 'true', require: [took < 25], parse: {metrics: {took: {regex: '(.*)'}}}}";

    fn attempt(status: Status, took: f64) -> Outcome {
        let mut measurement = Measurement { status, ..Measurement::default() };
        measurement.board.name = Some("x".to_owned());
        let invocation = Invocation { samples: vec![took], ..Invocation::default() };
        measurement.metrics.insert("took".to_owned(), Metric::from_invocations(vec![invocation]).unwrap());
        Outcome { status, measurement: Some(Box::new(measurement)), ..Outcome::default() }
    }

    /// A judge that wants this many attempts of a cell that was measured.
    fn wanting(attempts: u32) -> impl FnMut(TaskIndex, &mut Outcome) -> Next {
        move |_, outcome| {
            let cell = outcome.measurement.as_ref().unwrap();
            if cell.is_valid() && cell.judgement.attempts() < attempts { Next::MeasureAgain } else { Next::Done }
        }
    }

    #[test]
    fn an_open_cell_is_repeated_on_its_board_and_judged_by_all_attempts_but_the_first() {
        let (_folder, project) = testing::project(RECIPES);
        let cell = testing::locked(&project).task(0);
        let mut confirm = Confirm::new(wanting(3));
        for took in [1000.0, 40.0] {
            let added = confirm.finished(&cell, &mut attempt(Status::Measured, took));
            assert!(added.len() == 1 && added[0].task.is(&cell) && added[0].options.repeat.is_some());
            assert_eq!(added[0].options.board, BoardChoice::Only("x".to_owned()));
        }
        let mut last = attempt(Status::Measured, 20.0);
        assert!(confirm.finished(&cell, &mut last).is_empty());
        assert_eq!(last.measurement.unwrap().metrics["took"].value, 30.0);
        assert_eq!(last.unmet.len(), 1, "`require` goes by all attempts too");
    }

    #[test]
    fn an_interruption_keeps_the_result_so_far_and_a_lab_error_does_not() {
        let (_folder, project) = testing::project(RECIPES);
        let cell = testing::locked(&project).task(0);
        for (ending, status) in [(Status::Cancelled, Status::Measured), (Status::LabError, Status::LabError)] {
            let mut confirm = Confirm::new(wanting(2));
            assert_eq!(confirm.finished(&cell, &mut attempt(Status::Measured, 10.0)).len(), 1);
            let mut second = attempt(ending, 99.0);
            assert!(confirm.finished(&cell, &mut second).is_empty());
            assert_eq!((second.status, second.measurement.unwrap().status), (status, status));
        }
    }
}
