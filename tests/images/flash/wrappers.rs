//! Images as vendors wrap them, made by the real tools.

use super::*;

/// Has libsparse itself write `crc.img` with a checksum chunk, which no installed tool does.
const WITH_CHECKSUM: &str = r#"/usr/bin/python3 -c 'import ctypes as c, glob, os
lib = c.CDLL(glob.glob("/usr/lib/*/android/libsparse.so.0")[0])
lib.sparse_file_import.restype = c.c_void_p
image = c.c_void_p(lib.sparse_file_import(os.open("s.img", os.O_RDONLY), False, False))
assert lib.sparse_file_write(image, os.open("crc.img", os.O_WRONLY | os.O_CREAT), False, True, True) == 0'"#;

#[test]
fn every_wrapper_gives_the_card_the_image_inside() {
    let rig = with_small_image();
    rig.sh(&format!(
        "img2simg v.img s.img; img2simg v.img small-blocks.img 1024; {WITH_CHECKSUM}
        echo notes > README; mkdir d; cp v.img d/disk.raw; gzip -k v.img; xz -0k s.img; echo twin > ._v.img
        tar cf a.tar README v.img ._v.img; tar czf a.tgz d README; tar -H v7 -cf old v.img; tar cJf s.txz s.img
        tar -S -H gnu -cf gnu.tar v.img; tar -S -H posix --zstd -cf pax.tar.zst v.img; tar cf both.tar v.img v.img.gz
        zip -q s.zip s.img.xz README"
    ));
    let files = "s.img small-blocks.img crc.img s.img.xz a.tar a.tgz old s.txz gnu.tar pax.tar.zst both.tar s.zip";
    for file in files.split(' ') {
        flashes(&rig, file);
    }
    assert_eq!(rig.json(&["compare", "v.img", "s.txz"], 0).json()["identical"], true);
}

#[test]
fn what_is_no_whole_image_is_refused_by_name_with_the_card_untouched() {
    let rig = with_small_image();
    rig.sh(&format!(
        r"img2simg v.img s.img; {WITH_CHECKSUM}; printf damage | dd of=crc.img bs=1 seek=9000 conv=notrunc status=none
        simg2simg s.img piece.img 40000; cat piece.img.* > joined.img; cp piece.img.0 super_1.img; cp piece.img.1 super_2.img
        mkdir alone; cp piece.img.0 alone; head -c 9000 s.img > cut-s.img; head -c 1500K v.img > cut.img; gzip -k cut.img
        truncate -s 3M gpt.img; printf 'label: gpt\n4096,1024\n' | sfdisk -q gpt.img; truncate -s 2M gpt.img
        cp v.img w.img; tar czf two.tgz v.img w.img; tar cf - v.img | head -c 1M > cut.tar; zip -q nested.zip two.tgz
        echo spl > uboot.img; cp v.img rootfs.ext4; zip -q sdk.zip uboot.img rootfs.ext4; head -c 9000 sdk.zip > cut.zip
        mkdir -p r/etc r/bin r/boot; touch r/etc/passwd r/bin/sh; cp v.img r/boot/initrd.img; tar -C r -cf rootfs.tar .
        7zr a -mx0 a.7z v.img > /dev/null; lz4 -q v.img a.lz4; xz -0 -F lzma < v.img > a.lzma
        qemu-img convert -O qcow2 v.img q.img; qemu-img convert -O vmdk v.img m.img; gzip -k q.img
        qemu-img convert -O vpc -o subformat=fixed v.img h.img
        echo 3 > version; touch header.tar.gz; tar cf a.mender version header.tar.gz
        echo x > sw-description; echo sw-description | cpio --quiet -o -H crc > a.swu
        {{ printf RKFW; cat v.img; }} > update.img; : > empty.img; echo 'Not Found' > text.img
        echo '<!DOCTYPE html><title>404</title>' > page.img.xz; echo 'version https://git-lfs.github.com/spec/v1' > lfs.img"
    ));
    for (files, why) in [
        ("crc.img", "does not match its checksum"),
        ("piece.img.0 piece.img.1 joined.img super_1.img alone/piece.img.0", "split Android sparse"),
        ("cut-s.img cut.img cut.img.gz cut.tar cut.zip gpt.img", "cut short"),
        ("two.tgz", "v.img, w.img"),
        ("sdk.zip", "uboot.img, rootfs.ext4"),
        ("nested.zip", "inside another wrapper"),
        ("rootfs.tar", "root filesystem's files"),
        ("a.7z", "7z archive"),
        ("a.lz4", "with lz4"),
        ("a.lzma", "with lzma"),
        ("q.img q.img.gz", "qcow2"),
        ("m.img", "VMDK"),
        ("h.img", "VHD"),
        ("a.mender", "Mender"),
        ("a.swu", "SWUpdate"),
        ("update.img", "Rockchip"),
        ("empty.img", "is empty"),
        ("text.img", "`Not Found`"),
        ("page.img.xz", "HTML"),
        ("lfs.img", "Git LFS"),
    ] {
        files.split(' ').for_each(|file| is_refused(&rig, file, why));
    }
}

#[test]
fn a_partitions_image_is_unwrapped_and_a_compressed_kernel_is_not() {
    let rig = Rig::new(
        "kind: image\nname: card\npartitions:
  - {name: kernel, from: ./files/Image.gz, size: 1MiB}
  - {name: sparse, from: ./files/sparse.img, size: 1MiB}
  - {name: packed, from: ./files/fs.xz, size: 1MiB}
  - {name: archived, from: ./files/sparse.tgz, size: 1MiB}
---\n{kind: image, name: based, base: ./files/card.tgz}",
    );
    rig.sh("mkdir recipes/files; cd recipes/files; { seq 999 | gzip; echo dtb; } > Image.gz
        mke2fs -q -t ext2 fs 1M; img2simg fs sparse.img; xz -0k fs; tar czf sparse.tgz sparse.img; touch card.tgz");
    build(&rig, "card");
    rig.sh("f=recipes/files; cmp -n $(stat -c %s $f/Image.gz) p1 $f/Image.gz; cmp p2 $f/fs; cmp p3 $f/fs; cmp p4 $f/fs
        img2simg out/card/card.img c.img; tar czf $f/card.tgz c.img");
    build(&rig, "based");
    rig.sh("cmp p3 recipes/files/fs; echo 'version https://git-lfs.github.com/spec/v1' > recipes/files/Image.gz");
    rig.run(&["run", "card"]).exits(1).says("./files/Image.gz is a Git LFS pointer");
}
