kind: backend
name: float
description: Prepares samples, and runs the unconverted model that every conversion is scored against.
precisions: [fp32]
toolchain: onnxruntime
inputs: {tools: model-tools, scripts: ./files/float}
env: {PYTHONPATH: "{{ inputs.tools }}"}
# These hold for every backend.
expect: ["output_cosine >= 0.95", "agreement >= 0.8", "top1_loss <= 0.05"]
prepare:
  run: python {{ inputs.scripts }}/prepare.py {{ model.inputs | tojson }} {{ dataset | tojson }} {{ out }} {{ inputs.dataset | default([]) }}
  parse: {failures: {the samples were refused: '^error: '}}
simulate:
  run: python {{ inputs.scripts }}/reference.py {{ inputs.model }} {{ inputs.samples }} {{ out }}
  parse: {failures: {the float model did not run: '^error: |^onnxruntime\S+: '}}
---
kind: step
name: model-tools
description: Scripts for backends, which read and write the files that their stages exchange.
# The plain host would flag every model's result `unpinned`, and scoring needs this toolchain anyway.
toolchain: onnxruntime
inputs: {tools: ./files/tools}
run: cp {{ inputs.tools }}/*.py {{ inputs.tools }}/*.sh {{ out }}
---
kind: parser
name: model-runner
extends: crash
description: The catalog's own runners, which print each run's times.
result: '^runtime: '
metrics:
  latency_ms: {regex: '^run: .*inference ([0-9.]+) ms', scope: inference}
  preprocess_ms: {regex: '^run: .*preprocess ([0-9.]+) ms', scope: normalisation, optional: true, companion: true}
  postprocess_ms: {regex: '^run: .*postprocess ([0-9.]+) ms', optional: true, companion: true}
facts:
  runtime: '^runtime: (.+)'
failures:
  the runner failed: '^error: '
