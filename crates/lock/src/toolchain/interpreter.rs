//! Finds the Python on which an environment is made.
//!
//! On this machine that is the first one on PATH that fits. If none does, conda-forge's is installed into the cache and
//! then counts as one of the machine's: it is not in the lock, and its version is part of a toolchain's identity.

use super::host::HostSite;
use super::site::{self, Found, Memo, Site, Stack, WorkDir};
use super::{conda, values};
use crate::source::Downloader;
use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs, process, text};
use boardrig_recipe::Python;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

pub const HELPER: &str = include_str!("python_env.py");
/// Installed when a recipe asks for no version. The catalog's packages are pinned for it.
const DEFAULT_VERSION: &str = "3.11";

/// What `python_env.py probe` says of a Python.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interpreter {
    pub executable: String,
    pub version: String,
    /// What decides which wheels fit, such as `cp311-linux-x86_64`.
    pub tag: String,
    /// Below an environment's folder.
    pub site_packages: String,
    has_pip: bool,
}

impl Interpreter {
    /// Fails if it cannot make environments.
    pub fn need_pip(&self) -> Result<()> {
        if !self.has_pip {
            let error = Error::failed(format!("{} has neither pip nor ensurepip", self.executable));
            return Err(error.help("install one of them (on Debian, python3-pip)"));
        }
        Ok(())
    }

    fn is_version(&self, wanted: Option<&str>) -> bool {
        wanted.is_none_or(|wanted| format!("{}.", self.version).starts_with(&format!("{wanted}.")))
    }

    /// Changes when the program is replaced.
    fn stamp(&self) -> Option<(u64, u64, i64)> {
        std::fs::metadata(&self.executable).ok().map(|file| (file.ino(), file.len(), file.ctime()))
    }
}

