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
pub struct VersionRange(Vec<Bound>);

/// One comparison of a range, such as `>=1.24`.
#[derive(Clone, Debug)]
struct Bound {
    admitted: &'static [Ordering],
    version: Vec<u64>,
}

impl Bound {
    fn parse(text: &str) -> Option<Bound> {
        let (sign, admitted) = OPERATORS.iter().find(|(sign, _)| text.starts_with(sign))?;
        let version = text[sign.len()..].trim().trim_start_matches(['v', 'V']).trim_end_matches(".*");
        Some(Bound { admitted, version: parts(version)? })
    }

    fn admits(&self, version: &[u64]) -> bool {
        let padded = version.iter().chain(std::iter::repeat(&0)).take(self.version.len());
        self.admitted.contains(&padded.cmp(&self.version))
    }
}

impl VersionRange {
    /// Reads comparisons that are separated by commas.
    pub fn parse(text: &Text) -> Result<VersionRange> {
        match text.split(',').map(str::trim).map(Bound::parse).collect() {
            Some(bounds) => Ok(VersionRange(bounds)),
            None => Err(text.is_not("a range of versions").help("write `2.3`, `>=1.24` or `>=1.24, <2`")),
        }
    }

    /// Takes `glibc >=2.31` apart. The name alone means any version.
    pub fn after_name(text: &Text) -> Result<(String, Option<VersionRange>)> {
        let (name, rest) = text.split_at(text.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(text.len()));
        let range = text.with_value(rest.trim().to_owned());
        let range = if range.is_empty() { None } else { Some(VersionRange::parse(&range)?) };
        Ok((name.to_lowercase(), range))
    }

    /// Judges the first dotted number in the text, or else its first number. `None` if it has neither.
    pub fn admits(&self, text: &str) -> Option<bool> {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]+(?:\.[0-9]+)*").expect("a valid regex"));
        let found = parts(NUMBER.find_iter(text).min_by_key(|found| !found.as_str().contains('.'))?.as_str())?;
        Some(self.0.iter().all(|bound| bound.admits(&found)))
    }
}

fn parts(version: &str) -> Option<Vec<u64>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}
