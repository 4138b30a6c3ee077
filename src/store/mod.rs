//! Content-addressed files, and the index that remembers what each build produced.

mod blobs;
mod files;
mod index;
mod scan;
pub mod shared;

pub use blobs::Blobs;
pub use files::{Entry, Files, Inputs, Item, Tree};
pub use index::{Action, Index};
pub use scan::scan;

use crate::base::Result;
use std::path::Path;

/// A project's store.
pub struct Store {
    pub blobs: Blobs,
    pub index: Index,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Store> {
        let dir = state_dir.join("store");
        Ok(Store { blobs: Blobs::at(&dir), index: Index::open(&dir.join("index.db"))? })
    }
}
