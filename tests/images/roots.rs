//! Which of a base's partitions is the root filesystem. The bases are made by mke2fs and sfdisk.

use crate::*;

/// A project whose base has a GPT partition for each of these folders, of which `system*` are root filesystems.
fn with_base(folders: &str, before_packing: &str) -> Rig {
    let rig = Rig::new("");
    rig.sh(&format!(
        r#"mkdir -p recipes/files {folders}
        for root in system*; do mkdir -p $root/etc $root/sbin; echo > $root/sbin/init; echo vendor > $root/etc/hostname; done
        {before_packing}
        base=recipes/files/base.img; truncate -s 20M $base; at=1
        for name in {folders}; do echo "start=${{at}}MiB,size=4MiB,name=$name"; at=$((at + 4)); done | sfdisk -q -X gpt $base
        at=1; for name in {folders}; do mke2fs -qF -t ext4 -E offset=$((at << 20)) -d $name $base 4M; at=$((at + 4)); done"#
    ));
    rig
}

fn change(rig: &Rig, more: &str) {
    rig.recipes(&format!("kind: image\nname: card\nbase: ./files/base.img\nhostname: golden\n{more}"));
}

fn each(rig: &Rig, count: usize, path: &str) -> Vec<String> {
    (1..=count).map(|number| debugfs(rig, &format!("p{number}"), &format!("cat {path}"))).collect()
}

#[test]
fn the_root_is_found_by_content_and_first_boot_reaches_an_overlay() {
    let rig = with_base(
        "rootfs_data system",
        "mkdir -p rootfs_data/upper/etc; echo 0123abcd > rootfs_data/upper/etc/machine-id",
    );
    change(&rig, "");
    rig.run(&["run", "card"]).exits(1).says("rootfs_data:/upper/etc/machine-id");
    change(&rig, "first_boot: true");
    build(&rig, "card");
    assert_eq!(each(&rig, 2, "/etc/hostname"), ["", "golden"]);
    assert_eq!(rig.sh("grep -c 0123abcd out/card/card.img || :"), "0");
}

#[test]
fn slots_are_treated_alike_unless_the_recipe_tells_them_apart() {
    let rig = with_base("system_a system_b data", "");
    let first = "{name: system_a, root: true, files: [{text: ours, to: /etc/issue}]}";
    change(&rig, &format!("partitions: [{first}]"));
    build(&rig, "card");
    assert_eq!(each(&rig, 3, "/etc/hostname"), ["golden", "golden", ""]);
    assert_eq!(each(&rig, 3, "/etc/issue"), ["ours", "ours", ""]);
    assert!(each(&rig, 2, "/etc/boardrig/manifest.json")[1].contains("identity"));
    change(&rig, &format!("partitions: [{first}, {{name: system_b}}]"));
    build(&rig, "card");
    assert_eq!(each(&rig, 2, "/etc/hostname"), ["golden", "vendor"]);
    assert_eq!(each(&rig, 2, "/etc/issue"), ["ours", ""]);
}

#[test]
fn two_different_systems_or_none_need_a_mark() {
    let rig = with_base("system_rescue system_main", "for n in 1 2 3 4 5; do echo > system_main/etc/$n; done");
    change(&rig, "");
    rig.run(&["run", "card"]).exits(1).says("`system_rescue`, `system_main` hold different").says("root: true");
    change(&rig, "partitions: [{name: system_main, root: true}]");
    build(&rig, "card");
    assert_eq!(each(&rig, 2, "/etc/hostname"), ["vendor", "golden"]);
    let rig = with_base("rootfs", "");
    change(&rig, "");
    rig.run(&["run", "card"]).exits(1).says("no partition holds a root filesystem");
}

#[test]
fn a_partition_that_cannot_be_read_is_never_passed_over() {
    let rig = with_base("data system", "");
    rig.sh("printf '_BHRfS_M' | dd of=other bs=1 seek=65600 status=none; cp recipes/files/base.img good
        dd if=other of=recipes/files/base.img bs=1M seek=1 conv=notrunc status=none");
    change(&rig, "");
    rig.run(&["run", "card"]).exits(1).says("cannot search partition `data`").says("btrfs");
    change(&rig, "allow: [unreadable-partitions]");
    rig.run(&["run", "card"]).exits(0);
    rig.sh(
        "cp good recipes/files/base.img; dd if=other of=recipes/files/base.img bs=1M seek=5 conv=notrunc status=none",
    );
    rig.run(&["run", "card"]).exits(1).says("the root filesystem may be partition `system`");
}
