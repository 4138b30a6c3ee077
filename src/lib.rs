//! boardrig builds what an edge-AI board needs, measures it there, and says whether the number can be trusted.
//!
//! The commands, recipes and stored files are the interface; this library is not. `docs/architecture.md` has the map.

pub mod base;
pub mod board;
pub mod build;
pub mod cli;
pub mod exec;
pub mod image;
pub mod judge;
pub mod lock;
pub mod measure;
pub mod metrics;
pub mod plan;
pub mod recipe;
pub mod report;
pub mod results;
pub mod run;
pub mod store;
