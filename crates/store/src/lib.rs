//! Content-addressed files, and the index that remembers what each build produced.

mod blobs;
mod exports;
mod files;
mod index;
mod items;
mod scan;
pub mod shared;
mod walk;

pub use blobs::Blobs;
pub use files::{Entry, Files, Inputs, Item, Tree};
pub use index::{Action, Index, RENEW_AFTER, Usage, had_settled, stamp};
pub use scan::{scan, scan_input};
pub use walk::{Links, walk_input};

use boardrig_core::Result;
use std::path::{Path, PathBuf};

pub const INDEX: &str = "index.db";

/// A project's store.
pub struct Store {
    pub blobs: Blobs,
    pub index: Index,
}

impl Store {
    pub fn dir(state_dir: &Path) -> PathBuf {
        state_dir.join("store")
    }

    pub fn open(state_dir: &Path) -> Result<Store> {
        let dir = Store::dir(state_dir);
        Ok(Store { blobs: Blobs::at(&dir), index: Index::open(&dir.join(INDEX))? })
    }
}
