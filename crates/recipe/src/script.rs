//! A script with everything known about it except where its files will be.
//!
//! The same script is rendered with fixed paths for its cache key, and with real ones wherever it runs.

use super::{Scope, Secrets, Text};
use boardrig_core::{Error, Result, SOURCE_DATE_EPOCH};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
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
}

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

    /// Renders for inputs in `ROOT/in/NAME` and outputs in `ROOT/out`.
    pub fn render_under(&self, root: &str) -> Result<Rendered> {
        self.render(|name| format!("{root}/in/{name}"), &format!("{root}/out"))
    }

    /// Renders for a place where each input's files are in the folder that `folder_of` gives for its name.
    pub fn render(&self, folder_of: impl Fn(&str) -> String, out: &str) -> Result<Rendered> {
        let scope = self.scope_at(folder_of, out);
        let render_all = |templates: &BTreeMap<String, Text>| -> Result<BTreeMap<String, String>> {
            templates.iter().map(|(name, template)| Ok((name.clone(), scope.text(template)?.value))).collect()
        };
        let fixed = [
            ("LC_ALL", "C".to_owned()),
            ("TZ", "UTC".to_owned()),
            ("SOURCE_DATE_EPOCH", SOURCE_DATE_EPOCH.to_string()),
        ];
        let mut env: BTreeMap<_, _> = fixed.map(|(name, value)| (name.to_owned(), value)).into();
        env.extend(render_all(&self.env)?);
        Ok(Rendered { script: scope.script(&self.run)?, env, files: render_all(&self.templates)? })
    }

    /// The first mistake in each of its templates.
    pub fn mistakes(&self) -> Vec<Error> {
        let scope = self.scope_at(str::to_owned, "out");
        let texts = self.env.values().chain(self.templates.values());
        texts.filter_map(|text| scope.text(text).err()).chain(scope.script(&self.run).err()).collect()
    }

    fn scope_at(&self, folder_of: impl Fn(&str) -> String, out: &str) -> Scope {
        let place = |(name, words): (&String, &Words)| {
            let folder = folder_of(name);
            let full = |path: &String| if path.is_empty() { folder.clone() } else { format!("{folder}/{path}") };
            let words = match words {
                Words::One(path) => Words::One(full(path)),
                Words::Many(paths) => Words::Many(paths.iter().map(full).collect()),
            };
            (name.clone(), words)
        };
        let inputs: BTreeMap<_, _> = self.inputs.iter().map(place).collect();
        self.scope.clone().with("inputs", inputs).with("out", out)
    }
}
