kind: source
name: rdk-x5-ubuntu
supplied:
  file: rdk-x5-ubuntu.img.xz
  from: D-Robotics' OS images for the RDK X5; take the server image, and save it under this name
---
kind: image
name: rdk-x5
description: D-Robotics' Ubuntu, which has the BPU's driver and runtime, with room for models.
base: rdk-x5-ubuntu
hostname: rdk-x5
first_boot: true
compress: zstd
partitions:
  - {name: rootfs, number: 2, root: true, grow: 1GiB}
