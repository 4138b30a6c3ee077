//! The records of dpkg, opkg, apk and Yocto. All four are paragraphs of `KEY: value` lines.

use super::{Package, Source, licences, text};
use crate::tree::Tree;
use boardrig_core::Result;

/// In a root, and on a partition that is mounted on `/var`.
const DPKG: [&str; 2] = ["/var/lib/dpkg", "/lib/dpkg"];
/// Yocto's and OpenWrt's.
const OPKG: [&str; 2] = ["/var/lib/opkg", "/usr/lib/opkg"];
const APK: [&str; 2] = ["/lib/apk/db/installed", "/usr/lib/apk/db/installed"];
/// Written with `COPY_LIC_MANIFEST`, also into an image without a package manager.
const YOCTO: &str = "/usr/share/common-licenses/license.manifest";
/// The folders of other package managers' databases.
const UNREADABLE: [(&str, &str); 3] =
    [("rpm", "/var/lib/rpm"), ("rpm", "/usr/lib/sysimage/rpm"), ("pacman", "/var/lib/pacman/local")];

/// The packages that a filesystem's databases list, sorted by name.
pub fn installed(tree: &Tree) -> Result<Vec<Package>> {
    let mut packages = Vec::new();
    for folder in DPKG {
        packages.extend(present(&text(tree, &format!("{folder}/status"))?).map(deb));
    }
    for folder in OPKG {
        for status in present(&text(tree, &format!("{folder}/status"))?) {
            let control = text(tree, &format!("{folder}/info/{}.control", field(status, "Package")))?;
            packages.push(opkg(&format!("{status}\n{control}")));
        }
    }
    for path in APK {
        packages.extend(paragraphs(&text(tree, path)?).map(apk));
    }
    for listed in paragraphs(&text(tree, YOCTO)?).map(yocto) {
        match packages.iter_mut().find(|package| package.name == listed.name) {
            Some(package) if package.licences.is_empty() => package.licences = listed.licences,
            Some(_) => {}
            None => packages.push(listed),
        }
    }
    packages.retain(|package| !package.name.is_empty());
    packages.sort_by(|a, b| (&a.name, &a.architecture).cmp(&(&b.name, &b.architecture)));
    packages.dedup_by(|a, b| (&a.name, &a.architecture) == (&b.name, &b.architecture));
    Ok(packages)
}

/// The package managers that have a database here which `installed` does not list.
pub fn unreadable(tree: &Tree) -> impl Iterator<Item = String> {
    let in_use =
        UNREADABLE.iter().filter(|(_, folder)| tree.find(folder).is_some_and(|id| tree.children(id).count() > 0));
    in_use.map(|(name, _)| (*name).to_owned())
}

fn paragraphs(text: &str) -> impl Iterator<Item = &str> {
    text.split("\n\n").filter(|paragraph| !paragraph.trim().is_empty())
}

/// The paragraphs of a status file whose packages have their files in place.
fn present(status: &str) -> impl Iterator<Item = &str> {
    paragraphs(status).filter(|paragraph| {
        !matches!(field(paragraph, "Status").rsplit(' ').next(), Some("not-installed" | "config-files"))
    })
}

/// A field's first line, or the empty text.
fn field<'a>(paragraph: &'a str, name: &str) -> &'a str {
    let mut fields = paragraph.lines().filter_map(|line| line.split_once(':'));
    // apk's keys are single letters, whose case counts.
    let found = fields.find(|(key, _)| if name.len() == 1 { *key == name } else { key.eq_ignore_ascii_case(name) });
    found.map_or("", |(_, value)| value.trim())
}

/// The source, if it has a name.
fn source(name: &str, version: &str) -> Option<Source> {
    (!name.is_empty()).then(|| Source { name: name.to_owned(), version: version.to_owned() })
}

/// What dpkg and opkg state alike.
fn from_control(paragraph: &str, format: &'static str) -> Package {
    Package {
        name: field(paragraph, "Package").to_owned(),
        version: field(paragraph, "Version").to_owned(),
        architecture: field(paragraph, "Architecture").to_owned(),
        format,
        sha256: field(paragraph, "SHA256").parse().ok(),
        licences: licences::of_field(field(paragraph, "License")),
        ..Package::default()
    }
}

/// `Source: NAME (VERSION)` leaves out whichever is the package's own.
fn deb(paragraph: &str) -> Package {
    let package = from_control(paragraph, "deb");
    let stated = field(paragraph, "Source");
    let (name, version) = stated.split_once('(').unwrap_or((stated, &package.version));
    let name = if name.is_empty() { &package.name } else { name.trim() };
    Package { source: source(name, version.trim_end_matches(')').trim()), ..package }
}

/// Its `Source` is a path or an address. OpenWrt has the name in `SourceName`, and Yocto in `OE`.
fn opkg(paragraph: &str) -> Package {
    let package = from_control(paragraph, "opkg");
    let source = ["SourceName", "OE"].iter().find_map(|key| source(field(paragraph, key), &package.version));
    Package { source, ..package }
}

fn apk(paragraph: &str) -> Package {
    Package {
        name: field(paragraph, "P").to_owned(),
        version: field(paragraph, "V").to_owned(),
        architecture: field(paragraph, "A").to_owned(),
        format: "apk",
        source: source(field(paragraph, "o"), field(paragraph, "V")),
        licences: licences::of_field(field(paragraph, "L")),
        ..Package::default()
    }
}

fn yocto(paragraph: &str) -> Package {
    Package {
        name: field(paragraph, "PACKAGE NAME").to_owned(),
        version: field(paragraph, "PACKAGE VERSION").to_owned(),
        format: "yocto",
        source: source(field(paragraph, "RECIPE NAME"), field(paragraph, "PACKAGE VERSION")),
        licences: licences::of_field(field(paragraph, "LICENSE")),
        ..Package::default()
    }
}
