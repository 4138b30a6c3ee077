//! The user's own files in an archive.
//!
//! What a path stands for is archived as the build saw it. It keeps its place if it lies plainly inside the project.
//! Anything else, such as a file in the home folder or behind a link, goes to `files/N`, and into the table of moved paths.

use super::{BINARY, Contents, README, folder};
use crate::build::gather_for;
use crate::plan::{Input, Work};
use crate::{LockedPlan, Workspace};
use boardrig_core::{MovedPath, Result, TaskContext};
use boardrig_lock::toolchain::{self, BuildFiles};
use boardrig_recipe::{ARCHIVE_DIR, MovedPaths, Text, Toolchain, is_searched_for_recipes};
use boardrig_store::{self as store, Entry, Files, Links};
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// A path of a recipe, with the files that are read through it.
pub struct Local {
    pub written: Text,
    /// Where it leads.
    path: PathBuf,
    /// What the names of `files` start from: the path itself, or the folder that holds it.
    folder: PathBuf,
    pub files: Files,
}

/// By the recipe file's name, and the path as it is written there.
pub type Locals = BTreeMap<(String, String), Local>;

/// Every local file that the plan's tasks read, apart from secrets. The catalog's are part of boardrig.
pub fn find(locked: &LockedPlan, workspace: &Workspace, ctx: &TaskContext) -> Result<Locals> {
    let LockedPlan { plan, products, lockfile, .. } = locked;
    let index = &workspace.store.index;
    let mut found = Locals::new();
    for (number, task) in plan.tasks.iter().enumerate() {
        let inputs = &gather_for(task, plan, products, workspace, &ctx.cancel)?;
        for (name, input) in task.work.bindings().into_iter().flatten() {
            let Input::Path { path, written, .. } = input else { continue };
            let mut files = inputs[name].clone();
            if matches!(task.work, Work::Describe(_)) && name == "model" {
                add_weights(&mut files, path, &products.get(number)?.files);
            }
            add(&mut found, written, folder_of(path), files)?;
        }
        let Work::Toolchain(recipe, _) = &task.work else { continue };
        let request = toolchain::Request { id: &task.id, recipe, inputs, index, lockfile };
        for BuildFiles { written, folder, files } in toolchain::build_files(&request, ctx)? {
            add(&mut found, &written, folder, files)?;
        }
        for written in own_programs(recipe) {
            let path = written.path()?;
            let out = locked.project.root.join("out");
            let files = store::scan_input(&path, Links::Follow { out: &out }, index, &ctx.cancel)?;
            add(&mut found, written, folder_of(&path), files)?;
        }
    }
    for written in &plan.templates {
        let path = written.path()?;
        add(&mut found, written, folder_of(&path), store::scan(&path, Some(index), &ctx.cancel)?)?;
    }
    Ok(found)
}

/// The programs and folders of programs that a host toolchain names by a relative path. Others are the machine's.
fn own_programs(recipe: &Toolchain) -> impl Iterator<Item = &Text> {
    let named = recipe.host.iter().flat_map(|host| &host.tools).chain(&recipe.path);
    named.filter(|written| recipe.container.is_none() && written.starts_with('.') && written.existing_path().is_ok())
}

fn folder_of(path: &Path) -> PathBuf {
    if path.is_dir() { path.to_owned() } else { path.with_file_name("") }
}

/// Adds the files of weights that lie beside a model.
fn add_weights(files: &mut Files, model: &Path, described: &Files) {
    for (name, item) in described.0.iter().filter(|(name, item)| item.from == model.with_file_name(name)) {
        files.0.insert(name.clone(), item.clone());
    }
}

