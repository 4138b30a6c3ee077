kind: benchmark
name: npu-accuracy
description: What five toolchains do to one model's accuracy. It runs in their simulators, and needs no board.
models: [fashion-cnn]
boards: [rdk-x5, k230, rk3588, local]
matrix: {precision: [int8]}
simulate: true
# The same samples for all, and as many as the slowest simulator can take.
accuracy: {count: 200, budget: 200, metric: top1}
require: [output_cosine >= 0.99]
---
kind: benchmark
name: npu-shootout
description: The same models on every kind of board that has int8.
models: [resnet18, fashion-cnn]
boards: [rdk-x5, k230, m4c-hat, rk3588, imx6ul]
matrix: {precision: [int8]}
require:
  - output_cosine >= 0.99
  - {that: subgraphs == 1, backends: [hb-mapper, pulsar2]}
