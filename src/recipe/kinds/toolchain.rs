//! `kind: toolchain`.

use crate::base::Error;
use crate::recipe::Text;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Toolchain {
    pub host: Option<Host>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Host {
    /// Programs on PATH, keyed by their content.
    pub tools: Vec<Text>,
}

impl Toolchain {
    /// The paths and references whose files it is made from, by the names that `lock::toolchain::prepare` expects.
    pub fn inputs(&self) -> BTreeMap<String, Text> {
        BTreeMap::new()
    }

    pub(super) fn check(&self, _name: &Text, _errors: &mut Vec<Error>) {}
}
