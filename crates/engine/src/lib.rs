//! Turns recipes into tasks, and runs them.
//!
//! ```text
//! recipes ─ plan ─▶ graph ◀─ adds tasks ─ driver
//!                     │                     ▲
//!                 scheduler ─▶ workers ─▶ outcomes ─▶ observer
//! ```
//!
//! `plan` lowers recipes to tasks, and `graph` holds those that a run has asked for. The `scheduler` grants each task
//! its resources. A `worker` then carries it out, with `build` for keys and the cache, and `farm` for boards. `engine`
//! ties these together in one loop, in which a `driver` sees each outcome and may add tasks.
//!
//! Around that loop, `export` keeps `out/` up to date, `sharing` is the project's side of the shared cache, `preview` says
//! what a run would do, `release` archives what it needs, `states` brings back earlier versions of the project, and `gc`
//! frees space.

mod build;
pub mod driver;
mod durations;
mod engine;
mod estimates;
mod export;
mod farm;
pub mod gc;
mod graph;
pub mod machine;
mod out_folder;
mod outcome;
pub mod plan;
pub mod preview;
pub mod release;
mod scheduler;
pub mod sharing;
pub mod states;
#[cfg(test)]
mod testing;
mod worker;

pub use boardrig_board::measure::Extent;
pub use build::{ReadAhead, Workspace};
pub use engine::{Backends, Engine, Mode, Settings, new_run_id};
pub use export::{Exporter, log_path, out_folder};
pub use graph::{BoardChoice, CellOptions, LockedPlan, NewTask, TaskRef};
pub use outcome::{Event, Outcome, Output};
