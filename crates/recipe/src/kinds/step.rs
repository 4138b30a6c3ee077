//! `kind: step`, which is also the shape of a backend's stages.

use super::ParserChoice;
use crate::units::{Duration, Size};
use crate::{At, Matrix, Node, Secrets, Shell, ShortOr, Text, inner_path, is_name};
use boardrig_core::Error;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Step {
    pub run: Option<Text>,
    pub shell: Shell,
    pub toolchain: Option<Text>,
    /// A board or a board type to run on, in place of a toolchain.
    pub board: Option<Text>,
    pub matrix: Matrix,
    pub inputs: BTreeMap<String, Text>,
    pub params: BTreeMap<String, Node>,
    pub env: BTreeMap<String, Text>,
    pub secrets: Secrets,
    /// Files to render into the working folder, by name.
    pub templates: BTreeMap<String, Text>,
    pub outputs: Vec<Text>,
    pub parse: Option<ParserChoice>,
    pub require: Vec<Requirement>,
    pub cache: Option<bool>,
    pub resources: Resources,
    /// Lets a container reach the network, which flags the result `unpinned`.
    pub network: bool,
    /// `false` declares that the tool gives other bytes each time.
    pub reproducible: Option<bool>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Resources {
    pub cpus: Option<At<f64>>,
    pub memory: Option<At<Size>>,
}

/// A condition on a metric, such as `top1 >= 0.85`, and the cells that it holds for; an empty list means all.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "ShortOr<Text, Limited>")]
pub struct Requirement {
    pub that: Text,
    pub backends: Vec<Text>,
    pub models: Vec<Text>,
    pub boards: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limited {
    that: Text,
    #[serde(default)]
    backends: Vec<Text>,
    #[serde(default)]
    models: Vec<Text>,
    #[serde(default)]
    boards: Vec<Text>,
}

impl From<ShortOr<Text, Limited>> for Requirement {
    fn from(written: ShortOr<Text, Limited>) -> Self {
        match written {
            ShortOr::Short(that) => Requirement { that, backends: Vec::new(), models: Vec::new(), boards: Vec::new() },
            ShortOr::Long(Limited { that, backends, models, boards }) => Requirement { that, backends, models, boards },
        }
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
            errors
                .push(board.error("a step runs on a board or in a toolchain, not both").help("remove one of the two"));
        }
        if let Some(cpus) = self.resources.cpus.as_ref().filter(|cpus| cpus.value <= 0.0) {
            errors.push(cpus.error("`cpus` must be above 0").help("write it like `2` or `0.5`"));
        }
        if let Some(ShortOr::Long(parser)) = &self.parse {
            parser.check(name, errors);
        }
        check_script_names(&self.inputs, &self.env, &self.secrets, &self.templates, name, errors);
    }
}

/// The names in a script's maps become folders, variables and files.
pub(super) fn check_script_names(
    inputs: &BTreeMap<String, Text>,
    env: &BTreeMap<String, Text>,
    secrets: &Secrets,
    templates: &BTreeMap<String, Text>,
    recipe: &Text,
    errors: &mut Vec<Error>,
) {
    for (name, value) in inputs.iter().filter(|(name, _)| !is_name(name)) {
        errors.push(value.error(format!("`{name}` cannot name an input")).help("use letters, digits and `_`"));
    }
    let is_variable = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    for (name, place) in
        env.iter().chain(secrets.0.keys().map(|name| (name, recipe))).filter(|(name, _)| !is_variable(name))
    {
        let help = "use letters, digits and `_`, and do not start with a digit";
        errors.push(place.error(format!("`{name}` cannot name an environment variable")).help(help));
    }
    for (name, value) in templates.iter().filter(|(name, _)| inner_path(name).is_none()) {
        errors.push(
            value
                .error(format!("`{name}` is outside the script's folder"))
                .help("use a relative name, like `config.yaml`"),
        );
    }
}
