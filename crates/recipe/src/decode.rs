//! A YAML tree to a typed value, reporting every error rather than the first.
//!
//! serde stops at the first error. So after each one the entry at fault is skipped and the tree is decoded again, until
//! what remains decodes or a required key turns out to be among the skipped. [`Decoder`] is the serde deserializer over a
//! [`Node`]. It takes any scalar as text and a lone scalar as a list, and `schema::relax` has to agree with it.

use super::scalar;
use super::yaml::{Node, Value};
use boardrig_core::{Error, Span, text};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

const MAX_ERRORS: usize = 100;
/// The name of a newtype struct by which a `FromNode` type asks for its node.
const WANTS_NODE: &str = "$boardrig::Node";

thread_local! {
    /// Carries a node to `FromNode`, past serde's data model, which has no room for positions.
    static CURRENT_NODE: RefCell<Option<Node>> = const { RefCell::new(None) };
}

/// Decodes what it can. `common_keys` names top-level keys that the caller reads itself.
pub fn decode<T: DeserializeOwned>(node: &Node, common_keys: &[&'static str], errors: &mut Vec<Error>) -> Option<T> {
    let mut skipped = Skipped::default();
    let entries = node.entries().unwrap_or_default();
    for (key, value) in entries {
        if key.text().is_some_and(|key| common_keys.contains(&key)) {
            skipped.nodes.push(value);
        }
    }
    for _ in 0..MAX_ERRORS {
        let failure = match T::deserialize(Decoder { node, skipped: &skipped }) {
            Ok(value) => return Some(value),
            Err(failure) => *failure.0,
        };
        let mut error = Error::usage(failure.message).at(failure.span.as_ref().unwrap_or(&node.span));
        error.help = failure.help;
        let mut explained = false;
        match failure.problem {
            Problem::UnknownKey(key, known) => {
                let at_top = entries.iter().any(|(key, _)| Some(&key.span) == failure.span.as_ref());
                let known = known.iter().chain(if at_top { common_keys } else { &[] }).copied();
                skipped.keys.extend(text::nearest(&key, known.clone()).map(str::to_owned));
                error.help = Some(text::suggest(&key, known));
            }
            Problem::MissingKey(key) => explained = skipped.keys.iter().any(|other| other == key),
            Problem::Value => {}
        }
        if !explained {
            errors.push(error);
        }
        let (entry, key) = failure.entry?;
        skipped.nodes.push(entry);
        skipped.keys.extend(key);
    }
    None
}

/// What earlier attempts found at fault.
#[derive(Default)]
struct Skipped {
    nodes: Vec<*const Node>,
    /// Keys whose absence has been explained already.
    keys: Vec<String>,
}

impl Skipped {
    fn contains(&self, node: &Node) -> bool {
        self.nodes.contains(&std::ptr::from_ref(node))
    }
}

/// A type that needs to see its node: for the position, the scalar's style, or the choice between two shapes.
pub trait FromNode: Sized {
    /// `deserializer` reads the same node.
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error>;
}

/// The body of `Deserialize` for a `FromNode` type.
pub fn with_node<'de, T: FromNode, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    struct Receive<T>(PhantomData<T>);
    impl<'de, T: FromNode> Visitor<'de> for Receive<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a recipe value")
        }

        fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
            let node =
                CURRENT_NODE.take().ok_or_else(|| de::Error::custom("this value can only come from a recipe"))?;
            T::from_node(node, deserializer)
        }
    }
    deserializer.deserialize_newtype_struct(WANTS_NODE, Receive(PhantomData))
}

type Decoded<T> = Result<T, DecodeError>;

/// Boxed, to keep the results of successful calls small.
#[derive(Debug)]
struct DecodeError(Box<Details>);

#[derive(Debug)]
struct Details {
    message: String,
    help: Option<String>,
    problem: Problem,
    span: Option<Span>,
    /// The innermost map value or list item around the error, and its key.
    entry: Option<(*const Node, Option<String>)>,
}

#[derive(Debug)]
enum Problem {
    Value,
    UnknownKey(String, &'static [&'static str]),
    MissingKey(&'static str),
}

impl DecodeError {
    fn new(message: String, help: Option<String>, problem: Problem) -> Self {
        DecodeError(Box::new(Details { message, help, problem, span: None, entry: None }))
    }

