# Gives `instructions` and `layers`.
kind: parser
name: tensil
description: "`tensil compile -s true`: the size of the program"
extends: crash
result: '^Total number of instructions:'
metrics:
  instructions: {regex: '^Total number of instructions: *([\d,]+)', thousands: true, better: lower}
  layers: {regex: '^Number of layers: *([\d,]+)', thousands: true, optional: true}
failures:
  Tensil failed: '^Error: |^Exception in thread'
---
# `latency_ms` is each single run, with its copies.
kind: parser
name: tensil-pynq
description: Tensil's driver on PYNQ, timed as in its demo notebook
extends: crash
metrics:
  latency_ms: {regex: &ran 'Ran inference in +([\d.]+(?:e-?\d+)?) *s', unit: s, scope: inference with copies}
  mean_ms: {regex: *ran, unit: s, take: mean, statistic: mean, companion: true}
failures:
  the script failed: '^Traceback \(most recent call last\)'
---
kind: parser
name: petalinux
description: Failures of the PetaLinux tools
extends: crash
failures:
  PetaLinux failed: '^(?:ERROR:|\[ERROR\]) '
