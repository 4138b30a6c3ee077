//! Scratch folders.
//!
//! For a small step, making and removing its folders costs more than its script. So a host script's folders are
//! emptied and passed on, unless some process has escaped an earlier script and could still write there.

use boardrig_core::{Result, fs, locked, process};
use boardrig_store::Inputs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Emptied folders, each with the names of the input folders left in it.
#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<(PathBuf, Vec<String>)>>);

/// A folder that holds no file at first, and none once this is dropped.
pub struct Scratch<'a> {
    path: PathBuf,
    passed_on: Option<(&'a Spares, Vec<String>)>,
}

impl<'a> Scratch<'a> {
    pub(super) fn new(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path)?;
        Ok(Scratch { path, passed_on: None })
    }

    /// One that may already have the empty folders of `Job::stage`.
    pub(super) fn reused(path: PathBuf, spares: &'a Spares, inputs: &Inputs) -> Result<Self> {
        let spare = locked(&spares.0).pop();
        match spare.filter(|(spare, _)| std::fs::rename(spare, &path).is_ok()) {
            Some((_, names)) => {
                for name in names.iter().filter(|name| !inputs.contains_key(*name)) {
                    let _ = fs::remove(&path.join("in").join(name));
                }
            }
            None => fs::create_dir(&path)?,
        }
        Ok(Scratch { path, passed_on: Some((spares, inputs.keys().cloned().collect())) })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Some((spares, names)) = self.passed_on.take()
            && !process::may_have_orphans()
        {
            let folders = ["work", "out", "home", "in"].map(|name| self.path.join(name));
            let kept: Vec<PathBuf> = names.iter().map(|name| folders[3].join(name)).chain(folders.clone()).collect();
            if empty(&self.path, &kept).is_ok() {
                return locked(&spares.0).push((self.path.clone(), names));
            }
        }
        let _ = fs::remove(&self.path);
    }
}

/// Removes all below `dir` but the folders in `kept`. Fails if one of those is no longer as it was made.
fn empty(dir: &Path, kept: &[PathBuf]) -> std::io::Result<()> {
    if dir.symlink_metadata()?.mode() != libc::S_IFDIR | 0o755 {
        return Err(std::io::ErrorKind::InvalidData.into());
    }
    for entry in dir.read_dir()? {
        let entry = entry?;
        match entry.path() {
            path if kept.iter().any(|folder| folder.as_os_str() == path.as_os_str()) => empty(&path, kept)?,
            path if entry.file_type()?.is_dir() => fs::remove(&path)?,
            path => std::fs::remove_file(path)?,
        }
    }
    Ok(())
}
