//! squashfs and erofs, as their own tools make them. Damage reaches furthest where metadata is not compressed.

use super::{fuzz, scar};
use crate::support::Rig;
use boardrig_core::Cancel;
use boardrig_image::Reader;

const TREE: &str = "mkdir -p tree/etc/deep; cd tree; echo hello >etc/small; ln etc/small hard; ln -s etc/small link
    mkfifo pipe; seq 30000 | cut -c-3 >large; seq 3000 >>large; setfattr -n user.note -v shared etc/small etc large
    find . -exec touch -h -d @1577836800 {} +; cd ..";

/// Damages the file `fs` that this script makes of the folder `tree`, and reads its files.
fn damage(script: &str) {
    let rig = Rig::empty();
    rig.sh(&format!("{TREE}\n{script}"));
    let path = rig.path("fs");
    let sound = std::fs::read(&path).unwrap();
    let read = |file| Reader::open(&path, &Cancel::default())?.file(None, file);
    assert_eq!(read("/link").unwrap(), b"hello\n");
    let is_filler = |chunk: &[u8]| chunk.iter().all(|byte| *byte == chunk[0]);
    let places: Vec<usize> = (0..sound.len() - 16).step_by(16).filter(|at| !is_filler(&sound[*at..][..16])).collect();
    // Metadata lies at both ends, and is small beside the files.
    let ends = [&places[..40], &places[places.len() - 40..], &places[..]];
    fuzz(100, |random| {
        let mut damaged = sound.clone();
        for _ in 0..random.usize(1..4) {
            let among = ends[random.usize(..3)];
            let at = among[random.usize(..among.len())] + random.usize(..16);
            damaged[at..].iter_mut().zip(scar(random)).for_each(|(byte, scar)| *byte = scar);
        }
        std::fs::write(&path, damaged).unwrap();
        read(if random.bool() { "/link" } else { "/large" }).is_ok()
    });
}

#[test]
fn squashfs_filesystems() {
    for options in ["gzip", "gzip -noI -noX", "xz -noI -noX", "zstd -noI", "lz4", "lzo -always-use-fragments"] {
        damage(&format!("mksquashfs tree fs -quiet -no-progress -all-root -mkfs-time 0 -b 16K -comp {options}"));
    }
}

#[test]
fn erofs_filesystems() {
    for options in ["", "--chunksize=8192", "-zlz4 -Elegacy-compress", "-zlz4 -C16384", "-zlz4hc -Eztailpacking"] {
        let id = "12345678-1234-4234-8234-123456789010";
        damage(&format!("mkfs.erofs --quiet --all-root -T0 -U{id} -Enosbcrc {options} fs tree"));
    }
}
