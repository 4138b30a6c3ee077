//! Tables, loaders and filesystems, and the same bytes every time.

use crate::support::{Rig, Running, wait_until};
use crate::*;

#[test]
fn an_mbr_image_has_its_loader_files_and_metadata_where_the_recipe_puts_them() {
    let rig = Rig::new(
        "
kind: image
name: golden
table: mbr
raw: [{from: ./files/u-boot.imx, offset: 1KiB}]
partitions:
  - {name: boot, filesystem: fat, offset: 8MiB, size: 64MiB, files: [{from: ./files/zImage, to: /zImage}]}
  - name: root
    filesystem: ext4
    size: 40MiB
    files:
      - {from: ./files/rootfs.tar, to: /, unpack: true}
      - {from: ./files/overlay, to: /}
      - {from: ./files/zImage, to: /secret, owner: '7:8', mode: '0600'}
",
    );
    rig.sh(r#"mkdir -p recipes/files/overlay/etc recipes/files/overlay/lib && cd recipes/files
        echo loader > u-boot.imx; echo kernel > zImage
        echo later > overlay/etc/motd; echo module > overlay/lib/npu.ko; chmod 700 overlay/lib/npu.ko
        ln -s /etc/passwd overlay/absolute
        /usr/bin/python3 - <<'END'
import io, tarfile
with tarfile.open("rootfs.tar", "w", format=tarfile.PAX_FORMAT) as tar:
    def add(name, kind=tarfile.REGTYPE, data=b"", **more):
        member = tarfile.TarInfo(name)
        member.type, member.size = kind, len(data)
        for key, value in more.items(): setattr(member, key, value)
        tar.addfile(member, io.BytesIO(data))
    add("tmp", tarfile.DIRTYPE, mode=0o1777)
    add("usr/lib", tarfile.DIRTYPE, mode=0o755)
    add("lib", tarfile.SYMTYPE, linkname="usr/lib")
    add("etc/motd", data=b"earlier")
    add("bin/ping", data=b"ping", mode=0o4755, uid=100000, gid=44, pax_headers={"SCHILY.xattr.security.selinux": "ping_t"})
    add("bin/ping6", tarfile.LNKTYPE, linkname="bin/ping")
    add("dev/console", tarfile.CHRTYPE, devmajor=5, devminor=1, mode=0o600)
    add("dev/pipe", tarfile.FIFOTYPE)
END"#,
    );
    let table = build(&rig, "golden");
    assert_eq!(table["label"], "dos");
    let [boot, root] = [0, 1].map(|index| &table["partitions"][index]);
    assert_eq!((&boot["start"], &boot["size"], &boot["type"]), (&16384.into(), &131072.into(), &"c".into()));
    assert_eq!((&root["start"], &root["type"]), (&147456.into(), &"83".into()));
    assert_eq!(rig.sh("dd if=card bs=1 skip=1024 count=6 status=none"), "loader");
    assert_eq!(rig.sh("mtype -i p1 ::zImage"), "kernel");
    assert_eq!(debugfs(&rig, "p2", "cat /etc/motd"), "later");
    assert_eq!(debugfs(&rig, "p2", "cat /usr/lib/npu.ko"), "module");
    let stats = ["/tmp", "/bin/ping6", "/secret", "/etc/motd", "/usr/lib/npu.ko"].map(|path| stat(&rig, "p2", path));
    assert_eq!(stats, ["01777 0:0", "04755 100000:44", "0600 7:8", "0644 0:0", "0755 0:0"]);
    for (path, sign) in [
        ("/bin/ping", "Links: 2"),
        ("/bin/ping", "ping_t"),
        ("/dev/console", "05:01"),
        ("/dev/pipe", "FIFO"),
        ("/absolute", "\"/etc/passwd\""),
    ] {
        assert!(debugfs(&rig, "p2", &format!("stat {path}")).contains(sign), "{path} lacks {sign}");
    }
}

