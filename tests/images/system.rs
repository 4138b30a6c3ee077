//! What makes a filesystem a system: packages, users, identity and the manifest.

use crate::support::Rig;
use crate::*;

#[test]
fn a_baked_in_machine_id_or_host_key_fails_the_build_and_each_is_named() {
    let paths = [
        "/etc/machine-id",
        "/var/lib/dbus/machine-id",
        "/etc/ssh/ssh_host_ed25519_key",
        "/etc/dropbear/dropbear_rsa_host_key",
    ];
    let files = paths.map(|path| format!("{{text: 0123abcd, to: {path}}}")).join(", ")
        + ", {text: x, to: /lib/systemd/systemd}";
    let rig = with_root(&files, "");
    paths.iter().fold(rig.run(&["run", "card"]).exits(1), |outcome, path| outcome.says(&format!("root:{path}")));
    assert!(!rig.path("out/card").exists());
    rig.recipes(&root_recipe(&files, "allow: [machine-id]"));
    assert!(!rig.run(&["run", "card"]).exits(1).says("ssh_host_ed25519_key").stderr.contains("root:/etc/machine-id"));
    rig.recipes(&root_recipe(&files, "allow: [machine-id, ssh-host-keys]"));
    rig.run(&["run", "card"]).exits(0);
    rig.recipes(&root_recipe(&files, "first_boot: true"));
    build(&rig, "card");
    assert_eq!(rig.sh("grep -c 0123abcd out/card/card.img || :"), "0");
    assert!(
        debugfs(&rig, "p1", "ls /etc/systemd/system/multi-user.target.wants").contains("boardrig-first-boot.service")
    );
}

#[test]
fn users_get_homes_groups_and_keys_with_the_owners_that_ssh_insists_on() {
    let files = r#"{text: "root:x:0:\nvideo:x:44:\n", to: /etc/group}, {text: x, to: /srv/model, owner: "lab:video"}"#;
    let users =
        "hostname: sbc-01\nusers: {lab: {groups: [video], ssh_keys: [./files/key.pub], password_hash: $6$salt$hash}}";
    let rig = with_root(files, users);
    rig.sh("mkdir recipes/files; cd recipes/files; ssh-keygen -qt ed25519 -N '' -f key; cp key.pub clean; printf '\\357\\273\\277%s\\r\\n' \"$(cat clean)\" > key.pub",
    );
    build(&rig, "card");
    assert!(debugfs(&rig, "p1", "cat /etc/passwd").ends_with("lab:x:1000:1000::/home/lab:/bin/sh"));
    assert!(debugfs(&rig, "p1", "cat /etc/group").contains("video:x:44:lab"));
    assert!(debugfs(&rig, "p1", "cat /etc/shadow").starts_with("lab:$6$salt$hash:"));
    assert!(debugfs(&rig, "p1", "cat /etc/hosts").ends_with("127.0.1.1\tsbc-01"));
    assert_eq!(debugfs(&rig, "p1", "cat /home/lab/.ssh/authorized_keys"), rig.read("recipes/files/clean").trim());
    let stats = ["/home/lab/.ssh", "/home/lab/.ssh/authorized_keys", "/etc/shadow", "/srv/model"]
        .map(|path| stat(&rig, "p1", path));
    assert_eq!(stats, ["0700 1000:1000", "0600 1000:1000", "0600 0:0", "0644 1000:44"]);
    rig.recipes(&root_recipe(files, &users.replace("key.pub", "key")));
    rig.run(&["run", "card"]).exits(1).says("is a private key");
}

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

#[test]
fn a_root_filesystem_comes_from_another_recipe_as_an_archive_or_as_a_filesystem() {
    let rig = Rig::new(
        "
kind: step
name: buildroot
run: |
  mkdir -p root/etc && echo built > root/etc/issue
  tar -cJf {{ out }}/rootfs.tar.xz --owner=5 --group=6 -C root .
  /sbin/mke2fs -q -t ext2 -d root {{ out }}/rootfs.ext2 2M
---
kind: image
name: card
partitions:
  - {name: a, filesystem: ext4, size: 4MiB, files: [{from: 'buildroot:rootfs.tar.xz', to: /, unpack: true}]}
  - {name: b, filesystem: ext4, size: 4MiB, from: 'buildroot:rootfs.ext2'}
  - {name: c, size: 4MiB, from: 'buildroot:rootfs.ext2'}
",
    );
    build(&rig, "card");
    assert_eq!(["p1", "p2", "p3"].map(|partition| debugfs(&rig, partition, "cat /etc/issue")), ["built"; 3]);
    assert!(stat(&rig, "p1", "/etc/issue").ends_with(" 5:6"));
}
