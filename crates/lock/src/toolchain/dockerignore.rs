//! A build's folder without what `.dockerignore` names. An ignored file is never read.

use crate::source::without_bytes;
use boardrig_core::{Cancel, Context, Result};
use boardrig_store::{self as store, Entry, Files, Index};
use globset::{GlobBuilder, GlobMatcher};
use std::path::{Path, PathBuf};

struct Rules(Vec<Rule>);

struct Rule {
    glob: GlobMatcher,
    /// Whether it starts with `!`, and keeps what it matches.
    is_exception: bool,
}

impl Rules {
    fn parse(text: &str) -> Result<Rules> {
        let mut rules = Vec::new();
        for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(str::trim) {
            let parts = line.strip_prefix('!').unwrap_or(line).trim().split('/');
            let pattern = parts.filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
            // Docker has no alternatives in braces, and its `**.o` reaches into folders.
            let pattern = pattern.replace('{', r"\{").replace('}', r"\}").replace("**.", "**/*.");
            if !pattern.is_empty() {
                let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
                let glob = glob.context(|| "cannot read .dockerignore")?.compile_matcher();
                rules.push(Rule { glob, is_exception: line.starts_with('!') });
            }
        }
        Ok(Rules(rules))
    }

    /// The last rule that matches the path, or a folder above it, decides.
    fn ignores(&self, path: &Path) -> bool {
        let last = self.0.iter().rfind(|rule| path.ancestors().any(|path| path != "" && rule.glob.is_match(path)));
        last.is_some_and(|rule| !rule.is_exception)
    }
}

/// Where the list may be. One beside the Dockerfile replaces the folder's.
pub fn lists(folder: &Path, dockerfile: &Path) -> [PathBuf; 2] {
    [dockerfile.with_added_extension("dockerignore"), folder.join(".dockerignore")]
}

/// The files of a build's context.
pub fn scan(folder: &Path, dockerfile: &Path, index: &Index, cancel: &Cancel) -> Result<Files> {
    let failed = format!("cannot read {}", folder.display());
    let lists = lists(folder, dockerfile);
    let list = lists.iter().find(|list| list.exists()).map(std::fs::read_to_string).transpose().context(|| &failed)?;
    let rules = Rules::parse(&list.unwrap_or_default())?;
    let has_exceptions = rules.0.iter().any(|rule| rule.is_exception);
    let mut files = Files::default();
    let mut walk = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        cancel.check()?;
        let entry = entry.context(|| &failed)?;
        let path = entry.path();
        let kind = entry.file_type();
        let name = path.strip_prefix(folder).context(|| &failed)?;
        // What boardrig itself writes into a project would change the image at every run.
        let is_ours = [".boardrig", "out", "boardrig.lock"].iter().any(|ours| entry.file_name() == *ours)
            && path.with_file_name("boardrig.yaml").exists();
        if is_ours || rules.ignores(name) {
            if kind.is_dir() && (is_ours || !has_exceptions) {
                walk.skip_current_dir();
            }
            continue;
        }
        let item = if kind.is_dir() {
            Some(without_bytes(Entry::Folder))
        } else if kind.is_symlink() {
            Some(without_bytes(Entry::Link { target: super::utf8(&path.read_link().context(|| &failed)?)? }))
        } else {
            store::scan(path, Some(index), cancel)?.0.into_values().next()
        };
        files.0.extend(Some(super::utf8(name)?).zip(item));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_rule_decides() {
        let rules =
            Rules::parse("\u{feff}*.md\r\n# note\r\n!README.md\r\n/build/\r\n**/*.o\r\n! build/keep\r\n\r\n**.tmp\r\n")
                .unwrap();
        for ignored in ["a.md", "build", "build/x/y", "a.o", "x/y/a.o", "x/a.tmp"] {
            assert!(rules.ignores(Path::new(ignored)), "{ignored}");
        }
        for kept in ["README.md", "x/a.md", "build/keep/z", "x/build", "# note"] {
            assert!(!rules.ignores(Path::new(kept)), "{kept}");
        }
    }
}
