//! What a result was made from, in the parts that can be put back one at a time.
//!
//! An ingredient is a recipe together with its pin, named by its id, or one of the project's files or folders, named by
//! its path. A git source's commit is recorded apart from its recipe, so that other commits can be tried with it.

use super::kept::Kept;
use crate::LockedPlan;
use crate::build::{self, Workspace};
use crate::plan::{Bindings, Inference, Input, Measure, Task};
use boardrig_core::{Cancel, Digest, Result, TaskContext, fs, locked};
use boardrig_lock::{Lockfile, Pinned};
use boardrig_model::{Format, ModelFile};
use boardrig_recipe::{Kind, Recipe, Source, Text, Typed};
use boardrig_store::{Entry, Files, Index, Inputs, Item, scan};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Whether an ingredient's name is a path, and not a recipe's id.
pub fn is_path(name: &str) -> bool {
    name.starts_with(['.', '/'])
}

/// Such as `./files/model.onnx` or `../app`. One that is written from the top or from home stays absolute.
fn path_name(root: &Path, written: &Text) -> Result<String> {
    let path = fs::without_dots(&written.written_path()?);
    if !written.starts_with('.') {
        return Ok(path.to_string_lossy().into_owned());
    }
    let (steps_up, shared) =
        root.ancestors().enumerate().find(|(_, above)| path.starts_with(above)).unwrap_or((0, root));
    let start = if steps_up == 0 { "./".to_owned() } else { "../".repeat(steps_up) };
    Ok(format!("{start}{}", path.strip_prefix(shared).unwrap_or(&path).display()))
}

/// The path that such a name stands for.
pub fn path_of(root: &Path, name: &str) -> PathBuf {
    fs::without_dots(&root.join(name))
}

/// A recipe's digest as an ingredient, and the pin that is part of it. The catalog's text comes with boardrig.
pub fn of_recipe(recipe: &Recipe, lockfile: &Lockfile) -> (String, Option<Pinned>) {
    let mut content = if recipe.is_own() { Some(recipe.content()) } else { None };
    let mut pin = lockfile.entry(&recipe.id());
    if Source::of(recipe).is_some_and(|source| !source.git.is_empty()) {
        content.iter_mut().for_each(|content| content.retain(|key, _| !matches!(*key, "revision" | "follow")));
        pin = None;
    }
    // Its paths start from its folder.
    let folder = content.as_ref().and_then(|_| Path::new(&recipe.name.span.file.name).parent());
    (Digest::of_json(&(content, folder, &pin)).short(), pin)
}

/// The files of a path, and if it is a model, those beside it that hold its weights.
pub fn with_weights(mut files: Files, path: &Path, index: &Index, cancel: &Cancel) -> Result<Files> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(Format::Onnx.name())) {
        return Ok(files);
    }
    for name in ModelFile::read(path, Format::Onnx).map(|model| model.weights).unwrap_or_default().into_keys() {
        // Whether a missing one matters is for the task that reads the model to say.
        let weights = scan(&path.with_file_name(&name), Some(index), cancel).unwrap_or_default();
        cancel.check()?;
        let Some(item) = weights.0.into_values().next() else { continue };
        for (end, _) in name.match_indices('/') {
            files.0.insert(name[..end].to_owned(), Item { entry: Entry::Folder, from: PathBuf::new() });
        }
        files.0.insert(name, item);
    }
    Ok(files)
}

/// Works out the ingredients of one cell, and has each version kept.
pub struct Recorder<'a, 'p> {
    pub locked: &'a LockedPlan<'p>,
    pub workspace: &'a Workspace,
    pub ctx: &'a TaskContext,
}

