//! What installers need from the place where an environment is made, so that one installer serves all places.
//!
//! A [`Site`] is this machine or an image. A [`Stack`] is a site with the environments added so far. Installers trade
//! files with boardrig in a [`WorkDir`], and their slow answers are kept in a [`Memo`].

use super::{Packages, Request};
use crate::normalized;
use crate::source::Downloader;
use boardrig_core::{Class, Context, Digest, Error, Result, TaskContext, fs};
use boardrig_exec::Executor;
use boardrig_recipe::{Scope, Text};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const DISK_FULL: &str = "No space left on device";

/// Installers' scripts see the network and this machine's settings for it. They read `$IN` and write `$OUT`, which
/// are the folders of a `WorkDir`, and may keep downloads in `$DOWNLOADS`.
pub trait Site {
    /// The processor, as conda names its platforms.
    fn platform(&self) -> String;

    /// Runs a script. With the key of an environment to install, `$PREFIX` is that environment's folder; without
    /// one, the script leaves the site as it was.
    fn run(&self, script: &str, key: Option<&Digest>, work_dir: &WorkDir, ctx: &TaskContext) -> Result<()>;

    /// Takes up the environment with this key if it is installed, and returns its folder.
    fn enter(&mut self, key: &Digest, ctx: &TaskContext) -> Result<Option<String>>;

    /// Makes that environment with a script that creates `$PREFIX`. It appears whole or not at all.
    fn install(&mut self, key: &Digest, script: &str, work_dir: &WorkDir, ctx: &TaskContext) -> Result<()> {
        self.run(script, Some(key), work_dir, ctx)
    }

    fn in_container(&self) -> Option<&super::container::ContainerSite> {
        None
    }

    fn executor(self: Box<Self>, path: Vec<String>, env: BTreeMap<String, String>) -> Arc<dyn Executor>;
}

/// A toolchain as far as it has been put together.
pub struct Stack<'a> {
    pub request: &'a Request<'a>,
    pub ctx: &'a TaskContext,
    pub site: Box<dyn Site>,
    pub identity: Digest,
    /// The folders to put in front of PATH.
    pub path: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The names that the recipe's `env` and `path` may use.
    pub scope: Scope,
    pub summary: Vec<String>,
    /// Whether a level had to be installed, pulled or built now.
    pub fresh: bool,
    /// Whether a level was made with what the network gave at the time.
    pub unpinned: bool,
    /// `NAME@DIGEST`, if the whole stack is an image that a cluster can pull.
    pub published: Option<String>,
    /// While a release is archived, the folder for each level's downloads.
    pub archive: Option<&'a Path>,
    /// What a machine needs besides those in order to install it.
    pub needs: Vec<String>,
}

/// Whether an environment is there.
pub enum Found {
    /// In this folder.
    Installed(String),
    /// Other runs wait for it while this lock is held.
    Missing(std::fs::File),
}

/// Takes up the environment with this key, after waiting for any run that is installing it.
pub fn look_for(site: &mut dyn Site, key: &Digest, cache_dir: &Path, ctx: &TaskContext) -> Result<Found> {
    if let Some(prefix) = site.enter(key, ctx)? {
        return Ok(Found::Installed(prefix));
    }
    let lock = cache_dir.join("locks").join(format!("environment-{}", key.short()));
    let lock = fs::lock(&lock, "another run to install it", ctx)?;
    Ok(site.enter(key, ctx)?.map_or(Found::Missing(lock), Found::Installed))
}

/// Takes up the environment that has just been installed.
pub fn enter_new(site: &mut dyn Site, key: &Digest, ctx: &TaskContext) -> Result<String> {
    let prefix = site.enter(key, ctx)?;
    prefix.ok_or_else(|| Error::failed("the environment was removed as soon as it was installed").help("run again"))
}

