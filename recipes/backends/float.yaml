kind: backend
name: float
description: Prepares samples, and runs the unconverted model that every conversion is scored against.
precisions: [fp32]
toolchain: onnxruntime
inputs: {tools: model-tools, scripts: ./files/float}
env: {PYTHONPATH: "{{ inputs.tools }}"}
# These hold for every backend. In fp32 only the order of operations may differ.
expect: ["output_error <= {{ 0.05 if matrix.precision == 'fp32' else 0.4 }}",
         "output_cosine >= 0.95", "agreement >= 0.8", "box_iou >= 0.8", "mask_iou >= 0.7",
         "top1_loss <= 0.05", "map_loss <= 0.05", "quantised_pct >= 50"]
prepare:
  run: python {{ inputs.scripts }}/prepare.py {{ model.inputs | tojson }} {{ dataset | tojson }} {{ out }} {{ inputs.dataset | default([]) }}
  parse: {failures: {the samples were refused: '^error: '}}
simulate:
  run: python {{ inputs.scripts }}/reference.py {{ inputs.model }} {{ inputs.samples }} {{ out }} {{ model.outputs | tojson }}
  parse: {failures: {the float model did not run: '^error: |^onnxruntime\S+: '}}
sensitivity:
  inputs: {scripts: ./files/sensitivity}
  templates: {network.json: ./files/tools/network.json.j2}
  run: >-
    python {{ inputs.scripts }}/sensitivity.py {{ inputs.model }} {{ inputs.converted }} {{ inputs.samples }} {{ inputs.float }}
    {{ dataset.format }} {{ out }} {{ inputs.calibration | default([]) }}
  parse: {failures: {the analysis failed: '^error: '}}
---
# Put its folder on `PYTHONPATH`. The scripts need NumPy, and Pillow to decode a frame.
#
# - `harness.py`: `harness.main(load)` is a whole runner, with the commands `time MODEL SAMPLES` and
#   `infer MODEL SAMPLES OUT`. Both take `--threads`, and `time` also `--runs`, `--warmup` and
#   `--outputs {{ inputs.outputs }}`, without which it times no postprocessing. The parser `model-runner` reads its
#   output.
# - `runner.sh` starts the native runner in `$RUNNER` with the same commands, and `check`. It also takes
#   `--library PATH` and `--set NAME=VALUE`.
# - `pack.py SAMPLES OUT --as FORM` writes a file for each sample, and `list.txt`. `FORM` is `uint8`, `float32`,
#   `normalised` or `nv12`. It also takes `--layout nhwc`, `--name '{index}.npy'`, `--joined`, and `--for-runner` for
#   the native runner's format.
# - `interchange.py` has `Samples(folder)`, whose `feeds()` gives each run's inputs by name, `write_outputs` and
#   `read_outputs`.
# - `layers.py` reads `{{ network | tojson }}` from `network.json`. Given the runtime's operators, `Network.check` fails
#   on an override that had no effect, and `Network.write` writes `layers.json`.
# - `quantised.py`: `print_share(weights)` prints `quantised_pct` for the parser `model-conversion`.
# - `copy_model.sh MODEL FOLDER WEIGHTS…` copies an ONNX file to `FOLDER/model.onnx`, with its weight files.
# - `bundle.py OUT PACKAGE…` copies Python packages into a folder for a board, and `python.sh` starts the board's Python
#   with it.
kind: step
name: model-tools
description: Scripts for backends, which read and write the files that their stages exchange.
# The plain host would flag every model's result `unpinned`, and scoring needs this toolchain anyway.
toolchain: onnxruntime
inputs: {tools: ./files/tools}
run: cp {{ inputs.tools }}/*.py {{ inputs.tools }}/*.sh {{ out }}
---
kind: parser
name: model-runner-failure
extends: crash
description: Why one of the catalog's own runners failed, for the stages that print no times.
failures:
  the runner failed: '^error: '
---
kind: parser
name: model-runner
extends: model-runner-failure
description: The catalog's own runners, which print each run's time, and then a few whole passes.
result: '^runtime: '
metrics:
  latency_ms: {regex: '^run: .*inference ([0-9.]+) ms', scope: inference}
  preprocess_ms: {regex: '^(?:run|pass): .*preprocess ([0-9.]+) ms', scope: preprocessing, optional: true, companion: true}
  # In place of `preprocess_ms`, from a runner that cannot decode and resize an image.
  normalise_ms: {regex: '^(?:run|pass): .*normalise ([0-9.]+) ms', scope: normalisation, optional: true, companion: true}
  postprocess_ms: {regex: '^(?:run|pass): .*postprocess ([0-9.]+) ms', scope: postprocessing, optional: true, companion: true}
  end_to_end_ms: {regex: '^(?:run|pass): .*end to end ([0-9.]+) ms', scope: end to end, optional: true, companion: true}
  load_ms: {regex: '^load: ([0-9.]+) ms', scope: loading, optional: true, companion: true}
  peak_rss_mib: {regex: '^peak memory: ([0-9.]+) MiB', scope: process, optional: true, companion: true}
  threads: {regex: '^threads: ([0-9]+)', optional: true, companion: true}
facts:
  runtime: '^runtime: (.+)'
  frame: '^frame: (.+)'
  arithmetic: '^arithmetic: (.+)'
  timed_by: '^timed by: (.+)'
  runner_libc: '^libc: (.+)'
---
kind: parser
name: model-conversion
extends: crash
description: The catalog's own converters, which say how much of a model they quantised.
metrics:
  quantised_pct: {regex: '^quantised weights: ([0-9.]+)%', optional: true}
facts:
  left_in_float: '^left in float: (.+)'
  activations: '^activations: (.+)'
failures:
  the conversion failed: '^error: '
