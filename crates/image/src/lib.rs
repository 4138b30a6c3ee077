//! SD-card images: building them without root, reading and comparing them, and writing them to a card.
//!
//! ```text
//! recipe + inputs → a `Tree` in memory for each partition → the `Disk` → hashes, block map, compressed form
//! ```
//!
//! Nothing is mounted or staged in a folder, no other program runs, and neither the clock nor chance is consulted.

mod accounts;
mod archive;
mod assemble;
mod bmap;
mod built;
mod card;
mod compare;
mod content;
mod disk;
mod entries;
mod ext4;
mod fat;
mod finish;
mod first_boot;
pub mod flash;
mod inputs;
pub mod kernel;
mod manifest;
mod packages;
mod reader;
mod stream;
mod table;
mod tree;
mod volume;

pub use assemble::{Request, build};
pub use built::Built;
pub use compare::compare;
pub use manifest::{Identity, MANIFEST_PATH};
pub use reader::Reader;

/// Part of an image's cache key. Raise it whenever the same recipe and inputs give other bytes.
pub const FORMAT: u32 = 1;
