//! The building blocks of recipe types: positioned values, paths, secrets and short forms.
//!
//! Each implements `decode`'s `FromNode`, since it needs what serde hides: where a value was written, or which shape it has.

use super::catalog;
use super::decode::FromNode;
use super::template::{Scope, is_template};
use super::yaml::{Node, Value};
use boardrig_core::{Context, Error, Log, Result, Span};
use schemars::JsonSchema;
use serde::de::{self, Deserializer};
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

/// Implements `Deserialize` for a `FromNode` type.
macro_rules! deserialize_from_node {
    ($name:ident $(<$($parameter:ident),*>)?) => {
        impl<'de $($(, $parameter: serde::de::DeserializeOwned)*)?> serde::Deserialize<'de> for $name $(<$($parameter),*>)? {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::decode::with_node(deserializer)
            }
        }
    };
}
pub(super) use deserialize_from_node;

/// A value and where it was written.
#[derive(Clone, Debug, serde::Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct At<T> {
    pub value: T,
    #[serde(skip)]
    pub span: Span,
}

/// Positioned text: a name, a path, a reference or a template.
pub type Text = At<String>;

impl<T> At<T> {
    /// Another value at the same place.
    pub(crate) fn with_value<U>(&self, value: U) -> At<U> {
        At { value, span: self.span.clone() }
    }

    /// A usage error that points at this value.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::usage(message).at(&self.span)
    }
}

impl<T> std::ops::Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: de::DeserializeOwned> FromNode for At<T> {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error> {
        Ok(At { value: T::deserialize(deserializer)?, span: node.span })
    }
}
deserialize_from_node!(At<T>);

impl FromNode for Node {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, _: D) -> Result<Self, D::Error> {
        Ok(node)
    }
}
deserialize_from_node!(Node);

impl Text {
    /// The error "`TEXT` is not WHAT".
    pub(crate) fn is_not(&self, what: &str) -> Error {
        self.error(format!("`{}` is not {what}", self.value))
    }

    /// Whether this is a path rather than a reference to a recipe.
    pub fn is_path(&self) -> bool {
        ["./", "../", "/", "~/"].iter().any(|start| self.starts_with(start)) || matches!(self.as_str(), "." | "..")
    }

    /// The path, taken from the folder of the file that holds it. It need not exist.
    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.span.file.stand_ins.apply(self.written_path()?))
    }

    /// The same, also in another version of the project, which reads its own files in place of those that it names.
    pub fn written_path(&self) -> Result<PathBuf> {
        if !self.is_path() {
            let help = format!("a path starts with `./`, `../`, `/` or `~/`: try `./{}`", self.value);
            return Err(self.is_not("a path").help(help));
        }
        if let Some(moved) = self.span.file.moved.get(&self.value) {
            return Ok(moved.path.clone());
        }
        if let Some(rest) = self.strip_prefix("~/") {
            return Ok(std::env::home_dir().ok_or_else(|| self.error("this account has no home folder"))?.join(rest));
        }
        let file = &self.span.file;
        let dir = if file.catalog { catalog::unpacked()?.join(&file.dir) } else { file.dir.clone() };
        Ok(dir.join(&self.value).components().collect())
    }

    /// If the path is a link, as much of its target as is the same on every machine.
    pub fn link_target(&self) -> Option<String> {
        if let Some(moved) = self.span.file.moved.get(&self.value) {
            return moved.link.clone();
        }
        let target = self.path().ok()?.read_link().ok()?;
        let portable = if target.is_absolute() { target.file_name().unwrap_or_default() } else { target.as_os_str() };
        Some(portable.to_string_lossy().into_owned())
    }

    /// The path of a file or folder that has to be there.
    pub fn existing_path(&self) -> Result<PathBuf> {
        let path = self.path()?;
        let Err(cause) = path.metadata() else { return Ok(path) };
        if let Ok(target) = path.read_link() {
            let error = self.error(format!("{} is a broken link to {}", self.value, target.display()));
            return Err(error.help("restore its target, or point the link at a file that exists"));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let beside = path.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        let beside: Vec<String> = beside.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let help = match boardrig_core::text::nearest(&name, beside.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!("paths start from the folder of {}", self.span.file.name),
        };
        Err(self.error(format!("cannot read {}: {cause}", self.value)).help(help))
    }
}

/// A setting with a short form, which is a scalar or a list, and a long form, which is a map.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, inline, description = "")]
pub enum ShortOr<S, L> {
    Short(S),
    Long(L),
}

