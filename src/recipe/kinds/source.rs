//! `kind: source`.

use crate::base::Error;
use crate::recipe::Text;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Source {
    pub url: Option<Text>,
}

impl Source {
    /// The names of its outputs, where they are known before fetching.
    pub fn outputs(&self) -> Option<Vec<String>> {
        None
    }

    pub(super) fn check(&self, _name: &Text, _errors: &mut Vec<Error>) {}
}
