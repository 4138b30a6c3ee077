//! Gives every dynamic size of a model's inputs a number.
//!
//! The recipe goes first, then the datasets' arrays, and a batch that is still open is 1. Any other size changes the
//! time that is measured, so it is never guessed.

use crate::arrays::Array;
use crate::file::{Dimension, Tensor};
use boardrig_core::{Error, Result};
use std::collections::HashMap;

/// The sizes that the names of dynamic dimensions stand for.
#[derive(Default)]
pub struct Sizes(HashMap<String, u64>);

impl Sizes {
    /// Takes the shape that a recipe states for an input.
    pub(crate) fn state(&mut self, tensor: &Tensor, shape: &[u64]) -> Result<()> {
        if !tensor.fits(shape) {
            let message = format!("input {} has the shape {}, not {shape:?}", tensor.name, tensor.shape_text());
            return Err(Error::failed(message).help("state only the sizes that the file leaves open, or no `shape`"));
        }
        self.learn(tensor, shape);
        Ok(())
    }

    /// The shape of an input that the samples of this array have, with or without a batch, if they fit it.
    pub fn of_samples(&mut self, tensor: &Tensor, array: &Array) -> Option<Vec<u64>> {
        let batch = match tensor.shape.as_deref() {
            Some([Dimension::Fixed(size), ..]) => *size,
            Some([Dimension::Dynamic(name), ..]) => self.0.get(name).copied().unwrap_or(1),
            _ => 1,
        };
        let batched = [&[batch], &array.sample[..]].concat();
        let shape = [batched, array.sample.clone()].into_iter().find(|shape| tensor.fits(shape))?;
        self.learn(tensor, &shape);
        Some(shape)
    }

    /// Takes the sizes of the named dimensions from a shape that fits the input.
    pub fn learn(&mut self, tensor: &Tensor, shape: &[u64]) {
        for (dimension, size) in tensor.shape.iter().flatten().zip(shape) {
            if let Dimension::Dynamic(name) = dimension
                && !name.is_empty()
            {
                self.0.entry(name.clone()).or_insert(*size);
            }
        }
    }

    /// Each size of an input that is fixed, has a known name, or is its batch.
    pub fn settled(&self, dimensions: &[Dimension]) -> Vec<Option<u64>> {
        let names_batch = dimensions.iter().any(|dimension| dimension.is_named("batch"));
        let mut sizes = Vec::new();
        for (position, dimension) in dimensions.iter().enumerate() {
            let is_batch = dimension.is_named("batch") || (position == 0 && dimensions.len() > 1 && !names_batch);
            sizes.push(match dimension {
                Dimension::Fixed(size) => Some(*size),
                Dimension::Dynamic(name) if is_batch => Some(self.0.get(name).copied().unwrap_or(1)),
                Dimension::Dynamic(name) => self.0.get(name).copied(),
            });
        }
        sizes
    }

    /// The shape of an input that nothing else has settled, or an error that shows the line to add.
    pub(crate) fn complete(&self, tensor: &Tensor) -> Result<Vec<u64>> {
        let Some(dimensions) = &tensor.shape else { return Err(open(tensor, "1, …")) };
        let sizes = self.settled(dimensions);
        let mut shown = Vec::new();
        for (size, dimension) in sizes.iter().zip(dimensions) {
            shown.push(size.map_or_else(|| dimension.to_string().to_uppercase(), |size| size.to_string()));
        }
        sizes.into_iter().collect::<Option<_>>().ok_or_else(|| open(tensor, &shown.join(", ")))
    }
}

fn open(tensor: &Tensor, sizes: &str) -> Error {
    let error = Error::failed(format!("input {} has a dynamic size: {}", tensor.name, tensor.shape_text()));
    error.help(format!("give the model a number for each: `input: [{{name: {:?}, shape: [{sizes}]}}]`", tensor.name))
}
