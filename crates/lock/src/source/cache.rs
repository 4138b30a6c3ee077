//! The user's cache as sources use it: whole files in `blobs/`, and unfinished ones in `downloads/`.

use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs};
use boardrig_store::{Blobs, Entry, Files, Item};
use std::io::Read;
use std::path::{Path, PathBuf};

pub struct Cache {
    pub blobs: Blobs,
    pub downloads: PathBuf,
}

impl Cache {
    pub fn new(dir: &Path) -> Cache {
        Cache { blobs: Blobs::at(dir), downloads: dir.join("downloads") }
    }

    /// The file with this digest, if it is here and untouched.
    pub fn file(&self, sha256: &Digest) -> Option<Item> {
        let from = self.blobs.path(sha256);
        let size = from.metadata().ok()?.len();
        let entry = Entry::File { sha256: *sha256, size, executable: false };
        self.blobs.holds(sha256, size).then_some(Item { entry, from })
    }

    /// Stores all that a stream gives.
    pub fn keep(&self, stream: impl Read, ctx: &TaskContext) -> Result<Item> {
        let create = || tempfile::NamedTempFile::new_in(&self.downloads);
        let file = fs::with_parents(&self.downloads.join("file"), create).context(|| self.cannot_write())?;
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

    pub fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.downloads.display())
    }
}

/// Adds an entry and the folders above it. Whatever the path says, the entry stays inside the set of files.
pub fn insert(files: &mut Files, path: &str, item: Item) -> Result<()> {
    let refuse = |why: String| Err(escapes(path, &why));
    if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return refuse("would escape its folder".to_owned());
    }
    for (slash, _) in path.match_indices('/') {
        let folder = || Item { entry: Entry::Folder, from: PathBuf::new() };
        match files.0.entry(path[..slash].to_owned()).or_insert_with(folder).entry {
            Entry::Folder => {}
            Entry::Link { .. } => {
                return refuse(format!("could escape its folder through the link `{}`", &path[..slash]));
            }
            Entry::File { .. } => return refuse(format!("lies inside the file `{}`", &path[..slash])),
        }
    }
    if files.0.get(path).is_some_and(|old| (old.entry == Entry::Folder) != (item.entry == Entry::Folder)) {
        return refuse("is both a folder and a file or link".to_owned());
    }
    files.0.insert(path.to_owned(), item);
    Ok(())
}

pub fn escapes(path: &str, why: &str) -> Error {
    let help = "nothing is unpacked outside a source's folder; get a sound copy from the publisher";
    Error::failed(format!("`{path}` {why}")).help(help)
}
