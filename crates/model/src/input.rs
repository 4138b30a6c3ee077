//! One input of a model with every default filled in, as templates and the catalog's scripts see it.

use crate::arrays::Array;
use crate::file::{Quantization, Tensor};
use boardrig_core::{Error, Result};
use boardrig_recipe::{Color, Layout, ModelInput, Resize};
use serde::Serialize;

const MAX_VALUES: u64 = 1 << 28;
/// An input with more has one `mean` and one `std` for all, as a waveform does.
const MAX_CHANNELS: u64 = 8192;
/// The types that can hold pixels.
const IMAGE_TYPES: [&str; 5] = ["float32", "float16", "float64", "uint8", "int8"];
const CHECK_SHAPE: &str = "check `shape` and `layout`";

/// An input, and how samples are brought to it.
#[derive(Clone, Debug, Serialize)]
pub struct Input {
    pub name: String,
    pub shape: Vec<u64>,
    pub layout: Layout,
    pub height: Option<u64>,
    pub width: Option<u64>,
    pub color: Color,
    pub resize: Resize,
    pub crop: f64,
    #[serde(rename = "type")]
    pub element: &'static str,
    pub fill: Option<f64>,
    pub limit: Option<u64>,
    pub quantization: Option<Quantization>,
    /// For each channel.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

impl Input {
    /// `samples` has this input's array from each of the model's datasets, if they all have one.
    pub(crate) fn new(tensor: &Tensor, shape: Vec<u64>, stated: &ModelInput, samples: &[&Array]) -> Result<Input> {
        let values = shape.iter().try_fold(1u64, |product, size| product.checked_mul(*size));
        if values.is_none_or(|values| values > MAX_VALUES) {
            let message = format!("an input has at most {MAX_VALUES} values, and {} has {shape:?}", tensor.name);
            return Err(Error::failed(message).help(CHECK_SHAPE));
        }
        let layout = stated.layout.unwrap_or(match shape[..] {
            [_, first, _, 1 | 3] if first != 1 && first != 3 => Layout::Nhwc,
            _ => Layout::Nchw,
        });
        let (channels, height, width) = match (layout, &shape[..]) {
            (Layout::Nchw, &[_, channels, height, width]) | (Layout::Nhwc, &[_, height, width, channels]) => {
                (channels, Some(height), Some(width))
            }
            (Layout::Nchw, &[_, channels, ..]) | (Layout::Nhwc, &[_, .., channels]) => (channels, None, None),
            _ => (1, None, None),
        };
        let can_be_image = height.is_some() && values != Some(0) && IMAGE_TYPES.contains(&tensor.element);
        let natural_color = match channels {
            1 if can_be_image => Color::Gray,
            3 if can_be_image => Color::Rgb,
            _ => Color::None,
        };
        let is_fed_as_it_is = !stated.has_preprocessing()
            && !samples.is_empty()
            && samples.iter().all(|array| is_ready(array, tensor, &shape));
        let default_color = if is_fed_as_it_is || stated.fill.is_some() { Color::None } else { natural_color };
        let input = Input {
            name: tensor.name.clone(),
            shape,
            layout,
            height,
            width,
            color: stated.color.unwrap_or(default_color),
            resize: stated.resize.unwrap_or_default(),
            crop: stated.crop.unwrap_or(1.0),
            element: tensor.element,
            fill: stated.fill,
            limit: tensor.limit,
            quantization: tensor.quantization,
            mean: per_channel(&stated.mean, channels, 0.0)?,
            std: per_channel(&stated.std, channels, 1.0)?,
        };
        let like_rgb = if input.color == Color::Bgr { Color::Rgb } else { input.color };
        if input.color != Color::None && like_rgb != natural_color {
            let message = format!("this `color` does not fit an input with {channels} channels of {}", input.element);
            return Err(Error::failed(message).help(CHECK_SHAPE));
        }
        input.check_values(stated)?;
        Ok(input)
    }

    fn check_values(&self, stated: &ModelInput) -> Result<()> {
        let is_float = self.element.starts_with("float");
        let is_scaled = self.mean.iter().any(|mean| *mean != 0.0) || self.std.iter().any(|std| *std != 1.0);
        if is_scaled && !is_float && self.quantization.is_none() {
            let error =
                Error::failed(format!("input {} is {}, so it takes no `mean` or `std`", self.name, self.element));
            return Err(error.help("remove them: such a model scales its input itself"));
        }
        if self.color != Color::None && !stated.std.is_empty() && stated.std.iter().all(|std| std.abs() < 1.0) {
            let error = Error::failed("`std` is for pixels from 0 to 1, and pixels run from 0 to 255");
            return Err(error.help("multiply `mean` and `std` by 255"));
        }
        if let Some(fill) = self.fill
            && !is_float
            && (fill.fract() != 0.0 || !integer_range(self.element).contains(&fill))
        {
            return Err(Error::failed(format!("input {} is {}, and cannot hold {fill}", self.name, self.element)));
        }
        Ok(())
    }
}

/// The values of a type such as `int8`, `uint16` or `bool`.
fn integer_range(element: &str) -> std::ops::Range<f64> {
    let bits = element.trim_start_matches(char::is_alphabetic).parse().unwrap_or(1);
    let count = 2f64.powi(bits);
    if element.starts_with("int") { -count / 2.0..count / 2.0 } else { 0.0..count }
}

/// Whether samples have the input's own shape, and a type that pixels do not have.
fn is_ready(array: &Array, tensor: &Tensor, shape: &[u64]) -> bool {
    let has_shape = array.sample == shape || Some(&array.sample[..]) == shape.get(1..);
    has_shape && array.element != "uint8" && (array.element == tensor.element || array.element.starts_with("float"))
}

fn per_channel(values: &[f64], channels: u64, default: f64) -> Result<Vec<f64>> {
    if values.len() <= 1 {
        let count = if (1..=MAX_CHANNELS).contains(&channels) { channels } else { 1 };
        return Ok(vec![values.first().copied().unwrap_or(default); count as usize]);
    }
    if values.len() as u64 != channels {
        let error = Error::failed(format!("`mean` and `std` need one value, or one for each of {channels} channels"));
        return Err(error.help(CHECK_SHAPE));
    }
    Ok(values.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fill_must_lie_within_its_type() {
        assert_eq!(integer_range("uint8"), 0.0..256.0);
        assert_eq!(integer_range("int16"), -32768.0..32768.0);
        assert_eq!(integer_range("bool"), 0.0..2.0);
    }
}
