kind: pipeline
name: imx6ul-example
targets: [imx6ul-models]
---
kind: benchmark
name: imx6ul-models
description: A small CNN on an i.MX6UL, in float and in int8.
models: [fashion-cnn]
boards: [imx6ul]
matrix: {precision: [fp32, int8]}
require: [output_cosine >= 0.99]
