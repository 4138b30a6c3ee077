//! `kind: benchmark`, and the stages of a backend that run on a board.
//!
//! A benchmark has a script of its own in `run`, or else `models`, whose backends each supply a [`Runner`].

use super::{ParserChoice, Requirement, check_env_names, check_input_names, check_parse, check_template_names};
use crate::units::{Celsius, Duration, Percent};
use crate::{At, Matrix, Node, Secrets, Shell, ShortOr, Text, VersionRange};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// What to measure on boards: a script, or models on their backends.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Benchmark {
    /// Where it runs. A type means any one board of that type; a board's name means that board.
    pub boards: Vec<Text>,
    /// Only boards that carry all of these are used.
    pub labels: Vec<Text>,
    /// Axes and their values. Each combination is measured on each of `boards`.
    pub matrix: Matrix,

    // The general form.
    /// The script to measure, in place of `models`. It keeps one working folder through all of a cell's invocations.
    pub run: Option<Text>,
    /// The shell that runs the script, with `-eu` and checked pipes.
    pub shell: Shell,
    /// Paths and references, by name. Templates see each as `inputs.NAME`.
    pub inputs: BTreeMap<String, Text>,
    /// Values for templates, as `params.NAME`.
    pub params: BTreeMap<String, Node>,
    /// Environment variables.
    pub env: BTreeMap<String, Text>,
    /// Secret variables: `[NAME]` to pass one on, or `{NAME: {env: OTHER}}`, `{NAME: {file: PATH}}`.
    pub secrets: Secrets,
    /// Files to render into the working folder, by name: `{config.yaml: ./files/config.j2}`.
    pub templates: BTreeMap<String, Text>,
    /// Reads metrics from the script's output: a parser, or its name. Without one, the metric is `wall_ms`.
    pub parse: Option<ParserChoice>,

    // The model form.
    /// The models to convert and measure, in place of `run`.
    pub models: Vec<Text>,
    /// Narrows the backends that the boards' types have.
    pub backends: Vec<Text>,
    /// How the models are scored, in place of their own `accuracy`.
    pub accuracy: Option<Accuracy>,
    /// Scores the models in the vendors' simulators, and uses no board.
    pub simulate: bool,

    /// Conditions on the metrics, such as `top1 >= 0.85`. `{that: …, backends: […]}` limits one to some cells.
    pub require: Vec<Requirement>,
    /// Versions that a board's probes must report, such as `runtime: ">=1.24, <2"`. Versions are compared in as many
    /// parts as the range states, so `2.3` admits 2.3.9.
    pub needs: BTreeMap<String, Text>,
    /// The image that the board must run. A board that reports another is flashed first.
    pub image: Option<Text>,
    /// Kernel modules to load on the running board.
    pub modules: Vec<Text>,
    /// A script that runs on the board before each cell, with the folder, inputs and `env` of `run`. What it starts in
    /// the background keeps running until after `teardown`.
    pub setup: Option<Text>,
    /// A script that runs on the board after each cell.
    pub teardown: Option<Text>,
    /// How often each cell runs: a count, `{min: 6, max: 40, until: 2%}` or `{until: verdict}`. By default 10.
    pub invocations: Option<At<ShortOr<u32, Adaptive>>>,
    /// Samples dropped from the start of each invocation. Without a parser, it is the number of whole invocations to
    /// drop. It does not apply to a metric that sums up its invocation, such as one with a `statistic`.
    pub warmup: Option<u32>,
    /// The temperatures at which the board is measured.
    pub thermal: Option<Thermal>,
    /// The time limit of one invocation. By default `1h`.
    pub timeout: Option<Duration>,
    /// Makes it a soak test that runs for this long, in place of `invocations`. It reports `peak_fps` (the median of
    /// the best tenth of the time), `sustained_fps` (that of the last quarter), their ratio `sustained_pct`, and
    /// `first_throttle_s`.
    pub duration: Option<At<Duration>>,
}

/// A number of invocations that depends on the noise.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adaptive {
    /// The fewest invocations. By default 6, or 4 until a verdict.
    pub min: Option<u32>,
    /// The most invocations. By default 40, or 10 until a verdict.
    pub max: Option<u32>,
    /// When to stop.
    pub until: Until,
}

/// `verdict` stops once the pipeline's gates are sure of theirs. A share such as `2%` stops once half the confidence
/// interval is within that much of the result.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Until {
    Verdict,
    Within(Percent),
}

impl TryFrom<String> for Until {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("verdict") {
            return Ok(Until::Verdict);
        }
        let share = text.parse().map_err(|_| format!("`{text}` is not a percentage or `verdict`; write it like `2%`"));
        share.map(Until::Within)
    }
}

impl Adaptive {
    /// A limit that is not stated gives way to the one that is.
    fn range(&self) -> (u32, u32) {
        let (usual_min, usual_max) = if self.until == Until::Verdict { (4, DEFAULT_INVOCATIONS) } else { (6, 40) };
        let min = self.min.unwrap_or(usual_min.min(self.max.unwrap_or(usual_max)));
        (min, self.max.unwrap_or(usual_max.max(min)))
    }
}

