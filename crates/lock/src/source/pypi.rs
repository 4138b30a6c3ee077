//! `pypi:`: one file of one release. The choice never depends on the machine, so a pin suits every machine.

use super::cache::insert;
use super::pip::{Offer, Pip};
use super::{Attempt, Origin, download, http};
use crate::normalized;
use boardrig_core::{Class, Error, Result, text};
use boardrig_recipe::Distribution;
use boardrig_store::Files;

/// The pinned file, or else the best one that pip's indexes offer.
pub fn fetch(attempt: &Attempt, wanted: &Distribution) -> Result<(Files, Origin)> {
    let (name, version) = wanted.name_and_version();
    let package = normalized(name);
    attempt.ctx.status(format!("looking for {name}"));
    let pip = Pip::new(attempt, &package)?;
    let mut offers = Vec::new();
    let mut failure = None;
    for page in &pip.pages {
        match pip.offers(page) {
            Ok(found) => offers.extend(found),
            Err(error) if error.class == Class::Cancelled => return Err(error),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let pinned = attempt.pin.and_then(|pin| pin.origin.distribution.as_deref());
    let version = version.or_else(|| version_of(pinned?, &package));
    let chosen = match offers.iter().find(|offer| Some(offer.name.as_str()) == pinned) {
        Some(offer) => Ok(offer),
        None => choose(&offers, &package, version, wanted, attempt.place.opens_archives()),
    };
    let offer = chosen.map_err(|error| {
        let pages = text::list(pip.pages.iter().map(http::shown));
        failure.clone().unwrap_or_else(|| Error { message: format!("{error} (looked in {pages})"), ..error })
    })?;
    if let (None, Some(failure)) = (attempt.pin, failure) {
        attempt.ctx.warn(format!("{} is pinned without one of pip's indexes: {failure}", attempt.id));
    }
    let item = download::file(attempt, &pip.http(&offer.url)?, &offer.url, &offer.name, offer.sha256)?;
    let mut files = Files::default();
    insert(&mut files, &offer.name, item)?;
    Ok((files, Origin { distribution: Some(offer.name.clone()), ..Origin::default() }))
}

fn choose<'a>(
    offers: &'a [Offer],
    package: &str,
    version: Option<&str>,
    wanted: &Distribution,
    any_will_do: bool,
) -> Result<&'a Offer> {
    let mut releases: Vec<(&str, &Offer)> =
        offers.iter().filter_map(|offer| Some((version_of(&offer.name, package)?, offer))).collect();
    let finals = releases.iter().filter(|(_, offer)| !offer.yanked);
    let latest = finals.filter_map(|(version, _)| Some((rank(version)?, *version))).max().map(|(_, version)| version);
    let Some(version) = version.or(latest) else {
        return Err(Error::failed(format!("{package} has no release")).help("check the name, or state `NAME==VERSION`"));
    };
    let ranked = rank(version);
    releases.retain(|(other, _)| other.eq_ignore_ascii_case(version) || ranked.is_some() && rank(other) == ranked);
    let mut files: Vec<&Offer> = releases.iter().map(|(_, offer)| *offer).collect();
    if files.is_empty() {
        let help = latest.map_or("check the name".to_owned(), |latest| format!("the latest is {latest}"));
        return Err(Error::failed(format!("{package} has no version {version}")).help(help));
    }
    files.sort_by_key(|offer| (offer.yanked, kind(offer), !offer.name.contains("linux"), offer.name.clone()));
    files.dedup_by_key(|offer| &offer.name);
    let all = text::list(files.iter().map(|offer| &offer.name));
    if let Some(file) = &wanted.file {
        let pattern = file.0.compile_matcher();
        files.retain(|offer| match file.0.glob() {
            "wheel" => kind(offer) != Kind::Sdist,
            "sdist" => kind(offer) == Kind::Sdist,
            _ => pattern.is_match(&offer.name),
        });
    }
    let problem = match files[..] {
        [] => "no such file",
        [first, second, ..] if !any_will_do && are_rivals(first, second) => "wheels for several platforms",
        [first, ..] => return Ok(first),
    };
    Err(Error::failed(format!("{package} {version} has {problem}"))
        .help(format!("set `file` to `wheel`, `sdist` or a pattern for one of {all}")))
}

/// The kinds of file in a release, the preferred one first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    PureWheel,
    PlatformWheel,
    Sdist,
}

fn kind(offer: &Offer) -> Kind {
    match offer.name.strip_suffix(".whl") {
        Some(stem) if stem.ends_with("-none-any") => Kind::PureWheel,
        Some(_) => Kind::PlatformWheel,
        None => Kind::Sdist,
    }
}

/// Whether two files are equally good, and differ only in their platform.
fn are_rivals(first: &Offer, second: &Offer) -> bool {
    first.yanked == second.yanked && kind(first) == Kind::PlatformWheel && kind(second) == Kind::PlatformWheel
}

/// The version in the name of one of this package's wheels or sdists.
fn version_of<'a>(file: &'a str, package: &str) -> Option<&'a str> {
    let sdist = [".tar.gz", ".zip", ".tar.bz2"].iter().find_map(|ending| file.strip_suffix(ending));
    let (name, version) = match file.strip_suffix(".whl") {
        Some(stem) => stem.split_once('-').and_then(|(name, rest)| Some((name, rest.split_once('-')?.0)))?,
        None => sdist?.rsplit_once('-')?,
    };
    (normalized(name) == package && !file.contains('/')).then_some(version)
}

/// Orders final releases and their post-releases. Any other version has to be asked for by name.
fn rank(version: &str) -> Option<(u64, Vec<u64>, Option<u64>)> {
    let (epoch, version) = version.split_once('!').unwrap_or(("0", version));
    let (release, post) = match version.split_once(".post") {
        Some((release, post)) => (release, Some(post.parse().ok()?)),
        None => (version, None),
    };
    let mut numbers: Vec<u64> = release.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    while numbers.pop_if(|last| *last == 0).is_some() {}
    Some((epoch.parse().ok()?, numbers, post))
}
