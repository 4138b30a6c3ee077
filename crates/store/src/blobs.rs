//! Files named by their SHA-256. One appears by a rename, so it is whole or absent.

use super::files::fixed_time;
use super::{Entry, Files, Item, Tree};
use boardrig_core::{Cancel, Context, Digest, Result, fs};
use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A folder of files named by their content.
#[derive(Clone, Debug)]
pub struct Blobs {
    dir: PathBuf,
}

impl Blobs {
    /// The blobs below a store's folder.
    pub fn at(store_dir: &Path) -> Self {
        Blobs { dir: store_dir.join("blobs") }
    }

    /// The folder that holds them.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where the blob with this digest is, or would be.
    pub fn path(&self, sha256: &Digest) -> PathBuf {
        self.dir.join(sha256.to_string())
    }

    /// Whether the blob is there with its right content.
    pub fn holds(&self, sha256: &Digest, size: u64) -> bool {
        is_intact(&self.path(sha256), sha256, size)
    }

    /// The files of a tree, if all of them are here.
    pub fn files(&self, tree: &Tree) -> Option<Files> {
        let mut files = Files::default();
        let items = &mut *files.0;
        for (path, entry) in tree {
            if entry.sha256().is_some_and(|sha256| !self.holds(&sha256, entry.size())) {
                return None;
            }
            let from = entry.sha256().map(|sha256| self.path(&sha256));
            items.insert(path.clone(), Item { entry: entry.clone(), from: from.unwrap_or_default() });
        }
        Some(files)
    }

    /// Takes in scanned files that belong to boardrig, and returns them in their new place.
    pub fn absorb(&self, files: Files, cancel: &Cancel) -> Result<Files> {
        self.absorb_outputs(files, &BTreeSet::new(), cancel)
    }

    /// The same, where no other account may read the files at the `private` paths.
    pub fn absorb_outputs(&self, mut files: Files, private: &BTreeSet<String>, cancel: &Cancel) -> Result<Files> {
        for (path, item) in files.0.iter_mut() {
            if let Entry::File { sha256, size, .. } = &item.entry {
                let mode = fs::user_mode(0o444, private.contains(path));
                let blob = self.path(sha256);
                if !is_untouched(&blob, *size) {
                    self.publish(item, &blob, mode, cancel)?;
                } else if private.contains(path) && *size > 0 {
                    fs::set_mode(&blob, mode)?;
                }
                item.from = blob;
            }
        }
        Ok(files)
    }

    fn publish(&self, item: &Item, blob: &Path, mode: u32, cancel: &Cancel) -> Result<()> {
        let storing = || format!("cannot store {}", item.from.display());
        let file = File::open(&item.from).context(storing)?;
        // A file with a second name could be changed through it, so it is copied, as is one on another filesystem.
        if file.metadata().context(storing)?.nlink() == 1 && seal(&file, &item.from, blob, mode).is_ok() {
            return Ok(());
        }
        self.copy(item, blob, mode, cancel)
    }

    /// Takes in copies of files that are the user's, which no other account may read.
    pub fn copy_in(&self, files: &Files, cancel: &Cancel) -> Result<()> {
        for item in files.0.values() {
            if let Entry::File { sha256, size, .. } = &item.entry
                && !self.holds(sha256, *size)
            {
                self.copy(item, &self.path(sha256), 0o400, cancel)?;
            }
        }
        Ok(())
    }

    fn copy(&self, item: &Item, blob: &Path, mode: u32, cancel: &Cancel) -> Result<()> {
        let storing = || format!("cannot store {}", item.from.display());
        let copy = fs::with_parents(blob, || tempfile::NamedTempFile::new_in(&self.dir)).context(storing)?;
        item.write_to(copy.as_file(), cancel)?;
        seal(copy.as_file(), copy.path(), blob, mode).context(storing)
    }
}

/// A blob that has lost its fixed time, as in a copy of its folder, is hashed. If it is whole, it gets that time back.
fn is_intact(blob: &Path, sha256: &Digest, size: u64) -> bool {
    if is_untouched(blob, size) {
        return true;
    }
    if !blob.metadata().is_ok_and(|found| found.is_file() && found.len() == size) {
        return false;
    }
    let Ok(file) = File::open(blob) else { return false };
    let is_whole = fs::copy_hashing(&file, std::io::sink(), &Cancel::default()).is_ok_and(|found| found.0 == *sha256);
    if is_whole {
        // Only its owner can. For anyone else it is hashed each time.
        let _ = file.set_modified(fixed_time());
    }
    is_whole
}

/// Any write would have moved a blob's fixed time.
fn is_untouched(blob: &Path, size: u64) -> bool {
    blob.metadata().is_ok_and(|found| found.len() == size && found.modified().ok() == Some(fixed_time()))
}

/// Gives the open file at `path` a blob's time and mode, and moves it into place.
fn seal(file: &File, path: &Path, blob: &Path, mode: u32) -> std::io::Result<()> {
    file.set_modified(fixed_time())?;
    file.set_permissions(Permissions::from_mode(mode))?;
    fs::with_parents(blob, || std::fs::rename(path, blob))
}

/// Removes a blob whose content no longer matches its name. Returns false for any other file.
pub(super) fn discard_if_blob(path: &Path, sha256: &Digest) -> bool {
    path.ends_with(format!("blobs/{sha256}")) && std::fs::remove_file(path).is_ok()
}
