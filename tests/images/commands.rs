//! Commands inside the root filesystem.

use crate::*;
use std::os::unix::fs::MetadataExt;

fn with_commands(entries: &str, more: &str) -> Rig {
    let rig = with_root(&format!("{BUSYBOX}, {entries}"), more);
    busybox_root(&rig);
    rig
}

#[test]
fn a_command_changes_what_it_touches_and_all_else_stays_as_it_was() {
    let rig = with_commands(
        r#"{from: ./files/odd.tar, to: /, unpack: true}, {text: x, to: /srv/owned, owner: "lab:7"}, {run: "
            echo more >> /odd/labelled; chmod 640 /odd/tty; mv /odd/tty /odd/moved; ln /odd/capable /odd/link;
            stat -c %u:%g /srv/owned > /odd/seen; hostname >> /odd/seen; rm /odd/gone; mkfifo /odd/fifo; touch /odd/far/new; mv /odd/far /odd/farther;
            mkdir -m 2750 /odd/new; chown 12:34 /odd/new; echo new >> /var/log/old; echo new > /var/log/new; : > /var/log/empty;
            mkdir /tmp/work; date > /tmp/work/now; cat /proc/sys/kernel/random/uuid | tr -d - > /etc/machine-id"},
            {run: "test -s /tmp/work/now; stat -c %Y /odd/labelled >> /odd/seen"}"#,
        "hostname: sbc\nusers: {lab: {}}",
    );
    rig.write(
        "odd.py",
        r#"
import io, tarfile
with tarfile.open("recipes/files/odd.tar", "w", format=tarfile.PAX_FORMAT) as tar:
    def add(name, **fields):
        member = tarfile.TarInfo(name)
        for field, value in {"mtime": 1234567890, **fields}.items():
            setattr(member, field, value)
        tar.addfile(member, io.BytesIO(b"old\n"))
    add("odd/labelled", size=4, pax_headers={"SCHILY.xattr.security.selinux": "etc_t"})
    add("odd/capable", pax_headers={"SCHILY.xattr.security.capability": "\1\0\0\2\0\x20" + "\0" * 14,
        "SCHILY.acl.access": "user::rw-,user:77:r--,group::r--,mask::r--,other::r--"})
    add("odd/tty", type=tarfile.CHRTYPE, devmajor=5, devminor=1)
    add("odd/far", type=tarfile.DIRTYPE, uid=4000000, mode=0o755)
    add("odd/gone")
    add("var/log/old", size=4)
"#,
    );
    rig.sh("python3 odd.py");
    build(&rig, "card");
    let manifest: Value = serde_json::from_str(&rig.read("out/card/card.manifest.json")).unwrap();
    let files = &manifest["partitions"][0]["files"];
    assert_eq!(debugfs(&rig, "p1", "cat /odd/seen"), "1000:7\nsbc\n1577836800");
    assert_eq!(debugfs(&rig, "p1", "cat /odd/labelled"), "old\nmore");
    assert!(debugfs(&rig, "p1", "ea_list /odd/labelled").contains("etc_t"));
    assert_eq!(files["/odd/link"], files["/odd/capable"]);
    assert_eq!(files["/odd/link"]["mtime"], 1234567890);
    assert!(files["/odd/link"]["xattrs"]["security.capability"].as_str().unwrap().starts_with("010000020020"));
    assert!(files["/odd/link"]["xattrs"]["system.posix_acl_access"].as_str().unwrap().contains("020004004d000000"));
    assert!(debugfs(&rig, "p1", "stat /odd/link").contains("Links: 2"));
    assert_eq!(
        [&files["/odd/moved"]["target"], &files["/odd/moved"]["mode"], &files["/odd/fifo"]["type"]],
        ["5:1", "0640", "fifo"]
    );
    assert_eq!(["/odd/new", "/odd/farther"].map(|path| stat(&rig, "p1", path)), ["02750 12:34", "0755 4000000:0"]);
    assert_eq!(debugfs(&rig, "p1", "cat /var/log/old"), "old");
    assert_eq!([&files["/var/log/empty"]["size"], &files["/etc/machine-id"]["size"]], [0, 0]);
    for path in ["/odd/gone", "/var/log/new", "/tmp/work", "/dev/null"] {
        assert!(files[path].is_null(), "{path}");
    }
    rig.run(&["verify", "card"]).exits(0);
}

