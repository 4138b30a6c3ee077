//! What must differ from board to board.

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

const KEYGEN: &str = "ssh-keygen -q -t ed25519 -N '' -f";

#[test]
fn keys_are_found_by_configuration_and_by_content() {
    let rig = with_root("{from: ./files/root.tar, to: /, unpack: true}", "");
    rig.write("root/etc/ssh/sshd_config", "Include sshd_config.d/*.conf\r\n#HostKey /etc/unused\r\n");
    rig.write("root/etc/ssh/sshd_config.d/vendor.conf", "hostkey = \"/usr/share/vendor/device rsa\"\n");
    rig.write("root/etc/default/dropbear", "DROPBEAR_ARGS=\"-p 22 -r /usr/share/vendor/bear\"\n");
    rig.write("root/etc/init.d/rcS", "[ -r /etc/default/dropbear ] && . /etc/default/dropbear\n");
    rig.write("root/etc/unused", "no key");
    rig.write("root/etc/wireguard/wg0.conf", format!("[Interface]\nPrivateKey = {}=\n", "A".repeat(43)));
    rig.write("root/var/lib/systemd/random-seed", "seed");
    rig.sh(&format!(
        "cd root; mkdir -p usr/share/vendor usr/lib/python3 opt/sdk/tests home/pi/.ssh ../recipes/files
        {KEYGEN} 'usr/share/vendor/device rsa'; {KEYGEN} home/pi/.ssh/id; dropbearkey -t ecdsa -f usr/share/vendor/bear 2>&1
        openssl genpkey -algorithm ed25519 | tee etc/agent.pem opt/sdk/tests/key.pem > usr/lib/python3/example.pem
        tar -cf ../recipes/files/root.tar ."
    ));
    let named = |outcome: support::Outcome| {
        let error = outcome.field("image/card", "error");
        let mut paths =
            Vec::from_iter(error.split("root:").skip(1).map(|path| path.trim_end_matches([',', ' ']).to_owned()));
        paths.sort();
        paths
    };
    let lasting = ["/etc/agent.pem", "/etc/wireguard/wg0.conf", "/home/pi/.ssh/id"];
    let renewed = ["/usr/share/vendor/bear", "/usr/share/vendor/device rsa", "/var/lib/systemd/random-seed"];
    assert_eq!(named(rig.json(&["run", "card"], 1)), [lasting, renewed].concat());
    let files = "{from: ./files/root.tar, to: /, unpack: true}";
    rig.recipes(&root_recipe(files, "first_boot: true"));
    assert_eq!(named(rig.json(&["run", "card"], 1)), lasting);

    rig.recipes(&root_recipe(files, "first_boot: true\nallow: [private-keys]"));
    build(&rig, "card");
    assert_eq!(renewed.map(|path| debugfs(&rig, "p1", &format!("cat \"{path}\""))), [""; 3]);
    assert!(debugfs(&rig, "p1", "cat /etc/default/dropbear").contains("-r"));
    // The board makes the keys where its configuration looks for them.
    rig.sh("mkdir -p board/bin; debugfs -R 'rdump /etc /usr board' p1 2>&1");
    let script = rig.read("board/usr/sbin/boardrig-first-boot");
    let part = script.split_once("# The keys that").unwrap().1.split_once("\nfi\n").unwrap().0;
    rig.sh(&format!("cd board; sed -i 's| /| ./|' etc/boardrig/host-keys\n#{}\nfi", part.replace("/etc/", "etc/")));
    assert!(rig.sh("ssh-keygen -lf 'board/usr/share/vendor/device rsa'").ends_with("(RSA)"));
    assert!(rig.sh("dropbearkey -y -f board/usr/share/vendor/bear").contains("ssh-ed25519 "));
}

#[test]
fn a_key_that_an_entry_copies_is_meant_and_keeps_the_image_private() {
    let rig = with_root("{from: ./files/client.pem, to: /etc/client.pem}", "");
    rig.sh("mkdir recipes/files; openssl genpkey -algorithm ed25519 -out recipes/files/client.pem; chmod 600 recipes/files/*");
    rig.json(&["run", "card"], 0);
    assert_eq!(rig.sh("find out/card .boardrig -size +1M -perm /077"), "");
    assert_eq!(rig.sh("find out/card -size +1M"), "out/card/card.img");
}

#[test]
fn keys_are_found_in_an_initramfs_a_test_users_home_and_other_programs_files() {
    let rig = with_root("{from: ./files/root.tar, to: /, unpack: true}", "first_boot: true");
    rig.sh(&format!(
        "mkdir -p recipes/files early initrd/etc/dropbear root/boot root/home/test root/etc/wireguard
        echo key > initrd/etc/dropbear/dropbear_rsa_host_key; echo microcode > early/cpu
        (cd early; find . | cpio -oH newc) 2>/dev/null | tee root/boot/initrd.img-clean > root/boot/initrd.img-1
        (cd initrd; find . | cpio -oH newc) 2>/dev/null | zstd >> root/boot/initrd.img-1
        {KEYGEN} root/home/test/id; sed 's/^/    /' root/home/test/id > root/etc/agent.yaml
        openssl rand -base64 32 | tee root/etc/wireguard/publickey > root/etc/wireguard/privatekey
        tar -cf recipes/files/root.tar -C root ."
    ));
    let error = rig.json(&["run", "card"], 1).field("image/card", "error");
    assert!(
        error.ends_with(
            "root:/etc/agent.yaml, root:/etc/wireguard/privatekey, root:/home/test/id, root:/boot/initrd.img-1"
        ),
        "{error}"
    );
}
