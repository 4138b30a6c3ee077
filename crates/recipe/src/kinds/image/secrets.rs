//! Where an image's recipe names its `secrets`.

use super::{Image, ImageEntry};
use crate::Secret;
use boardrig_core::{Error, text};
use regex::Regex;
use std::sync::LazyLock;

/// `@secret:NAME@`, with the name as its group.
pub static SECRET_PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"@secret:([^@\s]*)@").expect("the pattern is valid"));

fn names(text: &str) -> impl Iterator<Item = &str> {
    SECRET_PLACEHOLDER.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

impl ImageEntry {
    /// The secrets that the entry writes into a file.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        let replacements = self.replace.iter().map(|replacement| &replacement.with);
        self.text.iter().chain(&self.append).chain(replacements).flat_map(|text| names(text))
    }
}

impl Image {
    pub(super) fn check_secrets(&self, errors: &mut Vec<Error>) {
        let mut used = Vec::new();
        for entry in self.entries() {
            used.extend(entry.secret_names().map(|name| (name, &entry.span)));
            if let Some(name) = entry.run.as_ref().and_then(|command| names(command).next()) {
                errors.push(entry.error("a command gets secrets as variables").help(format!("write `\"${name}\"`")));
            }
        }
        for hash in self.users.values().filter_map(|user| user.password_hash.as_ref()) {
            used.extend(names(hash).map(|name| (name, &hash.span)));
        }
        for (name, span) in used.iter().filter(|(name, _)| !self.secrets.0.contains_key(*name)) {
            let known = text::nearest(name, self.secrets.0.keys().map(String::as_str));
            let help = known.map_or(format!("add `secrets: [{name}]`"), |known| format!("did you mean `{known}`?"));
            errors.push(Error::usage(format!("the image has no secret `{name}`")).at(span).help(help));
        }
        if self.entries().any(|entry| entry.run.is_some()) {
            return;
        }
        // A misspelt placeholder would go into the image as it is.
        for (name, secret) in self.secrets.0.iter().filter(|(name, _)| used.iter().all(|(used, _)| used != name)) {
            let (Secret::Env(place) | Secret::File(place)) = secret;
            let help = format!("write `@secret:{name}@` where its value belongs");
            errors.push(place.error(format!("the secret `{name}` is not used")).help(help));
        }
    }
}