#[test]
fn a_failing_command_fails_the_build_and_shows_its_output() {
    let rig = with_commands("{run: 'echo no licence found >&2; exit 3'}", "");
    rig.run(&["run", "card"]).exits(1).says("the command exited with status 3").says("no licence found");
    for command in
        ["false | cat", "false; true", "echo 1 > /proc/sys/vm/drop_caches", "mknod /disk b 8 0", "ls /sys/kernel"]
    {
        rig.recipes(&root_recipe(&format!("{BUSYBOX}, {{run: '{command}'}}"), ""));
        rig.run(&["run", "card"]).exits(1).says("the command exited");
    }
    rig.recipes(&root_recipe("{run: 'true'}", ""));
    rig.run(&["run", "card"]).exits(1).says("has no /bin/sh");
    rig.recipes(&root_recipe(
        &format!("{BUSYBOX}, {{run: 'test $(grep -c : /proc/net/route) = 0 && ip -o addr | grep 127.0.0.1'}}"),
        "",
    ));
    rig.run(&["run", "card"]).exits(0);
}

#[test]
fn verify_names_the_file_in_which_a_command_put_chance_or_the_date() {
    for command in ["head -c 9 /dev/urandom > /r", "date +%Y > /r"] {
        let rig = with_commands(&format!("{{run: '{command}'}}"), "");
        rig.run(&["verify", "card"]).exits(3).says("root:/r");
    }
    let rig = with_commands("{run: 'date -d @$SOURCE_DATE_EPOCH > /r; uname -n >> /r; umask >> /r'}", "");
    rig.run(&["verify", "card"]).exits(0);
}

#[test]
fn a_command_finds_the_boot_partition_where_the_board_mounts_it() {
    let rig = Rig::new(
        r#"
kind: image
name: card
partitions:
  - {name: boot, filesystem: fat, size: 4MiB, files: [{text: "quiet\n", to: /cmdline.txt}]}
  - name: root_a
    filesystem: ext4
    files: &root
      - {from: ./files/root, to: /}
      - {text: "LABEL=BOOT /boot/firmware vfat defaults 0 2\n", to: /etc/fstab}
      - run: echo npu >> /boot/firmware/cmdline.txt; echo done > /etc/done
  - {name: root_b, filesystem: ext4, files: *root}
"#,
    );
    busybox_root(&rig);
    build(&rig, "card");
    assert_eq!(rig.sh("mtype -i p1 ::cmdline.txt"), "quiet\nnpu");
    assert_eq!(["p2", "p3"].map(|root| debugfs(&rig, root, "cat /etc/done")), ["done"; 2]);
    assert!(!debugfs(&rig, "p2", "ls /boot/firmware").contains("cmdline"));
}

#[test]
fn nothing_outlives_an_interrupted_or_killed_build() {
    let rig = with_commands("{run: 'setsid sleep 86399 > /dev/null 2>&1 & echo started; sleep 86399'}", "");
    let sleepers = || rig.sh("grep -la '^sleep.86399' /proc/[0-9]*/cmdline 2>/dev/null || :");
    for signal in ["INT", "KILL"] {
        let running = rig.start(&["run", "card"]);
        support::wait_until("the command runs", || sleepers().lines().count() == 2);
        running.signal(signal);
        running.wait();
        support::wait_until("it is gone", || {
            sleepers().is_empty() && rig.sh("find .boardrig -name root -type d").is_empty()
        });
    }
}

