//! From a planned script's images and modules to their built files.

use super::Session;
use crate::plan::Command;
use boardrig_board::measure::{MODULES_INPUT, Provisioning};
use boardrig_core::{Result, locked};
use boardrig_image::Built;
use boardrig_store::Inputs;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) fn resolve(session: &Session, command: &Command, inputs: &Inputs) -> Result<Provisioning> {
    // Many cells and boards share an image, and its manifest lists every file.
    let (mut known, mut images) = (locked(&session.images), BTreeMap::new());
    for (board, task) in &command.images {
        if !known.contains_key(task) {
            let files = &session.products.get(*task)?.files;
            let image = Built::find(&session.plan.tasks[*task].recipe.name, |output| files.0[output].from.clone())?;
            known.insert(*task, Arc::new(image));
        }
        images.insert(board.clone(), known[task].clone());
    }
    let modules = inputs.iter().filter(|(name, _)| name.starts_with(MODULES_INPUT)).map(|(_, files)| files.clone());
    Ok(Provisioning { images, modules: modules.collect() })
}
