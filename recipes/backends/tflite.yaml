# Only times the model, with a `benchmark_model` on the board's `PATH`. It reads the axis `threads` and the parameters
# `runs` (50) and `program`. A board type's `params: {delegate: /usr/lib/libNAME.so}` loads a delegate, and the cell
# fails if that takes no operator.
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
check:
  env: {PROGRAM: "{{ params.program }}", DELEGATE: "{{ board.params.delegate | default('') }}"}
  run: |
    type "$PROGRAM" >/dev/null 2>&1 || echo "error: the board has no $PROGRAM; install it, or set the backend's params.program"
    case $DELEGATE in /*) [ -f "$DELEGATE" ] || echo "error: the board has no delegate at $DELEGATE" ;; esac
  parse: model-runner-failure
