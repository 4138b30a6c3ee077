//! What no archive can hold.
//!
//! A need is something that the rebuilding machine can bring, such as a compiler or a secret. A gap is a step whose
//! outputs do not follow from its inputs, so that nothing can promise the same bytes.

use crate::plan::{Place, Plan, Work};
use crate::{LockedPlan, Workspace};
use boardrig_core::{Result, text};
use boardrig_recipe::{Node, Recipe, Secret};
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
    for (index, task) in locked.plan.tasks.iter().enumerate().filter(|(_, task)| task.is_build()) {
        let id = task.recipe.id();
        let secrets = match &task.work {
            Work::Build(build) => build.command.script.secrets.0.values().cloned().collect(),
            _ => task.recipe.secrets(),
        };
        for secret in secrets {
            needs.insert(match secret {
                Secret::Env(name) => format!("{id}: the secret in the variable {}", name.value),
                Secret::File(path) => {
                    format!("{id}: the secret in the file {}, from {}", path.value, path.span.file.name)
                }
            });
        }
        if matches!(task.work, Work::Image(..)) && runs_commands(task.recipe) {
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

/// Whether an image has an entry that runs programs of its root.
fn runs_commands(image: &Recipe) -> bool {
    let partitions = image.node.get("partitions").map_or(&[][..], Node::items);
    let lists = partitions.iter().chain([&image.node]).filter_map(|holder| holder.get("files"));
    lists.flat_map(Node::items).any(|entry| entry.get("run").is_some() || entry.get("packages").is_some())
}
