//! This machine as a site: its programs, and environments in the user's cache.
//!
//! An environment cannot be moved once made, so it is installed in place and marked when it is whole. A run that
//! uses one holds a shared lock on its folder, which keeps `gc` away.

use super::site::{Site, WorkDir};
use super::{ENVIRONMENTS, Request, utf8};
use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs, process};
use boardrig_exec::{Executor, HostExecutor};
use boardrig_store as store;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::SystemTime;

const INSTALLED_MARK: &str = "installed";

/// The content of each program that the recipe names, as scripts will find it.
pub fn tools(request: &Request, first: &[String], ctx: &TaskContext) -> Result<BTreeMap<String, Digest>> {
    let mut found = BTreeMap::new();
    for tool in request.recipe.host.iter().flat_map(|host| &host.tools) {
        let path = if tool.is_path() {
            Some(tool.path()?).filter(|path| path.is_file())
        } else {
            let mut in_front = first.iter().map(|folder| which::which(Path::new(folder).join(tool.as_str())));
            in_front.find_map(Result::ok).or_else(|| fs::find_program(tool))
        };
        let Some(path) = path else {
            let message = format!("{} needs the program {}, which is not installed", request.id, tool.value);
            return Err(Error::failed(message).at(&tool.span).help("install it, or add its folder to PATH"));
        };
        let files = store::scan(&path, Some(request.index), &ctx.cancel)?;
        found.extend(files.0.values().filter_map(|item| Some((tool.value.clone(), item.entry.sha256()?))));
    }
    Ok(found)
}

/// This machine's processor, as conda names its platforms.
pub fn platform() -> String {
    format!("linux-{}", std::env::consts::ARCH.replace("x86_64", "64"))
}

/// Marks a folder as used now, and as in use until the result is dropped.
pub fn hold(folder: &Path) -> Result<File> {
    let file = File::open(folder).and_then(|file| file.lock_shared().map(|()| file));
    let file = file.context(|| format!("cannot lock {}", folder.display()))?;
    let _ = file.set_modified(SystemTime::now());
    Ok(file)
}

/// This machine, with a lock on each environment that has been entered.
pub struct HostSite {
    environments: PathBuf,
    held: Vec<File>,
}

impl HostSite {
    pub fn new(cache_dir: &Path) -> Self {
        HostSite { environments: cache_dir.join(ENVIRONMENTS), held: Vec::new() }
    }

    fn folder(&self, key: &Digest) -> PathBuf {
        // Scripts in an environment name its place, so a cache that was moved or copied installs anew.
        self.environments.join(Digest::of(format!("{key} {}", self.environments.display())).short())
    }
}

impl Site for HostSite {
    fn platform(&self) -> String {
        platform()
    }

    fn run(&self, script: &str, key: Option<&Digest>, work_dir: &WorkDir, ctx: &TaskContext) -> Result<()> {
        let prefix = key.map(|key| self.folder(key).join("env"));
        let downloads = self.environments.join("downloads");
        fs::create_dir(&downloads)?;
        let _in_use = hold(&downloads)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-euc", script]).current_dir(work_dir.dir()).envs(prefix.map(|prefix| ("PREFIX", prefix)));
        command.env("IN", work_dir.dir().join("in")).env("OUT", work_dir.out()).env("DOWNLOADS", downloads);
        command.env("TMPDIR", work_dir.dir());
        match process::run(command, None, ctx)? {
            status if status.success() => Ok(()),
            status => Err(Error::failed(format!("the installer {}", process::describe(status)))),
        }
    }

    fn enter(&mut self, key: &Digest, _: &TaskContext) -> Result<Option<String>> {
        let folder = self.folder(key);
        match hold(&folder) {
            Ok(held) if folder.join(INSTALLED_MARK).exists() && folder.join("env").exists() => {
                self.held.push(held);
                utf8(&folder.join("env")).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn install(&mut self, key: &Digest, script: &str, work_dir: &WorkDir, ctx: &TaskContext) -> Result<()> {
        let folder = self.folder(key);
        fs::remove(&folder).context(|| format!("cannot clear {}", folder.display()))?;
        fs::create_dir(&folder)?;
        self.held.push(hold(&folder)?);
        let installed = self.run(script, Some(key), work_dir, ctx);
        let marked = installed.and_then(|()| fs::write_atomic(&folder.join(INSTALLED_MARK), ""));
        marked.inspect_err(|_| drop(fs::remove(&folder)))
    }

    fn executor(self: Box<Self>, path: Vec<String>, env: BTreeMap<String, String>) -> Arc<dyn Executor> {
        Arc::new(HostExecutor { path: path.into_iter().map(PathBuf::from).collect(), env, locks: self.held })
    }
}