/// The conda environment's interpreter, the image's, or this machine's.
pub fn of_stack(recipe: &Python, stack: &mut Stack) -> Result<Interpreter> {
    let version = recipe.version.as_deref().map(String::as_str);
    let toolchain = stack.request.recipe;
    if toolchain.conda.is_none() && toolchain.container.is_none() {
        if let Some(known) = remembered(recipe, stack.cache_dir()) {
            return Ok(known);
        }
        let Some(found) = on_path(version, stack.ctx)? else {
            let downloader = stack.downloader();
            return from_conda_forge(version, stack.site.as_mut(), &downloader);
        };
        host_memo(recipe, stack.cache_dir()).put(&(&found, found.stamp()))?;
        return Ok(found);
    }
    let (names, place, help) = match stack.path.first() {
        Some(conda) => (vec![format!("{conda}/python3")], "the conda environment", "add `python` to its packages"),
        None => (names(version), "the image", "use an image that has it, or add `conda: {packages: [python]}`"),
    };
    let question = (stack.identity, &names, version, super::settings(toolchain));
    Memo::about(stack.cache_dir(), &question).get_or(|| {
        let names = names.iter().map(|name| text::shell_word(name)).collect::<Vec<_>>().join(" ");
        let script =
            format!(r#"for name in {names}; do "$name" -E "$IN/python_env.py" probe || :; done >"$OUT/answer""#);
        let work_dir = WorkDir::new(stack.cache_dir())?;
        work_dir.write("python_env.py", HELPER)?;
        let answer = stack.ask(&script, &work_dir)?;
        choose(&answer, version, place).map_err(|error| error.help(help))
    })
}

/// Calls `task` with the path of a Python that has pip, which `gc` leaves alone meanwhile.
pub fn with_pip<T>(downloader: &Downloader, task: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let mut site = HostSite::new(&downloader.lockfile.cache_dir);
    let interpreter = match on_path(None, downloader.ctx)? {
        Some(found) => found,
        None => from_conda_forge(None, &mut site, downloader)?,
    };
    task(&interpreter.executable)
}

/// The Python that a toolchain on this machine would get.
pub fn describe(ctx: &TaskContext) -> Result<String> {
    Ok(match on_path(None, ctx)? {
        Some(found) => format!("{} at {}", found.version, found.executable),
        None => format!("conda-forge's Python {DEFAULT_VERSION}, since PATH has none with pip"),
    })
}

/// The interpreter that an earlier run found with this PATH, unless it has been replaced. Starting one takes long.
pub fn remembered(recipe: &Python, cache_dir: &Path) -> Option<Interpreter> {
    let (interpreter, stamp): (Interpreter, _) = host_memo(recipe, cache_dir).get()?;
    (interpreter.stamp() == Some(stamp)).then_some(interpreter)
}

fn host_memo(recipe: &Python, cache_dir: &Path) -> Memo {
    Memo::about(cache_dir, &("interpreter", values(&recipe.version), std::env::var("PATH").ok()))
}

/// Starts each Python on PATH until one has this version and pip.
fn on_path(version: Option<&str>, ctx: &TaskContext) -> Result<Option<Interpreter>> {
    let programs = names(version).into_iter().flat_map(|name| which::which_all(name).into_iter().flatten());
    let mut interpreters = programs.filter_map(|program| probe(&program, ctx).ok());
    let found = interpreters.find(|interpreter| interpreter.is_version(version) && interpreter.has_pip);
    ctx.cancel.check()?;
    Ok(found)
}

/// Installs conda-forge's Python once for all projects. `site` keeps `gc` away from it.
fn from_conda_forge(version: Option<&str>, site: &mut dyn Site, downloader: &Downloader) -> Result<Interpreter> {
    let wanted = version.unwrap_or(DEFAULT_VERSION);
    let key = Digest::of_json(&("python", wanted));
    let Downloader { lockfile, ctx, .. } = downloader;
    let prefix = match site::look_for(site, &key, &lockfile.cache_dir, ctx)? {
        Found::Installed(prefix) => prefix,
        Found::Missing(_our_turn) => {
            let installed = conda::install_python(wanted, &key, site, downloader);
            installed
                .map_err(|error| error.during(format!("PATH has no Python {} with pip", version.unwrap_or("3"))))?;
            site::enter_new(site, &key, ctx)?
        }
    };
    let interpreter = probe(&Path::new(&prefix).join("bin/python3"), ctx)?;
    lend_to_local_boards(&interpreter)?;
    Ok(interpreter)
}

/// The packages that a backend sends to a board need the Python that they were installed for.
fn lend_to_local_boards(interpreter: &Interpreter) -> Result<()> {
    let link = fs::installed_pythons()?.join(name_of(&interpreter.version));
    if link.exists() {
        return Ok(());
    }
    // `gc` may have removed what it pointed to.
    let _ = std::fs::remove_file(&link);
    match fs::with_parents(&link, || std::os::unix::fs::symlink(&interpreter.executable, &link)) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.context(|| format!("cannot create {}", link.display())),
    }
}

/// Such as `python3.11` for 3.11.7.
fn name_of(version: &str) -> String {
    format!("python{}", version.split('.').take(2).collect::<Vec<_>>().join("."))
}

fn probe(program: &Path, ctx: &TaskContext) -> Result<Interpreter> {
    let mut command = std::process::Command::new(program);
    command.args(["-E", "-c", HELPER, "probe"]).current_dir("/");
    super::from_json(&process::capture(command, Some(Duration::from_secs(60)), ctx)?, "Python")
}

fn names(version: Option<&str>) -> Vec<String> {
    version.map(name_of).into_iter().chain(["python3".to_owned(), "python".to_owned()]).collect()
}

/// Among answers to `probe`, the first interpreter of this version that has pip, or else the first of this version.
fn choose(answers: &str, version: Option<&str>, place: &str) -> Result<Interpreter> {
    let mut seen = Vec::new();
    for interpreter in answers.lines().filter_map(|answer| serde_json::from_str::<Interpreter>(answer).ok()) {
        if interpreter.is_version(version) && interpreter.has_pip {
            return Ok(interpreter);
        }
        seen.push(interpreter);
    }
    let other = seen.first().map(|other| format!(", only {}", other.version)).unwrap_or_default();
    let found = seen.into_iter().find(|interpreter| interpreter.is_version(version));
    found.ok_or_else(|| Error::failed(format!("{place} has no Python {}{other}", version.unwrap_or("3.7 or later"))))
}
