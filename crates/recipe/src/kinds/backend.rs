//! `kind: backend`: the scripts that convert and run any model on one runtime.
//!
//! A benchmark's `models` brings models and backends together.

use super::{NODES, ONNX, Runner, Step, check_env_names, check_input_names};
use crate::{Node, OneOrMore, Text};
use boardrig_core::{Error, text};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// How one runtime converts, times and runs models.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Backend {
    /// The precisions that it can make. The first is the default.
    pub precisions: Vec<String>,
    /// The precisions that need the model's calibration set.
    pub calibrated: Vec<Text>,
    /// Whether it runs on any Linux board whose type lists no backends.
    pub portable: bool,
    /// When `boardrig bench` picks it by itself.
    pub bench: Bench,
    /// Values for the templates of every stage. A stage's own win.
    pub params: BTreeMap<String, Node>,
    /// Paths and references for every stage. A stage's own win.
    pub inputs: BTreeMap<String, Text>,
    /// Environment variables for every stage. A stage's own win.
    pub env: BTreeMap<String, Text>,
    /// What a model may set, with the defaults. The keys of `nodes` must name nodes of the network.
    pub options: Option<Node>,
    /// What `boardrig tune` may change, and what the option `nodes` may say.
    pub tuning: Option<Tuning>,
    /// The format that it converts: `onnx`, or an entry of a model's `files`. Of a list, the first that the model has.
    pub takes: Option<OneOrMore<Text>>,
    /// Whether it runs a file of its first format in the precision that the file has, even one that it cannot make.
    pub as_given: bool,
    /// Limits on the models that it can take.
    pub accepts: Accepts,
    /// Conditions for each metric that is there, unless the benchmark has its own on that metric.
    pub expect: Vec<Text>,
    /// The most samples that `simulate` is given.
    pub budget: Option<std::num::NonZeroU32>,
    /// Declares that its outputs cannot be scored.
    pub timing_only: bool,
    /// Only times a model that has no file to be scored against, in place of refusing it.
    pub times_without_reference: bool,
    /// Takes the scores from the parser of `infer` or `simulate`, which get the reference's outputs as `inputs.float`.
    pub scores_itself: bool,
    /// The toolchain of the stages that name none.
    pub toolchain: Option<Text>,
    /// Versions that a board's probes must report, such as `runtime: ">=1.24"`.
    pub needs: BTreeMap<String, Text>,
    /// Turns a dataset into the model's samples. Only the backends that give a reference, such as `float`, have it.
    pub prepare: Option<Step>,
    /// Converts a model into the files that the runtime loads.
    pub convert: Option<Step>,
    /// Runs the converted model on samples in the toolchain, and writes its outputs.
    pub simulate: Option<Step>,
    /// Turns samples into the files that `time` and `infer` get in their place.
    pub pack: Option<Step>,
    /// Times the converted model on a board.
    pub time: Option<Runner>,
    /// Runs the converted model on samples on a board, and writes its outputs.
    pub infer: Option<Runner>,
    /// Proves on a board, with no model, that the runtime is there. `boards check` runs it.
    pub check: Option<Runner>,
    /// Writes the vendor's own figures for each layer to `layers.json`, for `boardrig profile`.
    pub analyse: Option<Step>,
    /// Has the runtime time each operator on a board, and writes those times in any form.
    pub trace: Option<Runner>,
    /// Turns what `trace` wrote into `layers.json`.
    pub read_trace: Option<Step>,
    /// Measures each layer's effect on the output. Only the backends that give a reference have it.
    pub sensitivity: Option<Step>,
}

/// A backend's knobs.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Tuning {
    /// Sets of options to try first. They leave the converted model's speed as it is.
    pub calibration: Vec<Node>,
    /// Sets of options to try that change its speed too.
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
    /// The architectures of the new hosts to which its runtime is always sent.
    pub send_to: Vec<String>,
    /// Scripts for such a host. What each prints, as JSON, is that parameter of the board's type.
    pub params: BTreeMap<String, String>,
    /// A script that must print the same on any other new host as on this machine, for the runtime to be sent there.
    pub send_if_same: Option<String>,
    /// How to use a runtime that any other host has by itself.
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
