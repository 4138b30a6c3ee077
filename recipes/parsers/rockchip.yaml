# Gives `npu_ops`, `cpu_ops`, `subgraphs`, `min_cosine` and `output_cosine`. Its `latency_ms` is the operators' total
# while they are profiled.
kind: parser
name: rknn-toolkit2
description: "A script that uses rknn-toolkit2: the verbose layer table, `accuracy_analysis` and `eval_perf`"
extends: crash
metrics:
  npu_ops:
    regex: '^(?:D RKNN: \S+ )?\d+ +\S+ +\S+ +NPU '
    take: count
    after: &table 'ID +OpType +DataType +Target'
    optional: true
  cpu_ops:
    regex: &on-cpu '^(?:D RKNN: \S+ )?\d+ +(?:(?:Input|Output)Operator |(\S+) +\S+ +CPU )'
    take: count
    after: *table
    optional: true
    better: lower
  # Each unbroken stretch of rows on the NPU.
  subgraphs: {regex: '(?:^(?:D RKNN: \S+ )?\d+ +\S+ +\S+ +NPU .*\n?)+', take: count, after: *table, optional: true, better: lower}
  # The first pair of a row is the simulator's accumulated error.
  min_cosine: {regex: &cosine '^\[\w+\] .*? (-?\d\.\d+) \|', take: min, optional: true, better: higher}
  output_cosine: {regex: *cosine, take: last, optional: true, better: higher}
  latency_ms: {same_as: mean_ms, statistic: mean, scope: operators while profiled, optional: true}
  mean_ms: {regex: 'Total Operator Elapsed (?:Per Frame )?Time\(us\): *(\d+)', unit: us, statistic: mean, optional: true, companion: true}
names:
  cpu_op_names: *on-cpu
facts:
  compiler: 'rknn-toolkit2 version: (\S+)'
failures:
  # Good builds print lines that start with `E RKNN:`.
  rknn-toolkit2 failed: '^E (?:config|load_\w+|build|export_rknn|init_runtime|inference|accuracy_analysis|eval_\w+):'
  an override was ignored: '^error: .* did not take effect'
---
kind: parser
name: rknn-runtime
description: Failures of Rockchip's runtime library
extends: crash
failures:
  the board's librknnrt.so is older than the toolkit that made the model: 'Invalid RKNN model version'
  the runtime could not load the model: 'Invalid RKNN format|load[ _]model failed|rknn_init (?:error|fail)'
  the model did not run: 'rknn[ _]run (?:error|fail)|failed to submit'
---
# `latency_ms` is the mean. It also gives `min_ms`, `max_ms`, `fps`, and the single runs as `samples_ms`.
kind: parser
name: rknn-benchmark
description: "`rknn_benchmark`, without its warm-up rows"
extends: rknn-runtime
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference}
  mean_ms: {regex: 'Avg Time +([\d.]+) *ms', statistic: mean, companion: true}
  min_ms: {same_as: samples_ms, take: min, statistic: min}
  max_ms: {same_as: samples_ms, take: max, statistic: max}
  fps: {regex: 'Avg FPS = *([\d.]+)', statistic: mean}
  samples_ms: {regex: 'Elapse Time = *([\d.]+) *ms', after: 'Begin perf', take: list, scope: inference}
facts:
  runtime: 'rknnrt version: (\S+)'
  driver: 'driver version: (\S+)'
---
kind: parser
name: rknn-runner
description: The native runner on Rockchip's runtime library
extends: model-runner
failures:
  the board's librknnrt.so is older than the toolkit that made the model: 'Invalid RKNN model version'
