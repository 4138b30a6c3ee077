//! Reads a model's file once it exists, and gathers the weight files that it names.
//!
//! Both make the task's product, so whatever uses the model is rebuilt when only its weights change.

use super::{Product, Products, Workspace, gather};
use crate::plan::{Bindings, Describe, Input, Plan};
use boardrig_core::{Cancel, Error, Result};
use boardrig_model::{ModelFile, arrays};
use boardrig_store::{Entry, Files, Inputs, Item};
use std::path::{Path, PathBuf};

/// Fills in the product of a task that describes a model.
pub fn describe(
    work: &Describe,
    inputs: &Inputs,
    plan: &Plan,
    products: &Products,
    workspace: &Workspace,
    cancel: &Cancel,
    product: &mut Product,
) -> Result<()> {
    let Some(model) = inputs.get("model").and_then(only_file) else {
        let error = Error::failed(format!("the model's `{}` must be one file", work.format.name()));
        return Err(error.help("name the file itself, or that of a step or a source as `NAME:FILE`"));
    };
    let file = ModelFile::read(&model.from, work.format)?;
    product.files.0.insert(Describe::file_name(work.format), model.clone());
    for (name, size) in &file.weights {
        let bindings = Bindings::from_iter(beside(&work.inputs["model"], name).map(|input| (name.clone(), input)));
        let gathered = gather(&bindings, plan, products, workspace, cancel);
        cancel.check()?;
        let found = gathered.ok().and_then(|inputs| only_file(inputs.get(name)?).cloned());
        add_weights(&mut product.files, name, *size, found)?;
    }
    let format = work.format.name();
    product.model = Some(Box::new(match work.described_by {
        Some(task) => products.model(task)?.in_file(format, file),
        None => {
            let mut datasets = Vec::new();
            for name in &work.datasets {
                let samples = inputs.get(*name).and_then(only_file);
                datasets.push(samples.map(|item| arrays::read(&item.from)).unwrap_or_default());
            }
            work.stated.with_file(format, file, &datasets)?
        }
    }));
    Ok(())
}

fn only_file(files: &Files) -> Option<&Item> {
    files.0.values().next().filter(|item| files.0.len() == 1 && item.entry.sha256().is_some())
}

/// The file of this name in the folder of the model's file.
fn beside(model: &Input, name: &str) -> Option<Input> {
    match model {
        Input::Path { path, written, .. } => {
            Some(Input::Path { path: path.with_file_name(name), is_folder: false, written: written.clone() })
        }
        Input::Outputs { task, file: Some(file) } => {
            let file = Path::new(file).with_file_name(name).to_string_lossy().into_owned();
            Some(Input::Outputs { task: *task, file: Some(file) })
        }
        _ => None,
    }
}

fn add_weights(files: &mut Files, name: &str, size: u64, found: Option<Item>) -> Result<()> {
    let Some(item) = found else {
        let error = Error::failed(format!("the model keeps weights in `{name}`, which is not beside it"));
        return Err(error.help("put it there under that name; a step or a source has to give both files"));
    };
    if item.entry.size() < size {
        let message = format!("`{name}` has {} bytes, and the model's weights in it need {size}", item.entry.size());
        return Err(Error::failed(message).help("it is cut short, or belongs to another export"));
    }
    for (end, _) in name.match_indices('/') {
        files.0.insert(name[..end].to_owned(), Item { entry: Entry::Folder, from: PathBuf::new() });
    }
    match files.0.insert(name.to_owned(), item) {
        Some(_) => Err(Error::failed(format!("the model keeps weights in `{name}`, the name that it gets itself"))
            .help("save it again, with another name for that file")),
        None => Ok(()),
    }
}
