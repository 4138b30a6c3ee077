//! An unquoted YAML scalar in a template: it prints as it was typed, and computes as what it stands for.
//!
//! `2` and `true` are plain template values, since they print back as typed. `0.50`, `007` and `False` do not, so they
//! become a [`Spelled`], which has both sides. `operators` and `filters` choose the side that each operation needs.

use minijinja::value::{DynObject, Object, ObjectRepr, Value};
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

/// A number, a boolean or a null, with the text that stood for it.
#[derive(Debug)]
pub struct Spelled {
    pub text: String,
    pub meaning: Value,
}

impl Object for Spelled {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.meaning.is_true()
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.meaning.cmp(&other.downcast_ref::<Spelled>()?.meaning))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// What a template sees of a scalar. One that is quoted, and so not `plain`, is text whatever it looks like.
pub fn for_template(text: &str, plain: bool) -> Value {
    let meaning = if plain { read(text) } else { None };
    match meaning {
        None => Value::from(text),
        Some(meaning) if !meaning.is_none() && spelling(&meaning).as_str() == Some(text) => meaning,
        Some(meaning) => Value::from_object(Spelled { text: text.to_owned(), meaning }),
    }
}

/// The number, boolean or null that a value stands for, or else the value itself.
pub fn meaning(value: &Value) -> Value {
    value.downcast_object_ref::<Spelled>().map_or(value, |spelled| &spelled.meaning).clone()
}

/// The text of a number or a boolean, or else the value itself.
pub fn spelling(value: &Value) -> Value {
    if value.kind() == minijinja::value::ValueKind::Bool {
        Value::from(value.is_true().to_string())
    } else if value.is_number() || is_spelled(value) {
        Value::from(value.to_string())
    } else {
        value.clone()
    }
}

/// Whether the value is a [`Spelled`].
pub fn is_spelled(value: &Value) -> bool {
    value.downcast_object_ref::<Spelled>().is_some()
}

/// The words that a recipe's own keys, such as `cache`, take for booleans too.
pub fn boolean(text: &str) -> Option<bool> {
    if ["true", "yes", "on"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        Some(true)
    } else if ["false", "no", "off"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        Some(false)
    } else {
        None
    }
}

fn read(text: &str) -> Option<Value> {
    if matches!(text, "~" | "null" | "Null" | "NULL") {
        return Some(Value::from(()));
    }
    boolean(text).map(Value::from).or_else(|| number(text))
}

/// As in YAML 1.2, a leading zero does not make a number octal. Underscores may group digits.
fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2)] {
        if let Some(digits) = text.strip_prefix(prefix) {
            return u64::from_str_radix(&digits.replace('_', ""), radix).ok().map(Value::from);
        }
    }
    let digits = text.replace('_', "");
    if let Ok(whole) = digits.parse::<i128>() {
        return Some(i64::try_from(whole).map_or(Value::from(whole), Value::from));
    }
    digits.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
}
