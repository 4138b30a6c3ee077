kind: step
name: train-fashion-cnn
toolchain: onnxruntime
inputs: {data: fashion-mnist, train: ./files/train.py, graph: ./files/graph.py}
run: |
  cp {{ inputs.train }} {{ inputs.graph }} .
  python train.py {{ inputs.data }} {{ out }}/model.onnx
outputs: [model.onnx]
---
kind: dataset
name: fashion-train
description: The training images of Fashion-MNIST, by Zalando Research.
format: idx
samples: fashion-mnist:train-images-idx3-ubyte
licence: MIT
---
kind: dataset
name: fashion-test
description: The 10,000 test images of Fashion-MNIST, labelled by Zalando Research.
format: idx
samples: fashion-mnist:t10k-images-idx3-ubyte
labels: fashion-mnist:t10k-labels-idx1-ubyte
licence: MIT
---
kind: model
name: fashion-cnn
description: A CNN of 37,000 weights, trained on Fashion-MNIST.
onnx: train-fashion-cnn:model.onnx
input: {name: image, shape: [1, 1, 28, 28], std: [255]}
calibration: {dataset: fashion-train, count: 100}
accuracy: {dataset: fashion-test}
---
kind: step
name: export-resnet18
toolchain: onnxruntime
inputs: {weights: "resnet18-weights:model.safetensors", export: ./files/resnet18.py, graph: ./files/graph.py}
run: |
  cp {{ inputs.export }} {{ inputs.graph }} .
  python resnet18.py {{ inputs.weights }} {{ out }}/model.onnx
outputs: [model.onnx]
---
kind: step
name: photo-views
toolchain: onnxruntime
inputs: {photos: sample-photos, script: ./files/crops.py}
run: python {{ inputs.script }} {{ inputs.photos }} {{ out }}
outputs: [calibration, held-out]
---
kind: dataset
name: photos-calibration
description: 24 views of three photographs.
format: images
samples: photo-views:calibration
licence: CC0 and public domain
---
kind: dataset
name: photos-held-out
description: >-
  24 views of three photographs that calibration has not seen. They have no labels. They show a broken conversion, and
  are too few and too alike to rank sound ones.
format: images
samples: photo-views:held-out
licence: CC0 and public domain
---
kind: model
name: resnet18
description: ResNet-18 for ImageNet, with timm's a1_in1k weights.
onnx: export-resnet18:model.onnx
input:
  name: image
  shape: [1, 3, 224, 224]
  color: rgb
  resize: crop
  crop: 0.95
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
calibration: {dataset: photos-calibration}
accuracy: {dataset: photos-held-out}
