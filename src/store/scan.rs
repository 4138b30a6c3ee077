//! Hashes a file or a folder on disk.

use super::{Entry, Files, Index, Item};
use crate::base::{Cancel, Context, Error, Result, fs, parallel};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A folder's content, or one file under its own name. A link at `path` is followed; links inside a folder are kept
/// as links. With an index, files that have not changed since it saw them are not read again.
pub fn scan(path: &Path, index: Option<&Index>, cancel: &Cancel) -> Result<Files> {
    let reading = || format!("cannot read {}", path.display());
    let metadata = path.metadata().context(reading)?;
    if !metadata.is_dir() {
        let name = utf8(path.file_name().unwrap_or_default().as_ref(), path)?;
        return Ok(Files([(name, item(path, &metadata, index, cancel)?)].into()));
    }
    // A step that takes a whole project as its input must not see boardrig's own state, or it would never be cached.
    let is_ours = |entry: &walkdir::DirEntry| {
        let name = entry.file_name();
        index.is_some()
            && (name == ".boardrig" || name == "out")
            && entry.path().with_file_name("boardrig.yaml").exists()
    };
    let walk = walkdir::WalkDir::new(path).min_depth(1).into_iter().filter_entry(|entry| !is_ours(entry));
    let found = walk.map(|entry| cancel.check().and(entry.context(reading))).collect::<Result<Vec<_>>>()?;
    let items = parallel::map(&found, |entry| {
        cancel.check()?;
        let name = utf8(entry.path().strip_prefix(path).context(reading)?, entry.path())?;
        Ok((name, item(entry.path(), &entry.path().symlink_metadata().context(reading)?, index, cancel)?))
    })?;
    Ok(Files(items.into_iter().collect()))
}

fn item(path: &Path, metadata: &Metadata, index: Option<&Index>, cancel: &Cancel) -> Result<Item> {
    let reading = || format!("cannot read {}", path.display());
    let entry = if metadata.is_dir() {
        Entry::Folder
    } else if metadata.is_symlink() {
        Entry::Link { target: utf8(&path.read_link().context(reading)?, path)? }
    } else if metadata.is_file() {
        let (sha256, size) = match index.and_then(|index| index.known_digest(path, metadata)) {
            Some(sha256) => (sha256, metadata.len()),
            None => {
                let index = index.filter(|_| super::had_settled(metadata, std::time::SystemTime::now()));
                let hashed = File::open(path)
                    .and_then(|file| fs::copy_hashing(file, std::io::sink(), cancel))
                    .context(reading)?;
                if let Some(index) = index.filter(|_| hashed.1 == metadata.len()) {
                    index.remember_digest(path, metadata, hashed.0);
                }
                hashed
            }
        };
        Entry::File { sha256, size, executable: metadata.mode() & 0o100 != 0 }
    } else {
        let error = Error::failed(format!("{} is a device, a pipe or a socket", path.display()));
        return Err(
            error.help("only files, folders and links can be inputs or outputs; a tar archive can carry the rest")
        );
    };
    Ok(Item { entry, from: path.to_owned() })
}

fn utf8(text: &Path, of: &Path) -> Result<String> {
    let error = || Error::failed(format!("the name of {} is not UTF-8", of.display())).help("rename it");
    text.to_str().map(str::to_owned).ok_or_else(error)
}