/// Limits on a board's temperature.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Thermal {
    /// Waits for the board to cool below this, such as `55C`.
    pub start_below: Option<Celsius>,
    /// A temperature above this makes the result invalid.
    pub limit: Option<Celsius>,
    /// How long the board gets to cool. By default `10m`. A board that is still too warm then is not measured.
    pub wait: Option<Duration>,
    /// Keeps a `throttled` or `unsteady` result valid, for a soak test that is meant to throttle.
    pub allow_throttling: bool,
}

/// The samples on which a benchmark scores its models.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accuracy {
    /// The dataset to score on. By default the model's own.
    pub dataset: Option<Text>,
    /// How many of its samples to use.
    pub count: Option<std::num::NonZeroU32>,
    /// The most samples for a simulator, in place of its backend's `budget`.
    pub budget: Option<std::num::NonZeroU32>,
    /// A score that the dataset must be able to give.
    pub metric: Option<Text>,
}

/// A backend's `time`, `infer` or `check`: a script that runs on the board.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Runner {
    /// The script.
    pub run: Text,
    /// The shell that runs the script, with `-eu` and checked pipes.
    #[serde(default)]
    pub shell: Shell,
    /// Paths and references, by name. Templates see each as `inputs.NAME`.
    #[serde(default)]
    pub inputs: BTreeMap<String, Text>,
    /// Values for templates, as `params.NAME`.
    #[serde(default)]
    pub params: BTreeMap<String, Node>,
    /// Environment variables.
    #[serde(default)]
    pub env: BTreeMap<String, Text>,
    /// Files to render into the working folder, by name: `{config.yaml: ./files/config.j2}`.
    #[serde(default)]
    pub templates: BTreeMap<String, Text>,
    /// Reads metrics from the script's output: a parser's name, or a parser written in place.
    pub parse: Option<ParserChoice>,
    /// Samples dropped from the start of each invocation, for benchmarks that state no `warmup`.
    pub warmup: Option<u32>,
    /// The time limit of one invocation.
    pub timeout: Option<Duration>,
}

const DEFAULT_INVOCATIONS: u32 = 10;
const MAX_INVOCATIONS: u32 = 100_000;

impl Benchmark {
    /// The fewest and the most invocations of a cell.
    pub fn invocation_range(&self) -> (u32, u32) {
        match self.invocations.as_deref() {
            None => (DEFAULT_INVOCATIONS, DEFAULT_INVOCATIONS),
            Some(ShortOr::Short(count)) => (*count, *count),
            Some(ShortOr::Long(adaptive)) => adaptive.range(),
        }
    }

    /// What ends an adaptive number of invocations.
    pub fn until(&self) -> Option<Until> {
        match self.invocations.as_deref() {
            Some(ShortOr::Long(adaptive)) => Some(adaptive.until),
            _ => None,
        }
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if let Some(run) = &self.run
            && !self.models.is_empty()
        {
            let error = run.error("a benchmark has `run` or `models`, not both");
            errors.push(error.help("with `models`, each backend supplies the command"));
        }
        if self.parse.is_some() && !self.models.is_empty() {
            let error = name.error("a benchmark has `parse` or `models`, not both");
            errors.push(error.help("with `models`, each backend supplies the parser; extend the backend to change it"));
        }
        if self.run.is_some() && (self.simulate || self.accuracy.is_some()) {
            errors.push(name.error("`simulate` and `accuracy` are for a benchmark with `models`").help("remove them"));
        }
        check_parse(&self.parse, name, errors);
        if let Some(invocations) = &self.invocations {
            let (min, max) = self.invocation_range();
            if min == 0 || min > max || max > MAX_INVOCATIONS {
                let error = invocations.error(format!("`invocations` must be from 1 to {MAX_INVOCATIONS}"));
                errors.push(error.help("write a count, or `{min: 6, max: 40, until: 2%}` with `min` at most `max`"));
            }
            if self.duration.is_some() {
                let error = invocations.error("a benchmark has `invocations` or `duration`, not both");
                errors.push(error.help("keep one"));
            }
        }
        errors.extend(self.needs.values().filter_map(|range| VersionRange::parse(range).err()));
        if let Some(duration) = self.duration.as_ref().filter(|duration| duration.0.is_zero()) {
            errors.push(duration.error("`duration` must be more than zero"));
        }
        if let Some(Thermal { start_below: Some(start), limit: Some(limit), .. }) = &self.thermal
            && start.0 > limit.0
        {
            let error = name.error("`thermal.start_below` is above `thermal.limit`");
            errors.push(error.help("a board must start below its limit"));
        }
        check_input_names(&self.inputs, errors);
        check_env_names(&self.env, errors);
        check_env_names(self.secrets.0.keys().map(|secret| (secret, name)), errors);
        check_template_names(&self.templates, errors);
    }
}

impl Runner {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        check_parse(&self.parse, name, errors);
        check_input_names(&self.inputs, errors);
        check_env_names(&self.env, errors);
        check_template_names(&self.templates, errors);
    }
}
