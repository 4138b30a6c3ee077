//! A task's inputs as files: the user's own, hashed once in a run, and the outputs of finished tasks.

use super::{Products, Workspace};
use crate::plan::{Bindings, Input, Plan, Task, TaskIndex, Work, real_path};
use boardrig_core::{Cancel, Error, Result, locked, text};
use boardrig_store::{Files, Inputs, Links, scan_input};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

/// The user's files that this run has looked over, by their path and whether their links were kept.
#[derive(Default)]
pub(super) struct Scans(Mutex<HashMap<(PathBuf, bool), Arc<Scan>>>);

type Scan = OnceLock<Result<Files>>;

/// Whether all links in a task's input folders stay links. In an image they are about the board, not this machine.
fn keeps_links(task: &Task) -> bool {
    matches!(task.work, Work::Image(..))
}

/// The inputs of a task.
pub fn gather_for(
    task: &Task,
    plan: &Plan,
    products: &Products,
    workspace: &Workspace,
    cancel: &Cancel,
) -> Result<Inputs> {
    let Some(bindings) = task.work.bindings() else { return Ok(Inputs::new()) };
    Gatherer { keeps_links: keeps_links(task), plan, products, workspace, cancel }.all(bindings)
}

/// The inputs of a script.
pub fn gather(
    bindings: &Bindings,
    plan: &Plan,
    products: &Products,
    workspace: &Workspace,
    cancel: &Cancel,
) -> Result<Inputs> {
    Gatherer { keeps_links: false, plan, products, workspace, cancel }.all(bindings)
}

struct Gatherer<'a> {
    keeps_links: bool,
    plan: &'a Plan<'a>,
    products: &'a Products,
    workspace: &'a Workspace,
    cancel: &'a Cancel,
}

impl Gatherer<'_> {
    fn all(&self, bindings: &Bindings) -> Result<Inputs> {
        let mut inputs = Inputs::new();
        for (name, input) in bindings {
            inputs.insert(name.clone(), self.one(input).map_err(|error| error.during(format!("input {name}")))?);
        }
        Ok(inputs)
    }

    fn one(&self, input: &Input) -> Result<Files> {
        match input {
            Input::Path { path, .. } => self.scan(path),
            Input::Inferred => Ok(Files::default()),
            Input::Outputs { task, file } => self.outputs(*task, file.as_deref()),
            Input::Among { task, .. } => self.outputs(*task, None),
            Input::Gathered { cells, file } => {
                let mut all = Files::default();
                for (folder, task) in cells {
                    all.add_folder(folder, self.outputs(*task, file.as_deref())?);
                }
                Ok(all)
            }
        }
    }

    fn scan(&self, path: &Path) -> Result<Files> {
        let Workspace { scans, state_dir, store, .. } = self.workspace;
        let slot = locked(&scans.0).entry((path.to_owned(), self.keeps_links)).or_default().clone();
        let scanned = slot.get_or_init(|| {
            // Only a folder has links to decide on.
            if self.keeps_links || !path.is_dir() {
                return scan_input(path, Links::Keep, &store.index, self.cancel);
            }
            let out = real_path(&state_dir.with_file_name("out"));
            scan_input(path, Links::Follow { out: &out }, &store.index, self.cancel)
        });
        scanned.clone()
    }

    fn outputs(&self, task: TaskIndex, file: Option<&str>) -> Result<Files> {
        let files = &self.products.get(task)?.files;
        let Some(file) = file else { return Ok(files.clone()) };
        files.select(file).ok_or_else(|| {
            Error::failed(format!("{} has no output `{file}`", self.plan.tasks[task].id))
                .help(text::suggest(file, files.0.keys()))
        })
    }
}

/// Each input in a folder of its name. A folder gives its content, whether a path or `STEP:FOLDER` names it.
pub fn collect(bindings: &Bindings, inputs: Inputs) -> Files {
    let mut all = Files::default();
    for (name, mut files) in inputs {
        if matches!(bindings.get(&name), Some(Input::Outputs { file: Some(_), .. })) {
            let inside = files.0.iter().filter_map(|(path, item)| Some((path.split_once('/')?.1.into(), item.clone())));
            files = Some(Files(inside.collect())).filter(|content| !content.0.is_empty()).unwrap_or(files);
        }
        all.add_folder(&name, files);
    }
    all
}
