kind: source
name: debian-linux-source
description: The source of Debian 12's kernel.
debian: linux-source-6.1/bookworm
take: usr/src/linux-source-6.1.tar.xz
---
kind: toolchain
name: armhf-kernel
description: This machine's programs for building a whole 32-bit Arm kernel.
host:
  tools: [make, gcc, flex, bison, bc, perl, xz, gzip, arm-linux-gnueabihf-gcc, arm-linux-gnueabihf-ld]
---
# It has only what the card, the network, the console and UIO need. For more, extend it with your own `config` input; an
# option that Kconfig would drop for a missing dependency fails the build. Keep `CONFIG_KALLSYMS`: `qemu-zynq` needs it
# to leave the Cadence timer off, on which QEMU can lock up.
kind: step
name: zynq-kernel
description: A small kernel for the Zynq-7000, which Debian's own does not support, and the tree that modules are built against.
toolchain: armhf-kernel
inputs:
  source: debian-linux-source:linux-source-6.1.tar.xz
  config: ./files/zynq.config
params: {device_trees: [zynq-zc702.dtb]}
env:
  ARCH: arm
  CROSS_COMPILE: arm-linux-gnueabihf-
  KBUILD_BUILD_USER: boardrig
  KBUILD_BUILD_HOST: boardrig
  KBUILD_BUILD_VERSION: "1"
run: |
  umask 022
  export KBUILD_BUILD_TIMESTAMP="$(date -u -d "@$SOURCE_DATE_EPOCH")"
  cp {{ inputs.config }} wanted
  # kbuild cannot work below a folder with a space or the like in its path.
  top=$PWD
  linux=$top/linux
  case $top in *[!A-Za-z0-9/._-]*) linux=$(mktemp -d); trap 'rm -rf "$linux"' EXIT ;; esac
  mkdir -p "$linux"
  tar -xf {{ inputs.source }} -C "$linux" --strip-components=1 --no-same-owner
  cd "$linux"
  grep '^CONFIG_' "$top/wanted" | tr -d '\r' > wanted
  make KCONFIG_ALLCONFIG=wanted allnoconfig
  # Kconfig silently drops an option whose dependencies are off.
  if grep -vxFf .config wanted; then echo "error: the kernel's configuration lacks the options above" >&2; exit 1; fi
  # With -@, overlays can name their targets by label.
  make -j"$(nproc)" DTC_FLAGS=-@ zImage modules {{ params.device_trees }}

  cp arch/arm/boot/zImage {{ out }}
  for tree in {{ params.device_trees }}; do cp "arch/arm/boot/dts/$tree" {{ out }}; done
  make INSTALL_MOD_PATH=staged INSTALL_MOD_STRIP=1 DEPMOD=true modules_install
  rm staged/lib/modules/*/build staged/lib/modules/*/source
  cp -R staged/lib/modules {{ out }}
  tar -cf {{ out }}/kbuild.tar --format=gnu --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner \
    --exclude='.*.cmd' --exclude='*.o' .config Makefile Module.symvers arch/arm/Makefile arch/arm/include include scripts
outputs: [zImage, modules, kbuild.tar, zynq-zc702.dtb]
resources: {cpus: 2}
---
kind: kernel-module
name: npu-demo-zynq
description: The demonstration driver for that kernel, and a UIO node such as a core in the programmable logic has.
extends: npu-demo
kernel: zynq-kernel:kbuild.tar
overlays: [./files/npu-demo.dtso, ./files/zynq-uio.dtso]
device_tree: zynq-kernel:zynq-zc702.dtb
built_in: [generic-uio]
device: [/dev/npu-demo, /dev/uio0]
