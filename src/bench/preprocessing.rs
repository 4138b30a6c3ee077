//! How images are brought to a model's input. No file says that, so it is the usual way for that kind of model unless
//! the command line gives another. It changes the score, so what was used is said beside it.

use super::data::Data;
use super::models::Model;
use super::shapes::Shapes;
use boardrig_core::{Error, Result};
use boardrig_model::{Dimension, Tensor};
use boardrig_recipe::Resize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};

const IMAGENET_MEAN: [f64; 3] = [123.675, 116.28, 103.53];
const IMAGENET_STD: [f64; 3] = [58.395, 57.12, 57.375];
/// The strides of a YOLO model's grids.
const STRIDES: [u64; 3] = [8, 16, 32];
const HEADING: &str = "For images";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Subtracted from pixels that run from 0 to 255: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true, value_parser = finite)]
    #[arg(help_heading = HEADING)]
    mean: Vec<f64>,
    /// Then divides them; 255 maps pixels to 0…1
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = finite, help_heading = HEADING)]
    std: Vec<f64>,
    /// How an image is brought to the input's size
    #[arg(long, value_name = "HOW", value_parser = resize_parser(), help_heading = HEADING)]
    resize: Option<Resize>,
}

fn finite(written: &str) -> Result<f64, &'static str> {
    written.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("this is not a number")
}

fn resize_parser() -> impl TypedValueParser<Value = Resize> {
    PossibleValuesParser::new(["stretch", "crop", "letterbox"]).try_map(|name| serde_json::from_value(json!(name)))
}

/// That of a model's image input.
pub struct Preprocessing {
    pub input: String,
    resize: Resize,
    mean: Vec<f64>,
    std: Vec<f64>,
    /// What was used and how to change it, where a score depends on it.
    pub note: Option<String>,
}

impl Args {
    fn is_given(&self) -> bool {
        self.scales() || self.resize.is_some()
    }

    fn scales(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty()
    }

    /// Options that no model has an input for would be ignored.
    pub fn check_applies(&self, models: &[Model]) -> Result<()> {
        if self.is_given() && models.iter().all(|model| image_input(model).is_none()) {
            let error = Error::usage("`--mean`, `--std` and `--resize` are for images, and no model takes one");
            return Err(error.help("remove them, and give `--data` tensors that are ready for the model"));
        }
        Ok(())
    }

    /// `None` if the model takes no image, or the data's tensors are fed as they are.
    pub fn choose(&self, model: &Model, shapes: &Shapes, data: Option<&Data>) -> Option<Preprocessing> {
        let input = image_input(model)?;
        if !self.is_given() && data.is_some_and(|data| !data.has_pixels()) {
            return None;
        }
        let (kind, mut chosen) = usual(model, input, &shapes.of(input));
        chosen.resize = self.resize.unwrap_or(chosen.resize);
        if self.scales() {
            chosen.mean.clone_from(&self.mean);
            chosen.std.clone_from(&self.std);
        }
        let takes_pixels = !input.element.starts_with("float");
        let is_stated = self.resize.is_some() && (self.scales() || takes_pixels);
        if data.is_some() && !is_stated {
            let why = if self.is_given() { "The rest is".to_owned() } else { format!("This is usual for {kind}, but") };
            let used = chosen.options();
            chosen.note = Some(format!("Images were prepared with `{used}`. {why} a guess, which changes the score."));
        }
        Some(chosen)
    }
}

/// The first input that can hold an image with 1 or 3 channels.
fn image_input(model: &Model) -> Option<&Tensor> {
    model.file.inputs.iter().find(|input| {
        let Some([_, first, _, last]) = input.shape.as_deref() else { return false };
        let has_colours =
            matches!(first, Dimension::Fixed(1 | 3) | Dimension::Dynamic(_)) || matches!(last, Dimension::Fixed(1 | 3));
        has_colours && (input.element.starts_with("float") || input.element.ends_with("int8"))
    })
}

/// The kind of model, and how most of that kind were trained.
fn usual(model: &Model, input: &Tensor, shape: &[Option<u64>]) -> (&'static str, Preprocessing) {
    let channels_last = matches!(shape, [_, first, _, Some(1 | 3)] if !matches!(first, Some(1 | 3)));
    let (channels, sides) = if channels_last { (shape[3], &shape[1..3]) } else { (shape[1], &shape[2..]) };
    let (kind, resize, mean, std): (_, _, &[f64], &[f64]) = match channels {
        _ if is_detector(model, sides) => ("a detector", Resize::Letterbox, &[], &[255.0]),
        Some(1) => ("a model of grey images", Resize::Stretch, &[], &[255.0]),
        _ if channels_last => ("a TensorFlow model", Resize::Crop, &[127.5], &[127.5]),
        _ => ("a PyTorch model", Resize::Crop, &IMAGENET_MEAN, &IMAGENET_STD),
    };
    let mut usual = Preprocessing { input: input.name.clone(), resize, mean: Vec::new(), std: Vec::new(), note: None };
    // An input of integers takes the pixels themselves.
    if input.element.starts_with("float") {
        usual.mean = mean.to_vec();
        usual.std = std.to_vec();
    }
    (kind, usual)
}

/// Whether the outputs look like a YOLO head: a row for each anchor or each box, or a map for each stride.
fn is_detector(model: &Model, sides: &[Option<u64>]) -> bool {
    let cells: Option<u64> = match sides {
        [Some(height), Some(width)] => Some(STRIDES.iter().map(|stride| (height / stride) * (width / stride)).sum()),
        _ => None,
    };
    let shapes: Vec<_> = model.file.outputs.iter().filter_map(|output| output.shape.as_deref()).collect();
    let counts_anchors = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => cells.is_some_and(|cells| cells > 0 && [cells, 3 * cells].contains(size)),
        Dimension::Dynamic(name) => name.to_lowercase().contains("anchor"),
    };
    let has_rows = shapes.iter().any(|shape| match shape {
        [_, first, last] => counts_anchors(first) || counts_anchors(last) || matches!(last, Dimension::Fixed(4 | 6)),
        _ => false,
    });
    has_rows || shapes.iter().filter(|shape| shape.len() >= 4).count() >= STRIDES.len()
}

impl Preprocessing {
    /// Adds it to the input's entry in the recipe.
    pub fn add_to(&self, input: &mut Value) {
        input["resize"] = json!(self.resize);
        for (key, values) in [("mean", &self.mean), ("std", &self.std)] {
            if !values.is_empty() {
                input[key] = json!(values);
            }
        }
    }

    /// As the options that would ask for it.
    fn options(&self) -> String {
        let mut options = format!("--resize {}", json!(self.resize).as_str().unwrap_or_default());
        for (name, values) in [("mean", &self.mean), ("std", &self.std)] {
            if !values.is_empty() {
                options += &format!(" --{name} {}", Vec::from_iter(values.iter().map(f64::to_string)).join(","));
            }
        }
        options
    }
}
