//! A model's file, in the terms that all formats share. Files are mapped and their weights are skipped, so that one of
//! many gigabytes is read at once.

mod gguf;
mod onnx;
mod tflite;

use boardrig_core::{Context, Error, Result};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

/// The precision of a model that has nothing to say otherwise.
pub(crate) const FP32: &str = "fp32";

/// A format that boardrig can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Onnx,
    Tflite,
    Gguf,
}

impl Format {
    /// In the order in which one is chosen to describe a model that has several.
    pub const ALL: [Format; 3] = [Format::Onnx, Format::Tflite, Format::Gguf];

    /// Its extension, which is also its name in recipes.
    pub fn name(self) -> &'static str {
        match self {
            Format::Onnx => boardrig_recipe::ONNX,
            Format::Tflite => "tflite",
            Format::Gguf => "gguf",
        }
    }

    /// The format with this name, in any letter case.
    pub fn named(name: &str) -> Option<Format> {
        Format::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(name))
    }

    /// The format that a file's extension names.
    pub fn of_path(path: &Path) -> Option<Format> {
        Format::named(path.extension()?.to_str()?)
    }

    fn title(self) -> &'static str {
        match self {
            Format::Onnx => "ONNX",
            Format::Tflite => "TensorFlow Lite",
            Format::Gguf => "GGUF",
        }
    }

    fn damaged(self) -> Error {
        let message = format!("the model's file is not {}, or is cut short", self.title());
        Error::failed(message).help("export or download it again")
    }
}

/// What a model's file says of itself.
#[derive(Clone, Debug, Default)]
pub struct ModelFile {
    /// How its weights are stored, such as `fp32`, `int8`, `int8-dynamic` or `q4_k_m`.
    pub precision: String,
    /// Without those that have a default value.
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The files beside it that hold its weights, each with the fewest bytes that it must have.
    pub weights: BTreeMap<String, u64>,
    /// ONNX's nodes, in order.
    pub nodes: Vec<Node>,
    /// The version of ONNX's own operators, if it uses any.
    pub opset: Option<i64>,
    /// ONNX's IR version.
    pub ir_version: Option<i64>,
}

/// An input or an output.
#[derive(Clone, Debug, Default)]
pub struct Tensor {
    pub name: String,
    /// NumPy's name for its type, such as `float32`, or else what it is instead, such as `sequence`.
    pub element: &'static str,
    /// `None` if the file leaves even the number of dimensions open.
    pub shape: Option<Vec<Dimension>>,
    pub quantization: Option<Quantization>,
    /// How many rows the smallest table has that it indexes, as token numbers do.
    pub limit: Option<u64>,
}

/// An integer stands for `(integer - zero_point) * scale`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Quantization {
    pub scale: f64,
    pub zero_point: i64,
}

/// One size of a shape.
#[derive(Clone, Debug, PartialEq)]
pub enum Dimension {
    Fixed(u64),
    /// With its name, which may be empty. Dimensions of one name have one size.
    Dynamic(String),
}

impl Dimension {
    /// Whether it is dynamic, with this lower-case word in its name.
    pub fn is_named(&self, word: &str) -> bool {
        matches!(self, Dimension::Dynamic(name) if name.to_lowercase().contains(word))
    }

    /// Its size, unless that is dynamic.
    pub fn fixed(&self) -> Option<u64> {
        match self {
            Dimension::Fixed(size) => Some(*size),
            Dimension::Dynamic(_) => None,
        }
    }
}

/// One operation of a network.
#[derive(Clone, Debug)]
pub struct Node {
    /// Made from its first output's, if it has none of its own.
    pub name: String,
    pub operator: String,
    /// Empty for ONNX's own operators.
    pub domain: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl ModelFile {
    /// Reads the file at this path. Its weight files need not be there.
    pub fn read(path: &Path, format: Format) -> Result<ModelFile> {
        let reading = || format!("cannot read {}", path.display());
        if !path.metadata().context(reading)?.is_file() {
            return Err(Error::failed(format!("{} is not a file", path.display())));
        }
        let file = std::fs::File::open(path).context(reading)?;
        // SAFETY: the bytes are only parsed, with every offset checked, and the map ends with this call.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.context(reading)?;
        ModelFile::parse(&bytes, format)
    }

    /// Reads a file's content.
    pub fn parse(bytes: &[u8], format: Format) -> Result<ModelFile> {
        if bytes.starts_with(b"version https://git-lfs") {
            let error = Error::failed("the model's file is only a Git LFS pointer");
            return Err(error.help("run `git lfs pull` where it came from"));
        }
        match format {
            Format::Onnx => onnx::parse(bytes),
            Format::Tflite => tflite::parse(bytes).ok_or_else(|| format.damaged()),
            Format::Gguf => gguf::parse(bytes),
        }
    }
}

/// Whether a model of this precision has lost its float weights.
pub fn is_quantised(precision: &str) -> bool {
    !["fp64", FP32, "fp16", "bf16", "f32", "f16"].contains(&precision)
}

/// The precision of a model that is not quantised: that of most of its values, given as counts by type.
fn float_precision(values: impl IntoIterator<Item = (&'static str, u64)>) -> Option<&'static str> {
    let mut counts = BTreeMap::<&str, u64>::new();
    for (element, count) in values {
        let precision = match element {
            "float64" => "fp64",
            "float32" => FP32,
            "float16" => "fp16",
            "bfloat16" => "bf16",
            _ => continue,
        };
        let total = counts.entry(precision).or_default();
        *total = total.saturating_add(count);
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(precision, _)| precision)
}

/// How many values a tensor of these sizes has.
fn value_count(sizes: impl IntoIterator<Item = i64>) -> u64 {
    sizes.into_iter().fold(1, |count: u64, size| count.saturating_mul(size.unsigned_abs()))
}

impl Tensor {
    /// Whether any size is left open.
    pub fn is_dynamic(&self) -> bool {
        self.shape.as_ref().is_none_or(|shape| shape.iter().any(|size| matches!(size, Dimension::Dynamic(_))))
    }

    /// Whether it can have this shape.
    pub fn fits(&self, shape: &[u64]) -> bool {
        let Some(dimensions) = &self.shape else { return true };
        let mut pairs = dimensions.iter().zip(shape);
        dimensions.len() == shape.len()
            && pairs.all(|(dimension, size)| dimension.fixed().is_none_or(|own| own == *size))
    }

    /// Its shape as messages show it: `[batch, 3, 224, 224]`.
    pub fn shape_text(&self) -> String {
        let Some(shape) = &self.shape else { return "[…]".to_owned() };
        format!("[{}]", Vec::from_iter(shape.iter().map(Dimension::to_string)).join(", "))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Dimension::Fixed(size) => write!(f, "{size}"),
            Dimension::Dynamic(name) if name.is_empty() => f.write_str("?"),
            Dimension::Dynamic(name) => f.write_str(name),
        }
    }
}
