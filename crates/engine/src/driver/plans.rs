//! The many plans of one `profile` or `tune`, which have one lock and make each product once.
//!
//! Otherwise every trial would ask a git source's remote again, and get its own export from a step that is not cached.

use crate::build::CommonProducts;
use crate::graph::LockedPlan;
use crate::plan::Plan;
use boardrig_core::Result;
use boardrig_lock::{Lockfile, Policy};
use boardrig_recipe::Project;
use std::sync::Arc;

/// The state under which they run, so that they leave `out/` alone.
pub const STUDY_STATE: &str = "study";

pub struct Plans<'p> {
    project: &'p Project,
    lockfile: Arc<Lockfile>,
    products: Arc<CommonProducts>,
}

impl<'p> Plans<'p> {
    pub fn new(project: &'p Project, policy: Policy) -> Result<Plans<'p>> {
        Ok(Plans { project, lockfile: Arc::new(Lockfile::open(&project.root, policy)?), products: Arc::default() })
    }

    /// The plan, ready to run.
    pub(super) fn add(&self, plan: Plan<'p>) -> Arc<LockedPlan<'p>> {
        let mut locked =
            LockedPlan::alone(self.project, Arc::new(plan), self.lockfile.clone(), Some(STUDY_STATE.to_owned()));
        locked.common = Some(self.products.clone());
        Arc::new(locked)
    }
}
