# `latency_ms` is the mean. It fails if a delegate other than XNNPACK or Flex took nothing, did not load or failed, and
# if NNAPI has only its CPU reference.
kind: parser
name: tflite-benchmark-model
description: "TensorFlow Lite's `benchmark_model`, without its warm-up, and what a delegate took"
extends: crash
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference}
  mean_ms: {regex: 'Inference \(avg\): *(\d[\d.e+-]*)', unit: us, statistic: mean, companion: true}
  min_ms: &timed {regex: '\bcount=.* min=(\d+)', after: 'Running benchmark for at least', unit: us, statistic: min, optional: true}
  max_ms: {<<: *timed, regex: '\bcount=.* max=(\d+)', statistic: max}
  p50_ms: {<<: *timed, regex: '\bcount=.* median=(\d+)', statistic: median, companion: true}
  p95_ms: {<<: *timed, regex: '\bcount=.* p95=(\d+)', statistic: p95}
  first_ms: {regex: 'First inference: *(\d[\d.e+-]*)(?:, |$)', unit: us, statistic: first, optional: true}
  npu_ops: {regex: '(\d+) nodes delegated out of', take: first, optional: true}
  cpu_ops: {regex: '(?<taken>\d+) nodes delegated out of (?<all>\d+) nodes', value: all - taken, take: first, optional: true, better: lower}
  # XNNPACK is a delegate too, but runs on the CPU.
  subgraphs:
    regex: 'XNNPACK.*|nodes with (\d+) partitions|w/ (\d+) delegate kernels|will (?:be )?(completely|not be) executed by the delegate'
    value: "1 if x == 'completely' else 0 if x == 'not be' else x"
    take: first
    optional: true
    better: lower
failures:
  the delegate refused the model: 'Failed to apply \S+ delegate'
  # After each of these the tool goes on, times the CPU and exits 0. The XNNPACK and Flex delegates are meant to run there.
  the delegate took nothing, so the CPU was timed: |-
    (?x) (?: Though\ [^X]\S*\ delegate\ is\ explicitly\ applied
           | (?: (?:[^x]|[^e]x)Delegate\ delegate | Delegate | [^e]\ delegate ):\ 0\ nodes\ delegated )
    (?s:.*) (?: \bcount= | Inference\ \(avg\) )
  the delegate is not available, so the CPU was timed: 'Unable to load external delegate|Could not create \w+ delegate|acceleration is unsupported on this platform|delegate compile options are only supported'
  # A release build says nothing of a library that does not load: only `EXTERNAL delegate` is missing before the runs.
  the external delegate did not load, so the CPU was timed: 'External delegate path ?: \[[^\]](?:[^X]|X[^T]|XT[^E])*Running benchmark for'
  this benchmark_model was built without that delegate, so the CPU was timed: 'Unconsumed cmdline flags:.*--(?:external_delegate_path|use_(?:gpu|nnapi|hexagon|coreml))'
  NNAPI has no accelerator, so the CPU was timed: 'NNAPI accelerators available: \[(?:nnapi-reference)?\]'
  a delegate or an operator failed: 'Restored (?:original|previous) execution plan after delegate application failure|Node number \d+ \(\w+\) failed to invoke'
  the benchmark failed: 'Benchmarking failed|Failed to (?:load|mmap) model'
---
# `latency_ms` is the mean. It fails if the execution provider did not start or took no node.
kind: parser
name: onnxruntime-perf-test
description: "`onnxruntime_perf_test`; give it `-s` for percentiles"
extends: crash
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference}
  mean_ms: {regex: '^Average inference time cost(?: total)?: *(\d[\d.e+-]*) *ms', statistic: mean, companion: true}
  min_ms: {regex: '^Min Latency: *(\d[\d.e+-]*) *s', unit: s, statistic: min, optional: true}
  max_ms: {regex: '^Max Latency: *(\d[\d.e+-]*) *s', unit: s, statistic: max, optional: true}
  p50_ms: {regex: '^P50 Latency: *(\d[\d.e+-]*) *s', unit: s, statistic: median, optional: true, companion: true}
  p90_ms: {regex: '^P90 Latency: *(\d[\d.e+-]*) *s', unit: s, statistic: p90, optional: true}
  p95_ms: {regex: '^P95 Latency: *(\d[\d.e+-]*) *s', unit: s, statistic: p95, optional: true}
  p99_ms: {regex: '^P99 Latency: *(\d[\d.e+-]*) *s', unit: s, statistic: p99, optional: true}
  first_ms: {regex: '^First inference time cost: *(\d[\d.e+-]*) *ms', statistic: first, optional: true}
  fps: {regex: '^Number of inferences per second: *(\d[\d.e+-]*)', statistic: mean, optional: true}
failures:
  ONNX Runtime failed: '^Run failed|Load model from .* failed|\[ONNXRuntimeError\]'
  the execution provider did not start, so the CPU was timed: 'Failed to create \w+ExecutionProvider|Falling back to \W*CPUExecutionProvider|is not in available provider names|QNN SetupBackend failed|Failed to load library \S*libonnxruntime_providers_'
  the execution provider took nothing: 'number of nodes supported by \w+: 0\b|No graph will run on TensorRT'
---
# `latency_ms` is the mean of whole queries, and `fps` the rate. It fails if the result is `INVALID`.
kind: parser
name: mlperf-loadgen
description: "MLPerf LoadGen's `mlperf_log_summary.txt`; in the Offline scenario, only the rate"
extends: crash
result: '^Scenario *:'
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: whole query, optional: true}
  # Offline latencies are time spent in the queue.
  mean_ms: &timed {regex: '^Mean latency \(ns\) +: *(\d+)', when: '^Scenario *: (?:Single|Multi|Server)', unit: ns, take: first, statistic: mean, optional: true, companion: true}
  min_ms: {<<: *timed, regex: '^Min latency \(ns\) +: *(\d+)', statistic: min}
  max_ms: {<<: *timed, regex: '^Max latency \(ns\) +: *(\d+)', statistic: max}
  p50_ms: {<<: *timed, regex: '^50\.00 percentile latency \(ns\) +: *(\d+)', statistic: median, companion: true}
  p90_ms: {<<: *timed, regex: '^90\.00 percentile latency \(ns\) +: *(\d+)', statistic: p90}
  p95_ms: {<<: *timed, regex: '^95\.00 percentile latency \(ns\) +: *(\d+)', statistic: p95}
  p99_ms: {<<: *timed, regex: '^99\.00 percentile latency \(ns\) +: *(\d+)', statistic: p99}
  fps: {regex: '^(?:QPS w/o loadgen overhead|Samples per second|Completed samples per second) *: *(\d[\d.e+-]*)', take: first, statistic: mean, optional: true}
facts:
  scenario: '^Scenario *: (.+)'
failures:
  LoadGen says that the run is not valid: '^Result is *: INVALID'
