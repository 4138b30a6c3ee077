kind: step
name: export-attention-block
toolchain: onnxruntime
inputs: {export: ./files/attention.py, graph: ./files/graph.py}
run: |
  cp {{ inputs.export }} {{ inputs.graph }} .
  python attention.py {{ out }}/model.onnx
outputs: [model.onnx]
---
kind: model
name: attention-block
description: One attention block in the manner of YOLO11's, with random weights.
onnx: export-attention-block:model.onnx
input: {name: image, shape: [1, 3, 64, 64], resize: letterbox, std: [255]}
calibration: {dataset: photos-calibration}
accuracy: {dataset: photos-held-out}
options:
  hb-mapper: {optimize: O1}
variants:
  stock: {}
  softmax-on-bpu:
    hb-mapper: {nodes: {/attn/Softmax: {on: BPU, precision: int16}}}
