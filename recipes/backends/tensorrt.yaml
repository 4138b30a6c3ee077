# `latency_ms` is the GPU's time for each of the last 1,000 runs, without copies, from `seconds` (3) of timing.
# `mean_ms`, `min_ms`, `max_ms`, the percentiles and `fps` are `trtexec`'s summary of all runs.
#
# Scoring starts `trtexec` once for each sample, so it takes at most 200 unless `accuracy.budget` says otherwise.
# Outputs keep six digits and cannot be uint8. Input names may not contain a comma or a quote. float64 inputs become
# float32, and int64 becomes int32 on TensorRT 8. The board needs an `awk` that writes binary files, as Ubuntu's does.
kind: backend
name: tensorrt
description: TensorRT's `trtexec`. An engine fits one GPU and one version, so it is built on a board of the type `builder`.
precisions: [fp16, fp32]
accepts: {static_shapes: true}
# Version 11 has no --fp16.
needs: {tensorrt: ">=8.5, <11"}
# Each sample costs a start of trtexec.
budget: 200
options: {builder: jetson-orin}
params: {program: /usr/src/tensorrt/bin/trtexec, seconds: 3}
convert:
  board: "{{ options.builder }}"
  # No flag skips the inference in every version, so it is made as short as can be.
  run: >-
    {{ params.program }} --onnx={{ inputs.model }} {{ '--fp16' if matrix.precision == 'fp16' else '--noTF32' }}
    --saveEngine={{ out }}/model.engine --warmUp=0 --duration=0 --iterations=1
  outputs: [model.engine]
  parse: trtexec-failure
  reproducible: false
pack:
  toolchain: onnxruntime
  inputs: {tools: model-tools, script: ./files/tensorrt/pack.py}
  env: {PYTHONPATH: "{{ inputs.tools }}"}
  run: python {{ inputs.script }} {{ inputs.samples }} {{ out }} {{ model.outputs | tojson }}
  parse: {failures: {the samples were refused: '^error: '}}
time:
  inputs: &scripts {scripts: ./files/tensorrt}
  run: sh {{ inputs.scripts }}/run.sh time {{ params.program }} {{ inputs.converted }}/model.engine {{ inputs.samples }} {{ params.seconds }}
  parse: tensorrt-time
infer:
  inputs: *scripts
  run: sh {{ inputs.scripts }}/run.sh infer {{ params.program }} {{ inputs.converted }}/model.engine {{ inputs.samples }} {{ out }}
  parse: tensorrt-infer
check:
  inputs: *scripts
  run: sh {{ inputs.scripts }}/run.sh check {{ params.program }}
  parse: model-runner-failure
---
kind: parser
name: tensorrt-infer
description: The catalog's script around `trtexec`, when it infers
extends: trtexec-failure
failures:
  trtexec found no input of that name in the engine: 'Using random values for input'
  the script failed: '^error: '
---
kind: parser
name: tensorrt-time
description: The catalog's script around `trtexec`, which times without the copies and prints single runs
extends: trtexec
metrics:
  latency_ms: {same_as: null, statistic: null, regex: '^run: inference (\S+) ms', scope: inference}
failures:
  trtexec found no input of that name in the engine: 'Using random values for input'
  the script failed: '^error: '
  trtexec copied the inputs in every run: 'Data transfers: Enabled'
