//! The measurement protocol on a leased board.

mod work;

pub use work::{Cell, Command, Device, Need};
