//! Turns a source into pinned files.
//!
//! What is pinned is the outputs, not the way to them: each place fetches its originals, `unpack` shapes them, and the
//! result must equal the pin. Commits and versions in a pin only help a place to find those bytes again.
//!
//! The exception is a git source that follows a branch or is asked for at some commit, which `revision` fetches.

mod apt;
mod cache;
mod debian;
mod download;
mod git;
mod history;
mod http;
mod huggingface;
mod pin;
mod pip;
mod pypi;
mod revision;
mod supplied;
mod tool;
mod unpack;
mod web;

use super::{Lockfile, sorted};
use boardrig_core::{Class, Digest, Error, Result, TaskContext};
use boardrig_recipe::{Debian, Pypi, Source};
use boardrig_store::{Files, Index};
pub(crate) use cache::{Cache, without_bytes};
pub use history::{Commit, History, histories};
use pin::{Origin, Pin};
use serde_json::{Value, json};

/// A source that is ready for use.
pub struct Fetched {
    pub files: Files,
    /// The pin in a few words, which change when the bytes do.
    pub summary: String,
    /// Whether it had to be fetched or unpacked now.
    pub fresh: bool,
    /// The commit of a git source.
    pub commit: Option<String>,
    /// Whether the lock chose that commit. Otherwise it is the branch's head, or was asked for.
    pub was_pinned: bool,
}

/// One try at one place.
struct Attempt<'a> {
    id: &'a str,
    place: &'a Source,
    pin: Option<&'a Pin>,
    /// The pinned commit, which only the first place is known to have.
    commit: Option<&'a str>,
    cache: &'a Cache,
    index: &'a Index,
    lockfile: &'a Lockfile,
    ctx: &'a TaskContext,
}

/// What it takes to download into the user's cache.
pub(crate) struct Downloader<'a> {
    pub index: &'a Index,
    pub lockfile: &'a Lockfile,
    pub ctx: &'a TaskContext,
}

/// The content of an archive that boardrig itself needs. `sha256` stands in for a pin, so the lock is left alone.
pub(crate) fn unpacked(id: &str, url: &url::Url, sha256: Digest, downloader: &Downloader) -> Result<Files> {
    let Downloader { index, lockfile, ctx } = downloader;
    let cache = &Cache::of(lockfile);
    let attempt = Attempt { id, place: &Source::default(), pin: None, commit: None, cache, index, lockfile, ctx };
    let archive = download::file(&attempt, &http::Http::new(http::client(), ctx)?, url, id, Some(sha256))?;
    unpack::whole(&archive.from, cache, ctx)
}

/// What a pin answers: the first place and the files. Further places, credentials and local paths are left out.
pub fn spec(source: &Source) -> Digest {
    let debian = source.debian.as_ref().map(|Debian(debian)| debian);
    let pypi = source.pypi.as_ref().map(|Pypi(pypi)| pypi);
    let mut settings = vec![
        ("url", json!(source.url.first().map(|url| &url.value))),
        ("huggingface", json!(source.huggingface.as_deref())),
        ("git", json!(source.git.first().map(|url| &url.value))),
        ("debian", json!(debian.map(|debian| sorted(&debian.packages)))),
        ("arch", json!(debian.and_then(|debian| debian.arch.as_deref()))),
        ("dependencies", json!(debian.map(|debian| debian.dependencies))),
        ("essential", json!(debian.map(|debian| debian.essential))),
        ("repositories", json!(debian.map(|debian| sorted(&debian.repositories)))),
        ("pypi", json!(pypi.map(|pypi| pypi.name_and_version()))),
        ("file", json!(pypi.and_then(|pypi| pypi.file.as_ref()).map(|file| file.0.glob()))),
        ("supplied", json!(source.supplied.as_ref().map(|supplied| &supplied.file.value))),
        ("files", json!(sorted(&source.files))),
        ("filename", json!(source.filename.as_deref())),
        ("revision", json!(source.revision.as_deref())),
        ("follow", json!(source.follow)),
        ("submodules", json!(source.submodules)),
        ("sha256", json!(source.sha256.as_deref())),
        ("unpack", json!(source.unpack)),
        ("take", json!(source.take.iter().map(|pattern| pattern.0.glob()).collect::<std::collections::BTreeSet<_>>())),
        ("decompress", json!(source.decompress)),
    ];
    // Without the unused settings, a new one does not move existing pins.
    settings.retain(|(_, value)| ![Value::Null, json!(false), json!([])].contains(value));
    Digest::of_json(&settings)
}

/// Whether the source's files are those of a pin in the lock. Only a release's lock pins a source that follows a branch.
pub fn is_pinned(id: &str, source: &Source, lockfile: &Lockfile) -> bool {
    let is_asked_for = !source.git.is_empty() && lockfile.commit_of(id).is_some();
    !is_asked_for && (!source.follow || lockfile.has(id, &spec(source)))
}

