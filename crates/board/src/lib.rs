//! Everything that touches a board: reaching it, leasing it, running commands on it, and measuring there.
//!
//! Start at [`Access`], which stands for one board's recipe. It has the board's `transport` (SSH, adb, local, QEMU or
//! labgrid) and the equipment around the board: `power`, `console` and `flashing`. Connecting gives a [`Session`], which runs
//! commands, holds the lease and moves files. A session is the same over every transport, and needs only POSIX sh and
//! BusyBox or toybox on the board. [`measure`] builds the farm and the measuring protocol on top of sessions.

mod access;
mod background;
mod console;
mod disabled;
mod flashing;
pub mod measure;
mod net;
mod power;
mod session;
mod terminal;
mod transport;

pub use access::Access;
pub use disabled::{Disabled, DisabledBoards};
pub use session::{Command, Kept, Output, REQUIRED_TOOLS, Sent, Session, Streams, describe};
pub use terminal::read_stdin;
