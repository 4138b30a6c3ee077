kind: source
name: debian-armhf-minimal
description: The least of Debian that boots, takes SSH logins and runs C and C++ programs.
debian:
  packages: [base-files, base-passwd, busybox-static, dropbear-bin, libc6, libstdc++6]
  arch: armhf
  dependencies: true
---
kind: source
name: debian-armmp-kernel
description: Debian 12's kernel for ARMv7 boards, with its modules and device trees.
debian: {packages: [linux-image-6.1.0-50-armmp], arch: armhf}
---
kind: source
name: debian-armmp
description: What modules for that kernel are built against.
debian:
  packages: [linux-headers-6.1.0-50-armmp, linux-headers-6.1.0-50-common, linux-kbuild-6.1, libc6]
  arch: armhf
---
kind: toolchain
name: armhf-kbuild
description: This machine's programs for building 32-bit Arm kernels, modules and overlays.
host:
  tools: [make, arm-linux-gnueabihf-gcc, arm-linux-gnueabihf-ld, dtc, fdtoverlay, qemu-arm-static]
---
kind: toolchain
name: initramfs-tools
description: This machine's programs for making an initramfs.
host: {tools: [dpkg-deb, kmod, cpio, gzip]}
---
kind: step
name: debian-armmp-boot
description: That kernel's boot files, with an initramfs that mounts the root filesystem.
toolchain: initramfs-tools
inputs:
  kernel: debian-armmp-kernel
  busybox: debian-armhf-minimal:busybox-static.deb
  init: ./files/initramfs-init.sh
params:
  device_trees: [imx6ul-14x14-evk.dtb]
  # What it takes to reach the card, on the i.MX6UL and on QEMU's `virt`.
  modules: [gpio-mxc, sdhci-esdhc-imx, virtio_pci, virtio_blk, crc32c_generic, ext4]
run: |
  umask 022
  dpkg-deb -x {{ inputs.kernel }}/*.deb kernel
  dpkg-deb -x {{ inputs.busybox }} busybox
  release=$(ls kernel/lib/modules)
  cp "kernel/boot/vmlinuz-$release" {{ out }}/zImage
  for tree in {{ params.device_trees }}; do cp "kernel/usr/lib/linux-image-$release/$tree" {{ out }}; done

  mkdir -p initramfs/bin initramfs/dev initramfs/proc initramfs/root initramfs/modules
  install -m 755 busybox/bin/busybox initramfs/bin
  install -m 755 {{ inputs.init }} initramfs/init
  ln -s "$(command -v kmod)" depmod
  ln -s "$(command -v kmod)" modprobe
  ./depmod -C /dev/null -b kernel "$release"
  ./modprobe -C /dev/null -d kernel -S "$release" --show-depends -a {{ params.modules }} > needed
  sed -n 's|^insmod .*/lib/modules/\([^ ]*\).*|\1|p' needed | awk '!seen[$0]++' | while read -r module; do
    install -m 644 "kernel/lib/modules/$module" initramfs/modules
    basename "$module"
  done > initramfs/modules/order
  cd initramfs
  find . -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
  find . | sort | cpio --quiet -o -H newc -R 0:0 --reproducible > ../initrd
  gzip -n < ../initrd > {{ out }}/initrd.img
---
kind: kernel-module
name: npu-demo
description: A demonstration NPU driver for the i.MX6UL EVK, and the overlay that gives it a device.
toolchain: armhf-kbuild
kernel: debian-armmp
source: ./files/npu-demo
overlays: [./files/npu-demo.dtso]
device_tree: debian-armmp-boot:imx6ul-14x14-evk.dtb
device: /dev/npu-demo
