//! The measurement protocol on a leased board.

mod farm;
mod work;

pub use farm::{Done, Farm, Options};
pub use work::{Cell, Command, Device, Need};
