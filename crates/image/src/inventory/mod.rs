//! The software that an image holds: its distribution, and its packages with their sources and licences.
//!
//! `databases` reads what each package manager has recorded, and `licences` makes sense of the licences that it states.

mod databases;
mod licences;

pub use databases::installed;
pub use licences::Licence;

use super::tree::Tree;
use boardrig_core::{Digest, Result};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// What all of an image's filesystems hold together.
#[derive(Default, Serialize)]
pub struct Inventory {
    /// That of the filesystem with the most packages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distribution: Option<Distribution>,
    /// Sorted by name. One that several filesystems have, as A/B slots do, is here once.
    pub packages: Vec<Package>,
    /// The package databases that are there, and that boardrig cannot read.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unlisted_databases: BTreeSet<String>,
}

/// What os-release says.
#[derive(Clone, Serialize)]
pub struct Distribution {
    /// Such as `debian`.
    pub id: String,
    /// Such as `12`.
    pub version: Option<String>,
    /// Such as `bookworm`.
    pub codename: Option<String>,
    /// For people to read.
    pub name: Option<String>,
    /// The ids of the distributions that it derives from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub like: Vec<String>,
}

/// An installed package. The manifest lists it without its licences and distribution.
#[derive(Clone, Default, Serialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Empty if it is not known.
    pub architecture: String,
    /// `deb`, `opkg`, `apk`, or `yocto` for one that only Yocto's list of licences names.
    pub format: &'static str,
    /// Of the package's file, where the database has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// All of them apply, each to some part of it.
    #[serde(skip)]
    pub licences: BTreeSet<Licence>,
    /// That of its own filesystem.
    #[serde(skip)]
    pub distribution: Option<Distribution>,
}

/// The source package, or the recipe, that a package was built from. Security advisories go by it.
#[derive(Clone, Serialize)]
pub struct Source {
    pub name: String,
    pub version: String,
}

impl Inventory {
    /// Reads the databases of each filesystem.
    pub fn read<'a>(trees: impl IntoIterator<Item = &'a Tree>) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        let mut packages = BTreeMap::new();
        let mut most = 0;
        for tree in trees {
            let distribution = Distribution::read(tree)?;
            let found = installed(tree)?;
            if distribution.is_some() && (inventory.distribution.is_none() || found.len() > most) {
                inventory.distribution.clone_from(&distribution);
                most = found.len();
            }
            for mut package in found {
                if package.format == "deb" && package.licences.is_empty() {
                    let copyright = text(tree, &format!("/usr/share/doc/{}/copyright", package.name))?;
                    package.licences = licences::of_copyright_file(&copyright);
                }
                package.distribution.clone_from(&distribution);
                let key = (package.name.clone(), package.architecture.clone(), package.version.clone(), package.format);
                packages.entry(key).or_insert(package);
            }
            inventory.unlisted_databases.extend(databases::unreadable(tree));
        }
        inventory.packages = packages.into_values().collect();
        Ok(inventory)
    }
}

impl Distribution {
    fn read(tree: &Tree) -> Result<Option<Distribution>> {
        let path = ["/etc/os-release", "/usr/lib/os-release"].into_iter().find(|path| tree.content(path).is_some());
        let Some(path) = path else { return Ok(None) };
        let release = text(tree, path)?;
        Ok(variable(&release, "ID").map(|id| Distribution {
            id,
            version: variable(&release, "VERSION_ID").or_else(|| variable(&release, "BUILD_ID")),
            codename: variable(&release, "VERSION_CODENAME"),
            name: variable(&release, "PRETTY_NAME"),
            like: variable(&release, "ID_LIKE").unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
        }))
    }

    /// Its version, or the codename of one that has none yet.
    pub fn release(&self) -> Option<&str> {
        self.version.as_deref().or(self.codename.as_deref())
    }
}

/// A value in os-release, without its quotes.
fn variable(release: &str, name: &str) -> Option<String> {
    let value = release.lines().rev().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
    Some(value.trim_matches(['"', '\'']).to_owned()).filter(|value| !value.is_empty())
}

/// A file's text in whatever encoding, or none if there is no such file.
fn text(tree: &Tree, path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&tree.bytes_or_empty(path)?).replace("\r\n", "\n"))
}
