//! What was measured: its shape, and its history in SQLite.

mod model;

pub use model::*;
