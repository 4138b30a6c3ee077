//! Conda environments, through micromamba.
//!
//! The lock holds no address, so the solver is asked where the pinned builds are on this machine's channels. They are
//! then installed from an explicit list, with the lock's hashes, before any of their code runs.

use super::site::{FailurePatterns, Memo, Site, Stack, WorkDir};
use super::{Package, Packages, archived, from_json, micromamba, values};
use crate::source::Downloader;
use boardrig_core::{Class, Digest, Error, Result, text};
use boardrig_recipe::Conda;
use boardrig_store as store;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;

const FAILURES: FailurePatterns = FailurePatterns {
    changed: &["SHA256 doesn't match", "SHA256 sum doesn't match", "incorrect checksum"],
    network: &["Download error", "Transfer finalized, status: 5", "Subdir", "Multiple errors occurred"],
    cause: &["does not exist", "nothing provides", "is not installable", "critical"],
    settings: "the channels in ~/.condarc",
};

/// The start of a command that creates an environment.
const CREATE: &str = r#"MAMBA_REGISTER_ENVS=false "$IN/micromamba" create --yes --root-prefix "$DOWNLOADS""#;

/// Runs the packages' activation scripts as `conda activate` does, and lists the variables before and after.
const ACTIVATE: &str = r#"env -i PATH="$CONDA_PREFIX/bin:$PATH" CONDA_PREFIX="$CONDA_PREFIX" "$(command -v bash || echo /bin/sh)" -c '
    env -0; printf "\0"
    for file in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$file" ] || . "$file" >&2; done
    env -0' >"$OUT/answer""#;

/// Lists archived packages for an explicit install. Each is in a folder that is named by its place in the order.
const LIST_ARCHIVED: &str = r#"{ echo @EXPLICIT; printf 'file://%s\n' "$IN"/[0-9]*/*; } >"$OUT/explicit.txt""#;

#[derive(Deserialize)]
struct Build {
    name: String,
    version: String,
    build: String,
    sha256: Digest,
    url: String,
}

impl Build {
    fn pin(&self) -> Package {
        Package { version: self.version.clone(), build: Some(self.build.clone()), sha256: self.sha256 }
    }
}

