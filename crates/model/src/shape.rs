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
pub(crate) struct Sizes(HashMap<String, u64>);

impl Sizes {
    /// Takes the shape that a recipe states for an input.
    pub fn state(&mut self, tensor: &Tensor, shape: &[u64]) -> Result<()> {
        if !fits(tensor, shape) {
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
        let shape = [batched, array.sample.clone()].into_iter().find(|shape| fits(tensor, shape))?;
        self.learn(tensor, &shape);
        Some(shape)
    }

    fn learn(&mut self, tensor: &Tensor, shape: &[u64]) {
        for (dimension, size) in tensor.shape.iter().flatten().zip(shape) {
            if let Dimension::Dynamic(name) = dimension
                && !name.is_empty()
            {
                self.0.entry(name.clone()).or_insert(*size);
            }
        }
    }

    /// The shape of an input that nothing else has settled, or an error that shows the line to add.
    pub fn complete(&self, tensor: &Tensor) -> Result<Vec<u64>> {
        let Some(dimensions) = &tensor.shape else { return Err(open(tensor, "1, …")) };
        let names_batch = dimensions.iter().any(is_named_batch);
        let mut known = Vec::new();
        let mut shown = Vec::new();
        for (position, dimension) in dimensions.iter().enumerate() {
            let is_batch = is_named_batch(dimension) || (position == 0 && dimensions.len() > 1 && !names_batch);
            let size = match dimension {
                Dimension::Fixed(size) => Some(*size),
                Dimension::Dynamic(name) if is_batch => Some(self.0.get(name).copied().unwrap_or(1)),
                Dimension::Dynamic(name) => self.0.get(name).copied(),
            };
            known.extend(size);
            shown.push(size.map_or_else(|| dimension.to_string().to_uppercase(), |size| size.to_string()));
        }
        if known.len() == dimensions.len() { Ok(known) } else { Err(open(tensor, &shown.join(", "))) }
    }
}

fn is_named_batch(dimension: &Dimension) -> bool {
    matches!(dimension, Dimension::Dynamic(name) if name.to_lowercase().contains("batch"))
}

fn fits(tensor: &Tensor, shape: &[u64]) -> bool {
    let Some(dimensions) = &tensor.shape else { return true };
    let mut pairs = dimensions.iter().zip(shape);
    dimensions.len() == shape.len()
        && pairs.all(|(dimension, size)| !matches!(dimension, Dimension::Fixed(fixed) if fixed != size))
}

fn open(tensor: &Tensor, sizes: &str) -> Error {
    let error = Error::failed(format!("input {} has a dynamic size: {}", tensor.name, tensor.shape_text()));
    error.help(format!("give the model a number for each: `input: [{{name: {:?}, shape: [{sizes}]}}]`", tensor.name))
}
