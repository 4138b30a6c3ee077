kind: backend
name: tensorrt
description: TensorRT's `trtexec`. An engine fits one GPU and one version, so it is built on a board of the type `builder`.
precisions: [fp16, fp32]
timing_only: true
accepts: {static_shapes: true}
# Version 11 has no --fp16, and times less.
needs: {tensorrt: ">=8.5, <11"}
options: {builder: jetson-orin}
params: {program: /usr/src/tensorrt/bin/trtexec, seconds: 3}
convert:
  board: "{{ options.builder }}"
  run: >-
    {{ params.program }} --onnx={{ inputs.model }} {{ '--fp16' if matrix.precision == 'fp16' else '--noTF32' }}
    --saveEngine={{ out }}/model.engine --skipInference
  outputs: [model.engine]
  parse: {fail_on: ['^&&&& FAILED']}
  reproducible: false
time:
  run: "{{ params.program }} --loadEngine={{ inputs.converted }}/model.engine --warmUp=500 --duration={{ params.seconds }}"
  parse: trtexec
