//! Positions in the files that users write.
//!
//! A [`SourceFile`] stays in memory until the process ends. So an error can quote its line at any time, and the threads
//! that copy a [`Span`] share no reference count.

use crate::fs;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A recipe file or a template, as it was read.
#[derive(Default)]
pub struct SourceFile {
    /// The name that messages show.
    pub name: String,
    /// The folder that the file's relative paths start from.
    pub dir: PathBuf,
    /// Whether the file is embedded in the binary.
    pub catalog: bool,
    pub text: String,
    /// In an unpacked archive, the paths that lead elsewhere than they say, as they are written.
    pub moved: BTreeMap<String, MovedPath>,
    /// In another version of a project, where that version's files are.
    pub stand_ins: Arc<StandIns>,
}

/// Files and folders that are read in place of others, by the absolute paths of those.
#[derive(Clone, Default)]
pub struct StandIns(BTreeMap<PathBuf, PathBuf>);

impl StandIns {
    /// Has `other` read in place of `path`, and what is below it in place of what is below that.
    pub fn insert(&mut self, path: &Path, other: PathBuf) {
        self.0.insert(fs::without_dots(path), other);
    }

    /// What to read for this path, also if it gets to a place with a stand-in through a link.
    pub fn apply(&self, path: PathBuf) -> PathBuf {
        if self.0.is_empty() {
            return path;
        }
        let through_links = || self.nearest(&path.canonicalize().ok()?);
        self.nearest(&fs::without_dots(&path)).or_else(through_links).unwrap_or(path)
    }

    fn nearest(&self, path: &Path) -> Option<PathBuf> {
        path.ancestors().find_map(|above| {
            let below = path.strip_prefix(above).ok()?;
            Some(self.0.get(above)?.join(below).components().collect())
        })
    }
}

/// Where an archive has put what a path led to.
#[derive(Serialize, Deserialize)]
pub struct MovedPath {
    pub path: PathBuf,
    /// If the path was a link, what a cache key has of its target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

impl SourceFile {
    /// Keeps the file until the process ends.
    pub fn keep(self) -> &'static SourceFile {
        Box::leak(Box::new(self))
    }
}

/// A stretch of a file. It is displayed as `FILE:LINE:COLUMN`.
#[derive(Clone)]
pub struct Span {
    pub file: &'static SourceFile,
    /// Byte offsets into the file's text.
    pub range: Range<usize>,
}

impl Span {
    /// Line and column, both counted from 1.
    pub fn position(&self) -> (usize, usize) {
        let before = self.file.text.get(..self.range.start).unwrap_or(&self.file.text);
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }

    /// The place of `value[part]`, where `value` is the decoded form of this span. YAML quoting and indentation shift
    /// offsets, so the part is found again by its text; if it cannot be, the whole span is kept.
    pub fn narrow(&self, value: &str, part: Range<usize>) -> Span {
        Span { file: self.file, range: self.find(value, part).unwrap_or_else(|| self.range.clone()) }
    }

    fn find(&self, value: &str, part: Range<usize>) -> Option<Range<usize>> {
        let needle = value.get(part.clone())?.lines().next().filter(|line| !line.is_empty())?;
        let earlier = value[..part.start].matches(needle).count();
        let (offset, _) = self.file.text.get(self.range.clone())?.match_indices(needle).nth(earlier)?;
        let start = self.range.start + offset;
        Some(start..start + needle.len())
    }
}

impl PartialEq for Span {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file) && self.range == other.range
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, column) = self.position();
        write!(f, "{}:{line}:{column}", self.file.name)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
