//! What a run leaves for the user: targets' outputs and provenance under `out/`, and logs.
//!
//! Outputs are copies, so nothing done to them can reach the store. `out/` holds those of each task's latest build if
//! that was accepted, and none of a task that no longer exists.

use super::out_folder::OutFolder;
use super::{Mode, Outcome, Output, Session};
use crate::build::{self, Builder, Built, Product};
use crate::plan::{Planner, Task, Work, recipe_folder};
use boardrig_core::{Context, Result, TaskContext, fs};
use boardrig_recipe::{Axes, Body, Kind, Project, Reference, cell_folder, file_name};
use boardrig_results::Status;
use boardrig_store::Item;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

const PROVENANCE: &str = "out/provenance";
const STATEMENT: &str = ".intoto.json";

/// A file about one task, such as `FOLDER/step/NAME[axis=value]SUFFIX`.
pub(super) fn task_path(folder: impl AsRef<Path>, id: &str, suffix: &str) -> PathBuf {
    let (kind, rest) = id.split_once('/').unwrap_or(("", id));
    folder.as_ref().join(kind).join(file_name(rest.replace('/', "%2F")) + suffix)
}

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

fn provenance_path(id: &str) -> PathBuf {
    task_path(PROVENANCE, id, STATEMENT)
}

fn open<'a>(session: &'a Session, folder: PathBuf, id: &str, ctx: &'a TaskContext) -> OutFolder<'a> {
    let root = &session.project.root;
    OutFolder { root, folder, statement: provenance_path(id), workspace: &session.workspace, ctx }
}

/// The task's folder if this run keeps it up to date: a target's, and one that an earlier run has filled.
fn kept_folder<'a>(session: &'a Session, task: &Task, ctx: &'a TaskContext) -> Option<OutFolder<'a>> {
    if task.is_cell() || matches!(task.work, Work::Toolchain(..)) {
        return None;
    }
    let folder = open(session, out_folder(session.project, task), &task.id, ctx);
    let is_asked_for = task.is_target && session.options.mode != Mode::Lock;
    (is_asked_for || folder.is_exported()).then_some(folder)
}

/// Lists a task's outputs, having brought its folder up to date. Outputs that miss their `require` stay in the store.
pub(super) fn outputs(
    session: &Session,
    task: &Task,
    product: &Product,
    outcome: &Outcome,
    ctx: &TaskContext,
) -> Result<Vec<Output>> {
    let files = &product.files;
    let mut folder = None;
    if outcome.class.is_some() {
        withdraw(session, task, ctx);
    } else if let Some(kept) = kept_folder(session, task, ctx) {
        // Hashing an image a second time would take as long as building it.
        let is_fresh = outcome.status == Status::Built && matches!(task.work, Work::Image(..));
        let private = product.action.as_ref().map(|action| &action.private);
        let copy = if is_fresh { Item::duplicate } else { Item::create };
        kept.fill(&task.id, files, private.unwrap_or(&BTreeSet::new()), copy)?;
        folder = Some(kept.folder);
    }
    let declared = if let Work::Build(build) = &task.work { &build.outputs[..] } else { &[] };
    let stored = |name: &str| Some(files.0.get(name)?.from.strip_prefix(&session.project.root).ok()?.to_owned());
    let output = |(name, sha256): (String, _)| Output {
        path: folder.as_ref().map(|folder| folder.join(&name)).or_else(|| stored(&name)),
        name,
        sha256,
    };
    Ok(build::output_digests(files, declared).into_iter().map(output).collect())
}

/// Removes the older outputs of a task that has now failed, so that nobody ships them by mistake.
pub(super) fn withdraw(session: &Session, task: &Task, ctx: &TaskContext) {
    match kept_folder(session, task, ctx) {
        Some(folder) => folder.withdraw().unwrap_or_else(|error| ctx.warn(error.message)),
        None => _ = fs::remove(&session.project.root.join(provenance_path(&task.id))),
    }
}

