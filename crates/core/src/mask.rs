//! Finds secrets in text, also where a tool has quoted them, wrapped them over lines or cut them short.
//!
//! A secret is looked for in each spelling that shells, JSON and URLs give it. Of a long one, every stretch of
//! `FRAGMENT` bytes counts, so that what is left of it after cutting or quoting is still found.

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::BTreeSet;
use std::ops::Range;

const FRAGMENT: usize = 12;
/// A shorter line of a secret, such as a JSON file's `{`, is too common to mask.
const MIN_LINE: usize = 4;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Replaces the secrets that it has been given with `***`.
#[derive(Clone, Default)]
pub struct Masker {
    patterns: BTreeSet<Vec<u8>>,
    searcher: Option<AhoCorasick>,
}

impl Masker {
    /// Adds a secret, and each line of it.
    pub fn hide(&mut self, secret: &str) {
        let known = self.patterns.len();
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE);
        for spelling in lines.chain([secret.trim()]).filter(|text| !text.is_empty()).flat_map(spellings) {
            self.patterns.extend(spelling.as_bytes().windows(FRAGMENT.min(spelling.len())).map(Vec::from));
        }
        if self.patterns.len() > known {
            self.searcher = AhoCorasick::new(&self.patterns).ok();
        }
    }

    /// How many bytes at the end of a stream have to wait, because a secret may go on in the next ones.
    pub fn lookahead(&self) -> usize {
        self.searcher.as_ref().map_or(0, |searcher| searcher.max_pattern_len() - 1)
    }

    /// Masks a whole text.
    pub fn mask(&self, bytes: &[u8]) -> Vec<u8> {
        self.mask_part(bytes, 0, bytes.len()).0
    }

    /// Masks a part of `bytes`, with any piece of a secret that reaches into it.
    pub fn mask_range(&self, bytes: &[u8], range: Range<usize>) -> Vec<u8> {
        let from = range.start.saturating_sub(self.lookahead());
        let near = &bytes[from..bytes.len().min(range.end + self.lookahead())];
        let (_, covered) = self.mask_part(near, 0, range.start - from);
        let mut masked = if covered > 0 && !range.is_empty() { b"***".to_vec() } else { Vec::new() };
        masked.extend(self.mask_part(&near[range.start - from..], covered, range.len()).0);
        masked
    }

    /// Masks `bytes[..end]`, of which an earlier mask covers the first `covered`. Also returns how many bytes from
    /// `end` on the last mask covers.
    pub fn mask_part(&self, bytes: &[u8], mut covered: usize, end: usize) -> (Vec<u8>, usize) {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for found in self.searcher.iter().flat_map(|searcher| searcher.find_overlapping_iter(bytes)) {
            if found.start() >= end {
                continue;
            }
            // Matches come in the order of their ends.
            let mut span = found.range();
            while let Some(earlier) = spans.pop_if(|earlier| earlier.end > span.start) {
                span.start = span.start.min(earlier.start);
            }
            spans.push(span);
        }
        let mut masked = Vec::with_capacity(end);
        for span in spans {
            if span.start >= covered {
                masked.extend_from_slice(&bytes[covered..span.start]);
                masked.extend_from_slice(b"***");
            }
            covered = covered.max(span.end);
        }
        masked.extend_from_slice(&bytes[covered.min(end)..end]);
        (masked, covered.saturating_sub(end))
    }
}

fn spellings(secret: &str) -> [String; 11] {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    // As Python's `json.dumps` writes it.
    let mut ascii_json = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => ascii_json.push(byte.into()),
            _ => ascii_json += &format!("\\u{unit:04x}"),
        }
    }
    let url = utf8_percent_encode(secret, URL_ESCAPED).to_string();
    // As bash traces `$'…'`, and as `printf %q` writes a word.
    let mut ansi_c = String::new();
    let mut backslashed = String::new();
    for byte in secret.bytes() {
        match byte {
            b'\'' | b'\\' | b'\n' | b'\t' | b'\r' => ansi_c.extend(byte.escape_ascii().map(char::from)),
            b' '..=b'~' => ansi_c.push(byte.into()),
            _ => ansi_c += &format!("\\{byte:03o}"),
        }
    }
    for character in secret.chars() {
        if " !\"$&'()*,;<>?[\\]^`{|}".contains(character) {
            backslashed.push('\\');
        }
        backslashed.push(character);
    }
    [
        secret.to_owned(),
        secret.replace('\'', r"'\''"),
        secret.replace('\'', r#"'"'"'"#),
        secret.replace('\\', r"\\").replace('\'', r"\'"),
        json.to_owned(),
        ascii_json,
        // In a path, and in a form.
        url.replace("%2F", "/"),
        url.replace("%20", "+"),
        url,
        ansi_c,
        backslashed,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_when_quoted_or_cut() {
        for (secret, printed, masked) in [
            ("a'b c", r"+ test 'a'\''b c'", "+ test '***'"),
            ("a'b c", r#"+ test 'a'"'"'b c'"#, "+ test '***'"),
            ("a'b c", r"a\'b\ c and a%27b%20c", "*** and ***"),
            ("pä\"ss", r#"$'p\303\244"ss' "pä\"ss""#, r#"$'***' "***""#),
            ("a/b c+d", "a/b%20c%2Bd k=a%2Fb+c%2Bd", "*** k=***"),
            ("sü😀", r#""s\u00fc\ud83d\ude00""#, r#""***""#),
            ("0123456789abcdefghijklmnop", "cut: 0123456789abcd… 6789abcdefghijklmnop!", "cut: ***… ***!"),
        ] {
            let mut masker = Masker::default();
            masker.hide(secret);
            assert_eq!(String::from_utf8(masker.mask(printed.as_bytes())).unwrap(), masked);
        }
    }
}
