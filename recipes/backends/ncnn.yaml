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
description: What pnnx cannot convert, after which it often exits 0
extends: model-conversion
failures:
  pnnx cannot convert an operator: '^ignore \S+ |not supported yet'
  pnnx cannot read or run the model: 'FATAL ERROR|^ort \w+ failed'
  ncnn lacks a layer that the model needs: 'layer .* not exists or registered'
---
# Takes an fp32 file under 2 GiB, and reads the axis `threads` (default 1) and the parameter `runs`. ncnn's 16-bit
# storage and arithmetic are off. An integer input must index an embedding or be cast to float. A board type's parameter
# `ncnn_python`, or `python`, names a Python that has ncnn installed.
#
# `int8` scales the weights of 2-D convolutions and dense layers per channel, and calibrates their inputs by least
# squared error. `Gemm`, `MultiHeadAttention` and `Embed` scale their inputs at run time. Other layers, and the data
# between layers, stay float.
#
# `profile` adds about a microsecond to each layer, and matches layers to ONNX nodes by kind and position, since pnnx
# keeps no names. `tune` has nothing to change.
kind: backend
name: ncnn
description: ncnn on the CPU, converted by pnnx.
portable: true
bench:
  formats: [onnx]
  send_if_same: uname -m; python3 -V | cut -d. -f1,2; getconf GNU_LIBC_VERSION | cut -c1-5
  installed:
    check: python3 -c 'from importlib.util import find_spec; assert find_spec("ncnn")'
    params: {ncnn_python: python3}
    help: install it there with `python3 -m pip install numpy pillow ncnn`
precisions: [fp32, int8]
calibrated: [int8]
toolchain: ncnn
# pnnx crashes on newer files, and does not know a convolution in fp16.
accepts:
  max_opset: 26
  max_ir: 13
  standard_operators: true
  precisions: [fp32]
  input_types: [float32, uint8, int8, int16, int32, int64, bool]
params: {threads: "{{ matrix.threads | default(1) }}", runs: auto}
inputs: {tools: model-tools, scripts: ./files/ncnn}
env: {PYTHONPATH: "{{ inputs.tools }}:{{ inputs.scripts }}", OPENBLAS_NUM_THREADS: "1"}
convert:
  run: |
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} source {{ model.weights }}
    python {{ inputs.scripts }}/convert_ncnn.py source {{ model.inputs | tojson }}
    {% if matrix.precision == 'int8' %}
    python {{ inputs.scripts }}/quantise_ncnn.py . {{ inputs.calibration }} {{ out }}
    {% else %}
    cp model.param model.bin {{ out }}
    {% endif %}
    cp blobs.json {{ out }}
  outputs: [model.param, model.bin, blobs.json]
  parse: pnnx
simulate:
  run: python {{ inputs.scripts }}/run_ncnn.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
  parse: model-runner-failure
time:
  params: &where {python: "{{ board.params.ncnn_python | default(board.params.python) | default('') }}"}
  inputs: &runtime {runtime: "{{ 'ncnn-runtime' if not params.python }}"}
  env: &python
    PYTHON: "{{ params.python }}"
    RUNTIME: "{{ inputs.runtime | default('') }}"
  run: >-
    sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_ncnn.py time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 3
infer:
  params: *where
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_ncnn.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
  parse: model-runner-failure
trace:
  params: *where
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/trace_ncnn.py {{ inputs.converted }} {{ inputs.samples }} {{ out }} {{ params.threads }}
  parse: model-runner-failure
read_trace:
  templates: {network.json: ./files/tools/network.json.j2}
  run: python {{ inputs.scripts }}/read_trace.py {{ inputs.trace }} {{ inputs.converted }} {{ out }}
  parse: model-runner-failure
check:
  params: *where
  inputs: *runtime
  env: *python
  run: |
    sh {{ inputs.tools }}/python.sh -c 'import numpy, ncnn; print("runtime: ncnn", ncnn.__version__)'
  parse: model-runner-failure
