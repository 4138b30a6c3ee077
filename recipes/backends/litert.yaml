kind: toolchain
name: litert
python:
  packages: [ai-edge-litert, numpy, pillow]
env: {OPENBLAS_NUM_THREADS: "1"}
---
# The quantiser holds LiteRT back to the version that it was released with.
kind: toolchain
name: litert-quantizer
python:
  packages: [ai-edge-quantizer==0.10.0]
env: {OPENBLAS_NUM_THREADS: "1"}
---
kind: toolchain
name: onnx2tf
# On an older Python, pip finds only an onnx2tf that needs TensorFlow.
conda: {packages: [python=3.12, pip], channels: [conda-forge]}
python:
  # The versions that onnx2tf asks for, without OpenCV, HDF5 and pytest, which a conversion does not use.
  packages:
    - ai-edge-quantizer==0.10.0
    - numpy==2.2.6
    - onnx==1.20.1
    - onnxoptimizer==0.4.2
    - onnxruntime==1.26.0
    - onnxscript==0.6.2
    - onnxsim==0.6.5
    - psutil
    - sne4onnx==2.0.1
    - sng4onnx==2.0.1
  no_deps: [onnx2tf==2.6.9]
env: {OPENBLAS_NUM_THREADS: "1", TQDM_DISABLE: "1"}
---
kind: step
name: litert-runtime
description: The toolchain's LiteRT for the CPU, with NumPy and Pillow, to send to a board like this machine.
toolchain: litert
inputs: {tools: model-tools}
run: |
  python {{ inputs.tools }}/bundle.py {{ out }} ai-edge-litert numpy pillow
  python -c 'import importlib.metadata as m; print("Version:", m.version("ai-edge-litert"))' > {{ out }}/METADATA
  cd {{ out }}/packages/ai_edge_litert
  rm -rf vendors libLiteRt*Accelerator.so
