//! Which programs a script may run, as far as its text tells.
//!
//! Every word counts that could name one, since hashing a program too many costs nothing. The caller looks the words
//! up, on this machine or on a board, and hands back the text of those that are wrappers.

mod scripts;
mod variables;

pub use scripts::{InputScripts, MAX_WRAPPER, read_wrapper, wrapper_text};

use boardrig_core::{Result, text};
use boardrig_recipe::{Rendered, Script, Shell, outline};
use boardrig_store::Inputs;
use std::collections::{BTreeMap, BTreeSet};
use variables::Variables;

/// The words that may name a program: bare names and absolute paths.
pub struct Named {
    script: String,
    variables: Variables,
    words: BTreeSet<String>,
    /// Absolute folders that a script puts on `PATH`.
    folders: BTreeSet<String>,
    taken: BTreeSet<String>,
    has_unknown: bool,
}

/// Under a relative root, the job's own paths are no words.
pub fn render(script: &Script) -> Result<Rendered> {
    script.render_under("boardrig")
}

impl Named {
    /// `inherited` holds the toolchain's variables.
    pub fn new(rendered: &Rendered, inherited: &BTreeMap<String, String>) -> Named {
        let mut env = inherited.clone();
        env.extend(rendered.env.clone());
        let mut named = Named {
            script: rendered.script.clone(),
            variables: Variables::new(&env),
            words: env.values().flat_map(|value| text::program_words(value)).map(str::to_owned).collect(),
            folders: BTreeSet::new(),
            taken: BTreeSet::new(),
            has_unknown: false,
        };
        named.add_script(&rendered.script);
        for template in rendered.files.values() {
            named.add_wrapper(template);
        }
        named
    }

    pub fn on_board(script: &Script, inputs: &Inputs) -> Result<Named> {
        let mut named = Named::new(&render(script)?, &BTreeMap::new());
        for files in inputs.values() {
            named.add_input(&InputScripts::of(files));
        }
        Ok(named)
    }

    /// A source tree has many scripts that never run. So only one that the step names can make its programs unknown.
    pub fn add_input(&mut self, input: &InputScripts) {
        self.words.extend(input.words.iter().cloned());
        for script in &input.scripts {
            let mut names = self.script.split(|c: char| c.is_whitespace() || "/;&|()<>'\"".contains(c));
            if script.is_makefile {
                self.add_wrapper(&script.text);
            } else if names.any(|name| name == script.name) {
                self.add_script(&script.text);
            }
        }
    }

    /// Adds the words of a text, also with its variables filled in where they are known.
    pub fn add_wrapper(&mut self, text: &str) {
        self.add_words(text, &self.variables.with_assignments(text));
    }

    /// The same for a script that is sure to run. What it assigns holds for those that it starts.
    fn add_script(&mut self, script: &str) {
        let variables = self.variables.with_assignments(script);
        self.add_words(script, &variables);
        self.has_unknown |= variables.expand("$PATH").is_none();
        for command in outline(script, Shell::Bash).map(|outline| outline.commands).unwrap_or_default() {
            self.has_unknown |= match command.invocation() {
                // A file of this machine may set any variable.
                [name, file, ..] if name == "." || name == "source" => {
                    variables.expand(file).is_none_or(|paths| paths.iter().any(|path| path.starts_with('/')))
                }
                [name, ..] => variables.expand(name).is_none(),
                [] => false,
            };
        }
        self.variables = variables;
    }

    fn add_words(&mut self, text: &str, variables: &Variables) {
        self.words.extend(text::program_words(text).map(str::to_owned));
        for expanded in variables.expand_words(text) {
            self.words.extend(text::program_words(&expanded).map(str::to_owned));
        }
        for path in variables.expand_each("PATH") {
            self.folders.extend(path.split(':').filter(|folder| folder.starts_with('/')).map(str::to_owned));
        }
    }

    /// The words that have not been taken yet, if there are any. A bare one also stands in each folder that was put on
    /// `PATH`.
    pub fn take_new(&mut self) -> Option<Vec<String>> {
        let mut new = Vec::from_iter(self.words.iter().cloned());
        for folder in &self.folders {
            new.extend(self.words.iter().filter(|word| !word.contains('/')).map(|word| format!("{folder}/{word}")));
        }
        new.retain(|word| self.taken.insert(word.clone()));
        if new.is_empty() { None } else { Some(new) }
    }

    /// Whether a command's name, or where it is looked for, is only known once the script runs.
    pub fn has_unknown(&self) -> bool {
        self.has_unknown
    }
}
