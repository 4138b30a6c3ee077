//! Content-addressed files, and the index that remembers what each build produced.
//!
//! `scan` hashes what is on disk into `Files`, which is how tasks pass files to each other. `Blobs` keeps their bytes
//! by digest, and the `Index` maps a build's key to its `Action`. `shared` is the same cache on a server.

mod blobs;
mod exports;
mod files;
mod index;
mod items;
mod scan;
pub mod shared;
mod sparse;
mod stamp;
mod table;
mod walk;

pub use blobs::Blobs;
pub use files::{Entry, Files, Inputs, Item, Tree, are_nested, is_virtual};
pub use index::{Action, Index, Usage};
pub use scan::{scan, scan_input};
pub use sparse::data_ranges;
pub use stamp::{Stamps, had_settled, stamp};
pub use walk::{Links, walk_input};

use boardrig_core::Result;
use std::path::{Path, PathBuf};

/// The index's file in the store's folder.
pub const INDEX: &str = "index.db";

/// A project's store.
pub struct Store {
    pub blobs: Blobs,
    pub index: Index,
}

impl Store {
    /// The store's folder, below a project's `.boardrig`.
    pub fn dir(state_dir: &Path) -> PathBuf {
        state_dir.join("store")
    }

    /// Opens the store, and creates it if there is none.
    pub fn open(state_dir: &Path) -> Result<Store> {
        let dir = Store::dir(state_dir);
        Ok(Store { blobs: Blobs::at(&dir), index: Index::open(&dir.join(INDEX))? })
    }
}
