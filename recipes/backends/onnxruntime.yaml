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
precisions: [fp32, int8]
calibrated: [int8]
toolchain: onnxruntime
options: {method: MinMax}
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/onnxruntime}
env: {PYTHONPATH: "{{ inputs.tools }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  run: |
    {% if matrix.precision == 'int8' %}
    python {{ inputs.scripts }}/quantise.py {{ inputs.model }} {{ inputs.calibration }} {{ out }}/model.onnx {{ options.method }}
    {% else %}
    cp {{ inputs.model }} {{ out }}/model.onnx
    {% endif %}
  outputs: [model.onnx]
simulate:
  run: python {{ inputs.scripts }}/run_onnxruntime.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
time:
  inputs: &runtime
    runtime: "{{ 'model-tools' if board.params.python is defined else 'onnxruntime-runtime' }}"
  env: &python
    PYTHON: "{{ board.params.python | default('') }}"
    RUNTIME: "{{ inputs.runtime }}"
  run: >-
    sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_onnxruntime.py time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} {{ ['--outputs', inputs.outputs] if inputs.outputs is defined }}
  parse: model-runner
  warmup: 3
infer:
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_onnxruntime.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
