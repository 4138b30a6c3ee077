//! Turns recipes into a graph of tasks, and runs it.

mod build;
pub mod plan;
pub mod run;
