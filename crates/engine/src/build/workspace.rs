//! A run's share of `.boardrig/`, and the locks that let several runs use one project.
//!
//! Every lock ends with its process, so a killed run leaves none behind. Its scratch folder is removed by the next run.

use super::implicit::HostCache;
use super::inputs::Scans;
use super::scratch::{Scratch, Spares};
use boardrig_core::{Cancel, Context, Digest, Result, TaskContext, fs};
use boardrig_store::{Inputs, Store};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Workspace {
    pub store: Store,
    pub state_dir: PathBuf,
    dir: PathBuf,
    scratches: AtomicUsize,
    spares: Spares,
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

impl Workspace {
    pub fn open(state_dir: &Path, run: &str, ctx: &TaskContext) -> Result<Workspace> {
        let share = |path: PathBuf| fs::lock_shared(&path, "`boardrig gc` to end", ctx);
        // A project that downloads nothing may have a cache folder that cannot be written.
        let cache_lock = fs::user_cache().and_then(|cache| share(Workspace::cache_lock(&cache))).ok();
        let in_use = [Some(share(Workspace::store_lock(state_dir))?), cache_lock];
        let (temporary, dir) = (state_dir.join("tmp"), state_dir.join("tmp").join(run));
        let _turn = fs::lock(&state_dir.join("locks/tmp"), "another run to start", ctx)?;
        for entry in
            std::fs::read_dir(&temporary).into_iter().flatten().flatten().filter(|entry| !is_held(&entry.path()))
        {
            let _ = fs::remove(&entry.path());
        }
        fs::create_dir(&dir)?;
        // Copies of private inputs and outputs pass through it.
        fs::set_mode(&dir, 0o700)?;
        let alive = File::open(&dir).context(|| format!("cannot open {}", dir.display()))?;
        alive.try_lock().context(|| format!("run {run} is still going"))?;
        let (state_dir, scratches) = (state_dir.to_owned(), AtomicUsize::new(0));
        Ok(Workspace {
            store: Store::open(&state_dir)?,
            state_dir,
            dir,
            scratches,
            spares: Spares::default(),
            scans: Scans::default(),
            host: HostCache::default(),
            _in_use: in_use,
            _alive: alive,
        })
    }

    pub fn store_lock(state_dir: &Path) -> PathBuf {
        state_dir.join("locks/store")
    }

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
        let open = |name: &str| fs::open_lock_file(&self.state_dir.join("locks").join(name));
        let (own, other) = match activity {
            Activity::Building => (open("building")?, open("measuring")?),
            Activity::Measuring => (open("measuring")?, open("building")?),
        };
        let turn = open("turn")?;
        turn.lock().context(|| "cannot lock the project")?;
        // Unlocked by hand: a child that another thread is just starting still holds a copy of each file.
        let entered = other.try_lock().is_ok() && other.unlock().is_ok() && own.lock_shared().is_ok();
        let _ = turn.unlock();
        Ok(entered.then_some(own))
    }

    pub(super) fn enter(&self, activity: Activity, ctx: &TaskContext) -> Result<File> {
        let mut told = false;
        loop {
            if let Some(entered) = self.try_enter(activity)? {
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
