//! `boardrig.yaml`.

use super::{At, Text};
use serde::Deserialize;

pub const FILE: &str = "boardrig.yaml";
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub format: At<u32>,
    /// What `run` and `plan` do when given no target.
    #[serde(default)]
    pub default: Vec<Text>,
}
