//! Images, cards and kernel modules, judged by the tools that Linux itself uses.

mod assembly;
mod base;
mod boot;
mod commands;
#[path = "../support/debian.rs"]
mod debian;
mod distribution;
mod farm;
mod filesystems;
mod flash;
#[path = "../support/guide.rs"]
mod guide;
mod identity;
mod layouts;
mod matrix;
mod modules;
mod packages;
mod random;
mod read_only;
mod rearranging;
mod roots;
mod sbom;
mod secrets;
#[path = "../support/servers.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;
mod system;
mod tar;
mod vanishing;

use serde_json::Value;
use std::process::Command;
use support::{Rig, Running};

/// A card of this size that is full of old data.
fn used_card(rig: &Rig, name: &str, size: u64) {
    rig.write(name, vec![0xFF; size as usize]);
}

/// Builds an image, copies it with bmaptool and to a used card, and checks that card. Its partitions are left in the
/// project as `p1`, `p2` and so on. Returns the partition table.
#[track_caller]
fn build(rig: &Rig, name: &str) -> Value {
    rig.json(&["run", &format!("image/{name}")], 0);
    let image = format!("out/{name}/{name}.img");
    used_card(rig, "card", rig.path(&image).metadata().unwrap().len());
    // bmaptool empties a target that is a file, so the map is also applied to a used card by hand.
    rig.sh(&format!(
        r#"(cd out/{name} && sha256sum --quiet -c {name}.sha256)
            bmaptool -q copy {image} copied; cmp {image} copied
            /usr/bin/python3 -c 'import re, sys
image, card = open(sys.argv[1], "rb"), open("card", "r+b")
for first, last in re.findall(r">(\d+)(?:-(\d+))?</Range>", open(sys.argv[1] + ".bmap").read()):
    image.seek(int(first) * 4096), card.seek(int(first) * 4096)
    card.write(image.read((int(last or first) + 1 - int(first)) * 4096))' {image}"#
    ));
    check_card(rig, "card")
}

#[track_caller]
fn check_card(rig: &Rig, card: &str) -> Value {
    let verdict = rig.sh(&format!("sfdisk -V {card} 2>&1"));
    assert!(verdict.contains("No errors detected") && !verdict.contains("corrupt"), "{verdict}");
    let table = serde_json::from_str::<Value>(&rig.sh(&format!("sfdisk -J {card}"))).unwrap()["partitiontable"].take();
    for (number, partition) in (1..).zip(table["partitions"].as_array().unwrap()) {
        let [start, size] = ["start", "size"].map(|key| partition[key].as_u64().unwrap() * 512);
        let said = rig.sh(&format!(
                "dd if={card} of=p{number} bs=1M skip={start} count={size} iflag=skip_bytes,count_bytes conv=sparse status=none
                case $(blkid -p -s TYPE -o value p{number} || :) in
                    ext*) e2fsck -fn p{number} 2>&1 ;;
                    vfat) fsck.vfat -n p{number} ;;
                esac"
            ),
        );
        // e2fsck exits 0 after some complaints.
        assert!(!said.contains("? no"), "{said}");
    }
    table
}

/// Asks debugfs about a partition that `build` left.
#[track_caller]
fn debugfs(rig: &Rig, partition: &str, request: &str) -> String {
    rig.sh(&format!("debugfs -R '{request}' {partition} 2>/dev/null"))
}

/// A file's mode, uid and gid.
#[track_caller]
fn stat(rig: &Rig, partition: &str, path: &str) -> String {
    let said = debugfs(rig, partition, &format!("stat {path}"));
    let after = |word: &str| said.split_whitespace().skip_while(|other| *other != word).nth(1).unwrap_or("none");
    format!("{} {}:{}", after("Mode:"), after("User:"), after("Group:"))
}

/// Runs boardrig with these arguments, without root.
fn unprivileged(rig: &Rig, args: &str) -> Running {
    rig.without_root(&format!("exec boardrig {args}"))
}

/// A project with one small image `card`, whose root partition has these `files` and which ends with `more`.
fn with_root(files: &str, more: &str) -> Rig {
    Rig::new(&root_recipe(files, more))
}

fn root_recipe(files: &str, more: &str) -> String {
    format!(
        "kind: image\nname: card\npartitions: [{{name: root, filesystem: ext4, size: 24MiB, files: [{files}]}}]\n{more}\n"
    )
}

/// FAT and ext4, from the folders `boot` and `root` under `recipes/files`.
const TWO_PARTITIONS: &str = "
kind: image
name: card
partitions:
  - {name: boot, filesystem: fat, size: 8MiB, files: [{from: ./files/boot, to: /}]}
  - {name: root, filesystem: ext4, size: 24MiB, files: [{from: ./files/root, to: /}]}
";

fn two_partitions(more: &str) -> Rig {
    let rig = Rig::new(&format!("{TWO_PARTITIONS}{more}"));
    rig.write("recipes/files/boot/zImage", "kernel");
    rig.write("recipes/files/boot/overlays/npu.dtbo", "overlay");
    rig.write("recipes/files/root/etc/motd", "hello\n");
    rig.write("recipes/files/root/opt/model.bin", [vec![1; 70_000], vec![0; 200_000], vec![2; 5]].concat());
    rig
}

/// A root filesystem of this machine's BusyBox, in `recipes/files/root`.
fn busybox_root(rig: &Rig) {
    rig.sh("mkdir -p recipes/files/root; cd recipes/files/root; mkdir -p bin sbin etc tmp usr/sbin var/log; cp /bin/busybox bin
        for applet in $(bin/busybox --list | grep -vx 'busybox\\|dpkg.*'); do ln -s busybox bin/$applet; done
        ln -s ../bin/busybox sbin/init; echo root:x:0:0::/root:/bin/sh > etc/passwd; echo root:x:0: > etc/group");
}

/// The entry that copies it.
const BUSYBOX: &str = "{from: ./files/root, to: /}";
