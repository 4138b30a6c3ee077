kind: pipeline
name: quickstart
description: Two models through two runtimes at two precisions, on this machine.
targets: [cpu-runtimes]
---
kind: benchmark
name: cpu-runtimes
description: ONNX Runtime against ncnn, on one thread.
models: [resnet18, fashion-cnn]
boards: [local]
backends: [onnxruntime, ncnn]
matrix: {precision: [fp32, int8]}
invocations: 8
require:
  - output_cosine >= 0.99
  - {that: top1 >= 0.85, models: [fashion-cnn]}
