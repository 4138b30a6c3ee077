//! An image's software bill of materials, in CycloneDX's format.

use super::layout::identifier;
use super::manifest::Manifest;
use super::volume::uuid_text;
use boardrig_core::{Digest, TaskContext};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The packages, and the inputs that the image was made from.
pub fn document(manifest: &Manifest, image: Digest, _ctx: &TaskContext) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
    let vendor = utf8_percent_encode(manifest.inventory.distribution.as_deref().unwrap_or("debian"), ESCAPED);
    let mut components = BTreeMap::new();
    for package in &manifest.inventory.packages {
        let [name, version, architecture] =
            [&package.name, &package.version, &package.architecture].map(|part| utf8_percent_encode(part, ESCAPED));
        let space = if package.format == "deb" { format!("deb/{vendor}") } else { "generic".to_owned() };
        let purl = format!("pkg:{space}/{name}@{version}?arch={architecture}");
        let component = json!({"type": "library", "bom-ref": purl, "name": package.name, "version": package.version,
                "purl": purl, "hashes": hashes(package.sha256)});
        components.insert(purl, component);
    }
    for (place, input) in &manifest.inputs {
        let reference = format!("input:{place}");
        let name = input.file.as_ref().unwrap_or(place);
        let file = json!({"type": "file", "bom-ref": reference, "name": name, "hashes": hashes(Some(input.sha256))});
        components.insert(reference, file);
    }
    let sbom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "serialNumber": format!("urn:uuid:{}", uuid_text(&identifier(&None, manifest.identity, "sbom"))),
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "boardrig"}]},
            "component": {"type": "operating-system", "bom-ref": "image", "name": manifest.name,
                "version": manifest.identity.short(), "hashes": hashes(Some(image))},
        },
        "components": components.values().collect::<Vec<_>>(),
        "dependencies": [{"ref": "image", "dependsOn": components.keys().collect::<Vec<_>>()}],
    });
    format!("{sbom:#}\n")
}

/// A component's hashes, as CycloneDX writes them.
fn hashes(sha256: Option<Digest>) -> Vec<Value> {
    Vec::from_iter(sha256.map(|sha256| json!({"alg": "SHA-256", "content": sha256})))
}
