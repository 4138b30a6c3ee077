# For boards on whose own C library a runtime does not load: Android, musl, an old glibc, or one without libstdc++.
kind: source
name: libc-aarch64
description: glibc, libstdc++ and libgcc of this machine's Debian or Ubuntu, for aarch64.
debian: {packages: [libc6-arm64-cross, libstdc++6-arm64-cross, libgcc-s1-arm64-cross]}
take:
  ["usr/*/lib/ld-linux*", "usr/*/lib/libc.so.6", "usr/*/lib/libm.so.6", "usr/*/lib/libdl.so.2", "usr/*/lib/librt.so.1",
   "usr/*/lib/libpthread.so.0", "usr/*/lib/libstdc++.so.6", "usr/*/lib/libgcc_s.so.1"]
---
kind: source
name: libc-x86_64
extends: libc-aarch64
description: The same for x86-64.
debian: {packages: [libc6-amd64-cross, libstdc++6-amd64-cross, libgcc-s1-amd64-cross]}
---
kind: source
name: libc-armv7l
extends: libc-aarch64
description: The same for 32-bit Arm.
debian: {packages: [libc6-armhf-cross, libstdc++6-armhf-cross, libgcc-s1-armhf-cross]}
---
kind: source
name: libc-riscv64
extends: libc-aarch64
description: The same for RISC-V.
debian: {packages: [libc6-riscv64-cross, libstdc++6-riscv64-cross, libgcc-s1-riscv64-cross]}
