kind: toolchain
name: ncnn
python:
  packages: [numpy, onnx, pillow]
  # pnnx would bring PyTorch, which its converter for ONNX does not use.
  no_deps: [ncnn==1.0.20261020, pnnx==20261020]
path: ["{{ site_packages }}/pnnx"]
env: {OPENBLAS_NUM_THREADS: "1"}
---
kind: step
name: ncnn-runtime
description: ncnn, NumPy and Pillow, as a folder to send to a board.
toolchain: ncnn
inputs: {tools: model-tools}
run: python {{ inputs.tools }}/bundle.py {{ out }} numpy ncnn pillow
---
kind: parser
name: pnnx
description: Operators that pnnx drops, after which it exits 0
extends: ncnn
failures:
  pnnx cannot convert an operator: '^ignore \S+ |not supported yet'
---
kind: backend
name: ncnn
description: ncnn on the CPU, converted by pnnx.
portable: true
precisions: [fp32, int8]
calibrated: [int8]
toolchain: ncnn
# pnnx crashes on newer files.
accepts: {max_opset: 26, max_ir: 13, standard_operators: true}
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/ncnn}
env: {PYTHONPATH: "{{ inputs.tools }}:{{ inputs.scripts }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  run: |
    cp {{ inputs.model }} model.onnx
    pnnx model.onnx fp16=0 ncnnparam=model.param ncnnbin=model.bin inputshape={{ model.input.shape | tojson | replace(' ', '') }}
    python -c 'import run_ncnn; run_ncnn.open_net(".", threads=1)'
    {% if matrix.precision == 'int8' %}
    python {{ inputs.scripts }}/quantise_ncnn.py . {{ inputs.calibration }} {{ out }}
    {% else %}
    cp model.param model.bin {{ out }}
    {% endif %}
  outputs: [model.param, model.bin]
  parse: pnnx
simulate:
  run: python {{ inputs.scripts }}/run_ncnn.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
time:
  inputs: &runtime
    runtime: "{{ 'model-tools' if board.params.python is defined else 'ncnn-runtime' }}"
  env: &python
    PYTHON: "{{ board.params.python | default('') }}"
    RUNTIME: "{{ inputs.runtime }}"
  run: >-
    sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_ncnn.py time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} {{ ['--outputs', inputs.outputs] if inputs.outputs is defined }}
  parse: model-runner
  warmup: 3
infer:
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_ncnn.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
