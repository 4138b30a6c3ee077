//! `kind: backend`: the scripts that convert and run any model on one runtime.
//!
//! A benchmark's `models` brings models and backends together.

use super::{NODES, ONNX, Runner, Step, check_env_names, check_input_names};
use crate::{Node, OneOrMore, Text};
use boardrig_core::{Error, text};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// How one runtime converts, times and runs models. Besides `matrix`, the templates of its stages see `options` and
/// `model`, and on a board `warmup`, `board.params`, `board.machine` (the type's `arch`, or else this machine's) and
/// `board.foreign` (whether those two differ). `model` has `name`, `format`, `precision`, `weights`, `outputs`,
/// `described_by` and `inputs`, each with its `type`, `height` and `width`; `model.input` is the first. A stage's
/// `inputs`, `outputs` and `toolchain` are chosen before a model that a step builds exists, so they should depend only
/// on `model.format` and `model.precision`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Backend {
    /// The precisions that it can convert a model to. The first is the default.
    pub precisions: Vec<String>,
    /// The precisions that need the model's calibration set.
    pub calibrated: Vec<Text>,
    /// Offers the backend on every board whose type lists no backends.
    pub portable: bool,
    /// When `boardrig bench` picks it by itself.
    pub bench: Bench,
    /// Values for the templates of every stage. A stage's own win.
    pub params: BTreeMap<String, Node>,
    /// Paths and references for every stage. A stage's own win.
    pub inputs: BTreeMap<String, Text>,
    /// Environment variables for every stage. A stage's own win.
    pub env: BTreeMap<String, Text>,
    /// The options that a model may set for this backend, with their defaults. Any other option is an error, and the
    /// keys of the option `nodes` must name nodes of the network.
    pub options: Option<Node>,
    /// What `boardrig tune` may change, and what the option `nodes` may say. Templates see the model's nodes and the
    /// expanded overrides as `network`.
    pub tuning: Option<Tuning>,
    /// The format that it converts: `onnx` (the default), or a key of a model's `files`. From a list, it takes the
    /// first that the model has. A model without `onnx` is scored against the backend `float-FORMAT`, such as
    /// `float-tflite`.
    pub takes: Option<OneOrMore<Text>>,
    /// Lets it run a file of its first format unchanged, in the file's own precision and without calibration.
    pub as_given: bool,
    /// Limits on the models that it can take. A model outside them is `unsupported`.
    pub accepts: Accepts,
    /// Default conditions, as templates over `matrix`. Each is checked where its metric exists, unless the benchmark
    /// has its own `require` on that metric.
    pub expect: Vec<Text>,
    /// The most samples that `simulate` is given, or `infer` if there is no `simulate`.
    pub budget: Option<std::num::NonZeroU32>,
    /// Declares that its outputs cannot be scored, which each result then says. Any other backend needs `infer` or
    /// `simulate`.
    pub timing_only: bool,
    /// Times a model that has no file to be scored against, such as a lone `.hef`, instead of refusing it.
    pub times_without_reference: bool,
    /// Takes the scores from the parser of `infer` or `simulate`, which get the reference's outputs as `inputs.float`.
    /// The parser gives the sample count as `scored` and a mean's standard error as `NAME_stderr`. A fact whose name
    /// ends in `_note` becomes a note of the cell.
    pub scores_itself: bool,
    /// The toolchain of the stages that name none.
    pub toolchain: Option<Text>,
    /// Versions that a board's probes must report, such as `runtime: ">=1.24"`.
    pub needs: BTreeMap<String, Text>,
    /// Turns a dataset into the model's samples. Only the backends that give a reference, such as `float`, have it.
    pub prepare: Option<Step>,
    /// A step that converts `inputs.model` into the files that the runtime loads, with `inputs.calibration` if the
    /// precision needs it. Its parsed metrics join the cell's, and it may list each layer's device, precision and
    /// rounding in `layers.json`. That file and the folders `simulator` and `alternative` do not count towards
    /// `model_bytes`.
    pub convert: Option<Step>,
    /// A step that runs `inputs.converted` on `inputs.samples` without a board, and writes the outputs. It also gets
    /// the inputs of `convert`.
    pub simulate: Option<Step>,
    /// A step that turns `inputs.samples` into the files that `time` and `infer` get under that name instead.
    pub pack: Option<Step>,
    /// Runs on the board in each invocation, and its `parse` gives `latency_ms`. It gets `inputs.converted`, one sample
    /// as `inputs.samples`, and the outputs' kinds as `inputs.outputs`.
    pub time: Option<Runner>,
    /// Runs `inputs.converted` on `inputs.samples` on the board, once, and writes the outputs.
    pub infer: Option<Runner>,
    /// Runs on the board without a model, and fails if the runtime is missing. `boardrig boards check` runs it.
    pub check: Option<Runner>,
    /// A step that writes the vendor's own figures for each layer to `layers.json`, for `boardrig profile`. It gets the
    /// inputs of `simulate`.
    pub analyse: Option<Step>,
    /// Has the runtime time each operator on the board, and writes those times in any form. It gets the inputs of
    /// `time`.
    pub trace: Option<Runner>,
    /// A step that turns `inputs.trace` into `layers.json`. It also gets `inputs.model` and `inputs.converted`.
    pub read_trace: Option<Step>,
    /// Measures each layer's effect on the output. Only the backends that give a reference have it.
    pub sensitivity: Option<Step>,
}

