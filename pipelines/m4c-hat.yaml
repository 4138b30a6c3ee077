kind: pipeline
name: m4c-hat-example
targets: [m4c-hat-models]
---
kind: benchmark
name: m4c-hat-models
description: Two models on an M4C-Hat, each in one piece on the NPU.
models: [resnet18, fashion-cnn]
boards: [m4c-hat]
require: [output_cosine >= 0.99, subgraphs == 1]
