//! JSON Schema for editors, read off the recipe types themselves so that it cannot fall behind them.
//!
//! A probe is a deserializer that follows a route into a type, and fails at its end with what the type asked for there.

use super::decode::{HANDOVER, NODE};
use super::yaml::{self, Node};
use super::{Kind, Settings};
use boardrig_core::{SourceFile, Span};
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Map, Value, json};
use std::fmt;
use std::iter::once;
use std::sync::Arc;

const DIALECT: &str = "http://json-schema.org/draft-07/schema#";
/// Keys that a matrix reads in another way than its axes.
const SPECIAL_KEYS: [&str; 2] = ["exclude", "include"];

/// The schema of one document of a recipe file. No key is required, since `extends` may supply it.
pub fn of_recipes() -> Value {
    let of_kind = |kind: &Kind| {
        let mut schema = kind.schema();
        for key in super::load::COMMON_KEYS {
            schema["properties"][key] = text();
        }
        json!({"if": {"properties": {"kind": {"const": kind.name()}}, "required": ["kind"]}, "then": schema})
    };
    json!({
        "$schema": DIALECT,
        "title": "boardrig recipe",
        "type": "object",
        "required": ["kind", "name"],
        "properties": {"kind": {"enum": Kind::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>()}, "name": text()},
        "allOf": Kind::ALL.iter().map(of_kind).collect::<Vec<_>>(),
    })
}

pub fn of_settings() -> Value {
    json!({"$schema": DIALECT, "title": "boardrig.yaml", "allOf": [of::<Settings>()]})
}

pub(super) fn of<T: DeserializeOwned>() -> Value {
    describe(&|route| T::deserialize(Probe(route)).err().unwrap_or(Asked::Anything), &[]).unwrap_or(json!({}))
}

/// `None` if the type takes nothing by this route.
fn describe(ask: &dyn Fn(&[Turn]) -> Asked, route: &[Turn]) -> Option<Value> {
    let after = |turn: Turn| describe(ask, &[route, &[turn]].concat());
    let keyed = |keys: &[&'static str]| -> Map<String, Value> {
        keys.iter().filter_map(|key| Some(((*key).to_owned(), after(Turn::Key(key))?))).collect()
    };
    Some(match ask(route) {
        Asked::Refused => return None,
        // A type that contains itself.
        asked @ Asked::Struct(_) if (0..route.len()).any(|turns| ask(&route[..turns]) == asked) => json!({}),
        Asked::Anything => json!({}),
        Asked::Text => text(),
        Asked::Scalar(name) => json!({"type": [name, "null"]}),
        Asked::List => {
            let item = after(Turn::Item)?;
            json!({"anyOf": [{"type": ["array", "null"], "items": item}, {"allOf": [text(), item]}]})
        }
        Asked::Map => {
            let values = after(Turn::Key("key")).unwrap_or(json!({}));
            let mut special = keyed(&SPECIAL_KEYS);
            special.retain(|_, schema| *schema != values);
            json!({"type": ["object", "null"], "properties": special, "additionalProperties": values})
        }
        Asked::Struct(keys) => {
            json!({"type": ["object", "null"], "properties": keyed(keys), "additionalProperties": false})
        }
        Asked::Choice(variants) => {
            let long = keyed(variants);
            let short = variants.iter().filter(|variant| !long.contains_key(**variant)).map(|variant| json!(variant));
            let short = json!({"enum": short.chain([Value::Null]).collect::<Vec<_>>()});
            let map = json!({"type": "object", "properties": long, "additionalProperties": false, "maxProperties": 1});
            if long.is_empty() { short } else { json!({"anyOf": [short, map]}) }
        }
        Asked::Node if matches!(ask(&[route, &[Turn::AsScalar]].concat()), Asked::Struct(_)) => after(Turn::AsMap)?,
        Asked::Node => match (after(Turn::AsScalar), after(Turn::AsMap)) {
            (Some(short), Some(long)) if short != long => json!({"anyOf": [short, long]}),
            (short, long) => short.or(long).unwrap_or(json!({})),
        },
    })
}

/// Any scalar will do as text.
fn text() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

#[derive(Clone, Copy)]
enum Turn {
    Key(&'static str),
    Item,
    /// For a type that looks at its node to choose a shape.
    AsScalar,
    AsMap,
}

#[derive(Debug, PartialEq)]
enum Asked {
    Refused,
    Anything,
    Text,
    Scalar(&'static str),
    List,
    Map,
    Struct(&'static [&'static str]),
    Choice(&'static [&'static str]),
    Node,
}

impl fmt::Display for Asked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Asked {}

impl de::Error for Asked {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Asked::Refused
    }

    /// The value at the route's end was taken without a look at it, and then another key was missed.
    fn missing_field(_: &'static str) -> Self {
        Asked::Anything
    }
}

#[derive(Clone, Copy)]
struct Probe<'a>(&'a [Turn]);

/// A map's key, also for a type that wants its keys' positions.
struct Key(&'static str);

impl Probe<'_> {
    fn entry<'de>(self, at_end: Asked) -> Result<impl de::MapAccess<'de, Error = Asked>, Asked> {
        match self.0 {
            [Turn::Key(key), rest @ ..] => Ok(MapDeserializer::new(once((Key(key), Probe(rest))))),
            _ => Err(at_end),
        }
    }
}

fn hand_over(value: yaml::Value) {
    let file = SourceFile { name: String::new(), dir: Default::default(), catalog: false, text: String::new() };
    HANDOVER.set(Some(Node { value, span: Span { file: Arc::new(file), range: 0..0 } }));
}

fn scalar(text: &str) -> yaml::Value {
    yaml::Value::Scalar { text: text.into(), plain: false }
}

macro_rules! asks {
    ($($method:ident)*: $asked:expr) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
            Err($asked)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Asked;

    asks!(deserialize_any: Asked::Anything);
    asks!(deserialize_str deserialize_string: Asked::Text);
    asks!(deserialize_bool: Asked::Scalar("boolean"));
    asks!(deserialize_f64: Asked::Scalar("number"));
    asks!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64: Asked::Scalar("integer"));
    asks!(deserialize_unit: Asked::Refused);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Asked> {
        let (node, rest) = match self.0 {
            _ if name != NODE => return visitor.visit_newtype_struct(self),
            [Turn::AsScalar, rest @ ..] => (scalar("value"), rest),
            [Turn::AsMap, rest @ ..] => (yaml::Value::Map([].into()), rest),
            _ => return Err(Asked::Node),
        };
        hand_over(node);
        visitor.visit_newtype_struct(Probe(rest))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        let [Turn::Item, rest @ ..] = self.0 else { return Err(Asked::List) };
        visitor.visit_seq(SeqDeserializer::new(once(Probe(rest))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_map(self.entry(Asked::Map)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Asked> {
        visitor.visit_map(self.entry(Asked::Struct(keys))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Asked> {
        visitor.visit_enum(MapAccessDeserializer::new(self.entry(Asked::Choice(variants))?))
    }

    serde::forward_to_deserialize_any! { i8 i16 f32 char bytes byte_buf unit_struct tuple tuple_struct identifier ignored_any }
}

impl<'de> Deserializer<'de> for Key {
    type Error = Asked;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Asked> {
        hand_over(scalar(self.0));
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Asked> for Key {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl IntoDeserializer<'_, Asked> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
