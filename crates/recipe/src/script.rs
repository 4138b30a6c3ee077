//! A script with everything known about it except where its files will be.
//!
//! The same script is rendered with fixed paths for its cache key, and with real ones wherever it runs. The planner
//! makes the first rendering to find mistakes early, and leaves it here for the key.

use super::{Mistake, Scope, Secrets, Text};
use boardrig_core::{Result, SOURCE_DATE_EPOCH, locked};
use minijinja::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Stands in a key for the job's folder, whose real path differs from run to run.
pub const KEY_ROOT: &str = "/boardrig";
/// A rendering that is longer is made again rather than kept, since a plan may hold very many.
const MAX_KEPT: usize = 16 << 10;

/// The shell that runs a script.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shell {
    #[default]
    Sh,
    Bash,
}

impl Shell {
    /// The program and its options, to be followed by `-c SCRIPT` or by a file.
    pub fn command(self) -> &'static [&'static str] {
        match self {
            Shell::Sh => &["sh", "-eu"],
            Shell::Bash => &["bash", "-eu", "-o", "pipefail"],
        }
    }
}

/// What `{{ inputs.NAME }}` stands for, as paths below the input's folder. The empty path is the folder itself.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Words {
    One(String),
    /// The cells that a reference gathered.
    Many(Vec<String>),
}

/// The templates of a script, and the names that they can use.
#[derive(Clone, Debug)]
pub struct Script {
    pub run: Text,
    pub shell: Shell,
    pub env: BTreeMap<String, Text>,
    pub secrets: Secrets,
    /// Files to render into the working folder: their names, and their unrendered content.
    pub templates: BTreeMap<String, Text>,
    pub inputs: BTreeMap<String, Words>,
    pub scope: Scope,
    pub prerendered: Prerendered,
}

/// What `Script::prerender` has left for the key. A copy is empty, since a script is copied in order to change it.
#[derive(Default, Debug)]
pub struct Prerendered(Mutex<Option<Rendered>>);

impl Clone for Prerendered {
    fn clone(&self) -> Self {
        Prerendered::default()
    }
}

/// A script as it runs in one place.
#[derive(Debug)]
pub struct Rendered {
    pub script: String,
    /// The recipe's `env` over `LC_ALL`, `TZ` and `SOURCE_DATE_EPOCH`. Whoever runs it adds `PATH`, `HOME` and secrets.
    pub env: BTreeMap<String, String>,
    /// Files to write into the working folder, by relative path.
    pub files: BTreeMap<String, String>,
}

impl Script {
    /// Another script with the same inputs, environment and names, such as a benchmark's `setup`.
    pub fn sibling(&self, run: &Text) -> Script {
        Script { run: run.clone(), ..self.clone() }
    }

    /// Tries whether it renders, and keeps the result for `render_for_key`. The script must not change afterwards.
    pub fn prerender(&self) -> Result<()> {
        let rendered = self.render_under(KEY_ROOT)?;
        let size: usize = rendered.env.values().chain(rendered.files.values()).map(String::len).sum();
        if size + rendered.script.len() <= MAX_KEPT {
            *locked(&self.prerendered.0) = Some(rendered);
        }
        Ok(())
    }

    /// Renders under `KEY_ROOT`.
    pub fn render_for_key(&self) -> Result<Rendered> {
        let kept = locked(&self.prerendered.0).take();
        kept.map_or_else(|| self.render_under(KEY_ROOT), Ok)
    }

    /// Renders for inputs in `ROOT/in/NAME` and outputs in `ROOT/out`.
    pub fn render_under(&self, root: &str) -> Result<Rendered> {
        self.render(|name| [root, "/in/", name].concat(), &[root, "/out"].concat())
    }

    /// Renders for a place where each input's files are in the folder that `folder_of` gives for its name.
    pub fn render(&self, folder_of: impl Fn(&str) -> String, out: &str) -> Result<Rendered> {
        let scope = self.scope_at(folder_of, out);
        let mut env = BTreeMap::new();
        env.insert("LC_ALL".to_owned(), "C".to_owned());
        env.insert("TZ".to_owned(), "UTC".to_owned());
        env.insert("SOURCE_DATE_EPOCH".to_owned(), SOURCE_DATE_EPOCH.to_string());
        for (name, value) in &self.env {
            env.insert(name.clone(), scope.text(value)?.value);
        }
        let script = scope.script(&self.run)?;
        let mut files = BTreeMap::new();
        for (name, content) in &self.templates {
            files.insert(name.clone(), scope.text(content)?.value);
        }
        Ok(Rendered { script, env, files })
    }

    /// The first mistake in each of its templates.
    pub fn mistakes(&self) -> Vec<Mistake> {
        let scope = self.scope_at(str::to_owned, "out");
        let texts = self.env.values().chain(self.templates.values());
        texts.filter_map(|text| scope.try_text(text).err()).chain(scope.try_script(&self.run).err()).collect()
    }

    fn scope_at(&self, folder_of: impl Fn(&str) -> String, out: &str) -> Scope {
        let mut inputs = BTreeMap::new();
        for (name, words) in &self.inputs {
            let folder = folder_of(name);
            let value = match words {
                Words::One(path) => below(&folder, path),
                Words::Many(paths) => Value::from(Vec::from_iter(paths.iter().map(|path| below(&folder, path)))),
            };
            inputs.insert(name.clone(), value);
        }
        self.scope.clone().with_value("inputs", Value::from_object(inputs)).with_value("out", out.into())
    }
}

fn below(folder: &str, path: &str) -> Value {
    if path.is_empty() { folder.into() } else { [folder, "/", path].concat().into() }
}
