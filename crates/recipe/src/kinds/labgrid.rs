//! A board's `labgrid:`, which makes it stand for the places of a labgrid coordinator that it picks.

use super::Ssh;
use crate::{At, Text};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Boards that a labgrid coordinator manages.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Labgrid {
    /// One place, by its name. Either `place` or `tags` is required.
    pub place: Option<String>,
    /// Selects every place that has all these tags. Each becomes a board named `BOARD@PLACE`.
    pub tags: BTreeMap<String, String>,
    /// The coordinator's `HOST[:PORT]`, in place of `LG_COORDINATOR`.
    pub coordinator: Option<String>,
    /// The path of `labgrid-client`, if it is not on `PATH`.
    pub client: Option<Text>,
    /// SSH settings, without `host`. The address comes from the place, and so do the port, user, password and jump host
    /// unless they are set here.
    pub ssh: Option<Ssh>,
}

impl At<Labgrid> {
    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        if self.place.is_none() && self.tags.is_empty() {
            errors.push(self.error("`labgrid` needs `place` or `tags`").help("for example `tags: {board: rpi4}`"));
        }
        for word in self.tags.iter().flat_map(|(tag, value)| [tag, value]).chain(&self.place) {
            if word.is_empty() || word.starts_with(['-', '+']) || word.contains([' ', '=', ',']) {
                errors.push(self.error(format!("`{word}` cannot be a labgrid name or tag")));
            }
        }
        let Some(ssh) = &self.ssh else { return };
        if !ssh.host.is_empty() {
            errors.push(self.error("a labgrid board's address comes from its place").help("remove `host`"));
        } else if let Err(message) = ssh.check_jump() {
            errors.push(self.error(message));
        }
    }
}
