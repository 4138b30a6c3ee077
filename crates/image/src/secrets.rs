//! An image's `secrets`, on their way into its files.
//!
//! A recipe names a secret as `@secret:NAME@`, so that its own text, which cache keys and provenance stand for, never
//! holds one.

use boardrig_recipe::SECRET_PLACEHOLDER;
use std::collections::BTreeMap;

/// The text with each secret in place, if it names any. A secret's own value is not searched again.
pub fn fill(text: &str, secrets: &BTreeMap<String, String>) -> Option<String> {
    if !SECRET_PLACEHOLDER.is_match(text) {
        return None;
    }
    let filled = SECRET_PLACEHOLDER
        .replace_all(text, |found: &regex::Captures| secrets.get(&found[1]).expect("the recipe was checked").clone());
    Some(filled.into_owned())
}