impl Recorder<'_, '_> {
    /// By name. All that the cell needs must have been built.
    pub fn record(&self, cell: &Task, measure: &Measure) -> Result<BTreeMap<String, String>> {
        let LockedPlan { project, plan, .. } = self.locked;
        let upstream = Vec::from_iter(plan.upstream(cell.needs.iter().copied()));
        let mut recipes = Vec::from_iter(upstream.iter().map(|task| plan.tasks[*task].recipe).chain([cell.recipe]));
        for kind in [Kind::Model, Kind::Backend] {
            recipes.extend(cell.axes.get(kind.name()).and_then(|name| project.get(kind, name)));
        }
        // A plan does not say which of its tasks read a parser or a template. One too many only costs a few pairs.
        recipes.extend(plan.recipes.iter().filter(|recipe| recipe.kind == Kind::Parser && recipe.is_own()));

        let mut found = BTreeMap::new();
        for recipe in recipes.into_iter().filter(|recipe| recipe.kind != Kind::Board) {
            found.insert(recipe.id(), self.once(&recipe.id(), |kept| self.recipe(recipe, kept))?);
        }
        for written in plan.templates.iter().filter(|written| !written.span.file.catalog) {
            let name = path_name(&project.root, written)?;
            let path = written.path()?;
            let digest =
                self.once(&name, |kept| self.files(&name, &scan(&path, None, &self.ctx.cancel)?, &path, kept))?;
            found.insert(name, digest);
        }
        for index in upstream {
            let task = &plan.tasks[index];
            let gather = || build::gather_for(task, plan, &self.locked.products, self.workspace, &self.ctx.cancel);
            self.add_paths(task.work.bindings(), gather, &mut found)?;
        }
        let infer = match measure.scored().map(|scored| &scored.outputs) {
            Some(Inference::OnBoard(command)) => Some(&**command),
            _ => None,
        };
        for command in [Some(&measure.time), infer, measure.own_score().map(|step| &step.command)].into_iter().flatten()
        {
            let gather =
                || build::gather(&command.inputs, plan, &self.locked.products, self.workspace, &self.ctx.cancel);
            self.add_paths(Some(&command.inputs), gather, &mut found)?;
        }
        Ok(found)
    }

    fn add_paths(
        &self,
        bindings: Option<&Bindings>,
        gather: impl Fn() -> Result<Inputs>,
        found: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        for (input_name, input) in bindings.into_iter().flatten() {
            let Input::Path { path, written, .. } = input else { continue };
            if written.span.file.catalog {
                continue;
            }
            let name = path_name(&self.locked.project.root, written)?;
            let digest = self.once(&name, |kept| {
                let files = gather()?.remove(input_name).unwrap_or_default();
                self.files(
                    &name,
                    &with_weights(files, path, &self.workspace.store.index, &self.ctx.cancel)?,
                    path,
                    kept,
                )
            })?;
            found.insert(name, digest);
        }
        Ok(())
    }

    /// An ingredient's digest, which is worked out for the first cell that has it.
    fn once(&self, name: &str, keep: impl FnOnce(&Kept) -> Result<String>) -> Result<String> {
        let mut known = locked(&self.locked.ingredients);
        if let Some(digest) = known.get(name) {
            return Ok(digest.clone());
        }
        let digest = keep(&Kept::of(&self.workspace.state_dir))?;
        known.insert(name.to_owned(), digest.clone());
        Ok(digest)
    }

    fn recipe(&self, recipe: &Recipe, kept: &Kept) -> Result<String> {
        let (digest, pin) = of_recipe(recipe, &self.locked.lockfile);
        if !kept.renew(&recipe.id(), &digest) {
            let files = if recipe.is_own() { Some(self.locked.project.recipe_files()) } else { None };
            self.go_on_without(&recipe.id(), kept.keep_recipe(&recipe.id(), &digest, files, pin, &self.ctx.cancel))?;
        }
        Ok(digest)
    }

    fn files(&self, name: &str, files: &Files, path: &Path, kept: &Kept) -> Result<String> {
        let digest = files.digest().short();
        if !kept.renew(name, &digest) {
            self.go_on_without(name, kept.keep_files(name, &digest, files, path, &self.ctx.cancel))?;
        }
        Ok(digest)
    }

    /// A full disk must not cost the night its results.
    fn go_on_without(&self, name: &str, kept: Result<()>) -> Result<()> {
        self.ctx.cancel.check()?;
        if let Err(error) = kept {
            self.ctx.warn(format!("`bisect` will not have this version of {name}: {error}"));
        }
        Ok(())
    }
}
