//! Vendors' images and what is in them. Other people's tools make the sound ones.

use super::{fuzz, mangled, scar, scarred};
use crate::support::Rig;
use boardrig_core::{Cancel, Digest, TaskContext};
use boardrig_image::kernel::{DeviceTree, Module};
use boardrig_image::{Reader, flash};
use std::os::unix::fs::FileExt;

const TREE: &str = "mkdir -p tree/etc/deep/er; echo hello >'tree/etc/a long name.txt'; echo x >tree/etc/X
    head -c 300000 /dev/zero | tr '\\0' z >tree/large";

/// Damages the file `card` wherever it has structure, lets `seal` mend its checksums, and reads it.
fn damage_card(rig: &Rig, rounds: u64, from: usize, seal: fn(&mut [u8]), is_whole: fn(&Reader) -> bool) {
    let (path, sound) = (rig.path("card"), std::fs::read(rig.path("card")).unwrap());
    let is_filler = |chunk: &[u8]| chunk.iter().all(|byte| *byte == chunk[0]);
    let places: Vec<usize> = (from..sound.len()).step_by(16).filter(|at| !is_filler(&sound[*at..][..16])).collect();
    let file = std::fs::File::options().read(true).write(true).open(&path).unwrap();
    let read = || Reader::open(&path, &Cancel::default()).is_ok_and(|reader| is_whole(&reader));
    assert!(read());
    let mut changed: Vec<std::ops::Range<usize>> = Vec::new();
    fuzz(rounds, |random| {
        changed.drain(..).for_each(|range| file.write_all_at(&sound[range.clone()], range.start as u64).unwrap());
        for _ in 0..random.usize(1..6) {
            let (at, bytes) = (random.choice(&places).unwrap() + random.usize(..16), scar(random));
            let bytes = &bytes[..bytes.len().min(sound.len() - at)];
            file.write_all_at(bytes, at as u64).unwrap();
            changed.push(at..at + bytes.len());
        }
        let mut head = vec![0; 34 * 512];
        file.read_exact_at(&mut head, 0).unwrap();
        seal(&mut head);
        file.write_all_at(&head, 0).unwrap();
        changed.push(0..head.len());
        read()
    });
}

#[test]
fn mbr_tables() {
    for partitions in ["8,8,c\\n16,,5\\n24,8\\n40,8", "8,8,c"] {
        let rig = Rig::empty();
        rig.sh(&format!("truncate -s 64K card; printf 'label-id: 1\\n{partitions}\\n' | sfdisk -q card"));
        damage_card(&rig, 500, 0, |_| {}, |_| true);
    }
}

#[test]
fn gpt_tables() {
    fn seal(head: &mut [u8]) {
        let checksum = |bytes: &[u8]| {
            let mut crc = flate2::Crc::new();
            crc.update(bytes);
            crc.sum().to_le_bytes()
        };
        let entries = checksum(&head[1024..]);
        head[600..604].copy_from_slice(&entries);
        head[528..532].fill(0);
        let header = checksum(&head[512..604]);
        head[528..532].copy_from_slice(&header);
    }
    let (rig, id) = (Rig::empty(), "12345678-1234-4234-8234-12345678901");
    let table = format!("label: gpt\\nlabel-id: {id}0\\nfirst-lba: 34\\nstart=40,size=8,name=boot,uuid={id}1");
    rig.sh(&format!("truncate -s 64K card; printf '{table}\\n' | sfdisk -q card"));
    damage_card(&rig, 200, 0, seal, |_| true);
}

/// Damages a card whose one partition is the file `fs` that this script makes of the folder `tree`.
fn damage_filesystem(script: &str) {
    let rig = Rig::empty();
    rig.sh(&format!("{TREE}\n{script}"));
    rig.sh("head -c 32768 /dev/zero | cat - fs >card; printf 'label-id: 1\\n64,,83\\n' | sfdisk -q card");
    // A file that has grown is read whole by design, so only its name is looked up.
    let is_whole =
        |reader: &Reader| reader.file(None, "/etc/deep/none").unwrap_err().message.starts_with("there is no");
    damage_card(&rig, 300, 32768, |_| {}, is_whole);
}

