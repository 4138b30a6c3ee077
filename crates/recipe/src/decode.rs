//! A YAML tree to a typed value, reporting every error rather than the first.
//!
//! serde stops at the first error. So after each one the entry at fault is set aside and the tree is decoded again,
//! until what remains decodes or a required key turns out to be among the casualties.

use super::scalar;
use super::yaml::{Node, Value};
use boardrig_core::{Error, Span, text};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

const MAX_ERRORS: usize = 100;
pub(super) const NODE: &str = "$boardrig::Node";

thread_local! {
    /// Carries a node to `FromNode`, past serde's data model, which has no room for positions.
    pub(super) static HANDOVER: RefCell<Option<Node>> = const { RefCell::new(None) };
}

/// Decodes what it can. `elsewhere` names top-level keys that the caller reads itself.
pub fn decode<T: DeserializeOwned>(node: &Node, elsewhere: &[&'static str], errors: &mut Vec<Error>) -> Option<T> {
    let mut aside = Aside::default();
    let entries = node.entries().unwrap_or_default().iter();
    aside.nodes.extend(
        entries
            .filter(|(key, _)| key.text().is_some_and(|key| elsewhere.contains(&key)))
            .map(|(_, value)| value as *const Node),
    );
    for _ in 0..MAX_ERRORS {
        let fault = match T::deserialize(Decoder { node, aside: &aside }) {
            Ok(value) => return Some(value),
            Err(fault) => *fault.0,
        };
        let mut error = Error::usage(fault.message).at(fault.span.as_ref().unwrap_or(&node.span));
        error.help = fault.help;
        let mut explained = false;
        match fault.about {
            About::UnknownKey(key, known) => {
                let at_top =
                    node.entries().unwrap_or_default().iter().any(|(key, _)| Some(&key.span) == fault.span.as_ref());
                let known = known.iter().chain(if at_top { elsewhere } else { &[] }).copied();
                aside.keys.extend(text::nearest(&key, known.clone()).map(str::to_owned));
                error.help = Some(text::suggest(&key, known));
            }
            About::MissingKey(key) => explained = aside.keys.iter().any(|other| other == key),
            About::Value => {}
        }
        if !explained {
            errors.push(error);
        }
        let (entry, key) = fault.entry?;
        aside.nodes.push(entry);
        aside.keys.extend(key);
    }
    None
}

/// What earlier attempts found at fault.
#[derive(Default)]
struct Aside {
    nodes: Vec<*const Node>,
    /// Keys whose absence has been explained already.
    keys: Vec<String>,
}

/// A type that needs to see its node: for the position, the scalar's style, or the choice between two shapes.
pub trait FromNode: Sized {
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
            let node = HANDOVER.take().ok_or_else(|| de::Error::custom("this value can only come from a recipe"))?;
            T::from_node(node, deserializer)
        }
    }
    deserializer.deserialize_newtype_struct(NODE, Receive(PhantomData))
}

#[derive(Debug)]
struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    message: String,
    help: Option<String>,
    about: About,
    span: Option<Span>,
    /// The innermost map value or list item around the fault, and its key.
    entry: Option<(*const Node, Option<String>)>,
}

#[derive(Debug)]
enum About {
    Value,
    UnknownKey(String, &'static [&'static str]),
    MissingKey(&'static str),
}

impl Fault {
    fn new(message: String, help: Option<String>, about: About) -> Self {
        Fault(Box::new(Details { message, help, about, span: None, entry: None }))
    }