/// The source's files, pinned now if they were not.
pub fn fetch(id: &str, source: &Source, index: &Index, lockfile: &Lockfile, ctx: &TaskContext) -> Result<Fetched> {
    if !is_pinned(id, source, lockfile) {
        return revision::fetch(id, source, index, lockfile, ctx);
    }
    let spec = spec(source);
    let cache = &Cache::of(lockfile);
    let pinned: Option<Pin> = lockfile.get(id, &spec)?;
    let commit = pinned.as_ref().and_then(|pin| pin.origin.commit.as_deref());
    let attempt = Attempt { id, place: source, pin: pinned.as_ref(), commit, cache, index, lockfile, ctx };
    let held = attempt.cached()?;
    let fresh = held.is_none();
    let (pin, files) = match pinned.clone().zip(held) {
        Some(found) => found,
        None if source.debian.is_some() && !lockfile.has(id, &spec) => {
            try_places(&attempt).or_else(|error| other_versions(&attempt).ok_or(error))?
        }
        None => try_places(&attempt)?,
    };
    lockfile.put(id, &spec, &pin, ctx)?;
    let commit_now = if source.git.is_empty() { None } else { pin.origin.commit.clone() };
    Ok(Fetched { files, summary: pin.summary(), fresh, commit: commit_now, was_pinned: commit.is_some() })
}

/// A sentence, if the commit is behind the branch that the recipe names, or that branch is gone. This asks the remote.
pub fn behind(
    id: &str,
    source: &Source,
    commit: &str,
    index: &Index,
    lockfile: &Lockfile,
    ctx: &TaskContext,
) -> Option<String> {
    if source.follow {
        return None;
    }
    let cache = &Cache::of(lockfile);
    git::behind(&Attempt { id, place: source, pin: None, commit: Some(commit), cache, index, lockfile, ctx })
}

/// Makes sure that the lock has the source's pin, fetching only if none is known.
pub fn pin(id: &str, source: &Source, index: &Index, lockfile: &Lockfile, ctx: &TaskContext) -> Result<()> {
    if !is_pinned(id, source, lockfile) {
        return Ok(());
    }
    let spec = spec(source);
    // The catalog's versions of Debian packages are taken over only if they can be had.
    match lockfile.get::<Pin>(id, &spec)? {
        Some(pin) if source.debian.is_none() || lockfile.has(id, &spec) => lockfile.put(id, &spec, &pin, ctx),
        _ => fetch(id, source, index, lockfile, ctx).map(drop),
    }
}

/// The commit that the lock has for a git source.
pub fn pinned_commit(id: &str, source: &Source, lockfile: &Lockfile) -> Option<String> {
    if source.git.is_empty() {
        return None;
    }
    let pin: Pin = lockfile.get(id, &spec(source)).ok()??;
    pin.origin.commit
}

/// The source's files if they are pinned and on this machine. Nothing is changed.
pub fn peek(id: &str, source: &Source, index: &Index, lockfile: &Lockfile) -> Result<Option<Files>> {
    let pinned: Option<Pin> = lockfile.get(id, &spec(source))?;
    let cache = &Cache::of(lockfile);
    let ctx = &TaskContext::default();
    Attempt { id, place: source, pin: pinned.as_ref(), commit: None, cache, index, lockfile, ctx }.cached()
}

fn try_places(first: &Attempt) -> Result<(Pin, Files)> {
    first.any_of(first.place.places(), |place, is_first| {
        let attempt = Attempt { place, commit: if is_first { first.commit } else { None }, ..*first };
        let (files, mut origin) = attempt.outputs()?;
        if !is_first {
            origin.commit = None;
            origin.supplied = None;
        }
        attempt.check_or_pin(files, origin)
    })
}

/// Debian drops old versions and other distributions never had them, so the catalog's pin gives way to what apt has.
/// Other bytes under the same versions remain an error.
fn other_versions(attempt: &Attempt) -> Option<(Pin, Files)> {
    let catalogs = attempt.pin?;
    let found = try_places(&Attempt { pin: None, ..*attempt }).ok()?;
    let versions = &found.0.origin.packages;
    if versions.is_empty() || *versions == catalogs.origin.packages {
        return None;
    }
    let id = attempt.id;
    attempt.ctx.warn(format!("apt lacks the versions of {id} that the catalog was tested with, so others are pinned"));
    Some(found)
}

/// One error for several places. It has the class that comes first among exit codes.
fn all_failed(failures: Vec<Error>) -> Error {
    let mut messages: Vec<&str> = failures.iter().map(|error| error.message.as_str()).collect();
    messages.dedup();
    let worst = failures.iter().min_by_key(|error| error.class).cloned();
    Error { message: messages.join("; then "), ..worst.unwrap_or_else(|| Error::usage("")) }
}

