kind: source
name: imx6ul-u-boot
supplied:
  file: u-boot-dtb.imx
  from: a U-Boot build for your board that reads extlinux.conf, from NXP's BSP, Yocto or Buildroot
---
kind: image
name: imx6ul
description: golden-imx6ul with a single-image U-Boot, where the boot ROM looks for it.
extends: golden-imx6ul
raw: [{from: imx6ul-u-boot, offset: 1KiB}]
compress: zstd
