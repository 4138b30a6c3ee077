//! Seeded random trees go in, and other people's tools must get the same trees out.

use crate::support::Rig;
use crate::*;
use fastrand::Rng;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

fn name(random: &mut Rng, number: usize, for_fat: bool) -> String {
    let alphabet: Vec<char> = if for_fat { "abXY09 ._-+éß模型" } else { "abXY09 ._-+éß模型😀*:\\'" }.chars().collect();
    let length = *random.choice(&[0, 3, 7, 12, 25, 55]).unwrap();
    let mut name: String = (0..length).map(|_| *random.choice(&alphabet).unwrap()).collect();
    if random.u8(..20) == 0 {
        name = "n".repeat(244);
    }
    format!("{}{number}{}", name.trim_start(), random.choice(["", ".TXT", ".tar.gz"]).unwrap())
}

fn grow(top: &Path, random: &mut Rng, for_fat: bool) {
    fs::create_dir_all(top.join("crowded")).unwrap();
    let mut folders = vec![top.to_owned()];
    let mut files = Vec::<PathBuf>::new();
    for number in 0..random.usize(300..1200) {
        fs::write(top.join("crowded").join(name(random, number, for_fat)), "").unwrap();
    }
    for number in 0..150 {
        let path = random.choice(&folders).unwrap().join(name(random, number, for_fat));
        match random.u8(..10) {
            0 | 1 if path.as_os_str().len() < 600 => {
                fs::create_dir(&path).unwrap();
                folders.push(path);
            }
            2 if !for_fat => symlink("t".repeat(random.usize(1..200)), path).unwrap(),
            3 if !files.is_empty() => fs::hard_link(random.choice(&files).unwrap(), path).unwrap(),
            4 if !for_fat => {
                let file = File::create(path).unwrap();
                let size = random.u64(1..3 << 20);
                for _ in 0..random.u8(..9) {
                    file.write_all_at(b"island", random.u64(..size)).unwrap();
                }
                file.set_len(size).unwrap();
            }
            _ => {
                let mut bytes = vec![0; *random.choice(&[0, 1, 511, 512, 4095, 4096, 4097, 70_001]).unwrap()];
                random.fill(&mut bytes);
                fs::write(&path, bytes).unwrap();
                files.push(path);
            }
        }
    }
}

fn round_trip(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (table, fat, format) =
        [("mbr", "fat16", "gnu"), ("gpt", "fat32", "posix"), ("mbr", "fat", "posix")][seed as usize % 3];
    let rig = Rig::new(&format!(
        "
kind: image
name: card
table: {table}
partitions:
  - {{name: boot, filesystem: {fat}, size: {}KiB, files: [{{from: ./files/boot, to: /}}]}}
  - name: root
    filesystem: ext4
    size: {}KiB
    files: [{{from: ./files/tree.tar, to: /packed, unpack: true}}, {{from: ./files/tree, to: /loose}}]
",
        random.u32(34_000..40_000),
        random.u32(60_000..80_000),
    ));
    grow(&rig.path("recipes/files/boot"), &mut random, true);
    grow(&rig.path("recipes/files/tree"), &mut random, false);
    rig.sh(&format!("cd recipes/files; tar -cSf tree.tar --format={format} -C tree ."));
    build(&rig, "card");
    rig.sh("mkdir fat ext; mcopy -s -i p1 '::*' fat; diff -r recipes/files/boot fat
        debugfs -R 'rdump /packed /loose ext' p2
        for copy in packed loose; do diff -r --no-dereference recipes/files/tree ext/$copy; done");
    // Read back by boardrig itself and written anew, they are still the same.
    rig.recipes("kind: image\nname: again\nbase: ../copied\npartitions: [{name: boot, files: [{folder: /crowded}]}, {name: root, grow: 1MiB}]");
    rig.sh("mv copied base.img; sed -i s/copied/base.img/ recipes/main.yaml");
    build(&rig, "again");
    rig.sh("mkdir fat2 ext2; mcopy -s -i p1 '::*' fat2; diff -r fat fat2; debugfs -R 'rdump /packed /loose ext2' p2; diff -r --no-dereference ext ext2",
    );
}

#[test]
#[ignore = "slow"]
fn random_trees_come_back_unchanged() {
    for seed in 0..3 {
        round_trip(seed);
    }
}

#[test]
#[ignore = "slow"]
fn many_more_random_trees_come_back_unchanged() {
    for seed in 3..30 {
        round_trip(seed);
    }
}

/// Damages a base wherever it has structure, and changes it. That is refused, or gives a filesystem that its checker
/// accepts. `BOARDRIG_FUZZ=20` makes twenty times as many rounds.
fn damaged_bases(make: &str, check: &str) {
    let rig = Rig::new(
        "kind: image\nname: card\nbase: ../base.img\npartitions: [{name: a, number: 1, files: [{text: a, to: /new}]}]",
    );
    rig.sh(&format!(
        "mkdir -p tree/etc/deep; echo x > 'tree/etc/a long name'; head -c 30000 /dev/zero | tr '\\0' z > tree/large
        find tree -exec touch -d @1577836800 {{}} +; export E2FSPROGS_FAKE_TIME=1577836800 SOURCE_DATE_EPOCH=1577836800
        {make} 2>&1"
    ));
    filesystems::base_of(&rig, "83");
    let sound = fs::read(rig.path("base.img")).unwrap();
    // A FAT's label is kept as it is, also one that `fsck.fat` would remove.
    let label = (1 << 20) + 40..(1 << 20) + 56;
    let is_filler = |at: &usize| sound[*at..][..8].iter().all(|byte| *byte == sound[*at]);
    let places: Vec<usize> =
        (1 << 20..sound.len()).step_by(8).filter(|at| !is_filler(at) && !label.contains(at)).collect();
    let rounds = 20 * std::env::var("BOARDRIG_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let mut refused = 0;
    let mut failures = Vec::new();
    for round in 0..rounds {
        let mut random = Rng::with_seed(round);
        let mut damaged = sound.clone();
        for _ in 0..random.usize(1..8) {
            damaged[random.choice(&places).unwrap() + random.usize(..8)] = random.u8(..) >> random.u8(..8);
        }
        rig.write("base.img", damaged);
        let outcome = rig.run(&["run"]);
        if rig.path("out/card/card.img").exists() {
            let said = rig.sh(&format!("tail -c +1048577 out/card/card.img > p1; {check} p1 > said 2>&1 || cat said"));
            failures.extend((!said.is_empty()).then(|| format!("round {round}: {said}")));
        } else {
            assert!(!outcome.exits(1).stderr.contains("panicked"), "round {round}");
            refused += 1;
        }
        rig.sh("rm -rf .boardrig out");
    }
    println!("{refused} of {rounds} were refused");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(0 < refused && refused < rounds);
}

#[test]
#[ignore = "slow"]
fn a_damaged_ext_base_is_refused_or_comes_out_sound() {
    let id = "12345678-1234-4234-8234-123456789010";
    for options in ["-t ext2 -O ^resize_inode", "-t ext4 -O ^metadata_csum,^resize_inode"] {
        let make = format!("ln -s large tree/link; mke2fs -q {options} -N 32 -U {id} -E hash_seed={id} -d tree fs 2M");
        damaged_bases(&make, "e2fsck -fn");
    }
}

#[test]
#[ignore = "slow"]
fn a_damaged_fat_base_is_refused_or_comes_out_sound() {
    let make = "mkfs.fat --invariant -s 1 -C fs 1024; mcopy -s -i fs tree/etc tree/large ::";
    damaged_bases(make, "fsck.fat -n");
}
