//! `kind: dataset`, `kind: model` and `kind: backend`.

use super::{Runner, Step};
use crate::base::Error;
use crate::recipe::{At, Node, Text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    pub format: DatasetFormat,
    /// A path or a reference.
    pub samples: Text,
    pub labels: Option<Text>,
    pub licence: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DatasetFormat {
    Images,
    Idx,
    Npy,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// A path or a reference to the float network.
    pub onnx: Text,
    pub input: At<ModelInput>,
    pub calibration: Option<Samples>,
    /// The samples on which each converted model is scored, unless a benchmark names others.
    pub accuracy: Option<Samples>,
    /// Options by backend, for every variant.
    #[serde(default)]
    pub options: BTreeMap<String, Node>,
    /// Named sets of options by backend, laid over `options`.
    #[serde(default)]
    pub variants: IndexMap<String, BTreeMap<String, Node>>,
}

/// The model's input and its preprocessing: resize, order the colours, then `(value - mean) / std`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ModelInput {
    pub name: String,
    pub shape: Vec<u32>,
    #[serde(default)]
    pub layout: Layout,
    #[serde(default)]
    pub color: Color,
    #[serde(default)]
    pub resize: Resize,
    #[serde(default)]
    pub mean: Vec<f64>,
    #[serde(default)]
    pub std: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    #[default]
    Nchw,
    Nhwc,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Color {
    #[default]
    Rgb,
    Bgr,
    Gray,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Resize {
    #[default]
    Stretch,
    Crop,
    Letterbox,
}

/// The first `count` samples of a dataset, or all of them.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Samples {
    pub dataset: Text,
    pub count: Option<std::num::NonZeroU32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Backend {
    /// The first is the default.
    pub precisions: Vec<String>,
    /// The precisions that need the model's calibration set.
    pub calibrated: Vec<Text>,
    /// Whether it runs on any Linux board whose type lists no backends.
    pub portable: bool,
    /// For all stages, under their own.
    pub params: BTreeMap<String, Node>,
    /// For the stages that name none.
    pub toolchain: Option<Text>,
    /// Versions that a board's probes must report, such as `runtime: ">=1.24"`.
    pub needs: BTreeMap<String, Text>,
    /// Turns a dataset into the model's samples. Only the backend named `float` has it.
    pub prepare: Option<Step>,
    pub convert: Option<Step>,
    /// Samples in, outputs out, in the toolchain.
    pub simulate: Option<Step>,
    /// Times the converted model on a board.
    pub time: Option<Runner>,
    /// Samples in, outputs out, on a board.
    pub infer: Option<Runner>,
}

impl Dataset {
    pub(super) fn check(&self, _name: &Text, _errors: &mut Vec<Error>) {}
}

impl Model {
    pub(super) fn check(&self, _name: &Text, errors: &mut Vec<Error>) {
        let input = &self.input;
        let mut refuse = |message: &str, help: &str| errors.push(input.error(message).help(help));
        if input.shape.len() < 2 || input.shape[0] != 1 || input.shape.contains(&0) {
            return refuse("`shape` must be fixed, with a batch of 1", "write it like `[1, 3, 224, 224]`");
        }
        let channels = match input.layout {
            Layout::Nchw => input.shape[1],
            Layout::Nhwc => input.shape[input.shape.len() - 1],
        };
        if [&input.mean, &input.std].iter().any(|values| values.len() > 1 && values.len() != channels as usize) {
            refuse(
                &format!("`mean` and `std` need one value, or one for each of {channels} channels"),
                "check `shape` and `layout`",
            );
        }
        if input.std.contains(&0.0) {
            refuse("`std` holds a 0", "values are divided by it; 255 maps pixels to 0…1");
        }
    }
}

impl Backend {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.precisions.is_empty() {
            errors.push(
                name.error(format!("backend `{}` has no `precisions`", name.value)).help("add `precisions: [int8]`"),
            );
        }
        for precision in self.calibrated.iter().filter(|precision| !self.precisions.contains(precision)) {
            let help = crate::base::text::suggest(precision, &self.precisions);
            errors.push(precision.error(format!("`{}` is not among the `precisions`", precision.value)).help(help));
        }
        [&self.prepare, &self.convert, &self.simulate]
            .into_iter()
            .flatten()
            .for_each(|stage| stage.check(name, errors));
        [&self.time, &self.infer].into_iter().flatten().for_each(|stage| stage.check(name, errors));
    }
}
