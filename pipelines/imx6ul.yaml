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
---
kind: benchmark
name: imx6ul-emulated
extends: imx6ul-models
description: The same on QEMU's i.MX6UL, which tests the software and says nothing of a board's speed.
boards: [qemu-imx6ul]
backends: [ncnn-armhf]
accuracy: {count: 500}
invocations: 6
