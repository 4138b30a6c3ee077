//! `--save`: writes the recipes into the user's project, or starts one with them. No file is ever overwritten.

use super::recipes::Recipes;
use super::workspace::{self, EMPTY_SETTINGS, LOCK, SETTINGS, Workspace};
use crate::Context;
use boardrig_core::{Context as _, Result, fs};
use boardrig_engine::plan::Plan;
use boardrig_lock::{Lockfile, Policy};
use std::io::Write;
use std::path::Path;

/// Returns the files that it wrote, from the project's folder, the recipes first.
pub fn save(recipes: &Recipes, plan: &Plan, workspace: &Workspace, context: &Context) -> Result<Vec<String>> {
    let root = match &workspace.home {
        Some(home) => home.clone(),
        None => context.dir.canonicalize().context(|| format!("cannot open {}", context.dir.display()))?,
    };
    let yaml = recipes.yaml(Some(&root))?;
    let mut file = format!("recipes/{}.yaml", recipes.name);
    let mut number = 1;
    while !create(&root.join(&file), &yaml)? {
        number += 1;
        file = format!("recipes/{}-{number}.yaml", recipes.name);
    }
    let mut written = vec![file];
    if workspace.home.is_some() {
        return Ok(written);
    }
    for (name, content) in [(SETTINGS, EMPTY_SETTINGS), (LOCK, &used_pins(plan, workspace, context)?)] {
        if create(&root.join(name), content)? {
            written.push(name.to_owned());
        }
    }
    // The new project trusts the keys that these hosts had, and not whichever they show next.
    for board in &recipes.boards {
        let [from, to] = [&workspace.root, &root].map(|project| workspace::host_keys(project).join(&board.name));
        if from.is_dir() && !to.exists() {
            workspace::copy_folder(&from, &to).context(|| format!("cannot write {}", to.display()))?;
        }
    }
    Ok(written)
}

/// Writes a new file. `false` if there is one of that name.
fn create(path: &Path, content: &str) -> Result<bool> {
    match fs::with_parents(path, || std::fs::File::create_new(path)) {
        Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
        file => {
            let written = file.and_then(|mut file| file.write_all(content.as_bytes()));
            written.map(|()| true).context(|| format!("cannot write {}", path.display()))
        }
    }
}

/// The workspace's lock, without what other commands have pinned there.
fn used_pins(plan: &Plan, workspace: &Workspace, context: &Context) -> Result<String> {
    let folder = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
    let copy = folder.path().join(LOCK);
    std::fs::copy(workspace.root.join(LOCK), &copy).context(|| format!("cannot copy {LOCK}"))?;
    let mut used: Vec<String> = plan.recipes.iter().map(|recipe| recipe.id()).collect();
    used.extend(plan.recipes.iter().flat_map(|recipe| recipe.catalog_digests()).map(|(id, _)| id));
    let lockfile = Lockfile::open(folder.path(), Policy::default())?;
    lockfile.prune(|id| used.iter().any(|used| used == id), &context.ctx())?;
    std::fs::read_to_string(&copy).context(|| format!("cannot read {LOCK}"))
}
