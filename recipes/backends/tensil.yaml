kind: toolchain
name: tensil
description: Tensil's compiler and emulator, with a Python to convert their files.
container: {image: tensilai/tensil}
conda: {packages: [python=3.11, numpy, onnx]}
---
kind: parser
name: tensil-convert
description: The catalog's script for Tensil, and then `tensil compile`
extends: tensil
names:
  cpu_op_names: '^left to the CPU: (.+)'
failures:
  the model cannot be rewritten for Tensil: '^error: '
---
# Emulates up to 50 samples. `latency_ms` runs from sending the program until the accelerator has finished, without
# copies. For another design than Tensil's 8×8, extend both this backend and the step `tensil-rtl` with
# `inputs: {architecture: ./files/wide.tarch}`. Its `data_type` must be `FP16BP8`.
#
# Tensil silently ignores many attributes, so a model is first rewritten into these operators, and any other node fails
# the conversion:
#
# - `Conv` in two dimensions, where groups and dilations cost as much as a full kernel; `Gemm` and `MatMul` of one row
#   by constants
# - `Relu`, `LeakyRelu`, `Clip`, `BatchNormalization`, and `Add`, `Sub`, `Mul` and `Div` without broadcasting between
#   two tensors
# - `MaxPool`, `AveragePool` with strides as large as its kernel, and `GlobalAveragePool` and `ReduceMean` over height
#   and width
# - `Pad` with zeros, `Concat` of channels, and linear `Resize` by whole factors
# - `Flatten`, `Reshape`, `Transpose`, `Squeeze` and `Unsqueeze`, if no convolution or pooling follows
# - a final `Softmax`, which the board's CPU computes outside `latency_ms`
kind: backend
name: tensil
description: Tensil's accelerator in the FPGA of a PYNQ-Z1. It computes in fixed point, and needs no calibration.
precisions: [fp16bp8]
toolchain: tensil
# The compiler reads opsets 9 and 10 only, so `convert` rewrites the model in opset 10.
accepts:
  {min_opset: 7, static_shapes: true, standard_operators: true, max_inputs: 1, max_batch: 1, input_types: [float32], one_file: true}
budget: 50
params: {architecture: ./files/tensil/pynqz1.tarch}
inputs: {tools: model-tools, scripts: ./files/tensil, architecture: "{{ params.architecture }}"}
env: {PYTHONPATH: "{{ inputs.tools }}"}
convert:
  run: |
    cp {{ inputs.architecture }} board.tarch
    python3 {{ inputs.scripts }}/adapt.py {{ inputs.model }} board.tarch net.onnx {{ out }}
    tensil compile -a board.tarch -m net.onnx -o "$(cat outputs.txt)" -s true -t {{ out }}
  outputs: [net_onnx_board.tmodel, net_onnx_board.tprog, net_onnx_board.tdata, layout.json, places.npz]
  parse: tensil-convert
simulate:
  run: python3 {{ inputs.scripts }}/emulate.py {{ inputs.converted }} {{ inputs.samples }} {{ out }}
time:
  env: &pynq {BITSTREAM: "{{ board.params.bitstream }}", DRIVER: "{{ board.params.driver }}", XILINX_XRT: /usr}
  params: {runs: auto}
  run: >-
    {{ board.params.python }} -B {{ inputs.scripts }}/run_pynq.py time {{ inputs.converted }} {{ inputs.samples }}
    --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 1
infer:
  env: *pynq
  run: "{{ board.params.python }} -B {{ inputs.scripts }}/run_pynq.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}"
  parse: model-runner-failure
check:
  env: *pynq
  run: "{{ board.params.python }} -B {{ inputs.scripts }}/run_pynq.py check"
  parse: model-runner-failure
---
kind: step
name: tensil-rtl
description: The accelerator's Verilog, from which Vivado makes the bitstream.
toolchain: tensil
inputs: {architecture: ./files/tensil/pynqz1.tarch}
run: tensil rtl -a {{ inputs.architecture }} -s true -d 64 -t {{ out }}
