//! Changes to the layout of a base that sfdisk, mkfs.fat and mke2fs made.

use crate::layouts::{mbr_entries, noise, places, run_card};
use crate::support::{Outcome, Rig};
use crate::*;

const BASE: &str = "recipes/files/base.img";
const IMAGE: &str = "out/card/card.img";

/// `data` at 1 MiB, `BOOT` at 4 MiB and bytes without a filesystem at 7 MiB, in a table from this sfdisk script.
/// A loader lies at 512 KiB.
fn base(script: &str) -> Rig {
    let rig = Rig::new("");
    rig.write("recipes/files/blob", noise(1 << 20));
    rig.sh(&format!(
        "mkdir tree; echo kept > tree/mark; truncate -s 9M {BASE}; printf '{script}' | sfdisk -q {BASE}
        mke2fs -q -t ext4 -O ^has_journal -L data -d tree data.part 2M
        mkfs.fat -C -h 8192 -n BOOT boot.part 2048; mcopy -i boot.part tree/mark ::
        put() {{ dd of={BASE} bs=512K seek=$1 conv=notrunc status=none; }}
        put 2 < data.part; put 8 < boot.part; put 14 < recipes/files/blob; printf LOADER | put 1"
    ));
    rig
}

const GPT: &str = r#"label: gpt\nfirst-lba: 64\ntable-length: 32\n2048,4096,L\n8192,4096,U\nstart=14336,size=2048,name=tee,attrs="GUID:55"\n"#;
const LOGICAL: &str = r"2048,4096,83\n6144,10240,5\n8192,4096,c,*\n14336,2048,da\n";

fn change(rig: &Rig, partitions: &str) -> Outcome {
    run_card(rig, &format!("base: ./files/base.img\npartitions: [{partitions}]"))
}

/// All that sfdisk knows of a table, except for places.
fn identity(rig: &Rig, image: &str) -> String {
    rig.sh(&format!("sfdisk -d {image} | sed -E '/^(device|last-lba)/d; s/.*size= *[0-9]+//'"))
}

fn bytes_at(rig: &Rig, offset: usize, len: usize) -> Vec<u8> {
    std::fs::read(rig.path(IMAGE)).unwrap()[offset..offset + len].to_vec()
}

#[test]
fn later_partitions_move_and_keep_all_else() {
    for (script, expected) in
        [(GPT, "1:1024+5120 2:6144+2048 3:8192+1024"), (LOGICAL, "1:1024+5120 2:6144+5120 5:7168+2048 6:10240+1024")]
    {
        let rig = base(script);
        change(&rig, "").exits(0);
        rig.sh(&format!("cmp -n 1M {BASE} {IMAGE}; cmp -i 3M {BASE} {IMAGE}"));
        change(&rig, "{name: data, grow: 3MiB}").exits(0).says("a loader may look for it");
        let table = build(&rig, "card");
        assert_eq!(places(&rig, "card"), expected);
        assert_eq!(identity(&rig, IMAGE), identity(&rig, BASE));
        let last = table["partitions"].as_array().unwrap().len();
        rig.sh(&format!("cmp p{last} recipes/files/blob"));
        assert_eq!(rig.sh(&format!("mtype -i p{} ::mark; debugfs -R 'cat /mark' p1", last - 1)), "kept\nkept");
        let fat_start = table["partitions"][last - 2]["start"].as_u64().unwrap() as u32;
        assert_eq!(bytes_at(&rig, fat_start as usize * 512 + 28, 4), fat_start.to_le_bytes(), "its hidden sectors");
        assert_eq!(bytes_at(&rig, 512 << 10, 6), b"LOADER");
    }
}

#[test]
fn partitions_are_added_replaced_shrunk_and_removed() {
    let rig = base(GPT);
    let uuid = rig.sh("blkid -p -s UUID -o value boot.part");
    change(
        &rig,
        "{name: data, size: 1536KiB, label: store, type: home}, {name: boot, filesystem: fat, files: [{text: new, to: /new}]},
        {name: tee, remove: true}, {name: logs, add: true, filesystem: ext4, size: 4MiB}",
    )
    .exits(0);
    let table = check_card(&rig, IMAGE);
    assert_eq!(places(&rig, IMAGE), "1:1024+1536 2:4096+2048 4:6144+4096");
    assert_eq!(table["partitions"][0]["type"], "933AC7E1-2EB4-4F13-B844-0E14E2AEF915");
    assert_eq!(table["partitions"][2]["name"], "logs");
    assert_eq!(rig.sh("blkid -p -s LABEL -o value p1 p2 p3 | xargs"), "store BOOT logs");
    assert_eq!(
        rig.sh("blkid -p -s UUID -o value p2; mdir -b -i p2; debugfs -R 'cat /mark' p1"),
        format!("{uuid}\n::/new\nkept")
    );

    change(&rig, "{name: tee, remove: true}, {name: boot, remove: true}").exits(0);
    assert_eq!(rig.path(IMAGE).metadata().unwrap().len(), 4 << 20);
    rig.write("recipes/files/larger", noise(2_500_000));
    change(&rig, "{name: tee, from: ./files/larger}").exits(0);
    assert_eq!(places(&rig, IMAGE), "1:1024+2048 2:4096+2048 3:7168+3072");
    assert!(bytes_at(&rig, 7 << 20, 2_500_000) == noise(2_500_000));
}

