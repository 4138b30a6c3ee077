//! Adds a variant to a model's recipe, and leaves every other byte of the file as it is.
//!
//! Positions say where a YAML value starts, and not where it ends. So a few edits are proposed, and the first is taken
//! after which the file reads as before, but for the new variant.

use crate::yaml::{self, Node};
use crate::{Kind, Model, ModelVariant, Recipe, Typed};
use boardrig_core::{Context, Error, Result, SourceFile, fs};
use serde_json::{Value, json};
use std::ops::Range;
use std::path::{Path, PathBuf};

const VARIANTS: &str = "variants";
const NAME: &str = "tuned";
const BOM: &str = "\u{feff}";
/// A flow map ends at one of the first so many closing braces after its last value, as values nest no deeper.
const MAX_BRACES: usize = 100;

/// Where a variant now stands.
pub struct Saved {
    pub name: String,
    /// From the project's root.
    pub file: PathBuf,
}

/// Text to put in place of some bytes.
type Edit = (Range<usize>, String);

impl ModelVariant {
    /// As a recipe writes it.
    pub fn to_json(&self) -> Value {
        let mut keys = serde_json::Map::new();
        if !self.only.is_empty() {
            keys.insert("only".to_owned(), json!(self.only));
        }
        if let Some(calibration) = &self.calibration {
            let count = &calibration.count.0.value;
            keys.insert(
                "calibration".to_owned(),
                json!({"count": count.parse::<u32>().map_or(json!(count), Value::from)}),
            );
        }
        let shared = self.shared.iter().filter_map(Node::entries).flatten();
        keys.extend(shared.map(|(key, value)| (key.text().unwrap_or_default().to_owned(), json!(value))));
        keys.extend(self.options.iter().map(|(backend, options)| (backend.clone(), json!(options))));
        Value::Object(keys)
    }

    /// The lines that add it to a model.
    pub fn to_yaml(&self, model: &Recipe) -> String {
        block(&json!({VARIANTS: {name_in(model, self).0: self.to_json()}}))
    }
}

/// A name that no other variant of the model has, and whether the model has this very variant already.
fn name_in(model: &Recipe, variant: &ModelVariant) -> (String, bool) {
    let others = Model::of(model).map(|model| &model.variants);
    let mut name = NAME.to_owned();
    for number in 2.. {
        match others.and_then(|others| others.get(&name)) {
            Some(other) if other.to_json() == variant.to_json() => return (name, true),
            Some(_) => name = format!("{NAME}-{number}"),
            None => break,
        }
    }
    (name, false)
}

/// A model of the catalog gets a recipe of the project's own, which extends it.
pub fn save_variant(root: &Path, model: &Recipe, variant: &ModelVariant) -> Result<Saved> {
    let (name, is_there) = name_in(model, variant);
    let mut file = PathBuf::from(&model.name.span.file.name);
    if !is_there && model.is_own() {
        let unwritable = || format!("cannot change {}", file.display());
        let path = root.join(&file).canonicalize().context(unwritable)?;
        let text = std::fs::read_to_string(&path).context(unwritable)?;
        let edited = with_variant(&text, &model.name, &name, &variant.to_json()).ok_or_else(|| {
            let error =
                Error::failed(format!("cannot add a variant to {} without changing what else it says", model.id()));
            error.help(format!("add it to {} by hand", file.display()))
        })?;
        let permissions = path.metadata().context(unwritable)?.permissions();
        fs::replace(&path, |mut new| {
            new.set_permissions(permissions).context(unwritable)?;
            std::io::Write::write_all(&mut new, edited.as_bytes()).context(unwritable)
        })?;
    } else if !is_there {
        file = PathBuf::from(format!("recipes/{}.yaml", model.name.value));
        while root.join(&file).exists() {
            file.set_file_name(format!("{}-{NAME}.yaml", file.file_stem().unwrap_or_default().display()));
        }
        let own =
            json!({"kind": "model", "name": model.name, "extends": model.name, VARIANTS: {&name: variant.to_json()}});
        fs::write_atomic(&root.join(&file), block(&own))?;
    }
    Ok(Saved { name, file })
}

fn block(value: &Value) -> String {
    serde_saphyr::to_string(value).expect("JSON has only text keys")
}

fn documents(text: &str) -> Option<Vec<Node>> {
    let mut errors = Vec::new();
    let documents = yaml::parse(SourceFile { text: text.to_owned(), ..SourceFile::default() }.keep(), &mut errors);
    errors.is_empty().then_some(documents)
}

/// The file's text with one more variant in this model.
fn with_variant(whole: &str, model: &str, name: &str, variant: &Value) -> Option<String> {
    let text = whole.strip_prefix(BOM).unwrap_or(whole);
    let before = documents(text)?;
    let position = before.iter().position(|document| {
        let [kind, name] = ["kind", "name"].map(|key| document.get(key).and_then(Node::text));
        kind.and_then(Kind::named) == Some(Kind::Model) && name == Some(model)
    })?;
    let document = &before[position];
    let added = json!({name: variant});
    let edits = match document.get(VARIANTS) {
        None => entry_edits(text, document, &json!({VARIANTS: added})),
        // There it deletes the variants that the model inherits, which a map would bring back.
        Some(empty) if empty.is_null() && document.get("extends").is_some() => return None,
        Some(empty) if empty.is_null() => null_edits(text, document, &added),
        Some(variants) if variants.entries().is_some() && variants.get(name).is_none() => {
            entry_edits(text, variants, &added)
        }
        Some(_) => return None,
    };
    let mut wanted = json!(before);
    wanted[position][VARIANTS][name] = variant.clone();
    edits.into_iter().find_map(|(range, new)| {
        let new = if text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
        let edited = [&text[..range.start], &new, &text[range.end..]].concat();
        let is_right = json!(documents(&edited)?) == wanted;
        is_right.then(|| [&whole[..whole.len() - text.len()], &edited].concat())
    })
}

