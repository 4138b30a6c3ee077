//! What a run leaves for the user: targets' outputs and provenance under `out/`, and logs.
//!
//! Outputs are copies, so nothing done to them can reach the store. `out/` holds those of each task's latest build if
//! that was accepted, and none of a task that no longer exists.

use super::out_folder::OutFolder;
use crate::build::{self, Builder, Built, Product, Statement};
use crate::plan::{Planner, Task, Work, recipe_folder};
use crate::{LockedPlan, Mode, Outcome, Output, Workspace};
use boardrig_core::{Context, Result, TaskContext, fs};
use boardrig_recipe::{Axes, Body, Kind, Project, Reference, cell_folder, file_name};
use boardrig_results::Status;
use boardrig_store::{Index, Item, Stamps};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

const PROVENANCE: &str = "out/provenance";
const SUFFIX: &str = ".intoto.json";

/// A file about one task, such as `FOLDER/step/NAME[axis=value]SUFFIX`.
pub fn task_path(folder: impl AsRef<Path>, id: &str, suffix: &str) -> PathBuf {
    let (kind, rest) = id.split_once('/').unwrap_or(("", id));
    folder.as_ref().join(kind).join(file_name(rest.replace('/', "%2F")) + suffix)
}

/// The log of the task's last execution.
pub fn log_path(state_dir: &Path, id: &str) -> PathBuf {
    task_path(state_dir.join("logs"), id, ".log")
}

/// The recipe's folder, and then one for the cell.
pub fn out_folder(project: &Project, task: &Task) -> PathBuf {
    with_cell(recipe_folder(project, task.recipe.kind, &task.recipe.name), &task.axes)
}

fn with_cell(folder: PathBuf, axes: &Axes) -> PathBuf {
    if axes.is_empty() { folder } else { folder.join(cell_folder(axes)) }
}

/// The task's statement, relative to the project.
pub(super) fn provenance_path(id: &str) -> PathBuf {
    task_path(PROVENANCE, id, SUFFIX)
}

/// Keeps `out/` up to date with the tasks of one locked plan.
pub struct Exporter<'a> {
    pub locked: &'a LockedPlan<'a>,
    pub workspace: &'a Workspace,
    pub mode: Mode,
    pub ctx: &'a TaskContext,
}

