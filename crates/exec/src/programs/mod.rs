//! Which programs a script may run, as far as its text tells.
//!
//! Every word counts that could name one, since hashing a program too many costs nothing. The caller looks the words
//! up, on this machine or on a board, and hands back the text of those that are wrappers.

mod folders;
mod scripts;
mod tokens;
mod variables;

pub use scripts::{InputScripts, MAX_WRAPPER, read_wrapper, wrapper_text};

use boardrig_recipe::{KEY_ROOT, Rendered, Shell, outline};
use folders::Folders;
use indexmap::IndexSet;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use variables::Variables;

const GLOB_SIGNS: [char; 3] = ['*', '?', '['];

/// What a script, its inputs and its wrappers say of the programs that it runs.
#[derive(Clone)]
pub struct Named {
    script: String,
    variables: Variables,
    words: Words,
    has_unknown: bool,
}

/// The words that may name a program: bare names and absolute paths.
#[derive(Clone, Default)]
struct Words {
    all: IndexSet<String>,
    /// How many of them have been taken.
    taken: usize,
    /// Absolute folders that a script puts on `PATH`. Each bare word also stands in each of them.
    folders: BTreeSet<String>,
}

impl Named {
    /// `rendered` is the script as its key has it, and `inherited` holds the toolchain's variables.
    pub fn new(rendered: &Rendered, inherited: &BTreeMap<String, String>) -> Named {
        let mut named = Named {
            script: rendered.script.clone(),
            variables: Variables::new(&rendered.env, inherited),
            words: Words::default(),
            has_unknown: false,
        };
        for (_, value) in inherited.iter().filter(|(name, _)| !rendered.env.contains_key(*name)).chain(&rendered.env) {
            named.words.add_value(value);
        }
        named.add_script(&rendered.script);
        for template in rendered.files.values() {
            named.add_wrapper(template);
        }
        named
    }

    /// A source tree has many scripts that never run. So only one that the step names can make its programs unknown.
    pub fn add_input(&mut self, input: &InputScripts) {
        for word in &input.words {
            self.words.add(word);
        }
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
        self.words.add_expanded(text, &self.variables.with_assignments(text));
    }

    /// The same for a script that is sure to run. What it assigns holds for those that it starts.
    fn add_script(&mut self, script: &str) {
        if let Cow::Owned(more) = self.variables.with_assignments(script) {
            self.variables = more;
        }
        let variables = &self.variables;
        self.words.add_expanded(script, variables);
        self.has_unknown |= !variables.is_known("PATH");
        if !may_hide_commands(script) {
            return;
        }
        let commands = outline(script, Shell::Bash).map(|outline| outline.commands).unwrap_or_default();
        let mut folders = Folders::default();
        for command in &commands {
            let [name, arguments @ ..] = command.invocation() else { continue };
            if name == "cd" || name == "pushd" {
                folders.change_to(variables.expand(arguments.last().unwrap_or(name)));
            } else if let ("." | "source", [file, ..]) = (name.as_str(), arguments) {
                // A file of this machine may set any variable.
                let paths = variables.expand(file).and_then(|files| folders.locate(files));
                self.has_unknown |= paths.is_none_or(|paths| paths.iter().any(|path| is_foreign_file(path)));
            } else if let Some(names) = variables.expand(name) {
                let paths = folders.locate(names.into_iter().filter(|name| name.contains('/')));
                self.has_unknown |= paths.as_ref().is_none_or(|paths| paths.iter().any(|path| is_foreign_glob(path)));
                for path in paths.unwrap_or_default() {
                    self.words.add(&path);
                }
            } else {
                self.has_unknown = true;
            }
        }
    }

    /// The words that have not been taken yet, if there are any.
    pub fn take_new(&mut self) -> Option<Vec<String>> {
        let first = std::mem::replace(&mut self.words.taken, self.words.all.len());
        Some(Vec::from_iter(self.words.all[first..].iter().cloned())).filter(|new| !new.is_empty())
    }

    /// Whether a command's name, or where it is looked for, is only known once the script runs.
    pub fn has_unknown(&self) -> bool {
        self.has_unknown
    }
}

impl Words {
    fn add(&mut self, word: &str) {
        let is_new = !is_in_job(word) && self.all.insert(word.to_owned());
        if is_new && !word.contains('/') {
            for folder in self.folders.clone() {
                self.add(&format!("{folder}/{word}"));
            }
        }
    }

    fn add_all(&mut self, text: &str) {
        for word in tokens::program_words(text) {
            self.add(&word);
        }
    }

    /// A variable's value may be one path, or a command with its options.
    fn add_value(&mut self, value: &str) {
        if tokens::is_absolute_path(value) {
            self.add(value);
        }
        self.add_all(value);
    }

    fn add_expanded(&mut self, text: &str, variables: &Variables) {
        self.add_all(text);
        for expanded in variables.expand_words(text) {
            self.add_value(&expanded);
        }
        for path in variables.expand_each("PATH") {
            for folder in path.split(':').filter(|folder| folder.starts_with('/')) {
                self.add_folder(folder);
            }
        }
    }

    fn add_folder(&mut self, folder: &str) {
        if self.folders.insert(folder.to_owned()) {
            let bare = Vec::from_iter(self.all.iter().filter(|word| !word.contains('/')).cloned());
            for word in bare {
                self.add(&format!("{folder}/{word}"));
            }
        }
    }
}

/// `false` for a script that computes nothing, reads no other and stays in its folder, and so need not be parsed.
fn may_hide_commands(script: &str) -> bool {
    let mut words = script.split([' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>']);
    let computes_words = script.contains(['$', '`']) || script.contains(GLOB_SIGNS);
    computes_words || words.any(|word| matches!(word, "." | "source" | "cd" | "pushd"))
}

/// Whether the path lies among the job's inputs, which the key covers. One under its `out` is still looked up, since
/// a project that is itself at `KEY_ROOT` has real programs there.
fn is_in_job(path: &str) -> bool {
    path.strip_prefix(KEY_ROOT).is_some_and(|rest| rest.starts_with("/in/"))
}

/// Whether the path is an absolute one that is neither an input nor an output of the job.
fn is_foreign_file(path: &str) -> bool {
    let is_output = path.strip_prefix(KEY_ROOT).is_some_and(|rest| rest.starts_with("/out/"));
    path.starts_with('/') && !is_in_job(path) && !is_output
}

/// Whether the path is a pattern for files of this machine, so that another may match it next time.
fn is_foreign_glob(path: &str) -> bool {
    path.contains(GLOB_SIGNS) && is_foreign_file(path)
}
