kind: toolchain
name: k230-gcc
description: The Xuantie GCC that built your K230's SDK, once its bin folder is on PATH. nncase's archives need its libstdc++.
host: {tools: [riscv64-unknown-linux-gnu-gcc, riscv64-unknown-linux-gnu-g++]}
---
kind: source
name: k230-nncase-runtime
supplied:
  file: k230-nncase-runtime.tar
  from: >-
    your build of kendryte/k230_linux_sdk, with `tar -chf k230-nncase-runtime.tar -C output/CONF/staging/usr include/nncase
    include/gsl lib/libNncase.Runtime.Native.a lib/libnncase.rt_modules.k230.a lib/libfunctional_k230.a lib/libmmz.a`
unpack: true
---
kind: step
name: k230-runner
description: The native runner as one static program for the K230, whose nncase is static archives.
toolchain: k230-gcc
params:
  # That of the toolchain `nncase`.
  version: "2.11"
inputs:
  core: ./files/core
  runtime: ./files/runtimes/nncase.c
  shared_memory: ./files/runtimes/nncase_k230.cpp
  sdk: k230-nncase-runtime
run: |
  version=$(sed -n 's/^#define NNCASE_VERSION "\(.*\)".*/\1/p' {{ inputs.sdk }}/include/nncase/version.h)
  wanted={{ params.version }}
  case $version in "$wanted" | "$wanted".*) ;; *)
    echo "error: the SDK has nncase $version, and models are compiled with $wanted; see docs/stacks.md"
    exit 1
  esac
  cp {{ inputs.core }}/* .
  cp {{ inputs.runtime }} runtime.c
  cp {{ inputs.shared_memory }} shared_memory.cpp
  riscv64-unknown-linux-gnu-gcc -std=gnu11 -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -DNNCASE_LINKED -ffp-contract=off \
    -ffunction-sections -c ./*.c
  riscv64-unknown-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -Werror -DLINUX_RUNTIME -isystem {{ inputs.sdk }}/include -c shared_memory.cpp
  riscv64-unknown-linux-gnu-g++ -static -s -Wl,--gc-sections ./*.o -L {{ inputs.sdk }}/lib \
    -Wl,--start-group -lNncase.Runtime.Native -lnncase.rt_modules.k230 -lfunctional_k230 -lmmz -Wl,--end-group \
    -pthread -ldl -lm -o {{ out }}/runner
  echo riscv64 > {{ out }}/arch
outputs: [runner, arch]
parse: {failures: {the runner was not built: '^error: '}}