#[test]
fn an_ordinary_user_gets_the_same_armhf_image_from_a_user_namespace_and_from_a_container() {
    let rig = with_root(
        "{packages: busybox}, {link: busybox, to: /bin/sh}, {run: 'uname -m > /arch; mkdir /srv; chown 33:44 /srv'}",
        "---\n{kind: source, name: busybox, debian: {packages: [busybox-static], arch: armhf}}",
    );
    rig.without_root_or_ids("boardrig run card")
        .wait()
        .exits(4)
        .says("no range of 65536 ids")
        .says("nor in a container");
    rig.without_root_or_ids("boardrig doctor").wait().exits(4).says("commands in images").says("/etc/subuid");
    rig.without_root("boardrig doctor; boardrig run card; mv out first; rm -rf .boardrig")
        .wait()
        .exits(0)
        .says("in a user namespace");
    let engine = std::fs::metadata("/var/run/docker.sock").unwrap().gid();
    rig.without_root_in(engine, "boardrig run card; cmp first/card/card.img out/card/card.img").wait().exits(0);
    assert!(rig.read(".boardrig/logs/image/card.log").contains("trying a container"));
    check_card(&rig, "out/card/card.img");
    assert_eq!(debugfs(&rig, "p1", "cat /arch"), "armv7l");
    assert_eq!(stat(&rig, "p1", "/srv"), "0755 33:44");
}

#[test]
fn each_slot_changes_its_own_partitions_and_finds_the_shared_one_as_the_first_did() {
    let rig = Rig::new(
        r#"
kind: image
name: card
table: gpt
users: {lab: {ssh_keys: [ssh-ed25519 AAAAC3]}}
partitions:
  - {name: boot_a, filesystem: ext4, size: 2MiB}
  - {name: boot_b, filesystem: ext4, size: 2MiB}
  - {name: home, filesystem: ext4, size: 2MiB}
  - name: root_a
    filesystem: ext4
    files:
      - {from: ./files/root, to: /}
      - {text: "/dev/sda1 /media auto defaults\n/dev/mmcblk0p1 /boot ext4 defaults\nLABEL=home /home ext4 defaults\n", to: /etc/fstab}
      - &install {run: "echo new > /boot/kernel; mkdir /home/tmp /home/run; echo kept > /home/run/start"}
  - name: root_b
    filesystem: ext4
    files:
      - {from: ./files/root, to: /}
      - {text: "LABEL=boot_a /spare ext4 noauto\nLABEL=boot_b /boot ext4 defaults\nLABEL=home /home ext4 defaults\n", to: /etc/fstab}
      - *install
"#,
    );
    busybox_root(&rig);
    build(&rig, "card");
    assert_eq!(["p1", "p2"].map(|boot| debugfs(&rig, boot, "cat /kernel")), ["new"; 2]);
    assert_eq!(debugfs(&rig, "p3", "cat /run/start"), "kept");
    assert_eq!(debugfs(&rig, "p3", "cat /lab/.ssh/authorized_keys"), "ssh-ed25519 AAAAC3");
}

#[test]
fn a_command_has_the_last_word_on_owners_accounts_and_the_hostname() {
    let rig = with_commands(
        r#"{text: a, to: /a, owner: "app:app"}, {text: b, to: /b, owner: "app:app"}, {run: "
            echo app:x:7:8::/:/bin/sh >> /etc/passwd; echo app:x:8: >> /etc/group; mv /a /moved; chown 5:5 /b;
            sed -i 's/^lab:/lab:!/' /etc/shadow; echo other > /etc/hostname"}"#,
        "hostname: sbc\nusers: {lab: {password_hash: $6$a$b, groups: [app]}}",
    );
    build(&rig, "card");
    assert_eq!(["/moved", "/b"].map(|path| stat(&rig, "p1", path)), ["0644 7:8", "0644 5:5"]);
    assert!(debugfs(&rig, "p1", "cat /etc/shadow").contains("lab:!$6$a$b:"));
    assert!(debugfs(&rig, "p1", "cat /etc/group").contains("app:x:8:lab"));
    assert_eq!(debugfs(&rig, "p1", "cat /etc/hostname"), "other");
}
