//! Layouts of new images, as sfdisk reads them: sizes from content, logical partitions, and tables that share their
//! place with a loader.

use crate::support::Rig;
use crate::*;

const IMAGE: &str = "out/card/card.img";

/// Bytes without a zero, and without a period that a shifted copy would match.
pub fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(1..)).collect()
}

/// Makes `body` the recipe of the image `card`, and runs it.
pub fn run_card(rig: &Rig, body: &str) -> support::Outcome {
    rig.recipes(&format!("kind: image\nname: card\n{body}"));
    rig.run(&["run", "card"])
}

/// Each partition of a sound table as `NUMBER:START+SIZE`, in KiB.
#[track_caller]
pub fn places(rig: &Rig, image: &str) -> String {
    let verdict = rig.sh(&format!("sfdisk -V {image} 2>&1"));
    assert!(verdict.contains("No errors detected") && !verdict.contains("corrupt"), "{verdict}");
    rig.sh(&format!("partx -g -o NR,START,SECTORS {image} | awk '{{print $1 \":\" $2 / 2 \"+\" $3 / 2}}' | xargs"))
}

/// The entries of an image's first sector, whatever follows it.
pub fn mbr_entries(rig: &Rig, image: &str) -> String {
    rig.sh(&format!("sfdisk -d -Y dos {image} | sed -n 's/.* : //p' | tr -d ' ' | xargs"))
}

fn image_bytes(rig: &Rig) -> Vec<u8> {
    std::fs::read(rig.path(IMAGE)).unwrap()
}

