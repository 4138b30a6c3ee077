//! Clean-up by age and size, least recently used first. It never touches results, baselines or `out/`.
//!
//! `store` cleans a project's builds, and `user_cache` the downloads and toolchains that all projects share.

use crate::build::Workspace;
use crate::states::kept::Kept;
use boardrig_core::{Context, Digest, Result, TaskContext, fs};
use boardrig_recipe::STATE_DIR;
use boardrig_results::{Accepted, Baseline};
use boardrig_store::{Action, Blobs, Entry, INDEX, Index, Store, Usage};
use serde::Serialize;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Limits {
    pub max_size: Option<u64>,
    pub max_age: Option<Duration>,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Swept {
    pub removed: usize,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
    /// How many stay whatever the limits say.
    pub protected: usize,
}

impl Limits {
    /// `used` is in Unix seconds, and `total` is the size of all that is still there.
    fn evicts(&self, used: i64, total: u64) -> bool {
        let age = jiff::Timestamp::now().as_second().saturating_sub(used).max(0).unsigned_abs();
        self.max_age.is_some_and(|limit| age >= limit.as_secs()) || self.max_size.is_some_and(|limit| total > limit)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        if self.dry_run { Ok(()) } else { fs::remove(path).context(|| format!("cannot remove {}", path.display())) }
    }
}

/// Cleans a project's store, once no run is using it. Nothing is written until room has been made, since the disk may
/// be full.
pub fn store(root: &Path, limits: &Limits, ctx: &TaskContext) -> Result<Swept> {
    let state_dir = root.join(STATE_DIR);
    let _alone = fs::lock(&Workspace::store_lock(&state_dir), "the runs in this project to end", ctx)?;
    let accepted = accepted_cells(root)?;
    let needed = HashSet::<&String>::from_iter(accepted.iter().flat_map(|cell| &cell.builds));
    let blobs = Blobs::at(&Store::dir(&state_dir));
    let index = Store::dir(&state_dir).join(INDEX);
    let actions = Index::usage(&index)?;
    let mut users: HashMap<String, usize> = HashMap::new();
    for blob in actions.iter().flat_map(|usage| blobs_of(&usage.action)) {
        *users.entry(blob).or_default() += 1;
    }
    let sizes: HashMap<String, u64> = entries(blobs.dir()).map(|path| (name(&path), size(&path))).collect();
    let mut swept = Swept { kept_bytes: users.keys().filter_map(|blob| sizes.get(blob)).sum(), ..Swept::default() };
    let mut evicted = Vec::new();
    for Usage { key, action, used } in actions {
        if needed.contains(&key) {
            swept.protected += 1;
        } else if limits.evicts(used, swept.kept_bytes) {
            for blob in blobs_of(&action) {
                users.entry(blob.clone()).and_modify(|count| *count -= 1);
                if users[&blob] == 0 {
                    swept.kept_bytes -= sizes.get(&blob).unwrap_or(&0);
                }
            }
            evicted.push(key);
        }
    }
    swept.removed = evicted.len();
    let spare = sizes.keys().filter(|blob| users.get(*blob).is_none_or(|count| *count == 0));
    let leftovers = ["tmp", "verify"].into_iter().flat_map(|folder| entries(&state_dir.join(folder)));
    for path in spare.map(|blob| blobs.dir().join(blob)).chain(leftovers) {
        swept.freed_bytes += size(&path);
        limits.remove(&path)?;
    }
    trim_kept(&Kept::of(&state_dir), &accepted, limits, &mut swept)?;
    // An entry that stays without its blobs only counts as not built, and the next clean-up takes it.
    if !limits.dry_run
        && let Err(error) = Index::open(&index).and_then(|index| index.forget(&evicted))
    {
        ctx.warn(format!("the removed builds are still listed, which does no harm: {error}"));
    }
    Ok(swept)
}

/// Removes the earlier versions of ingredients that no baseline has, by the same limits as builds.
fn trim_kept(kept: &Kept, accepted: &[Accepted], limits: &Limits, swept: &mut Swept) -> Result<()> {
    let ingredients = accepted.iter().flat_map(|cell| &cell.ingredients);
    let needed = HashSet::<PathBuf>::from_iter(ingredients.map(|(name, digest)| kept.listing(name, digest)));
    let mut listings = Vec::from_iter(entries(&kept.listings()).map(|path| (last_changed(&path), path)));
    listings.sort_by_key(|(used, path)| (!needed.contains(path), std::cmp::Reverse(*used)));
    let mut blobs = HashSet::new();
    for (used, listing) in listings {
        let added = BTreeSet::from_iter(Kept::blobs_of(&listing).into_iter().filter(|blob| !blobs.contains(blob)));
        let bytes: u64 = added.iter().map(|blob| size(&kept.blobs.dir().join(blob))).sum();
        if needed.contains(&listing) || !limits.evicts(used, swept.kept_bytes + bytes) {
            swept.kept_bytes += bytes;
            blobs.extend(added);
        } else {
            limits.remove(&listing)?;
        }
    }
    for blob in entries(kept.blobs.dir()).filter(|blob| !blobs.contains(&name(blob))) {
        swept.freed_bytes += size(&blob);
        limits.remove(&blob)?;
    }
    Ok(())
}

/// Cleans the user's cache of what this project's lock does not pin and no run is using.
pub fn user_cache(root: &Path, limits: &Limits, ctx: &TaskContext) -> Result<Swept> {
    let cache = fs::user_cache()?;
    let _alone = fs::lock(&Workspace::cache_lock(&cache), "your other runs to end", ctx)?;
    let pinned = boardrig_lock::Lockfile::open(root, Default::default())?.digests();
    let environments = [boardrig_lock::toolchain::cached(&cache), boardrig_lock::source::histories(&cache)].concat();
    let paths = entries(Blobs::at(&cache).dir()).chain(entries(&cache.join("downloads"))).chain(environments);
    let mut items: Vec<(i64, PathBuf, u64)> = paths.map(|path| (last_used(&path), path.clone(), size(&path))).collect();
    items.sort();
    let mut swept = Swept { kept_bytes: items.iter().map(|item| item.2).sum(), ..Swept::default() };
    for (used, path, size) in items {
        ctx.cancel.check()?;
        let handle = File::open(&path).context(|| format!("cannot open {}", path.display()))?;
        if name(&path).parse::<Digest>().is_ok_and(|digest| pinned.contains(&digest)) || handle.try_lock().is_err() {
            swept.protected += 1;
        } else if limits.evicts(used, swept.kept_bytes) {
            limits.remove(&path)?;
            swept.removed += 1;
            swept.freed_bytes += size;
            swept.kept_bytes -= size;
        }
    }
    Ok(swept)
}

/// A baseline that cannot be read stops the clean-up, since what it needs is unknown.
fn accepted_cells(root: &Path) -> Result<Vec<Accepted>> {
    let mut cells = Vec::new();
    for name in Baseline::names(root) {
        cells.extend(Baseline::require(root, &name)?.cells.into_values().flat_map(|boards| boards.into_values()));
    }
    Ok(cells)
}

fn blobs_of(action: &Option<Action>) -> HashSet<String> {
    let entries = action.iter().flat_map(|action| action.outputs.values());
    entries.filter_map(Entry::sha256).map(|sha256| sha256.to_string()).collect()
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn last_used(path: &Path) -> i64 {
    path.symlink_metadata().map_or(0, |found| found.atime().max(found.ctime()))
}

fn last_changed(path: &Path) -> i64 {
    path.symlink_metadata().map_or(0, |found| found.mtime())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What a file or folder takes on the disk, so that a sparse image counts for what it holds.
fn size(path: &Path) -> u64 {
    let files =
        walkdir::WalkDir::new(path).into_iter().flatten().filter_map(|entry| entry.path().symlink_metadata().ok());
    files.map(|file| file.len().min(file.blocks() * 512)).sum()
}
