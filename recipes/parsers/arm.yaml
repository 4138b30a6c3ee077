# Gives `npu_ops`, `cpu_ops`, `sram_kib` and `est_ms`.
kind: parser
name: vela
description: "Arm's Vela compiler: placement, memory and the time that it estimates"
extends: crash
result: '^NPU operators ='
metrics:
  npu_ops: {regex: '^NPU operators = *(\d+) '}
  cpu_ops: {regex: '^CPU operators = *(\d+) ', better: lower}
  sram_kib: {regex: '^Total SRAM used +([\d.]+) *KiB', optional: true}
  est_ms: {regex: '^Batch Inference time +([\d.]+) *ms', optional: true, companion: true}
names:
  cpu_op_names: '^ +CPU: \S+ = (\S+)'
failures:
  Vela failed: '^Error: |^Traceback \(most recent call last\)'
