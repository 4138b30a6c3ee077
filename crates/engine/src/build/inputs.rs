//! A task's inputs as files: the user's own, hashed once in a run, and the outputs of finished tasks.

use super::{Products, Workspace};
use crate::plan::{Bindings, Input, Plan, Task, TaskIndex, Work, real_path};
use boardrig_core::{Cancel, Error, Result, locked, text};
use boardrig_store::{self as store, Files, Inputs, Links};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

/// The user's files that this run has looked over, by their path and whether their links were kept.
#[derive(Default)]
pub(super) struct Scans(Mutex<HashMap<(PathBuf, bool), Arc<Scan>>>);

type Scan = OnceLock<Result<Files>>;

/// Whether all links in a task's input folders stay links. In an image they are about the board, not this machine.
pub fn keeps_links(task: &Task) -> bool {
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
    gather_with(bindings, plan, products, |path| scan(path, keeps_links(task), workspace, cancel))
}

/// The inputs of a script.
pub fn gather(
    bindings: &Bindings,
    plan: &Plan,
    products: &Products,
    workspace: &Workspace,
    cancel: &Cancel,
) -> Result<Inputs> {
    gather_with(bindings, plan, products, |path| scan(path, false, workspace, cancel))
}

fn scan(path: &Path, keeps_links: bool, workspace: &Workspace, cancel: &Cancel) -> Result<Files> {
    let slot = locked(&workspace.scans.0).entry((path.to_owned(), keeps_links)).or_default().clone();
    let scanned = slot.get_or_init(|| {
        let out = real_path(&workspace.state_dir.with_file_name("out"));
        let links = if keeps_links { Links::Keep } else { Links::Follow { out: &out } };
        store::scan_input(path, links, &workspace.store.index, cancel)
    });
    scanned.clone()
}

fn gather_with(
    bindings: &Bindings,
    plan: &Plan,
    products: &Products,
    scan: impl Fn(&Path) -> Result<Files>,
) -> Result<Inputs> {
    let outputs = |task: TaskIndex, file: &Option<String>| -> Result<Files> {
        let files = &products.get(task)?.files;
        let Some(file) = file else { return Ok(files.clone()) };
        files.select(file).ok_or_else(|| {
            Error::failed(format!("{} has no output `{file}`", plan.tasks[task].id))
                .help(text::suggest(file, files.0.keys()))
        })
    };
    let files = |input: &Input| match input {
        Input::Path { path, .. } => scan(path),
        Input::Outputs { task, file } => outputs(*task, file),
        Input::Gathered { cells, file } => cells.iter().try_fold(Files::default(), |mut all, (folder, task)| {
            all.add_folder(folder, outputs(*task, file)?);
            Ok(all)
        }),
    };
    let named = |(name, input): (&String, &Input)| {
        Ok((name.clone(), files(input).map_err(|error| error.during(format!("input {name}")))?))
    };
    bindings.iter().map(named).collect()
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
