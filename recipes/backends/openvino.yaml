# Neither toolchain has the package openvino-telemetry, which both OpenVINO and NNCF ask for.
kind: toolchain
name: openvino
python:
  packages: [numpy, pillow]
  no_deps: [openvino==2026.5.1]
env: {OPENBLAS_NUM_THREADS: "1"}
---
kind: toolchain
name: nncf
python:
  packages: [networkx, "numpy<2.5", packaging, psutil, pydot, rich, safetensors, scikit-learn, scipy, tabulate]
  no_deps: [nncf==3.4.0, openvino==2026.5.1]
env: {OPENBLAS_NUM_THREADS: "1"}
---
kind: step
name: openvino-runtime
description: OpenVINO for the CPU, NumPy and Pillow, as a folder to send to a board.
toolchain: openvino
inputs: {tools: model-tools}
run: |
  python {{ inputs.tools }}/bundle.py {{ out }} numpy openvino pillow
  cd {{ out }}/packages/openvino/libs
  rm -f cache.json *_intel_[gn]pu_*
  find . -name '*_frontend.so*' ! -name '*_ir_frontend.so*' -delete
---
# Reads the axis `threads` (default 1) and the parameter `runs`. A board type's parameter `openvino_python`, or
# `python`, names a Python that has OpenVINO installed. `fp32` really computes in 32 bits, although OpenVINO's default
# is 16 where the processor can.
#
# - The option `weight_bits` is 7 by default, since x86 without VNNI overflows on 8. Set 8 for other processors.
# - The option `method` is `MinMax` (default), `Percentile`, which `tune` tries, or `Histogram`.
# - The option `nodes: {PATTERN: {precision: fp32}}` keeps a node's weights and inputs in float.
#
# In `int8` a detector's last operators stay in float, and a transformer gets NNCF's settings for transformers. NNCF
# gives no channel a range under 1% of its layer's largest weight, so one outlier can ruin the others. `profile` counts
# whole microseconds. Intel's `openvino-telemetry` is not installed, and is kept from loading where a board has it.
kind: backend
name: openvino
description: OpenVINO on the CPU, quantised by NNCF.
portable: false
bench:
  formats: [onnx]
  send_if_same: uname -m; python3 -V | cut -d. -f1,2; getconf GNU_LIBC_VERSION | cut -c1-5
  installed:
    check: python3 -c 'from importlib.util import find_spec; assert find_spec("openvino")'
    params: {openvino_python: python3}
    help: install it there with `python3 -m pip install numpy pillow openvino`
precisions: [fp32, int8]
calibrated: [int8]
as_given: true
toolchain: openvino
accepts: {precisions: [fp32]}
options: {weight_bits: 7, method: MinMax, nodes: {}}
tuning:
  calibration: [{method: Percentile}]
  node_precisions: [fp32]
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/openvino}
env: {PYTHONPATH: "{{ inputs.tools }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  toolchain: "{{ 'nncf' if matrix.precision == 'int8' and model.precision != 'int8' else 'openvino' }}"
  templates: &network {network.json: ./files/tools/network.json.j2}
  run: >-
    python {{ inputs.scripts }}/convert.py {{ inputs.model }} {{ model.inputs | tojson }} {{ matrix.precision }} {{ out }}
    {{ [inputs.calibration, options.weight_bits, options.method] if matrix.precision == 'int8' and model.precision != 'int8' }}
  outputs: [model.xml, model.bin]
  parse: model-conversion
simulate:
  run: python {{ inputs.scripts }}/run_openvino.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
  parse: model-runner-failure
time:
  params: &where {python: "{{ board.params.openvino_python | default(board.params.python) | default('') }}"}
  inputs: &runtime {runtime: "{{ 'openvino-runtime' if not params.python }}"}
  env: &python
    PYTHON: "{{ params.python }}"
    RUNTIME: "{{ inputs.runtime | default('') }}"
  run: >-
    sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_openvino.py time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 3
infer:
  params: *where
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_openvino.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
  parse: model-runner-failure
trace:
  params: *where
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/trace_openvino.py {{ inputs.converted }} {{ inputs.samples }} {{ out }} {{ params.threads }}
  parse: model-runner-failure
read_trace:
  templates: *network
  run: python {{ inputs.scripts }}/read_trace.py {{ inputs.trace }} {{ out }}
  parse: model-runner-failure
check:
  params: *where
  inputs: *runtime
  env: *python
  run: |
    export PYTHONPATH={{ inputs.scripts }}
    sh {{ inputs.tools }}/python.sh -c 'import numpy, runtime; print("runtime: openvino", runtime.openvino.__version__)'
  parse: model-runner-failure
