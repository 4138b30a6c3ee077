//! Small pieces of wording that many messages share.
//!
//! Also the little that boardrig knows of shell text, and of the terminal codes in a tool's output.

use std::time::Duration;

/// The candidate that a misspelt word most likely meant.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .min_by(|a, b| b.0.total_cmp(&a.0))
        .map(|(_, candidate)| candidate)
}

/// Whether two different words are so alike that one must be a slip for the other.
pub fn is_misspelling(word: &str, known: &str) -> bool {
    word != known && strsim::normalized_damerau_levenshtein(&word.to_lowercase(), &known.to_lowercase()) >= 0.8
}

/// Help for an unknown word: the nearest candidate, or else the choice.
pub fn suggest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let candidates: Vec<S> = candidates.into_iter().collect();
    match nearest(word, candidates.iter().map(S::as_ref)) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if candidates.is_empty() => "none is defined here".to_owned(),
        None => format!("choose from: {}", list(&candidates)),
    }
}

/// Names separated by commas, cut short when there are very many.
pub fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MAX_SHOWN: usize = 30;
    let names: Vec<S> = names.into_iter().collect();
    let shown = names.iter().take(MAX_SHOWN).map(S::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > MAX_SHOWN { format!("{shown} and {} more", names.len() - MAX_SHOWN) } else { shown }
}

/// `1 file`, `2 files`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A duration as a recipe would state it.
pub fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// A number to four significant digits, without an exponent.
pub fn number(value: f64) -> String {
    if value.fract() == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}

/// One shell word that stands for exactly this text. Always quoted: a bare `done` or `2` can be syntax.
pub fn shell_word(text: &str) -> String {
    ["'", &text.replace('\'', r"'\''"), "'"].concat()
}

/// A shell file as the start of one line, so that a script behind it keeps its line numbers. Each line of the file must
/// be a whole statement, a comment, or end in `{`, `do` or `then`.
pub fn shell_line(file: &str) -> String {
    let mut joined = String::new();
    for line in file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let opens_block = [" {", " do", " then"].iter().any(|end| line.ends_with(end));
        joined += line;
        joined += if opens_block { " " } else { "; " };
    }
    joined
}

/// Whether `word` is one of `words`, which blanks separate.
pub fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// A tool's output as plain lines: no colour codes, and a carriage return ends a line.
pub fn plain(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output).replace("\r\n", "\n").replace('\r', "\n");
    // The stripper drops every control character but the newline, and tabs separate columns.
    text.split('\t').map(strip_ansi_escapes::strip_str).collect::<Vec<_>>().join("\t")
}
