//! The user's cache as sources use it: whole files in `blobs/`, and unfinished ones in `downloads/`.
//!
//! A project that was unpacked from an archive brings blobs of its own, which are looked at first.

use crate::Lockfile;
use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs};
use boardrig_recipe::ARCHIVE_DIR;
use boardrig_store::{Blobs, Entry, Files, Item, Tree};
use std::io::Read;
use std::path::{Path, PathBuf};

/// The folders.
pub struct Cache {
    archived: Blobs,
    blobs: Blobs,
    pub downloads: PathBuf,
}

impl Cache {
    /// Touches nothing on the disk.
    pub fn of(lockfile: &Lockfile) -> Cache {
        let dir = &lockfile.cache_dir;
        let archived = Blobs::at(&lockfile.root.join(ARCHIVE_DIR));
        Cache { archived, blobs: Blobs::at(dir), downloads: dir.join("downloads") }
    }

    /// The file with this digest, if the digest is known and the file is here and whole.
    pub fn file(&self, sha256: Option<Digest>) -> Option<Item> {
        let sha256 = &sha256?;
        [&self.archived, &self.blobs].into_iter().find_map(|blobs| {
            let from = blobs.path(sha256);
            let size = from.metadata().ok()?.len();
            let entry = Entry::File { sha256: *sha256, size, executable: false };
            blobs.holds(sha256, size).then_some(Item { entry, from })
        })
    }

    /// The listing of files with this digest, if it is here and whole.
    pub fn tree(&self, digest: &Digest) -> Option<Tree> {
        let mut listings =
            [&self.archived, &self.blobs].into_iter().flat_map(|blobs| std::fs::read(blobs.path(digest)));
        serde_json::from_slice(&listings.find(|bytes| Digest::of(bytes) == *digest)?).ok()
    }

    /// The files of a listing, if all of them are here.
    pub fn files(&self, tree: &Tree) -> Option<Files> {
        self.archived.files(tree).or_else(|| self.blobs.files(tree))
    }

    /// Stores all that a stream gives.
    pub fn keep(&self, stream: impl Read, ctx: &TaskContext) -> Result<Item> {
        let file = fs::with_parents(&self.downloads.join("file"), || tempfile::NamedTempFile::new_in(&self.downloads));
        let file = file.context(|| self.cannot_write())?;
        let (sha256, size) = fs::copy_hashing(stream, file.as_file(), &ctx.cancel).context(|| "cannot copy it")?;
        self.absorb(file.path(), sha256, size, ctx)
    }

    /// Moves a finished file into the blobs.
    pub fn absorb(&self, path: &Path, sha256: Digest, size: u64, ctx: &TaskContext) -> Result<Item> {
        let entry = Entry::File { sha256, size, executable: false };
        let alone = Files([(String::new(), Item { entry: entry.clone(), from: path.to_owned() })].into());
        self.blobs.absorb(alone, &ctx.cancel)?;
        Ok(Item { entry, from: self.blobs.path(&sha256) })
    }

    /// A folder for a tool's downloads, removed when dropped.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        fs::create_dir(&self.downloads)?;
        tempfile::tempdir_in(&self.downloads).context(|| self.cannot_write())
    }

    /// The start of a message about `downloads/`.
    pub fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.downloads.display())
    }
}

/// Adds an entry and the folders above it. Whatever the path says, the entry stays inside the set of files.
pub fn insert(files: &mut Files, path: &str, item: Item) -> Result<()> {
    if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(escapes(path, "would escape its folder"));
    }
    for (slash, _) in path.match_indices('/') {
        let parent = &path[..slash];
        let why = match files.0.entry(parent.to_owned()).or_insert_with(|| without_bytes(Entry::Folder)).entry {
            Entry::Folder => continue,
            Entry::Link { .. } => format!("could escape its folder through the link `{parent}`"),
            Entry::File { .. } => format!("lies inside the file `{parent}`"),
        };
        return Err(escapes(path, &why));
    }
    if files.0.get(path).is_some_and(|old| (old.entry == Entry::Folder) != (item.entry == Entry::Folder)) {
        return Err(escapes(path, "is both a folder and a file or link"));
    }
    files.0.insert(path.to_owned(), item);
    Ok(())
}

/// The item for a folder or a link, which has no file behind it.
pub fn without_bytes(entry: Entry) -> Item {
    Item { entry, from: PathBuf::new() }
}

/// The error for a path that is refused.
pub fn escapes(path: &str, why: &str) -> Error {
    let help = "nothing is unpacked outside a source's folder; get a sound copy from the publisher";
    Error::failed(format!("`{path}` {why}")).help(help)
}
