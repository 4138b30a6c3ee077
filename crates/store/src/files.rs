//! A set of files known by content, wherever their bytes are kept.
//!
//! Inputs and outputs are passed around as `Files`, and bytes are only read when a copy is made. Each copy is checked
//! against its digest.

use super::items::Items;
use boardrig_core::{Cancel, Context, Digest, Error, Result, fs};
use rustix::fs::{SeekFrom, seek};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// All that a build can see of a file. Times, owners and other mode bits are left out on purpose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    File { sha256: Digest, size: u64, executable: bool },
    Link { target: String },
    Folder,
}

impl Entry {
    /// Only a file has one.
    pub fn sha256(&self) -> Option<Digest> {
        if let Entry::File { sha256, .. } = self { Some(*sha256) } else { None }
    }

    /// Only a file has one.
    pub fn size(&self) -> u64 {
        if let Entry::File { size, .. } = self { *size } else { 0 }
    }
}

/// Entries by relative path. A folder sorts before its content.
pub type Tree = BTreeMap<String, Entry>;

/// An entry, and where to read it.
#[derive(Clone, Debug)]
pub struct Item {
    pub entry: Entry,
    /// Where a file's bytes are: in a store, or among the user's files, which may change at any moment.
    pub from: PathBuf,
}

/// Files, links and folders by relative path. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub struct Files(pub Items);

/// The content of each input's folder, by the input's name.
pub type Inputs = BTreeMap<String, Files>;

impl Files {
    /// The entries without their places, as the index stores them.
    pub fn tree(&self) -> Tree {
        self.0.iter().map(|(path, item)| (path.clone(), item.entry.clone())).collect()
    }

    /// Stands for every name, content, executable bit and link target.
    pub fn digest(&self) -> Digest {
        self.0.digest()
    }

    /// The total size of the files, in bytes.
    pub fn size(&self) -> u64 {
        self.0.values().map(|item| item.entry.size()).sum()
    }

    /// The entry that `path` stands for once links are followed, unless a link dangles or leads outside.
    pub fn follow(&self, path: &str) -> Option<String> {
        let mut path = path.to_owned();
        for _ in 0..40 {
            let Entry::Link { target } = &self.0.get(&path)?.entry else { return Some(path) };
            path = Files::linked(&path, target)?;
        }
        None
    }

    /// The path that a link at `path` names, unless that lies outside.
    pub fn linked(path: &str, target: &str) -> Option<String> {
        if target.starts_with('/') {
            return None;
        }
        let mut parts: Vec<&str> = path.split('/').collect();
        parts.pop();
        for part in target.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part == ".." {
                parts.pop()?;
            } else {
                parts.push(part);
            }
        }
        Some(parts.join("/"))
    }

    /// The links that lead outside, each with its target.
    pub fn outward_links(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(path, item)| match &item.entry {
            Entry::Link { target } if Files::linked(path, target).is_none() => Some((path.as_str(), target.as_str())),
            _ => None,
        })
    }

    /// Those of them that name a stored file by its absolute path, on whichever machine they are followed.
    pub fn absolute_links(&self) -> impl Iterator<Item = (&str, &Path)> {
        let links = self.outward_links().map(|(path, target)| (path, Path::new(target)));
        links.filter(|(_, target)| target.is_absolute() && !is_virtual(target))
    }

    /// The file or folder at `path`, as the only top-level entry and under its last name.
    pub fn select(&self, path: &str) -> Option<Files> {
        let name = path.rsplit('/').next()?;
        let path = self.follow(path)?;
        // A task with one output is the usual case, and its files can be shared with their digest.
        if self.0.len() == 1 && path == name {
            return Some(self.clone());
        }
        let folder = format!("{path}/");
        let below = self.0.range(folder.clone()..).take_while(|(other, _)| other.starts_with(&folder));
        let chosen = self.0.get_key_value(&path).into_iter().chain(below);
        Some(Files(chosen.map(|(full, item)| (format!("{name}{}", &full[path.len()..]), item.clone())).collect()))
    }

    /// Adds other files inside a new top-level folder.
    pub fn add_folder(&mut self, folder: &str, content: Files) {
        self.0.insert(folder.to_owned(), Item { entry: Entry::Folder, from: PathBuf::new() });
        self.0.extend(content.0.into_iter().map(|(path, item)| (format!("{folder}/{path}"), item)));
    }

    /// Copies everything into `dir`, which is created. The copies are the caller's to change.
    pub fn copy_to(&self, dir: &Path, cancel: &Cancel) -> Result<()> {
        fs::create_dir(dir)?;
        self.0.iter().try_for_each(|(path, item)| item.create(&dir.join(path), cancel))
    }
}

