//! What the lock says of a source.
//!
//! A few plain files are listed, so that a reviewer and a diff can name them. Anything else is one digest of the whole
//! tree, whose listing is a blob in the cache under that digest.

use super::Cache;
use super::cache::insert;
use boardrig_core::{Digest, Result, TaskContext, text};
use boardrig_store::{Entry, Files};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The most unpacked files that a pin lists.
const MAX_LISTED: usize = 32;

/// A source's entry in the lock. It has either `files` or `tree`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Pin {
    #[serde(skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Digest>,
}

/// What a name stood for when it was pinned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Origin {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Debian packages' versions, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    /// The file name of a wheel or an sdist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distribution: Option<String>,
    /// The file that the user supplied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supplied: Option<Digest>,
}

impl Origin {
    fn is_empty(&self) -> bool {
        *self == Origin::default()
    }
}

/// The sentence for something whose digest is not the pinned one.
pub fn mismatch(what: &str, found: Digest, pinned: Digest) -> String {
    format!("{what} differs from its pin: its SHA-256 is {found}, but the lock has {pinned}")
}

impl Pin {
    /// `is_shaped` says that the files were unpacked, decompressed or exported from git.
    pub fn new(files: &Files, origin: Origin, is_shaped: bool) -> Pin {
        let listed: BTreeMap<String, Digest> =
            files.0.iter().filter_map(|(path, item)| Some((path.clone(), item.entry.sha256()?))).collect();
        let mut are_plain = files.0.iter().map(|(path, item)| match item.entry {
            Entry::File { executable, .. } => !executable,
            Entry::Link { .. } => false,
            Entry::Folder => listed.keys().any(|file| file.starts_with(&format!("{path}/"))),
        });
        if !is_shaped || (1..=MAX_LISTED).contains(&listed.len()) && are_plain.all(|is_plain| is_plain) {
            Pin { origin, files: listed, tree: None }
        } else {
            Pin { origin, files: BTreeMap::new(), tree: Some(Digest::of_json(&files.tree())) }
        }
    }

    /// How these files differ from the pinned ones, if they do.
    pub fn difference(&self, files: &Files) -> Option<String> {
        if let Some(pinned) = self.tree {
            let found = Digest::of_json(&files.tree());
            return if found == pinned { None } else { Some(mismatch("the tree of files", found, pinned)) };
        }
        for (path, pinned) in &self.files {
            match files.0.get(path).and_then(|item| item.entry.sha256()) {
                Some(found) if found == *pinned => {}
                Some(found) => return Some(mismatch(path, found, *pinned)),
                None => return Some(format!("{path} is pinned, but is no longer among the files")),
            }
        }
        let added = files.0.iter().find(|(path, item)| item.entry != Entry::Folder && !self.files.contains_key(*path));
        added.map(|(path, _)| format!("{path} is not among the pinned files"))
    }

    /// Takes files that do not differ, and returns them exactly as `cached` will.
    pub fn adopt(&self, files: Files, cache: &Cache, ctx: &TaskContext) -> Result<Files> {
        if self.tree.is_some() {
            let listing = serde_json::to_vec(&files.tree()).expect("a tree has string keys");
            cache.keep(listing.as_slice(), ctx)?;
            return Ok(files);
        }
        let mut plain = Files::default();
        for (path, mut item) in files.0 {
            if let Entry::File { executable, .. } = &mut item.entry {
                *executable = false;
                insert(&mut plain, &path, item)?;
            }
        }
        Ok(plain)
    }

    /// The pinned files, if the cache has them all.
    pub fn cached(&self, cache: &Cache) -> Option<Files> {
        if let Some(digest) = self.tree {
            return cache.files(&cache.tree(&digest)?);
        }
        let mut files = Files::default();
        for (path, sha256) in &self.files {
            insert(&mut files, path, cache.file(Some(*sha256))?).ok()?;
        }
        Some(files).filter(|files| !files.0.is_empty())
    }

    /// The pin in a few words, which change when the bytes do.
    pub fn summary(&self) -> String {
        let content = match (self.tree, self.files.first_key_value()) {
            (Some(tree), _) => format!("tree sha256:{}", tree.short()),
            (None, Some((name, sha256))) if self.files.len() == 1 => format!("{name} sha256:{}", sha256.short()),
            _ => format!("{} sha256:{}", text::count(self.files.len(), "file"), Digest::of_json(&self.files).short()),
        };
        let Origin { commit, packages, distribution, .. } = &self.origin;
        match (commit, packages.first_key_value(), distribution) {
            (Some(commit), ..) => format!("{content} from commit {commit:.12}"),
            (_, Some((name, version)), _) if packages.len() == 1 => format!("{content} from {name} {version}"),
            (.., Some(name)) if !self.files.contains_key(name) => format!("{content} from {name}"),
            _ => content,
        }
    }
}
