kind: parser
name: trtexec
description: "`trtexec`; its latency includes the copies to and from the GPU, and `compute_ms` does not"
extends: crash
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference with copies}
  mean_ms: {regex: '\[I\] Latency: .*\bmean = ([\d.]+) ms', statistic: mean}
  min_ms: {regex: '\[I\] Latency: min = ([\d.]+) ms', statistic: min}
  max_ms: {regex: '\[I\] Latency: .*\bmax = ([\d.]+) ms', statistic: max}
  p50_ms: {regex: '\[I\] Latency: .*\bmedian = ([\d.]+) ms', statistic: median, optional: true}
  p90_ms: {regex: '\[I\] Latency: .*\(90%\) = ([\d.]+) ms', statistic: p90, optional: true}
  p95_ms: {regex: '\[I\] Latency: .*\(95%\) = ([\d.]+) ms', statistic: p95, optional: true}
  p99_ms: {regex: '\[I\] Latency: .*\(99%\) = ([\d.]+) ms', statistic: p99, optional: true}
  compute_ms: {regex: '\[I\] GPU Compute Time: .*\bmean = ([\d.]+) ms', statistic: mean, scope: inference, optional: true}
  fps: {regex: '\[I\] Throughput: ([\d.]+(?:e\+\d+)?) qps', statistic: mean}
facts:
  runtime: '\[TensorRT v(\d+)\]'
failures:
  this version of trtexec does not know an option: '\[E\] Unknown option'
  trtexec failed: '^&&&& FAILED'
---
kind: parser
name: tegrastats
description: "`tegrastats`: temperature, input power and GPU load of a Jetson"
metrics:
  # PMIC is a constant, and -256 is a sensor that is off.
  temp_c: {regex: 'PMIC@\S+|\w@-256(?:\.0+)?C|\w@(-?[\d.]+)C\b', take: max}
  power_w: {regex: '\b(?:VDD_IN|POM_5V_IN) (\d+)(?:mW)?/', unit: mW, take: mean, optional: true}
  gpu_util_pct: {regex: 'GR3D_FREQ (\d+)%', take: mean, optional: true}
  memory_mib: {regex: '\bRAM (\d+)/\d+MB', take: max, optional: true}
