//! A model's file: the task that reads it, and what can be known of it while planning.
//!
//! A file that a step or a source gives does not exist yet. Scripts are then checked against what the recipe alone says,
//! and get the real description when they run. Only the precision is needed earlier, since it names the cell.

use super::super::planner::{Planned, Planner};
use super::super::{Bindings, Describe, Input, TaskIndex, Work};
use super::Variant;
use super::cells::FORMAT_AXIS;
use super::reads::Reads;
use boardrig_model::{Description, Format, ModelFile, Stated};
use boardrig_recipe::{Backend, Cell, Dataset, DatasetFormat, Model, ONNX, Scope, is_template};
use std::rc::Rc;

pub(super) const FILE_STAGE: &str = "file";

/// The format of the file that says what a model's inputs and outputs are.
pub(super) fn describing_format(model: &Model) -> Option<Format> {
    Format::ALL.into_iter().find(|format| model.file(format.name()).is_some())
}

/// The format of the file that a backend converts.
pub(super) fn taken_format<'b>(model: &Model, backend: &'b Backend) -> Option<&'b str> {
    backend.formats().into_iter().find(|format| model.file(format).is_some())
}

/// That format, if boardrig has to read the file. Any other goes to the backend unread.
pub(super) fn read_format(model: &Model, backend: &Backend) -> Option<Format> {
    Format::named(taken_format(model, backend)?).filter(|format| *format == Format::Onnx || backend.as_given)
}

/// Whether a backend runs the model's file as it is. It can only do so with its own format, the first that it takes.
pub(super) fn runs_as_given(model: &Model, backend: &Backend) -> bool {
    backend.as_given && taken_format(model, backend) == backend.formats().first().copied()
}

/// Whether a backend converts another of the model's files than the one that its reference runs.
pub(in crate::plan) fn is_secondary_file(model: &Model, backend: &Backend) -> bool {
    taken_format(model, backend).zip(describing_format(model)).is_some_and(|(taken, first)| taken != first.name())
}

/// Whether a backend times this model without scoring it.
pub(in crate::plan) fn only_times(model: &Model, backend: &Backend) -> bool {
    backend.timing_only || (backend.times_without_reference && describing_format(model).is_none())
}

impl<'p> Planner<'p> {
    /// The task that reads the model's file of this format.
    pub(super) fn file_task(&mut self, variant: &Variant<'p>, format: Format) -> TaskIndex {
        let mut cell = variant.task_cell(Some(FILE_STAGE), &[], &Reads::of_file(self.project, variant.model));
        if describing_format(variant.model) != Some(format) {
            cell = cell.with(FORMAT_AXIS, format.name());
        }
        self.want(variant.recipe, &cell)
    }

    pub(super) fn lower_file(&mut self, variant: &Variant<'p>, format: Option<&str>) -> Planned<Work> {
        let Variant { recipe, model, .. } = *variant;
        let describing = describing_format(model);
        let format = format.map_or(describing, Format::named);
        let Some((format, written)) = format.and_then(|format| Some((format, model.file(format.name())?))) else {
            return Err(self.missing(recipe, "onnx", "only ONNX, TensorFlow Lite and GGUF files can be read"));
        };
        let scope = variant.scope();
        let stated = self.note(Stated::new(&recipe.name, model, &scope))?;
        self.note(stated.without_file(format.name()))?;
        let written = self.note(scope.text(written))?;
        let mut inputs = Bindings::from([("model".to_owned(), self.bind(&written, &variant.cell)?)]);
        let mut datasets = Vec::new();
        let mut described_by = None;
        if let Some(describing) = describing.filter(|describing| *describing != format) {
            described_by = Some(self.file_task(variant, describing));
        } else {
            for (name, samples) in [("accuracy", &model.accuracy), ("calibration", &model.calibration)] {
                let Some(samples) = samples.as_ref().filter(|samples| !is_template(&samples.dataset)) else { continue };
                let (_, dataset) = self.named::<Dataset>(&samples.dataset)?;
                if matches!(dataset.format, DatasetFormat::Npy | DatasetFormat::Npz) {
                    inputs.insert(name.to_owned(), self.bind(&dataset.samples, &Cell::default())?);
                }
                datasets.push(name);
            }
        }
        Ok(Work::Describe(Box::new(Describe { format, stated, inputs, datasets, described_by })))
    }

