//! From a planned script's images and modules to their built files, which a board is provisioned with.

use crate::build::gather;
use crate::plan::{Command, Work};
use crate::{LockedPlan, TaskRef, Workspace};
use boardrig_board::measure::{MODULES_INPUT, Provisioning};
use boardrig_core::{Cancel, Result, locked as lock_mutex};
use boardrig_image::Built;
use boardrig_store::Inputs;
use std::collections::BTreeMap;
use std::sync::Arc;

impl TaskRef<'_> {
    /// What a step on a board needs that board to run, once all that the step needs has been built.
    pub fn provisioning(&self, workspace: &Workspace, cancel: &Cancel) -> Result<Provisioning> {
        let Work::Build(build) = &self.work else { return Ok(Provisioning::default()) };
        let locked = &self.locked;
        let inputs = gather(&build.command.inputs, &locked.plan, &locked.products, workspace, cancel)?;
        resolve(locked, &build.command, &inputs)
    }
}

pub fn resolve(locked: &LockedPlan, command: &Command, inputs: &Inputs) -> Result<Provisioning> {
    let mut known = lock_mutex(&locked.images);
    let mut images = BTreeMap::new();
    for (board, task) in &command.images {
        if !known.contains_key(task) {
            let files = &locked.products.get(*task)?.files;
            let image = Built::find(&locked.plan.tasks[*task].recipe.name, |output| files.0[output].from.clone())?;
            known.insert(*task, Arc::new(image));
        }
        images.insert(board.clone(), known[task].clone());
    }
    let modules = inputs.iter().filter(|(name, _)| name.starts_with(MODULES_INPUT)).map(|(_, files)| files.clone());
    Ok(Provisioning { images, modules: modules.collect() })
}
