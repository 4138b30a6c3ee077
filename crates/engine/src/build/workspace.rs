//! A run's share of `.boardrig/`, and the locks that let several runs use one project.
//!
//! Every lock ends with its process, so a killed run leaves none behind. Its scratch folder is removed by the next run.

use super::implicit::HostCache;
use super::inputs::Scans;
use super::scratch::{Scratch, Spares};
use boardrig_core::{Cancel, Context, Digest, Result, TaskContext, fs, locked};
use boardrig_store::{Inputs, Store};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// The store, the scratch folders and the caches that all builds of one run use.
pub struct Workspace {
    pub store: Store,
    pub state_dir: PathBuf,
    dir: PathBuf,
    scratches: AtomicUsize,
    spares: Spares,
    /// The lock of `Activity::Building`, which the builds that are under way hold together.
    building: Mutex<Weak<File>>,
    pub(super) scans: Scans,
    pub(super) host: HostCache,
    /// On the store and the user's cache. Runs share them; `gc` takes them alone.
    _in_use: [Option<File>; 2],
    _alive: File,
}

/// Builds would disturb a measurement of the same machine, so the two take turns, also across runs.
#[derive(Clone, Copy)]
pub enum Activity {
    Building,
    Measuring,
}

/// A store that was opened while the run was being planned.
pub struct ReadAhead {
    store: Store,
    _in_use: File,
}

impl ReadAhead {
    /// `None` if no run has used the store, `gc` has it, or it fails to open. `Workspace::open` deals with those.
    pub fn try_open(state_dir: &Path) -> Option<ReadAhead> {
        let lock = File::open(Workspace::store_lock(state_dir)).ok()?;
        lock.try_lock_shared().ok()?;
        Some(ReadAhead { store: Store::open(state_dir).ok()?, _in_use: lock })
    }
}

impl Workspace {
    /// Joins the runs that use this project, and clears up after those that were killed.
    pub fn open(state_dir: &Path, run: &str, read_ahead: Option<ReadAhead>, ctx: &TaskContext) -> Result<Workspace> {
        let gc = "`boardrig gc` to end";
        // A project that downloads nothing may have a cache folder that cannot be written.
        let cache_lock = fs::user_cache().and_then(|cache| fs::lock_shared(&Workspace::cache_lock(&cache), gc, ctx));
        let store_lock = fs::lock_shared(&Workspace::store_lock(state_dir), gc, ctx)?;
        let temporary = state_dir.join("tmp");
        let _turn = fs::lock(&state_dir.join("locks/tmp"), "another run to start", ctx)?;
        for entry in std::fs::read_dir(&temporary).into_iter().flatten().flatten() {
            if !is_held(&entry.path()) {
                let _ = fs::remove(&entry.path());
            }
        }
        let dir = temporary.join(run);
        fs::create_dir(&dir)?;
        // Copies of private inputs and outputs pass through it.
        fs::set_mode(&dir, 0o700)?;
        let alive = File::open(&dir).context(|| format!("cannot open {}", dir.display()))?;
        alive.try_lock().context(|| format!("run {run} is still going"))?;
        Ok(Workspace {
            store: read_ahead.map_or_else(|| Store::open(state_dir), |ahead| Ok(ahead.store))?,
            state_dir: state_dir.to_owned(),
            dir,
            scratches: AtomicUsize::new(0),
            building: Mutex::default(),
            spares: Spares::default(),
            scans: Scans::default(),
            host: HostCache::default(),
            _in_use: [Some(store_lock), cache_lock.ok()],
            _alive: alive,
        })
    }

    /// The file that runs lock while they use the project's store.
    pub fn store_lock(state_dir: &Path) -> PathBuf {
        state_dir.join("locks/store")
    }

    /// The same for the user's cache.
    pub fn cache_lock(user_cache: &Path) -> PathBuf {
        user_cache.join("locks/cache")
    }

    /// Whether a process is still working on the run with this id.
    pub fn is_running(state_dir: &Path, run: &str) -> bool {
        is_held(&state_dir.join("tmp").join(run))
    }

    /// A new empty folder, on the store's filesystem.
    pub fn scratch(&self, prefix: &str) -> Result<Scratch<'_>> {
        Scratch::new(self.unused_path(prefix))
    }

    /// The same for a script on this machine, perhaps with its empty folders in place.
    pub(super) fn host_scratch(&self, inputs: &Inputs) -> Result<Scratch<'_>> {
        Scratch::reused(self.unused_path(""), &self.spares, inputs)
    }

    /// A path where nothing is, and that ends with the run.
    pub fn unused_path(&self, prefix: &str) -> PathBuf {
        self.dir.join(format!("{prefix}{}", self.scratches.fetch_add(1, Ordering::Relaxed)))
    }

    /// Waits until no other run is building this key. The claim is a lock on the byte of one file that the key picks.
    pub(super) fn claim(&self, key: &Digest, ctx: &TaskContext) -> Result<File> {
        let file = fs::open_lock_file(&self.state_dir.join("locks/builds"))?;
        let byte = libc::off_t::from_str_radix(&key.to_string()[..size_of::<libc::off_t>() * 2 - 1], 16).unwrap_or(0);
        while !fs::try_lock_byte(&file, byte).context(|| "cannot lock the project")? {
            ctx.status("waiting for another run that is building it");
            ctx.cancel.sleep(Cancel::POLL)?;
        }
        Ok(file)
    }

    /// Joins those who build, or those who measure, unless the other side is at work. Dropping the file leaves.
    pub fn try_enter(&self, activity: Activity) -> Result<Option<File>> {
        let (own, other) = match activity {
            Activity::Building => ("locks/building", "locks/measuring"),
            Activity::Measuring => ("locks/measuring", "locks/building"),
        };
        let own = fs::open_lock_file(&self.state_dir.join(own))?;
        let other = fs::open_lock_file(&self.state_dir.join(other))?;
        let turn = fs::open_lock_file(&self.state_dir.join("locks/turn"))?;
        turn.lock().context(|| "cannot lock the project")?;
        // Unlocked by hand: a child that another thread is just starting still holds a copy of each file.
        let entered = other.try_lock().is_ok() && other.unlock().is_ok() && own.lock_shared().is_ok();
        let _ = turn.unlock();
        Ok(if entered { Some(own) } else { None })
    }

    /// Waits until no run is measuring this machine, and keeps them from it until the result is dropped.
    pub fn start_building(&self, ctx: &TaskContext) -> Result<Arc<File>> {
        if let Some(held) = locked(&self.building).upgrade() {
            return Ok(held);
        }
        let mut told = false;
        loop {
            if let Some(entered) = self.try_enter(Activity::Building)?.map(Arc::new) {
                *locked(&self.building) = Arc::downgrade(&entered);
                return Ok(entered);
            }
            if !std::mem::replace(&mut told, true) {
                ctx.info("waiting for another run to finish measuring this machine");
            }
            ctx.cancel.sleep(Cancel::POLL)?;
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove(&self.dir);
    }
}

fn is_held(dir: &Path) -> bool {
    File::open(dir).is_ok_and(|dir| dir.try_lock_shared().is_err())
}