impl<'a> Stack<'a> {
    pub fn downloader(&self) -> Downloader<'a> {
        Downloader { index: self.request.index, lockfile: self.request.lockfile, ctx: self.ctx }
    }

    pub fn cache_dir(&self) -> &Path {
        &self.request.lockfile.cache_dir
    }

    /// Fails unless a pin for this platform may be added now.
    pub fn may_resolve(&self, packages: &str, platform: &str) -> Result<()> {
        let Request { id, lockfile, .. } = self.request;
        if lockfile.policy.locked {
            let lack = format!("the lock lacks {packages} of {id} for {platform}, and `--locked` forbids adding them");
            return Err(Error::usage(lack).help("run `boardrig lock` on such a machine and commit the result"));
        }
        lockfile.need_network(&format!("pin {packages} of {id} for {platform}"))?;
        self.ctx.status(format!("resolving {packages}"));
        Ok(())
    }

    /// The folder of the environment with this key. If it is missing, one run calls `install` while others wait.
    pub fn environment(&mut self, key: &Digest, install: impl FnOnce(&mut Self) -> Result<()>) -> Result<String> {
        let cache_dir = &self.request.lockfile.cache_dir;
        match look_for(self.site.as_mut(), key, cache_dir, self.ctx)? {
            Found::Installed(prefix) => Ok(prefix),
            Found::Missing(_our_turn) => {
                install(self)?;
                self.fresh = true;
                enter_new(self.site.as_mut(), key, self.ctx)
            }
        }
    }

    /// Runs a script and returns what it wrote to `$OUT/answer`.
    pub fn ask(&self, script: &str, work_dir: &WorkDir) -> Result<String> {
        self.site.run(script, None, work_dir, self.ctx)?;
        std::fs::read_to_string(work_dir.out().join("answer")).context(|| "the installer gave no answer")
    }

    /// Gives an installer's failure its cause and class, from what the installer printed.
    pub fn explain(&self, error: Error, action: &str, patterns: &FailurePatterns) -> Error {
        let has_changed = error.class == Class::Failed && last_line(patterns.changed, self.ctx).is_some();
        if has_changed && last_line(&[DISK_FULL], self.ctx).is_none() {
            return self.changed(&format!("cannot {action}: a download differs from its pin"));
        }
        patterns.explain(error, action, self.ctx)
    }

    /// The error for a package that is not the pinned one.
    pub fn changed(&self, message: &str) -> Error {
        Error::failed(message)
            .help(format!("if the change is expected, run `boardrig lock --update {}`", self.request.id))
    }

    /// Names the versions of the packages that the recipe asks for.
    pub fn summarize<'t>(&mut self, asked: impl IntoIterator<Item = &'t Text>, packages: &Packages) {
        for text in asked {
            let name = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next().map(normalized);
            let found = packages.iter().find(|(other, _)| Some(normalized(other)) == name);
            self.summary.extend(found.map(|(name, package)| format!("{name} {}", package.version)));
        }
    }
}

/// Texts in an installer's output that tell why it failed, the most telling first.
pub struct FailurePatterns {
    pub changed: &'static [&'static str],
    pub network: &'static [&'static str],
    pub cause: &'static [&'static str],
    /// Where its network settings are.
    pub settings: &'static str,
}

impl FailurePatterns {
    /// The cause and class of a failure that has nothing to do with a pin.
    pub fn explain(&self, error: Error, action: &str, ctx: &TaskContext) -> Error {
        if error.class != Class::Failed {
            error
        } else if let Some(line) = last_line(&[DISK_FULL], ctx) {
            let help = "the disk is full: free some space, for example with `boardrig gc`";
            Error::failed(format!("cannot {action}: {line}")).help(help)
        } else if let Some(line) = last_line(self.network, ctx) {
            Error::lab(format!("cannot {action}: {line}")).help(format!("check the network, and {}", self.settings))
        } else if let Some(line) = last_line(self.cause, ctx) {
            Error::failed(format!("cannot {action}: {line}"))
        } else {
            error.during(format!("cannot {action}"))
        }
    }
}

/// The installer's last line that has the first of these texts that it printed at all.
fn last_line(patterns: &[&str], ctx: &TaskContext) -> Option<String> {
    let lines = ctx.log.tail(60);
    let line = patterns.iter().find_map(|pattern| lines.iter().rfind(|line| line.contains(pattern)))?;
    Some(line.trim_start_matches([' ', '└', '├', '─', '│']).trim().to_owned())
}

/// A temporary folder in the cache, since `/tmp` is often too small for a compiler's packages.
pub struct WorkDir {
    dir: tempfile::TempDir,
    _in_use: std::fs::File,
}

impl WorkDir {
    /// It lies among the environments, so that `gc` finds one that a crash left.
    pub fn new(cache_dir: &Path) -> Result<WorkDir> {
        let parent = cache_dir.join(super::ENVIRONMENTS);
        fs::create_dir(&parent)?;
        let dir = tempfile::TempDir::with_prefix_in("workshop-", &parent);
        let dir = dir.context(|| format!("cannot write to {}", parent.display()))?;
        fs::create_dir(&dir.path().join("in"))?;
        fs::create_dir(&dir.path().join("out"))?;
        Ok(WorkDir { _in_use: super::host::hold(dir.path())?, dir })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A path in the installer's `$IN`.
    pub fn input(&self, name: &str) -> PathBuf {
        self.dir().join("in").join(name)
    }

    /// The installer's `$OUT`.
    pub fn out(&self) -> PathBuf {
        self.dir().join("out")
    }

    /// Writes a file into `$IN`.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.input(name);
        std::fs::write(&path, content).context(|| format!("cannot write {}", path.display()))
    }
}

/// An answer that is slow to get and can be got again, so an unreadable one counts as missing.
pub struct Memo(PathBuf);

impl Memo {
    /// The memo for this question, which must hold all that the answer depends on.
    pub fn about(cache_dir: &Path, question: &impl Serialize) -> Memo {
        Memo(cache_dir.join("memos-1").join(Digest::of_json(question).to_string()))
    }

    /// The answer, if there is one.
    pub fn get<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()
    }

    /// Stores the answer, unless it is stored already.
    pub fn put(&self, answer: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(answer).context(|| "cannot write to the cache")?;
        if std::fs::read(&self.0).is_ok_and(|old| old == json) { Ok(()) } else { fs::write_atomic(&self.0, json) }
    }

    /// The stored answer, or else that of `find`, which is then stored.
    pub fn get_or<T: Serialize + DeserializeOwned>(&self, find: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(answer) = self.get() {
            return Ok(answer);
        }
        let answer = find()?;
        self.put(&answer)?;
        Ok(answer)
    }
}
