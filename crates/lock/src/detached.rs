//! A lock that is detached from its file. It holds other pins or commits for one run, and writes nothing.

use crate::lockfile::read;
use crate::{Lockfile, Pinned, Policy};
use boardrig_core::{Result, StandIns, locked};
use boardrig_recipe::{Source, Text};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

impl Lockfile {
    /// A copy whose changes stay in memory.
    pub fn detached(&self) -> Lockfile {
        Lockfile {
            policy: self.policy.clone(),
            cache_dir: self.cache_dir.clone(),
            root: self.root.clone(),
            file: Mutex::new(locked(&self.file).clone()),
            changes: Mutex::default(),
            is_detached: true,
            commits: self.commits.clone(),
            checkouts: self.checkouts.clone(),
            stand_ins: self.stand_ins.clone(),
            passing: Mutex::default(),
        }
    }

    /// A detached copy with the pins of the lock in another folder, which holds an earlier version of the project.
    pub fn as_in(&self, folder: &Path) -> Result<Lockfile> {
        let policy = Policy { locked: false, ..self.policy.clone() };
        Ok(Lockfile {
            file: Mutex::new(read(folder)?),
            policy,
            commits: BTreeMap::new(),
            checkouts: BTreeMap::new(),
            ..self.detached()
        })
    }

    /// Puts an earlier pin in place of the one that a detached lock has.
    pub fn restore(&mut self, id: &str, pinned: Pinned) {
        locked(&self.file).pins.insert(id.to_owned(), pinned);
    }

    /// Has a git source taken at this commit, and its pin left as it is.
    pub fn take_at(&mut self, id: &str, commit: &str) {
        self.commits.insert(id.to_owned(), commit.to_owned());
    }

    /// Has a git source read from a clone on this machine, which may have commits that were never pushed.
    pub fn take_from(&mut self, id: &str, clone: &Path) {
        self.checkouts.insert(id.to_owned(), clone.to_owned());
    }

    /// Has supplied files and `file:` addresses read from an earlier version of the project.
    pub fn read_instead(&mut self, stand_ins: StandIns) {
        self.stand_ins = stand_ins;
    }

    /// The source, with the address that `take_from` has given it.
    pub(super) fn redirected<'s>(&self, id: &str, source: &'s Source) -> Cow<'s, Source> {
        let Some((clone, address)) = self.checkouts.get(id).zip(source.git.first()) else {
            return Cow::Borrowed(source);
        };
        let address = Text { value: clone.display().to_string(), span: address.span.clone() };
        Cow::Owned(Source { git: vec![address], ..source.clone() })
    }

    /// The commit that `take_at` has named.
    pub fn commit_of(&self, id: &str) -> Option<&str> {
        self.commits.get(id).map(String::as_str)
    }
}
