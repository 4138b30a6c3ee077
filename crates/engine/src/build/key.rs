//! A build's key is the SHA-256 of a document that holds all that can change its outputs, and no absolute path.
//! The document is stored with the result, so that a rerun can say what differs, but with digests in place of all text
//! that could hold a password.

use super::Products;
use super::reason::{Reason, differences};
use crate::plan::{Bindings, Build, Input, Place, Plan, Task};
use boardrig_core::{Digest, Result};
use boardrig_image::Wanted;
use boardrig_recipe::{Image, Rendered, Scope};
use boardrig_store::Inputs;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

/// Raised when the same document would no longer give the same outputs.
const FORMAT: u32 = 2;
/// An image's key is also its identity on the boards that run it, so it moves only with the image format.
const FORMAT_OF_IMAGES: u32 = 1;
/// The name of the part that holds one of those two.
const FORMAT_PART: &str = "boardrig's key format";

/// One thing that a key covers.
#[derive(Serialize)]
#[serde(untagged)]
enum Part {
    Public(Value),
    /// What the user wrote, which could hold a password.
    Private(Value),
    Input {
        content: Digest,
        #[serde(skip_serializing_if = "Option::is_none")]
        link: Option<String>,
    },
}

/// Each part has the name that a reason gives it: `script`, `input text`, `env MODE`.
#[derive(Default, Serialize)]
struct Document(BTreeMap<Cow<'static, str>, Part>);

/// A document as it may be stored and published.
#[derive(Serialize, Deserialize)]
pub(super) struct Redacted {
    pub parts: BTreeMap<String, Value>,
    /// Not part of the key, since parameters only count through what they render. They explain a changed script.
    pub params: BTreeMap<String, Value>,
}

/// A build's key, and what it was made from.
pub struct Keyed {
    pub key: Digest,
    document: Document,
    /// The script's names, among which are its parameters.
    scope: Option<Scope>,
    /// Made when it is first needed, which a cache hit never does.
    redacted: OnceLock<Redacted>,
}

impl Keyed {
    /// The key of a script, given as `Script::render_for_key` renders it.
    pub(super) fn of_script(
        id: &str,
        build: &Build,
        rendered: Rendered,
        inputs: &Inputs,
        plan: &Plan,
        products: &Products,
    ) -> Result<Keyed> {
        let mut document = Document::new(FORMAT, id, &build.command.inputs, inputs);
        document.add_script(build, rendered);
        match &build.place {
            Place::Host => document.public("toolchain", "host"),
            Place::Toolchain(toolchain) => {
                document.public("toolchain", (&plan.tasks[*toolchain].id, products.get(*toolchain)?.key))
            }
            Place::Board(name, _) => document.public("board", name),
        }
        for (board, image) in &build.command.images {
            document.private(format!("image of {board}"), json!(products.get(*image)?.key));
        }
        Ok(document.into_keyed(Some(build.command.script.scope.clone())))
    }

    /// The key of a task that builds an image.
    pub(super) fn of_image(
        task: &Task,
        image: &Image,
        bindings: &Bindings,
        inputs: &Inputs,
        wanted: &BTreeMap<String, Wanted>,
    ) -> Keyed {
        let mut document = Document::new(FORMAT_OF_IMAGES, &task.id, bindings, inputs);
        document.public("boardrig's image format", boardrig_image::FORMAT);
        for (key, value) in image.content(task.recipe) {
            document.private(format!("`{key}`"), value);
        }
        for (name, wanted) in wanted {
            document.public(format!("packages of {name}"), wanted);
        }
        document.into_keyed(None)
    }

    pub(super) fn redacted(&self) -> &Redacted {
        self.redacted.get_or_init(|| {
            let mut redacted = Redacted { parts: BTreeMap::new(), params: BTreeMap::new() };
            for (name, part) in &self.document.0 {
                let value = if let Part::Private(value) = part { redact(value) } else { json!(part) };
                redacted.parts.insert(name.to_string(), value);
            }
            if let Some(Value::Object(params)) = self.scope.as_ref().map(|scope| scope.get("params")) {
                redacted.params.extend(params.iter().map(|(name, value)| (format!("param {name}"), redact(value))));
            }
            redacted
        })
    }

    /// The document as the index keeps it.
    pub(super) fn stored(&self) -> String {
        serde_json::to_string(self.redacted()).expect("a document has string keys")
    }

    /// Why this key has no result, given the document that was stored for the task's last build.
    pub(super) fn changes_since(&self, last: Option<&str>) -> Reason {
        let Some(last) = last.and_then(|last| serde_json::from_str::<Redacted>(last).ok()) else {
            return Reason::NotBuiltBefore;
        };
        let now = self.redacted();
        if last.parts.get(FORMAT_PART) != now.parts.get(FORMAT_PART) {
            return Reason::KeyFormatChanged;
        }
        let changes = [differences(&last.params, &now.params), differences(&last.parts, &now.parts)].concat();
        if changes.is_empty() { Reason::NoLongerStored } else { Reason::KeyChanged(changes) }
    }
}

impl Document {
    /// The parts that every build has.
    fn new(format: u32, id: &str, bindings: &Bindings, inputs: &Inputs) -> Document {
        let mut document = Document::default();
        document.public(FORMAT_PART, format);
        document.public("task", id);
        for (name, files) in inputs {
            let link = bindings.get(name).and_then(Input::link_target);
            document.0.insert(["input ", name].concat().into(), Part::Input { content: files.digest(), link });
        }
        document
    }

    fn public(&mut self, name: impl Into<Cow<'static, str>>, value: impl Serialize) {
        self.0.insert(name.into(), Part::Public(json!(value)));
    }

    fn private(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        self.0.insert(name.into(), Part::Private(value.into()));
    }

    fn add_script(&mut self, build: &Build, rendered: Rendered) {
        let script = &build.command.script;
        self.private("script", rendered.script);
        self.public("shell", script.shell);
        self.public("platform", [std::env::consts::OS, std::env::consts::ARCH]);
        self.public("outputs", build.outputs.iter().map(|output| output.as_str()).collect::<BTreeSet<_>>());
        for (name, value) in rendered.env {
            self.private(["env ", &name].concat(), value);
        }
        for (name, content) in rendered.files {
            self.private(format!("template {name}"), json!(Digest::of(content)));
        }
        for name in script.secrets.0.keys() {
            self.public(format!("secret {name}"), true);
        }
        if let Some(parser) = &build.command.parser {
            let mut parser = json!(parser);
            parser.sort_all_objects();
            self.private("parser", parser);
        }
        if build.network {
            self.public("network", true);
        }
        if !build.cache {
            self.public("`cache: false`", true);
        }
    }

    fn into_keyed(self, scope: Option<Scope>) -> Keyed {
        Keyed { key: Digest::of_json(&self), document: self, scope, redacted: OnceLock::new() }
    }
}

/// A digest in place of any value that could hold a password.
fn redact(value: &Value) -> Value {
    match value {
        Value::Bool(_) => value.clone(),
        Value::String(text) => json!({"sha256": Digest::of(text)}),
        _ => json!({"sha256": Digest::of_json(value)}),
    }
}
