//! `kind: dataset`, `kind: model` and `kind: backend`.
//!
//! A model names a network and the datasets that calibrate and score it. A backend has the scripts that convert and run any
//! model on one runtime. A benchmark's `models` brings the two together.

use super::{Runner, Step, check_env_names, check_input_names};
use crate::{At, Node, Text};
use boardrig_core::{Error, text};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MAX_VALUES: u32 = 1 << 28;
const MAX_CHANNELS: u32 = 8192;

/// Samples, and perhaps their labels, for calibrating and scoring models.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    /// How the samples and labels are stored.
    pub format: DatasetFormat,
    /// The samples' folder or file, as a path or a reference.
    pub samples: Text,
    /// The labels' file, as a path or a reference. `csv` and `coco` need it.
    pub labels: Option<Text>,
    /// A text file of class names, one a line, in the model's order.
    pub classes: Option<Text>,
    /// The terms under which the data may be used.
    pub licence: Option<String>,
}

/// How a dataset is stored.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatasetFormat {
    Images,
    Csv,
    Coco,
    Idx,
    Npy,
}

/// A network, its input, and how backends convert it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// A path or a reference to the float network.
    pub onnx: Option<Text>,
    /// The network in other formats, for the backends that take one of them.
    #[serde(default)]
    pub files: BTreeMap<String, Text>,
    /// The network's input and its preprocessing.
    pub input: At<ModelInput>,
    /// The samples for calibration, which quantised conversions need.
    pub calibration: Option<Samples>,
    /// The samples on which each converted model is scored, unless a benchmark names others.
    pub accuracy: Option<Samples>,
    /// Scores a converted model's outputs, in addition to the built-in scores.
    pub score: Option<Step>,
    /// Options by backend, for every variant.
    #[serde(default)]
    pub options: BTreeMap<String, Node>,
    /// Named sets of options by backend, laid over `options`.
    #[serde(default)]
    pub variants: IndexMap<String, BTreeMap<String, Node>>,
}

/// The model's input and its preprocessing: resize, order the colours, then `(value - mean) / std`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelInput {
    /// The input's name in the ONNX file.
    pub name: String,
    /// Its shape, with a batch of 1 and a number for every dynamic size: `[1, 3, 224, 224]`.
    pub shape: Vec<u32>,
    /// The order of the dimensions.
    #[serde(default)]
    pub layout: Layout,
    /// The order of the colours. By default `rgb` for 3 channels, `gray` for 1, and otherwise `none`.
    pub color: Option<Color>,
    /// How an image is brought to the input's size.
    #[serde(default)]
    pub resize: Resize,
    /// The share of the shorter side that `resize: crop` keeps.
    pub crop: Option<f64>,
    /// Subtracted from each value: one number, or one for each channel. By default 0.
    #[serde(default)]
    pub mean: Vec<f64>,
    /// Then divides each value: one number, or one for each channel. By default 1.
    #[serde(default)]
    pub std: Vec<f64>,
}

/// The order of an input's dimensions.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    #[default]
    Nchw,
    Nhwc,
}

/// The colour channels of an input.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Color {
    Rgb,
    Bgr,
    #[serde(alias = "grey")]
    #[schemars(extend("enum" = ["gray", "grey"]))]
    Gray,
    /// The input is no image.
    None,
}

/// How an image is brought to the input's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resize {
    #[default]
    Stretch,
    Crop,
    Letterbox,
}

/// The first `count` samples of a dataset, or all of them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Samples {
    /// The dataset's name.
    pub dataset: Text,
    /// How many samples to take from its start. By default all.
    pub count: Option<std::num::NonZeroU32>,
}

/// How one runtime converts, times and runs models.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Backend {
    /// The precisions that it can make. The first is the default.
    pub precisions: Vec<String>,
    /// The precisions that need the model's calibration set.
    pub calibrated: Vec<Text>,
    /// Whether it runs on any Linux board whose type lists no backends.
    pub portable: bool,
    /// Values for the templates of every stage. A stage's own win.
    pub params: BTreeMap<String, Node>,
    /// Paths and references for every stage. A stage's own win.
    pub inputs: BTreeMap<String, Text>,
    /// Environment variables for every stage. A stage's own win.
    pub env: BTreeMap<String, Text>,
    /// What a model may set, with the defaults. The keys of `nodes` must name nodes of the network.
    pub options: Option<Node>,
    /// The entry of a model's `files` that it converts, in place of `onnx`.
    pub takes: Option<Text>,
    /// Limits on the ONNX models that it can take.
    pub accepts: Accepts,
    /// Conditions for each metric that is there, unless the benchmark has its own on that metric.
    pub expect: Vec<Text>,
    /// The most samples that `simulate` is given.
    pub budget: Option<std::num::NonZeroU32>,
    /// Declares that its outputs cannot be scored.
    pub timing_only: bool,
    /// The toolchain of the stages that name none.
    pub toolchain: Option<Text>,
    /// Versions that a board's probes must report, such as `runtime: ">=1.24"`.
    pub needs: BTreeMap<String, Text>,
    /// Turns a dataset into the model's samples. Only the backend named `float` has it.
    pub prepare: Option<Step>,
    /// Converts a model into the files that the runtime loads.
    pub convert: Option<Step>,
    /// Runs the converted model on samples in the toolchain, and writes its outputs.
    pub simulate: Option<Step>,
    /// Turns samples into the files that `time` and `infer` get in their place.
    pub pack: Option<Step>,
    /// Times the converted model on a board.
    pub time: Option<Runner>,
    /// Runs the converted model on samples on a board, and writes its outputs.
    pub infer: Option<Runner>,
}

