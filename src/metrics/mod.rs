//! Numbers from tools' output, and what can be said about them. Everything here is a pure function.

mod parse;
pub mod stats;
pub mod units;

pub use parse::{Parsed, Reading, parse, read};
