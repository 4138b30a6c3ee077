//! Hashes a file or a folder on disk into `Files`. `walk` lists a folder, and its files are hashed on all cores.

use super::walk::{Found, Links, Role, Walk, reading};
use super::{Entry, Files, Index, Item};
use boardrig_core::{Cancel, Context, Digest, Error, Result, fs, parallel};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A folder's content, or one file under its own name. A link at `path` is followed; links inside a folder are kept
/// as links. With an index, files that have not changed since it saw them are not read again.
pub fn scan(path: &Path, index: Option<&Index>, cancel: &Cancel) -> Result<Files> {
    scan_with(path, Links::Keep, index, cancel)
}

/// The same for one of the user's inputs, with a choice about its links.
pub fn scan_input(path: &Path, links: Links, index: &Index, cancel: &Cancel) -> Result<Files> {
    scan_with(path, links, Some(index), cancel)
}

fn scan_with(path: &Path, links: Links, index: Option<&Index>, cancel: &Cancel) -> Result<Files> {
    let metadata = path.metadata().context(reading(path))?;
    if !metadata.is_dir() {
        let name = utf8(path.file_name().unwrap_or_default().as_ref(), path)?;
        return Ok(Files([(name, item(path, &metadata, index, cancel)?)].into()));
    }
    let found = Walk { links, skips_state: index.is_some(), cancel }.list(path)?;
    let items = parallel::map(&found, |Found { name, path, role }| {
        cancel.check()?;
        let item = match role {
            Role::Itself => item(path, &path.symlink_metadata().context(reading(path))?, index, cancel)?,
            Role::Followed => item(path, &path.metadata().context(reading(path))?, index, cancel)?,
            Role::Relinked(target) => Item { entry: Entry::Link { target: utf8(target, path)? }, from: path.clone() },
        };
        Ok((utf8(name, path)?, item))
    })?;
    Ok(Files(items.into_iter().collect()))
}

fn item(path: &Path, metadata: &Metadata, index: Option<&Index>, cancel: &Cancel) -> Result<Item> {
    let entry = if metadata.is_dir() {
        Entry::Folder
    } else if metadata.is_symlink() {
        Entry::Link { target: utf8(&path.read_link().context(reading(path))?, path)? }
    } else if metadata.is_file() {
        let (sha256, size) = match index.and_then(|index| index.known_digest(path, metadata)) {
            Some(sha256) => (sha256, metadata.len()),
            None => hash(path, metadata, index, cancel).context(reading(path))?,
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

/// A file's digest and size, which the index remembers if the file was at rest.
fn hash(path: &Path, metadata: &Metadata, index: Option<&Index>, cancel: &Cancel) -> std::io::Result<(Digest, u64)> {
    let has_settled = super::had_settled(metadata, std::time::SystemTime::now());
    let file = File::open(path)?;
    let (sha256, size) = if metadata.len() > metadata.blocks() * 512 + (1 << 20) {
        super::sparse::hash(&file, metadata.len(), cancel)?
    } else {
        fs::copy_hashing(file, std::io::sink(), cancel)?
    };
    if let Some(index) = index
        && has_settled
        && size == metadata.len()
    {
        index.remember_digest(path, metadata, sha256);
    }
    Ok((sha256, size))
}

fn utf8(text: &Path, of: &Path) -> Result<String> {
    let text = text.to_str().map(str::to_owned);
    text.ok_or_else(|| Error::failed(format!("the name of {} is not UTF-8", of.display())).help("rename it"))
}
