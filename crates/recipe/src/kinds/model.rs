//! `kind: dataset`, `kind: model` and `kind: backend`.

use super::{Runner, Step};
use crate::{At, Node, Text};
use boardrig_core::{Error, text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MAX_VALUES: u32 = 1 << 28;
const MAX_CHANNELS: u32 = 8192;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    pub format: DatasetFormat,
    /// A path or a reference.
    pub samples: Text,
    pub labels: Option<Text>,
    /// A text file of class names, one a line, in the model's order.
    pub classes: Option<Text>,
    pub licence: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DatasetFormat {
    Images,
    Csv,
    Coco,
    Idx,
    Npy,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// A path or a reference to the float network.
    pub onnx: Option<Text>,
    /// The network in other formats, for the backends that take one of them.
    #[serde(default)]
    pub files: BTreeMap<String, Text>,
    pub input: At<ModelInput>,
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
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelInput {
    pub name: String,
    pub shape: Vec<u32>,
    #[serde(default)]
    pub layout: Layout,
    /// By default what the shape suggests.
    pub color: Option<Color>,
    #[serde(default)]
    pub resize: Resize,
    /// The share of the shorter side that `resize: crop` keeps.
    pub crop: Option<f64>,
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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Color {
    Rgb,
    Bgr,
    #[serde(alias = "grey")]
    Gray,
    /// The input is no image.
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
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
    pub inputs: BTreeMap<String, Text>,
    pub env: BTreeMap<String, Text>,
    /// What a model may set, with the defaults. The keys of `nodes` must name nodes of the network.
    pub options: Option<Node>,
    /// The entry of a model's `files` that it converts, in place of `onnx`.
    pub takes: Option<Text>,
    pub accepts: Accepts,
    /// Conditions for each metric that is there, unless the benchmark has its own on that metric.
    pub expect: Vec<Text>,
    /// The most samples that `simulate` is given.
    pub budget: Option<std::num::NonZeroU32>,
    /// Declares that its outputs cannot be scored.
    pub timing_only: bool,
    /// For the stages that name none.
    pub toolchain: Option<Text>,
    /// Versions that a board's probes must report, such as `runtime: ">=1.24"`.
    pub needs: BTreeMap<String, Text>,
    /// Turns a dataset into the model's samples. Only the backend named `float` has it.
    pub prepare: Option<Step>,
    pub convert: Option<Step>,
    /// Samples in, outputs out, in the toolchain.
    pub simulate: Option<Step>,
    /// Turns samples into the files that `time` and `infer` get in their place.
    pub pack: Option<Step>,
    /// Times the converted model on a board.
    pub time: Option<Runner>,
    /// Samples in, outputs out, on a board.
    pub infer: Option<Runner>,
}

/// The ONNX models that a backend can take.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Accepts {
    pub min_opset: Option<i64>,
    pub max_opset: Option<i64>,
    pub max_ir: Option<i64>,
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
        let per_channel = |values: &[f64], default: f64| match values {
            [_, _, ..] => values.to_vec(),
            _ => vec![values.first().copied().unwrap_or(default); self.channels().min(MAX_CHANNELS) as usize],
        };
        let (height, width) = self.size().unzip();
        serde_json::json!({
            "name": self.name, "shape": self.shape, "layout": self.layout, "height": height, "width": width,
            "color": self.color.unwrap_or(self.suggested_color()), "resize": self.resize,
            "crop": self.crop.unwrap_or(1.0), "mean": per_channel(&self.mean, 0.0), "std": per_channel(&self.std, 1.0),
        })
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
        let input = &self.input;
        let mut refuse = |message: &str, help: &str| errors.push(input.error(message).help(help));
        if input.shape.len() < 2 || input.shape[0] != 1 || input.shape.contains(&0) {
            return refuse("`shape` must be fixed, with a batch of 1", "write it like `[1, 3, 224, 224]`");
        }
        let values = input.shape.iter().try_fold(1u32, |product, size| product.checked_mul(*size));
        let channels = input.channels();
        if values.is_none_or(|values| values > MAX_VALUES) || channels > MAX_CHANNELS {
            let message = format!("an input has at most {MAX_VALUES} values and {MAX_CHANNELS} channels");
            return refuse(&message, "check `shape` and `layout`");
        }
        if [&input.mean, &input.std].iter().any(|values| values.len() > 1 && values.len() != channels as usize) {
            refuse(
                &format!("`mean` and `std` need one value, or one for each of {channels} channels"),
                "check `shape` and `layout`",
            );
        }
        if input.std.contains(&0.0) {
            refuse("`std` holds a 0", "values are divided by it; 255 maps pixels to 0…1");
        }
        let color = input.color.unwrap_or(input.suggested_color());
        let like_rgb = if color == Color::Bgr { Color::Rgb } else { color };
        if color != Color::None && like_rgb != input.suggested_color() {
            refuse(
                &format!("this `color` does not fit an input with {channels} channels"),
                "check `shape` and `layout`",
            );
        } else if color != Color::None && !input.std.is_empty() && input.std.iter().all(|std| std.abs() < 1.0) {
            refuse("`std` is for pixels from 0 to 1, and pixels run from 0 to 255", "multiply `mean` and `std` by 255");
        }
        if input.crop.is_some_and(|share| input.resize != Resize::Crop || !(0.1..=1.0).contains(&share)) {
            refuse("`crop` is a share from 0.1 to 1, and goes with `resize: crop`", "write it like `crop: 0.875`");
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
            let help = text::suggest(precision, &self.precisions);
            errors.push(precision.error(format!("`{}` is not among the `precisions`", precision.value)).help(help));
        }
        errors.extend(self.needs.values().filter_map(|range| crate::VersionRange::parse(range).err()));
        [&self.prepare, &self.convert, &self.simulate, &self.pack]
            .into_iter()
            .flatten()
            .for_each(|stage| stage.check(name, errors));
        super::step::check_script_names(&self.inputs, &self.env, &Default::default(), &BTreeMap::new(), name, errors);
        [&self.time, &self.infer].into_iter().flatten().for_each(|stage| stage.check(name, errors));
    }
}
