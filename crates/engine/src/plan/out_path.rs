//! Paths that lead into `out/`.
//!
//! What lies there changes during a run, so a path to it says nothing of the order of tasks. One that names a
//! recipe's outputs is taken for the reference that it stands for.

use super::input::WITH_OUTPUTS;
use super::planner::{Planned, Planner};
use boardrig_recipe::{Body, Kind, Project, Recipe, Text};
use std::path::{Component, Path, PathBuf};

/// Folders of `out/` that belong to no recipe.
const RESERVED: [&str; 2] = ["reports", "provenance"];

/// `out/NAME`. Where that is taken, by boardrig or by another kind, it is `out/NAME@KIND`.
pub fn recipe_folder(project: &Project, kind: Kind, name: &str) -> PathBuf {
    let is_owner = owner(project, name).is_some_and(|owner| owner.kind == kind);
    Path::new("out").join(if is_owner { name.to_owned() } else { format!("{name}@{}", kind.name()) })
}

/// The recipe whose folder is `out/NAME`.
fn owner<'p>(project: &'p Project, name: &str) -> Option<&'p Recipe> {
    const PRECEDENCE: [Kind; 6] =
        [Kind::Step, Kind::Image, Kind::KernelModule, Kind::Source, Kind::Dataset, Kind::Model];
    if RESERVED.contains(&name) {
        return None;
    }
    project.named(name, &PRECEDENCE).min_by_key(|recipe| !recipe.is_own())
}

/// The path with its links and `..` resolved, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}

impl<'p> Planner<'p> {
    /// The reference that a path into `out/` stands for. `None` for any other path, and for the user's own files there.
    pub(super) fn reference_for(&mut self, written: &Text) -> Planned<Option<Text>> {
        let path = self.note(written.path())?;
        let Some(inside) = self.inside_out(&path) else { return Ok(None) };
        let mut parts = inside.iter().map(|part| part.to_string_lossy());
        let Some(folder) = parts.next() else {
            let error = written.error(format!("{} is out/, which changes during a run", written.value));
            return Err(self.report(error.help("name each output by a reference, such as `STEP` or `STEP:FILE`")));
        };
        let Some(recipe) = self.recipe_in(&folder) else { return Ok(None) };
        let mut reference = recipe.id();
        let has_cells = match &recipe.body {
            Some(Body::Step(step)) => {
                step.matrix.cells().is_ok_and(|cells| cells.iter().any(|cell| !cell.0.is_empty()))
            }
            Some(Body::Image(image)) => image.matrix.image_cells().is_ok_and(|cells| !cells[0].0.is_empty()),
            _ => recipe.kind == Kind::Model,
        };
        if has_cells {
            let Some(cell) = parts.next() else {
                let error = written.error(format!("{} holds the cells of {reference}", written.value));
                return Err(self.report(error.help(format!("name them by a reference: `{}`", recipe.name.value))));
            };
            reference += &format!("[{cell}]");
        }
        let file = parts.collect::<Vec<_>>().join("/");
        if !file.is_empty() {
            reference += &format!(":{file}");
        }
        Ok(Some(Text { value: reference, span: written.span.clone() }))
    }

    /// Refuses a file that is read while planning, if a task writes it.
    pub(super) fn check_not_built(&mut self, written: &Text) -> Planned<()> {
        match self.reference_for(written)? {
            Some(reference) => {
                let error =
                    written.error(format!("{} is an output, and is not built yet when it is read", written.value));
                Err(self.report(error.help(format!("make it an input instead: `{}`", reference.value))))
            }
            None => Ok(()),
        }
    }

    fn inside_out(&self, path: &Path) -> Option<PathBuf> {
        let mut real = real_path(path);
        // A link to an output that has not been built yet.
        if let Ok(target) = real.read_link() {
            real = real_path(&real.with_file_name(target));
        }
        let out = self.real_out.get_or_init(|| real_path(&self.project.root.join("out")));
        real.strip_prefix(out).ok().map(Path::to_owned)
    }

    fn recipe_in(&self, folder: &str) -> Option<&'p Recipe> {
        match folder.split_once('@') {
            Some((name, kind)) => self.project.get(Kind::named(kind).filter(|kind| WITH_OUTPUTS.contains(kind))?, name),
            None => owner(self.project, folder),
        }
    }
}
