//! Verdicts, their causes, and change points. `docs/baselines.md` gives the method and its error rates.
//!
//! `gates` applies a pipeline's gates to a cell, `ruling` and `hidden` decide each figure, and `noise` and `drift` say what chance
//! can explain. Apart from reading and writing the baseline, everything here is a pure function of results.

mod accept;
pub mod causes;
pub mod change_points;
pub mod compare;
mod drift;
mod gates;
mod hidden;
mod noise;
pub mod paired;
mod renewal;
mod ruling;
#[cfg(test)]
mod simulation;
pub mod tails;

pub use accept::{Candidate, accept};
pub use gates::{Judge, MAX_ATTEMPTS, Next};
