//! A base's ext and FAT filesystems are changed, and e2fsprogs and dosfstools must find all else as it was.

use crate::support::Rig;
use crate::*;

/// A tree with every structure that ext has: a hash tree, an extent tree or indirect lists, and both kinds of link.
const TREE: &str = r#"mkdir -p tree/etc tree/many tree/tiny tree/lost+found; cd tree
    echo vendor > etc/hostname; echo saved > 'lost+found/#12'; echo SECRET-WORD > etc/secret; echo x > tiny/x
    seq 70000 > tool; ln tool twin; ln -s tool short; ln -s $(printf 'l%.0s' $(seq 90)) long
    seq -f 'many/é-a-name-that-is-longer-than-one-round-of-the-hash-%g' 300 | xargs touch
    for at in 0 3 40 300 900 1500 70000; do printf island | dd of=holes bs=1K seek=$at status=none; done"#;

const DETAILS: &str = "sif /tool flags 0xF0
sif /etc/hostname uid 70000
mknod null c 1 3
mknod disk b 259 4000";

/// Makes `base.img` with the file `fs` as its only partition.
pub fn base_of(rig: &Rig, kind: &str) {
    rig.sh(&format!(
        "truncate -s 1M base.img; dd if=fs of=base.img bs=1M seek=1 conv=sparse status=none
        echo 2048,,{kind} | sfdisk -q base.img"
    ));
}

/// A project whose base is what this command makes of `tree` in the file `fs`.
fn ext_base(make: &str) -> Rig {
    let rig = Rig::new("");
    rig.sh(TREE);
    rig.sh(&format!("{make} 2>&1"));
    base_of(&rig, "83");
    rig
}

fn change(rig: &Rig, partition: &str) {
    rig.recipes(&format!(
        "kind: image\nname: card\nbase: ../base.img\npartitions: [{{name: a, number: 1, {partition}}}]"
    ));
}

const SMALL_CHANGE: &str = "files: [{text: new, to: /etc/new}, {remove: /etc/secret}]";

/// What dumpe2fs says, without what depends on the files and these further lines.
fn settings(rig: &Rig, file: &str, without: &str) -> String {
    let of_files = "Free |Checksum:|Journal backup|Orphan file inode|Overhead|Journal sequence";
    rig.sh(&format!("dumpe2fs -h {file} 2>/dev/null | grep -Ev '^({of_files}{without})'"))
}

const OF_SIZE: &str = "|Inode count|Block count|Reserved block count|Reserved GDT|Inodes per group|Inode blocks per\
    |Backup block groups|First meta block";

/// What debugfs says of some files, without where they lie.
fn details(rig: &Rig, file: &str) -> String {
    rig.sh(&format!(
        r"for path in / tool twin etc/hostname short long null disk tiny; do
            echo stat $path; echo ea_list $path; done | debugfs -f - {file} 2>/dev/null |
        grep -Eo 'Type: .*Mode: +[0-7]+|User: +[0-9]+ +Group: +[0-9]+|Links: [0-9]+|mtime: \S+|Device.*|user\..*' |
        sed -E 's/:00000000$//' | sort"
    ))
}

