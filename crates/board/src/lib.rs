//! Reaches a board: its shell, its lease, its power and its console.
//!
//! A driver implements one small trait. Everything above `Shell` is the same for every board, and needs only POSIX sh
//! and BusyBox there: `worker` frames commands, `lease` keeps others out, and `transfer` moves files.

mod access;
mod card;
mod console;
mod emulator;
mod labgrid;
mod lease;
mod local;
pub mod measure;
mod power;
mod qemu;
mod session;
mod shell;
mod ssh;
mod terminal;
mod transfer;
mod worker;

pub use access::Access;
pub use console::Recording;
pub use lease::Waiter;
pub use power::Power;
pub use session::{Command, Kept, Output, Session, Streams, describe};
pub use shell::{Channel, Shell, Window};
pub use terminal::read_stdin;
pub use transfer::Sent;
