kind: pipeline
name: jetson-orin-example
targets: [jetson-orin-models]
---
kind: benchmark
name: jetson-orin-models
description: ResNet-18 under TensorRT.
models: [resnet18]
boards: [jetson-orin]
matrix: {precision: [fp16, fp32]}
