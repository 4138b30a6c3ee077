# Needs Debian 12 in apt's sources, and `qemu-system-arm`, `qemu-user-static`, `gcc-arm-linux-gnueabihf`, `make`,
# `device-tree-compiler`, `kmod`, `cpio` and `openssh-client`. When Debian has dropped this kernel, override the sources
# `debian-armmp-kernel` and `debian-armmp` with the current package names.
kind: image
name: golden-imx6ul
description: Debian armhf for the i.MX6UL EVK, with the demonstration NPU driver. It has no boot loader; see imx6ul.
table: mbr
size: 512MiB
hostname: imx6ul
first_boot: true
users: {root: {shell: /bin/sh}}
modules: [npu-demo]
partitions:
  - name: boot
    filesystem: fat
    offset: 8MiB
    size: 32MiB
    files:
      - {from: "debian-armmp-boot:zImage", to: /}
      - {from: "debian-armmp-boot:initrd.img", to: /}
      - {from: "npu-demo:imx6ul-14x14-evk.dtb", to: /}
      - to: /extlinux/extlinux.conf
        text: |
          label linux
            kernel /zImage
            initrd /initrd.img
            fdt /imx6ul-14x14-evk.dtb
            append console=ttymxc0,115200 root=LABEL=root
  - name: root
    filesystem: ext4
    files:
      - {packages: debian-armhf-minimal, unpack: true}
      - {packages: debian-armmp-kernel, unpack: true}
      - {from: "busybox-init:init.tar", to: /, unpack: true}
      - {to: /etc/modules-load.d/00-ethernet.conf, text: "micrel\nfec\n"}
---
kind: step
name: busybox-init
description: What makes BusyBox and dropbear a system that boots, asks DHCP for an address and takes SSH keys.
toolchain: host-tar
inputs: {files: ./files/busybox-root}
run: |
  umask 022
  mkdir -p root/bin root/sbin root/etc/init.d
  ln -s busybox root/bin/sh
  ln -s ../bin/busybox root/sbin/init
  install -m 644 {{ inputs.files }}/inittab root/etc
  install -m 755 {{ inputs.files }}/rcS.sh root/etc/init.d/rcS
  install -m 755 {{ inputs.files }}/udhcpc.sh root/etc
  tar -cf {{ out }}/init.tar -C root --format=gnu --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner .
outputs: [init.tar]
---
kind: board
name: qemu-imx6ul
description: QEMU's model of the i.MX6UL EVK, which boots golden-imx6ul unless a benchmark names another image.
qemu:
  image: golden-imx6ul
  arch: arm
  machine: mcimx6ul-evk
  kernel: boot:/zImage
  initrd: boot:/initrd.img
  dtb: boot:/imx6ul-14x14-evk.dtb
  append: console=ttymxc0 root=LABEL=root quiet
  drive: if=sd,index=1
  nic: 2
---
kind: benchmark
name: npu-demo-job
description: One job on the demonstration driver, which also has to give the right answer.
boards: [qemu-imx6ul]
run: |
  echo 128 > /dev/npu-demo
  grep 'size 128 checksum 936823340 ' /dev/npu-demo
parse:
  metrics:
    job_us: {regex: 'took ([0-9]+) us', unit: us, better: lower}
---
kind: pipeline
name: golden-imx6ul
description: Builds that image, boots it in QEMU and runs a job on its driver.
targets: [image/golden-imx6ul, npu-demo-job]
