//! The health of each physical board, in this run and lately, so that a board which keeps spoiling results stands out
//! from a model that got slower.

use super::board_of;
use boardrig_results::{Flag, Measurement, Past, Quantity, Run, Status, natural_order};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const RECENT_RUNS: usize = 30;

/// One physical board: what it did in this run, and its recent record.
#[derive(Default, Serialize)]
pub struct Board {
    name: String,
    board_type: Option<String>,
    facts: BTreeMap<String, String>,
    cells: usize,
    measured: usize,
    invalid: usize,
    lab_errors: usize,
    /// Why results were invalid, such as `rebooted`.
    troubles: BTreeSet<String>,
    peak: Option<f64>,
    kernel_lines: usize,
    /// For each recent run on this board, oldest first: its id, its cells there, and how many the lab spoilt.
    recent: Vec<(String, usize, usize)>,
}

/// The boards that took a cell of this run, in natural order.
pub fn boards(past: &[(Vec<Past>, Run)], cells: &[Measurement]) -> Vec<Board> {
    let mut boards: BTreeMap<_, Board> = BTreeMap::new();
    let reached_a_board = [Status::Measured, Status::Invalid, Status::LabError, Status::Failed];
    for cell in cells.iter().filter(|cell| reached_a_board.contains(&cell.status)) {
        let name = cell.board.name.as_deref().unwrap_or(board_of(cell));
        let board = boards.entry(natural_order(name)).or_insert(Board { name: name.to_owned(), ..Board::default() });
        board.board_type = board.board_type.take().or(cell.board.board_type.clone());
        board.facts.extend(cell.conditions.facts.clone());
        board.cells += 1;
        board.measured += usize::from(cell.is_valid());
        board.invalid += usize::from(cell.status == Status::Invalid);
        board.lab_errors += usize::from(cell.status == Status::LabError);
        board.troubles.extend(cell.faults().map(Flag::name));
        board.peak = board.peak.into_iter().chain(cell.conditions.peak(Quantity::Temperature)).reduce(f64::max);
        board.kernel_lines += cell.conditions.kernel_log.len();
    }
    for (summaries, run) in &past[past.len().saturating_sub(RECENT_RUNS)..] {
        for board in boards.values_mut() {
            let here = Vec::from_iter(summaries.iter().filter(|past| past.board.as_ref() == Some(&board.name)));
            let spoilt = here.iter().filter(|past| matches!(past.status, Status::Invalid | Status::LabError));
            if !here.is_empty() {
                board.recent.push((run.id.clone(), here.len(), spoilt.count()));
            }
        }
    }
    boards.into_values().collect()
}
