//! What a run leaves for the user: targets' outputs and provenance under `out/`, and logs.
//!
//! Outputs are copies, so nothing done to them can reach the store.

use super::{Mode, Output, Session};
use crate::base::{Cancel, Context, Result, fs};
use crate::build::{self, Builder, Built};
use crate::plan::{Task, Work};
use crate::recipe::{Kind, Project, cell_folder, file_name};
use crate::store::{self, Entry, Files, Item};
use std::path::{Path, PathBuf};

/// Folders of `out/` that belong to no recipe.
const RESERVED: [&str; 2] = ["reports", "provenance"];

/// A file about one task, such as `FOLDER/step/NAME[axis=value]SUFFIX`.
pub(super) fn task_path(folder: impl AsRef<Path>, id: &str, suffix: &str) -> PathBuf {
    let (kind, rest) = id.split_once('/').unwrap_or(("", id));
    folder.as_ref().join(kind).join(file_name(rest.replace('/', "%2F")) + suffix)
}

pub fn log_path(state_dir: &Path, id: &str) -> PathBuf {
    task_path(state_dir.join("logs"), id, ".log")
}

/// `out/NAME`, then a folder for the cell. Where that is taken, by boardrig or by another kind, it is `out/NAME@KIND`.
pub fn out_folder(project: &Project, task: &Task) -> PathBuf {
    const PRECEDENCE: [Kind; 6] =
        [Kind::Step, Kind::Image, Kind::KernelModule, Kind::Source, Kind::Dataset, Kind::Model];
    let (name, kind) = (task.recipe.name.as_str(), task.recipe.kind);
    let namesakes = PRECEDENCE.iter().filter_map(|kind| project.get(*kind, name));
    let owner = namesakes.min_by_key(|recipe| !recipe.is_own()).filter(|_| !RESERVED.contains(&name));
    let mut path = Path::new("out").join(if owner.is_some_and(|owner| owner.kind == kind) {
        name.to_owned()
    } else {
        format!("{name}@{}", kind.name())
    });
    path.extend((!task.axes.is_empty()).then(|| cell_folder(&task.axes)));
    path
}

/// Lists a task's outputs, having brought its folder up to date if it is a target.
pub(super) fn outputs(
    session: &Session,
    task: &Task,
    files: &Files,
    is_built: bool,
    cancel: &Cancel,
) -> Result<Vec<Output>> {
    let root = &session.project.root;
    let exported = task.is_target && session.options.mode != Mode::Lock && !matches!(task.work, Work::Toolchain(..));
    let folder = exported.then(|| out_folder(session.project, task));
    if let Some(folder) = &folder {
        // Hashing an image a second time would take as long as building it.
        let is_fresh = is_built && session.options.mode == Mode::Run && matches!(task.work, Work::Image(..));
        synchronise(session, &root.join(folder), files, if is_fresh { Item::duplicate } else { Item::create }, cancel)?;
    }
    let declared = if let Work::Build(build) = &task.work { &build.outputs[..] } else { &[] };
    let stored = |name: &str| Some(files.0.get(name)?.from.strip_prefix(root).ok()?.to_owned());
    let output = |(name, sha256): (String, _)| Output {
        path: folder.as_ref().map(|folder| folder.join(&name)).or_else(|| stored(&name)),
        name,
        sha256,
    };
    Ok(build::output_digests(files, declared).into_iter().map(output).collect())
}

/// Removes an older output of a target that has now failed, so that nobody ships it by mistake.
pub(super) fn withdraw(session: &Session, task: &Task) {
    if !task.is_cell() && !matches!(task.work, Work::Toolchain(..)) {
        let _ = fs::remove(&session.project.root.join(out_folder(session.project, task)));
        let _ = fs::remove(&session.project.root.join(provenance_path(&task.id)));
    }
}

fn synchronise(
    session: &Session,
    dir: &Path,
    files: &Files,
    copy: fn(&Item, &Path, &Cancel) -> Result<()>,
    cancel: &Cancel,
) -> Result<()> {
    let index = &session.workspace.store.index;
    let present = match dir.symlink_metadata() {
        Err(_) => Files::default(),
        Ok(found) => match store::scan(dir, Some(index), cancel).ok().filter(|_| found.is_dir()) {
            Some(present) => present,
            None => cancel
                .check()
                .and_then(|()| fs::remove(dir).context(|| format!("cannot replace {}", dir.display())))
                .map(|()| Files::default())?,
        },
    };
    let same_type = |a: &Entry, b: &Entry| std::mem::discriminant(a) == std::mem::discriminant(b);
    for (path, _) in
        present.0.iter().filter(|(path, old)| files.0.get(*path).is_none_or(|new| !same_type(&new.entry, &old.entry)))
    {
        fs::remove(&dir.join(path)).context(|| format!("cannot remove {}", dir.join(path).display()))?;
    }
    for (path, item) in
        files.0.iter().filter(|(path, new)| present.0.get(*path).is_none_or(|old| old.entry != new.entry))
    {
        let path = dir.join(path);
        if item.entry == Entry::Folder {
            fs::create_dir(&path)?;
            continue;
        }
        let mut staged = session.workspace.unused_path("export-");
        copy(item, &staged, cancel)?;
        let mut moved = fs::with_parents(&path, || std::fs::rename(&staged, &path));
        if moved.as_ref().is_err_and(|cause| cause.kind() == std::io::ErrorKind::CrossesDevices) {
            staged = path.with_file_name(format!(".boardrig-{}", fastrand::u64(..)));
            copy(item, &staged, cancel)?;
            moved = std::fs::rename(&staged, &path);
        }
        moved.context(|| format!("cannot write {}", path.display()))?;
        // Its time is fixed and long past, so any later write shows at once.
        if let (Entry::File { sha256, .. }, Ok(metadata)) = (&item.entry, path.metadata()) {
            index.remember_digest(&path, &metadata, *sha256);
        }
    }
    Ok(())
}

fn provenance_path(id: &str) -> PathBuf {
    task_path("out/provenance", id, ".intoto.json")
}

/// Writes the statement of a build that has outputs, unless it is there already.
pub(super) fn provenance(session: &Session, builder: &Builder, built: &Built) -> Result<Option<PathBuf>> {
    if built.files.0.is_empty() {
        return Ok(None);
    }
    let relative = provenance_path(&builder.task.id);
    let path = session.project.root.join(&relative);
    // A killed run may have left half a statement, or that of another build.
    let is_current = |text: String| text.ends_with("\n}\n") && text.contains(&builder.keyed.key.to_string());
    if built.reason.is_some() || !std::fs::read_to_string(&path).is_ok_and(is_current) {
        let statement = build::statement(builder, built, session.plan, &session.products);
        fs::with_parents(&path, || std::fs::write(&path, format!("{statement:#}\n")))
            .context(|| format!("cannot write {}", relative.display()))?;
    }
    Ok(Some(relative))
}
