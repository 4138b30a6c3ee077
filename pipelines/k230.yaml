kind: pipeline
name: k230-example
targets: [k230-models]
---
kind: benchmark
name: k230-models
description: Two models on a K230's KPU.
models: [resnet18, fashion-cnn]
boards: [k230]
require: [output_cosine >= 0.99]
