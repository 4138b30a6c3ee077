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
description: LiteRT for the CPU, NumPy and Pillow, as a folder to send to a board.
toolchain: litert
inputs: {tools: model-tools}
run: |
  python {{ inputs.tools }}/bundle.py {{ out }} ai-edge-litert numpy pillow
  cd {{ out }}/packages/ai_edge_litert
  rm -rf vendors libLiteRt*Accelerator.so
---
kind: backend
name: litert
description: LiteRT on the CPU, on the model's `files.tflite`, or else converted by onnx2tf.
portable: false
bench:
  formats: [tflite]
  send_if_same: uname -m; python3 -V | cut -d. -f1,2; getconf GNU_LIBC_VERSION | cut -c1-5
  installed:
    check: python3 -c 'from importlib.util import find_spec; assert find_spec("ai_edge_litert")'
    params: {python: python3}
    help: install it there with `python3 -m pip install numpy pillow ai-edge-litert`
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
  inputs: &runtime
    runtime: "{{ 'model-tools' if board.params.python is defined else 'litert-runtime' }}"
  env: &python
    PYTHON: "{{ board.params.python | default('') }}"
    RUNTIME: "{{ inputs.runtime }}"
  run: >-
    sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_litert.py time {{ inputs.converted }} {{ inputs.samples }}
    --threads {{ params.threads }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 3
infer:
  inputs: *runtime
  env: *python
  run: sh {{ inputs.tools }}/python.sh {{ inputs.scripts }}/run_litert.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }} --threads {{ params.threads }}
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