impl Item {
    /// Makes this entry at a path where nothing is yet. A file gets a fixed time, which tools such as tar record.
    pub fn create(&self, path: &Path, cancel: &Cancel) -> Result<()> {
        let creating = || format!("cannot create {}", path.display());
        match &self.entry {
            Entry::Folder => fs::create_dir(path),
            Entry::Link { target } => {
                fs::with_parents(path, || std::os::unix::fs::symlink(target, path)).context(creating)
            }
            Entry::File { executable, size, .. } => {
                let file = create_file(path, if *executable { 0o755 } else { 0o644 }).context(creating)?;
                self.write_to(Sparse(&file), cancel)?;
                if *size >= HOLE as u64 {
                    file.set_len(*size).context(creating)?;
                }
                file.set_modified(fixed_time()).context(creating)
            }
        }
    }

    /// Like `create`, for a file that this process has only just hashed: the kernel copies it, and skips its holes.
    pub fn duplicate(&self, path: &Path, cancel: &Cancel) -> Result<()> {
        let Entry::File { size, executable: false, .. } = self.entry else { return self.create(path, cancel) };
        let copied = File::open(&self.from).and_then(|from| {
            let to = create_file(path, 0o644)?;
            copy_data(&from, &to, cancel)?;
            to.set_len(size)?;
            to.set_modified(fixed_time())
        });
        copied.context(|| format!("cannot create {}", path.display()))
    }

    /// Streams a file's bytes, and fails unless they are the ones that were hashed. Without this check, a file edited
    /// during a run would have its result stored under the old content's key.
    pub fn write_to(&self, to: impl Write, cancel: &Cancel) -> Result<()> {
        let Entry::File { sha256, size, .. } = &self.entry else { return Ok(()) };
        let copying = || format!("cannot copy {}", self.from.display());
        let from = std::io::Read::take(File::open(&self.from).context(copying)?, *size);
        if fs::copy_hashing(from, to, cancel).context(copying)?.0 == *sha256 {
            return Ok(());
        }
        if super::blobs::discard_if_blob(&self.from, sha256) {
            let error = Error::failed(format!("the stored file {} was damaged, and has been removed", sha256.short()));
            return Err(error.help("run again to rebuild or fetch it"));
        }
        Err(Error::failed(format!("{} changed while boardrig was reading it", self.from.display())).help("run again"))
    }
}

/// Whether two relative paths are the same, or one lies below the other.
pub fn are_nested(one: &str, other: &str) -> bool {
    one == other || Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// Whether the path lies in a file system that the kernel makes up.
pub fn is_virtual(path: &Path) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder))
}

/// Creates a file where nothing is yet, and the folders above it.
fn create_file(path: &Path, mode: u32) -> std::io::Result<File> {
    fs::with_parents(path, || File::options().write(true).create_new(true).mode(mode).open(path))
}

/// Has the kernel copy the parts of a file that are no holes.
fn copy_data(from: &File, mut to: &File, cancel: &Cancel) -> std::io::Result<()> {
    let mut at = 0;
    loop {
        cancel.check().map_err(std::io::Error::other)?;
        let start = match seek(from, SeekFrom::Data(at)) {
            Err(rustix::io::Errno::NXIO) => return Ok(()),
            start => start?,
        };
        at = seek(from, SeekFrom::Hole(start))?.min(start + (256 << 20));
        seek(from, SeekFrom::Start(start))?;
        seek(to, SeekFrom::Start(start))?;
        std::io::copy(&mut std::io::Read::take(from, at - start), &mut to)?;
    }
}

/// A write of zeros at least this long leaves a hole, so that a mostly empty card image stays small on disk.
const HOLE: usize = 32 << 10;

pub(super) struct Sparse<'a>(pub &'a File);

impl Write for Sparse<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        static ZEROS: [u8; HOLE] = [0; HOLE];
        if bytes.len() < HOLE || bytes.chunks(HOLE).any(|chunk| *chunk != ZEROS[..chunk.len()]) {
            return self.0.write(bytes);
        }
        std::io::Seek::seek_relative(&mut self.0, bytes.len() as i64).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The time of every stored file and every copy of one: `SOURCE_DATE_EPOCH`.
pub(super) fn fixed_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(boardrig_core::SOURCE_DATE_EPOCH)
}
