//! Verdicts, their causes, and change points. `docs/baselines.md` gives the method and its error rates.
//!
//! `gates` applies a pipeline's gates to a cell, `ruling` and `hidden` decide each figure, and `noise` and `drift` say what chance
//! can explain. `pairs` decides in place of `ruling` where two sides took turns, and `sure` says when measuring may stop.
//! Apart from reading and writing the baseline, everything here is a pure function of results.

mod accept;
pub mod causes;
pub mod change_points;
pub mod compare;
mod decisions;
mod drift;
mod gates;
mod hidden;
mod limits;
mod noise;
pub mod paired;
mod pairs;
mod renewal;
mod ruling;
pub mod sequential;
#[cfg(test)]
mod simulation;
mod sure;
pub mod tails;

pub use accept::{Candidate, accept};
pub use decisions::{accept_cells, drop_cells};
pub use drift::is_exact;
pub use gates::{Circumstances, Judge, MAX_ATTEMPTS, Next};
pub use hidden::TAIL_GATE;
pub use limits::gate_of;
pub use pairs::Pairs;
