kind: toolchain
name: onnxruntime
python:
  packages: [numpy, onnx, onnxruntime, pillow, pyyaml, safetensors]
env: {OPENBLAS_NUM_THREADS: "1"}
---
kind: step
name: onnxruntime-runtime
description: The toolchain's ONNX Runtime, NumPy and Pillow, to send to a board like this machine.
toolchain: onnxruntime
inputs: {tools: model-tools}
run: |
  python {{ inputs.tools }}/bundle.py {{ out }} numpy onnxruntime pillow
  # Old versions have no library for the native runner.
  for library in "$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"/onnxruntime/capi/libonnxruntime.so*; do
    [ ! -f "$library" ] || cp "$library" {{ out }}
  done
---
kind: source
name: onnxruntime-aarch64
description: ONNX Runtime's library, by Microsoft, under the MIT licence, for an aarch64 board of another kind of machine.
pypi: {package: onnxruntime, file: "*cp312-cp312-manylinux*aarch64.whl"}
take: ["onnxruntime/capi/libonnxruntime.so*"]
---
kind: source
name: onnxruntime-x86_64
extends: onnxruntime-aarch64
description: The same for an x86-64 board.
pypi: {file: "*cp312-cp312-manylinux*x86_64.whl"}
---
# Takes any inputs, types and batch size, external weights, and models over 2 GiB. It reads the axis `threads` (default
# 1) and the parameter `runs`.
#
# - `int8` is static QDQ with per-channel weights. It leaves in float a detector's box decoding, attention masks, and
#   all of a transformer but the layers with weights.
# - `int8-dynamic` scales activations at run time, so it needs no calibration.
# - `fp16` halves the file and keeps float inputs and outputs. On x86 it is computed in fp32, and is no faster.
# - The option `method` calibrates by `MinMax` (default), `Entropy` or `Percentile`. `activations: dynamic` makes `int8`
#   the same as `int8-dynamic`. `tune` tries all of these.
# - The option `nodes: {PATTERN: {precision: fp32}}` keeps layers in float. A one-input `Sum` is put before each, which
#   stops ONNX Runtime from quantising it again at load time.
# - A board type's parameter `onnxruntime_library` is the path of the board's own library. Otherwise
#   `onnxruntime_python`, or `python`, names a Python whose installed package replaces the native runner.
# - A board type's parameter `send_libc` also copies glibc and libstdc++, which this machine must get from Debian or
#   Ubuntu. It is on by default where `arch` is not this machine's. They are used only if the runtime does not load
#   without them, and the fact `runner_libc` then says so.
#
# `simulate: true` scores the 8-bit file with kernels that cannot overflow. `profile` shows ONNX Runtime's own times,
# which include a few microseconds of profiling for each operator. Its signal-to-noise ratios come from
# `qdq_loss_debug`, whose `alone` counts a fused ReLU as noise.
kind: backend
name: onnxruntime
description: ONNX Runtime on the CPU.
portable: true
bench:
  formats: [onnx]
  send_to: [x86_64, aarch64]
  params:
    # As for `litert`, which needs the most, since a host has one answer for all.
    send_libc: |
      case $(getconf GNU_LIBC_VERSION)/$(getconf LONG_BIT) in 'glibc 2.3'[5-9]/64 | 'glibc 2.'[4-9]?/64)
        for file in /usr/lib*/libstdc++.so.6 /usr/lib/*/libstdc++.so.6; do [ -e "$file" ] && echo false && exit; done
      esac
      echo true
  send_if_same: uname -m
  installed:
    check: python3 -c 'from importlib.util import find_spec; assert find_spec("onnxruntime")'
    params: {onnxruntime_python: python3}
    help: install NumPy and a build of ONNX Runtime for its `python3`
precisions: [fp32, int8, int8-dynamic, fp16]
calibrated: [int8]
as_given: true
# Any other file only runs as it is. Copied under the name `fp32`, one in fp16 would be shown as what it is not.
accepts: {precisions: [fp32]}
toolchain: onnxruntime
options: {method: MinMax, activations: static, nodes: {}}
tuning:
  calibration: [{method: Percentile}, {method: Entropy}]
  arithmetic: [{activations: dynamic}]
  node_precisions: [fp32]
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/onnxruntime}
env: {PYTHONPATH: "{{ inputs.tools }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  templates: &network {network.json: ./files/tools/network.json.j2}
  run: |
    {% if matrix.precision == model.precision %}
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} {{ out }} {{ model.weights }}
    {% if model.precision in ['int8', 'int8-dynamic'] %}
    python {{ inputs.scripts }}/count_weights.py {{ out }}/model.onnx
    {% endif %}
    {% else %}
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} source {{ model.weights }}
    python {{ inputs.scripts }}/convert.py source {{ out }} {{ matrix.precision }} {{ options.activations }} \
      {{ options.method }} {{ inputs.calibration | default([]) }}
    {% endif %}
  parse: model-conversion
analyse:
  templates: *network
  run: |
    {% if matrix.precision == 'int8' and model.precision == 'fp32' %}
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} source {{ model.weights }}
    mkdir converted
    cp {{ inputs.converted }}/model.onnx* converted
    python {{ inputs.scripts }}/analyse.py source converted {{ inputs.samples }} {{ out }}
    {% else %}
    python -c 'import layers, sys; layers.write_layers(sys.argv[1], [], [])' {{ out }}
    {% endif %}
  parse: model-runner-failure
simulate:
  run: python {{ inputs.scripts }}/simulate.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
  parse: model-runner-failure
time:
  params: &where
    python: >-
      {{ '' if board.params.onnxruntime_library is defined
         else board.params.onnxruntime_python | default(board.params.python) | default('') }}
    library: "{{ board.params.onnxruntime_library | default('') }}"
  inputs: &sent
    runner: "{{ 'onnxruntime-runner[arch=' ~ board.machine ~ ']' if not params.python }}"
    runtime: >-
      {{ '' if params.python else 'onnxruntime-runtime' if not board.foreign
         else 'onnxruntime-' ~ board.machine if board.machine in ['x86_64', 'aarch64'] and not params.library else '' }}
    libc: "{{ 'libc-' ~ board.machine if not params.python and board.params.send_libc | default(board.foreign) }}"
  env: &found
    TOOLS: "{{ inputs.tools }}"
    RUNNER: "{{ inputs.runner | default('') }}"
    RUNTIME: "{{ inputs.runtime | default('') }}"
    LIBC: "{{ inputs.libc | default('') }}"
    LIBRARY: "{{ params.library }}"
    PYTHON: "{{ params.python }}"
  run: >-
    PRECISION={{ matrix.precision }} sh {{ inputs.scripts }}/start.sh time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 3
infer:
  params: *where
  inputs: *sent
  env: *found
  run: sh {{ inputs.scripts }}/start.sh infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
  parse: model-runner-failure
trace:
  params: *where
  inputs: *sent
  env: *found
  run: >-
    TRACE={{ out }} sh {{ inputs.scripts }}/start.sh time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }}
  parse: model-runner-failure
read_trace:
  templates: *network
  run: python {{ inputs.scripts }}/read_trace.py {{ inputs.trace }} {{ out }}
  parse: model-runner-failure
check:
  params: *where
  inputs: *sent
  env: *found
  run: sh {{ inputs.scripts }}/start.sh check
  parse: model-runner-failure
