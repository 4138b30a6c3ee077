//! The folders that a script may be in, so that a command such as `bin/cc` can be found.
//!
//! Scope is ignored: a script may still be in any folder that it has changed to. The job's own folder is left out, since
//! the key covers what is there.

use std::collections::BTreeSet;

/// Each relative `cd` doubles the folders, so only this many are followed.
const MAX_FOLDERS: usize = 256;

#[derive(Default)]
pub(super) struct Folders {
    /// Absolute paths.
    known: BTreeSet<String>,
    has_unknown: bool,
}

impl Folders {
    /// Follows a `cd` to any of the `targets`, which are `None` if only the running script knows them.
    pub fn change_to(&mut self, targets: Option<BTreeSet<String>>) {
        match targets.and_then(|targets| self.locate(targets)) {
            Some(folders) if self.known.len() < MAX_FOLDERS => self.known.extend(folders),
            _ => self.has_unknown = true,
        }
    }

    /// The absolute paths that these stand for, or `None` if that is not known.
    pub fn locate(&self, paths: impl IntoIterator<Item = String>) -> Option<Vec<String>> {
        let mut located = Vec::new();
        for path in paths {
            if path.starts_with('/') {
                located.push(path);
            } else if self.has_unknown {
                return None;
            } else {
                located.extend(self.known.iter().map(|folder| format!("{folder}/{}", path.trim_start_matches("./"))));
            }
        }
        Some(located)
    }
}
