//! `kind: board` and `kind: board-type`.

use super::exactly_one;
use crate::base::Error;
use crate::recipe::{Node, Text};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct BoardType {
    /// As `uname -m` prints it.
    pub arch: Option<Text>,
    pub backends: Vec<Text>,
    /// Values for templates, as `board.params`.
    pub params: BTreeMap<String, Node>,
    /// What one board costs, in any one currency.
    pub price: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Board {
    #[serde(rename = "type")]
    pub board_type: Option<Text>,
    pub labels: Vec<String>,
    pub local: Option<Local>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Local {}

impl BoardType {
    pub(super) fn check(&self, _name: &Text, _errors: &mut Vec<Error>) {}
}

impl Board {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        exactly_one(name, &[("local", self.local.is_some())], errors);
    }
}