impl<S, L> ShortOr<S, L> {
    /// The long form, into which `expand` turns a short one.
    pub(crate) fn into_long(self, expand: impl FnOnce(S) -> L) -> L {
        match self {
            ShortOr::Short(short) => expand(short),
            ShortOr::Long(long) => long,
        }
    }
}

impl<S: de::DeserializeOwned, L: de::DeserializeOwned> FromNode for ShortOr<S, L> {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error> {
        match node.entries() {
            Some(_) => L::deserialize(deserializer).map(ShortOr::Long),
            None => S::deserialize(deserializer).map(ShortOr::Short),
        }
    }
}
deserialize_from_node!(ShortOr<S, L>);

/// One value, or a list of them.
#[derive(Clone, Debug)]
pub struct OneOrMore<T>(pub Vec<T>);

impl<T> Default for OneOrMore<T> {
    fn default() -> Self {
        OneOrMore(Vec::new())
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "OneOrMore".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        ShortOr::<Vec<T>, T>::json_schema(generator)
    }
}

impl<T: de::DeserializeOwned> FromNode for OneOrMore<T> {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error> {
        match node.value {
            Value::List(_) => de::Deserialize::deserialize(deserializer).map(OneOrMore),
            _ => Ok(OneOrMore(vec![T::deserialize(deserializer)?])),
        }
    }
}
deserialize_from_node!(OneOrMore<T>);

/// A whole number from 1, or a template that gives one.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(inline, description = "")]
pub struct Count(pub Text);

impl Count {
    /// The number, with the template rendered in this scope.
    pub fn value(&self, scope: &Scope) -> Result<NonZeroU32> {
        let rendered = scope.text(&self.0)?;
        rendered.trim().parse().map_err(|_| rendered.is_not("a whole number from 1").help("write it like `100`"))
    }
}

impl FromNode for Count {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error> {
        let value = match node.text() {
            Some(text) if is_template(text) => text.to_owned(),
            _ => <NonZeroU32 as de::Deserialize>::deserialize(deserializer)?.to_string(),
        };
        Ok(Count(Text { value, span: node.span }))
    }
}
deserialize_from_node!(Count);

/// Where a secret comes from. The value is read when it is needed, and is never part of a recipe.
#[derive(Clone, Debug, serde::Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Secret {
    /// The environment variable that holds the secret.
    Env(Text),
    /// The file that holds the secret.
    File(Text),
}

impl FromNode for Secret {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error> {
        if node.entries().is_none() {
            return Err(de::Error::custom("a secret cannot stand in a recipe; write `{env: NAME}` or `{file: PATH}`"));
        }
        // The derived function, which `remote` leaves outside the trait.
        Secret::deserialize(deserializer)
    }
}
deserialize_from_node!(Secret);

impl Secret {
    /// Reads the secret, and has the log mask it. A file's final line break is not part of the secret.
    pub fn reveal(&self, log: &Log) -> Result<String> {
        let value = match self {
            Secret::Env(name) => std::env::var(name.as_str()).map_err(|_| {
                name.error(format!("the secret {} is not in the environment", name.value))
                    .help(format!("export {} before running boardrig", name.value))
            })?,
            Secret::File(path) => {
                let text = std::fs::read_to_string(path.existing_path()?);
                text.context(|| format!("cannot read {}", path.value))?.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        log.hide(&value);
        Ok(value)
    }
}

/// Environment variables that hold secrets: a list of names to pass on, or a map from names to places.
#[derive(Clone, Debug, Default, serde::Deserialize, JsonSchema)]
#[serde(from = "ShortOr<Vec<Text>, BTreeMap<String, Secret>>")]
pub struct Secrets(pub BTreeMap<String, Secret>);

impl From<ShortOr<Vec<Text>, BTreeMap<String, Secret>>> for Secrets {
    fn from(written: ShortOr<Vec<Text>, BTreeMap<String, Secret>>) -> Self {
        Secrets(
            written.into_long(|names| names.into_iter().map(|name| (name.to_string(), Secret::Env(name))).collect()),
        )
    }
}

impl Secrets {
    /// Reads every secret, by the name of its variable.
    pub fn reveal(&self, log: &Log) -> Result<BTreeMap<String, String>> {
        self.0.iter().map(|(name, secret)| Ok((name.clone(), secret.reveal(log)?))).collect()
    }
}
