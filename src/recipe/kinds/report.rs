//! `kind: report`: what to show.

use crate::base::Error;
use crate::recipe::Text;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Report {
    pub title: Option<String>,
}

impl Report {
    pub(super) fn check(&self, _name: &Text, _errors: &mut Vec<Error>) {}
}
