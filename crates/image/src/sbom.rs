//! An image's software bill of materials, in CycloneDX's format.
//!
//! Scanners look advisories up by a package's source and the distribution's release. CycloneDX has a field for neither,
//! so both are written in each of the forms that Syft, Grype and Trivy read.

use super::inventory::{Distribution, Licence, Package};
use super::layout::identifier;
use super::manifest::Manifest;
use super::volume::uuid_text;
use boardrig_core::{Digest, TaskContext, text};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const IMAGE: &str = "image";
const DISTRIBUTION: &str = "distribution";

/// The distribution, its packages, and the inputs that the image was made from.
pub fn document(manifest: &Manifest, image: Digest, ctx: &TaskContext) -> String {
    let inventory = &manifest.inventory;
    let mut components = BTreeMap::new();
    components.extend(inventory.distribution.as_ref().map(|found| (DISTRIBUTION.to_owned(), distribution(found))));
    for one in &inventory.packages {
        let purl = purl(one);
        components.insert(purl.clone(), package(one, &purl));
    }
    for (place, input) in &manifest.inputs {
        let reference = format!("input:{place}");
        let name = input.file.as_ref().unwrap_or(place);
        let file = json!({"type": "file", "bom-ref": reference, "name": name, "hashes": hashes(Some(input.sha256))});
        components.insert(reference, file);
    }
    let mut sbom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "serialNumber": format!("urn:uuid:{}", uuid_text(&identifier(&None, manifest.identity, "sbom"))),
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "boardrig"}]},
            // Trivy would take an `operating-system` for the distribution, and does not read `firmware`.
            "component": {"type": "application", "bom-ref": IMAGE, "name": manifest.name,
                "version": manifest.identity.short(), "hashes": hashes(Some(image))},
        },
        "components": components.values().collect::<Vec<_>>(),
        "dependencies": [{"ref": IMAGE, "dependsOn": components.keys().collect::<Vec<_>>()}],
    });
    if !inventory.unlisted_databases.is_empty() {
        let managers = text::list(&inventory.unlisted_databases);
        ctx.warn(format!("the SBOM is incomplete: the image has a database of {managers}, which boardrig cannot list"));
        sbom["metadata"]["properties"] = properties([("boardrig:unlisted-databases", Some(managers.as_str()))]);
        sbom["compositions"] = json!([{"aggregate": "incomplete", "dependencies": [IMAGE]}]);
    }
    format!("{sbom:#}\n")
}

fn distribution(found: &Distribution) -> Value {
    let like = Vec::from_iter((0..found.like.len()).map(|index| format!("syft:distro:idLike:{index}")));
    let named = [
        ("syft:distro:id", Some(found.id.as_str())),
        ("syft:distro:versionID", found.version.as_deref()),
        ("syft:distro:versionCodename", found.codename.as_deref()),
        ("syft:distro:prettyName", found.name.as_deref()),
    ];
    let like = like.iter().zip(&found.like).map(|(name, id)| (name.as_str(), Some(id.as_str())));
    without_nulls(json!({
        "type": "operating-system", "bom-ref": DISTRIBUTION, "name": found.id, "version": found.release(),
        "description": found.name, "properties": properties(named.into_iter().chain(like)),
    }))
}

fn package(package: &Package, purl: &str) -> Value {
    let name = package.source.as_ref().map(|source| source.name.as_str());
    let version = package.source.as_ref().map(|source| source.version.as_str());
    let mut named = vec![("aquasecurity:trivy:SrcName", name), ("aquasecurity:trivy:SrcVersion", version)];
    match package.format {
        "deb" => named.extend([
            ("syft:package:metadataType", Some("dpkg-db-entry")),
            ("syft:metadata:source", name),
            ("syft:metadata:sourceVersion", version),
        ]),
        "apk" => {
            named.extend([("syft:package:metadataType", Some("apk-db-entry")), ("syft:metadata:originPackage", name)])
        }
        _ => {}
    }
    json!({
        "type": "library", "bom-ref": purl, "name": package.name, "version": package.version, "purl": purl,
        "hashes": hashes(package.sha256), "licenses": licences(&package.licences), "properties": properties(named),
    })
}

/// The package's URL. As with Syft, `upstream` has only as much of the source as differs from the package.
fn purl(package: &Package) -> String {
    let vendor = package.distribution.as_ref().map(|distribution| escaped(&distribution.id));
    let space = match package.format {
        "deb" => format!("deb/{}", vendor.as_deref().unwrap_or("debian")),
        "apk" => format!("apk/{}", vendor.as_deref().unwrap_or("alpine")),
        _ => "generic".to_owned(),
    };
    let mut qualifiers = Vec::new();
    if !package.architecture.is_empty() {
        qualifiers.push(format!("arch={}", escaped(&package.architecture)));
    }
    if let Some((vendor, release)) = vendor.zip(package.distribution.as_ref().and_then(Distribution::release)) {
        qualifiers.push(format!("distro={vendor}-{}", escaped(release)));
    }
    if let Some(source) = &package.source {
        if source.version != package.version {
            qualifiers.push(format!("upstream={}", escaped(&format!("{}@{}", source.name, source.version))));
        } else if source.name != package.name {
            qualifiers.push(format!("upstream={}", escaped(&source.name)));
        }
    }
    let separator = if qualifiers.is_empty() { "" } else { "?" };
    format!("pkg:{space}/{}@{}{separator}{}", escaped(&package.name), escaped(&package.version), qualifiers.join("&"))
}

fn escaped(part: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(part, ESCAPED).to_string()
}

/// CycloneDX takes a list of ids and names, or else one expression. So a choice beside a name is a name too.
fn licences(licences: &BTreeSet<Licence>) -> Value {
    let terms = licences.iter().map(|licence| match licence {
        Licence::Id(id) => Some(id.clone()),
        Licence::Choice(choice) if licences.len() == 1 => Some(choice.clone()),
        Licence::Choice(choice) => Some(format!("({choice})")),
        Licence::Name(_) => None,
    });
    if licences.iter().any(|licence| matches!(licence, Licence::Choice(_)))
        && let Some(terms) = terms.collect::<Option<Vec<_>>>()
    {
        return json!([{"expression": terms.join(" AND ")}]);
    }
    Value::from_iter(licences.iter().map(|licence| match licence {
        Licence::Id(id) => json!({"license": {"id": id}}),
        Licence::Choice(name) | Licence::Name(name) => json!({"license": {"name": name}}),
    }))
}

/// A component's hashes, as CycloneDX writes them.
fn hashes(sha256: Option<Digest>) -> Vec<Value> {
    Vec::from_iter(sha256.map(|sha256| json!({"alg": "SHA-256", "content": sha256})))
}

/// Those of these properties that have a value.
fn properties<'a>(named: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Value {
    named.into_iter().filter_map(|(name, value)| Some(json!({"name": name, "value": value?}))).collect()
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