#[test]
fn partitions_without_a_size_fit_their_content() {
    let rig = Rig::new(
        "kind: image\nname: card\ntable: gpt\npartitions:
  - {name: kernel, from: ./files/big, align: 4KiB}
  - {name: boot, filesystem: fat, files: [{from: ./files/big, to: /}]}
  - {name: root, filesystem: ext4, root: true, files: [{from: ./files/big, to: /}]}
  - {name: data, filesystem: ext4, free: 20MiB, files: [{from: ./files/big, to: /}]}",
    );
    rig.write("recipes/files/big", noise(3_000_000));
    let table = build(&rig, "card");
    let sizes = [0, 1, 2].map(|index| table["partitions"][index]["size"].as_u64().unwrap() * 512);
    assert_eq!(sizes[0], 3_002_368);
    assert!(sizes[1] <= 4 << 20 && sizes[2] <= 4 << 20, "{sizes:?}");
    rig.sh("cmp -n 3000000 p1 recipes/files/big; mtype -i p2 ::big | cmp - recipes/files/big
        debugfs -R 'cat /big' p3 | cmp - recipes/files/big");
    let free = rig.sh("dumpe2fs -h p4 | awk -F: '/^Free blocks/ {n = $2} /^Block size/ {print n * $2}'");
    assert!((20 << 20..32 << 20).contains(&free.parse::<u64>().unwrap()), "{free}");
}

#[test]
fn an_mbr_takes_logical_partitions_by_itself_or_as_stated() {
    let rig = Rig::new("");
    let listed = |extras: &[&str]| {
        let lines = extras.iter().zip(1..).map(|(extra, n)| format!("\n  - {{name: p{n}, size: 1MiB, {extra}}}"));
        format!("id: 0a0b0c0d\npartitions:{}", lines.collect::<String>())
    };
    let [plain, logical, primary] = ["", "logical: true", "logical: false"];
    for (extras, expected) in [
        (&[plain; 4][..], "1:1024+1024 2:2048+1024 3:3072+1024 4:4096+1024"),
        (&[plain; 5], "1:1024+1024 2:2048+1024 3:3072+1024 4:4096+4096 5:5120+1024 6:7168+1024"),
        (&[plain, logical, logical, plain], "1:1024+1024 2:2048+4096 3:6144+1024 5:3072+1024 6:5120+1024"),
        (
            &[plain, plain, plain, plain, primary],
            "1:1024+1024 2:2048+1024 3:3072+4096 4:7168+1024 5:4096+1024 6:6144+1024",
        ),
    ] {
        run_card(&rig, &listed(extras)).exits(0);
        assert_eq!(places(&rig, IMAGE), expected);
    }
    assert!(rig.read("out/card/card.manifest.json").contains("0a0b0c0d-06"));
    run_card(&rig, &listed(&[logical, plain, logical])).exits(2).says("one after the other");
    run_card(&rig, &listed(&[plain, plain, plain, plain, logical])).exits(2).says("no entry left for `p5`");
    run_card(&rig, &listed(&[plain, "logical: true, offset: 2MiB"])).exits(1).says("no room for its boot record");
}

#[test]
fn a_loader_may_surround_the_table_but_never_loses_a_byte() {
    let rig = Rig::new("");
    let mut loader = noise(100_000);
    rig.write("recipes/files/loader", &loader);
    let recipe = |more: &str| {
        format!("raw: [{{from: ./files/loader, offset: 0B, {more}}}]\npartitions: [{{name: a, size: 1MiB}}]")
    };
    let is_intact = |loader: &[u8], from: usize| {
        let image = image_bytes(&rig);
        image[..440] == loader[..440] && image[from..loader.len()] == loader[from..]
    };
    run_card(&rig, &recipe("")).exits(1).says("holes: [{offset: 440B, size: 72B}]");
    run_card(&rig, &recipe("holes: [{offset: 440B, size: 72B}]")).exits(0);
    assert!(is_intact(&loader, 512));
    assert_eq!(places(&rig, IMAGE), "1:1024+1024");

    loader[440..1024].fill(0);
    rig.write("recipes/files/loader", &loader);
    run_card(&rig, &format!("table: gpt\n{}", recipe(""))).exits(0);
    assert!(is_intact(&loader, 1024));
    assert_eq!(places(&rig, IMAGE), "1:1024+1024");

    run_card(&rig, &recipe("size: 64KiB")).exits(1).says("has 100000 bytes");
    run_card(&rig, "table: none\nraw: [{from: ./files/loader, offset: 3B, skip: 99000B}]").exits(0);
    assert_eq!(image_bytes(&rig), [&[0; 3], &loader[99_000..], &[0; 21]].concat());
}

#[test]
fn a_gpts_entries_give_way_to_a_loader() {
    let rig = Rig::new("");
    let loader = noise(300_000);
    rig.write("recipes/files/spl", &loader);
    let recipe = |offset: usize, options: &str| {
        format!(
            "table: gpt\ngpt: {{{options}}}\nraw: [{{from: ./files/spl, offset: {offset}B}}]\npartitions: [{{name: a, size: 1MiB}}]"
        )
    };
    // Allwinner's boot ROM reads at 8 KiB, and that of the i.MX 6 at 1 KiB.
    for (offset, options, entries_at, count) in
        [(8192, "", 2, 56), (1024, "", 2016, 128), (1024, "offset: 512KiB, entries: 8", 1024, 8)]
    {
        run_card(&rig, &recipe(offset, options)).exits(0);
        let image = image_bytes(&rig);
        assert!(image[offset..].starts_with(&loader));
        assert_eq!(places(&rig, IMAGE), "1:1024+1024");
        assert_eq!(image[584..596], [&u64::to_le_bytes(entries_at)[..], &u32::to_le_bytes(count)].concat());
    }
    run_card(&rig, &recipe(8192, "offset: 1KiB")).exits(1).says("overlaps the partition table");
    run_card(&rig, &recipe(1024, "").replace("size: 1MiB", "offset: 300KiB, size: 1MiB"))
        .exits(1)
        .says("16384 free bytes");
    run_card(&rig, &recipe(32768, "backup: false")).exits(0);
    assert_eq!(rig.sh(&format!("grep -a -o 'EFI PART' {IMAGE} | wc -l")), "1");
}

#[test]
fn a_hybrid_table_has_its_types_and_flags_in_both_halves() {
    let rig = Rig::new("");
    let recipe = "table: hybrid\nalign: 64KiB\npartitions:
  - {name: firmware, size: 128KiB, type: efi, mbr_type: fat, bootable: true}
  - {name: root, size: 64KiB, type: root-arm64, attributes: [read-only, no-automount, 48]}";
    run_card(&rig, recipe).exits(0);
    assert_eq!(places(&rig, IMAGE), "1:64+128 2:192+64");
    assert_eq!(mbr_entries(&rig, IMAGE), "start=128,size=256,type=c,bootable start=1,size=33,type=ee");
    assert_eq!(
        rig.sh(&format!("sfdisk -lq -o Type,Attrs {IMAGE} | tail -n 2 | xargs")),
        "EFI System LegacyBIOSBootable Linux root (ARM-64) GUID:48,60,63"
    );
    run_card(&rig, &recipe.replace("hybrid", "gpt")).exits(2).says("only a `hybrid` table has `mbr_type`");
    run_card(&rig, &recipe.replace("48", "64")).exits(2).says("not a GPT attribute");
}
