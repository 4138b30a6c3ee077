# These backends time a model with the vendor's own program, and cannot check its outputs.
kind: backend
name: tflite
description: TensorFlow Lite's `benchmark_model`, on the model's `files.tflite`.
precisions: [as-given]
takes: tflite
timing_only: true
params: {program: benchmark_model, threads: "{{ matrix.threads | default(1) }}", runs: 50}
convert:
  run: cp {{ inputs.model }} {{ out }}/model.tflite
time:
  run: >-
    {{ params.program }} --graph={{ inputs.converted }}/model.tflite --num_threads={{ params.threads }} --warmup_runs=5
    --num_runs={{ params.runs }} {{ '--external_delegate_path=' ~ board.params.delegate if board.params.delegate is defined }}
  parse: tflite-benchmark-model
---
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
---
kind: backend
name: hailo
description: HailoRT 4's `hailortcli benchmark`, on the model's `files.hef`.
precisions: [as-given]
takes: hef
timing_only: true
# HailoRT 5 prints no latency.
needs: {runtime: "4"}
params: {seconds: 5}
convert:
  run: cp {{ inputs.model }} {{ out }}/model.hef
time:
  run: hailortcli benchmark {{ inputs.converted }}/model.hef --time-to-run {{ params.seconds }} --batch-size 1
  parse: hailortcli
