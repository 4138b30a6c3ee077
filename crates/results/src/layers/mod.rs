//! What is known of each layer of a conversion: where it runs, in which precision, for how long, and what it costs in
//! accuracy.
//!
//! Several stages each write a part of that to a `layers.json`, already under the names of the user's own nodes. A
//! [`Profile`] lays them over each other.

mod profile;

pub use profile::{Profile, TimeChange};

use crate::metrics::stats;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// The name of that file.
pub const LAYERS_FILE: &str = "layers.json";
/// The device of a layer that is not on an accelerator.
pub const CPU: &str = "CPU";
/// The precision of a layer that has not been raised.
pub const INT8: &str = "int8";

/// One `layers.json`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Layers {
    /// In the order in which they run.
    pub layers: Vec<Layer>,
    pub notes: Vec<String>,
    pub analysed: Option<Analysed>,
}

/// What the analysis of the layers' errors says of the whole model.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Analysed {
    /// With every layer rounded at once.
    pub error: f64,
    pub samples: usize,
}

/// A node of the user's model with those that are fused into it, or an operator that the runtime has added.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Layer {
    pub name: String,
    pub op: String,
    pub device: Option<String>,
    pub precision: Option<String>,
    pub subgraph: Option<u32>,
    pub ms: Option<f64>,
    /// Whether the time is only a compiler's estimate.
    #[serde(rename(serialize = "estimated"))]
    pub is_estimated: bool,
    /// The model's `output_error` if only this layer is rounded: its weights, and the tensors that it makes.
    pub error: Option<f64>,
    pub weights_error: Option<f64>,
    pub activations_error: Option<f64>,
    /// The same for the tensors that it gets from other layers. It is not part of `error`.
    pub inputs_error: Option<f64>,
    /// How many values its weights have, for a layer that has an error.
    pub weights: Option<u64>,
    /// The vendor's own figures, by heading.
    pub figures: IndexMap<String, Option<f64>>,
    pub fused: Vec<String>,
    #[serde(skip_serializing)]
    pub is_added: bool,
}

impl Layer {
    /// Whether it runs on the CPU.
    pub fn is_on_cpu(&self) -> bool {
        self.device.as_deref() == Some(CPU)
    }

    fn is_on_accelerator(&self) -> bool {
        self.device.is_some() && !self.is_on_cpu()
    }

    /// Which of its two errors is the larger.
    pub fn cause(&self) -> Option<&'static str> {
        Some(if self.weights_error? > self.activations_error? { "weights" } else { "activations" })
    }

    /// Takes whatever a later stage knows.
    fn update(&mut self, later: Layer) {
        self.device = later.device.or(self.device.take());
        self.precision = later.precision.or(self.precision.take());
        self.subgraph = later.subgraph.or(self.subgraph);
        if later.ms.is_some() {
            self.ms = later.ms;
            self.is_estimated = later.is_estimated;
            self.fused = later.fused;
        }
        if later.error.is_some() {
            self.error = later.error;
            self.weights = later.weights;
            self.weights_error = later.weights_error;
            self.activations_error = later.activations_error;
            self.inputs_error = later.inputs_error;
        }
        self.figures.extend(later.figures);
    }
}

/// The user's layers that run on the CPU although others run on an accelerator, each with whether it lies between two
/// of those and so splits the model.
pub fn fallbacks(layers: &[Layer]) -> Vec<(&Layer, bool)> {
    let first = layers.iter().position(Layer::is_on_accelerator);
    let Some((first, last)) = first.zip(layers.iter().rposition(Layer::is_on_accelerator)) else { return Vec::new() };
    let on_cpu = layers.iter().enumerate().filter(|(_, layer)| layer.is_on_cpu() && !layer.is_added);
    on_cpu.map(|(position, layer)| (layer, (first..last).contains(&position))).collect()
}

impl Layers {
    /// The layers in int8, with those first that raising is likeliest to cure. A tensor needs both of its sides raised.
    pub fn ranked(&self) -> Vec<&Layer> {
        let mut scored = Vec::new();
        for layer in &self.layers {
            if let Some(error) = layer.error {
                scored.push((error.hypot(layer.inputs_error.unwrap_or(0.0)), layer));
            }
        }
        scored.sort_by(|one, other| other.0.total_cmp(&one.0));
        scored.into_iter().map(|(_, layer)| layer).collect()
    }

    /// The first of several traces, with each layer's median time over all of them.
    pub fn median(traces: Vec<Layers>) -> Option<Layers> {
        let mut times: HashMap<String, Vec<f64>> = HashMap::new();
        let mut first = None;
        for mut trace in traces {
            trace.number_repeats();
            for layer in &trace.layers {
                times.entry(layer.name.clone()).or_default().extend(layer.ms);
            }
            first.get_or_insert(trace);
        }
        let mut first = first?;
        for layer in &mut first.layers {
            layer.ms = stats::median(&times[&layer.name]);
        }
        Some(first)
    }

    /// A runtime may give several of its own operators one name.
    fn number_repeats(&mut self) {
        let mut counts: HashMap<String, usize> = HashMap::new();
        for layer in &mut self.layers {
            let count = counts.entry(layer.name.clone()).or_default();
            *count += 1;
            if *count > 1 {
                layer.name += &format!(" ({count})");
            }
        }
    }
}
