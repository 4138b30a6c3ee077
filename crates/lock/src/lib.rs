//! Resolves sources and toolchains to pins, keeps them in `boardrig.lock`, and fetches what they name.

mod file;
pub mod source;
pub mod toolchain;

pub use file::{FILE, Lockfile, Policy, Update};
