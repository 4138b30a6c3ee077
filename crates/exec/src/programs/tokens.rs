//! Cuts a script into the words that could name a program.
//!
//! It is cut twice. The fine cut ignores the shell's syntax, so it also works on makefiles and inside `sh -c '…'`. The
//! shell's own cut keeps a path whole that has quotes, blanks or other signs in it.

use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

/// A stretch in quotes, or one character behind a backslash.
pub(super) const QUOTED: &str = r#""[^"\n]*"|'[^'\n]*'|\\."#;

static SHELL_WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r#"(?:{QUOTED}|[^ \t;&|()<>`"'\\])+"#)).expect("a valid regex"));

/// The lines that are not comments. A `#!` line names a program, so it stays.
pub(super) fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| line.starts_with("#!") || !line.trim_start().starts_with('#'))
}

/// The bare names and absolute paths in a text.
pub(super) fn program_words(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let pieces = code_lines(text).flat_map(|line| line.split(|c| !is_plain(c)));
    // The dash is that of `${CC:-gcc}`, and make's commands may start with any of the three.
    let pieces = pieces.map(|piece| piece.trim_start_matches(['-', '@', '+']));
    let names =
        pieces.filter(|piece| piece.contains(char::is_alphabetic) && (piece.starts_with('/') || !piece.contains('/')));

    let words = code_lines(text).filter(|line| line.contains('/')).flat_map(shell_words);
    let paths = words.filter(|word| word.contains('/') && !word.chars().all(is_plain)).map(unquote);
    names.map(Cow::Borrowed).chain(paths.filter(|path| is_absolute_path(path)).map(Cow::Owned))
}

/// The words of one line, with their quotes.
pub(super) fn shell_words(line: &str) -> impl Iterator<Item = &str> {
    SHELL_WORD.find_iter(line).map(|word| word.as_str())
}

/// A word without its quotes and backslashes. It may be cut out of a longer one, so a quote need not be closed.
pub(super) fn unquote(word: &str) -> String {
    let mut bare = String::with_capacity(word.len());
    let mut open_quote = None;
    let mut characters = word.chars();
    while let Some(character) = characters.next() {
        match (open_quote, character) {
            (None, '\\') => bare.extend(characters.next()),
            (None, '"' | '\'') => open_quote = Some(character),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => bare.push(character),
        }
    }
    bare
}

pub(super) fn is_absolute_path(text: &str) -> bool {
    text.starts_with('/') && !text.contains(char::is_control)
}

fn is_plain(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '+' | '-' | '.' | '/' | '@')
}
