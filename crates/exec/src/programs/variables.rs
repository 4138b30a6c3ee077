//! The values that a script's variables can have, from its `env` and its plain assignments.
//!
//! Order and scope are ignored: a variable has every value that is assigned to it anywhere.

use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

/// A word with more values than this counts as unknown.
const MAX_VALUES: usize = 64;
const MAX_DEPTH: usize = 8;
/// A word as far as a path could go. It keeps the `$(` or backtick of a command, whose output is unknown.
const WORD: &str = r#"(?:\$\(dirname "?\$0"?\)|\$\{[^{}\s]*\}|\$\([A-Z_][A-Z0-9_]*\)|\$\(|[\w$/.+@:~`"'-])"#;

static WORDS: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{WORD}+")));
/// The first form is make's.
static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!(r"(?m)(?:^(\w+) *[:?]?= +|^(\w+) *[:?]=|(?:^|[\s;(&|])(\w+)=)({WORD}*)")));
/// The script's folder or an argument, or else a variable with its default.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^\$(?:(\(dirname \$0\)|[0-9@*]|\{[0-9@*]\})|(\w+)|\((\w+)\)|\{(\w+)(?::?[-=]([^{}]*))?\})")
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid regex")
}

/// Each value is as it is written.
#[derive(Clone)]
pub(super) struct Variables(BTreeMap<String, BTreeSet<String>>);

impl Variables {
    pub fn new(env: &BTreeMap<String, String>) -> Variables {
        // The first two are the job's own folders, and the caller searches the `PATH` that a script starts with.
        let given = [("PWD", "."), ("HOME", "home"), ("PATH", "")];
        let stated = env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Variables(given.into_iter().chain(stated).map(|(name, value)| (name.into(), [value.into()].into())).collect())
    }

    pub fn with_assignments(&self, text: &str) -> Variables {
        let mut all = self.clone();
        for line in code_lines(text).filter(|line| line.contains('=')) {
            for (_, [name, value]) in ASSIGNMENT.captures_iter(line).map(|groups| groups.extract()) {
                all.0.entry(name.to_owned()).or_default().insert(value.to_owned());
            }
        }
        all
    }

    /// What each word of the text that has a variable can stand for, where that is known.
    pub fn expand_words(&self, text: &str) -> Vec<String> {
        let words = code_lines(text).filter(|line| line.contains('$')).flat_map(|line| WORDS.find_iter(line));
        let words: BTreeSet<&str> = words.map(|word| word.as_str()).filter(|word| word.contains('$')).collect();
        words.into_iter().filter_map(|word| self.expand(word)).flatten().collect()
    }

    /// Those of a variable's values that are known.
    pub fn expand_each(&self, name: &str) -> Vec<String> {
        let values = self.0.get(name).into_iter().flatten();
        values.filter_map(|value| self.expand_within(value, &[name])).flatten().collect()
    }

    /// All that a word can stand for, or `None` if that is not known.
    pub fn expand(&self, word: &str) -> Option<BTreeSet<String>> {
        self.expand_within(word, &[])
    }

    /// `open` names the variables whose values the word is a part of. In its own value, a variable adds nothing new.
    fn expand_within(&self, word: &str, open: &[&str]) -> Option<BTreeSet<String>> {
        let word = word.replace(['"', '\''], "");
        let Some(at) = word.find(['$', '`']) else { return Some([word].into()) };
        let reference = REFERENCE.captures(&word[at..])?;
        let mut values = BTreeSet::new();
        match (2..=4).find_map(|group| reference.get(group)).map(|name| name.as_str()) {
            // An argument is a word of its caller's, and the script's folder is among the inputs.
            None => _ = values.insert(".".to_owned()),
            Some(name) if open.contains(&name) => _ = values.insert(String::new()),
            Some(_) if open.len() == MAX_DEPTH => return None,
            Some(name) => {
                let assigned = self.0.get(name).into_iter().flatten().map(String::as_str);
                for value in assigned.chain(reference.get(5).map(|default| default.as_str())) {
                    values.extend(self.expand_within(value, &[open, &[name]].concat())?);
                }
            }
        }
        let rests = self.expand_within(&word[at + reference.get_match().len()..], open)?;
        if values.is_empty() || values.len() * rests.len() > MAX_VALUES {
            return None;
        }
        let start = &word[..at];
        Some(values.iter().flat_map(|value| rests.iter().map(move |rest| format!("{start}{value}{rest}"))).collect())
    }
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with('#'))
}
