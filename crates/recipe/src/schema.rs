//! The JSON Schemas of recipes and of `boardrig.yaml`, for editors.
//!
//! schemars derives them from the recipe types, whose doc comments become the descriptions that users see. `decode`
//! takes more spellings than serde's own rules do, and `relax` widens the derived schemas to match.

use super::{Kind, Settings};
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

/// What `decode` takes as text.
const SCALARS: [&str; 4] = ["string", "number", "boolean", "null"];

/// The schema of one document of a recipe file.
pub fn of_recipes() -> Value {
    let mut generator = generator();
    let mut by_kind = Vec::new();
    for kind in Kind::ALL {
        let mut schema = kind.schema(&mut generator);
        relax(&mut schema);
        if *kind == Kind::Image {
            allow_templates(&mut schema);
        }
        let mut schema = schema.to_value();
        for key in super::load::COMMON_KEYS {
            schema["properties"][key] = json!({});
        }
        let is_kind = json!({"properties": {"kind": {"const": kind.name()}}, "required": ["kind"]});
        by_kind.push(json!({"if": is_kind, "then": schema}));
    }
    let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
    json!({
        "$schema": generator.settings().meta_schema,
        "title": "boardrig recipe",
        "type": "object",
        "required": ["kind", "name"],
        "properties": {
            "kind": {"enum": kinds, "description": "What the recipe describes, which decides its other keys."},
            "name": {"type": SCALARS, "description": "What targets and other recipes call it."},
            "extends": {"type": SCALARS, "description": "A recipe to start from. Maps merge, lists replace, null deletes."},
            "description": {"type": SCALARS, "description": "Shown by `boardrig show`."},
        },
        "allOf": by_kind,
        "definitions": generator.take_definitions(true),
    })
}

/// The schema of `boardrig.yaml`.
pub fn of_settings() -> Value {
    generator().into_root_schema_for::<Settings>().to_value()
}

/// Only a type that contains itself becomes a `$ref`, since validators explain a mistake best in an inlined schema.
fn generator() -> SchemaGenerator {
    let mut settings = SchemaSettings::draft07().with_transform(relax);
    settings.inline_subschemas = true;
    settings.into_generator()
}

/// Widens a schema, and those inside it, to what a recipe may say:
///
/// - no key is required, since `extends` may supply it, and any value may be null, which deletes an inherited one;
/// - any scalar is text;
/// - a lone scalar stands for a list of one.
fn relax(schema: &mut Schema) {
    transform_subschemas(&mut relax, schema);
    let Some(schema) = schema.as_object_mut() else { return };
    // Formats such as `uint32` are not JSON Schema's, and strict validators refuse them.
    schema.retain(|key, value| key != "required" && key != "format" && !(key == "default" && value.is_null()));
    // Null fits every choice now.
    if let Some(choices) = schema.shift_remove("oneOf") {
        schema.insert("anyOf".into(), choices);
    }
    // A variant with an alias has its `enum` already.
    if let Some(word) = schema.shift_remove("const") {
        schema.entry("enum").or_insert(json!([word]));
    }
    if let Some(Value::Array(words)) = schema.get_mut("enum")
        && !words.contains(&Value::Null)
    {
        words.push(Value::Null);
    }
    let Some(types) = schema.get("type") else { return };
    let types = match main_type(types) {
        Some("null") | None => return,
        Some("string") => json!(SCALARS),
        Some("array") if main_type(&schema["items"]["type"]) != Some("object") => {
            schema.insert("if".into(), json!({"type": "array"}));
            schema.insert("else".into(), schema["items"].clone());
            json!([&["array"], &SCALARS[..]].concat())
        }
        Some(other) => json!([other, "null"]),
    };
    schema.insert("type".into(), types);
}

/// In an image with a matrix, a template may stand for a choice, a number or a flag too.
fn allow_templates(schema: &mut Schema) {
    let kind = schema.get("type").and_then(main_type);
    let is_choice = schema.get("enum").is_some() || schema.get("anyOf").is_some();
    if !is_choice && !matches!(kind, Some("boolean" | "integer")) {
        return transform_subschemas(&mut allow_templates, schema);
    }
    let description = schema.remove("description");
    *schema = schemars::json_schema!({"if": {"type": "string", "pattern": "[{][{%]"}, "else": schema.clone()});
    if let Some(description) = description {
        schema.insert("description".into(), description);
    }
}

/// The value of `type` is one name, or for an `Option` a list that starts with it.
fn main_type(types: &Value) -> Option<&str> {
    types.get(0).unwrap_or(types).as_str()
}
