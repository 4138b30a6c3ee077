//! `kind: benchmark`, and the stages of a backend that run on a board.

use super::step::check_script_names;
use super::{ParserChoice, Requirement};
use crate::units::{Celsius, Duration, Percent};
use crate::{At, Matrix, Node, Secrets, Shell, ShortOr, Text, VersionRange};
use boardrig_core::Error;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Benchmark {
    /// A type means any one board of that type; a board's name means that board.
    pub boards: Vec<Text>,
    /// Only boards that carry all of these are used.
    pub labels: Vec<Text>,
    pub matrix: Matrix,

    // The general form.
    pub run: Option<Text>,
    pub shell: Shell,
    pub inputs: BTreeMap<String, Text>,
    pub params: BTreeMap<String, Node>,
    pub env: BTreeMap<String, Text>,
    pub secrets: Secrets,
    pub templates: BTreeMap<String, Text>,
    pub parse: Option<ParserChoice>,

    // The model form.
    pub models: Vec<Text>,
    /// Narrows the backends that the boards' types have.
    pub backends: Vec<Text>,
    pub accuracy: Option<Accuracy>,
    /// Scores the models in the vendors' simulators, and uses no board.
    pub simulate: bool,

    pub require: Vec<Requirement>,
    /// Versions that a board's probes must report.
    pub needs: BTreeMap<String, Text>,
    /// The image that the board must run. A board that reports another is flashed first.
    pub image: Option<Text>,
    /// Kernel modules to load on the running board.
    pub modules: Vec<Text>,
    pub setup: Option<Text>,
    pub teardown: Option<Text>,
    pub invocations: Option<At<ShortOr<u32, Adaptive>>>,
    /// Samples dropped from the start of each invocation.
    pub warmup: Option<u32>,
    pub thermal: Option<Thermal>,
    /// For one invocation.
    pub timeout: Option<Duration>,
    /// Soak mode: invoke for this long.
    pub duration: Option<At<Duration>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adaptive {
    pub min: u32,
    pub max: u32,
    pub until: Percent,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Thermal {
    pub start_below: Option<Celsius>,
    pub limit: Option<Celsius>,
    pub wait: Option<Duration>,
    /// Keeps a throttled result valid, for a soak test that is meant to throttle.
    pub allow_throttling: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accuracy {
    /// By default the model's own.
    pub dataset: Option<Text>,
    pub count: Option<std::num::NonZeroU32>,
    /// The most samples for a simulator, in place of its backend's `budget`.
    pub budget: Option<std::num::NonZeroU32>,
    /// A score that the dataset must be able to give.
    pub metric: Option<Text>,
}

/// A backend's `time` or `infer`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runner {
    pub run: Text,
    #[serde(default)]
    pub shell: Shell,
    #[serde(default)]
    pub inputs: BTreeMap<String, Text>,
    #[serde(default)]
    pub params: BTreeMap<String, Node>,
    #[serde(default)]
    pub env: BTreeMap<String, Text>,
    #[serde(default)]
    pub templates: BTreeMap<String, Text>,
    pub parse: Option<ParserChoice>,
    /// For benchmarks that state none.
    pub warmup: Option<u32>,
    pub timeout: Option<Duration>,
}

const MAX_INVOCATIONS: u32 = 100_000;

impl Benchmark {
    /// The fewest and the most invocations of a cell.
    pub fn invocation_range(&self) -> (u32, u32) {
        match self.invocations.as_deref() {
            None => (10, 10),
            Some(ShortOr::Short(count)) => (*count, *count),
            Some(ShortOr::Long(adaptive)) => (adaptive.min, adaptive.max),
        }
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if let (Some(run), false) = (&self.run, self.models.is_empty()) {
            errors.push(
                run.error("a benchmark has `run` or `models`, not both")
                    .help("with `models`, each backend supplies the command"),
            );
        }
        if self.parse.is_some() && !self.models.is_empty() {
            let error = name.error("a benchmark has `parse` or `models`, not both");
            errors.push(error.help("with `models`, each backend supplies the parser; extend the backend to change it"));
        }
        if self.run.is_some() && (self.simulate || self.accuracy.is_some()) {
            errors.push(name.error("`simulate` and `accuracy` are for a benchmark with `models`").help("remove them"));
        }
        if let Some(ShortOr::Long(parser)) = &self.parse {
            parser.check(name, errors);
        }
        if let Some(invocations) = &self.invocations {
            let (min, max) = self.invocation_range();
            if min == 0 || min > max || max > MAX_INVOCATIONS {
                let error = invocations.error(format!("`invocations` must be from 1 to {MAX_INVOCATIONS}"));
                errors.push(error.help("write a count, or `{min: 6, max: 40, until: 2%}` with `min` at most `max`"));
            }
            if self.duration.is_some() {
                errors
                    .push(invocations.error("a benchmark has `invocations` or `duration`, not both").help("keep one"));
            }
        }
        errors.extend(self.needs.values().filter_map(|range| VersionRange::parse(range).err()));
        if let Some(duration) = self.duration.as_ref().filter(|duration| duration.0.is_zero()) {
            errors.push(duration.error("`duration` must be more than zero"));
        }
        let thermal = self.thermal.as_ref().and_then(|thermal| thermal.start_below.zip(thermal.limit));
        if thermal.is_some_and(|(start, limit)| start.0 > limit.0) {
            errors.push(
                name.error("`thermal.start_below` is above `thermal.limit`").help("a board must start below its limit"),
            );
        }
        check_script_names(&self.inputs, &self.env, &self.secrets, &self.templates, name, errors);
    }
}

impl Runner {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if let Some(ShortOr::Long(parser)) = &self.parse {
            parser.check(name, errors);
        }
        check_script_names(&self.inputs, &self.env, &Secrets::default(), &self.templates, name, errors);
    }
}
