//! What makes a filesystem a system: users, and where its files come from.

use crate::support::Rig;
use crate::*;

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