/// The options that `boardrig tune` may change on a backend.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Tuning {
    /// Sets of options to try first, such as `[{method: Percentile}]`. They must not change the converted model's
    /// speed.
    pub calibration: Vec<Node>,
    /// Sets of options that change the speed too, such as `[{activations: dynamic}]`.
    pub arithmetic: Vec<Node>,
    /// The precisions that a node can be raised to, the cheapest first.
    pub node_precisions: Vec<Text>,
    /// The device that a node's `on` can move it to, such as `BPU`.
    pub accelerator: Option<String>,
    /// The backend's own keys for a node, beside `precision` and `on`.
    pub node_keys: Vec<String>,
}

impl Tuning {
    /// Whether the option `nodes` can change anything.
    pub fn takes_nodes(&self) -> bool {
        !self.node_precisions.is_empty() || self.accelerator.is_some()
    }
}

/// When `boardrig bench` picks a backend, for a board whose type lists none.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Bench {
    /// The formats of the files that it is picked for, such as `onnx`.
    pub formats: Vec<String>,
    /// The architectures of new hosts to which the runtime is always copied.
    pub send_to: Vec<String>,
    /// Scripts to run on such a host, by parameter name. The JSON that each prints becomes that parameter of the
    /// board's type.
    pub params: BTreeMap<String, String>,
    /// For other architectures: the runtime is copied if this script prints the same on the host as on this machine.
    pub send_if_same: Option<String>,
    /// How to use the host's own runtime when none can be copied to it.
    pub installed: Option<InstalledRuntime>,
}

/// A runtime that is installed on a board.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InstalledRuntime {
    /// A script that succeeds if the board has it.
    pub check: String,
    /// The `params` that the board's type then gets.
    pub params: BTreeMap<String, String>,
    /// How to install it.
    pub help: String,
}

/// The models that a backend can take.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Accepts {
    /// The lowest opset version.
    pub min_opset: Option<i64>,
    /// The highest opset version.
    pub max_opset: Option<i64>,
    /// The highest IR version.
    pub max_ir: Option<i64>,
    /// Refuses a model with dynamic shapes.
    pub static_shapes: bool,
    /// Refuses operators from outside ONNX's own domain.
    pub standard_operators: bool,
    /// The precisions of the files that it converts from. By default any that is not quantised.
    pub precisions: Vec<String>,
    /// The most inputs.
    pub max_inputs: Option<usize>,
    /// The largest first dimension of an input.
    pub max_batch: Option<u64>,
    /// The types of input, such as `float32`. By default all.
    pub input_types: Vec<String>,
    /// Refuses a model that keeps its weights in other files.
    pub one_file: bool,
}

impl Backend {
    /// The formats that it converts, the preferred one first.
    pub fn formats(&self) -> Vec<&str> {
        match &self.takes {
            Some(formats) => formats.0.iter().map(|format| format.as_str()).collect(),
            None => vec![ONNX],
        }
    }

    /// Its `tuning`, if that lets the option `nodes` change anything.
    pub fn node_tuning(&self) -> Option<&Tuning> {
        self.tuning.as_ref().filter(|tuning| tuning.takes_nodes())
    }

    /// Its stages that run in a toolchain.
    pub fn steps(&self) -> impl Iterator<Item = &Step> + Clone {
        let Backend { prepare, convert, simulate, pack, analyse, read_trace, sensitivity, .. } = self;
        [prepare, convert, simulate, pack, analyse, read_trace, sensitivity].into_iter().flatten()
    }

    /// Its stages that run on a board.
    pub fn runners(&self) -> impl Iterator<Item = &Runner> {
        [&self.time, &self.infer, &self.check, &self.trace].into_iter().flatten()
    }

    fn check_tuning(&self, tuning: &Tuning, name: &Text, errors: &mut Vec<Error>) {
        let has_option = |option: &str| self.options.as_ref().is_some_and(|options| options.get(option).is_some());
        for set in tuning.calibration.iter().chain(&tuning.arithmetic) {
            let keys = Vec::from_iter(set.entries().unwrap_or_default().iter().filter_map(|(key, _)| key.text()));
            if keys.is_empty() || !keys.into_iter().all(has_option) {
                let error = Error::usage("this is not a set of the backend's `options`").at(&set.span);
                errors.push(error.help("write it like `{method: Entropy}`"));
            }
        }
        if tuning.takes_nodes() && !has_option(NODES) {
            let error = name.error(format!("the `tuning` of backend `{}` needs the option `nodes`", name.value));
            errors.push(error.help("add `nodes: {}` to its `options`"));
        }
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.precisions.is_empty() {
            let error = name.error(format!("backend `{}` has no `precisions`", name.value));
            errors.push(error.help("add `precisions: [int8]`"));
        }
        for precision in self.calibrated.iter().filter(|precision| !self.precisions.contains(precision)) {
            let help = text::suggest(precision, &self.precisions);
            errors.push(precision.error(format!("`{}` is not among the `precisions`", precision.value)).help(help));
        }
        errors.extend(self.needs.values().filter_map(|range| crate::VersionRange::parse(range).err()));
        if let Some(tuning) = &self.tuning {
            self.check_tuning(tuning, name, errors);
        }
        for stage in self.steps() {
            stage.check(name, errors);
        }
        check_input_names(&self.inputs, errors);
        check_env_names(&self.env, errors);
        for stage in self.runners() {
            stage.check(name, errors);
        }
    }
}
