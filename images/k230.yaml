kind: source
name: k230-linux-sdk-image
supplied:
  file: sysimage-sdcard.img.gz
  from: output/CONF/images of kendryte/k230_linux_sdk, or Canaan's Linux-only image for your board
---
kind: image
name: k230
description: The Linux-only SDK's image, with room for models. Its loaders and boot partition stay as they are.
base: k230-linux-sdk-image
hostname: k230
first_boot: true
compress: zstd
partitions:
  - {name: rootfs, number: 2, root: true, grow: 1GiB}
