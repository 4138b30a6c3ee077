//! squashfs, erofs, dm-verity and RAUC bundles, judged by unsquashfs, fsck.erofs, veritysetup and rauc.

use super::support::{Rig, need_root};
use serde_json::Value;

/// A system with files of every length that matters, in the folder `tree`.
const TREE: &str = "mkdir -p tree/etc/init.d tree/sbin tree/usr tree/lib tree/many tree/empty; cd tree
    echo init >sbin/init; echo true >etc/init.d/rcS; echo vendor >etc/hostname; : >etc/nothing
    seq 50000 >usr/text; cp usr/text usr/copy; ln usr/text usr/hard; ln -s ../usr/text etc/link; mkfifo etc/pipe
    head -c 9000 /dev/urandom >usr/noise; seq 9000 | cat usr/noise - usr/noise >usr/mixed; head -c 8192 usr/text >usr/whole
    echo start >usr/sparse; truncate -s 1200K usr/sparse; echo end >>usr/sparse
    (cd many; seq -f 'a-name-that-is-long-enough-%g' 400 | xargs touch); echo first >'many/+'
    chmod 4750 sbin/init; chmod 1777 empty; find . -exec touch -h -d @1500000000 {} +; cd ..";

/// Prints all that can be extracted of the current folder.
const LIST: &str = "find . -mindepth 1 ! -path './etc/boardrig*' ! -path ./etc -printf '%p %y %m %n %Ts %l\\n' | sort
    find . -type f ! -path './etc/boardrig/*' -exec sha256sum {} + | sort";

/// Builds an image, and leaves its partitions as `p1`, `p2` and so on.
#[track_caller]
fn build(rig: &Rig, name: &str) {
    rig.json(&["run", name], 0);
    super::check_card(rig, &format!("out/{name}/{name}.img"));
}

