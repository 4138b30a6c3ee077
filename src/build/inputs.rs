//! A task's inputs as files: the user's own, hashed now, and the outputs of finished tasks.

use super::Products;
use crate::base::{Cancel, Error, Result, text};
use crate::plan::{Bindings, Input, Plan, TaskIndex};
use crate::store::{self, Files, Index, Inputs};

pub fn gather(bindings: &Bindings, plan: &Plan, products: &Products, index: &Index, cancel: &Cancel) -> Result<Inputs> {
    let outputs = |task: TaskIndex, file: &Option<String>| -> Result<Files> {
        let files = &products.get(task)?.files;
        let Some(file) = file else { return Ok(files.clone()) };
        files.select(file).ok_or_else(|| {
            Error::failed(format!("{} has no output `{file}`", plan.tasks[task].id))
                .help(text::suggest(file, files.0.keys()))
        })
    };
    let files = |input: &Input| match input {
        Input::Path { path, .. } => store::scan(path, Some(index), cancel),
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
