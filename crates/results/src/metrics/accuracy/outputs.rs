//! `outputs.json`, in which the reference stage says what each of a model's outputs is.

use crate::metrics::detection::Head;
use boardrig_core::Error;
use serde::Deserialize;

/// A model's outputs, as the float model and the labels showed them to be.
#[derive(Default, Deserialize)]
pub struct Outputs {
    pub outputs: Vec<Output>,
    pub labelled: Option<Labelled>,
    pub head: Option<Head>,
    pub unused_labels: Option<UnusedLabels>,
}

/// The output that the samples' classes are for.
#[derive(Deserialize)]
pub struct Labelled {
    pub output: usize,
    /// What to add to a label to get its class in that output: 1 behind a background class.
    pub offset: i64,
}

/// Why the samples' labels fit no output.
#[derive(Deserialize)]
pub struct UnusedLabels {
    pub message: String,
    pub help: String,
}

/// What an output's values mean, which chooses its scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Classes,
    /// The best class first.
    ClassNumbers,
    Boxes,
    Embedding,
    Mask,
    #[default]
    Values,
}

/// One output. It has a row for each sample, or for each run if it does not have the batch first.
#[derive(Default, Deserialize)]
pub struct Output {
    pub name: String,
    pub kind: Kind,
    pub rows: usize,
    /// That of one row.
    pub shape: Vec<usize>,
    /// How many more rows a runner gives, for the repeats that fill the last batch.
    #[serde(default)]
    pub filler: usize,
    /// If its size depends on the data: how many values each of the float model's rows has before its padding.
    pub lengths: Option<Vec<usize>>,
    /// For scores of classes, also in a mask.
    pub choice: Option<Choice>,
    pub apart: Option<Apart>,
}

impl Output {
    /// Whether its values name classes, so that their size means nothing.
    pub(super) fn holds_class_numbers(&self) -> bool {
        self.kind == Kind::ClassNumbers || (self.kind == Kind::Mask && self.choice.is_none())
    }
}

/// How scores choose a class: the best of `classes` that lie `stride` apart, or one against a `threshold`.
#[derive(Clone, Copy, Deserialize)]
pub struct Choice {
    pub classes: usize,
    pub stride: usize,
    pub threshold: Option<f32>,
}

/// Channels that are judged apart from the rest, whose larger numbers would hide their errors.
#[derive(Deserialize)]
pub struct Apart {
    pub channels: Vec<bool>,
    /// How many values in a row belong to one channel before the next begins.
    pub stride: usize,
    pub are_probabilities: bool,
}

impl Apart {
    /// Whether this place in a row belongs to one of them.
    pub(super) fn has(&self, place: usize) -> bool {
        let channel = place.checked_div(self.stride).and_then(|step| step.checked_rem(self.channels.len()));
        channel.is_some_and(|channel| self.channels[channel])
    }
}

/// Only a reference stage other than the catalog's can cause this.
pub(in crate::metrics) fn mismatch() -> Error {
    Error::failed("outputs.json does not describe the float model's outputs")
}
