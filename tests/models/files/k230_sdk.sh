#!/bin/sh
# k230_sdk.sh HEADER OUT: a stand-in for the K230's SDK. OUT/bin has its compilers, and OUT/usr its nncase.
set -eu
header=$1 out=$2
mkdir -p "$out/bin" "$out/usr/include/nncase/runtime" "$out/usr/lib"
for compiler in gcc g++; do
    printf '#!/bin/sh\nZIG_GLOBAL_CACHE_DIR=%s exec %s cc -target riscv64-linux-musl -fno-exceptions "$@"\n' \
        "$ZIG_CACHE" "$(command -v zig)" >"$out/bin/riscv64-unknown-linux-gnu-$compiler"
    chmod +x "$out/bin/riscv64-unknown-linux-gnu-$compiler"
done
cp "$header" "$out/usr/include/nncase/runtime/allocator.h"
: >"$out/usr/include/nncase/runtime/host_buffer.h"
echo '#define NNCASE_VERSION "2.11.0"' >"$out/usr/include/nncase/version.h"
printf '#define STUB_ARCHIVE\n#include <nncase/runtime/allocator.h>\n' >stub.cpp
"$out/bin/riscv64-unknown-linux-gnu-g++" -std=c++20 -O1 -I "$out/usr/include" -c stub.cpp -o stub.o
zig ar rc "$out/usr/lib/libNncase.Runtime.Native.a" stub.o
for name in nncase.rt_modules.k230 functional_k230 mmz; do zig ar rc "$out/usr/lib/lib$name.a"; done