/// Installs the newest release of this version of Python, with pip, as the environment `key`. No lock pins it.
pub fn install_python(version: &str, key: &Digest, site: &mut dyn Site, downloader: &Downloader) -> Result<()> {
    let Downloader { lockfile, ctx, .. } = downloader;
    let action = format!("install conda-forge's Python {version}");
    lockfile.need_network(&action)?;
    let work_dir = work_dir(downloader)?;
    ctx.status(format!("installing Python {version}"));
    let python = text::shell_word(&format!("python={version}"));
    let script = format!(r#"{CREATE} --prefix "$PREFIX" --override-channels --channel=conda-forge {python} pip"#);
    site.install(key, &script, &work_dir, ctx).map_err(|error| FAILURES.explain(error, &action, ctx))
}

/// Puts the conda environment on the stack.
pub fn add(recipe: &Conda, pins: &mut BTreeMap<String, Packages>, install: bool, stack: &mut Stack) -> Result<()> {
    let platform = stack.site.platform();
    let mut solved = None;
    if !pins.contains_key(&platform) {
        stack.may_resolve("the conda packages", &platform)?;
        let builds = solved.insert(resolve(recipe, pins.values().next(), stack)?);
        pins.insert(platform.clone(), builds.iter().map(|build| (build.name.clone(), build.pin())).collect());
    }
    if !install {
        return Ok(());
    }
    let packages = &pins[&platform];
    if let Some(dir) = stack.archive.map(|dir| dir.join(archived::folder(packages))).filter(|dir| !dir.exists()) {
        archive(recipe, packages, &dir, stack)?;
    }
    let key = Digest::of_json(&(stack.identity, packages));
    stack.identity = key;
    let prefix = stack.environment(&key, |stack| install_pinned(recipe, packages, solved, stack))?;
    let mut env = Memo::about(stack.cache_dir(), &("activation", key, &prefix)).get_or(|| activate(&prefix, stack))?;
    stack.env.append(&mut env);
    stack.env.insert("CONDA_PREFIX".to_owned(), prefix.clone());
    stack.path.insert(0, format!("{prefix}/bin"));
    stack.scope = stack.scope.clone().with("conda_prefix", prefix);
    stack.summarize(&recipe.packages, packages);
    Ok(())
}

/// Chooses builds, keeping the versions that another platform has for the recipe's packages if that is possible.
fn resolve(recipe: &Conda, like: Option<&Packages>, stack: &Stack) -> Result<Vec<Build>> {
    let asked: Vec<String> = values(&recipe.packages).into_iter().map(str::to_owned).collect();
    let first = solve(recipe, &asked, "", stack)?;
    let kept = first.iter().filter_map(|build| Some(format!("{}=={}", build.name, like?.get(&build.name)?.version)));
    let both: Vec<String> = asked.iter().cloned().chain(kept).collect();
    if both.len() == asked.len() {
        return Ok(first);
    }
    match solve(recipe, &both, "", stack) {
        Err(error) if error.class == Class::Failed => Ok(first),
        result => result,
    }
}

fn solve(recipe: &Conda, specs: &[String], options: &str, stack: &Stack) -> Result<Vec<Build>> {
    #[derive(Deserialize)]
    struct Answer {
        actions: Actions,
    }
    #[derive(Deserialize)]
    struct Actions {
        #[serde(rename = "LINK")]
        link: Vec<Build>,
    }
    let channels = if recipe.channels.is_empty() { vec!["conda-forge"] } else { values(&recipe.channels) };
    let channels = channels.iter().map(|channel| format!("--channel={channel}"));
    let words: Vec<String> = channels.chain(specs.iter().cloned()).map(|word| text::shell_word(&word)).collect();
    let work_dir = work_dir(&stack.downloader())?;
    let words = words.join(" ");
    let create = format!(r#"{CREATE} --dry-run --prefix "$OUT/env" --override-channels {options} {words}"#);
    // With `--json` the reason for a failure is not in plain lines, so a failure is repeated without it.
    let answer = stack.ask(&format!(r#"{create} --json >"$OUT/answer" || {{ {create}; exit 1; }}"#), &work_dir);
    let answer = answer.map_err(|error| stack.explain(error, "resolve the conda packages", &FAILURES))?;
    Ok(from_json::<Answer>(&answer, "micromamba")?.actions.link)
}

/// Installs the environment whose key is the stack's identity.
fn install_pinned(recipe: &Conda, packages: &Packages, solved: Option<Vec<Build>>, stack: &mut Stack) -> Result<()> {
    stack.ctx.status(format!("installing {}", text::count(packages.len(), "conda package")));
    let (work_dir, script) = match archived::packages(packages, stack)? {
        Some(files) => {
            let work_dir = WorkDir::new(stack.cache_dir())?;
            files.copy_to(&work_dir.input(""), &stack.ctx.cancel)?;
            (work_dir, format!("{LIST_ARCHIVED}\n{CREATE} --prefix \"$PREFIX\" --file \"$OUT/explicit.txt\""))
        }
        None => {
            let work_dir = explicit(&locate(recipe, packages, solved, stack)?, stack)?;
            (work_dir, format!(r#"{CREATE} --prefix "$PREFIX" --file "$IN/explicit.txt""#))
        }
    };
    let installed = stack.site.install(&stack.identity, &script, &work_dir, stack.ctx);
    installed.map_err(|error| stack.explain(error, "install the conda packages", &FAILURES))
}

/// Copies every pinned package into `dir`, as `LIST_ARCHIVED` expects them, and micromamba too.
fn archive(recipe: &Conda, packages: &Packages, dir: &Path, stack: &Stack) -> Result<()> {
    let cancel = &stack.ctx.cancel;
    if let Some(files) = archived::packages(packages, stack)? {
        return files.copy_to(dir, cancel);
    }
    stack.ctx.status(format!("downloading {}", text::count(packages.len(), "conda package")));
    let builds = locate(recipe, packages, None, stack)?;
    let work_dir = explicit(&builds, stack)?;
    let script = format!(
        r#"CONDA_PKGS_DIRS="$TMPDIR/pkgs" {CREATE} --download-only --prefix "$TMPDIR/env" --file "$IN/explicit.txt"
        mkdir "$OUT/pinned"
        find "$TMPDIR/pkgs" -type f \( -name '*.conda' -o -name '*.tar.bz2' \) -exec cp {{}} "$OUT/pinned" \;"#
    );
    let downloaded = stack.site.run(&script, None, &work_dir, stack.ctx);
    downloaded.map_err(|error| stack.explain(error, "download the conda packages", &FAILURES))?;
    let found = store::scan(&work_dir.out().join("pinned"), None, cancel)?;
    let mut files = store::scan(&work_dir.input("micromamba"), None, cancel)?;
    for (place, build) in builds.iter().enumerate() {
        let Some((name, item)) = found.0.iter().find(|(_, item)| item.entry.sha256() == Some(build.sha256)) else {
            return Err(Error::failed(format!("micromamba did not leave the file of {}", build.name)));
        };
        files.0.insert(format!("{place:04}/{name}"), item.clone());
    }
    files.copy_to(dir, cancel)
}

/// Where the pinned builds are on this machine's channels, in the order to install them in.
fn locate(recipe: &Conda, packages: &Packages, solved: Option<Vec<Build>>, stack: &Stack) -> Result<Vec<Build>> {
    stack.request.lockfile.need_network(&format!("install the conda packages of {}", stack.request.id))?;
    let exact =
        packages.iter().map(|(name, pin)| format!("{name}=={}={}", pin.version, pin.build.as_deref().unwrap_or("*")));
    let builds = match solved {
        Some(builds) => builds,
        None => solve(recipe, &exact.collect::<Vec<_>>(), "--no-deps", stack)?,
    };
    for (name, pin) in packages {
        if !builds.iter().any(|build| build.name == *name && build.sha256 == pin.sha256) {
            return Err(stack.changed(&format!("the conda package {name} differs from its pin")));
        }
    }
    Ok(builds.into_iter().filter(|build| packages.contains_key(&build.name)).collect())
}

/// A work folder whose `explicit.txt` lists these builds.
fn explicit(builds: &[Build], stack: &Stack) -> Result<WorkDir> {
    let lines: String = builds.iter().map(|build| format!("{}#sha256:{}\n", build.url, build.sha256)).collect();
    let work_dir = work_dir(&stack.downloader())?;
    work_dir.write("explicit.txt", format!("@EXPLICIT\n{lines}"))?;
    Ok(work_dir)
}

/// A work folder that has micromamba, which an image seldom does.
fn work_dir(downloader: &Downloader) -> Result<WorkDir> {
    let work_dir = WorkDir::new(&downloader.lockfile.cache_dir)?;
    micromamba::copy_to(&work_dir.input("micromamba"), downloader)?;
    Ok(work_dir)
}

/// The variables that the environment's packages set, such as `CC` or `DOTNET_ROOT`.
fn activate(prefix: &str, stack: &Stack) -> Result<BTreeMap<String, String>> {
    let script = format!("CONDA_PREFIX={}\n{ACTIVATE}", text::shell_word(prefix));
    let answer = stack.ask(&script, &WorkDir::new(stack.cache_dir())?);
    let answer = answer.map_err(|error| error.during("cannot activate the conda environment"))?;
    let (before, after) = answer.split_once("\0\0").unwrap_or_default();
    let added = after.split('\0').filter(|variable| !before.split('\0').any(|old| old == *variable));
    let added = added.filter_map(|variable| variable.split_once('=')).filter(|(name, _)| !["PATH", "_"].contains(name));
    Ok(added.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