    fn within(mut self, span: &Span, entry: &Node, key: Option<&Node>) -> Self {
        self.0.span.get_or_insert_with(|| span.clone());
        self.0.entry.get_or_insert_with(|| (entry, key.and_then(Node::text).map(str::to_owned)));
        self
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for DecodeError {}

impl de::Error for DecodeError {
    /// A type's own complaint. What follows `; ` in it becomes the help.
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once("; ") {
            Some((message, help)) => DecodeError::new(message.to_owned(), Some(help.to_owned()), Problem::Value),
            None => DecodeError::new(message, None, Problem::Value),
        }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        DecodeError::new(format!("unknown key `{key}`"), None, Problem::UnknownKey(key.to_owned(), known))
    }

    fn missing_field(key: &'static str) -> Self {
        DecodeError::new(format!("missing key `{key}`"), Some(format!("add `{key}:`")), Problem::MissingKey(key))
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        DecodeError::new(format!("unknown value `{value}`"), Some(text::suggest(value, known)), Problem::Value)
    }
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    node: &'a Node,
    skipped: &'a Skipped,
}

impl<'a> Decoder<'a> {
    fn expected(self, what: &str, example: &str) -> DecodeError {
        let found = match &self.node.value {
            Value::Scalar { text, .. } => format!("`{}`", text.lines().next().unwrap_or_default()),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        let help = format!("write it like {example}");
        DecodeError::new(format!("expected {what}, found {found}"), Some(help), Problem::Value)
    }

    fn parsed<T: std::str::FromStr>(self, what: &str, example: &str) -> Decoded<T> {
        self.node.text().and_then(|text| text.trim().parse().ok()).ok_or_else(|| self.expected(what, example))
    }

    fn map<'de, V: Visitor<'de>>(self, visitor: V, skip_nulls: bool) -> Decoded<V::Value> {
        let entries = match self.node.entries() {
            Some(entries) => entries,
            None if self.node.is_null() => &[],
            None => return Err(self.expected("a map", "`{key: value}`")),
        };
        visitor.visit_map(Entries { rest: entries.iter(), current: None, skipped: self.skipped, skip_nulls })
    }
}

macro_rules! numbers {
    ($($method:ident)*: $visit:ident, $what:literal) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
            visitor.$visit(self.parsed($what, "`10`")?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match &self.node.value {
            Value::Scalar { text, .. } => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64: visit_u64, "a whole number from 0 up");
    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64: visit_i64, "a whole number");

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let number = self.parsed("a number", "`0.5`").ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| self.expected("a number", "`0.5`"))?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let value = self.node.text().and_then(scalar::boolean);
        visitor.visit_bool(value.ok_or_else(|| self.expected("true or false", "`true`"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_str(self.node.text().ok_or_else(|| self.expected("text", "`\"some text\"`, in quotes"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Decoded<V::Value> {
        if name == WANTS_NODE {
            CURRENT_NODE.set(Some(self.node.clone()));
        }
        visitor.visit_newtype_struct(self)
    }

    /// A lone scalar stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let items = match &self.node.value {
            Value::List(items) => items,
            Value::Scalar { .. } if self.node.is_null() => &[][..],
            Value::Scalar { .. } => std::slice::from_ref(self.node),
            Value::Map(_) => return Err(self.expected("a list", "`[first, second]`")),
        };
        visitor.visit_seq(Items { rest: items.iter(), skipped: self.skipped })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.map(visitor, false)
    }

    /// A key without a value counts as left out.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Decoded<V::Value> {
        if self.node.entries().is_none() && !self.node.is_null() {
            let example = fields.first().map_or("`{}`".to_owned(), |field| format!("`{{{field}: …}}`"));
            return Err(self.expected("a map", &example));
        }
        self.map(visitor, true)
    }

    /// A word in any letter case, or a map whose one key names the variant.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Decoded<V::Value> {
        match &self.node.value {
            Value::Scalar { text, .. } => {
                let known = variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
                visitor.visit_enum(known.copied().unwrap_or(text).into_deserializer())
            }
            Value::Map(entries) if entries.len() == 1 => {
                let entries = Entries { rest: entries.iter(), current: None, skipped: self.skipped, skip_nulls: false };
                // A map cannot lose its only key, so the entry that holds the map is skipped.
                visitor.visit_enum(de::value::MapAccessDeserializer::new(entries)).map_err(|mut failure| {
                    failure.0.entry = None;
                    failure
                })
            }
            _ => Err(de::Error::custom(format!("expected exactly one choice; choose from: {}", text::list(variants)))),
        }
    }

    serde::forward_to_deserialize_any! { f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any }
}

struct Items<'a> {
    rest: std::slice::Iter<'a, Node>,
    skipped: &'a Skipped,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = DecodeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        let skipped = self.skipped;
        let Some(node) = self.rest.find(|node| !skipped.contains(node)) else { return Ok(None) };
        seed.deserialize(Decoder { node, skipped }).map(Some).map_err(|failure| failure.within(&node.span, node, None))
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, (Node, Node)>,
    current: Option<&'a (Node, Node)>,
    skipped: &'a Skipped,
    skip_nulls: bool,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = DecodeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        let skipped = self.skipped;
        self.current = self.rest.find(|(_, value)| !(skipped.contains(value) || self.skip_nulls && value.is_null()));
        let Some((key, value)) = self.current else { return Ok(None) };
        let decoded = seed.deserialize(Decoder { node: key, skipped });
        decoded.map(Some).map_err(|failure| failure.within(&key.span, value, Some(key)))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<S::Value> {
        let (key, node) = self.current.take().ok_or_else(|| de::Error::custom("a value has no key"))?;
        let span = if node.text().is_some() && !node.span.range.is_empty() { &node.span } else { &key.span };
        seed.deserialize(Decoder { node, skipped: self.skipped })
            .map_err(|failure| failure.within(span, node, Some(key)))
    }
}
