//! Ranges of versions, such as `>=1.24, <2`. Vendors' versions have any number of parts, so this is not SemVer.

use super::Text;
use boardrig_core::Result;
use regex::Regex;
use std::cmp::Ordering;
use std::sync::LazyLock;

const OPERATORS: [(&str, &[Ordering]); 8] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
    ("", &[Ordering::Equal]),
];

/// A version is compared in as many parts as the range states: `2.3` and `<=2.3` both admit 2.3.9.
#[derive(Clone, Debug)]
pub struct VersionRange(Vec<(&'static [Ordering], Vec<u64>)>);

impl VersionRange {
    pub fn parse(text: &Text) -> Result<VersionRange> {
        let bound = |bound: &str| {
            let (admitted, rest) =
                OPERATORS.iter().find_map(|(sign, admitted)| Some((*admitted, bound.trim().strip_prefix(sign)?)))?;
            Some((admitted, parts(rest.trim().trim_start_matches(['v', 'V']).trim_end_matches(".*"))?))
        };
        text.split(',').map(bound).collect::<Option<_>>().map(VersionRange).ok_or_else(|| {
            text.error(format!("`{}` is not a range of versions", text.value))
                .help("write `2.3`, `>=1.24` or `>=1.24, <2`")
        })
    }

    /// Takes `glibc >=2.31` apart. The name alone means any version.
    pub fn after_name(text: &Text) -> Result<(String, Option<VersionRange>)> {
        let (name, rest) = text.split_at(text.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(text.len()));
        let range = Text { value: rest.trim().to_owned(), span: text.span.clone() };
        Ok((name.to_lowercase(), (!range.is_empty()).then(|| VersionRange::parse(&range)).transpose()?))
    }

    /// Judges the first dotted number in the text, or else its first number. `None` if it has neither.
    pub fn admits(&self, text: &str) -> Option<bool> {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]+(?:\.[0-9]+)*").expect("a valid regex"));
        let found = parts(NUMBER.find_iter(text).min_by_key(|found| !found.as_str().contains('.'))?.as_str())?;
        let padded = |length| found.iter().copied().chain(std::iter::repeat(0)).take(length);
        Some(self.0.iter().all(|(admitted, bound)| admitted.contains(&padded(bound.len()).cmp(bound.iter().copied()))))
    }
}

fn parts(version: &str) -> Option<Vec<u64>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}
