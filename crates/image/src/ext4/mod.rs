//! ext4, written by `mkext4`, whose version is pinned because it decides the bytes.

mod read;
mod small;
mod write;

pub use read::{read, recognises};
pub use write::write;