    /// What a backend's stages get as `inputs.model`, if the model has a file for it.
    pub(super) fn model_input(&mut self, variant: &Variant<'p>, backend: &Backend) -> Planned<Option<Input>> {
        if let Some(format) = read_format(variant.model, backend) {
            return Ok(Some(self.described_input(variant, format)));
        }
        let Some(written) = taken_format(variant.model, backend).and_then(|format| variant.model.file(format)) else {
            return Ok(None);
        };
        let written = self.note(variant.scope().text(written))?;
        self.bind(&written, &users_only(&variant.cell)).map(Some)
    }

    pub(super) fn described_input(&mut self, variant: &Variant<'p>, format: Format) -> Input {
        Input::Among { task: self.file_task(variant, format), file: Describe::file_name(format) }
    }

    /// The description that scripts are checked with, and the task that gives the real one.
    pub(super) fn description(
        &mut self,
        variant: &Variant<'p>,
        backend: &Backend,
    ) -> Planned<(Description, Option<TaskIndex>)> {
        let model = variant.model;
        let stated = self.note(Stated::new(&variant.recipe.name, model, &variant.scope()))?;
        let describing = describing_format(model);
        let format = read_format(model, backend).or(describing);
        let name = format.map(Format::name).or(taken_format(model, backend)).unwrap_or(ONNX);
        let mut description = self.note(stated.without_file(name))?;
        if let Some(file) = describing.and_then(|format| self.peek(variant, format)) {
            description = stated.with_file(name, ModelFile::clone(&file), &[]).unwrap_or(description);
        }
        if let Some(precision) = format.and_then(|format| self.file_precision(variant, format)) {
            description.precision = precision;
        }
        Ok((description, format.map(|format| self.file_task(variant, format))))
    }

    /// The precision of the file that a backend gets, if that is known already.
    pub(super) fn known_precision(&mut self, variant: &Variant<'p>, backend: &Backend) -> Option<String> {
        self.file_precision(variant, read_format(variant.model, backend)?)
    }

    /// That precision, if the backend runs the file as it is.
    pub(in crate::plan) fn given_precision(&mut self, variant: &Variant<'p>, backend: &Backend) -> Option<String> {
        if runs_as_given(variant.model, backend) { self.known_precision(variant, backend) } else { None }
    }

    fn file_precision(&mut self, variant: &Variant<'p>, format: Format) -> Option<String> {
        if let Some(file) = self.peek(variant, format) {
            return Some(file.precision.clone());
        }
        let stated = variant.model.precision.as_ref().filter(|_| describing_format(variant.model) == Some(format))?;
        Some(variant.scope().text(stated).ok()?.value)
    }

    /// The model's file, if it is one of the user's own and sound. What is wrong with one is said when its task runs.
    fn peek(&mut self, variant: &Variant<'p>, format: Format) -> Option<Rc<ModelFile>> {
        let written = variant.scope().text(variant.model.file(format.name())?).ok()?;
        let path = written.path().ok()?;
        if !matches!(self.reference_for(&written), Ok(None)) {
            return None;
        }
        let known = self.model_files.entry((path, format));
        known.or_insert_with_key(|(path, format)| ModelFile::read(path, *format).ok().map(Rc::new)).clone()
    }
}

impl Variant<'_> {
    /// What the templates of the model's own recipe see.
    pub(in crate::plan) fn scope(&self) -> Scope {
        Scope::default().with("matrix", &self.cell)
    }
}

/// The cell without the axes that come from a benchmark's boards, models and backends.
fn users_only(cell: &Cell) -> Cell {
    let mut cell = cell.clone();
    cell.0.retain(|axis, _| !super::CONVERSION_AXES.contains(&axis.as_str()));
    cell
}
