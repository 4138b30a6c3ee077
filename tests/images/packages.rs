//! Debian packages: installed by the root's own dpkg, or only unpacked where it has none.

use crate::*;

fn package(rig: &Rig, name: &str, version: &str, architecture: &str, file: &str) {
    rig.write(
        "deb/DEBIAN/control",
        format!(
            "Package: {name}\nVersion: {version}\nArchitecture: {architecture}\nMaintainer: none\nDescription: test\n"
        ),
    );
    rig.write(&format!("deb/usr/lib/{file}"), version);
    rig.sh(&format!(
            "mkdir -p recipes/files/{version}; chmod -R 755 deb; dpkg-deb --root-owner-group -b deb recipes/files/{version}/{name}.deb; rm -r deb"
        ),
    );
}

#[test]
fn foreign_packages_are_installed_as_dpkg_records_them_and_listed_in_the_sbom() {
    let rig = with_root("{packages: ./files/1.0}", "");
    package(&rig, "libnpu", "1.0", "armhf", "libnpu.so.1");
    package(&rig, "tools", "1.0", "all", "tool");
    package(&rig, "libnpu", "2.0+b1", "armhf", "libnpu.so.2");
    package(&rig, "other", "3", "arm64", "other");
    build(&rig, "card");
    rig.sh("mv copied old.img");
    rig.recipes(&root_recipe("{packages: ./files/1.0}, {packages: ./files/2.0+b1}", ""));
    build(&rig, "card");
    let listed =
        rig.sh("mkdir x; debugfs -R 'rdump /var /usr x' p1; dpkg-query --admindir=x/var/lib/dpkg -W; ls x/usr/lib");
    assert_eq!(listed, "libnpu:armhf\t2.0+b1\ntools\t1.0\nlibnpu.so.2\ntool");
    rig.run(&["compare", "old.img", "out/card/card.img"]).says("changed  package libnpu 1.0 -> 2.0+b1");

    let read = |name: &str| serde_json::from_str::<Value>(&rig.read(&format!("out/card/card.{name}.json"))).unwrap();
    let sbom = read("cdx");
    let manifest = read("manifest");
    let library =
        sbom["components"].as_array().unwrap().iter().find(|component| component["name"] == "libnpu").unwrap();
    assert_eq!(library["purl"], "pkg:deb/debian/libnpu@2.0%2Bb1?arch=armhf");
    assert_eq!(library["hashes"][0]["content"], rig.sh("sha256sum < recipes/files/2.0+b1/libnpu.deb")[..64]);
    assert_eq!(manifest["image"]["sha256"], rig.sh("sha256sum < out/card/card.img")[..64]);
    assert_eq!(manifest["partitions"][0]["files"]["/usr/lib/tool"]["sha256"], rig.sh("printf 1.0 | sha256sum")[..64]);
    let inside: Value = serde_json::from_str(&debugfs(&rig, "p1", "cat /etc/boardrig/manifest.json")).unwrap();
    assert_eq!(inside["identity"].as_str().unwrap(), manifest["identity"]);

    rig.recipes(&root_recipe("{packages: ./files/1.0}, {packages: ./files/3}", ""));
    rig.run(&["run", "card"]).exits(1).says("other is for arm64, but the image has armhf");
}

/// Packs `recipes/files/FOLDER/NAME.deb`, after `script` has made its files. `fields` are further lines of its control file.
fn deb(rig: &Rig, folder: &str, title: &str, fields: &str, script: &str) {
    let (name, version) = title.split_once(' ').unwrap();
    let control = format!(
        "Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: test\n{fields}"
    );
    rig.write("deb/DEBIAN/control", format!("{}\n", control.trim_end()));
    rig.sh(&format!(
        "cd deb; mkdir -p etc usr/lib; touch usr/lib/{name}; {script}
        cd ..; chmod -R 755 deb; mkdir -p recipes/files/{folder}
        dpkg-deb --root-owner-group -Znone -b deb recipes/files/{folder}/{name}.deb; rm -r deb"
    ));
}

/// A script that notes its call in `/calls`.
fn noting(name: &str, script: &str) -> String {
    format!("printf '#!/bin/sh\\necho {name} {script} $1 >> /calls\\n' > DEBIAN/{script}")
}

