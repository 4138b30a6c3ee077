kind: pipeline
name: rk3588-example
targets: [rk3588-models]
---
kind: benchmark
name: rk3588-models
description: Two models on one and on three cores of an RK3588's NPU.
models: [resnet18, fashion-cnn]
boards: [rk3588]
matrix: {cores: [1, 7]}
require: [output_cosine >= 0.99]
