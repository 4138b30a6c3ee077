//! SD-card images: building them without root, reading and comparing them, and writing them to a card.
//!
//! ```text
//! recipe + inputs → a `Tree` in memory for each partition → the `Disk` → hashes, block map, compressed form
//! ```
//!
//! Nothing depends on the clock or on chance, so the same recipe and inputs give the same bytes on every machine. No
//! other program runs either, apart from the root filesystem's own, for the entries that ask for it.
//!
//! - `assemble` runs a build. `layout` places the partitions, from the recipe or from a base image.
//! - `populate` fills each partition's `tree`, whose files are only references (`content`) to the `inputs`. It does so
//!   through `entries`, `archive`, `accounts`, `dpkg`, and commands in a `chroot`.
//! - `roots` finds the root filesystem, `kernel` adds modules to it, and `identity` takes out keys and ids.
//! - `ext4` and `fat` write a tree to the `disk`, and `partition_table` writes the table. All three also read.
//! - `outputs` adds the `bmap`, the `manifest` and the compressed form.
//! - `reader`, `compare`, `built` and `flash` work on finished images.

mod accounts;
mod acl;
mod archive;
mod assemble;
mod bmap;
mod built;
pub mod chroot;
mod compare;
mod content;
mod disk;
mod dpkg;
mod entries;
mod erofs;
mod ext4;
mod fat;
mod field;
pub mod flash;
mod identity;
mod image_file;
mod in_place;
mod inputs;
mod inventory;
pub mod kernel;
mod layout;
mod manifest;
mod meta;
mod outputs;
mod owners;
mod partition_table;
mod populate;
mod read_only;
mod reader;
mod roots;
mod sbom;
mod secrets;
mod signature;
mod squashfs;
mod tree;
mod volume;

pub use assemble::{Request, build};
pub use built::Built;
pub use compare::compare;
pub use dpkg::Wanted;
pub use manifest::{Identity, MANIFEST_PATH};
pub use reader::Reader;

/// Part of an image's cache key. Raise it whenever the same recipe and inputs give other bytes.
pub const FORMAT: u32 = 3;
