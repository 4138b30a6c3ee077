//! boardrig builds what an edge-AI board needs, measures it there, and says whether the number can be trusted.
//!
//! The commands, recipes and stored files are the interface; this library is not. `docs/architecture.md` has the map.

mod base;
mod board;
mod build;
mod cli;
mod exec;
mod image;
mod judge;
mod lock;
mod measure;
mod metrics;
mod plan;
mod recipe;
mod report;
mod results;
mod run;
mod store;

pub use cli::main;
