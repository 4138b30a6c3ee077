kind: source
name: ncnn-source
description: The source of ncnn, by Tencent, under the BSD 3-Clause licence.
pypi: {package: ncnn==1.0.20261020, file: sdist}
take: ["*/CMakeLists.txt", "*/cmake", "*/src"]
---
kind: source
name: armhf-cmake-packages
description: The armhf C++ cross-compiler of this machine's Debian or Ubuntu, with CMake.
debian:
  packages: [g++-arm-linux-gnueabihf, cmake, make, bash, dash, coreutils, findutils, grep, mawk, sed]
  dependencies: true
---
kind: step
name: armhf-cmake-root
extends: armhf-gcc-root
inputs: {packages: armhf-cmake-packages}
---
kind: toolchain
name: armhf-cmake
extends: armhf-gcc
description: G++ and CMake for ARMv7 with NEON.
container:
  inputs: {root: armhf-cmake-root}
env:
  CXX: arm-linux-gnueabihf-g++
  CFLAGS: &flags -march=armv7-a -mfloat-abi=hard -mfpu=neon
  CXXFLAGS: *flags
---
kind: step
name: ncnn-armhf-library
description: ncnn for one ARMv7 core, with the layers of common vision models. An empty `layers` builds them all.
toolchain: armhf-cmake
inputs: {source: ncnn-source}
params:
  layers: [BatchNorm, BinaryOp, Cast, Clip, Concat, Convolution, ConvolutionDepthWise, Crop, Dequantize, Flatten, Gemm,
           HardSigmoid, HardSwish, InnerProduct, Input, Interp, MemoryData, Packing, Padding, Permute, Pooling, Quantize,
           ReLU, Requantize, Reshape, Scale, Sigmoid, Slice, Softmax, Split, Swish]
resources: {cpus: 2}
run: |
  cp -R {{ inputs.source }} ncnn
  set --
  {% if params.layers %}
  for layer in $(sed -n 's/^ *ncnn_add_layer(\([A-Za-z0-9]*\).*/\L\1/p' ncnn/src/CMakeLists.txt); do set -- "$@" "-DWITH_LAYER_$layer=OFF"; done
  for layer in {{ params.layers | map('lower') | list }}; do set -- "$@" "-DWITH_LAYER_$layer=ON"; done
  {% endif %}
  for part in BUILD_TOOLS BUILD_EXAMPLES BUILD_BENCHMARK BUILD_TESTS OPENMP RUNTIME_CPU VFPV4 BF16 VULKAN PIXEL C_API; do
    set -- "$@" "-DNCNN_$part=OFF"
  done
  cmake -S ncnn -B build -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=arm -DCMAKE_BUILD_TYPE=Release \
    -DNCNN_VERSION=20261020 -DCMAKE_INSTALL_PREFIX="$PWD/installed" "$@"
  cmake --build build --parallel 2 --target install
  cp -R installed/include installed/lib/libncnn.a {{ out }}
outputs: [include, libncnn.a]
---
kind: step
name: ncnn-armhf-runner
description: A static program that times and runs ncnn models on any ARMv7 board with NEON.
toolchain: armhf-cmake
inputs: {library: ncnn-armhf-library, source: ./files/ncnn-armhf/runner.cpp}
run: |
  cp {{ inputs.source }} runner.cpp
  $CXX $CXXFLAGS -O2 -Wall -Wextra -Wno-psabi -static -s -isystem {{ inputs.library }}/include/ncnn runner.cpp {{ inputs.library }}/libncnn.a -pthread -o {{ out }}/runner
outputs: [runner]
---
# Converts as `ncnn` does, and takes one float32 input with a batch of 1. It times `runs` (20) runs, each with a new
# extractor, and no decoding, resizing or postprocessing. The library has the 31 layers of common vision models. For all
# of them, write `{kind: step, name: ncnn-armhf-library, extends: ncnn-armhf-library, params: {layers: []}}`.
kind: backend
name: ncnn-armhf
extends: ncnn
description: ncnn on a 32-bit Arm board that has no Python.
portable: false
accepts: {max_inputs: 1, max_batch: 1, input_types: [float32]}
bench: {formats: []}
params: {runs: 20, type: "{{ 'float32' if model.input.color == 'none' else 'uint8' }}"}
pack:
  run: python {{ inputs.tools }}/pack.py {{ inputs.samples }} {{ out }} --as {{ params.type }} --joined --name samples.bin
time:
  inputs: &runner {runtime: "ncnn-armhf-runner:runner"}
  env: &described
    PYTHON: null
    RUNTIME: null
    SHAPE: "{{ model.input.shape[1:] }}"
    LAYOUT: "{{ model.input.layout }}"
    TYPE: "{{ params.type }}"
    MEAN: "{{ model.input.mean }}"
    STD: "{{ model.input.std }}"
  run: WARMUP={{ warmup }} {{ inputs.runtime }} time {{ inputs.converted }} {{ inputs.samples }}/samples.bin {{ params.runs }}
infer:
  inputs: *runner
  env: *described
  run: "{{ inputs.runtime }} infer {{ inputs.converted }} {{ inputs.samples }}/samples.bin {{ out }}"
trace: null
read_trace: null
# The runner is static, so it needs nothing of the board.
check: null
---
# Add it to a board type's `backends`, and install a `benchncnn` that is recent enough to take `param=`. Its parameters
# are `program` and `runs` (8). It times dummy weights with 16-bit arithmetic turned off, so it is ranked apart from
# other backends.
kind: backend
name: benchncnn
extends: ncnn
description: The board's own `benchncnn`. It reads no weights, so the scores come from ncnn on this machine.
portable: false
accepts: {max_inputs: 1, max_batch: 1, input_types: [float32]}
bench: {formats: []}
infer: null
trace: null
read_trace: null
params: {program: benchncnn, runs: 8}
time:
  inputs: null
  env: null
  # It computes in 16 bits wherever the processor can, unless a layer's `31=7` forbids that.
  # Loops, threads, all cores, no GPU, no pause; the shape is W,H,C.
  run: |
    sed '3,$s/$/ 31=7/' {{ inputs.converted }}/model.param > model.param
    {{ params.program }} {{ params.runs }} {{ params.threads }} 0 -1 0 param=model.param \
      shape={{ '[' ~ (model.input.shape[1:] | reverse | join(',')) ~ ']' }}
  parse: benchncnn
  warmup: 0
check:
  inputs: null
  env: {PYTHON: null, RUNTIME: null, PROGRAM: "{{ params.program }}"}
  run: |
    type "$PROGRAM" >/dev/null 2>&1 || echo "error: the board has no $PROGRAM; install it, or set the backend's params.program"