/// A project with a root that has BusyBox and this machine's dpkg.
fn with_dpkg() -> Rig {
    let rig = Rig::new("");
    busybox_root(&rig);
    rig.sh("programs=$(which dpkg dpkg-deb dpkg-split dpkg-trigger dpkg-query tar)
        cp --parents -L $programs $(ldd $programs | grep -o '/[^ :]* (' | tr -d '(' | sort -u) recipes/files/root
        cd recipes/files/root; mkdir -p var/lib/dpkg; ln -s ../bin/true sbin/ldconfig");
    rig
}

fn install(rig: &Rig, entries: &str, more: &str) {
    rig.recipes(&root_recipe(&format!("{BUSYBOX}, {entries}"), more));
}

#[test]
fn the_roots_dpkg_runs_scripts_and_triggers_in_order_and_keeps_an_edited_file() {
    let rig = with_dpkg();
    let conffile = "echo /etc/npu.conf > DEBIAN/conffiles; echo shipped > etc/npu.conf";
    let host = format!("{conffile}; echo interest /usr/lib/plugins > DEBIAN/triggers; {}", noting("host", "postinst"));
    deb(&rig, "old", "host 1", "", &host);
    deb(&rig, "new", "host 2", "", &format!("{host}; echo changed > etc/npu.conf"));
    let plugin = format!("mkdir usr/lib/plugins; touch usr/lib/plugins/a; {}", noting("a", "preinst"));
    deb(&rig, "plugins", "a-plugin 1", "Pre-Depends: z-tool", &plugin);
    deb(&rig, "plugins", "z-tool 1", "", &noting("z", "postinst"));
    let entries = "{packages: ./files/old}, {edit: /etc/npu.conf, append: [tuned]}, {packages: ./files/new}, {packages: ./files/plugins}";
    install(&rig, &format!("{entries}, {{run: '/usr/bin/dpkg --status host | grep ok.installed'}}"), "");
    build(&rig, "card");
    let calls = "host postinst configure\nhost postinst configure\nz postinst configure\na preinst install\nhost postinst triggered";
    assert_eq!(debugfs(&rig, "p1", "cat /calls"), calls);
    assert_eq!(debugfs(&rig, "p1", "cat /etc/npu.conf"), "shipped\ntuned");
    assert!(!debugfs(&rig, "p1", "ls /usr/sbin").contains("policy-rc.d"));

    install(
        &rig,
        "{packages: ./files/old}, {run: echo host hold | /usr/bin/dpkg --set-selections}, {packages: ./files/new}",
        "",
    );
    rig.run(&["run", "card"]).exits(1).says("the root holds host 1");

    install(&rig, entries, "");
    deb(&rig, "plugins", "z-tool 1", "", "printf '#!/bin/sh\\necho no NPU here; exit 1' > DEBIAN/postinst");
    rig.run(&["run", "card"]).exits(1).says("no NPU here").says("dpkg");
}

#[test]
fn a_source_gives_a_base_what_it_lacks_and_leaves_the_vendors_versions() {
    let rig = with_dpkg();
    for (title, fields) in
        [("libv 1-vendor", ""), ("libold 1", ""), ("user 1", "Depends: libold (= 1)"), ("mta 1", "Provides: mail")]
    {
        deb(&rig, "base", title, fields, ":");
    }
    for (title, fields) in [
        ("libv 2", ""),
        ("libold 2", ""),
        ("libnew 1", ""),
        ("exim 1", "Provides: mail"),
        ("user 2", "Depends: libold"),
    ] {
        deb(&rig, "repository", title, fields, ":");
    }
    deb(&rig, "repository", "app 1", "Depends: libv (>= 1), libold (>= 2), libnew, exim | mail", ":");
    rig.sh("cd recipes/files/repository; for deb in *.deb; do
        dpkg-deb -f $deb; printf 'Filename: ./%s\\nSize: %s\\nSHA256: %.64s\\n\\n' $deb $(stat -c %s $deb) \"$(sha256sum $deb)\"; done > Packages");
    let repository = format!("deb [trusted=yes] copy:{} ./", rig.path("recipes/files/repository").display());
    let with = |packages: &str| {
        let source = format!("{{packages: [{packages}], dependencies: true, repositories: ['{repository}']}}");
        install(
            &rig,
            "{packages: ./files/base}, {packages: apps}",
            &format!("---\n{{kind: source, name: apps, debian: {source}}}"),
        );
    };
    with("app");
    rig.run(&["run", "card"]).exits(1).says("user depends on libold (= 1), but the root would have libold 2");
    with("app, user");
    build(&rig, "card");
    rig.sh("mkdir x; debugfs -R 'rdump /var x' p1 2>&1");
    let listed = rig.sh("dpkg-query --admindir=x/var/lib/dpkg -Wf '${Package} ${Version} ${db:Status-Status}, '");
    let expected = ["app 1", "libnew 1", "libold 2", "libv 1-vendor", "mta 1", "user 2"]
        .map(|title| format!("{title} installed,"));
    assert_eq!(listed, expected.join(" "));
}

#[test]
fn without_a_dpkg_its_rules_for_files_and_versions_still_hold() {
    let rig = Rig::new("");
    let conffile = "printf '/etc/edited\\n/etc/plain\\n' > DEBIAN/conffiles; echo $v | tee etc/edited etc/plain > usr/lib/libssl.so";
    deb(&rig, "1", "ssl 1", "", &format!("v=1; {conffile}"));
    deb(&rig, "2", "ssl 2", "", &format!("v=2; {conffile}; {}", noting("ssl", "preinst")));
    let upgrade = "{packages: ./files/1}, {edit: /etc/edited, append: [tuned]}, {packages: ./files/2";
    rig.recipes(&root_recipe(&format!("{upgrade}}}"), ""));
    rig.run(&["run", "card"]).exits(0).says("only unpacked, without running ssl's preinst");
    build(&rig, "card");
    let texts = ["edited", "edited.dpkg-dist", "plain"].map(|name| debugfs(&rig, "p1", &format!("cat /etc/{name}")));
    assert_eq!(texts, ["1\ntuned", "2", "2"]);
    assert!(
        debugfs(&rig, "p1", "cat /var/lib/dpkg/status")
            .contains(&format!(" /etc/plain {}", &rig.sh("echo 2 | md5sum")[..32]))
    );

    rig.recipes(&root_recipe(&format!("{upgrade}, unpack: true}}, {{packages: ./files/sdk}}"), ""));
    deb(&rig, "sdk", "sdk 1", "", "echo own > usr/lib/libssl.so");
    rig.run(&["run", "card"]).exits(1).says("/usr/lib/libssl.so belongs to ssl 2");
    deb(&rig, "sdk", "sdk 1", "Depends: ssl (>= 3~)", ":");
    rig.run(&["run", "card"]).exits(1).says("sdk depends on ssl (>= 3~), but the root would have ssl 2");
    deb(&rig, "sdk", "sdk 1", "Replaces: ssl (<< 3)", "echo own > usr/lib/libssl.so");
    assert!(!rig.run(&["run", "card"]).exits(0).stderr.contains("warning"));
    build(&rig, "card");
    assert_eq!(debugfs(&rig, "p1", "cat /usr/lib/libssl.so"), "own");
}
