//! The machine's apt, with package lists of its own in the user's cache.
//!
//! Sources, keys, proxies and preferences are the machine's. The lists and the empty record of installed packages are
//! private, so no root is needed, any architecture can be asked for, and what is installed here changes nothing.

use super::{Attempt, tool};
use boardrig_core::{Class, Context, Digest, Error, Result, TaskContext, fs};
use boardrig_recipe::Packages;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

const NO_APT: &str = "a `debian` source needs apt; give the source a second place with `also`, or run on Debian";

/// Hooks that belong to the system's own lists, and indexes that only desktops need.
const CLEARED: [&str; 12] = [
    "APT::Update::Pre-Invoke",
    "APT::Update::Post-Invoke",
    "APT::Update::Post-Invoke-Success",
    "APT::Update::Post-Invoke-Stats",
    "APT::Install::Pre-Invoke",
    "AptCli::Hooks",
    "Acquire::IndexTargets::deb::DEP-11",
    "Acquire::IndexTargets::deb::DEP-11-icons",
    "Acquire::IndexTargets::deb::DEP-11-icons-small",
    "Acquire::IndexTargets::deb::CNF",
    "Acquire::IndexTargets::deb::Contents-deb",
    "Acquire::IndexTargets::deb-src",
];

const OPTIONS: [&str; 9] = [
    "Acquire::Languages=none",
    "Acquire::ForceHash=SHA256",
    "Acquire::Retries::Delay::Maximum=1",
    "APT::Cmd::Pattern-Only=true",
    "APT::Install-Recommends=false",
    "APT::Install-Suggests=false",
    "APT::Update::Error-Mode=any",
    "Debug::NoLocking=true",
    // apt would otherwise count itself as essential.
    "pkgCacheGen::ForceEssential=,",
];

/// apt with fresh package lists, which no other run uses meanwhile.
pub struct Apt<'a> {
    /// What the recipe asks for.
    pub packages: &'a Packages,
    dir: PathBuf,
    options: Vec<String>,
    ctx: &'a TaskContext,
    /// Why some lists could not be refreshed. It matters only if a package then turns out to be missing.
    pub stale: Option<Error>,
    _lock: File,
}

/// A package file that apt can download.
pub struct Deb {
    pub name: String,
    pub version: String,
    pub arch: String,
    pub sha256: Option<Digest>,
    /// The name that apt saves it under.
    pub file: String,
}

impl<'a> Apt<'a> {
    /// Refreshes the lists for an architecture, by default the machine's.
    pub fn update(attempt: &Attempt<'a>, packages: &'a Packages, arch: Option<&str>) -> Result<Apt<'a>> {
        let ctx = attempt.ctx;
        tool::command("apt-get", NO_APT)?;
        let repositories: String = packages.repositories.iter().map(|line| format!("{}\n", line.value)).collect();
        let name = format!("{}-{}", arch.unwrap_or("native"), Digest::of(&repositories).short());
        let dir = attempt.lockfile.cache_dir.join("apt").join(name);
        let _lock = fs::lock(&dir.join("turn"), "another use of apt", ctx)?;
        fs::remove(&dir.join("keys")).context(|| format!("cannot write in {}", dir.display()))?;
        for folder in ["lists/partial", "archives/partial", "empty", "keys"] {
            fs::create_dir(&dir.join(folder))?;
        }
        fs::write_atomic(&dir.join("apt.conf"), CLEARED.map(|key| format!("#clear {key};\n")).concat())?;
        let mut paths = vec![
            ("Dir::State", ""),
            ("Dir::State::lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::State::extended_states", "extended_states"),
            ("Dir::Cache", ""),
            ("Dir::Cache::archives", "archives"),
            ("Dir::Cache::pkgcache", "pkgcache.bin"),
            ("Dir::Cache::srcpkgcache", "srcpkgcache.bin"),
        ];
        fs::open_lock_file(&dir.join("status"))?;
        if !repositories.is_empty() {
            fs::write_atomic(&dir.join("sources.list"), repositories)?;
            paths.extend([("Dir::Etc::sourcelist", "sources.list"), ("Dir::Etc::sourceparts", "empty")]);
        }
        if let Some(keyring) = &packages.keyring {
            let path = keyring.existing_path()?;
            let keys = std::fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
            let name = if path.extension().is_some_and(|ending| ending == "asc") { "recipe.asc" } else { "recipe.gpg" };
            fs::write_atomic(&dir.join("keys").join(name), keys)?;
            paths.push(("Dir::Etc::trustedparts", "keys"));
        }
        let mut options: Vec<String> =
            paths.iter().map(|(key, path)| format!("{key}={}", dir.join(path).display())).collect();
        options.extend(OPTIONS.map(str::to_owned));
        options.extend(arch.iter().flat_map(|arch| ["", "s"].map(|s| format!("APT::Architecture{s}={arch}"))));
        let mut apt = Apt { packages, dir, options, ctx, stale: None, _lock };
        ctx.status("reading Debian's package lists");
        match tool::output(apt.command(&["update"])?, ctx) {
            Err(error) if error.class == Class::Cancelled => return Err(error),
            outcome => apt.stale = outcome.err(),
        }
        Ok(apt)
    }

    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = tool::command("apt-get", NO_APT)?;
        command.arg("-q").arg("-c").arg(self.dir.join("apt.conf")).current_dir(self.dir.join("empty"));
        command.args(self.options.iter().flat_map(|option| ["-o", option])).args(arguments);
        Ok(command)
    }

    /// The files that these requests stand for, with all that they depend on if `closure` is set.
    pub fn resolve(&self, requests: &[String], closure: bool) -> Result<Vec<Deb>> {
        let mut command = self.command(&[if closure { "install" } else { "download" }, "--print-uris", "--yes"])?;
        command.arg("--").args(requests);
        let listing = tool::output(command, self.ctx).map_err(|error| self.explain(error))?;
        let debs: Vec<Deb> = listing.lines().filter_map(Deb::parse).collect();
        if debs.is_empty() {
            return Err(self.explain(Error::failed(format!("no package is {}", requests.join(" ")))));
        }
        Ok(debs)
    }

    /// Saves the packages in a folder, each under its `file` name.
    pub fn download(&self, debs: &[&Deb], into: &Path) -> Result<()> {
        let mut command = self.command(&["download", "--"])?;
        command.args(debs.iter().map(|deb| format!("{}={}", deb.name, deb.version))).current_dir(into);
        tool::output(command, self.ctx).map(drop).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Error {
        match &self.stale {
            _ if error.class == Class::Cancelled => error,
            Some(stale) => Error { message: format!("apt: {error}, after this: {stale}"), ..stale.clone() },
            None => error.during("apt"),
        }
    }
}

impl Deb {
    /// Reads a line of `--print-uris`: `'URI' NAME_VERSION_ARCH.deb SIZE SHA256:HASH`.
    fn parse(line: &str) -> Option<Deb> {
        let mut words = line.strip_prefix('\'')?.rsplit_once("' ")?.1.split_whitespace();
        let file = words.next()?;
        let mut parts = file.rsplit_once('.')?.0.split('_').map(super::http::percent_decoded);
        let sha256 = words.find_map(|word| word.strip_prefix("SHA256:")?.parse().ok());
        Some(Deb { name: parts.next()?, version: parts.next()?, arch: parts.next()?, sha256, file: file.to_owned() })
    }
}