/// Makes the base image: a FAT with the folder `boot`, if there is one, and then these files, with 1 MiB to spare.
fn make_base(rig: &Rig, files: &str) {
    rig.sh(&format!(
        "mkdir -p recipes/files; rm -f recipes/files/base.img boot.fat; at=1; table=
        if [ -d boot ]; then mkfs.vfat -n BOOT -C boot.fat 1024; mcopy -i boot.fat boot/* ::; set -- boot.fat; fi
        for file in \"$@\" {files}; do
            dd if=$file of=recipes/files/base.img bs=1M seek=$at conv=notrunc,sparse status=none
            size=$(($(stat -c %s $file) / 1048576 + 2)); table=\"$table${{at}}MiB,${{size}}MiB\\n\"; at=$((at + size))
        done
        truncate -s ${{at}}M recipes/files/base.img; printf \"$table\" | sfdisk -q recipes/files/base.img"
    ));
}

fn on_base(partitions: &str) -> String {
    format!("kind: image\nname: card\nbase: ./files/base.img\npartitions: [{partitions}]\n")
}

fn manifest(rig: &Rig) -> Value {
    serde_json::from_str(&rig.read("out/card/card.manifest.json")).unwrap()
}

/// Asserts that a partition has the files of `tree`, as the filesystem's own tool extracts them.
#[track_caller]
fn assert_holds_tree(rig: &Rig, filesystem: &str, partition: &str) {
    // Only for root does unsquashfs keep the setuid bit.
    need_root();
    let is_squashfs = filesystem == "squashfs";
    let extract = if is_squashfs { "unsquashfs -q -n -d got" } else { "fsck.erofs --preserve-perms --extract=got" };
    rig.sh(&format!("rm -rf got; {extract} {partition}"));
    // fsck.erofs extracts a hard link as a copy, and clears the setuid bit when it sets the owner.
    let list = if is_squashfs {
        LIST.to_owned()
    } else {
        LIST.replace(" %n", "").replacen("| sort", "| sed 's/ 4750 / 750 /' | sort", 1)
    };
    rig.sh(&format!("(cd got; {list}) >got.txt; (cd tree; {list}) | diff - got.txt"));
}

#[test]
fn every_compression_is_written_as_the_tools_read_it() {
    // Debian 12's fsck.erofs has no other compressor.
    let kinds = ["none", "gzip", "xz", "zstd", "lz4", "lzo"].map(|compression| ("squashfs", compression));
    let kinds = [&kinds[..], &[("erofs", "none"), ("erofs", "lz4")]].concat();
    let mut recipe = "kind: image\nname: card\ntable: gpt\npartitions:\n".to_owned();
    for (filesystem, compression) in &kinds {
        recipe += &format!(
            "- {{name: {filesystem}-{compression}, filesystem: {filesystem}, compression: {compression},
                files: [{{from: ./files/tree.tar, to: /, unpack: true}}]}}\n"
        );
    }
    let rig = Rig::new(&recipe);
    rig.sh(&format!("{TREE}; mkdir -p recipes/files; tar -cf recipes/files/tree.tar -C tree ."));
    build(&rig, "card");
    for (number, (filesystem, compression)) in (1..).zip(kinds) {
        assert_holds_tree(&rig, filesystem, &format!("p{number}"));
        if filesystem == "squashfs" {
            let said =
                if compression == "none" { "Data is uncompressed" } else { &format!("Compression {compression}") };
            assert!(rig.sh(&format!("unsquashfs -s p{number}")).contains(said), "{compression}");
        }
    }
    let compressed = rig.sh("dump.erofs --path=/usr/text p8");
    assert!(compressed.contains("Links: 2") && compressed.contains("Layout: 1"), "{compressed}");
}

#[test]
fn a_changed_squashfs_keeps_its_files_and_settings() {
    let rig = Rig::new(&on_base("{name: root, number: 1, files: [{text: new, to: /etc/boardrig/new}]}"));
    rig.sh(TREE);
    for options in [
        "-comp xz -Xbcj arm,x86 -Xdict-size 16K -b 32K -always-use-fragments",
        "-comp gzip -Xcompression-level 1 -no-fragments -no-exports -b 4K",
        "-comp zstd -Xcompression-level 3 -b 1M -noI",
        "-comp lz4 -Xhc",
        "-comp lzo -noD",
    ] {
        rig.sh(&format!("mksquashfs tree fs -noappend -quiet -no-progress {options}"));
        make_base(&rig, "fs");
        build(&rig, "card");
        assert_holds_tree(&rig, "squashfs", "p1");
        assert_eq!(rig.read("got/etc/boardrig/new"), "new");
        let settings = |file| rig.sh(&format!("unsquashfs -s {file} | grep -v '^Found\\|^Number\\|^Filesystem size'"));
        assert_eq!(settings("p1"), settings("fs"));
    }
}

#[test]
fn erofs_with_the_newer_compressors_is_read_back() {
    let partition = |compression| {
        format!(
            "{{name: {compression}, filesystem: erofs, compression: {compression}, files: [{{from: ./files/tree, to: /}}]}}"
        )
    };
    let rig = Rig::new(&format!(
        "kind: image\nname: card\npartitions: [{}]",
        ["gzip", "xz", "zstd"].map(partition).join(", ")
    ));
    rig.sh(&format!("mkdir -p recipes/files; cd recipes/files; {TREE}; rm tree/etc/pipe"));
    rig.json(&["run"], 0);
    let reader = boardrig_image::Reader::open(&rig.path("out/card/card.img"), &Default::default()).unwrap();
    for (index, name) in ["gzip", "xz", "zstd"].into_iter().enumerate() {
        assert!(manifest(&rig)["partitions"][index]["size"].as_u64().unwrap() <= 1 << 20, "{name}");
        for path in ["/usr/text", "/usr/mixed", "/usr/sparse"] {
            let expected = std::fs::read(rig.path(&format!("recipes/files/tree{path}"))).unwrap();
            assert!(reader.file(Some(name), path).unwrap() == expected, "{name}:{path}");
        }
    }
}

#[test]
fn a_changed_erofs_keeps_its_files_and_gains_no_feature() {
    let rig = Rig::new(&on_base("{name: root, number: 1, files: [{text: new, to: /etc/boardrig/new}]}"));
    rig.sh(TREE);
    for options in ["", "--chunksize=4096", "-zlz4", "-zlz4hc -C65536", "-zlz4hc -Eztailpacking -T1500000000"] {
        rig.sh(&format!("mkfs.erofs --quiet {options} fs tree"));
        make_base(&rig, "fs");
        build(&rig, "card");
        assert_holds_tree(&rig, "erofs", "p1");
        assert_eq!(rig.read("got/etc/boardrig/new"), "new");
        let [before, after] =
            ["fs", "p1"].map(|file| rig.sh(&format!("dump.erofs -s {file} | grep 'features\\|UUID'")));
        assert!(after.split_whitespace().all(|word| before.contains(word)), "{before}\n{after}");
        assert_eq!(rig.sh("dump.erofs --path=/usr/text p1").contains("Layout: 1"), options.contains("-z"));
    }
}

/// A tar archive with what an ordinary user cannot make: devices, other owners and privileged xattrs.
const PRIVILEGED_TAR: &str = r#"mkdir -p recipes/files; /usr/bin/python3 -c '
import sys, tarfile
with tarfile.open("recipes/files/tree.tar", "w", format=tarfile.PAX_FORMAT) as archive:
    def add(name, **fields):
        member = tarfile.TarInfo(name)
        for key, value in fields.items(): setattr(member, key, value)
        archive.addfile(member)
    add("console", type=tarfile.CHRTYPE, devmajor=5, devminor=1, mode=0o600, gid=5)
    add("disk", type=tarfile.BLKTYPE, devmajor=259, devminor=70000, uid=100000, mtime=4000000000)
    add("ping", pax_headers={"SCHILY.xattr.security.selinux": "ping_t", "SCHILY.xattr.user.note": "n" * 300})
    add("link", type=tarfile.SYMTYPE, linkname="ping", pax_headers={"SCHILY.xattr.trusted.mark": "1"})
    if sys.argv[1:]:
        add("journal", type=tarfile.DIRTYPE, mode=0o750, pax_headers={"SCHILY.acl.access": "user::rwx,group::r-x,group:4:r-x,mask::r-x,other::---"})
'"#;

#[test]
fn owners_devices_xattrs_and_acls_are_written_and_read_back() {
    let recipe = |filesystem: &str| {
        format!(
            "kind: image\nname: first\npartitions:
            - {{name: root, filesystem: {filesystem}, files: [{{from: ./files/tree.tar, to: /, unpack: true}}]}}
---\nkind: image\nname: card\nbase: first:first.img\npartitions: [{{name: root, number: 1, filesystem: ext4, size: 8MiB, from: ./files/fs}}]"
        )
    };
    for (filesystem, acl) in [("squashfs", ""), ("erofs", "acl")] {
        let rig = Rig::new(&recipe(filesystem));
        rig.sh(&format!("{PRIVILEGED_TAR} {acl}; : >recipes/files/fs"));
        build(&rig, "first");
        if filesystem == "squashfs" {
            let listed = rig.sh("TZ=UTC unsquashfs -lln p1 | tr -s ' '");
            assert!(listed.contains("crw------- 0/5 5, 1 ") && listed.contains(" 100000/0 "), "{listed}");
            assert!(listed.contains("2096-10-02 07:06 squashfs-root/disk"), "{listed}");
            rig.sh("unsquashfs -q -n -user-xattrs -d got p1 ping 2>&1 || :");
            assert_eq!(rig.sh("getfattr --only-values -n user.note got/ping"), "n".repeat(300));
        } else {
            assert!(rig.sh("fsck.erofs p1; dump.erofs --path=/disk p1").contains("Uid: 100000"));
        }
        rig.sh("cp p1 recipes/files/fs");
        build(&rig, "card");
        let first: Value = serde_json::from_str(&rig.read("out/first/first.manifest.json")).unwrap();
        for path in ["/console", "/disk", "/ping", "/link", "/journal"] {
            assert_eq!(manifest(&rig)["partitions"][0]["files"][path], first["partitions"][0]["files"][path]);
        }
        assert_eq!(super::debugfs(&rig, "p1", "ea_list /journal").contains("posix_acl_access"), acl == "acl");
    }
    let rig = Rig::new(&recipe("squashfs"));
    rig.sh(&format!("{PRIVILEGED_TAR} acl; : >recipes/files/fs"));
    rig.run(&["run", "first"]).exits(1).says("/journal: squashfs cannot store its ACL");
}

const SLOTS: &str = r#"
kind: image
name: card
table: gpt
partitions:
  - name: boot
    filesystem: fat
    size: 2MiB
    files:
      - {text: 'dm-mod.create="@verity:root_a:dm_mod_create@" root=/dev/dm-0', to: /cmdline.txt}
      - {from: ./files/uEnv.txt, to: /}
  - {name: root_a, filesystem: squashfs, compression: zstd, verity: true, files: &root [{from: ./files/tree, to: /}]}
  - {name: root_b, filesystem: squashfs, compression: zstd, verity: true, files: *root}
  - {name: app, filesystem: erofs, verity: true, files: [{text: "@verity:root_b:salt@", to: /salt}]}
---
kind: step
name: update
extends: rauc-bundle
inputs: {image: card, certificate: ./files/cert.pem, keyring: ./files/cert.pem}
params: {compatible: Acme Camera, version: 1.10, slots: {rootfs: root_a, boot: boot}}
secrets: {RAUC_KEY: {env: SIGNING_KEY}}
"#;

#[test]
fn slots_with_verity_rebuild_and_are_bundled_without_root() {
    let mut rig = Rig::new(SLOTS);
    rig.write("recipes/files/uEnv.txt", "b=@verity:root_b:root_hash@ @verity:root_b:hash_offset@\n");
    rig.sh(&format!("cd recipes/files; {TREE}; rm tree/etc/pipe; head -c 600000 /dev/urandom >tree/usr/two-levels"));
    let key = rig.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -keyout - -out recipes/files/cert.pem");
    rig.set_env("SIGNING_KEY", &key);
    let script = "boardrig run card; cp out/card/card.img first.img; rm -rf out .boardrig
        taskset -c $(taskset -cp $$ | sed 's/.*[ ,-]//') boardrig run card update; cmp first.img out/card/card.img";
    rig.without_root(script).wait().exits(0);

    super::check_card(&rig, "first.img");
    let partitions = manifest(&rig)["partitions"].take();
    let field = |index: usize, name: &str| partitions[index]["verity"][name].to_string().replace('"', "");
    for index in 1..4 {
        let [hash, offset, salt, blocks] =
            ["root_hash", "hash_offset", "salt", "data_blocks"].map(|name| field(index, name));
        let file = format!("p{}", index + 1);
        rig.sh(&format!("veritysetup verify {file} {file} {hash} --hash-offset={offset}"));
        // What the kernel gets, which does not read the superblock.
        let table = field(index, "table");
        let start: u64 = table.split(' ').nth(9).unwrap().parse().unwrap();
        assert!(table.ends_with(&format!(" 4096 4096 {blocks} {start} sha256 {hash} {salt}")), "{table}");
        let options = format!("--no-superblock --salt={salt} --data-blocks={blocks} --hash-offset={}", start * 4096);
        rig.sh(&format!("veritysetup verify {file} {file} {hash} {options}"));
    }
    rig.sh("cmp p2 p3; fsck.erofs --extract=app p4");
    assert_eq!(rig.read("app/salt"), field(2, "salt"));
    assert_eq!(rig.sh("mtype -i p1 ::uEnv.txt"), format!("b={} {}", field(2, "root_hash"), field(2, "hash_offset")));
    let cmdline = rig.sh("mtype -i p1 ::cmdline.txt");
    assert_eq!(cmdline, format!("dm-mod.create=\"root_a,,,ro,{}\" root=/dev/dm-0", field(1, "table")));
    assert!(cmdline.contains(&format!("PARTUUID={} ", rig.sh("sfdisk --part-uuid first.img 2").to_lowercase())));

    let info = rig.sh("cp out/update/update.raucb .; rauc info --keyring=recipes/files/cert.pem update.raucb");
    let sums = rig.sh("sha256sum p1 p2 | cut -c-64");
    for expected in ["'Acme Camera'", "'1.10'", "verity", "[rootfs]", "boot.vfat"].into_iter().chain(sums.lines()) {
        assert!(info.contains(expected), "{expected}: {info}");
    }
    let secret_line = key.lines().nth(2).unwrap();
    assert_eq!(rig.sh(&format!("grep -rlF -- '{secret_line}' .. || :")), "");
    // The tree has a file that others may not read.
    assert_eq!(rig.sh("stat -c %a out/update/update.raucb"), "600");
    rig.without_root("chmod -R a+r recipes/files/tree; rm -rf out .boardrig; boardrig run update").wait().exits(0);
    assert_eq!(rig.sh("stat -c %a out/update/update.raucb"), "644");
}

#[test]
fn a_placeholder_that_cannot_be_filled_is_an_error() {
    for (boot, root, said) in [
        ("@verity:roots:root_hash@", "", "names no partition with `verity: true`"),
        ("@verity:root:hash@", "", "names no field"),
        ("@verity:root", "", "incomplete"),
        ("", "@verity:root:salt@", "depends on this file itself"),
    ] {
        let rig = Rig::new(&format!(
            "kind: image\nname: card\npartitions:
            - {{name: boot, filesystem: fat, size: 1MiB, files: [{{text: '{boot}', to: /cmdline.txt}}]}}
            - {{name: root, filesystem: squashfs, verity: true, files: [{{text: '{root}', to: /file}}]}}"
        ));
        rig.run(&["run"]).exits(1).says(said);
    }
}

#[test]
fn a_bases_verity_tree_is_never_left_stale() {
    let change = "name: root, number: 2, files: [{text: new, to: /etc/new}]";
    let rig = Rig::new(&on_base(&format!("{{{change}}}")));
    rig.sh(&format!(
        "{TREE}; mkdir boot; mksquashfs tree fs -quiet -no-progress; mke2fs -q -t ext4 -d tree ext 4M
        veritysetup format fs fs --hash-offset=$(stat -c %s fs) | sed -n 's/^Root hash:\\s*/roothash=/p' >boot/cmdline.txt
        veritysetup format ext hashes; cat ext hashes >both
        veritysetup format --no-superblock ext bare; cat ext bare >both-bare"
    ));
    for files in ["ext hashes", "ext bare", "both", "both-bare", "fs"] {
        make_base(&rig, files);
        let said = if files.contains(' ') { "partition `3` has its dm-verity tree" } else { "it has a dm-verity tree" };
        rig.run(&["run"]).exits(1).says(said);
    }
    rig.recipes(&on_base(&format!("{{{change}, verity: true}}")));
    rig.run(&["run"]).exits(1).says("cmdline.txt still has its old root hash");

    let edit =
        "{edit: /cmdline.txt, replace: [{regex: '=.*', with: '=@verity:root:root_hash@ @verity:root:hash_offset@'}]}";
    rig.recipes(&on_base(&format!("{{{change}, verity: true}}, {{name: boot, files: [{edit}]}}")));
    build(&rig, "card");
    rig.sh("set -- $(mtype -i p1 ::cmdline.txt | cut -d= -f2); veritysetup verify p2 p2 $1 --hash-offset=$2");
    assert_eq!(rig.sh("unsquashfs -cat p2 etc/new"), "new");
}

