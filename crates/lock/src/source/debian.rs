//! `debian:`. Each output is `PACKAGE.deb`, without the version, so that references outlive an update.

use super::apt::{Apt, Deb};
use super::cache::insert;
use super::{Attempt, Origin};
use boardrig_core::{Class, Context, Error, Result, text};
use boardrig_recipe::Packages;
use boardrig_store::Files;

/// The pinned versions of the packages, or else those that apt has now.
pub fn fetch(attempt: &Attempt, packages: &Packages) -> Result<(Files, Origin)> {
    let Attempt { cache, ctx, .. } = attempt;
    attempt.need_network()?;
    let pinned = attempt.pin.map(|pin| &pin.origin);
    let arch = packages.arch.as_deref().or(pinned.and_then(|origin| origin.arch.as_ref()));
    let apt = Apt::update(attempt, packages, arch.map(String::as_str))?;
    let mut files = Files::default();
    let debs = match pinned.filter(|origin| !origin.packages.is_empty()) {
        Some(origin) => as_pinned(attempt, &apt, origin, &mut files)?,
        None => as_requested(&apt)?,
    };
    if let (None, Some(stale)) = (pinned, &apt.stale) {
        ctx.warn(format!("{} is pinned without the package lists that apt could not read: {stale}", attempt.id));
    }
    let missing: Vec<&Deb> = debs.iter().filter(|deb| cache.file(deb.sha256).is_none()).collect();
    let scratch = cache.scratch()?;
    if !missing.is_empty() {
        ctx.status(format!("downloading {}", text::count(missing.len(), "Debian package")));
        apt.download(&missing, scratch.path())?;
    }
    for deb in &debs {
        let item = match cache.file(deb.sha256) {
            Some(item) => item,
            None => {
                let file = std::fs::File::open(scratch.path().join(&deb.file));
                let file = file.context(|| format!("apt did not deliver {}", deb.file))?;
                cache.keep(file, ctx).map_err(|error| error.during(&deb.file))?
            }
        };
        insert(&mut files, &format!("{}.deb", deb.name), item)?;
    }
    let arch = debs.iter().map(|deb| deb.arch.clone()).find(|arch| arch != "all");
    let packages = debs.into_iter().map(|deb| (deb.name, deb.version)).collect();
    Ok((files, Origin { packages, arch, ..Origin::default() }))
}

fn as_requested(apt: &Apt) -> Result<Vec<Deb>> {
    let packages = apt.packages;
    let mut requests: Vec<String> = packages.packages.iter().map(|name| name.value.clone()).collect();
    if packages.essential {
        requests.push("?essential".to_owned());
    }
    let help = "check the names and `arch`, and that apt's sources have the suite and component";
    apt.resolve(&requests, packages.dependencies).map_err(|error| advise(error, help))
}

/// The pinned versions that are not in the cache. Those that are go into `files`, whether or not apt still has them.
fn as_pinned(attempt: &Attempt, apt: &Apt, origin: &Origin, files: &mut Files) -> Result<Vec<Deb>> {
    let mut requests = Vec::new();
    for (name, version) in &origin.packages {
        let output = format!("{name}.deb");
        match attempt.cache.file(attempt.expected(&output)) {
            Some(item) => insert(files, &output, item)?,
            None => requests.push(format!("{name}={version}")),
        }
    }
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    apt.resolve(&requests, false).or_else(|error| {
        // Another version will do if the files taken from it are the same.
        if attempt.is_shaped() && error.class != Class::Cancelled {
            return as_requested(apt);
        }
        let help = format!(
            "the archive may have dropped the pinned version: add a snapshot of it to apt's sources, or move on with \
             `boardrig lock --update {}`",
            attempt.id
        );
        Err(advise(error, &help))
    })
}

/// Adds to any help about a repository that could not be read, since that one may have nothing to do with the package.
fn advise(error: Error, help: &str) -> Error {
    let help = error.help.as_ref().map_or(help.to_owned(), |first| format!("{first}; if that is not it, {help}"));
    error.help(help)
}
