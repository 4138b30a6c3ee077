//! One output's values from both models, brought to the same rows.

use super::outputs::{self, Output};
use boardrig_core::{Error, Result};

/// Models mask a logit with the lowest float as often as with minus infinity.
const MASKED: f32 = -1e30;

/// Floats in memory, or in a mapped file.
pub struct Values {
    floats: Box<dyn AsRef<[f32]>>,
    count: usize,
}

impl Values {
    /// Wraps whatever holds the floats.
    pub fn new(floats: impl AsRef<[f32]> + 'static) -> Values {
        Values { count: floats.as_ref().len(), floats: Box::new(floats) }
    }
}

impl std::ops::Deref for Values {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &(*self.floats).as_ref()[..self.count]
    }
}

/// One output of one model, as `count` rows of the same width.
pub struct Tensor {
    pub count: usize,
    pub values: Values,
}

impl Tensor {
    /// Rows of any lengths, with zeros behind them up to `width`.
    pub fn padded<'a>(rows: impl Iterator<Item = &'a [f32]>, width: usize) -> Tensor {
        let mut values = Vec::new();
        let mut count = 0;
        for row in rows {
            count += 1;
            values.extend(row);
            values.resize(count * width, 0.0);
        }
        Tensor { count, values: Values::new(values) }
    }

    /// How many values a row has.
    pub fn width(&self) -> usize {
        self.values.len() / self.count.max(1)
    }

    /// One sample's values.
    pub fn row(&self, row: usize) -> &[f32] {
        let width = self.width();
        &self.values[row * width..][..width]
    }

    /// Each sample's values.
    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        (0..self.count).map(|row| self.row(row))
    }
}

/// Whether a value of the float model can be calculated with.
pub(super) fn is_number(value: f32) -> bool {
    value.is_finite() && value > MASKED
}

/// One output of the float model and of the converted one, with the same number and width of rows.
pub struct Pair<'a> {
    /// Its place among the model's outputs.
    pub index: usize,
    pub output: &'a Output,
    pub float: Tensor,
    pub converted: Tensor,
    /// If its size depends on the data: how many values each of the converted rows has before its padding.
    pub converted_lengths: Option<Vec<usize>>,
}

impl<'a> Pair<'a> {
    /// `lengths` is how many values each of the converted model's runs gave, if its runner says.
    pub fn new(
        index: usize,
        output: &'a Output,
        float: Values,
        mut converted: Values,
        lengths: Option<Vec<usize>>,
    ) -> Result<Pair<'a>> {
        let count = output.rows;
        let width: usize = output.shape.iter().product();
        if count == 0 || float.len() != count * width {
            return Err(outputs::mismatch());
        }
        let float = Tensor { count, values: float };
        let lengths = match &output.lengths {
            Some(_) if lengths.is_none() && converted.len() == count * width => None,
            Some(own) => Some(lengths.unwrap_or_else(|| own.clone())),
            None => None,
        };
        if let Some(lengths) = lengths {
            return Pair::of_varying_size(index, output, &float, &converted, lengths);
        }
        if converted.len() != count * width && converted.len() != (count + output.filler) * width {
            return Err(Error::failed(format!(
                "output {index} has {} values, and the float model's {}: {count} times the shape {:?}",
                converted.len(),
                count * width,
                output.shape
            )));
        }
        converted.count = count * width;
        Ok(Pair { index, output, float, converted: Tensor { count, values: converted }, converted_lengths: None })
    }

    fn of_varying_size(
        index: usize,
        output: &'a Output,
        float: &Tensor,
        mut converted: &[f32],
        lengths: Vec<usize>,
    ) -> Result<Pair<'a>> {
        let total = lengths.iter().fold(0, |total: usize, length| total.saturating_add(*length));
        if lengths.len() != float.count || total != converted.len() {
            let message = format!("output {index} has {} values, which are not {} runs", converted.len(), float.count);
            let help = "its size depends on the data, so write it with `write_outputs`, which lists each run's size";
            return Err(Error::failed(message).help(help));
        }
        let width = lengths.iter().copied().fold(float.width(), usize::max);
        let rows = lengths.iter().filter_map(|length| converted.split_off(..*length));
        let converted = Tensor::padded(rows, width);
        let float = Tensor::padded(float.rows(), width);
        Ok(Pair { index, output, float, converted, converted_lengths: Some(lengths) })
    }

    /// As a sentence has it.
    pub(in crate::metrics) fn name(&self) -> String {
        format!("`{}`", self.output.name)
    }

    /// Each sample's converted values, and the float model's.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&[f32], &[f32])> {
        self.converted.rows().zip(self.float.rows())
    }

    pub(super) fn check_non_finite(&self) -> Result<()> {
        let index = self.index;
        for (&converted, &float) in self.converted.values.iter().zip(self.float.values.iter()) {
            if is_number(float) {
                if !converted.is_finite() {
                    return Err(Error::failed(format!(
                        "output {index} holds NaN or infinity, unlike the float model's"
                    )));
                }
            } else if !is_same_gap(converted, float) {
                let message = format!("output {index} holds {converted:e} where the float model's holds {float:e}");
                return Err(Error::failed(message));
            }
        }
        Ok(())
    }
}

/// Whether both models have the same thing in place of a number.
fn is_same_gap(converted: f32, float: f32) -> bool {
    converted == float || (converted.is_nan() && float.is_nan()) || (converted <= MASKED && float <= MASKED)
}
