//! `kind: pipeline`: what to run together, and its gates.

use crate::base::Error;
use crate::recipe::Text;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Pipeline {
    pub targets: Vec<Text>,
    pub reports: Vec<Text>,
    /// Outcomes that are always shown, and here also fail the run.
    pub fail_on: Vec<FailOn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailOn {
    Unsupported,
}

impl Pipeline {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.targets.is_empty() {
            errors.push(name.error(format!("pipeline `{}` has no `targets`", name.value)).help("list what it runs"));
        }
    }
}