fn add(found: &mut Locals, written: &Text, folder: PathBuf, files: Files) -> Result<()> {
    if written.span.file.catalog {
        return Ok(());
    }
    let key = (written.span.file.name.clone(), written.value.clone());
    let Some(known) = found.get_mut(&key) else {
        found.insert(key, Local { written: written.clone(), path: written.path()?, folder, files });
        return Ok(());
    };
    if known.files.digest() == files.digest() {
        return Ok(());
    }
    for (name, item) in files.0 {
        if known.files.0.entry(name.clone()).or_insert(item.clone()).entry != item.entry {
            let error =
                written.error(format!("an image keeps the link `{name}` in {}, and a step follows it", written.value));
            return Err(error.help("an archive needs a copy for each: put the two recipes in separate files"));
        }
    }
    Ok(())
}

/// A table that leaves every path where it is now.
pub fn in_place(locals: &Locals) -> MovedPaths {
    let mut table = MovedPaths::new();
    for ((file, written), local) in locals {
        let moved = MovedPath { path: local.path.clone(), link: None };
        table.entry(file.clone()).or_default().insert(written.clone(), moved);
    }
    table
}

/// Adds the files to an archive that has its recipes already, and returns the table of those that had to move.
pub fn place(locals: &Locals, root: &Path, contents: &mut Contents) -> Result<MovedPaths> {
    let mut table = MovedPaths::new();
    let mut count = 0;
    for ((file, written), local) in locals {
        let place = match local.own_place(root, contents) {
            Some(place) => place,
            None => {
                count += 1;
                let place = Path::new(ARCHIVE_DIR).join(format!("files/{count}"));
                let path = match local.path.file_name() {
                    Some(name) if !local.path.is_dir() => place.join(name),
                    _ => place.clone(),
                };
                let moved = MovedPath { path, link: local.written.link_target() };
                table.entry(file.clone()).or_default().insert(written.clone(), moved);
                place
            }
        };
        if !place.as_os_str().is_empty() {
            contents.add(&place.to_string_lossy(), folder());
        }
        for (name, item) in &local.files.0 {
            contents.add(&place.join(name).to_string_lossy(), item.clone());
        }
    }
    Ok(table)
}

impl Local {
    /// The folder's place in the project, if the written path leads there in the archive too, and to the same files.
    fn own_place(&self, root: &Path, contents: &Contents) -> Option<PathBuf> {
        let spelt = spelt_path(&self.written)?;
        let is_folder = self.path.is_dir();
        let place = if is_folder { &spelt } else { spelt.parent()? };
        // The archive has files of its own at the top, and a folder of data must not be taken for one of recipes.
        let is_whole_folder = is_folder || self.files.0.len() > 1;
        let is_reserved = [ARCHIVE_DIR, BINARY, README, "out", ".boardrig"].iter().any(|ours| spelt.starts_with(ours));
        if is_reserved || is_whole_folder && (place.as_os_str().is_empty() || is_searched_for_recipes(place)) {
            return None;
        }
        if self.folder.canonicalize().ok()? != root.join(place) || self.path.canonicalize().ok()? != root.join(&spelt) {
            return None;
        }
        for (name, item) in &self.files.0 {
            let path = place.join(name);
            let link = root.join(&path).read_link().ok();
            let is_as_on_disk = match &item.entry {
                Entry::Link { target } => link.is_some_and(|link| link.as_os_str() == target.as_str()),
                _ => link.is_none(),
            };
            let taken = contents.files.0.get(path.to_str()?);
            if !is_as_on_disk || taken.is_some_and(|other| other.entry != item.entry) {
                return None;
            }
        }
        Some(place.to_owned())
    }
}

/// A relative path from the project's top, by its spelling alone. None if it leaves the project, or goes through a folder
/// only to leave it again.
fn spelt_path(written: &Text) -> Option<PathBuf> {
    if !written.starts_with('.') {
        return None;
    }
    let mut path = Path::new(&written.span.file.name).parent()?.to_owned();
    let mut has_descended = false;
    for part in Path::new(written.as_str()).components() {
        match part {
            Component::ParentDir if has_descended || !path.pop() => return None,
            Component::Normal(name) => {
                path.push(name);
                has_descended = true;
            }
            _ => {}
        }
    }
    Some(path)
}
