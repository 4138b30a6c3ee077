kind: parser
name: trtexec-failure
description: Failures of `trtexec`, when it builds an engine or runs one
extends: crash
failures:
  this version of trtexec does not know an option: '\[E\] Unknown option'
  the GPU failed, or CUDA lost it: 'Cuda failure|\[E\] .*(?:Cuda (?:Runtime|Driver|Error)|Error occurred during inference)'
  the DLA took no layer, so the GPU was timed: '--useDLACore=\d(?s:.*)Layers Running on DLA -+\n.*Layers Running on GPU'
  trtexec failed: '^&&&& FAILED'
---
# `latency_ms` is the mean. It also gives `min_ms`, `max_ms`, percentiles such as `p99_ms`, and `fps`. It fails on a
# CUDA error, or if a DLA was asked for and took no layer.
kind: parser
name: trtexec
description: "`trtexec`; its latency includes the copies to and from the GPU, and `compute_ms` does not"
extends: trtexec-failure
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference with copies}
  mean_ms: {regex: '\[I\] Latency: .*\bmean = *(\d[\d.e+-]*) *ms', statistic: mean, companion: true}
  min_ms: {regex: '\[I\] Latency: min = *(\d[\d.e+-]*) *ms', statistic: min}
  max_ms: {regex: '\[I\] Latency: .*\bmax = *(\d[\d.e+-]*) *ms', statistic: max}
  p50_ms: {regex: '\[I\] Latency: .*\bmedian = *(\d[\d.e+-]*) *ms', statistic: median, optional: true, companion: true}
  p90_ms: {regex: '\[I\] Latency: .*\(90%\) = *(\d[\d.e+-]*) *ms', statistic: p90, optional: true}
  p95_ms: {regex: '\[I\] Latency: .*\(95%\) = *(\d[\d.e+-]*) *ms', statistic: p95, optional: true}
  p99_ms: {regex: '\[I\] Latency: .*\(99%\) = *(\d[\d.e+-]*) *ms', statistic: p99, optional: true}
  compute_ms: {regex: '\[I\] GPU Compute Time: .*\bmean = *(\d[\d.e+-]*) *ms', statistic: mean, scope: inference, optional: true, companion: true}
  fps: {regex: '\[I\] Throughput: *(\d[\d.e+-]*) *qps', statistic: mean}
facts:
  runtime: '\[TensorRT v(\d+)\]'
---
# `temp_c` is that of the hottest real sensor. `power_w` is the input rail, or the sum of the module's rails on AGX Orin
# and AGX Xavier, which have none.
kind: parser
name: tegrastats
description: "`tegrastats`: temperature, input power and GPU load of a Jetson"
metrics:
  # PMIC is a constant, and -256 is a sensor that is off.
  temp_c: {regex: 'PMIC@\S+|\w@-256(?:\.0+)?C|\w@(-?[\d.]+)C\b', take: max}
  # The input rail where there is one. AGX Orin and AGX Xavier have none, but rails side by side, which add up.
  # AGX Orin's VDDQ_VDD2_1V8AO is a part of VIN_SYS_5V0.
  power_w:
    regex: |-
      (?x) \b(?:VDD_IN|POM_5V_IN|VIN)\ +(\d+)(?:mW)?\b
      | \bVDD_GPU_SOC\ +(\d+) .* \bVDD_CPU_CV\ +(?<cpu_cv>\d+) .* \bVIN_SYS_5V0\ +(?<sys_5v0>\d+)
      | \bGPU\ +(\d+)\S+ \ +CPU\ +(?<cpu>\d+)\S+ \ +SOC\ +(?<soc>\d+)\S+ \ +CV\ +(?<cv>\d+)\S+ \ +VDDRQ\ +(?<ddr>\d+)\S+ \ +SYS5V\ +(?<sys5v>\d+)
    value: x + cpu_cv + sys_5v0 if sys_5v0 is defined else x + cpu + soc + cv + ddr + sys5v if sys5v is defined else x
    unit: mW
    take: mean
    optional: true
  gpu_util_pct: {regex: 'GR3D_FREQ (\d+)%', take: mean, optional: true}
  memory_mib: {regex: '\bRAM (\d+)/\d+MB', take: max, optional: true}
