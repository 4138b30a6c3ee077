kind: source
name: dinov2-weights
description: DINOv2 ViT-S/14. Published by Meta under the Apache-2.0 licence.
huggingface: facebook/dinov2-small
files: [config.json, model.safetensors]
---
kind: toolchain
name: transformers
description: PyPI's PyTorch would bring CUDA along.
conda: {packages: [python=3.11, "pytorch=2.4.0=cpu_generic*", numpy=1.26.4, pip]}
python: {packages: [transformers==4.44.2, onnx==1.17.0]}
---
kind: step
name: export-dinov2
toolchain: transformers
inputs: {weights: dinov2-weights, export: ./files/dinov2.py}
run: python {{ inputs.export }} {{ inputs.weights }} {{ out }}/model.onnx
outputs: [model.onnx]
---
kind: model
name: dinov2
description: A real transformer that static int8 ruins.
onnx: export-dinov2:model.onnx
input:
  name: pixel_values
  shape: [1, 3, 224, 224]
  color: rgb
  resize: crop
  crop: 0.875
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
calibration: {dataset: photos-calibration}
accuracy: {dataset: photos-held-out}
---
kind: benchmark
name: embed
models: [dinov2]
backends: [onnxruntime]
matrix: {precision: [int8]}
require: [output_cosine >= 0.99]
