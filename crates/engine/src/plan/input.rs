//! Binds an input as it is written to what it stands for: a path of the project, or the outputs of other tasks.

use super::TaskIndex;
use super::planner::{Planned, Planner, all};
use boardrig_core::{Error, Result};
use boardrig_recipe::{Cell, Kind, Recipe, Reference, Text, Words, cell_folder};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The kinds whose tasks give files.
pub(super) const WITH_OUTPUTS: [Kind; 6] =
    [Kind::Source, Kind::Step, Kind::KernelModule, Kind::Image, Kind::Dataset, Kind::Model];

/// A task's inputs, by name.
pub type Bindings = BTreeMap<String, Input>;

/// Where an input's files come from.
#[derive(Clone)]
pub enum Input {
    Path {
        path: PathBuf,
        is_folder: bool,
        written: Text,
    },
    /// All of a task's outputs, or one.
    Outputs {
        task: TaskIndex,
        file: Option<String>,
    },
    /// All of a task's outputs, of which templates name one.
    Among {
        task: TaskIndex,
        file: String,
    },
    /// The same of several cells, each in a folder of its own.
    Gathered {
        cells: Vec<(String, TaskIndex)>,
        file: Option<String>,
    },
    /// The outputs of a board or a simulator, which a model's own `score` step is given once there are any.
    Inferred,
}

impl Input {
    pub(super) fn of(task: TaskIndex) -> Input {
        Input::Outputs { task, file: None }
    }

    /// The path, if it is one of the user's files or folders.
    pub fn path(&self) -> Option<&std::path::Path> {
        if let Input::Path { path, .. } = self { Some(path) } else { None }
    }

    /// If it is a path to a link, what a key has of that link's target.
    pub fn link_target(&self) -> Option<String> {
        if let Input::Path { written, .. } = self { written.link_target() } else { None }
    }

    /// The tasks that give its files.
    pub fn tasks(&self) -> Vec<TaskIndex> {
        match self {
            Input::Path { .. } | Input::Inferred => Vec::new(),
            Input::Outputs { task, .. } | Input::Among { task, .. } => vec![*task],
            Input::Gathered { cells, .. } => cells.iter().map(|(_, task)| *task).collect(),
        }
    }

    /// A single file keeps its name, since tools go by extensions.
    pub fn words(&self) -> Words {
        match self {
            Input::Path { is_folder: true, .. } | Input::Outputs { file: None, .. } | Input::Inferred => {
                Words::One(String::new())
            }
            Input::Path { path, .. } => Words::One(last_name(&path.to_string_lossy())),
            Input::Outputs { file: Some(file), .. } | Input::Among { file, .. } => Words::One(last_name(file)),
            Input::Gathered { cells, file } => {
                let inside = file.as_ref().map(|file| format!("/{}", last_name(file))).unwrap_or_default();
                Words::Many(cells.iter().map(|(folder, _)| format!("{folder}{inside}")).collect())
            }
        }
    }
}

impl<'p> Planner<'p> {
    pub(super) fn bind_all(&mut self, written: &BTreeMap<String, Text>, consumer: &Cell) -> Planned<Bindings> {
        all(written.iter().map(|(name, written)| Ok((name.clone(), self.bind(written, consumer)?))))
    }

    /// `written` is rendered already.
    pub(super) fn bind(&mut self, written: &Text, consumer: &Cell) -> Planned<Input> {
        if written.is_path() {
            if let Some(reference) = self.reference_for(written)? {
                return self.bind(&reference, consumer);
            }
            let path = self.note(written.existing_path())?;
            return Ok(Input::Path { is_folder: path.is_dir(), path, written: written.clone() });
        }
        let (recipe, Reference { axes, file, .. }) =
            self.note(self.producer(written).map_err(|error| not_a_reference(error, written)))?;
        let selection = self.select(recipe, &axes, consumer, Some(&written.span))?;
        if selection.gathered {
            self.gather(selection.cells.len(), &written.span)?;
        }
        let cells: Vec<_> =
            selection.cells.iter().map(|cell| (cell_folder(&cell.axes()), self.want(recipe, cell))).collect();
        if let Some(file) = &file {
            self.selections.extend(cells.iter().map(|(_, task)| (*task, file.clone(), Some(written.span.clone()))));
        }
        Ok(if selection.gathered { Input::Gathered { cells, file } } else { Input::Outputs { task: cells[0].1, file } })
    }

    fn producer(&self, written: &Text) -> Result<(&'p Recipe, Reference)> {
        let reference = Reference::parse(written)?;
        if let Some(kind) = reference.kind.filter(|kind| !WITH_OUTPUTS.contains(kind)) {
            let help = "name a path, a source, a step, an image, a dataset or a model";
            return Err(Error::usage(format!("a {} has no files to give", kind.name())).help(help));
        }
        let kinds = reference.kind.as_ref().map_or(&WITH_OUTPUTS[..], std::slice::from_ref);
        Ok((self.project.find(&reference.name, kinds, Some(&written.span))?, reference))
    }
}

/// Places the error, and says so if the text was meant as a path.
fn not_a_reference(mut error: Error, written: &Text) -> Error {
    if written.span.file.dir.join(written.as_str()).exists() {
        error = error.help(format!("a path starts with `./`: write `./{}`", written.value));
    }
    error.at(&written.span)
}

fn last_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().to_owned()
}
