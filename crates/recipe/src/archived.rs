//! What a project that was unpacked from a release's archive has beside its recipes.
//!
//! Recipes are archived word for word, since their text is part of an image's identity. So a file that lay outside the
//! project, or behind a link, gets a place inside the archive, and a table says where each such path now leads.

use super::yaml::Value;
use super::{Node, Recipe, Secret, Text};
use boardrig_core::{Error, MovedPath, Result};
use std::collections::BTreeMap;
use std::path::Path;

/// The folder of an unpacked archive that holds all that is not the project's own.
pub const ARCHIVE_DIR: &str = "boardrig-release";
/// The file in that folder with the `MovedPaths`.
pub const MOVED_PATHS: &str = "moved.json";
/// The keys that take a `Secret`, and those that take a map of them.
const SECRET_KEYS: [&str; 6] = ["key", "certificate", "passphrase", "password", "token", "webhook"];
const SECRET_MAPS: [&str; 2] = ["secrets", "headers"];

/// By the name of a recipe file, and then by the path as it is written there.
pub type MovedPaths = BTreeMap<String, BTreeMap<String, MovedPath>>;

/// The table of the project in `root`, with absolute paths. Any other project than an unpacked one has none.
pub(super) fn moved_paths(root: &Path) -> Result<MovedPaths> {
    let unreadable = |cause: String| {
        Error::usage(format!("cannot read {ARCHIVE_DIR}/{MOVED_PATHS}: {cause}")).help("unpack the archive again")
    };
    let file = root.join(ARCHIVE_DIR).join(MOVED_PATHS);
    if !file.exists() {
        return Ok(MovedPaths::new());
    }
    let json = std::fs::read(file).map_err(|cause| unreadable(cause.to_string()))?;
    let mut table: MovedPaths = serde_json::from_slice(&json).map_err(|cause| unreadable(cause.to_string()))?;
    for moved in table.values_mut().flat_map(BTreeMap::values_mut) {
        moved.path = root.join(&moved.path);
    }
    Ok(table)
}

impl Recipe {
    /// The secrets that it reads, whatever its kind.
    pub fn all_secrets(&self) -> Vec<Secret> {
        let mut found = Vec::new();
        add_secrets(&self.node, &mut found);
        found
    }
}

fn add_secrets(node: &Node, found: &mut Vec<Secret>) {
    if let Value::List(items) = &node.value {
        items.iter().for_each(|item| add_secrets(item, found));
    }
    for (key, value) in node.entries().unwrap_or_default() {
        let key = key.text().unwrap_or_default();
        if let ("secrets", Value::List(names)) = (key, &value.value) {
            found.extend(names.iter().filter_map(|name| text_of(name).map(Secret::Env)));
        } else if SECRET_KEYS.contains(&key) {
            found.extend(secret_of(value));
        } else if SECRET_MAPS.contains(&key) {
            found.extend(value.entries().unwrap_or_default().iter().filter_map(|(_, secret)| secret_of(secret)));
        }
        add_secrets(value, found);
    }
}

fn secret_of(node: &Node) -> Option<Secret> {
    match node.get("file") {
        Some(path) => text_of(path).map(Secret::File),
        None => text_of(node.get("env")?).map(Secret::Env),
    }
}

fn text_of(node: &Node) -> Option<Text> {
    Some(Text { value: node.text()?.to_owned(), span: node.span.clone() })
}
