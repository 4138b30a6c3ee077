//! boardrig builds what an edge-AI board needs, measures it there, and says whether the number can be trusted.
//!
//! The commands, recipes and stored files are the interface; this library is not. `docs/architecture.md` has the map.

mod board;
mod build;
mod cli;
mod exec;
mod measure;
mod plan;
mod run;
mod store;

// These are open to the fuzz tests alone.
#[doc(hidden)]
pub mod base;
#[doc(hidden)]
pub mod image;
#[doc(hidden)]
pub mod judge;
#[doc(hidden)]
pub mod lock;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod recipe;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod results;

pub use cli::main;
