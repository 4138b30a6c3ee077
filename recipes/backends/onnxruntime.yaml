kind: toolchain
name: onnxruntime
python:
  packages: [numpy, onnx, onnxruntime, pillow, pyyaml, safetensors]
env: {OPENBLAS_NUM_THREADS: "1"}
---
kind: step
name: onnxruntime-runtime
description: ONNX Runtime, NumPy and Pillow, as a folder to send to a board.
toolchain: onnxruntime
inputs: {tools: model-tools}
run: python {{ inputs.tools }}/bundle.py {{ out }} numpy onnxruntime pillow
---
kind: backend
name: onnxruntime
description: ONNX Runtime on the CPU.
portable: true
bench:
  formats: [onnx]
  send_if_same: uname -m; python3 -V | cut -d. -f1,2; getconf GNU_LIBC_VERSION | cut -c1-5
  installed:
    check: python3 -c 'from importlib.util import find_spec; assert find_spec("onnxruntime")'
    params: {python: python3}
    help: install it there with `python3 -m pip install numpy pillow onnxruntime`
precisions: [fp32, int8, int8-dynamic, fp16]
calibrated: [int8]
as_given: true
# Any other file only runs as it is. Copied under the name `fp32`, one in fp16 would be shown as what it is not.
accepts: {precisions: [fp32]}
toolchain: onnxruntime
options: {method: MinMax}
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/onnxruntime}
env: {PYTHONPATH: "{{ inputs.tools }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  run: |
    {% if matrix.precision == model.precision %}
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} {{ out }} {{ model.weights }}
    {% if model.precision in ['int8', 'int8-dynamic'] %}
    python {{ inputs.scripts }}/count_weights.py {{ out }}/model.onnx
    {% endif %}
    {% else %}
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} source {{ model.weights }}
    python {{ inputs.scripts }}/convert.py source {{ out }} {{ matrix.precision }} {{ options.method }} {{ inputs.calibration | default([]) }}
    {% endif %}
  parse: model-conversion
simulate:
  env: {PRECISION: "{{ matrix.precision }}", SIMULATED: "1"}
  run: python {{ inputs.scripts }}/run_onnxruntime.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
  parse: model-runner-failure
time:
  inputs: &runtime
    runtime: "{{ 'model-tools' if board.params.python is defined else 'onnxruntime-runtime' }}"
  env: &python
    PYTHON: "{{ board.params.python | default('') }}"
    RUNTIME: "{{ inputs.runtime }}"
    PRECISION: "{{ matrix.precision }}"
  run: >-
    sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_onnxruntime.py time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 3
infer:
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_onnxruntime.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
  parse: model-runner-failure
