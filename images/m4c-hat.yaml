kind: source
name: raspberry-pi-os
supplied:
  file: raspios-arm64-lite.img.xz
  from: Raspberry Pi's downloads; take the 64-bit Lite image, and save it under this name
---
kind: source
name: axcl-host
supplied:
  file: axcl_host_aarch64.deb
  from: Sipeed's downloads for the M4C-Hat; save the AXCL host package under this name
---
kind: image
name: m4c-hat
description: >-
  Raspberry Pi OS for a Pi 5 with the M4C-Hat. The AXCL package compiles its modules for the running kernel, so it is
  only placed in /opt; install it on the board with apt.
base: raspberry-pi-os
hostname: m4c-hat
first_boot: true
compress: zstd
partitions:
  - name: bootfs
    number: 1
    files:
      # Sipeed asks for the parameter. Axera asks for the overlay, without which a card may go unseen or lack interrupts.
      - {edit: /config.txt, append: ["[all]", "dtparam=pciex1_gen=3", "dtoverlay=pciex1-compat-pi5,no-mip"]}
      - {text: "", to: /ssh}
  - name: rootfs
    number: 2
    root: true
    grow: 2GiB
    files: [{from: axcl-host, to: /opt/}]
