//! Chooses which of the packages on offer a root needs, given what it has.
//!
//! A source pins all that an empty system would need. Of that, a base gets what was asked for and what it lacks, so
//! a vendor's own build of a library is replaced only if a dependency demands a newer one.

use super::control::Stanza;
use super::deb::Deb;
use super::relation::{self, Providers, Relation};
use super::version;
use crate::tree::Tree;
use boardrig_core::{Error, Result, text};
use serde::Serialize;
use std::collections::BTreeSet;

/// What a `debian` source asks for, as against what it brings along.
#[derive(Serialize)]
pub struct Wanted {
    /// As apt takes them: `NAME`, `NAME=VERSION` or `NAME/SUITE`.
    pub requests: Vec<String>,
    pub essential: bool,
}

/// A dependency that is not met.
#[derive(PartialEq)]
pub struct Need {
    pub package: String,
    pub alternatives: Vec<Relation>,
}

impl Need {
    /// The packages that have one of its names, in a version that will not do.
    pub fn wrong_versions(&self, packages: &[&Stanza]) -> Vec<String> {
        let named = packages.iter().filter(|one| self.alternatives.iter().any(|relation| relation.name == one.name()));
        named.map(|package| package.title()).collect()
    }

    /// As its package writes it.
    pub fn text(&self) -> String {
        Vec::from_iter(self.alternatives.iter().map(Relation::to_string)).join(" | ")
    }

    /// Says what the root has instead.
    pub fn error(&self, packages: &[&Stanza]) -> Error {
        let others = self.wrong_versions(packages);
        let has = if others.is_empty() {
            "which the root lacks".to_owned()
        } else {
            format!("but the root would have {}", text::list(others))
        };
        Error::failed(format!("{} depends on {}, {has}", self.package, self.text())).help(format!(
            "take the packages from the root's own release, in a `debian` source with `dependencies: true` that also lists {}",
            self.package
        ))
    }
}

/// The dependencies that these packages do not meet among themselves.
pub fn unmet(packages: &[&Stanza]) -> Vec<Need> {
    let providers = Providers::of(packages.iter().copied());
    let mut needs = Vec::new();
    for package in packages {
        let missing = package.needs().into_iter().filter(|alternatives| providers.meeting(alternatives).is_empty());
        needs.extend(missing.map(|alternatives| Need { package: package.name().to_owned(), alternatives }));
    }
    needs
}

/// The packages to install. Without `wanted`, that is all of them. Unless `is_strict`, a dependency may be absent,
/// though never of the wrong version.
pub fn choose<'a>(
    offered: &'a [Deb],
    installed: &[Stanza],
    wanted: Option<&Wanted>,
    is_strict: bool,
) -> Result<Vec<&'a Deb>> {
    let on_offer = Providers::of(offered.iter().map(|deb| &deb.stanza));
    let mut chosen = match wanted {
        Some(wanted) if !installed.is_empty() => requested(offered, &on_offer, installed, wanted),
        _ => BTreeSet::from_iter(0..offered.len()),
    };
    for new in chosen.iter().map(|index| &offered[*index].stanza) {
        if let Some(old) = installed.iter().find(|old| old.is_held() && old.is_same_package(new)) {
            let error = Error::failed(format!("the root holds {}, which {} would replace", old.title(), new.title()));
            return Err(error.help(format!("release it first, with `{{run: apt-mark unhold {}}}`", old.name())));
        }
    }
    let mut is_usable = Vec::new();
    for deb in offered {
        let old = installed.iter().find(|old| old.is_same_package(&deb.stanza));
        is_usable.push(
            old.is_none_or(|old| !old.is_held() && version::compare(deb.stanza.version(), old.version()).is_gt()),
        );
    }
    let broken = unmet(&Vec::from_iter(installed));
    loop {
        let new = Vec::from_iter(chosen.iter().map(|index| &offered[*index].stanza));
        let kept = installed.iter().filter(|old| !new.iter().any(|new| new.is_same_package(old)));
        let after = Vec::from_iter(kept.chain(new.iter().copied()));
        let mut needs = unmet(&after);
        needs.retain(|need| !broken.contains(need) || new.iter().any(|new| new.name() == need.package));
        let mut candidates = Vec::new();
        for need in &needs {
            candidates.extend(on_offer.meeting(&need.alternatives));
            // Or else a newer version of the package that has the need, as when its library has been upgraded.
            candidates.extend(offered.iter().position(|deb| deb.stanza.name() == need.package));
        }
        for old in outdated(&new, &after) {
            candidates.extend(offered.iter().position(|deb| deb.stanza.is_same_package(old)));
        }
        if let Some(index) = candidates.into_iter().find(|index| is_usable[*index] && !chosen.contains(index)) {
            chosen.insert(index);
            continue;
        }
        if let Some(need) = needs.iter().find(|need| is_strict || !need.wrong_versions(&after).is_empty()) {
            return Err(need.error(&after));
        }
        return Ok(chosen.into_iter().map(|index| &offered[index]).collect());
    }
}

/// The packages that the new ones cannot live with in their present versions.
pub fn outdated<'a>(new: &[&Stanza], all: &[&'a Stanza]) -> Vec<&'a Stanza> {
    let providers = Providers::of(all.iter().copied());
    let mut found = Vec::new();
    for package in new {
        let refused = [package.relations("Breaks"), package.relations("Conflicts")].concat().concat();
        let hit = providers.meeting(&refused).into_iter().map(|index| all[index]);
        found.extend(hit.filter(|other| other.name() != package.name()));
    }
    found
}

/// What was asked for, unless the root has it in that version or a newer one.
fn requested(offered: &[Deb], on_offer: &Providers, installed: &[Stanza], wanted: &Wanted) -> BTreeSet<usize> {
    let mut chosen = BTreeSet::new();
    for request in &wanted.requests {
        let name = request.split(['=', '/']).next().unwrap_or_default();
        let Some(&index) = on_offer.meeting(&relation::parse(name).concat()).first() else {
            // It is one of apt's patterns, or the source takes only some of its files.
            return BTreeSet::from_iter(0..offered.len());
        };
        let new = &offered[index].stanza;
        if let Some(old) = installed.iter().find(|old| old.is_same_package(new)) {
            let order = version::compare(new.version(), old.version());
            if order.is_eq() && old.is_configured() || order.is_lt() && name == request {
                continue;
            }
        }
        chosen.insert(index);
    }
    for (index, deb) in offered.iter().enumerate() {
        let is_missing = !installed.iter().any(|old| old.is_same_package(&deb.stanza));
        if wanted.essential && deb.stanza.field("Essential") == "yes" && is_missing {
            chosen.insert(index);
        }
    }
    chosen
}

/// Refuses a package of an architecture that the root does not have.
pub fn check_architectures(debs: &[Deb], installed: &[Stanza], tree: &Tree) -> Result<()> {
    let added = tree.text_or_empty("/var/lib/dpkg/arch")?;
    let mut known: BTreeSet<&str> = installed.iter().map(Stanza::architecture).chain(added.lines()).collect();
    known.retain(|architecture| !matches!(*architecture, "" | "all"));
    for deb in debs.iter().filter(|deb| deb.stanza.architecture() != "all") {
        let name = deb.stanza.name();
        let architecture = deb.stanza.architecture();
        if !known.is_empty() && !known.contains(architecture) {
            let error = Error::failed(format!("{name} is for {architecture}, but the image has {}", text::list(known)));
            return Err(error.help("give the source the image's `arch`, or list both in /var/lib/dpkg/arch first"));
        }
        known.insert(architecture);
    }
    Ok(())
}
