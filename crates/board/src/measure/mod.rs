//! The measuring protocol: what happens on a board between the scheduler's `Request` and its answer.
//!
//! Each board has a `board_worker`, which gets requests through its `board_slot` and holds the board as a
//! `leased_board`. `interleaving` lets the cells of a benchmark take turns there, each as a `cell_run`; a `step` runs
//! alone. Whatever the lab spoils goes back to the scheduler, and is never the work's failure.

mod board_slot;
mod board_worker;
mod cell_run;
mod cell_scripts;
pub mod check;
mod clock_limits;
mod contention;
mod discovery;
mod health_check;
mod interleaving;
mod journal;
mod leased_board;
mod load;
mod preflight;
mod provisioning;
mod remote_dir;
mod repeats;
mod request;
mod resumed;
mod samples;
mod sections;
mod sensors;
mod settings;
mod soak;
mod step;
mod stopping;
mod telemetry;
mod thermal;
mod validity;
mod work;

pub use board_slot::{BoardSlot, Next};
pub use board_worker::BoardWorker;
pub use journal::undo;
pub use preflight::{check_needs, check_platform, check_present, inspect, probe};
pub use provisioning::{MODULES_INPUT, Provisioning};
pub use request::{BoardClaim, Request};
pub use samples::added_metrics;
pub use settings::{Obstacles as SettingObstacles, obstacles as setting_obstacles};
pub use step::{Purpose, Step};
pub use work::{Cell, Command, Device, Extent, Inferred, IsSure, Need, Options};