#[track_caller]
fn assert_same_files(rig: &Rig) {
    rig.sh("rm -rf x; mkdir x; debugfs -R 'rdump / x' p1 2>/dev/null
        diff -r --no-dereference -x boardrig -x new -x secret -x null -x disk tree x; [ \"$(cat x/etc/new)\" = new ]");
    assert_eq!(rig.sh("grep -c SECRET-WORD out/card/card.img || :"), "0", "a removed file leaves no trace");
}

/// Changes a base that mke2fs makes with these options: at its size, and grown.
fn keeps_all(options: &str) {
    println!("{options}");
    let rig = ext_base(&format!("mke2fs -q -L vendor {options} -d tree fs 20M"));
    let mut requests = DETAILS.replace("0xF0", if options.contains("-t ext4") { "0x800F0" } else { "0xF0" });
    if !options.contains("-r 0") {
        let wide = "w".repeat(300);
        requests +=
            &format!("\nea_set /tool user.note kept\nea_set /short user.wide {wide}\nea_set /null user.wide {wide}");
        requests += "\nsif /tool mtime_extra 4000";
    }
    rig.write("requests", requests);
    rig.sh("debugfs -w -f requests fs 2>&1; e2fsck -fyD fs || [ $? = 1 ]");
    base_of(&rig, "83");

    change(&rig, SMALL_CHANGE);
    build(&rig, "card");
    assert_eq!(settings(&rig, "p1", ""), settings(&rig, "fs", ""));
    assert_eq!(details(&rig, "p1"), details(&rig, "fs"));
    assert!(debugfs(&rig, "p1", "stat /tool").lines().next().unwrap().ends_with("f0"), "chattr's flags stay");
    let is_indexed = |file: &str| debugfs(&rig, file, "htree /many").contains("Root node");
    assert_eq!(is_indexed("p1"), is_indexed("fs"));
    assert_same_files(&rig);

    change(&rig, &format!("grow: 131MiB, {SMALL_CHANGE}"));
    build(&rig, "card");
    assert_eq!(settings(&rig, "p1", OF_SIZE), settings(&rig, "fs", OF_SIZE));
    let bytes = rig.sh("dumpe2fs -h p1 2>/dev/null | awk '/^Block (count|size)/ {n = (n ? n : 1) * $3} END {print n}'");
    assert!(bytes.parse::<u64>().unwrap() > 150 << 20, "{bytes}");
    assert_same_files(&rig);
}

#[test]
fn ext4_for_an_old_boot_loader_keeps_its_features_and_settings() {
    keeps_all("-t ext4 -b 4096 -O ^metadata_csum,^64bit,uninit_bg -m 0 -e remount-ro -N 8192 -E stride=4 -J size=5");
}

#[test]
#[ignore = "slow"]
fn every_kind_of_ext_keeps_its_features_and_settings() {
    for options in [
        "-t ext2 -r 0 -b 1024",
        "-t ext2 -b 1024 -I 128",
        "-t ext3 -b 2048",
        "-t ext4 -b 1024",
        "-t ext4 -b 4096 -I 512 -O metadata_csum_seed,orphan_file,fast_commit",
        "-t ext4 -b 1024 -I 128 -O ^flex_bg,^sparse_super,^resize_inode,^filetype",
        "-t ext4 -b 1024 -g 512 -O meta_bg,^resize_inode",
        "-t ext4 -b 1024 -G 2 -O sparse_super2,^has_journal",
        "-t ext4 -b 4096 -O 64bit,^metadata_csum,uninit_bg,inline_data,encrypt,verity,ea_inode,large_dir",
        "-t ext4 -b 65536 -F -N 512 -O ^has_journal",
    ] {
        keeps_all(options);
    }
}

#[test]
#[ignore = "slow"]
fn resize2fs_can_grow_a_changed_filesystem_and_its_backups_are_sound() {
    let rig = ext_base("mke2fs -q -t ext4 -b 1024 -d tree fs 20M");
    change(&rig, SMALL_CHANGE);
    build(&rig, "card");
    rig.sh("e2fsck -fn -b 8193 p1; resize2fs -f p1 900M 2>&1; e2fsck -fn p1");
    assert_same_files(&rig);
}

#[test]
#[ignore = "slow"]
fn a_card_that_was_resized_into_meta_bg_shrinks_to_its_content() {
    let rig = ext_base(
        "mke2fs -q -t ext4 -b 1024 -g 1024 -O ^resize_inode -d tree fs 20M
        printf 'feature meta_bg\\nssv first_meta_bg 2\\n' | debugfs -w -f - fs; resize2fs -f fs 60M 2>&1; e2fsck -fn fs",
    );
    change(&rig, SMALL_CHANGE);
    build(&rig, "card");
    assert_eq!(settings(&rig, "p1", ""), settings(&rig, "fs", ""));
    change(&rig, &format!("free: 1KiB, {SMALL_CHANGE}"));
    let table = build(&rig, "card");
    assert!(table["partitions"][0]["size"].as_u64().unwrap() * 512 < 8 << 20, "{table}");
    assert_eq!(settings(&rig, "p1", OF_SIZE), settings(&rig, "fs", OF_SIZE));
    assert_same_files(&rig);
}

#[test]
#[ignore = "slow"]
fn a_folder_too_large_for_one_level_of_index_gets_two() {
    let rig = ext_base("mke2fs -q -t ext4 -b 1024 -N 500 -d tree fs 20M");
    rig.sh("mkdir more; seq -f more/%0200g 2000 | xargs touch");
    change(&rig, "files: [{from: ../more, to: /more}]");
    build(&rig, "card");
    assert!(debugfs(&rig, "p1", "htree /more").contains("Indirect levels: 1"));
    assert_eq!(rig.sh("debugfs -R 'ls -p /more' p1 2>/dev/null | grep -c /0000000"), "2000");
}

#[test]
fn what_cannot_be_written_is_refused_by_name_and_still_searched() {
    let make = "mke2fs -q -t ext4 -b 4096 -d tree fs 8M";
    let poke = |request: &str| format!("{make}; debugfs -w -R '{request}' fs");
    for (script, reason) in [
        (format!("{make} -O bigalloc -C 16384"), "bigalloc"),
        (format!("{make} -O quota"), "quota"),
        (poke("sif /tool flags 0x180000"), "verity, for /tool"),
        (poke("ssv state 3"), "having errors"),
        (poke("ssv last_orphan 12"), "not unmounted"),
        (poke("unlink /holes"), "1 of its files are in no folder"),
    ] {
        let rig = ext_base(&script);
        change(&rig, SMALL_CHANGE);
        rig.run(&["run"]).exits(1).says(reason);
        let reader = boardrig_image::Reader::open(&rig.path("base.img"), &Default::default()).unwrap();
        assert_eq!(reader.file(None, "/etc/hostname").unwrap(), b"vendor\n");
    }
}

#[test]
fn a_journal_with_changes_is_refused_with_commands_that_repair_it() {
    let rig = ext_base(
        "mke2fs -q -t ext4 -b 4096 -d tree fs 16M; head -c 4096 /dev/zero > block
        printf 'jo\\njw -b 4000 block\\njc\\n' | debugfs -w -f - fs",
    );
    change(&rig, SMALL_CHANGE);
    let refusal = rig.run(&["run"]).exits(1).says("its journal holds changes");
    let lines = refusal.stderr.lines().map(str::trim);
    let commands: Vec<_> =
        lines.filter(|line| line.starts_with("dd ") || line.starts_with("e2fsck ")).take(3).collect();
    rig.sh(&format!("set +e\n{}", commands.join("\n").replace("IMAGE", "base.img")));
    build(&rig, "card");
    assert_same_files(&rig);
}

#[test]
fn damage_that_a_checksum_shows_is_not_written_into_a_clean_filesystem() {
    let rig = ext_base("mke2fs -q -t ext4 -b 4096 -O metadata_csum -d tree fs 8M; cp fs sound");
    change(&rig, SMALL_CHANGE);
    for damage in [
        "zap_block -f /etc -o 33 -l 1 -p 65 0",
        "sif /tool checksum 1",
        "zap_block -o 12 -l 1 -p 7 1",
        "zap_block -o 1144 -l 1 -p 65 0",
    ] {
        rig.sh(&format!("cp sound fs; debugfs -w -n -R '{damage}' fs 2>&1"));
        base_of(&rig, "83");
        rig.run(&["run"]).exits(1).says("wrong checksum");
    }
}

/// A project whose base is a FAT of this many sectors, with MLO first and a hidden file.
fn fat_base(options: &str, sectors: u64) -> Rig {
    let rig = Rig::new("");
    rig.sh(&format!(
        "truncate -s {} fs; mkfs.fat {options} fs 2>&1; printf VENDOR | dd of=fs bs=1 seek=3 conv=notrunc status=none
        export MTOOLS_SKIP_CHECK=1
        for name in MLO 'zz long name 2.txt' 'zz long name 1.txt' config.txt; do echo \"$name\" | mcopy -i fs - \"::$name\"; done
        mmd -i fs ::overlays; mattrib -i fs +h +s +r -a ::config.txt",
        sectors * 512
    ));
    if options.contains("-F 32") {
        rig.sh("dd if=fs of=fs bs=512 count=1 seek=$((6 * $(od -An -j11 -N2 -tu2 fs) / 512)) conv=notrunc status=none");
    }
    base_of(&rig, "c");
    rig
}

const FAT_CHANGE: &str = "files: [{text: loader, to: /MLO}, {edit: /config.txt, append: [x]}, {text: a, to: /a.txt}]";

#[test]
fn a_changed_fat_keeps_its_boot_sector_and_its_entries() {
    for (options, sectors) in [
        ("-F 16 -a -n BOOT -g 255/63 -h 63 -R 3 -r 240 -M 0xF0", 32130),
        ("-F 32 -s 2 -f 1 -n BOOT", 140_000),
        ("-F 12 -S 2048", 4096),
    ] {
        let rig = fat_base(options, sectors);
        change(&rig, FAT_CHANGE);
        build(&rig, "card");
        rig.sh("cmp -n 512 fs p1");
        let listing = |file: &str| {
            rig.sh(&format!("mdir -a -i {file} :: | grep -E ' [0-9]{{4}}-' | cut -c1-12,42- | sed '/^ETC/d; s/ *$//'"))
        };
        assert_eq!(listing("p1"), format!("{}\nA        TXT a.txt", listing("fs")), "{options}");
        assert_eq!(rig.sh("mattrib -i p1 ::config.txt"), rig.sh("mattrib -i fs ::config.txt"));
        assert_eq!(rig.sh("mtype -i p1 ::MLO; mtype -i p1 ::config.txt"), "loaderconfig.txt\nx");
    }
}

#[test]
fn a_fat_grows_with_its_type_and_clusters_or_is_refused() {
    let rig = fat_base("-F 16 -s 1", 10_000);
    change(&rig, &format!("size: 20001KiB, {FAT_CHANGE}"));
    build(&rig, "card");
    let said = rig.sh("fsck.fat -nv p1");
    assert!(
        ["16 bit entries", " 512 bytes per cluster", "40002 sectors total"].iter().all(|fact| said.contains(fact)),
        "{said}"
    );
    change(&rig, "size: 40MiB");
    rig.run(&["run"]).exits(1).says("FAT16 with clusters of 512 bytes cannot have");
}

#[test]
fn a_new_fat_fills_its_partition_exactly() {
    let rig = Rig::new("kind: image\nname: card\npartitions: [{name: boot, filesystem: fat, size: 16065KiB}]");
    build(&rig, "card");
    assert!(rig.sh("fsck.fat -nv p1; mdir -i p1 ::").contains("32130 sectors total"));
}