/// The ONNX models that a backend can take.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Accepts {
    /// The lowest opset version.
    pub min_opset: Option<i64>,
    /// The highest opset version.
    pub max_opset: Option<i64>,
    /// The highest IR version.
    pub max_ir: Option<i64>,
    /// Refuses a model with dynamic shapes.
    pub static_shapes: bool,
    /// Refuses operators from outside ONNX's own domain.
    pub standard_operators: bool,
}

impl Dataset {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        let needed = match self.format {
            DatasetFormat::Csv => "name the list of files and labels there, and the images' folder under `samples`",
            DatasetFormat::Coco => "name the instances JSON there, and the images' folder under `samples`",
            _ => return,
        };
        if self.labels.is_none() {
            errors.push(name.error(format!("dataset `{}` has no `labels`", name.value)).help(needed));
        }
    }
}

impl ModelInput {
    fn channels(&self) -> u32 {
        let channels = match self.layout {
            Layout::Nchw => self.shape.get(1),
            Layout::Nhwc => self.shape.last(),
        };
        channels.copied().unwrap_or(1)
    }

    /// An image's height and width.
    pub fn size(&self) -> Option<(u32, u32)> {
        match (self.layout, &self.shape[..]) {
            (Layout::Nchw, &[_, _, height, width]) | (Layout::Nhwc, &[_, height, width, _]) => Some((height, width)),
            _ => None,
        }
    }

    fn suggested_color(&self) -> Color {
        match (self.size(), self.channels()) {
            (Some(_), 1) => Color::Gray,
            (Some(_), 3) => Color::Rgb,
            _ => Color::None,
        }
    }

    /// What templates see: every default filled in, and a mean and a deviation for each channel.
    pub fn described(&self) -> serde_json::Value {
        let (height, width) = self.size().unzip();
        serde_json::json!({
            "name": self.name, "shape": self.shape, "layout": self.layout, "height": height, "width": width,
            "color": self.color.unwrap_or(self.suggested_color()), "resize": self.resize,
            "crop": self.crop.unwrap_or(1.0), "type": "float32", "fill": null, "limit": null, "quantization": null,
            "mean": self.per_channel(&self.mean, 0.0), "std": self.per_channel(&self.std, 1.0),
        })
    }

    fn per_channel(&self, values: &[f64], default: f64) -> Vec<f64> {
        if values.len() > 1 {
            return values.to_vec();
        }
        vec![values.first().copied().unwrap_or(default); self.channels().min(MAX_CHANNELS) as usize]
    }
}

impl Model {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.onnx.is_none() && self.files.is_empty() {
            errors.push(name.error(format!("model `{}` has no `onnx`", name.value)).help("name the float network"));
        }
        if let Some(score) = &self.score {
            score.check(name, errors);
        }
        self.input.check(errors);
    }
}

impl At<ModelInput> {
    fn check(&self, errors: &mut Vec<Error>) {
        const CHECK_SHAPE: &str = "check `shape` and `layout`";
        if self.shape.len() < 2 || self.shape[0] != 1 || self.shape.contains(&0) {
            let error = self.error("`shape` must be fixed, with a batch of 1");
            return errors.push(error.help("write it like `[1, 3, 224, 224]`"));
        }
        let values = self.shape.iter().try_fold(1u32, |product, size| product.checked_mul(*size));
        let channels = self.channels();
        if values.is_none_or(|values| values > MAX_VALUES) || channels > MAX_CHANNELS {
            let error = self.error(format!("an input has at most {MAX_VALUES} values and {MAX_CHANNELS} channels"));
            return errors.push(error.help(CHECK_SHAPE));
        }
        if [&self.mean, &self.std].iter().any(|values| values.len() > 1 && values.len() != channels as usize) {
            let error = self.error(format!("`mean` and `std` need one value, or one for each of {channels} channels"));
            errors.push(error.help(CHECK_SHAPE));
        }
        if self.std.contains(&0.0) {
            errors.push(self.error("`std` holds a 0").help("values are divided by it; 255 maps pixels to 0…1"));
        }
        let color = self.color.unwrap_or(self.suggested_color());
        let like_rgb = if color == Color::Bgr { Color::Rgb } else { color };
        if color != Color::None && like_rgb != self.suggested_color() {
            let error = self.error(format!("this `color` does not fit an input with {channels} channels"));
            errors.push(error.help(CHECK_SHAPE));
        } else if color != Color::None && !self.std.is_empty() && self.std.iter().all(|std| std.abs() < 1.0) {
            let error = self.error("`std` is for pixels from 0 to 1, and pixels run from 0 to 255");
            errors.push(error.help("multiply `mean` and `std` by 255"));
        }
        if self.crop.is_some_and(|share| self.resize != Resize::Crop || !(0.1..=1.0).contains(&share)) {
            let error = self.error("`crop` is a share from 0.1 to 1, and goes with `resize: crop`");
            errors.push(error.help("write it like `crop: 0.875`"));
        }
    }
}

impl Backend {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.precisions.is_empty() {
            let error = name.error(format!("backend `{}` has no `precisions`", name.value));
            errors.push(error.help("add `precisions: [int8]`"));
        }
        for precision in self.calibrated.iter().filter(|precision| !self.precisions.contains(precision)) {
            let help = text::suggest(precision, &self.precisions);
            errors.push(precision.error(format!("`{}` is not among the `precisions`", precision.value)).help(help));
        }
        errors.extend(self.needs.values().filter_map(|range| crate::VersionRange::parse(range).err()));
        for stage in [&self.prepare, &self.convert, &self.simulate, &self.pack].into_iter().flatten() {
            stage.check(name, errors);
        }
        check_input_names(&self.inputs, errors);
        check_env_names(&self.env, errors);
        for stage in self.time.iter().chain(&self.infer) {
            stage.check(name, errors);
        }
    }
}
