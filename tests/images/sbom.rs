//! What the SBOM says of the package databases in an image.

use crate::support::Rig;
use serde_json::{Value, json};

/// The SBOM of an image with two slots that each have these files, and what the build said.
fn sbom(files: &[(&str, &str)]) -> (Value, String) {
    let slot = "filesystem: ext4, size: 4MiB, files: [{from: ./files/root, to: /}]";
    let rig = Rig::new(&format!("kind: image\nname: card\npartitions: [{{name: a, {slot}}}, {{name: b, {slot}}}]\n"));
    for (path, text) in files {
        rig.write(&format!("recipes/files/root/{path}"), text);
    }
    let said = rig.run(&["run"]).exits(0).stderr;
    let manifest: Value = serde_json::from_str(&rig.read("out/card/card.manifest.json")).unwrap();
    let sbom: Value = serde_json::from_str(&rig.read("out/card/card.cdx.json")).unwrap();
    assert_eq!(manifest["packages"].as_array().unwrap().len(), packages(&sbom).as_array().unwrap().len());
    (sbom, said)
}

/// Each package's URL and licences.
fn packages(sbom: &Value) -> Value {
    let libraries = sbom["components"].as_array().unwrap().iter().filter(|one| one["type"] == "library");
    libraries.map(|one| json!([one["purl"], one["licenses"]])).collect()
}

fn id(id: &str) -> Value {
    json!({"license": {"id": id}})
}

fn name(name: &str) -> Value {
    json!({"license": {"name": name}})
}

#[test]
fn a_debian_package_has_its_source_release_and_licences() {
    let status = [
        "bash\nVersion: 5.2-2+b1\nSource: bash (5.2-2)\nStatus: install ok installed",
        "gone\nVersion: 1\nStatus: deinstall ok config-files",
        "libssl3\nVersion: 3.0.9-1\nSource: openssl\nStatus: install ok installed",
        "zlib\nVersion: 1:1.2\nStatus: install ok installed",
    ];
    let (sbom, _) = sbom(&[
        ("usr/lib/os-release", "ID=debian\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\n"),
        ("var/lib/dpkg/status", &status.map(|rest| format!("Architecture: arm64\nPackage: {rest}\n\n")).concat()),
        (
            "usr/share/doc/bash/copyright",
            "See `/usr/share/common-licenses/GPL-3'. /usr/share/common-licenses/MPL-2.0.\n",
        ),
        ("usr/share/doc/libssl3/copyright", "Format: x\n\nLicense: Apache-2.0\n\nLicense: Expat or GPL-2+\n text\n"),
        ("usr/share/doc/zlib/copyright", "Format: x\n\nLicense: GPL-2 and MIT\n\nLicense: Artistic or GPL-1+\n"),
    ]);
    let rest = "arch=arm64&distro=debian-12";
    let expected = json!([
        [format!("pkg:deb/debian/bash@5.2-2%2Bb1?{rest}&upstream=bash%405.2-2"), [id("MPL-2.0"), name("GPL-3")]],
        [
            format!("pkg:deb/debian/libssl3@3.0.9-1?{rest}&upstream=openssl"),
            [{"expression": "Apache-2.0 AND (MIT OR GPL-2.0-or-later)"}]
        ],
        [format!("pkg:deb/debian/zlib@1:1.2?{rest}"), [id("GPL-2.0-only"), name("Artistic or GPL-1+"), name("MIT")]],
    ]);
    assert_eq!(packages(&sbom), expected);
    let system = sbom["components"].as_array().unwrap().iter().find(|one| one["type"] == "operating-system").unwrap();
    assert_eq!((&system["name"], &system["version"]), (&json!("debian"), &json!("12")));
    assert!(sbom["compositions"].is_null());
}

#[test]
fn other_databases_are_listed_or_said_not_to_be() {
    let (sbom, said) = sbom(&[
        ("etc/os-release", "ID=alpine\nVERSION_ID=3.19.1\n"),
        ("lib/apk/db/installed", "p:so:libssl\nP:libssl3\nV:3.1-r5\nA:aarch64\nL:Apache-2.0 AND Custom\no:openssl\n\n"),
        ("usr/lib/opkg/status", "Package: libubox\nVersion: 2\nStatus: install user installed\n\n"),
        ("usr/lib/opkg/info/libubox.control", "Source: package/libs/ubox\nSourceName: ubox\nLicense: ISC MIT\n"),
        (
            "usr/share/common-licenses/license.manifest",
            "PACKAGE NAME: libdbus\nPACKAGE VERSION: 1.14\nRECIPE NAME: dbus\nLICENSE: AFL-2.1 | GPL-2.0-or-later\n\n",
        ),
        ("var/lib/rpm/rpmdb.sqlite", "SQLite format 3"),
    ]);
    let rest = "distro=alpine-3.19.1&upstream";
    let expected = json!([
        [format!("pkg:apk/alpine/libssl3@3.1-r5?arch=aarch64&{rest}=openssl"), [id("Apache-2.0"), name("Custom")]],
        [format!("pkg:generic/libdbus@1.14?{rest}=dbus"), [{"expression": "AFL-2.1 OR GPL-2.0-or-later"}]],
        [format!("pkg:generic/libubox@2?{rest}=ubox"), [id("ISC"), id("MIT")]],
    ]);
    assert_eq!(packages(&sbom), expected);
    assert_eq!(sbom["compositions"][0]["aggregate"], "incomplete");
    assert!(said.contains("the SBOM is incomplete: the image has a database of rpm"), "{said}");
}