impl<'a> Exporter<'a> {
    fn open(&self, folder: PathBuf, task: &'a str) -> OutFolder<'a> {
        OutFolder { root: &self.locked.project.root, folder, task, workspace: self.workspace, ctx: self.ctx }
    }

    /// The task's folder if this run keeps it up to date: a target's, and one that an earlier run has filled.
    fn kept_folder(&self, task: &'a Task) -> Option<OutFolder<'a>> {
        if self.locked.label.is_some() || task.is_cell() || matches!(task.work, Work::Toolchain(..)) {
            return None;
        }
        let folder = self.open(out_folder(self.locked.project, task), &task.id);
        let is_asked_for = task.is_target && self.mode != Mode::Lock;
        if is_asked_for || folder.is_exported() { Some(folder) } else { None }
    }

    /// Lists a task's outputs, having brought its folder up to date. Outputs that miss their `require` stay in the store.
    pub fn outputs(&self, task: &Task, product: &Product, outcome: &Outcome) -> Result<Vec<Output>> {
        let files = &product.files;
        let mut folder = None;
        if outcome.class.is_some() {
            self.withdraw(task);
        } else if let Some(kept) = self.kept_folder(task) {
            // Hashing an image a second time would take as long as building it.
            let is_fresh = outcome.status == Status::Built && matches!(task.work, Work::Image(..));
            let private = product.action.as_ref().map(|action| &action.private);
            let copy = if is_fresh { Item::duplicate } else { Item::create };
            kept.fill(files, private.unwrap_or(&BTreeSet::new()), copy)?;
            folder = Some(kept.folder);
        }
        let declared = if let Work::Build(build) = &task.work { &build.outputs[..] } else { &[] };
        let mut outputs = Vec::new();
        for (name, sha256) in build::output_digests(files, declared) {
            let path = match &folder {
                Some(folder) => Some(folder.join(&name)),
                None => files
                    .0
                    .get(&name)
                    .and_then(|item| Some(item.from.strip_prefix(&self.locked.project.root).ok()?.into())),
            };
            outputs.push(Output { path, name, sha256 });
        }
        Ok(outputs)
    }

    /// Removes the older outputs of a task that has now failed, so that nobody ships them by mistake.
    pub fn withdraw(&self, task: &Task) {
        match self.kept_folder(task) {
            Some(folder) => folder.withdraw().unwrap_or_else(|error| self.ctx.warn(error.message)),
            None if self.locked.label.is_some() => {}
            None => _ = fs::remove(&self.locked.project.root.join(provenance_path(&task.id))),
        }
    }

    /// Removes the outputs and provenance of tasks that the recipes no longer have, and outputs whose folder has moved.
    pub fn sweep(&self) {
        if self.mode == Mode::Lock {
            return;
        }
        let project = self.locked.project;
        let planned = self.locked.plan.tasks.iter().map(|task| (task.id.as_str(), task)).collect();
        let mut tasks = Tasks { project, planned, cells: HashMap::new() };
        for (folder, id) in self.workspace.store.index.exports.all() {
            if tasks.folder(&id).is_none_or(|current| current.as_os_str() != folder.as_str()) {
                self.open(folder.into(), &id).abandon();
            }
        }
        for (kind, kind_folder) in entries(&project.root.join(PROVENANCE)) {
            if !kind_folder.file_type().is_ok_and(|found| found.is_dir()) {
                continue;
            }
            for (name, file) in entries(&kind_folder.path()) {
                let Some(spelt) = name.strip_suffix(SUFFIX).map(|name| [&kind, "/", name].concat()) else { continue };
                if tasks.planned.contains_key(spelt.as_str()) || tasks.folder(&spelt).is_some() {
                    continue;
                }
                // A long id is cut short in a file's name, and the file may be the user's.
                let path = file.path();
                if let Some(id) = Statement::read(&path).task()
                    && project.root.join(provenance_path(id)) == path
                    && tasks.folder(id).is_none()
                {
                    self.remove_stale(id, &path);
                }
            }
        }
    }

    /// Removes the statement of a task that no longer exists, and those of its outputs that the index has forgotten.
    fn remove_stale(&self, id: &str, statement: &Path) {
        let Ok(Reference { kind: Some(kind), name, axes, .. }) = Reference::parse(id) else { return };
        for folder in [name.clone(), format!("{name}@{}", kind.name())] {
            let folder = with_cell(Path::new("out").join(folder), &axes);
            if self.workspace.store.index.exports.tree(&folder.to_string_lossy()).is_none() {
                self.open(folder, id).abandon();
            }
        }
        let _ = std::fs::remove_file(statement);
    }

    /// Writes the statement of a build that has outputs, unless it is there already.
    pub fn provenance(&self, builder: &Builder, built: &Built, is_new: bool) -> Result<Option<PathBuf>> {
        if built.files.0.is_empty() || self.locked.label.is_some() {
            return Ok(None);
        }
        let relative = provenance_path(&builder.task.id);
        let path = self.locked.project.root.join(&relative);
        if is_new || !is_current(&path, builder.keyed.key.to_string(), &self.workspace.store.index) {
            let statement = build::statement(builder, built, &self.locked.plan, &self.locked.products);
            fs::with_parents(&path, || std::fs::write(&path, &statement))
                .context(|| format!("cannot write {}", relative.display()))?;
        }
        Ok(Some(relative))
    }
}

/// The entries of a folder with their names.
fn entries(folder: &Path) -> impl Iterator<Item = (String, std::fs::DirEntry)> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}

/// All tasks of a project, whether or not this run has planned them.
struct Tasks<'a> {
    project: &'a Project,
    planned: HashMap<&'a str, &'a Task<'a>>,
    /// Of each step or image that has been asked about, by its id.
    cells: HashMap<String, Option<HashSet<Axes>>>,
}

impl Tasks<'_> {
    /// The task's folder, if there is such a task.
    fn folder(&mut self, id: &str) -> Option<PathBuf> {
        if let Some(task) = self.planned.get(id) {
            return Some(out_folder(self.project, task));
        }
        let Reference { kind, name, axes, .. } = Reference::parse(id).ok()?;
        let recipe = self.project.get(kind?, &name)?;
        let folder = with_cell(recipe_folder(self.project, recipe.kind, &name), &axes);
        let cells = self.cells.entry(recipe.id()).or_insert_with(|| {
            let cells = match &recipe.body {
                Some(Body::Step(step)) => step.matrix.cells(),
                Some(Body::Image(image)) => image.matrix.image_cells(),
                _ => return None,
            };
            Some(cells.ok()?.iter().map(|cell| cell.axes()).collect())
        });
        if cells.as_ref().is_some_and(|cells| !cells.contains(&axes)) {
            return None;
        }
        if recipe.kind == Kind::Model {
            // Its cells follow from its backends, which only the planner works out.
            let mut planner = Planner::new(self.project, &[]);
            planner.targets(&[id.to_owned()]);
            if !planner.finish(&mut Vec::new()).tasks.iter().any(|task| task.id == id) {
                return None;
            }
        }
        Some(folder)
    }
}

/// Whether the statement is that of this key. A killed run may have left half of one, or that of another build.
fn is_current(statement: &Path, key: String, index: &Index) -> bool {
    let stamps = Stamps::take([statement]);
    if stamps.as_ref().is_some_and(|stamps| index.is_checked(statement, stamps, &key)) {
        return true;
    }
    let is_current = Statement::read(statement).describes(&key);
    if is_current && let Some(stamps) = stamps {
        index.remember_check(statement, stamps, key);
    }
    is_current
}
