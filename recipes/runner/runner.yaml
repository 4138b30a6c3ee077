kind: toolchain
name: zig
description: Zig's C compiler, which has the headers and link stubs of every glibc for every architecture.
python: {packages: [ziglang==0.17.1]}
path: ["{{ site_packages }}/ziglang"]
---
# It is compiled with warnings as errors, against glibc 2.17, or 2.27 for `riscv64`. For a vendor's library that needs
# musl, uClibc or Android's C library, override `params.targets` or `toolchain`.
kind: step
name: onnxruntime-runner
description: >-
  The native runner for ONNX Runtime. The runner of another runtime extends this step with its own `runtime` file, and
  with the vendor's `headers`.
toolchain: zig
matrix:
  arch: [x86_64, aarch64, armv7l, riscv64]
params:
  # The oldest glibc that each architecture's boards have. Only armv7l needs the compiler's own library, which is slow to make.
  targets:
    x86_64: [-target, x86_64-linux-gnu.2.17, -rtlib=none]
    aarch64: [-target, aarch64-linux-gnu.2.17, -rtlib=none]
    armv7l: [-target, arm-linux-gnueabihf.2.17, -mcpu=cortex_a9-neon-d32]
    riscv64: [-target, riscv64-linux-gnu.2.27, -rtlib=none]
  # More for the compiler or the linker.
  flags: []
inputs:
  core: ./files/core
  runtime: ./files/runtimes/onnxruntime.c
run: |
  cp {{ inputs.core }}/* .
  cp {{ inputs.runtime }} runtime.c
  zig cc {{ params.targets[matrix.arch] }} -std=gnu11 -O2 -s -Wall -Wextra -Werror -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 \
    -ffp-contract=off {{ ['-isystem', inputs.headers] if inputs.headers is defined }} ./*.c {{ params.flags }} -ldl -lm -o {{ out }}/runner
  echo {{ matrix.arch }} > {{ out }}/arch
outputs: [runner, arch]