#[test]
fn a_gpt_image_has_the_stated_names_types_and_identifiers() {
    let rig = Rig::new(
        "
kind: image
name: card
table: gpt
id: 3f0c1d52-8a41-4e7b-9c06-5d2e7a90b1c4
size: 64MiB
raw: [{from: ./files/spl, offset: 1MiB}]
partitions:
  - {name: esp, filesystem: fat32, type: efi, offset: 2MiB, size: 40MiB, uuid: 1234-ABCD}
  - {name: firmware, from: ./files/spl, size: 1MiB, partuuid: 00000000-0000-4000-8000-000000000002}
  - {name: root, filesystem: ext4, label: system, bootable: true}
",
    );
    rig.write("recipes/files/spl", "spl");
    let table = build(&rig, "card");
    assert_eq!(table["id"], "3F0C1D52-8A41-4E7B-9C06-5D2E7A90B1C4");
    let partitions = &table["partitions"];
    assert_eq!(partitions[0]["type"], "C12A7328-F81F-11D2-BA4B-00A0C93EC93B");
    assert_eq!(partitions[1]["uuid"], "00000000-0000-4000-8000-000000000002");
    assert_eq!((&partitions[2]["name"], &partitions[2]["attrs"]), (&"root".into(), &"LegacyBIOSBootable".into()));
    assert_eq!(rig.sh("blkid -p -s UUID -s VERSION -o value p1; head -c 3 p2"), "1234-ABCD\nFAT32\nspl");
    assert_eq!(rig.sh("blkid -p -s LABEL -o value p3"), "system");
}

#[test]
#[ignore = "slow"]
fn filesystems_of_awkward_sizes_are_sound() {
    let sizes = [
        ("fat", "64KiB"),
        ("fat", "2100KiB"),
        ("fat16", "3MiB"),
        ("fat32", "33MiB"),
        ("ext4", "1MiB"),
        ("ext4", "9MiB"),
        ("ext4", "16MiB"),
        ("ext4", "131200KiB"),
    ];
    let lines = sizes.iter().zip(1..).map(|((kind, size), n)| {
        format!("  - {{name: p{n}, filesystem: {kind}, size: {size}, files: [{{text: x, to: /a/b}}]}}\n")
    });
    let rig = Rig::new(&format!("kind: image\nname: card\ntable: gpt\npartitions:\n{}", lines.collect::<String>()));
    build(&rig, "card");
    assert_eq!(
        rig.sh("for n in 1 2 3 4; do mtype -i p$n ::a/b; done; for n in 5 6 7 8; do debugfs -R 'cat /a/b' p$n; done"),
        "x".repeat(8)
    );
}

#[test]
fn overlaps_and_overflows_are_errors_that_give_the_sizes() {
    let rig = Rig::new("");
    rig.write("recipes/files/big", vec![1; 3 << 20]);
    let refused = |body: &str, exit: i32, signs: &[&str]| {
        rig.recipes(&format!("kind: image\nname: card\n{body}"));
        signs.iter().fold(rig.run(&["run", "card"]).exits(exit), |outcome, sign| outcome.says(sign));
        assert!(!rig.path("out/card/card.img").exists());
    };
    refused(
        "partitions: [{name: a, size: 4MiB}, {name: b, offset: 2MiB, size: 1MiB}]",
        2,
        &["overlaps", "4194304 bytes"],
    );
    refused(
        "raw: [{from: ./files/big, offset: 1KiB}]\npartitions: [{name: a, size: 4MiB}]",
        1,
        &["overlaps", "3145728 bytes"],
    );
    refused("table: gpt\nraw: [{from: ./files/big, offset: 512B}]", 1, &["overlaps the partition table"]);
    refused("max_size: 16GB\npartitions: [{name: a, size: 15GiB}]", 2, &["16107175936 bytes", "16000000000 bytes"]);
    for filesystem in ["fat", "ext4"] {
        let body = format!(
            "partitions: [{{name: a, filesystem: {filesystem}, size: 2MiB, files: [{{from: ./files/big, to: /}}]}}]"
        );
        refused(&body, 1, &["do not fit", "they hold 314", "2097152 bytes"]);
    }
    refused(
        "partitions: [{name: a, filesystem: fat, size: 2MiB, files: [{link: x, to: /y}]}]",
        1,
        &["FAT cannot store /y"],
    );
    refused(
        "partitions: [{name: a, filesystem: ext4, size: 2MiB, files: [{from: ./files/big, to: /, unpack: true}]}]",
        1,
        &["not a tar archive"],
    );
}

