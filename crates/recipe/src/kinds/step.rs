//! `kind: step`, which is also the shape of a backend's stages.
//!
//! The checks of the names in a script's maps are here too, for every kind that has a script.

use super::{ParserChoice, check_parse};
use crate::units::{Duration, Size};
use crate::{At, Matrix, Node, Secrets, Shell, ShortOr, Text, inner_path, is_name};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// A script that turns inputs into outputs.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Step {
    /// The script. It writes its outputs into `{{ out }}`.
    pub run: Option<Text>,
    /// `sh` (the default) or `bash`. Either runs with `-eu`, and a failure inside a pipe fails the script.
    pub shell: Shell,
    /// The toolchain that the script runs in. By default `host`: this machine, unpinned.
    pub toolchain: Option<Text>,
    /// A board or a board type to run on, in place of a toolchain.
    pub board: Option<Text>,
    /// Axes and their values. Each combination is a task.
    pub matrix: Matrix,
    /// Files that the script reads, by name: paths such as `./files/a.txt`, or references to outputs such as
    /// `weights:w.bin`. Templates see each as `inputs.NAME`. An input whose template renders as empty is left out.
    pub inputs: BTreeMap<String, Text>,
    /// Values for templates, as `params.NAME`.
    pub params: BTreeMap<String, Node>,
    /// Environment variables.
    pub env: BTreeMap<String, Text>,
    /// Environment variables that are masked in logs: `[NAME]` to pass one on, or `{NAME: {env: OTHER}}`, `{NAME:
    /// {file: PATH}}`. A changed value rebuilds the step, so it must be set even when the step is cached.
    pub secrets: Secrets,
    /// Files to render into the working folder, by name: `{config.yaml: ./files/config.j2}`.
    pub templates: BTreeMap<String, Text>,
    /// Files and folders below `{{ out }}`; a missing one fails the step. By default, all that it writes there.
    pub outputs: Vec<Text>,
    /// Reads metrics from the script's output: a parser's name, or a parser written in place.
    pub parse: Option<ParserChoice>,
    /// Conditions on the parsed metrics, such as `subgraphs == 1`, checked on every run. If one fails or its metric is
    /// missing, the run exits 3 and skips the tasks that need this one.
    pub require: Vec<Requirement>,
    /// `false` runs the script on every run, instead of reusing its cached outputs.
    pub cache: Option<bool>,
    /// What the scheduler reserves for it. A container enforces these limits.
    pub resources: Resources,
    /// Lets a container reach the network, which flags the result `unpinned`.
    pub network: bool,
    /// `false` declares that the tool writes different bytes each time. `verify` then reports a difference without
    /// failing, and dependent results are flagged `irreproducible`.
    pub reproducible: Option<bool>,
    /// Kills the script and its child processes after this long, such as `90s` or `10m`. By default `1h` on a board,
    /// and no limit elsewhere.
    pub timeout: Option<Duration>,
}

/// The share of the machine that a script takes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Resources {
    /// A number of CPUs, such as `2` or `0.5`. By default 1.
    pub cpus: Option<At<f64>>,
    /// An amount of memory, such as `6GB`. A step that asks for more than the machine has fails at once.
    pub memory: Option<At<Size>>,
}

/// A condition on a metric, such as `top1 >= 0.85`, and the cells that it holds for; an empty list means all.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "ShortOr<Text, LimitedRequirement>")]
pub struct Requirement {
    pub that: Text,
    pub backends: Vec<Text>,
    pub models: Vec<Text>,
    pub boards: Vec<Text>,
}

/// A condition that holds only for some cells.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LimitedRequirement {
    /// The condition, such as `top1 >= 0.85`.
    that: Text,
    /// Limits it to these backends.
    #[serde(default)]
    backends: Vec<Text>,
    /// Limits it to these models.
    #[serde(default)]
    models: Vec<Text>,
    /// Limits it to these boards.
    #[serde(default)]
    boards: Vec<Text>,
}

impl From<ShortOr<Text, LimitedRequirement>> for Requirement {
    fn from(written: ShortOr<Text, LimitedRequirement>) -> Self {
        let long =
            written.into_long(|that| LimitedRequirement { that, backends: vec![], models: vec![], boards: vec![] });
        Requirement { that: long.that, backends: long.backends, models: long.models, boards: long.boards }
    }
}

impl Requirement {
    /// Each axis that can limit it, with the values that it is limited to.
    pub fn limits(&self) -> [(&'static str, &[Text]); 3] {
        [("backend", &self.backends), ("model", &self.models), ("board", &self.boards)]
    }
}

impl Step {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if let (Some(board), Some(_)) = (&self.board, &self.toolchain) {
            let error = board.error("a step runs on a board or in a toolchain, not both");
            errors.push(error.help("remove one of the two"));
        }
        if let Some(cpus) = self.resources.cpus.as_ref().filter(|cpus| cpus.value <= 0.0) {
            errors.push(cpus.error("`cpus` must be above 0").help("write it like `2` or `0.5`"));
        }
        check_parse(&self.parse, name, errors);
        check_input_names(&self.inputs, errors);
        check_env_names(&self.env, errors);
        check_env_names(self.secrets.0.keys().map(|secret| (secret, name)), errors);
        check_template_names(&self.templates, errors);
    }
}

/// An input's name becomes a folder.
pub(super) fn check_input_names(inputs: &BTreeMap<String, Text>, errors: &mut Vec<Error>) {
    for (name, value) in inputs.iter().filter(|(name, _)| !is_name(name)) {
        errors.push(value.error(format!("`{name}` cannot name an input")).help("use letters, digits and `_`"));
    }
}

/// Each name comes with the text that an error about it points at.
pub(super) fn check_env_names<'a>(names: impl IntoIterator<Item = (&'a String, &'a Text)>, errors: &mut Vec<Error>) {
    for (name, place) in names {
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let error = place.error(format!("`{name}` cannot name an environment variable"));
            errors.push(error.help("use letters, digits and `_`, and do not start with a digit"));
        }
    }
}

/// A template's name becomes a file in the script's folder.
pub(super) fn check_template_names(templates: &BTreeMap<String, Text>, errors: &mut Vec<Error>) {
    for (name, value) in templates.iter().filter(|(name, _)| inner_path(name).is_none()) {
        let error = value.error(format!("`{name}` is outside the script's folder"));
        errors.push(error.help("use a relative name, like `config.yaml`"));
    }
}
