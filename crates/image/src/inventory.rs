//! The software that an image holds: its distribution and its installed packages.

use super::tree::Tree;
use boardrig_core::{Digest, Result};
use serde::Serialize;

/// Yocto's and OpenWrt's opkg keeps dpkg's format.
const DATABASES: [(&str, &str); 3] =
    [("/var/lib/dpkg/status", "deb"), ("/var/lib/opkg/status", "opkg"), ("/usr/lib/opkg/status", "opkg")];

/// What all of an image's filesystems hold together.
#[derive(Serialize)]
pub struct Inventory {
    pub packages: Vec<Package>,
    #[serde(skip)]
    pub distribution: Option<String>,
}

impl Inventory {
    /// Reads the databases of each filesystem. The first that names a distribution decides it.
    pub fn read<'a>(trees: impl IntoIterator<Item = &'a Tree>) -> Result<Inventory> {
        let mut inventory = Inventory { packages: Vec::new(), distribution: None };
        for tree in trees {
            inventory.packages.extend(installed(tree)?);
            let release = tree.text("/etc/os-release").ok().flatten().unwrap_or_default();
            let id = release.lines().find_map(|line| line.strip_prefix("ID="));
            inventory.distribution = inventory.distribution.or(id.map(|id| id.trim_matches(['"', '\'']).to_owned()));
        }
        Ok(inventory)
    }
}

/// An installed package, as the manifest lists it.
#[derive(Clone, Debug, Serialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub architecture: String,
    pub format: &'static str,
    /// Of the `.deb` file, where the database has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
}

/// The packages that dpkg's or opkg's database lists, sorted by name.
pub fn installed(tree: &Tree) -> Result<Vec<Package>> {
    let mut packages = Vec::new();
    for (path, format) in DATABASES {
        let text = String::from_utf8_lossy(&tree.bytes_or_empty(path)?).into_owned();
        for stanza in text.split("\n\n").filter(|stanza| !stanza.trim().is_empty()) {
            let status = field(stanza, "Status");
            if !status.ends_with("not-installed") && !status.ends_with("config-files") {
                let [name, version, architecture] =
                    ["Package", "Version", "Architecture"].map(|key| field(stanza, key).to_owned());
                let sha256 = field(stanza, "SHA256").parse().ok();
                packages.push(Package { name, version, architecture, format, sha256 });
            }
        }
    }
    packages.sort_by(|a, b| (&a.name, &a.architecture).cmp(&(&b.name, &b.architecture)));
    packages.dedup_by(|a, b| (&a.name, &a.architecture) == (&b.name, &b.architecture));
    Ok(packages)
}

fn field<'a>(stanza: &'a str, name: &str) -> &'a str {
    let mut fields = stanza.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value.trim())
}