impl Attempt<'_> {
    /// The pinned files, if this machine has them.
    fn cached(&self) -> Result<Option<Files>> {
        let Some(pin) = self.pin else { return Ok(None) };
        if let Some(supplied) = &self.place.supplied
            && let Some((files, sha256)) = supplied::find(self, supplied)?
        {
            // The cache must not hide that the user has put another file in the pinned one's place.
            if pin.origin.supplied.is_some_and(|pinned| pinned != sha256) {
                return Ok(None);
            }
            if pin.difference(&files).is_none() {
                return Ok(Some(files));
            }
        }
        Ok(pin.cached(self.cache))
    }

    fn outputs(&self) -> Result<(Files, Origin)> {
        let place = self.place;
        let (originals, origin) = if let Some(repository) = &place.huggingface {
            huggingface::fetch(self, repository)?
        } else if let Some(Debian(packages)) = &place.debian {
            debian::fetch(self, packages)?
        } else if let Some(Pypi(distribution)) = &place.pypi {
            pypi::fetch(self, distribution)?
        } else if let Some(supplied) = &place.supplied {
            supplied::fetch(self, supplied)?
        } else if place.git.is_empty() {
            (web::fetch(self)?, Origin::default())
        } else {
            self.any_of(&place.git, |address, is_first| git::fetch(self, address, is_first))?
        };
        for (name, item) in &originals.0 {
            if let Some(found) = item.entry.sha256() {
                self.verify(name, name, found)?;
            }
        }
        Ok((unpack::shape(originals, place, self.cache, self.ctx)?, origin))
    }

    /// Holds the outputs to the pin, or makes the pin from them.
    fn check_or_pin(&self, files: Files, origin: Origin) -> Result<(Pin, Files)> {
        let pin = match self.pin {
            Some(pin) => pin.clone(),
            None => {
                unpack::warn_of_outward_links(self.id, &files, self.ctx);
                Pin::new(&files, origin, self.is_shaped())
            }
        };
        if let Some(difference) = pin.difference(&files) {
            return Err(self.differs(difference));
        }
        let files = pin.adopt(files, self.cache, self.ctx)?;
        Ok((pin, files))
    }

    /// Whether the outputs are other than the files that the place gives.
    fn is_shaped(&self) -> bool {
        self.place.opens_archives() || self.place.decompress || !self.place.git.is_empty()
    }

    /// The digest that one of the place's own files must have, if that is known.
    fn expected(&self, name: &str) -> Option<Digest> {
        let pinned = if self.is_shaped() { None } else { self.pin.and_then(|pin| pin.files.get(name)) };
        self.place.sha256.as_deref().or(pinned).copied()
    }

    /// Fails unless the place's file `name`, called `shown` in the message, is the expected one.
    fn verify(&self, name: &str, shown: &str, found: Digest) -> Result<()> {
        let Some(expected) = self.expected(name).filter(|expected| *expected != found) else { return Ok(()) };
        let Some(stated) = &self.place.sha256 else { return Err(self.differs(pin::mismatch(shown, found, expected))) };
        let message = format!("{shown} has SHA-256 {found}, but the recipe's `sha256` is {expected}");
        let help = "find out why the file differs, and change `sha256` only if you trust the new one";
        Err(Error::failed(message).at(&stated.span).help(help))
    }

    fn differs(&self, difference: String) -> Error {
        let help = format!("find out why; to accept the change, run `boardrig lock --update {}`", self.id);
        Error::failed(difference).help(help)
    }

    fn need_network(&self) -> Result<()> {
        self.lockfile.need_network(&format!("fetch {}", self.id))
    }

    fn any_of<P, T>(&self, places: impl IntoIterator<Item = P>, fetch: impl Fn(P, bool) -> Result<T>) -> Result<T> {
        any_of(self.id, places, self.ctx, fetch)
    }
}

/// The result from the first place or address that gives one. `fetch` is told whether it has the list's first.
fn any_of<P, T>(
    id: &str,
    places: impl IntoIterator<Item = P>,
    ctx: &TaskContext,
    fetch: impl Fn(P, bool) -> Result<T>,
) -> Result<T> {
    let mut failures = Vec::new();
    for place in places {
        let mut error = match fetch(place, failures.is_empty()) {
            Ok(found) => {
                for failure in failures {
                    ctx.warn(format!("{id} came from a later place, because {failure}"));
                }
                return Ok(found);
            }
            Err(error) => error,
        };
        ctx.cancel.check()?;
        error.message = ctx.log.mask(&error.message);
        ctx.log.line(&error.message);
        if error.class == Class::Cancelled {
            return Err(error);
        }
        failures.push(error);
    }
    Err(all_failed(failures))
}
