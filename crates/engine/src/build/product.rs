//! What a finished task hands to those that need it.

use crate::plan::TaskIndex;
use boardrig_core::{Digest, Error, Result};
use boardrig_exec::Executor;
use boardrig_lock::toolchain::Environment;
use boardrig_results::Flag;
use boardrig_store::{Action, Files};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

/// The files and facts of one finished task.
#[derive(Default)]
pub struct Product {
    pub files: Files,
    /// A toolchain's identity, or a build's key.
    pub key: Option<Digest>,
    pub executor: Option<Arc<dyn Executor>>,
    pub environment: Environment,
    /// A build's action, without what only the cache needs of it.
    pub action: Option<Action>,
    /// What results record of a source or a toolchain. For anything else they record the digest of its files.
    pub summary: Option<String>,
    /// The digests of the project's files that went in, by input.
    pub local_inputs: BTreeMap<String, Digest>,
    /// Its own, and those of everything upstream.
    pub flags: BTreeSet<Flag>,
}

/// One slot for each task of a plan.
pub struct Products(Vec<OnceLock<Product>>);

impl Products {
    /// Empty slots for so many tasks.
    pub fn new(tasks: usize) -> Self {
        Products(std::iter::repeat_with(OnceLock::new).take(tasks).collect())
    }

    /// Fills a task's slot. The first product stays.
    pub fn set(&self, task: TaskIndex, product: Product) {
        let _ = self.0[task].set(product);
    }

    /// The product of a task that has finished.
    pub fn get(&self, task: TaskIndex) -> Result<&Product> {
        self.0[task].get().ok_or_else(|| Error::failed("something that it needs has not been built"))
    }
}