#[test]
fn time_path_umask_zone_and_file_order_do_not_change_a_byte() {
    let made = |umask: &str, zone: &str, date: &str, names: &str| {
        let mut rig = Rig::new(&format!("{TWO_PARTITIONS}compress: zstd\n"));
        rig.set_env("TZ", zone);
        rig.sh(&format!(
            "umask {umask}; for name in {names}; do for top in boot root; do
            mkdir -p recipes/files/$top/$name; echo $name > recipes/files/$top/$name/file; done; done
            find recipes/files -exec touch -d {date} {{}} +"
        ));
        let mut command = Command::new("sh");
        command.args(["-c", &format!("umask {umask}; exec {} run card", support::BINARY)]).current_dir(rig.root());
        command.envs(rig.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
        Running::new(command).wait().exits(0);
        rig.run(&["verify", "card"]).exits(0);
        rig.read("out/card/card.sha256")
    };
    let first = made("022", "UTC", "2001-02-03", "a b c");
    assert_eq!(first.lines().count(), 5);
    assert_eq!(first, made("077", "XYZ-13", "2024-05-06", "c a b"));
}

#[test]
fn compare_names_the_partition_the_offset_and_the_files() {
    let rig = two_partitions("");
    build(&rig, "card");
    rig.sh("cp out/card/card.img old.img; cp old.img flipped.img; printf x | dd of=flipped.img bs=1 seek=5000 conv=notrunc status=none",
    );
    rig.run(&["compare", "old.img", "out/card/card.img"]).exits(0).says("the same bytes");
    rig.sh("cp old.img a.raw; cp flipped.img b");
    rig.run(&["compare", "a.raw", "b"]).exits(0).says("first at offset 5000");
    rig.run(&["compare", "old.img", "flipped.img"]).says("a loader differs, first at offset 5000");
    rig.write("recipes/files/root/etc/motd", "bye\n");
    rig.sh("rm recipes/files/boot/zImage");
    build(&rig, "card");
    let outcome =
        rig.run(&["compare", "old.img", "out/card/card.img"]).says("partition `root` differs, first at offset");
    outcome.says("changed  root:/etc/motd").says("removed  BOOT:/zImage");
    assert_eq!(rig.json(&["compare", "old.img", "out/card/card.img"], 0).json()["identical"], false);
    rig.write("blank.img", [0; 4096]);
    rig.run(&["compare", "old.img", "blank.img"]).exits(1).says("no partition table");
}

#[test]
fn each_compressed_form_holds_the_image() {
    for (how, end) in [("zstd", "zst"), ("xz", "xz"), ("gzip", "gz")] {
        let rig = two_partitions(&format!("compress: {how}\n"));
        rig.json(&["run", "card"], 0);
        rig.sh(&format!("cd out/card; {how} -dc card.img.{end} | cmp - card.img"));
    }
}

#[test]
fn a_build_needs_no_root_and_a_killed_one_leaves_nothing_in_the_way() {
    let rig = Rig::new(&TWO_PARTITIONS.replace("size: 24MiB", "size: 500GiB"));
    rig.write("recipes/files/boot/a", "a");
    rig.write("recipes/files/root/b", "b");
    let running = unprivileged(&rig, "run card");
    wait_until("the image is being written", || {
        !rig.sh("find .boardrig/tmp -name card.img 2>/dev/null || :").is_empty()
    });
    running.signal("KILL");
    running.wait();
    let root = rig.root().display().to_string();
    assert_eq!(
        rig.sh(&format!("cat /proc/mounts /sys/block/loop*/loop/backing_file 2>/dev/null | grep -F {root} || :")),
        ""
    );
    rig.recipes(TWO_PARTITIONS);
    unprivileged(&rig, "run card").wait().exits(0);
    assert_eq!(rig.sh("find .boardrig/tmp -name card.img"), "");
    check_card(&rig, "out/card/card.img");
}

#[test]
fn a_link_in_an_overlay_does_not_erase_a_folder() {
    let rig = with_root("{to: /lib/libc.so, text: c}, {from: ./files/overlay, to: /}", "");
    rig.sh("mkdir -p recipes/files/overlay; ln -s usr/lib recipes/files/overlay/lib");
    rig.run(&["run", "card"]).exits(1).says("/lib is a folder with files in it");
}
