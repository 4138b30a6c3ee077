//! The values that a script's variables can have, from its `env` and its plain assignments.
//!
//! Order and scope are ignored: a variable has every value that is assigned to it anywhere.

use super::tokens::{QUOTED, code_lines, shell_words, unquote};
use regex::Regex;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

/// A word with more values than this counts as unknown.
const MAX_VALUES: usize = 64;
const MAX_DEPTH: usize = 8;
/// A word as far as a path could go. It keeps the `$(` or backtick of a command, whose output is unknown.
const WORD: &str = r#"(?:\$\(dirname "?\$0"?\)|\$\{[^{}\s]*\}|\$\([A-Z_][A-Z0-9_]*\)|\$\(|[\w$/.+@:~`"'-])"#;

static WORDS: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{WORD}+")));
/// The first form is make's.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(r"(?m)(?:^(\w+) *[:?]?= +|^(\w+) *[:?]=|(?:^|[\s;(&|])(\w+)=)((?:{QUOTED}|{WORD}|[=,])*)"))
});
/// The script's folder or an argument, or else a variable with its default.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^\$(?:(\(dirname \$0\)|[0-9@*]|\{[0-9@*]\})|(\w+)|\((\w+)\)|\{(\w+)(?::?[-=]([^{}]*))?\})")
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid regex")
}

/// Names with their unquoted values, sorted and without repeats.
#[derive(Clone)]
pub(super) struct Variables(Vec<(String, String)>);

impl Variables {
    /// The variables that a script starts with: its `own` over those that it inherits.
    pub fn new(own: &BTreeMap<String, String>, inherited: &BTreeMap<String, String>) -> Variables {
        // The first two are the job's own folders, and the caller searches the `PATH` that a script starts with.
        let mut all = BTreeMap::from([("HOME", "home"), ("PWD", "."), ("PATH", "")]);
        all.extend(inherited.iter().chain(own).map(|(name, value)| (name.as_str(), value.as_str())));
        Variables(all.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub fn with_assignments(&self, text: &str) -> Cow<'_, Variables> {
        let mut all = Cow::Borrowed(self);
        for line in code_lines(text).filter(|line| line.contains('=')) {
            for (_, [name, value]) in ASSIGNMENT.captures_iter(line).map(|groups| groups.extract()) {
                let assignment = (name.to_owned(), unquote(value));
                if let Err(position) = all.0.binary_search(&assignment) {
                    all.to_mut().0.insert(position, assignment);
                }
            }
        }
        all
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let first = self.0.partition_point(|(other, _)| other.as_str() < name);
        self.0[first..].iter().take_while(move |(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// What each word of the text that has a variable can stand for, where that is known.
    pub fn expand_words(&self, text: &str) -> Vec<String> {
        let mut words = BTreeSet::new();
        for line in code_lines(text).filter(|line| line.contains('$')) {
            words.extend(WORDS.find_iter(line).map(|word| word.as_str()));
            words.extend(shell_words(line));
        }
        words.into_iter().filter(|word| word.contains('$')).filter_map(|word| self.expand(word)).flatten().collect()
    }

    /// Those of a variable's values that are known, and not empty.
    pub fn expand_each(&self, name: &str) -> Vec<String> {
        let values = self.values(name).filter(|value| !value.is_empty());
        values.filter_map(|value| self.expand_within(value, &[name])).flatten().collect()
    }

    /// Whether all of a variable's values are known.
    pub fn is_known(&self, name: &str) -> bool {
        self.expand_variable(name, None, &[]).is_some_and(|values| (1..=MAX_VALUES).contains(&values.len()))
    }

    /// All that a word can stand for, or `None` if that is not known.
    pub fn expand(&self, word: &str) -> Option<BTreeSet<String>> {
        self.expand_within(&unquote(word), &[])
    }

    /// `open` names the variables whose values the word is a part of. In its own value, a variable adds nothing new.
    fn expand_within(&self, word: &str, open: &[&str]) -> Option<BTreeSet<String>> {
        let Some(at) = word.find(['$', '`']) else { return Some([word.to_owned()].into()) };
        let reference = REFERENCE.captures(&word[at..])?;
        let values = match (2..=4).find_map(|group| reference.get(group)) {
            // An argument is a word of its caller's, and the script's folder is among the inputs.
            None => [".".to_owned()].into(),
            Some(name) => {
                self.expand_variable(name.as_str(), reference.get(5).map(|default| default.as_str()), open)?
            }
        };
        let rests = self.expand_within(&word[at + reference.get_match().len()..], open)?;
        if values.is_empty() || values.len() * rests.len() > MAX_VALUES {
            return None;
        }
        let start = &word[..at];
        Some(values.iter().flat_map(|value| rests.iter().map(move |rest| format!("{start}{value}{rest}"))).collect())
    }

    fn expand_variable(&self, name: &str, default: Option<&str>, open: &[&str]) -> Option<BTreeSet<String>> {
        if open.contains(&name) {
            return Some([String::new()].into());
        }
        if open.len() == MAX_DEPTH {
            return None;
        }
        let open = [open, &[name]].concat();
        let mut values = BTreeSet::new();
        for value in self.values(name).chain(default) {
            values.extend(self.expand_within(value, &open)?);
        }
        Some(values)
    }
}
