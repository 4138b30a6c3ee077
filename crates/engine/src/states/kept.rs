//! The versions of ingredients that runs have measured, in `.boardrig/kept`, so that `bisect` can put them back.
//!
//! Each version is one small file that lists its blobs. Like the store, it is a cache, which `gc` trims.

use boardrig_core::{Cancel, Context, Digest, Result, fs};
use boardrig_lock::Pinned;
use boardrig_recipe::RecipeFiles;
use boardrig_store::{Blobs, Entry, Files, Tree, scan};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// A larger file or folder is not copied.
pub const MAX_KEPT_BYTES: u64 = 1 << 30;

pub struct Kept {
    dir: PathBuf,
    pub blobs: Blobs,
}

#[derive(Default, Serialize, Deserialize)]
struct Listing {
    /// The files; for a recipe of the project, one that holds the text of all recipes.
    tree: Tree,
    /// For a single file, its name in `tree`.
    file: Option<String>,
    pin: Option<Pinned>,
}

impl Kept {
    /// Touches nothing on the disk.
    pub fn of(state_dir: &Path) -> Kept {
        let dir = state_dir.join("kept");
        Kept { blobs: Blobs::at(&dir), dir }
    }

    /// The folder of the files that list each version.
    pub fn listings(&self) -> PathBuf {
        self.dir.join("versions")
    }

    /// The file that lists this version.
    pub fn listing(&self, name: &str, digest: &str) -> PathBuf {
        self.listings().join(Digest::of_json(&(name, digest)).to_string())
    }

    /// The names of the blobs that a listing needs.
    pub fn blobs_of(listing: &Path) -> Vec<String> {
        let tree = read(listing).unwrap_or_default().tree;
        tree.values().filter_map(Entry::sha256).map(|sha256| sha256.to_string()).collect()
    }

    /// Whether this version is here. If so, it counts as used now.
    pub fn renew(&self, name: &str, digest: &str) -> bool {
        let Ok(file) = std::fs::File::open(self.listing(name, digest)) else { return false };
        // Only its owner can.
        let _ = file.set_modified(std::time::SystemTime::now());
        true
    }

    /// `files` is `None` for a recipe of the catalog.
    pub fn keep_recipe(
        &self,
        id: &str,
        digest: &str,
        files: Option<RecipeFiles>,
        pin: Option<Pinned>,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut tree = Tree::new();
        if let Some(files) = files {
            fs::create_dir(&self.dir)?;
            let mut text = tempfile::NamedTempFile::new_in(&self.dir).context(|| "cannot copy the recipes")?;
            let json = serde_json::to_vec(&files).expect("names are strings");
            std::io::Write::write_all(&mut text, &json).context(|| "cannot copy the recipes")?;
            let scanned = scan(text.path(), None, cancel)?;
            self.blobs.copy_in(&scanned, cancel)?;
            tree = scanned.tree();
        }
        self.list(id, digest, &Listing { tree, file: None, pin })
    }

    /// `files` are those at `path`.
    pub fn keep_files(&self, name: &str, digest: &str, files: &Files, path: &Path, cancel: &Cancel) -> Result<()> {
        if files.size() > MAX_KEPT_BYTES {
            return Ok(());
        }
        self.blobs.copy_in(files, cancel)?;
        let file = if path.is_dir() { None } else { path.file_name().map(|name| name.to_string_lossy().into_owned()) };
        self.list(name, digest, &Listing { tree: files.tree(), file, pin: None })
    }

    fn list(&self, name: &str, digest: &str, listing: &Listing) -> Result<()> {
        fs::write_atomic(&self.listing(name, digest), serde_json::to_vec(listing).expect("paths are strings"))
    }

    /// The recipes that hold this version, which are none for one of the catalog, and its pin.
    pub fn recipe(&self, id: &str, digest: &str) -> Option<(RecipeFiles, Option<Pinned>)> {
        let listing = read(&self.listing(id, digest))?;
        let files = match self.blobs.files(&listing.tree)?.0.values().next() {
            Some(item) => serde_json::from_slice(&std::fs::read(&item.from).ok()?).ok()?,
            None => RecipeFiles::default(),
        };
        Some((files, listing.pin))
    }

    /// Copies this version into a new folder, and returns its path there.
    pub fn copy_out(&self, name: &str, digest: &str, folder: &Path, cancel: &Cancel) -> Result<Option<PathBuf>> {
        let Some(listing) = read(&self.listing(name, digest)) else { return Ok(None) };
        let Some(files) = self.blobs.files(&listing.tree) else { return Ok(None) };
        files.copy_to(folder, cancel)?;
        Ok(Some(listing.file.map_or(folder.to_owned(), |file| folder.join(file))))
    }
}

fn read(listing: &Path) -> Option<Listing> {
    serde_json::from_slice(&std::fs::read(listing).ok()?).ok()
}
