//! SD-card images: building them without root, reading and comparing them, and writing them to a card.
//!
//! ```text
//! recipe + inputs → a `Tree` in memory for each partition → the `Disk` → hashes, block map, compressed form
//! ```
//!
//! Nothing is mounted or staged in a folder, no other program runs, and nothing depends on the clock or on chance, so
//! the same recipe and inputs give the same bytes on every machine.
//!
//! - `assemble` runs a build. `layout` places the partitions, from the recipe or from a base image.
//! - `entries`, `archive`, `packages`, `accounts`, `first_boot` and `kernel` fill each partition's `tree`, whose files
//!   are only references (`content`) to the `inputs`.
//! - `ext4` and `fat` write a tree to the `disk`, and `partition_table` writes the table. All three also read.
//! - `outputs` adds the `bmap`, the `manifest` and the compressed form.
//! - `reader`, `compare`, `built` and `flash` work on finished images.

mod accounts;
mod acl;
mod archive;
mod assemble;
mod bmap;
mod built;
mod compare;
mod content;
mod disk;
mod entries;
mod erofs;
mod ext4;
mod fat;
mod field;
mod first_boot;
pub mod flash;
mod image_file;
mod in_place;
mod inputs;
mod inventory;
pub mod kernel;
mod layout;
mod manifest;
mod meta;
mod outputs;
mod packages;
mod partition_table;
mod read_only;
mod reader;
mod roots;
mod sbom;
mod signature;
mod squashfs;
mod tree;
mod volume;

pub use assemble::{Request, build};
pub use built::Built;
pub use compare::compare;
pub use manifest::{Identity, MANIFEST_PATH};
pub use reader::Reader;

/// Part of an image's cache key. Raise it whenever the same recipe and inputs give other bytes.
pub const FORMAT: u32 = 3;