/// Ways to replace `variants: null`, or a `variants:` that has no value.
fn null_edits(text: &str, document: &Node, added: &Value) -> Vec<Edit> {
    let mut entries = document.entries().unwrap_or_default().iter();
    let Some((key, value)) = entries.find(|(key, _)| key.text() == Some(VARIANTS)) else { return Vec::new() };
    let Some(colon) = text[key.span.range.end..].find(':') else { return Vec::new() };
    let start = key.span.range.end + colon + 1;
    let end = if value.span.range.is_empty() { start } else { value.span.range.end.max(start) };
    vec![(start..end, format!(" {added}"))]
}

/// Ways to add the one entry of `added` to a map, the best first.
fn entry_edits(text: &str, map: &Node, added: &Value) -> Vec<Edit> {
    let entries = map.entries().unwrap_or_default();
    let mut edits = Vec::new();
    // Merged entries stand elsewhere, so the map's own start gives its indentation.
    let line_start = text[..map.span.range.start].rfind('\n').map_or(0, |line_break| line_break + 1);
    let indent = &text[line_start..map.span.range.start];
    if !text[map.span.range.start..].starts_with('{') && indent.trim().is_empty() {
        let lines: String = block(added).lines().map(|line| format!("{indent}{line}\n")).collect();
        let end = block_end(text, line_start, indent.len());
        let line_break = if text[..end].ends_with('\n') { "" } else { "\n" };
        edits.push((end..end, format!("{line_break}{lines}")));
        // A line break after a block of text at the file's end would become part of that text.
        edits.push((line_start..line_start, lines));
        return edits;
    }
    let flow = added.to_string();
    let entry = &flow[1..flow.len() - 1];
    let ends = entries.iter().flat_map(|(key, value)| value.scalars().into_iter().chain([key]));
    let last = ends.map(|node| node.span.range.end).fold(map.span.range.start, usize::max);
    for (offset, _) in text[last..].match_indices('}').take(MAX_BRACES) {
        let at = text[..last + offset].trim_end_matches(' ').len();
        let after_indent = last + offset;
        edits.extend([(at..at, format!(", {entry}")), (after_indent..after_indent, format!(", {entry}"))]);
        edits.push((after_indent..after_indent, entry.to_owned()));
    }
    edits
}

/// The end of the last line of a block map. Comments below it that are not indented further belong to what follows.
fn block_end(text: &str, start: usize, indent: usize) -> usize {
    let mut end = start;
    let mut position = start;
    for line in text[start..].split_inclusive('\n') {
        position += line.len();
        let content = line.trim_start_matches(' ');
        let depth = line.len() - content.len();
        if content.trim().is_empty() || (content.starts_with('#') && depth <= indent) {
            continue;
        }
        if depth < indent || line.starts_with("---") || line.starts_with("...") {
            break;
        }
        end = position;
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> Option<String> {
        with_variant(text, "m", "tuned", &json!({"b": {"method": "KL"}}))
    }

    #[test]
    fn the_variant_follows_the_others_and_comments_stay_with_what_they_describe() {
        let before = "# Top.\nkind: model   # why\nname: m\nvariants:\n    stock: {}  # as it is\n";
        let after = "\n    # Next.\nonnx: ./m.onnx\n---\nkind: step\nname: m\n";
        let new = "    tuned:\n      b:\n        method: KL\n";
        assert_eq!(edited(&[before, after].concat()).unwrap(), [before, new, after].concat());
        let windows = |text: String| format!("{BOM}{}", text.replace('\n', "\r\n"));
        assert_eq!(edited(&windows([before, after].concat())).unwrap(), windows([before, new, after].concat()));
    }

    #[test]
    fn every_way_to_write_a_model_gets_the_variant_and_loses_no_character() {
        for text in [
            "kind: model\nname: m",
            "---\n  kind: model\n  name: m\n...\n",
            "kind: model\nname: m\nvariants: {}\n",
            "kind: model\nname: m\nvariants:  # none yet\nonnx: ./é.onnx\n",
            "kind: model\nname: m\nvariants: {stock: {}, other: {b: {x: '}'}}}\n",
            "kind: model\nname: m\nscore:\n  run: |\n    echo\n    # no comment",
            "kind: model\nname: m\nscore:\n  run: |+\n    echo\n\n",
            "{kind: model, name: other}\n---\n{kind: model, name: m, input: {std: [255]}}  # }\n",
            "{kind: model, name: m,  # why\n}\n",
            "--- {kind: model, name: m}",
            "{\n  \"kind\": \"model\",\n  \"name\": \"m\"\n}\n",
            "<<: {kind: model}\nname: m\n",
        ] {
            let new = edited(text).unwrap_or_else(|| panic!("{text}"));
            let mut rest = new.chars();
            assert!(text.chars().all(|kept| rest.any(|found| found == kept)), "{new}");
            assert_eq!(json!(documents(&new).unwrap().last())["variants"]["tuned"], json!({"b": {"method": "KL"}}));
        }
    }

    #[test]
    fn an_edit_that_would_change_something_else_is_not_made() {
        assert_eq!(edited("kind: model\nname: m\noptions: &shared {a: {}}\nvariants: *shared\n"), None);
        assert_eq!(edited("kind: model\nname: m\nextends: other\nvariants: null\n"), None);
        assert_eq!(edited("kind: model\nname: renamed\n"), None);
    }
}
