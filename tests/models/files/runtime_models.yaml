# The models of runtime_models.py, for the tests of `litert` and `openvino`.
kind: step
name: onnx-files
toolchain: onnxruntime
inputs: {script: ./files/runtime_models.py}
run: python {{ inputs.script }} {{ out }}
---
{kind: dataset, name: cubes, format: npz, samples: "onnx-files:cube.npz"}
---
{kind: dataset, name: sentences, format: npz, samples: "onnx-files:tokens.npz"}
---
{kind: dataset, name: squares, format: coco, samples: "onnx-files:squares", labels: "onnx-files:squares.json"}
---
{kind: dataset, name: colours, format: images, samples: "onnx-files:colours"}
---
{kind: dataset, name: frames, format: images, samples: "onnx-files:frames"}
---
kind: model
name: cube
onnx: onnx-files:cube.onnx
input: [{name: "z:0", color: none}, {name: unread, color: none}, {name: plain, color: none}, {name: b, color: none}]
outputs: {second: values, "a:0": values, /y: values}
calibration: {dataset: cubes, count: 40}
accuracy: {dataset: cubes}
---
kind: model
name: tokens
onnx: onnx-files:tokens.onnx
outputs: {hidden: values}
calibration: {dataset: sentences, count: 40}
accuracy: {dataset: sentences}
---
kind: model
name: camera
onnx: onnx-files:camera.onnx
input: {layout: nhwc}
outputs: {map: values}
calibration: {dataset: frames, count: 20}
accuracy: {dataset: frames}
---
kind: model
name: detector
onnx: onnx-files:detector.onnx
input: {std: [255]}
calibration: {dataset: squares, count: 8}
accuracy: {dataset: squares}
---
{kind: model, name: quantised, onnx: "onnx-files:quantised.onnx", precision: int8, outputs: {y: values}}
---
{kind: model, name: rare, onnx: "onnx-files:rare.onnx", outputs: {y: values}}