/// Removes the outputs and provenance of tasks that the recipes no longer have, and outputs whose folder has moved.
pub(super) fn sweep(session: &Session, ctx: &TaskContext) {
    if session.options.mode == Mode::Lock {
        return;
    }
    let project = session.project;
    let planned = session.plan.tasks.iter().map(|task| task.id.as_str()).collect();
    let mut tasks = Tasks { project, planned, cells: HashMap::new() };
    for (folder, id) in session.workspace.store.index.exports.all() {
        if tasks.folder(&id).is_none_or(|current| current != Path::new(&folder)) {
            open(session, folder.into(), &id, ctx).abandon();
        }
    }
    for file in walkdir::WalkDir::new(project.root.join(PROVENANCE)).min_depth(2).max_depth(2).into_iter().flatten() {
        let Ok(path) = file.path().strip_prefix(&project.root) else { continue };
        let spelt = path.strip_prefix(PROVENANCE).ok().and_then(|id| id.to_str()?.strip_suffix(STATEMENT));
        if spelt.is_none_or(|id| tasks.planned.contains(id) || tasks.folder(id).is_some()) {
            continue;
        }
        // A long id is cut short in a file's name, and the file may be the user's.
        let Some(id) = stated_task(file.path()).filter(|id| provenance_path(id) == path) else { continue };
        if let (None, Ok(Reference { kind: Some(kind), name, axes, .. })) = (tasks.folder(&id), Reference::parse(&id)) {
            for folder in [name.clone(), format!("{name}@{}", kind.name())] {
                let folder = with_cell(Path::new("out").join(folder), &axes);
                if session.workspace.store.index.exports.tree(&folder.to_string_lossy()).is_none() {
                    open(session, folder, &id, ctx).abandon();
                }
            }
            let _ = std::fs::remove_file(file.path());
        }
    }
}

fn stated_task(statement: &Path) -> Option<String> {
    let statement: serde_json::Value = serde_json::from_slice(&std::fs::read(statement).ok()?).ok()?;
    Some(statement["predicate"]["buildDefinition"]["externalParameters"]["task"].as_str()?.to_owned())
}

/// All tasks of a project, whether or not this run has planned them.
struct Tasks<'a> {
    project: &'a Project,
    planned: HashSet<&'a str>,
    /// Of each step that has been asked about, by its name.
    cells: HashMap<String, Option<HashSet<Axes>>>,
}

impl Tasks<'_> {
    /// The task's folder, if there is such a task.
    fn folder(&mut self, id: &str) -> Option<PathBuf> {
        let Reference { kind, name, axes, .. } = Reference::parse(id).ok()?;
        let recipe = self.project.get(kind?, &name)?;
        let folder = with_cell(recipe_folder(self.project, recipe.kind, &name), &axes);
        if let Some(Body::Step(step)) = &recipe.body {
            let all = || Some(step.matrix.cells().ok()?.iter().map(|cell| cell.axes()).collect());
            if self.cells.entry(name).or_insert_with(all).as_ref().is_some_and(|cells| !cells.contains(&axes)) {
                return None;
            }
        }
        if recipe.kind == Kind::Model && !self.planned.contains(id) {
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

/// Writes the statement of a build that has outputs, unless it is there already.
pub(super) fn provenance(session: &Session, builder: &Builder, built: &Built, is_new: bool) -> Result<Option<PathBuf>> {
    if built.files.0.is_empty() {
        return Ok(None);
    }
    let relative = provenance_path(&builder.task.id);
    let path = session.project.root.join(&relative);
    // A killed run may have left half a statement, or that of another build.
    let key = builder.keyed.key.to_string();
    let is_current = |text: String| text.ends_with("\n}\n") && text.contains(&key) && text.contains(build::BUILD_TYPE);
    if is_new || !std::fs::read_to_string(&path).is_ok_and(is_current) {
        let statement = build::statement(builder, built, session.plan, &session.products);
        fs::with_parents(&path, || std::fs::write(&path, format!("{statement:#}\n")))
            .context(|| format!("cannot write {}", relative.display()))?;
    }
    Ok(Some(relative))
}
