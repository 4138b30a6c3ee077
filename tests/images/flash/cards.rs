//! A card's own hostname, keys and files, read back with debugfs, `ssh-keygen` and `dropbearkey`.

use super::*;

const CARD: u64 = 11 << 20;

/// A project with `v.img`, a vendor's card: FAT, two root slots that share a host key, and a data partition.
fn with_vendor_image() -> Rig {
    let rig = Rig::new("");
    rig.sh(r"mkdir -p r/etc/ssh r/sbin r/usr/sbin r/home/pi; touch r/sbin/init r/usr/sbin/sshd r/usr/sbin/dropbear
        ln -s /var/run/dropbear r/etc/dropbear; echo 0123456789abcdef0123456789abcdef > r/etc/machine-id
        printf 'root:x:0:0::/root:/bin/sh\npi:x:1000:1001::/home/pi:/bin/sh\n' > r/etc/passwd
        echo 'LABEL=data /data ext4 defaults' > r/etc/fstab
        ssh-keygen -q -t ed25519 -N '' -f r/etc/ssh/ssh_host_ed25519_key; ssh-keygen -q -t ed25519 -N '' -f me
        mkfs.vfat -C -n BOOT f1 2048 > /dev/null; mke2fs -q -t ext4 -L data f4 2M
        mke2fs -q -t ext4 -L rootfs_a -d r f2 3M; mke2fs -q -t ext4 -L rootfs_b -d r f3 3M
        head -c 1M /dev/zero | cat - f1 f2 f3 f4 > v.img; printf ',2M,c\n,3M\n,3M\n,2M\n' | sed '1s/^/2048/' | sfdisk -q --wipe-partitions never v.img
        echo TOP-SECRET > secret; chmod 600 secret; echo public > note; chmod 644 note");
    used_card(&rig, "sd", CARD);
    rig
}

fn flash(rig: &Rig, card: &str, options: &str) -> Outcome {
    let args = format!("flash v.img --to {card} --yes --log log {options}");
    rig.run(&Vec::from_iter(args.split_whitespace()))
}

fn log(rig: &Rig) -> Vec<Value> {
    rig.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn both_slots_get_the_hostname_keys_and_files_and_the_log_has_no_secret() {
    let rig = with_vendor_image();
    let sha256 = rig.sh("sha256sum < v.img | cut -c-64");
    let options = "--hostname sbc-7 --host-keys --ssh-key pi=me.pub --file /etc/token=secret \
                   --file boot:/=note --file data:/a/b=note,mode=0640,owner=pi";
    flash(&rig, "sd", options).exits(0).says("host key  SHA256:");
    check_card(&rig, "sd");
    let record = log(&rig).remove(0);
    for slot in ["p2", "p3"] {
        assert_eq!(debugfs(&rig, slot, "cat /etc/hostname"), "sbc-7");
        assert_eq!(debugfs(&rig, slot, "cat /home/pi/.ssh/authorized_keys"), rig.read("me.pub").trim());
        assert_eq!(stat(&rig, slot, "/home/pi/.ssh/authorized_keys"), "0600 1000:1001");
        assert_eq!(stat(&rig, slot, "/etc/token"), "0600 0:0");
        assert_eq!(stat(&rig, slot, "/etc/ssh/ssh_host_rsa_key"), "0600 0:0");
        for (kind, logged) in ["ed25519", "ecdsa", "rsa"].iter().zip(record["host_keys"].as_array().unwrap()) {
            // Signing proves the private half, and dropbear's file must convert to the same key.
            let public = rig.sh(&format!(
                "umask 077; rm -f k k.sig; debugfs -R 'cat /etc/ssh/ssh_host_{kind}_key' {slot} > k 2>/dev/null
                debugfs -R 'cat /etc/dropbear/dropbear_{kind}_host_key' {slot} > d 2>/dev/null
                dropbearconvert dropbear openssh d converted 2>/dev/null
                for key in k converted; do
                    ssh-keygen -q -Y sign -n test -f $key < note > k.sig
                    ssh-keygen -q -Y check-novalidate -n test -s k.sig < note > /dev/null; ssh-keygen -y -f $key
                done | cut -d' ' -f1,2 | uniq"
            ));
            assert_eq!(logged["public_key"], public);
            assert_eq!(logged["fingerprint"], rig.sh("ssh-keygen -l -f k | cut -d' ' -f2"));
        }
    }
    let machine_id = debugfs(&rig, "p2", "cat /etc/machine-id");
    assert_eq!((machine_id.len(), &machine_id), (32, &debugfs(&rig, "p3", "cat /etc/machine-id")));
    assert_eq!(rig.sh("grep -caF -e \"$(sed -n 4p r/etc/ssh/*_key)\" -f r/etc/machine-id sd || :"), "0");
    assert_eq!(rig.sh("mtype -i p1 ::note"), "public");
    assert_eq!(stat(&rig, "p4", "/a/b"), "0640 1000:1001");
    assert_eq!(record["image"]["sha256"], sha256);
    assert_eq!(rig.sh("sha256sum < v.img | cut -c-64"), sha256);
    assert_eq!(record["files"][0]["path"], "/etc/token");
    assert_eq!(rig.sh("grep -c -e TOP-SECRET -e PRIVATE -e $(sha256sum < secret | cut -c-12) log || :"), "0");

    flash(&rig, "sd", &format!("--check {options}"))
        .exits(0)
        .says(record["host_keys"][0]["fingerprint"].as_str().unwrap());
    flash(&rig, "sd", &format!("--check {}", options.replace("sbc-7", "sbc-8"))).exits(1).says("differs");
    rig.sh("at=$(grep -abo 'BEGIN OPENSSH' sd | head -1 | cut -d: -f1); printf '#' | dd of=sd bs=1 seek=$((at + 99)) conv=notrunc status=none");
    flash(&rig, "sd", &format!("--check {options}")).exits(1).says("no host keys that log knows");
    flash(&rig, "sd", "--host-keys").exits(0);
    assert_ne!(log(&rig)[1]["host_keys"][0], record["host_keys"][0]);
}

#[test]
fn a_recipes_card_is_changed_through_its_block_map_and_logged_in_the_users_home() {
    let rig = two_partitions("compress: zstd\n");
    for image in ["card", "out/card/card.img.zst"] {
        used_card(&rig, "sd", SIZE);
        let flashed = rig.json(&["flash", image, "--to", "sd", "--yes", "--hostname", "one"], 0).json();
        assert!(flashed["written"].as_u64().unwrap() < SIZE / 2, "{flashed}");
        check_card(&rig, "sd");
        assert_eq!(debugfs(&rig, "p2", "cat /etc/hostname"), "one");
        rig.sh("debugfs -R 'cat /opt/model.bin' p2 | cmp - recipes/files/root/opt/model.bin");
    }
    rig.sh("cp ../home/.local/state/boardrig/flashed.jsonl log; cd out/card; sha256sum -c card.sha256");
    let manifest: Value = serde_json::from_str(&rig.read("out/card/card.manifest.json")).unwrap();
    assert_eq!(log(&rig)[0]["image"]["sha256"], manifest["image"]["sha256"]);
    assert_eq!(log(&rig)[1]["image"]["identity"], manifest["identity"]);
}

#[test]
fn a_hostname_is_not_given_to_a_second_card() {
    let rig = with_vendor_image();
    used_card(&rig, "second", CARD);
    flash(&rig, "sd", "--hostname one").exits(0);
    flash(&rig, "second", "--hostname ONE").exits(2).says("--reuse-hostname");
    assert!(is_untouched(&rig, "second", CARD));
    flash(&rig, "sd", "--hostname two").exits(0);
    flash(&rig, "second", "--hostname one").exits(0);
    flash(&rig, "second", "--hostname two --reuse-hostname").exits(0);
    assert_eq!(log(&rig).len(), 4);
}

#[test]
fn a_batch_is_read_as_spreadsheets_save_it() {
    let rig = with_vendor_image();
    rig.write("batch/keys/7.key", "seven");
    rig.write("sheet", "Batch 12;;;;\r\n;;;;\r\nID;Host name;Notes;file /etc/key;text data:/serial\r\n06;sbc-6;;-;a\r\n07; sbc-7 ;\"red; big\";keys\\7.key;SN 7\r\n");
    rig.sh("iconv -t UTF-16 sheet > batch/cards.csv");
    flash(&rig, "sd", "--cards batch/cards.csv --card 07").exits(0).says("not used: Notes");
    check_card(&rig, "sd");
    assert_eq!(debugfs(&rig, "p3", "cat /etc/hostname"), "sbc-7");
    assert_eq!(debugfs(&rig, "p3", "cat /etc/key"), "seven");
    assert_eq!(debugfs(&rig, "p4", "cat /serial"), "SN 7");
    assert_eq!(log(&rig)[0]["card"], "07");
    for (sheet, why) in [
        ("id,hostname\r\n1,a\r\n2,A\r\n", "lines 2 and 3 have the same hostname"),
        ("id,hostnme\n1,a\n", "`hostnme` is not understood"),
        ("id,hostname\n1,\n", "the cell is empty"),
        ("id,hostname\n1,a,b\n", "more cells than the header"),
        ("id,hostname\n01,a\n", "no card `1`"),
    ] {
        rig.write("bad.csv", sheet);
        flash(&rig, "sd", "--cards bad.csv --card 1").exits(2).says(why);
    }
}

#[test]
fn a_change_that_the_board_would_not_get_is_refused_with_the_card_untouched() {
    let rig = with_vendor_image();
    rig.sh("cut -c-60 me.pub > cut.pub");
    for (options, why) in [
        ("--hostname a_b", "not a hostname"),
        ("--ssh-key pi=me", "a private key"),
        ("--ssh-key pi=cut.pub", "not a whole public SSH key"),
        ("--file /data/x=note", "mounts LABEL=data on /data"),
        ("--file boot:/x=secret", "everyone on the board could read"),
        ("--file bot:/x=note", "did you mean `BOOT`?"),
        ("--file /x=note,mod=600", "no option `mod`"),
        ("--file /x=absent", "cannot read absent"),
    ] {
        flash(&rig, "sd", options).exits(2).says(why);
    }
    flash(&rig, "sd", "--ssh-key pie=me.pub").exits(1).says("did you mean `pi`?");
    rig.sh("cp v.img plain.img; veritysetup format f2 hashes > /dev/null
        dd if=hashes of=v.img bs=1M seek=1 conv=notrunc status=none");
    flash(&rig, "sd", "--hostname a").exits(2).says("dm-verity");
    rig.sh("cp plain.img v.img; mksquashfs r ro -quiet -no-progress
        for at in 3 6; do dd if=ro of=v.img bs=1M seek=$at conv=notrunc status=none; done");
    flash(&rig, "sd", "--hostname a").exits(2).says("squashfs").says("the image has: BOOT, data");
    assert!(is_untouched(&rig, "sd", CARD));
    flash(&rig, "sd", "--file data:/hostname=note").exits(0);
}

#[test]
fn keys_go_where_sshd_reads_them_and_not_under_a_mount() {
    let rig = with_vendor_image();
    let change_root = |script: &str| {
        rig.sh(&format!(
            "(cd r/etc; {script}); rm f2; mke2fs -q -t ext4 -d r f2 3M
            for at in 3 6; do dd if=f2 of=v.img bs=1M seek=$at conv=notrunc status=none; done"
        ))
    };
    change_root(
        "printf 'Include more/*\\nAuthorizedKeysFile .ssh/ignored\\nMatch User root\\nAuthorizedKeysFile %%h/k/%%%%\\n' >ssh/sshd_config
        mkdir ssh/more; echo 'AuthorizedKeysFile /etc/keys/%u' >ssh/more/a
        echo 'HostKey /var/run/ssh/key' >ssh/sshd_config_readonly",
    );
    flash(&rig, "sd", "--host-keys --ssh-key pi=me.pub --ssh-key root=me.pub").exits(0);
    check_card(&rig, "sd");
    for (path, access) in [("/etc/keys/pi", "0644 0:0"), ("/root/k/%", "0600 0:0")] {
        assert_eq!(debugfs(&rig, "p2", &format!("cat {path}")), rig.read("me.pub").trim());
        assert_eq!(stat(&rig, "p2", path), access);
    }
    change_root(
        "echo 'HostKey /run/key' >ssh/sshd_config; ln -s ../tmp/later volatile; mkdir -p systemd/system/local-fs.target.wants
        cd systemd/system; printf '[Mount]\\nWhat=/dev/sda4\\nWhere=/home\\n' >home.mount; ln -s ../home.mount *.wants",
    );
    flash(&rig, "sd", "--host-keys").exits(2).says("would not see /run/key");
    flash(&rig, "sd", "--file /etc/volatile/x=note").exits(2).says("start empty");
    flash(&rig, "sd", "--ssh-key pi=me.pub").exits(2).says("home.mount mounts /dev/sda4 on /home");
}