#[test]
fn what_would_be_lost_or_misread_is_refused_by_name() {
    let rig = Rig::new(&on_base("{name: root, number: 1, files: [{text: new, to: /etc/new}]}"));
    rig.sh(TREE);
    for (script, said) in [
        (
            "mksquashfs tree fs -comp lz4; truncate -s %64K fs; mke2fs -q -t ext4 overlay 2M; cat overlay >>fs",
            "lose the ext4 behind its filesystem",
        ),
        ("mksquashfs tree/etc fs -comp lzma", "the compressor lzma"),
        ("mkfs.erofs -zlz4 -Elegacy-compress fs tree", "0padding"),
        (": >blob; mkfs.erofs --chunksize=4096 --blobdev=blob fs tree", "data on other devices"),
    ] {
        rig.sh(&format!("rm -f fs; {script}"));
        make_base(&rig, "fs");
        rig.run(&["run"]).exits(1).says(said);
    }
}

#[test]
fn an_old_salt_is_not_left_beside_the_new_root_hash() {
    let rig = Rig::new("");
    rig.sh("mkdir boot tree; seq 90000 >tree/text; mksquashfs tree fs -quiet -no-progress
        veritysetup format fs fs --hash-offset=$(stat -c %s fs) >said
        echo hash=$(sed -n 's/^Root hash://p' said) salt=$(sed -n 's/^Salt://p' said) >boot/table");
    make_base(&rig, "fs");
    let root = "{name: root, number: 2, verity: true, files: [{text: new, to: /new}]}";
    let recipe = |regex: &str| {
        let edit = format!("{{edit: /table, replace: [{{regex: '{regex}', with: '@verity:root:root_hash@'}}]}}");
        on_base(&format!("{root}, {{name: boot, files: [{edit}]}}"))
    };
    rig.recipes(&recipe("hash= *[0-9a-f]+"));
    rig.run(&["run"]).exits(1).says("still has its old salt").says("@verity:root:dm_mod_create@");
    rig.recipes(&recipe("hash=.*"));
    build(&rig, "card");
}

#[test]
fn data_behind_an_ext_or_fat_filesystem_is_kept_or_its_loss_refused() {
    for make in ["mke2fs -q -t ext4 fs 2M", "mkfs.vfat -C fs 2048"] {
        let change = "name: data, number: 1, files: [{text: new, to: /new}]";
        let rig = Rig::new(&on_base(&format!("{{{change}}}")));
        rig.sh(&format!("{make}; truncate -s 2560K fs; echo CALIBRATION >>fs; echo note >note; chmod 644 note"));
        make_base(&rig, "fs");
        build(&rig, "card");
        rig.sh("cp recipes/files/base.img sd");
        rig.json(&["flash", "out/card/card.img", "--to", "sd", "--yes", "--file", "1:/note=note"], 0);
        rig.sh("for card in out/card/card.img sd; do cmp -i 3M $card recipes/files/base.img; done");
        rig.recipes(&on_base(&format!("{{{change}, grow: 1MiB}}")));
        rig.run(&["run"]).exits(1).says("behind its filesystem, at offset 2621440").says("overwrite: true");
        rig.recipes(&on_base(&format!("{{{change}, grow: 1MiB, overwrite: true}}")));
        build(&rig, "card");
    }
}
