# Needs what `golden-imx6ul` needs, and `gcc`, `flex`, `bison` and `bc`.
kind: image
name: golden-zynq
description: Debian armhf for the Zynq ZC702, with a kernel built from source, the demonstration driver and a UIO node. It has no boot loader.
size: 128MiB
hostname: zynq
first_boot: true
users: {root: {shell: /bin/sh}}
modules: [npu-demo-zynq]
partitions:
  - name: boot
    filesystem: fat
    offset: 4MiB
    size: 16MiB
    files:
      - {from: "zynq-kernel:zImage", to: /}
      - {from: "npu-demo-zynq:zynq-zc702.dtb", to: /}
  - name: root
    filesystem: ext4
    files:
      - {packages: debian-armhf-minimal, unpack: true}
      - {from: "zynq-kernel:modules", to: /lib/modules}
      - {from: "busybox-init:init.tar", to: /, unpack: true}
      - {to: /etc/modules-load.d/uio.conf, text: "uio_pdrv_genirq\n"}
      - {to: /etc/modprobe.d/uio.conf, text: "options uio_pdrv_genirq of_id=generic-uio\n"}
---
kind: board
name: qemu-zynq
description: QEMU's model of the Zynq-7000, which boots golden-zynq unless a benchmark names another image.
qemu:
  image: golden-zynq
  arch: arm
  machine: xilinx-zynq-a9
  memory: 1GiB
  kernel: boot:/zImage
  dtb: boot:/zynq-zc702.dtb
  # With `-icount`, QEMU locks up if the Cadence timer rolls over while the guest is busy. Linux has another clock.
  append: console=ttyPS0 root=/dev/mmcblk0p2 rootwait initcall_blacklist=ttc_timer_driver_init
  serial: 2
  # The guest's clock counts instructions. With the host's clock, a busy host stops its timer tick for good.
  args: [-icount, shift=1]
---
kind: benchmark
name: npu-demo-zynq-job
description: The same job on the Zynq, whose UIO device has to map the core's registers.
extends: npu-demo-job
boards: [qemu-zynq]
setup: grep -x 0x43c00000 /sys/class/uio/uio0/maps/map0/addr
---
kind: pipeline
name: golden-zynq
description: Builds that kernel and image, boots them in QEMU and runs a job on the driver.
targets: [image/golden-zynq, npu-demo-zynq-job]