#[test]
fn an_mbr_gets_logical_partitions_when_it_runs_out_of_entries() {
    let added = "{name: a, add: true, size: 1MiB}, {name: b, add: true, size: 1MiB}";
    for (script, expected) in [
        (r"2048,4096\n8192,4096\n14336,2048\n", "2:4096+2048 3:7168+1024 4:8192+4096 5:9216+1024 6:11264+1024"),
        (LOGICAL, "2:3072+9216 5:4096+2048 6:7168+1024 7:9216+1024 8:11264+1024"),
    ] {
        let rig = base(script);
        change(&rig, added).exits(0);
        assert_eq!(places(&rig, IMAGE), format!("1:1024+2048 {expected}"));
    }
}

#[test]
fn a_hybrid_mbr_follows_its_partitions() {
    let rig = base(GPT);
    rig.sh(&format!(r"printf '8192,4096,c,*\n1,63,ee\n' | sfdisk -q -Y dos {BASE}"));
    change(&rig, "{name: data, grow: 3MiB}").exits(0);
    assert_eq!(places(&rig, IMAGE), "1:1024+5120 2:6144+2048 3:8192+1024");
    assert_eq!(mbr_entries(&rig, IMAGE), "start=12288,size=4096,type=c,bootable start=1,size=63,type=ee");
}

#[test]
fn a_change_that_would_lose_something_is_refused() {
    let rig = base(LOGICAL);
    rig.sh(&format!("printf CALIBRATION | dd of={BASE} bs=512K seek=17 conv=notrunc status=none"));
    for (partitions, sign) in [
        ("{name: dtaa, size: 1MiB}", "`add: true`"),
        ("{name: data, add: true, size: 1MiB}", "has a partition `data` already"),
        ("{name: tee, number: 6, size: 512KiB}", "cannot shrink partition `tee`"),
        ("{name: boot, remove: true}", "would get another number"),
        ("{name: tee, number: 6, grow: 1MiB}", "outside its partitions, at offset 8912896"),
        ("{name: data, grow: 1MiB}", "outside its partitions, at offset 8912896"),
        ("{name: data, offset: 512KiB}", "outside its partitions, at offset 524288"),
        ("{name: data, attributes: [hidden]}", "only a GPT has"),
    ] {
        change(&rig, partitions).exits(1).says(sign);
    }
    run_card(&rig, "base: ./files/base.img\nsize: 8MiB").exits(1).says("would lose data");
    change(&rig, "{name: tee, number: 6, remove: true}").exits(0);
    assert_eq!(bytes_at(&rig, 8_912_896, 11), b"CALIBRATION");
    change(&rig, "{name: tee, number: 6, grow: 1MiB, overwrite: true}").exits(0);
    assert_eq!(bytes_at(&rig, 8_912_896, 11), [0; 11]);
}

#[test]
fn an_odd_base_is_understood_or_refused() {
    let rig = base(r"2048,4096\n8192,4096\n");
    // The first partition's size, raised to 8192 sectors.
    rig.sh(&format!(r"printf '\40' | dd of={BASE} bs=1 seek=459 conv=notrunc status=none"));
    change(&rig, "").exits(1).says("partitions 1 and 2 overlap");
    rig.sh(&format!("truncate -s 2M {BASE}"));
    change(&rig, "").exits(1).says("cut short");

    rig.sh(&format!(r"cat data.part data.part >> {BASE}; printf '4096,4096\n8192,4096\n' | sfdisk -q {BASE}"));
    change(&rig, "{name: data, grow: 1MiB}").exits(1).says("add `number`");

    rig.sh(&format!("cp data.part {BASE}"));
    change(&rig, "{name: data, grow: 1MiB, files: [{text: new, to: /new}]}").exits(0);
    rig.sh(&format!("e2fsck -fn {IMAGE}; test $(stat -c %s {IMAGE}) = 3145728"));
    assert_eq!(debugfs(&rig, IMAGE, "cat /new"), "new");
    change(&rig, "{name: more, add: true, size: 1MiB}").exits(1).says("bare filesystem");
}

/// The reader alone is fuzzed with the other binary formats. This takes what it accepts through a change.
#[test]
fn a_damaged_table_is_refused_or_written_back_readably() {
    let rounds = 16;
    let rig = Rig::new("");
    rig.sh(&format!(
        r"mkdir recipes/files; truncate -s 64K {BASE}; printf '8,8,c\n16,100,5\n24,8\n40,8\n' | sfdisk -q {BASE}"
    ));
    let sound = std::fs::read(rig.path(BASE)).unwrap();
    let records = Vec::from_iter((0..sound.len()).step_by(512).filter(|at| sound[at + 510] == 0x55));
    let mut random = fastrand::Rng::with_seed(17);
    let mut built = 0;
    for round in 0..rounds {
        let mut damaged = sound.clone();
        for _ in 0..random.usize(1..4) {
            let entry = random.choice(&records).unwrap() + 446 + 16 * random.usize(..3);
            let field = random.choice([4, 8, 8, 11, 12, 12, 15]).unwrap();
            damaged[entry + field] = random.choice([0, 1, 5, 8, 16, 23, 24, 100, 255]).unwrap();
        }
        rig.write(BASE, damaged);
        let changes = "{name: a, number: 1, grow: 8KiB}, {name: b, add: true, size: 4KiB}";
        let outcome = run_card(&rig, &format!("base: ./files/base.img\nalign: 512B\npartitions: [{changes}]"));
        assert!(!outcome.stderr.contains("panicked"), "round {round}: {}", outcome.stderr);
        if outcome.code != Some(0) {
            outcome.exits(1);
            continue;
        }
        built += 1;
        rig.sh(&format!("cp {IMAGE} {BASE}"));
        change(&rig, "").exits(0);
        rig.sh(&format!("cmp {IMAGE} {BASE}"));
    }
    assert!(built > 0 && built < rounds, "{built} of {rounds}");
}
