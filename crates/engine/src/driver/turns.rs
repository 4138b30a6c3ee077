//! One pair of turns: an invocation of each of two states of a cell, one after the other on one board.

use crate::graph::{BoardChoice, CellOptions, NewTask, TaskRef};
use boardrig_board::measure::Extent;

/// A pair that the lab spoils, as by throttling, is taken again. So many in a row end the comparison.
pub const MAX_SPOILT_PAIRS: usize = 3;

/// The side that goes first in the pair with this number.
///
/// The order is A B, B A, A B, so a steady drift favours neither, and a board is flashed at most once for each pair.
pub fn first_side(pair: usize) -> usize {
    pair % 2
}

/// One turn of a cell.
pub fn turn<'p>(task: &TaskRef<'p>, board: BoardChoice, is_only_timed: bool) -> NewTask<'p> {
    NewTask {
        task: task.clone(),
        options: CellOptions { board, extent: Extent::Turn, is_only_timed, ..CellOptions::default() },
    }
}

/// The board of the turns so far, once there has been one.
pub fn same_board(board: Option<&String>) -> BoardChoice {
    board.cloned().map_or(BoardChoice::Any, BoardChoice::Only)
}
