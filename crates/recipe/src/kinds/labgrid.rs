//! A board's `labgrid:`.

use super::Ssh;
use crate::{At, Text};
use boardrig_core::Error;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Labgrid {
    /// One place, by its name.
    pub place: Option<String>,
    /// Every place that has all these tags.
    pub tags: BTreeMap<String, String>,
    /// `HOST[:PORT]`, in place of `LG_COORDINATOR`.
    pub coordinator: Option<String>,
    /// The path of `labgrid-client`, if it is not on `PATH`.
    pub client: Option<Text>,
    /// How to log in. The address comes from the place, and so do the port, user and password unless stated.
    pub ssh: Option<Ssh>,
}

impl Labgrid {
    pub(super) fn check(this: &At<Labgrid>, errors: &mut Vec<Error>) {
        if this.place.is_none() && this.tags.is_empty() {
            errors.push(this.error("`labgrid` needs `place` or `tags`").help("for example `tags: {board: rpi4}`"));
        }
        let words = this.tags.iter().flat_map(|(tag, value)| [tag, value]).chain(&this.place);
        let is_unfit =
            |word: &&String| word.is_empty() || word.starts_with(['-', '+']) || word.contains([' ', '=', ',']);
        errors
            .extend(words.filter(is_unfit).map(|word| this.error(format!("`{word}` cannot be a labgrid name or tag"))));
        match &this.ssh {
            Some(ssh) if !ssh.host.is_empty() => {
                errors.push(this.error("a labgrid board's address comes from its place").help("remove `host`"));
            }
            ssh => {
                errors.extend(ssh.iter().filter_map(|ssh| ssh.check_jump().err()).map(|message| this.error(message)))
            }
        }
    }
}
