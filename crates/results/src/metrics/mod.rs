//! Numbers from tools' output, and what can be said about them. Everything here is a pure function.

pub mod accuracy;
mod condition;
pub mod definitions;
pub mod detection;
mod masked;
mod number;
mod parse;
pub mod shape;
pub mod stats;
pub mod units;

pub use condition::Condition;
pub use masked::{failure_masked, parse_masked};
pub use parse::{Parsed, Reading, parse, read};
