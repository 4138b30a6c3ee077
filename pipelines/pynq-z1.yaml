kind: pipeline
name: pynq-z1-example
targets: [pynq-z1-models]
---
kind: benchmark
name: pynq-z1-models
description: A small CNN on Tensil's accelerator.
models: [fashion-cnn]
boards: [pynq-z1]
require: [output_cosine >= 0.99]
