//! What a model is, before any converter sees it.
//!
//! `file` reads a model's own account of its inputs, outputs and precision. `description` completes that with what the
//! recipe states and what the `arrays` of its datasets show, and is what templates see as `model`. `demands` holds the
//! result against what a backend accepts, and `overrides` gives single nodes their own precision or device.

pub mod arrays;
mod demands;
mod description;
mod file;
mod input;
mod overrides;
mod shape;

pub use demands::Demands;
pub use description::{Description, Stated};
pub use file::{Dimension, Format, ModelFile, Tensor, is_quantised};
pub use input::Input;
pub use overrides::{Network, Overrides};
pub use shape::Sizes;
