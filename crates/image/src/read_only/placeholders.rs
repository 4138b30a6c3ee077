//! `@verity:PARTITION:FIELD@` in a small file stands for a value that is known only once that partition is sealed.

use crate::content::Content;
use crate::layout::Part;
use crate::tree::{Kind, ROOT, Tree};
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::ImageEntry;
use serde_json::Value;

const START: &str = "@verity:";
/// Boot settings are smaller than this, and reading every file would take long.
const MAX_FILE: u64 = 64 << 10;

/// A file that has placeholders.
pub struct Template {
    path: String,
    text: String,
}

/// The paths and contents of the files that can be boot settings.
pub fn small_files(tree: &Tree) -> impl Iterator<Item = (String, &Content)> {
    tree.walk(ROOT).into_iter().filter_map(|visit| match &tree.nodes[visit.id].kind {
        Kind::File(content) if content.size <= MAX_FILE => Some((visit.path, content)),
        _ => None,
    })
}

/// Whether the recipe itself writes a placeholder.
pub fn is_in(entry: &ImageEntry) -> bool {
    let replacements = entry.replace.iter().map(|replacement| &replacement.with);
    entry.text.iter().chain(&entry.append).chain(replacements).any(|text| text.contains(START))
}

/// The files of a partition that have placeholders: the small ones, and any that the recipe writes one into.
pub fn find(part: &Part, cancel: &Cancel) -> Result<Vec<Template>> {
    let (true, Some(volume)) = (part.rewrite, &part.volume) else { return Ok(Vec::new()) };
    let entries = part.recipe.iter().flat_map(|recipe| &recipe.files).filter(|entry| is_in(entry));
    let named = entries.filter_map(|entry| entry.edit.as_ref().or(entry.to.as_ref()));
    let named = named.filter_map(|path| Some((path.value.clone(), volume.tree.content(path)?)));
    let mut templates = Vec::new();
    for (path, content) in small_files(&volume.tree).chain(named) {
        cancel.check()?;
        let bytes = content.bytes().map_err(|error| error.during(&path))?;
        if !String::from_utf8_lossy(&bytes).contains(START) {
            continue;
        }
        let Some(text) = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
            let error = Error::failed(format!("{path} has a `{START}` placeholder, but is not text"));
            return Err(error.help("put it into a text file that the boot script reads, such as uEnv.txt"));
        };
        templates.push(Template { path, text });
    }
    Ok(templates)
}

impl Template {
    /// Its text with every placeholder filled. Nothing, if one has to wait for a partition that is not yet sealed.
    pub fn filled(&self, parts: &[Part]) -> Result<Option<String>> {
        let mut pieces = self.text.split(START);
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let split = piece.split_once('@').and_then(|(inside, after)| Some((inside.split_once(':')?, after)));
            let Some(((name, field), after)) = split else {
                let error = Error::failed(format!("{} has an incomplete `{START}` placeholder", self.path));
                return Err(error.help("write it like `@verity:root:root_hash@`"));
            };
            let Some(value) = value(name, field, parts).map_err(|error| error.during(&self.path))? else {
                return Ok(None);
            };
            filled.extend([&value, after]);
        }
        Ok(Some(filled))
    }

    /// Where it is in its partition.
    pub fn path(&self) -> &str {
        &self.path
    }
}

fn value(name: &str, field: &str, parts: &[Part]) -> Result<Option<String>> {
    let mut protected = parts.iter().filter(|part| part.recipe.is_some_and(|recipe| recipe.has_verity()));
    let Some(part) = protected.find(|part| part.name == name) else {
        let error = Error::failed(format!("`{START}{name}:{field}@` names no partition with `verity: true`"));
        return Err(error.help("correct the name, or give that partition the key"));
    };
    let Some(verity) = &part.verity else { return Ok(None) };
    let Ok(Value::Object(fields)) = serde_json::to_value(verity) else { unreachable!("it is a struct") };
    match fields.get(field) {
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(number) => Ok(Some(number.to_string())),
        None => {
            let error = Error::failed(format!("`{START}{name}:{field}@` names no field"));
            Err(error.help(format!("use one of {}", fields.keys().map(String::as_str).collect::<Vec<_>>().join(", "))))
        }
    }
}
