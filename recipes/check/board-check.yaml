kind: step
name: board-check-files
description: The tiny network of `boardrig boards check`, and its samples.
toolchain: onnxruntime
inputs: {script: ./files/tiny_model.py}
run: python {{ inputs.script }} {{ out }}
outputs: [model.onnx, calibration.npy, samples.npy, labels.npy]
---
kind: dataset
name: board-check-calibration
format: npy
samples: board-check-files:calibration.npy
---
kind: dataset
name: board-check-samples
description: Sixteen generated pictures, two of each of eight patterns.
format: npy
samples: board-check-files:samples.npy
labels: board-check-files:labels.npy
---
kind: model
name: board-check-onnx
description: A CNN of 5,000 weights that tells eight patterns of colour apart. `boardrig boards check` runs it.
onnx: board-check-files:model.onnx
input: {name: image, shape: [1, 3, 32, 32], color: rgb, mean: [128], std: [64]}
calibration: {dataset: board-check-calibration}
accuracy: {dataset: board-check-samples}
---
kind: model
name: board-check-tflite
description: The same network, for the backends that take only a .tflite file.
files: {tflite: "model/board-check-onnx[backend=litert,precision=fp32]:model.tflite"}
input: {color: rgb, mean: [128], std: [64]}
calibration: {dataset: board-check-calibration}
accuracy: {dataset: board-check-samples}
