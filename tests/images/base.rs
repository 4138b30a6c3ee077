//! Changes to an image that other tools made, laid out as Raspberry Pi OS is.

use crate::support::Rig;
use crate::*;

fn vendor(rig: &Rig, label: &str, mkfs: &str) {
    rig.sh(&format!(
            r#"mkdir -p recipes/files tree/etc/ssh tree/usr/share/doc/a tree/usr/share/doc/b tree/many tree/bin
            echo raspberrypi > tree/etc/hostname; seq 300000 > tree/bin/tool; chmod 4755 tree/bin/tool; ln tree/bin/tool tree/bin/twin
            echo PRIVATE-HOST-KEY > tree/etc/ssh/ssh_host_rsa_key; (cd tree/many && seq 400 | xargs touch)
            printf 'dtparam=audio=on\r\n#dtparam=spi=on\r\n' > config.txt; echo firmware > 'Long name.elf'
            truncate -s 74M v.img; printf 'label: {label}\n8192,81920,{}\n90112,59392,L\n' | sfdisk -q v.img
            mkfs.vfat -F 32 -s 1 -n bootfs --offset 8192 v.img 40960 2>&1; mcopy -i v.img@@4M config.txt 'Long name.elf' ::
            mke2fs -q {mkfs} -L rootfs -d tree root.part 29M
            debugfs -w -R 'ea_set /bin/tool user.note kept' root.part; debugfs -w -R 'sif /bin/tool uid 1234' root.part
            e2fsck -fyD root.part || [ $? = 1 ]
            dd if=root.part of=v.img bs=1M seek=44 conv=notrunc status=none
            printf LOADER | dd of=v.img bs=1M seek=1 conv=notrunc status=none"#,
            if label == "gpt" { "U" } else { "c" }
        ),
    );
}

