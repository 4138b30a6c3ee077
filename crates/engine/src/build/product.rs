//! What a finished task hands to those that need it.

use crate::plan::{Command, TaskIndex};
use crate::{Outcome, TaskRef};
use boardrig_core::{Digest, Error, Result, locked};
use boardrig_exec::Executor;
use boardrig_lock::toolchain::Environment;
use boardrig_model::Description;
use boardrig_recipe::Script;
use boardrig_results::Flag;
use boardrig_store::{Action, Files};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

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
    /// Of the task that reads a model's file.
    pub model: Option<Box<Description>>,
    /// What results record of a source or a toolchain. For anything else they record the digest of its files.
    pub summary: Option<String>,
    /// That of a git source.
    pub commit: Option<String>,
    /// The digests of the project's files that went in, by input.
    pub local_inputs: BTreeMap<String, Digest>,
    /// Its own, and those of everything upstream.
    pub flags: BTreeSet<Flag>,
}

/// One slot for each task of a plan.
pub struct Products(Vec<OnceLock<Arc<Product>>>);

/// The products that several plans have made, by their tasks' ids. Whoever makes one holds its lock meanwhile.
#[derive(Default)]
pub struct CommonProducts(Mutex<HashMap<String, Arc<CommonProduct>>>);

type CommonProduct = Mutex<Option<Arc<Product>>>;

impl CommonProducts {
    /// Gives a plan's task the product that is there already, or else has `make` fill its slot.
    pub fn find_or_make(&self, task: &TaskRef, make: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
        let common = locked(&self.0).entry(task.id.clone()).or_default().clone();
        let mut common = locked(&common);
        let slot = &task.locked.products.0[task.index];
        if let Some(product) = &*common {
            let _ = slot.set(product.clone());
            return Ok(Outcome::done(None));
        }
        let outcome = make()?;
        if outcome.is_good() {
            *common = slot.get().cloned();
        }
        Ok(outcome)
    }
}

impl Products {
    /// Empty slots for so many tasks.
    pub fn new(tasks: usize) -> Self {
        Products(std::iter::repeat_with(OnceLock::new).take(tasks).collect())
    }

    /// Fills a task's slot. The first product stays.
    pub fn set(&self, task: TaskIndex, product: Product) {
        let _ = self.0[task].set(Arc::new(product));
    }

    /// The product of a task that has finished.
    pub fn get(&self, task: TaskIndex) -> Result<&Product> {
        self.0[task].get().map(Arc::as_ref).ok_or_else(|| Error::failed("something that it needs has not been built"))
    }

    /// What the task that reads a model's file has found.
    pub fn model(&self, task: TaskIndex) -> Result<&Description> {
        self.get(task)?.model.as_deref().ok_or_else(|| Error::failed("its model has not been read"))
    }

    /// A command's script as it runs: with the model that its file describes, if it is about one.
    pub fn script<'c>(&self, command: &'c Command) -> Result<Cow<'c, Script>> {
        let Some(model) = &command.model else { return Ok(Cow::Borrowed(&command.script)) };
        let description = self.model(model.task)?;
        let mut scope = command.script.scope.clone().with("model", description);
        if let Some(nodes) = &model.nodes {
            scope = scope.with("network", nodes.network(description));
        }
        let mut params = BTreeMap::new();
        for (name, value) in &model.params {
            params.insert(name, scope.tree(value)?);
        }
        Ok(Cow::Owned(Script { scope: scope.with("params", params), ..command.script.clone() }))
    }
}