---
kind: source
name: litert-aarch64
description: LiteRT's library, by Google, under the Apache 2.0 licence, for an aarch64 board of another kind of machine.
pypi: {package: ai-edge-litert, file: "*cp312-cp312-manylinux*aarch64.whl"}
take: [ai_edge_litert/libLiteRt.so, "*.dist-info/METADATA"]
---
kind: source
name: litert-x86_64
extends: litert-aarch64
description: The same for an x86-64 board.
pypi: {file: "*cp312-cp312-manylinux*x86_64.whl"}
---
kind: step
name: litert-runner
extends: onnxruntime-runner
description: The native runner for LiteRT.
inputs: {runtime: ../runner/files/runtimes/litert.c}
---
# Runs on the CPU through XNNPACK, and reads the axis `threads` (default 1) and the parameter `runs`. A board type's
# `litert_library`, `litert_python`, `python` and `send_libc` work as for `onnxruntime`.
#
# - An ONNX model must be fp32 and under 2 GiB. With both files, the `.tflite` one is run and scored against the ONNX
#   one. A lone `.tflite` file is scored against itself without XNNPACK.
# - `int8` uses AI Edge Quantizer and keeps float inputs and outputs. A detector's last operators stay in float, as does
#   all of a transformer but its matrix products and lookups. `int8-dynamic` needs no calibration.
# - The option `tensors` pairs the ONNX file's tensors with those of your `.tflite` file where names and shapes are
#   ambiguous: `{mask: {name: "StatefulPartitionedCall:1", channels_last: true}}`. The pairs are written to
#   `mapping.txt`.
# - Custom operators, such as the Edge TPU's, fail the conversion.
# - A model with a stateful recurrent layer or an output of varying size runs in Python, and `profile` then has no
#   times. On another architecture than this machine's it needs `litert_python`.
#
# Quantising an input and dequantising an output count only in `end_to_end_ms`. `profile` counts whole microseconds, and
# `tune` has nothing to change.
kind: backend
name: litert
description: LiteRT on the CPU, on the model's `files.tflite`, or else converted by onnx2tf.
portable: false
bench:
  formats: [tflite]
  send_to: [x86_64, aarch64]
  params:
    # Its library for aarch64 needs the libstdc++ of Ubuntu 22.04.
    send_libc: |
      case $(getconf GNU_LIBC_VERSION)/$(getconf LONG_BIT) in 'glibc 2.3'[5-9]/64 | 'glibc 2.'[4-9]?/64)
        for file in /usr/lib*/libstdc++.so.6 /usr/lib/*/libstdc++.so.6; do [ -e "$file" ] && echo false && exit; done
      esac
      echo true
  send_if_same: uname -m
  installed:
    check: python3 -c 'from importlib.util import find_spec; assert find_spec("ai_edge_litert")'
    params: {litert_python: python3}
    help: install NumPy and a build of `ai-edge-litert` for its `python3`
takes: [tflite, onnx]
as_given: true
precisions: [fp32, int8, int8-dynamic]
calibrated: [int8]
toolchain: litert
accepts: {max_opset: 25, precisions: [fp32]}
options: {tensors: {}}
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/litert}
env: {PYTHONPATH: "{{ inputs.tools }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  # Progress bars would fill the log.
  env: {TQDM_MININTERVAL: "60"}
  toolchain: >-
    {{ 'onnx2tf' if model.format == 'onnx' else 'litert' if matrix.precision == model.precision else 'litert-quantizer' }}
  run: |
    {% if model.format == 'onnx' %}
    python {{ inputs.scripts }}/from_onnx.py {{ inputs.model }} {{ model.inputs | tojson }} {{ out }}
    {% else %}
    python {{ inputs.scripts }}/from_tflite.py {{ inputs.model }} {{ model | tojson }} {{ options.tensors | tojson }} {{ out }}
    {% endif %}
    {% if matrix.precision != model.precision %}
    python {{ inputs.scripts }}/quantise.py {{ out }} {{ model.inputs | tojson }} {{ inputs.calibration | default([]) }}
    {% endif %}
  parse: model-conversion
simulate:
  run: python {{ inputs.scripts }}/run_litert.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
  parse: model-runner-failure
time:
  params: &where
    python: >-
      {{ '' if board.params.litert_library is defined
         else board.params.litert_python | default(board.params.python) | default('') }}
    library: "{{ board.params.litert_library | default('') }}"
  inputs: &sent
    runner: "{{ 'litert-runner[arch=' ~ board.machine ~ ']' if not params.python }}"
    runtime: >-
      {{ '' if params.python else 'litert-runtime' if not board.foreign
         else 'litert-' ~ board.machine if board.machine in ['x86_64', 'aarch64'] and not params.library else '' }}
    libc: "{{ 'libc-' ~ board.machine if not params.python and board.params.send_libc | default(board.foreign) }}"
  env: &found
    TOOLS: "{{ inputs.tools }}"
    RUNNER: "{{ inputs.runner | default('') }}"
    RUNTIME: "{{ inputs.runtime | default('') }}"
    LIBC: "{{ inputs.libc | default('') }}"
    LIBRARY: "{{ params.library }}"
    PYTHON: "{{ params.python }}"
  run: >-
    sh {{ inputs.scripts }}/start.sh time {{ inputs.converted }} {{ inputs.samples }}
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
  run: TRACE={{ out }} sh {{ inputs.scripts }}/start.sh time {{ inputs.converted }} {{ inputs.samples }} --threads {{ params.threads }}
  parse: model-runner-failure
read_trace:
  templates: {network.json: ./files/tools/network.json.j2}
  run: python {{ inputs.scripts }}/read_trace.py {{ inputs.trace }} {{ inputs.converted }} {{ out }}
  parse: model-runner-failure
check:
  params: *where
  inputs: *sent
  env: *found
  run: sh {{ inputs.scripts }}/start.sh check
  parse: model-runner-failure
---
kind: backend
name: float-tflite
extends: float
takes: tflite
description: Prepares samples for a model that has only a .tflite file, and runs that file without XNNPACK as the reference.
simulate:
  toolchain: litert
  inputs: {litert: ./files/litert}
  env: {PYTHONPATH: "{{ inputs.tools }}:{{ inputs.scripts }}"}
  run: >-
    python {{ inputs.litert }}/litert_reference.py {{ inputs.model }} {{ inputs.samples }} {{ out }}
    {{ model.outputs | tojson }}
