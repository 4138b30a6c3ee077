//! What a model's recipe says of its inputs and outputs. All of it is optional: the rest comes from the model's file.

use crate::{At, Count, ShortOr};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An input and its preprocessing: resize, order the colours, then `(value - mean) / std`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ModelInput {
    /// The input's name in the model's file. A model with one input needs none.
    pub name: Option<String>,
    /// Its shape, such as `[1, 3, 224, 224]`, if the file leaves a size open that the dataset's arrays do not give. An
    /// open batch is 1.
    pub shape: Option<Vec<Count>>,
    /// The order of the dimensions. By default `nhwc` if only the last one can be the colours, and otherwise `nchw`.
    pub layout: Option<Layout>,
    /// The order of the colours, or `none` for an input that is not an image. By default `rgb` for 3 channels, `gray`
    /// for 1, and otherwise `none`.
    pub color: Option<Color>,
    /// How an image is brought to the input's size, always bilinearly: `stretch` (the default), `crop` (the centre) or
    /// `letterbox` (centred on grey, 114).
    pub resize: Option<Resize>,
    /// The share of the shorter side that `resize: crop` keeps. By default 1.
    pub crop: Option<f64>,
    /// Subtracted from each value, with pixels from 0 to 255: one number, or one for each channel in the model's order.
    /// By default 0. A uint8 input gets the pixels themselves.
    pub mean: Vec<f64>,
    /// Then divides each value: one number, or one for each channel. By default 1.
    pub std: Vec<f64>,
    /// The value of every element, for an input that the datasets do not feed, such as a mask.
    pub fill: Option<f64>,
}

/// The order of an input's dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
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

/// What an output means, which decides how it is scored.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelOutput {
    /// What its values stand for: `classes` (a score for each, or one for yes or no), `class-numbers` (the best first),
    /// `boxes` (a YOLO head), `embedding`, `mask` (each pixel's class or scores) or `values` (anything else).
    /// `logits: classes` is short for `logits: {kind: classes}`.
    pub kind: OutputKind,
    /// For `boxes`, the family of the head. `yolov8`, which covers YOLO11, has a box and class scores for each anchor,
    /// merged or split by stride; `yolov5` adds an objectness. `end-to-end` has two corners, a score and a class, as
    /// from YOLOv10, YOLO26 or NMS in the graph.
    pub head: Option<Head>,
    /// For `boxes`, whether they run from 0 to 1 rather than in pixels.
    #[serde(alias = "normalized")]
    pub normalised: Option<bool>,
    /// For `classes`, the position of a background class that the dataset does not name.
    pub background: Option<Background>,
}

/// What an output's values stand for.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OutputKind {
    Classes,
    ClassNumbers,
    Boxes,
    Embedding,
    Mask,
    Values,
}

/// The family of a detector's head.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Head {
    Yolov5,
    Yolov8,
    EndToEnd,
}

/// Where a classifier has its background class.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Background {
    First,
    Last,
}

impl At<ShortOr<OutputKind, ModelOutput>> {
    /// The long form.
    pub fn stated(&self) -> ModelOutput {
        self.value.clone().into_long(|kind| ModelOutput { kind, head: None, normalised: None, background: None })
    }

    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        let output = self.stated();
        if output.kind != OutputKind::Boxes && (output.head.is_some() || output.normalised.is_some()) {
            errors.push(self.error("`head` and `normalised` go with `kind: boxes`").help("remove them"));
        }
        if output.background.is_some() && !matches!(output.kind, OutputKind::Classes | OutputKind::ClassNumbers) {
            errors.push(self.error("`background` goes with `kind: classes`").help("remove it"));
        }
    }
}

impl At<ModelInput> {
    /// The checks that need the shape are made when the model is described.
    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        if self.std.contains(&0.0) {
            errors.push(self.error("`std` holds a 0").help("values are divided by it; 255 maps pixels to 0…1"));
        }
        if self.crop.is_some_and(|share| self.resize != Some(Resize::Crop) || !(0.1..=1.0).contains(&share)) {
            let error = self.error("`crop` is a share from 0.1 to 1, and goes with `resize: crop`");
            errors.push(error.help("write it like `crop: 0.875`"));
        }
        if self.fill.is_some() && self.has_preprocessing() {
            let error = self.error("an input with a `fill` is not preprocessed");
            errors.push(error.help("remove `fill`, or else `mean`, `std` and `resize`"));
        }
    }
}

impl ModelInput {
    /// Whether the recipe asks for samples to be changed on their way in.
    pub fn has_preprocessing(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty() || self.resize.is_some()
    }
}
