kind: source
name: pynq-z1-petalinux
supplied:
  file: pynq-z1-petalinux.tar
  from: your PetaLinux project, with `tar -cf pynq-z1-petalinux.tar -C images/linux BOOT.BIN image.ub boot.scr rootfs.tar.gz`
take: [BOOT.BIN, image.ub, boot.scr, rootfs.tar.gz]
---
kind: image
name: pynq-z1
description: A PetaLinux build for the Zynq-7000. The boot ROM reads BOOT.BIN from FAT, so nothing lies at a raw offset.
table: mbr
size: 3GiB
hostname: pynq-z1
first_boot: true
compress: zstd
partitions:
  - name: boot
    filesystem: fat32
    offset: 4MiB
    size: 256MiB
    files:
      - {from: "pynq-z1-petalinux:BOOT.BIN", to: /}
      - {from: "pynq-z1-petalinux:image.ub", to: /}
      - {from: "pynq-z1-petalinux:boot.scr", to: /}
  - name: root
    filesystem: ext4
    files: [{from: "pynq-z1-petalinux:rootfs.tar.gz", to: /, unpack: true}]
