//! Cards here are plain files that the tests make. What is refused of real disks is tested beside that code.

mod cards;
mod checksums;
mod wrappers;

use crate::support::{Outcome, Rig};
use crate::*;

const SIZE: u64 = 33 << 20;

fn is_untouched(rig: &Rig, card: &str, size: u64) -> bool {
    std::fs::read(rig.path(card)).unwrap() == vec![0xFF; size as usize]
}

const SMALL: u64 = 2 << 20;

/// A project with `v.img`, a small card that has data, a repeated word and holes.
fn with_small_image() -> Rig {
    let rig = Rig::new("");
    rig.sh("truncate -s 2M v.img; echo 2048,2048,83 | sfdisk -q v.img
        { head -c 64K /dev/urandom; yes abc | head -c 64K; } | dd of=v.img bs=1M seek=1 conv=notrunc status=none");
    rig
}

/// Flashes a file to a used card, and checks that the card is `v.img`.
#[track_caller]
fn flashes(rig: &Rig, file: &str) -> Outcome {
    used_card(rig, "sd", SMALL);
    let outcome = rig.json(&["flash", file, "--to", "sd", "--yes"], 0);
    assert!(std::fs::read(rig.path("sd")).unwrap() == std::fs::read(rig.path("v.img")).unwrap(), "{file}");
    outcome
}

#[track_caller]
fn is_refused(rig: &Rig, file: &str, why: &str) {
    used_card(rig, "sd", SMALL);
    rig.run(&["flash", file, "--to", "sd", "--yes"]).exits(1).says(why);
    assert!(is_untouched(rig, "sd", SMALL), "{file}");
}

#[test]
fn a_used_card_gets_the_zeros_that_matter_and_read_back_catches_a_flipped_byte() {
    let rig = two_partitions("");
    used_card(&rig, "sd", SIZE + 4096);
    let flashed = rig.json(&["flash", "card", "--to", "sd", "--yes"], 0).says("reading back 100%").json();
    assert!(flashed["written"].as_u64().unwrap() < SIZE / 2, "{flashed}");
    check_card(&rig, "sd");
    rig.sh("debugfs -R 'cat /opt/model.bin' p2 | cmp - recipes/files/root/opt/model.bin");
    rig.sh("debugfs -R 'cat <8>' p2 | tail -c +4097 > journal; test -s journal");
    assert_eq!(rig.sh("tr -d '\\0' < journal | wc -c"), "0", "junk in the journal");
    rig.json(&["flash", "card", "--to", "sd", "--check"], 0);
    rig.sh("printf x | dd of=sd bs=1 seek=1049999 conv=notrunc status=none");
    rig.run(&["flash", "card", "--to", "sd", "--check"]).exits(1).says("first at offset 1049999");
}

#[test]
fn a_map_made_from_holes_is_not_used_unasked() {
    let rig = two_partitions("");
    rig.json(&["run", "card"], 0);
    rig.sh("cp --sparse=always out/card/card.img holes.img; bmaptool -q create -o holes.img.bmap holes.img");
    used_card(&rig, "sd", SIZE);
    rig.run(&["flash", "holes.img", "--to", "sd", "--yes"]).exits(0).says("the whole image is written");
    rig.sh("cmp sd holes.img");
    let asked = rig.json(&["flash", "holes.img", "--to", "sd", "--yes", "--bmap", "holes.img.bmap"], 0).json();
    assert!(asked["written"].as_u64().unwrap() < SIZE);
}

#[test]
fn a_card_one_sector_short_is_refused_before_any_write_with_both_sizes() {
    let rig = two_partitions("compress: zstd\n");
    rig.json(&["run", "card"], 0);
    rig.sh("cp out/card/card.img v.img; xz -0k v.img; gzip -1k v.img; bzip2 -k v.img; zip -q v.zip v.img");
    for image in ["card", "out/card/card.img.zst", "v.img", "v.img.xz", "v.img.gz", "v.img.bz2", "v.zip"] {
        used_card(&rig, "sd", SIZE - 512);
        rig.run(&["flash", image, "--to", "sd", "--yes"])
            .exits(2)
            .says(&format!("{} bytes", SIZE - 512))
            .says(&format!("{SIZE} bytes"));
        assert!(is_untouched(&rig, "sd", SIZE - 512), "{image}");
        used_card(&rig, "sd", SIZE);
        rig.run(&["flash", image, "--to", "sd", "--yes"]).exits(0);
        rig.run(&["flash", "card", "--to", "sd", "--check"]).exits(0);
    }
}

#[test]
fn no_target_is_picked_or_created_and_none_is_written_unconfirmed() {
    let rig = two_partitions("");
    used_card(&rig, "sd", SIZE);
    rig.run(&["flash", "card", "--yes"]).exits(2).says("--to");
    rig.run(&["flash", "card", "--to", "absent", "--yes"]).exits(2).says("does not exist");
    assert!(!rig.path("absent").exists());
    rig.run(&["flash", "card", "--to", "recipes", "--yes"]).exits(2).says("neither a block device nor a file");
    rig.run(&["flash", "card", "--to", "out/card/card.img", "--yes"]).exits(2).says("the image itself");
    rig.run(&["flash", "crad", "--to", "sd", "--yes"]).exits(2).says("did you mean `card`?");
    rig.run(&["flash", "card", "--to", "sd"]).exits(2).says("--yes");
    let answering = |answer: &str| {
        let flash = format!("{} flash out/card/card.img --to sd", support::BINARY);
        rig.sh(&format!("echo {answer} | script -qec '{flash}' /dev/null || :"))
    };
    assert!(answering("no").contains("nothing was written"));
    assert!(is_untouched(&rig, "sd", SIZE));
    assert!(answering("yes").contains("wrote and read back"));
    check_card(&rig, "sd");
}

#[test]
fn a_damaged_image_leaves_no_card_that_looks_bootable() {
    let rig = two_partitions("compress: gzip\n");
    rig.json(&["run", "card"], 0);
    used_card(&rig, "sd", SIZE);
    rig.sh("head -c 9000 out/card/card.img.gz > cut.img.gz");
    rig.run(&["flash", "cut.img.gz", "--to", "sd", "--yes"]).exits(1).says("cannot read");
    assert!(is_untouched(&rig, "sd", SIZE));
    rig.sh("cp out/card/card.img.bmap cut.img.bmap");
    rig.run(&["flash", "cut.img.gz", "--to", "sd", "--yes"]).exits(1).says("cannot read");
    rig.sh("printf x | dd of=out/card/card.img bs=1 seek=9438300 conv=notrunc status=none");
    rig.run(&["flash", "out/card/card.img", "--to", "sd", "--yes"]).exits(1).says("checksum in out/card/card.sha256");
    assert!(is_untouched(&rig, "sd", SIZE));
    let unchecked = rig.run(&["flash", "out/card/card.img", "--to", "sd", "--yes", "--no-checksum"]);
    unchecked.exits(1).says("do not match their hash");
    assert_eq!(rig.sh("head -c 512 sd | tr -d '\\0' | wc -c"), "0");
}

#[test]
fn a_larger_cards_old_gpt_does_not_survive() {
    let rig = two_partitions("");
    rig.sh("truncate -s 64M sd; printf 'label: gpt\\n,\\n' | sfdisk -q sd");
    rig.json(&["flash", "card", "--to", "sd", "--yes"], 0);
    assert_eq!(rig.sh("grep -c 'EFI PART' sd || :"), "0");
}
