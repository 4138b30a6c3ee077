//! The farm, and the measurement protocol on a leased board.
//!
//! The `roster` decides who takes what. Each board's `keeper` leases it as a `station` and works in `shift`s, in which
//! each cell's `trial` takes turns. Whatever the lab spoils goes back to the roster, and is never the work's failure.

mod board_worker;
mod cell_run;
mod contention;
mod cooling;
mod discovery;
mod durations;
mod farm;
mod health_check;
mod interleaving;
mod journal;
mod leased_board;
mod limits;
mod load;
mod preflight;
mod provisioning;
mod remote_dir;
mod request;
mod resumed;
mod roster;
mod samples;
mod sections;
mod sensors;
mod settings;
mod soak;
mod step;
mod stopping;
mod telemetry;
mod validity;
mod work;

pub use farm::{Done, Farm, Options};
pub use journal::undo;
pub use preflight::{check_platform, check_present, inspect, probe};
pub use provisioning::{MODULES_INPUT, Provisioning};
pub use samples::added_metrics;
pub use work::{Cell, Command, Device, Need};