const CHANGES: &str = "
kind: image
name: card
base: ./files/FILE
hostname: lab-7
first_boot: true
partitions:
  - name: bootfs
    files:
      - {edit: /config.txt, replace: [{regex: '^#(dtparam=spi)', with: $1}], append: [dtparam=pciex1_gen=3]}
  - name: rootfs
    grow: 20MiB
    files: [{remove: /usr/share/doc/*}, {text: model, to: /opt/model.bin}]
";

#[test]
#[ignore = "slow"]
fn a_vendors_image_is_changed_and_keeps_all_else() {
    for (label, mkfs, file, pack) in [
        ("dos", "-t ext4 -b 4096", "v.img.xz", "xz -0c v.img >"),
        ("gpt", "-t ext4 -b 1024", "v.zip", "zip -q - v.img config.txt >"),
        ("dos", "-t ext2", "v.img", "cat v.img >"),
    ] {
        let rig = Rig::new(&CHANGES.replace("FILE", file));
        vendor(&rig, label, mkfs);
        rig.sh(&format!("{pack} recipes/files/{file}"));
        let identifiers = "blkid -p -s UUID -s LABEL -o value p1 p2";
        let before = check_card(&rig, "v.img");
        let old_identifiers = rig.sh(identifiers);
        let after = build(&rig, "card");
        assert_eq!((&after["id"], &after["partitions"][1]["uuid"]), (&before["id"], &before["partitions"][1]["uuid"]));
        assert_eq!(after["partitions"][1]["size"], 59392 + 40960);
        assert_eq!(rig.sh(identifiers), old_identifiers);
        assert_eq!(rig.sh("dd if=card bs=1 skip=1M count=6 status=none"), "LOADER");
        assert_eq!(rig.sh("mtype -i p1 ::config.txt"), "dtparam=audio=on\r\ndtparam=spi=on\r\ndtparam=pciex1_gen=3");
        assert_eq!(rig.sh("mtype -i p1 '::Long name.elf'"), "firmware");
        let sectors = rig.sh("dumpe2fs -h p2 | awk -F: '/^Block count/ {n = $2} /^Block size/ {print n * $2 / 512}'");
        assert_eq!(sectors, "100352", "the filesystem fills its partition");
        assert_eq!(debugfs(&rig, "p2", "cat /etc/hostname"), "lab-7");
        assert!(stat(&rig, "p2", "/bin/twin").starts_with("04755 1234:"));
        assert!(debugfs(&rig, "p2", "stat /bin/twin").contains("kept"));
        assert_eq!(stat(&rig, "p2", "/usr/share/doc/a"), "none none:none");
        rig.sh("mkdir x; debugfs -R 'rdump /bin /many x' p2; diff -r tree/bin x/bin; diff -r tree/many x/many");
        assert_eq!(rig.sh("grep -c PRIVATE-HOST-KEY out/card/card.img || :"), "0", "a removed file leaves no trace");
    }
}

#[test]
#[ignore = "slow"]
fn a_change_that_misses_or_a_broken_base_is_an_error() {
    let rig = Rig::new("");
    vendor(&rig, "dos", "-t ext4");
    rig.sh("mv v.img recipes/files; cd recipes/files; head -c 50M v.img > cut.img; xz -0c v.img | head -c 9000 > cut.img.xz; seq 999 > text.img",
    );
    for (old, new, sign) in [
        ("name: rootfs", "name: root", "2 `rootfs`"),
        ("/usr/share/doc/*", "/etc/hostnme", "did you mean `hostname`"),
        ("#(dtparam=spi)", "nothing", "no line of /config.txt matches"),
        ("first_boot: true", "", "ssh_host_rsa_key"),
        ("v.img", "cut.img", "cut short"),
        ("v.img", "cut.img.xz", "cannot read"),
        ("v.img", "text.img", "no partition table"),
    ] {
        rig.recipes(&CHANGES.replace("FILE", "v.img").replace(old, new));
        rig.run(&["run", "card"]).exits(1).says(sign);
    }
}

/// The catalog's sizes are those of real cards; here each is cut down, and given stand-ins for the vendor's files.
#[test]
#[ignore = "slow"]
fn the_catalogs_images_build_from_supplied_files() {
    let rig = Rig::new(
        "
{kind: image, name: k230, extends: k230, compress: null, partitions: [{name: rootfs, number: 2, root: true, grow: 1MiB}]}
---
{kind: image, name: pynq-z1, extends: pynq-z1, compress: null, size: 300MiB}
",
    );
    rig.run(&["run", "image/k230"]).exits(1).says("k230_linux_sdk");
    vendor(&rig, "gpt", "-t ext4");
    rig.sh("mkdir supplied; gzip -1c v.img > supplied/sysimage-sdcard.img.gz
        echo fsbl | tee BOOT.BIN image.ub boot.scr; tar -czf rootfs.tar.gz -C tree .
        tar -cf supplied/pynq-z1-petalinux.tar BOOT.BIN image.ub boot.scr rootfs.tar.gz");
    for name in ["k230", "pynq-z1"] {
        build(&rig, name);
        assert_eq!(debugfs(&rig, "p2", "cat /etc/hostname"), name);
    }
    assert_eq!(rig.sh("mtype -i p1 ::BOOT.BIN"), "fsbl");
}

#[test]
#[ignore = "slow"]
fn the_catalogs_changes_to_vendors_images_apply_at_full_size() {
    let rig = Rig::new("");
    vendor(&rig, "dos", "-t ext4");
    rig.sh("mkdir supplied; cd supplied; xz -0c ../v.img | tee rdk-x5-ubuntu.img.xz > raspios-arm64-lite.img.xz
        gzip -1c ../v.img > sysimage-sdcard.img.gz; echo axcl > axcl_host_aarch64.deb");
    for name in ["k230", "rdk-x5", "m4c-hat"] {
        rig.json(&["run", &format!("image/{name}")], 0);
        check_card(&rig, &format!("out/{name}/{name}.img"));
        assert_eq!(debugfs(&rig, "p2", "cat /etc/hostname"), name);
    }
    assert!(
        rig.sh("mtype -i p1 ::config.txt")
            .ends_with("[all]\r\ndtparam=pciex1_gen=3\r\ndtoverlay=pciex1-compat-pi5,no-mip")
    );
    assert_eq!(debugfs(&rig, "p2", "cat /opt/axcl_host_aarch64.deb"), "axcl");
}
