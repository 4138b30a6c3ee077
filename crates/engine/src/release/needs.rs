//! What no archive can hold.
//!
//! A need is something that the rebuilding machine can bring, such as a compiler or a secret. A gap is a step whose
//! outputs do not follow from its inputs, so that nothing can promise the same bytes.

use crate::plan::{Place, Plan, Work};
use crate::{LockedPlan, Workspace};
use boardrig_core::{Result, text};
use boardrig_recipe::{At, ImageEntry, Secret};
use std::collections::BTreeSet;

/// A sentence for each step that keeps these tasks from being rebuilt offline to the same bytes.
pub fn gaps(plan: &Plan) -> BTreeSet<String> {
    let mut gaps = BTreeSet::new();
    for task in &plan.tasks {
        let Work::Build(build) = &task.work else { continue };
        let id = task.recipe.id();
        if build.network {
            gaps.insert(format!("{id} has `network: true`, and what it downloads is not pinned"));
        }
        if !build.reproducible {
            gaps.insert(format!("{id} has `reproducible: false`"));
        }
        if let Place::Board(board, _) = &build.place {
            gaps.insert(format!("{id} runs on the board {board}"));
        }
    }
    gaps
}

/// What the builds take from the machine and its user, a sentence each. Toolchains add their own.
pub(super) fn of(locked: &LockedPlan, workspace: &Workspace) -> Result<BTreeSet<String>> {
    let mut needs = BTreeSet::new();
    for (index, task) in locked.plan.tasks.iter().enumerate() {
        let id = task.recipe.id();
        let secrets = match &task.work {
            Work::Build(build) => &build.command.script.secrets,
            Work::Image(image, _) => &image.secrets,
            _ => continue,
        };
        for secret in secrets.0.values() {
            needs.insert(match secret {
                Secret::Env(name) => format!("{id}: the secret in the variable {}", name.value),
                Secret::File(path) => {
                    format!("{id}: the secret in the file {}, from {}", path.value, path.span.file.name)
                }
            });
        }
        if matches!(&task.work, Work::Image(image, _) if image.entries().any(runs_commands)) {
            needs.insert(format!("{id}: user namespaces, and qemu-user if its root is of another architecture"));
        }
        let Some(key) = locked.products.get(index)?.key else { continue };
        let implicit = workspace.store.index.stored_action(&key)?.map(|action| action.implicit).unwrap_or_default();
        let programs = Vec::from_iter(implicit.keys().filter_map(|name| name.strip_prefix("program ")));
        if !programs.is_empty() {
            needs.insert(format!(
                "{id}: the machine's own {}, in versions that give the same bytes",
                programs.join(", ")
            ));
        }
        let linked = Vec::from_iter(implicit.keys().filter_map(|name| name.strip_prefix("file behind ")));
        if !linked.is_empty() {
            needs.insert(format!("{id}: the machine's files behind the links {}", text::list(linked)));
        }
    }
    Ok(needs)
}

/// Whether an entry runs programs of the image's root.
fn runs_commands(entry: &At<ImageEntry>) -> bool {
    entry.run.is_some() || entry.packages.is_some() && !entry.unpack
}