#[test]
fn fat_filesystems() {
    for format in ["-F 12 -C fs 1024", "-F 16 -s 1 -C fs 2400", "-F 32 -s 1 -C fs 34000"] {
        damage_filesystem(&format!(
            "mkfs.vfat --invariant -n BOOT {format}; SOURCE_DATE_EPOCH=1577836800 mcopy -s -i fs tree/etc ::"
        ));
    }
}

#[test]
fn ext_filesystems() {
    // Checksums stop most damage early, so most of these have none.
    for format in [
        "-t ext2 -b 1024",
        "-t ext4 -b 1024 -O ^has_journal",
        "-t ext4 -b 1024 -g 1024 -O ^metadata_csum,meta_bg,inline_data,orphan_file",
        "-t ext4 -b 4096 -O ^has_journal,^metadata_csum,ea_inode",
    ] {
        let id = "12345678-1234-4234-8234-123456789010";
        damage_filesystem(&format!(
            "ln -s X tree/etc/short; ln -s {} tree/etc/long; ln tree/etc/X tree/hard
            for at in 1 3 5 7 9 11; do printf z | dd of=tree/holes bs=8192 seek=$at status=none; done
            find tree -exec touch -h -d @1577836800 {{}} +; export E2FSPROGS_FAKE_TIME=1577836800
            mke2fs -q {format} -O ^resize_inode -N 32 -I 256 -U {id} -E hash_seed={id} -d tree fs 3M
            debugfs -w -R 'ea_set /etc/X user.small value' fs; debugfs -w -R 'ea_set /large user.wide {}' fs",
            "l".repeat(80),
            "w".repeat(200),
        ));
    }
}

#[test]
fn block_maps() {
    let rig = Rig::new("kind: image\nname: card\npartitions: [{name: boot, filesystem: fat, size: 1MiB}]");
    rig.json(&["run"], 0);
    let (image, sound) = (rig.path("out/card/card.img"), rig.read("out/card/card.img.bmap"));
    let (own, zeros) = (&sound.split_once("<BmapFileChecksum>").unwrap().1[..64], "0".repeat(64));
    fuzz(1000, |random| {
        let damaged = mangled(&sound.replace(own, &zeros), random);
        rig.write("map", damaged.replace(&zeros, &Digest::of(&damaged).to_string()));
        let source = flash::Source::open(&image, Some(&rig.path("map")), false, &TaskContext::default());
        source.inspect(|source| assert!(source.mapped() <= source.size, "{damaged}")).is_ok()
    });
}

#[test]
fn kernel_modules() {
    let rig = Rig::empty();
    rig.write(
        "module.c",
        r#"__attribute__((section(".modinfo"))) char info[] = "vermagic=6.1.0 SMP\0depends=a,b-c\0alias=of:N*T*Cacme,npu";
        __attribute__((section("__versions"))) struct { long crc; char name[64 - sizeof(long)]; } crcs[] = {{1, "printk"}};
        int __ksymtab_npu_start;"#,
    );
    rig.sh("cc -c module.c");
    let sound = std::fs::read(rig.path("module.o")).unwrap();
    let module = Module::parse("npu".into(), &sound).unwrap();
    assert!(module.drives("acme,npu") && module.versions["printk"] == 1 && module.exports == ["npu_start"]);
    fuzz(3000, |random| {
        let module = Module::parse("npu".into(), &scarred(&sound, random));
        module.map(|module| (module.release().len(), module.drives("acme,npu"), module.runs_on("armv7l"))).is_ok()
    });
}

#[test]
fn device_trees_that_parse_can_be_changed_and_parsed_again() {
    let rig = Rig::empty();
    rig.write(
        "tree.dts",
        r#"/dts-v1/; /memreserve/ 0x1000 0x100; / { chosen { bootargs = "quiet"; };
        fragment@0 { __overlay__ { npu { compatible = "acme,npu", "acme,any"; status = "okay"; }; }; }; };"#,
    );
    rig.sh("dtc -q -o tree.dtb tree.dts");
    let sound = std::fs::read(rig.path("tree.dtb")).unwrap();
    assert_eq!(DeviceTree::parse(&sound).unwrap().added_devices()[0].0, "/npu");
    fuzz(3000, |random| {
        let Ok(mut tree) = DeviceTree::parse(&scarred(&sound, random)) else { return false };
        tree.set_chosen("bootargs", b"loud\0".into());
        assert_eq!(DeviceTree::parse(&tree.to_bytes()).unwrap().added_devices(), tree.added_devices());
        true
    });
}
