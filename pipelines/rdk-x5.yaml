kind: pipeline
name: rdk-x5-example
targets: [rdk-x5-models]
---
kind: benchmark
name: rdk-x5-models
description: Two models on an RDK X5, each in one piece on the BPU.
models: [resnet18, fashion-cnn]
boards: [rdk-x5]
require: [output_cosine >= 0.99, subgraphs == 1]
thermal: {start_below: 65C, limit: 95C}
---
kind: benchmark
name: softmax-fallback
description: hb_mapper leaves a Softmax on the CPU and exits 0. The stock variant fails here, and the other shows the cure.
models: [attention-block]
boards: [rdk-x5]
simulate: true
require: [subgraphs == 1, output_cosine >= 0.99]
