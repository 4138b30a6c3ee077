//! `kind: image`.

use crate::base::Error;
use crate::recipe::Text;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Image {}

impl Image {
    pub(super) fn check(&self, _name: &Text, _errors: &mut Vec<Error>) {}
}
