//! One task's folder in `out/`, and the rule that boardrig deletes only what it wrote.
//!
//! A file is boardrig's if the index, or else the task's provenance, has that content at that path. Anything else that
//! is in the way goes to `out/.displaced/`. A folder that was found to be right is not listed again until one of its
//! stamps changes.

use super::export::provenance_path;
use crate::build::{Statement, Workspace};
use boardrig_core::{Cancel, Context, Digest, Result, TaskContext, fs, text};
use boardrig_store::{self as store, Entry, Files, Item, Stamps, Tree};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const DISPLACED: &str = "out/.displaced";

/// A way to make a copy of a stored file.
pub type Copy = fn(&Item, &Path, &Cancel) -> Result<()>;

/// The folder of one task's outputs.
pub struct OutFolder<'a> {
    pub root: &'a Path,
    /// Relative to the root.
    pub folder: PathBuf,
    /// The task's id.
    pub task: &'a str,
    pub workspace: &'a Workspace,
    pub ctx: &'a TaskContext,
}

/// What boardrig is known to have put into a folder.
struct Written {
    exported: Tree,
    /// All that is known once `.boardrig` has been removed, or a run killed.
    subjects: BTreeMap<String, Digest>,
}

impl Written {
    fn has(&self, path: &str, entry: &Entry) -> bool {
        let exported = self.exported.get(path);
        match entry {
            Entry::File { sha256, .. } => {
                exported.and_then(Entry::sha256) == Some(*sha256) || self.subjects.get(path) == Some(sha256)
            }
            Entry::Link { .. } => exported == Some(entry),
            Entry::Folder => {
                let prefix = format!("{path}/");
                let next = self.subjects.range(prefix.clone()..).next();
                exported == Some(entry) || next.is_some_and(|(subject, _)| subject.starts_with(&prefix))
            }
        }
    }
}

