//! A build's key is the SHA-256 of a document that holds all that can change its outputs, and no absolute path.
//! The document is stored with the result, so that a rerun can say what differs, but with digests in place of all text
//! that could hold a password.

use super::Products;
use crate::plan::{Bindings, Build, Input, Place, Plan, Task, Work};
use boardrig_core::{Context, Digest, Error, Result};
use boardrig_store::Inputs;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Raised when the same document would no longer give the same outputs.
const FORMAT: u32 = 2;
/// An image's key is also its identity on the boards that run it, so it moves only with the image format.
const FORMAT_OF_IMAGES: u32 = 1;
/// Stands for the scratch folder, whose real path differs from run to run.
const ROOT: &str = "/boardrig";

/// Each part has the name that a reason gives it: `script`, `input text`, `env MODE`.
#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    pub parts: BTreeMap<String, Value>,
    /// Not part of the key, since parameters only count through what they render. They explain a changed script.
    pub params: BTreeMap<String, Value>,
}

pub struct Keyed {
    pub document: Document,
    pub key: Digest,
}

impl Keyed {
    pub fn new(task: &Task, inputs: &Inputs, plan: &Plan, products: &Products) -> Result<Keyed> {
        let mut document = Document::default();
        let format = if matches!(task.work, Work::Image(..)) { FORMAT_OF_IMAGES } else { FORMAT };
        document.set("boardrig's key format", format);
        document.set("task", &task.id);
        let bindings = match &task.work {
            Work::Build(build) => {
                document.add_script(build)?;
                match &build.place {
                    Place::Host => document.set("toolchain", "host"),
                    Place::Toolchain(toolchain) => {
                        document.set("toolchain", json!([plan.tasks[*toolchain].id, products.get(*toolchain)?.key]))
                    }
                    Place::Board(name, _) => document.set("board", name),
                }
                for (board, image) in &build.command.images {
                    document.set(format!("image of {board}"), products.get(*image)?.key);
                }
                &build.command.inputs
            }
            Work::Image(_, bindings) => {
                document.set("boardrig's image format", boardrig_image::FORMAT);
                document
                    .parts
                    .extend(task.recipe.content().into_iter().map(|(key, value)| (format!("`{key}`"), value)));
                bindings
            }
            _ => return Err(Error::failed(format!("{} is not a build", task.id))),
        };
        document.add_inputs(bindings, inputs);
        Ok(Keyed { key: Digest::of_json(&document.parts), document })
    }
}

impl Document {
    fn set(&mut self, name: impl Into<String>, value: impl Serialize) {
        self.parts.insert(name.into(), json!(value));
    }

    fn add_script(&mut self, build: &Build) -> Result<()> {
        let script = &build.command.script;
        let rendered = script.render_under(ROOT)?;
        self.set("script", rendered.script);
        self.set("shell", script.shell);
        self.set("platform", [std::env::consts::OS, std::env::consts::ARCH]);
        self.set("outputs", build.outputs.iter().map(|output| output.as_str()).collect::<BTreeSet<_>>());
        for (name, value) in rendered.env {
            self.set(format!("env {name}"), value);
        }
        for (name, content) in rendered.files {
            self.set(format!("template {name}"), Digest::of(content));
        }
        for name in script.secrets.0.keys() {
            self.set(format!("secret {name}"), true);
        }
        if let Some(parser) = &build.command.parser {
            let mut parser = json!(parser);
            parser.sort_all_objects();
            self.set("parser", parser);
        }
        for (name, _) in [("network", build.network), ("`cache: false`", !build.cache)].iter().filter(|(_, set)| *set) {
            self.set(*name, true);
        }
        if let Value::Object(params) = script.scope.get("params") {
            self.params.extend(params.into_iter().map(|(name, value)| (format!("param {name}"), value)));
        }
        Ok(())
    }

    fn add_inputs(&mut self, bindings: &Bindings, inputs: &Inputs) {
        for (name, files) in inputs {
            let mut part = json!({"content": files.digest()});
            if let Some(Ok(target)) = bindings.get(name).and_then(Input::path).map(|path| path.read_link()) {
                let portable =
                    if target.is_absolute() { target.file_name().unwrap_or_default() } else { target.as_os_str() };
                part["link"] = portable.to_string_lossy().into();
            }
            self.set(format!("input {name}"), part);
        }
    }

    pub fn is_cached(&self) -> bool {
        !self.parts.contains_key("`cache: false`")
    }

    /// The document as it may be stored and published.
    pub(super) fn redacted(&self) -> Document {
        const PLAIN: [&str; 7] = ["boardrig's ", "task", "shell", "platform", "outputs", "toolchain", "input "];
        let redact = |(name, value): (&String, &Value)| {
            if value.is_boolean() || name == "board" || PLAIN.iter().any(|start| name.starts_with(start)) {
                return (name.clone(), value.clone());
            }
            let sha256 = value.as_str().map_or_else(|| Digest::of_json(value), Digest::of);
            (name.clone(), json!({"sha256": sha256}))
        };
        Document { parts: self.parts.iter().map(redact).collect(), params: self.params.iter().map(redact).collect() }
    }

    pub(super) fn stored(&self) -> Result<String> {
        serde_json::to_string(&self.redacted()).context(|| "cannot record the build's key")
    }

    /// Why this document has no result, given the one stored for the task's last build.
    pub(super) fn changes_since(&self, last: Option<&str>) -> String {
        let Some(last) = last.and_then(|last| serde_json::from_str::<Document>(last).ok()) else {
            return "not built before".to_owned();
        };
        let now = self.redacted();
        if last.parts.get("boardrig's key format") != now.parts.get("boardrig's key format") {
            return "boardrig's key format changed".to_owned();
        }
        let changes = [differences(&last.params, &now.params), differences(&last.parts, &now.parts)].concat();
        if changes.is_empty() {
            "its result is no longer stored".to_owned()
        } else {
            boardrig_core::text::list(changes)
        }
    }
}

/// Each name that was added, removed or changed, as the start of a reason.
pub fn differences<T: PartialEq>(old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> Vec<String> {
    let describe = |name: &String| match (old.get(name), new.get(name)) {
        (None, _) => Some(format!("{name} added")),
        (_, None) => Some(format!("{name} removed")),
        (old, new) => (old != new).then(|| format!("{name} changed")),
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(describe).collect()
}