    fn within(mut self, span: &Span, entry: &Node, key: Option<&Node>) -> Self {
        self.0.span.get_or_insert_with(|| span.clone());
        self.0.entry.get_or_insert_with(|| (entry, key.and_then(Node::text).map(str::to_owned)));
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Fault {}

impl de::Error for Fault {
    /// A type's own complaint. What follows `; ` in it becomes the help.
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once("; ") {
            Some((message, help)) => Fault::new(message.to_owned(), Some(help.to_owned()), About::Value),
            None => Fault::new(message, None, About::Value),
        }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Fault::new(format!("unknown key `{key}`"), None, About::UnknownKey(key.to_owned(), known))
    }

    fn missing_field(key: &'static str) -> Self {
        Fault::new(format!("missing key `{key}`"), Some(format!("add `{key}:`")), About::MissingKey(key))
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        Fault::new(format!("unknown value `{value}`"), Some(text::suggest(value, known)), About::Value)
    }
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    node: &'a Node,
    aside: &'a Aside,
}

impl<'a> Decoder<'a> {
    fn expected(self, what: &str, example: &str) -> Fault {
        let found = match &self.node.value {
            Value::Scalar { text, .. } => format!("`{}`", text.lines().next().unwrap_or_default()),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        Fault::new(format!("expected {what}, found {found}"), Some(format!("write it like {example}")), About::Value)
    }

    fn parsed<T: std::str::FromStr>(self, what: &str, example: &str) -> Result<T, Fault> {
        self.node.text().and_then(|text| text.trim().parse().ok()).ok_or_else(|| self.expected(what, example))
    }

    fn map<'de, V: Visitor<'de>>(self, visitor: V, skip_nulls: bool) -> Result<V::Value, Fault> {
        let entries = self.node.entries().or(self.node.is_null().then_some(&[]));
        let entries = entries.ok_or_else(|| self.expected("a map", "`{key: value}`"))?;
        visitor.visit_map(Entries { rest: entries.iter(), current: None, aside: self.aside, skip_nulls })
    }
}

macro_rules! numbers {
    ($($method:ident)*: $visit:ident, $what:literal) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.$visit(self.parsed($what, "`10`")?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.node.value {
            Value::Scalar { text, .. } => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64: visit_u64, "a whole number from 0 up");
    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64: visit_i64, "a whole number");

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let number = self.parsed("a number", "`0.5`").ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| self.expected("a number", "`0.5`"))?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let value = self.node.text().and_then(scalar::boolean);
        visitor.visit_bool(value.ok_or_else(|| self.expected("true or false", "`true`"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_str(self.node.text().ok_or_else(|| self.expected("text", "`\"some text\"`, in quotes"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Fault> {
        if name == NODE {
            HANDOVER.set(Some(self.node.clone()));
        }
        visitor.visit_newtype_struct(self)
    }

    /// A lone scalar stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let items = match &self.node.value {
            Value::List(items) => items,
            Value::Scalar { .. } if self.node.is_null() => &[][..],
            Value::Scalar { .. } => std::slice::from_ref(self.node),
            Value::Map(_) => return Err(self.expected("a list", "`[first, second]`")),
        };
        visitor.visit_seq(Items { rest: items.iter(), aside: self.aside })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.map(visitor, false)
    }

    /// A key without a value counts as left out.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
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
    ) -> Result<V::Value, Fault> {
        match &self.node.value {
            Value::Scalar { text, .. } => {
                let known = variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
                visitor.visit_enum(known.copied().unwrap_or(text).into_deserializer())
            }
            Value::Map(entries) if entries.len() == 1 => {
                let entries = Entries { rest: entries.iter(), current: None, aside: self.aside, skip_nulls: false };
                // A map cannot lose its only key, so the fault sets aside the entry that holds the map.
                visitor.visit_enum(de::value::MapAccessDeserializer::new(entries)).map_err(|mut fault| {
                    fault.0.entry = None;
                    fault
                })
            }
            _ => Err(de::Error::custom(format!("expected exactly one choice; choose from: {}", text::list(variants)))),
        }
    }

    serde::forward_to_deserialize_any! { f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any }
}

struct Items<'a> {
    rest: std::slice::Iter<'a, Node>,
    aside: &'a Aside,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let aside = self.aside;
        let Some(node) = self.rest.find(|node| !aside.nodes.contains(&(*node as *const Node))) else { return Ok(None) };
        seed.deserialize(Decoder { node, aside }).map(Some).map_err(|fault| fault.within(&node.span, node, None))
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, (Node, Node)>,
    current: Option<&'a (Node, Node)>,
    aside: &'a Aside,
    skip_nulls: bool,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let (aside, skip_nulls) = (self.aside, self.skip_nulls);
        self.current = self
            .rest
            .find(|(_, value)| !(aside.nodes.contains(&(value as *const Node)) || skip_nulls && value.is_null()));
        let Some((key, value)) = self.current else { return Ok(None) };
        seed.deserialize(Decoder { node: key, aside })
            .map(Some)
            .map_err(|fault| fault.within(&key.span, value, Some(key)))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let (key, node) = self.current.take().ok_or_else(|| de::Error::custom("a value has no key"))?;
        let span = if node.text().is_some() && !node.span.range.is_empty() { &node.span } else { &key.span };
        seed.deserialize(Decoder { node, aside: self.aside }).map_err(|fault| fault.within(span, node, Some(key)))
    }
}