impl OutFolder<'_> {
    /// Whether an earlier run has put the task's outputs here.
    pub fn is_exported(&self) -> bool {
        let dir = self.dir();
        dir.is_dir()
            && (self.workspace.store.index.exports.tree(&self.key()).is_some()
                || self.subjects().keys().any(|subject| dir.join(subject).exists()))
    }

    /// Makes the folder hold these files and nothing else.
    pub fn fill(&self, files: &Files, private: &BTreeSet<String>, copy: Copy) -> Result<()> {
        let index = &self.workspace.store.index;
        let dir = self.dir();
        let expected = files.digest().to_string();
        let stamps = Stamps::take([dir.clone()].into_iter().chain(files.0.keys().map(|name| dir.join(name))));
        let is_unchanged = stamps.as_ref().is_some_and(|stamps| index.is_checked(&dir, stamps, &expected))
            && index.exports.belongs_to(&self.key(), self.task);
        if !is_unchanged {
            let present = self.clear_for(files)?;
            for (name, item) in &files.0 {
                if present.0.get(name).is_none_or(|old| old.entry != item.entry) {
                    self.place(item, &dir.join(name), private.contains(name), copy)?;
                }
            }
            index.exports.set(&self.key(), self.task, &files.tree());
            if let Some(stamps) = stamps
                && present.digest() == files.digest()
            {
                index.remember_check(&dir, stamps, expected);
            }
        }
        // An output can become private while its content stays the same.
        for (name, item) in private.iter().filter_map(|name| files.0.get_key_value(name)) {
            let path = dir.join(name);
            if path.metadata().is_ok_and(|found| found.mode() & 0o077 != 0) {
                set_mode(item, &path, true)?;
            }
        }
        Ok(())
    }

    /// Empties the folder of a task that has no result now, so that nothing in it passes for one.
    pub fn withdraw(&self) -> Result<()> {
        self.clear_for(&Files::default())?;
        self.workspace.store.index.exports.remove(&self.key());
        self.remove_empty(&self.dir());
        let statement = self.root.join(provenance_path(self.task));
        fs::remove(&statement).context(|| format!("cannot remove {}", statement.display()))
    }

    /// Takes boardrig's files out of the folder of a task that no longer exists. The user's stay where they are.
    pub fn abandon(&self) {
        let written = self.written();
        let paths: BTreeSet<&String> = written.exported.keys().chain(written.subjects.keys()).collect();
        for name in paths.into_iter().rev() {
            let path = self.dir().join(name);
            if self.entry_at(&path).is_some_and(|entry| written.has(name, &entry)) {
                // A folder goes only if it is empty.
                let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir(&path));
                self.remove_empty(path.parent().unwrap_or(&path));
            }
        }
        self.workspace.store.index.exports.remove(&self.key());
    }

    fn dir(&self) -> PathBuf {
        self.root.join(&self.folder)
    }

    fn key(&self) -> Cow<'_, str> {
        self.folder.to_string_lossy()
    }

    /// Removes a folder and those above it, below `out/`, as far as they are empty.
    fn remove_empty(&self, folder: &Path) {
        let out = self.root.join("out");
        let _ = folder.ancestors().take_while(|folder| *folder != out).try_for_each(std::fs::remove_dir);
    }

    fn written(&self) -> Written {
        let exported = self.workspace.store.index.exports.tree(&self.key()).unwrap_or_default();
        Written { exported, subjects: self.subjects() }
    }

    fn subjects(&self) -> BTreeMap<String, Digest> {
        Statement::read(&self.root.join(provenance_path(self.task))).subjects()
    }

    fn entry_at(&self, path: &Path) -> Option<Entry> {
        let metadata = path.symlink_metadata().ok()?;
        if metadata.is_symlink() {
            return Some(Entry::Link { target: path.read_link().ok()?.to_str()?.to_owned() });
        }
        if metadata.is_dir() {
            return Some(Entry::Folder);
        }
        let scanned = store::scan(path, Some(&self.workspace.store.index), &self.ctx.cancel).ok()?;
        scanned.0.into_values().next().map(|item| item.entry)
    }

    /// Gets all out of the way that does not belong among `wanted`, and returns what was there.
    fn clear_for(&self, wanted: &Files) -> Result<Files> {
        let dir = self.dir();
        let Ok(metadata) = dir.symlink_metadata() else { return Ok(Files::default()) };
        let index = &self.workspace.store.index;
        let scanned = if metadata.is_dir() { store::scan(&dir, Some(index), &self.ctx.cancel).ok() } else { None };
        let Some(present) = scanned else {
            self.ctx.cancel.check()?;
            self.displace(std::slice::from_ref(&self.folder))?;
            return Ok(Files::default());
        };
        let mut differing = present.0.iter().collect::<Vec<_>>();
        differing.retain(|(name, old)| wanted.0.get(*name).is_none_or(|new| new.entry != old.entry));
        if differing.is_empty() {
            return Ok(present);
        }
        let written = self.written();
        let (ours, theirs): (Vec<_>, Vec<_>) =
            differing.into_iter().partition(|(name, old)| written.has(name, &old.entry));
        self.displace(&Vec::from_iter(theirs.iter().map(|(name, _)| self.folder.join(name))))?;
        for (name, old) in ours {
            // A rename replaces a file, so that a reader finds the old one or the new.
            let is_replaced =
                old.entry != Entry::Folder && wanted.0.get(name).is_some_and(|new| new.entry != Entry::Folder);
            if !is_replaced {
                fs::remove(&dir.join(name)).context(|| format!("cannot remove {}", dir.join(name).display()))?;
            }
        }
        Ok(present)
    }

    /// Moves the user's files and folders aside. Each folder comes before its content.
    fn displace(&self, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let aside = Path::new(DISPLACED).join(crate::new_run_id(jiff::Timestamp::now()));
        let mut moved = Vec::new();
        for path in paths {
            let from = self.root.join(path);
            if from.symlink_metadata().is_ok() {
                let to = self.root.join(&aside).join(path.strip_prefix("out").unwrap_or(path));
                // The folder that they were in may have been all that kept them private.
                fs::create_dir(&self.root.join(&aside))?;
                fs::set_mode(&self.root.join(&aside), 0o700)?;
                fs::with_parents(&to, || std::fs::rename(&from, &to))
                    .context(|| format!("cannot move {} out of the way", path.display()))?;
                moved.push(path.display().to_string());
            }
        }
        self.ctx.warn(format!("moved to {}, since boardrig did not write it: {}", aside.display(), text::list(moved)));
        Ok(())
    }

    fn place(&self, item: &Item, path: &Path, is_private: bool, copy: Copy) -> Result<()> {
        if item.entry == Entry::Folder {
            fs::create_dir(path)?;
            return set_mode(item, path, is_private);
        }
        let writing = || format!("cannot write {}", path.display());
        let staged = self.workspace.unused_path("export-");
        copy(item, &staged, &self.ctx.cancel)?;
        set_mode(item, &staged, is_private)?;
        match fs::with_parents(path, || std::fs::rename(&staged, path)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::CrossesDevices => {
                let only_ours = std::fs::Permissions::from_mode(0o700);
                let nearby = tempfile::Builder::new().permissions(only_ours).tempdir_in(self.root.join("out"));
                let nearby = nearby.context(writing)?;
                let staged = nearby.path().join("file");
                copy(item, &staged, &self.ctx.cancel)?;
                set_mode(item, &staged, is_private)?;
                fs::with_parents(path, || std::fs::rename(&staged, path)).context(writing)?;
            }
            moved => moved.context(writing)?,
        }
        // Its time is fixed and long past, so any later write shows at once.
        if let (Entry::File { sha256, .. }, Ok(metadata)) = (&item.entry, path.metadata()) {
            self.workspace.store.index.remember_digest(path, &metadata, *sha256);
        }
        Ok(())
    }
}

/// Narrows the mode that an entry is made with, if the user's umask or its privacy asks for that.
fn set_mode(item: &Item, path: &Path, is_private: bool) -> Result<()> {
    let made = match item.entry {
        Entry::Link { .. } => return Ok(()),
        Entry::File { executable: false, .. } => 0o644,
        _ => 0o755,
    };
    let wanted = fs::user_mode(made, is_private);
    if wanted == made { Ok(()) } else { fs::set_mode(path, wanted) }
}
