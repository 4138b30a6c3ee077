//! `kind: model`: a network's files, and the datasets that calibrate and score it.
//!
//! Its files, shapes, datasets and counts may be templates over `matrix`, which the planner renders for each cell.

use super::{ModelInput, ModelOutput, ModelVariant, OutputKind, Step};
use crate::{At, Count, Matrix, Node, OneOrMore, ShortOr, Text};
use boardrig_core::Error;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The format of a model's `onnx`, as a backend's `takes` names it.
pub const ONNX: &str = "onnx";

/// A network, and how backends convert it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// The ONNX file, as a path or a reference. External weight files are taken from beside it, and pinned with it.
    pub onnx: Option<Text>,
    /// The network in other formats, for the backends that take them: `tflite`, `gguf` or `hef`. A model with one of
    /// these needs no `onnx`.
    #[serde(default)]
    pub files: BTreeMap<String, Text>,
    /// The precision of a file that a step or a source gives, if it is not `fp32`.
    pub precision: Option<Text>,
    /// Axes, such as the input's size, that every benchmark of this model has, unless it gives them other values. The
    /// model's files, `shape`, `options`, datasets and counts may be templates over them.
    #[serde(default)]
    pub matrix: Matrix,
    /// What the file cannot say of its input, such as the preprocessing. A list for several inputs.
    #[serde(default)]
    pub input: OneOrMore<At<ModelInput>>,
    /// The kind of each output, by its name, where that cannot be inferred.
    #[serde(default)]
    pub outputs: BTreeMap<String, At<ShortOr<OutputKind, ModelOutput>>>,
    /// The samples for calibration, which quantised conversions need.
    pub calibration: Option<Samples>,
    /// The samples on which each converted model is scored, unless a benchmark names others. By default eight random
    /// inputs.
    pub accuracy: Option<Samples>,
    /// A step whose parsed metrics join each cell's, without an interval. It gets the folders `inputs.outputs`,
    /// `inputs.float`, `inputs.samples` and `inputs.dataset`. A metric that the cell already has gets a prefix, as in
    /// `own_top1`, and the step's `require` must hold for every value that it prints.
    pub score: Option<Step>,
    /// Options by backend, such as `{onnxruntime: {method: Entropy}}`, for every variant. The catalog lists each
    /// backend's.
    #[serde(default)]
    pub options: BTreeMap<String, Node>,
    /// Named sets of options by backend, which override `options`. Each variant is a cell on the backends that it
    /// names, or on all if it names none.
    #[serde(default)]
    pub variants: IndexMap<String, ModelVariant>,
}

/// The first `count` samples of a dataset, or all of them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Samples {
    /// The dataset's name.
    pub dataset: Text,
    /// How many samples to take from its start, by default all. A dataset that is grouped by class gives its classes in
    /// turns.
    pub count: Option<Count>,
}

impl Model {
    /// Its file in this format, as written.
    pub fn file(&self, format: &str) -> Option<&Text> {
        if format == ONNX { self.onnx.as_ref() } else { self.files.get(format) }
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.onnx.is_none() && self.files.is_empty() {
            let help = "name the network there, or under `files` if it is in another format";
            errors.push(name.error(format!("model `{}` has no `onnx`", name.value)).help(help));
        }
        if let Some(file) = self.files.get(ONNX) {
            errors.push(file.error("an ONNX file does not go under `files`").help("name it as the model's `onnx`"));
        }
        if let Some(score) = &self.score {
            score.check(name, errors);
        }
        for (position, input) in self.input.0.iter().enumerate() {
            input.check(errors);
            let is_repeated = self.input.0[..position].iter().any(|earlier| earlier.name == input.name);
            if self.input.0.len() > 1 && (input.name.is_none() || is_repeated) {
                errors.push(input.error("each of several inputs needs its own `name`").help("add or correct it"));
            }
        }
        for changed in self.variants.values().filter_map(|variant| variant.calibration.as_ref()) {
            if self.calibration.is_none() {
                let error = changed.count.0.error("the model has no `calibration` whose count this could change");
                errors.push(error.help("add `calibration: {dataset: NAME}` to the model"));
            }
        }
        for output in self.outputs.values() {
            output.check(errors);
        }
    }
}
