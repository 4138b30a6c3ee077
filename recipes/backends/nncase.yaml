kind: toolchain
name: nncase
description: Kendryte's compiler and simulator. A .kmodel loads only in a runtime of the same version.
conda: {packages: [python=3.11, dotnet-runtime=7, pip]}
python: {packages: [nncase==2.11.0, nncase-kpu==2.11.0, numpy]}
env: {DOTNET_ROOT: "{{ conda_prefix }}/lib/dotnet"}
# The simulator is a program in there.
path: ["{{ site_packages }}"]
---
kind: parser
name: nncase-convert
description: The catalog's script for nncase
extends: nncase
facts:
  compiler: '^compiler: (.+)'
failures:
  nncase exited 0 without using the KPU: '^error: the .kmodel has no KPU code'
  an override cannot be applied: '^error: (?:`precision|the KPU cannot|nncase can raise)'
---
# Simulates up to 100 samples. `latency_ms` is the interpreter's run call. A `.kmodel` without KPU code fails the
# conversion.
#
# - The option `method` is `NoClip` (default) or `Kld`, which `tune` tries.
# - The options `activations` and `weights` are `uint8` (default), `int8` or `int16`.
# - The option `nodes` raises layers with constant weights. `precision: int16` widens only the weights, and cannot go
#   with `activations: int16`. `fp32` moves the layer to the CPU.
#
# With `nodes`, nncase may also move a layer with very large weights to the CPU, which `profile` shows. `profile` has no
# times. Nothing can be raised in a model that computes a convolution's weights.
#
# For a board with another version of nncase, change both recipes:
#
# - `{kind: toolchain, name: nncase, extends: nncase, python: {packages: [nncase==2.9.0, nncase-kpu==2.9.0, numpy]}}`
# - `{kind: backend, name: nncase, extends: nncase, needs: {runtime: "2.9"}}`
kind: backend
name: nncase
description: The KPU of the Kendryte K230, under Linux.
precisions: [int8]
calibrated: [int8]
toolchain: nncase
# With a dynamic dimension nncase skips both quantisation and the KPU, and says nothing.
accepts: {static_shapes: true, standard_operators: true, max_inputs: 1, max_batch: 1, input_types: [float32], one_file: true}
needs: {runtime: "2.11"}
budget: 100
options: {method: NoClip, activations: uint8, weights: uint8, nodes: {}}
tuning:
  calibration: [{method: Kld}]
  # A layer in fp32 runs on the CPU.
  node_precisions: [int16, fp32]
inputs: {tools: model-tools, scripts: ./files/nncase}
env: {PYTHONPATH: "{{ inputs.tools }}"}
convert:
  templates: &network {network.json: ./files/tools/network.json.j2}
  run: >-
    python3 {{ inputs.scripts }}/convert.py {{ inputs.model }} {{ inputs.calibration }} {{ out }}
    {{ options.method }} {{ options.activations }} {{ options.weights }}
  parse: nncase-convert
analyse:
  templates: *network
  run: >-
    python3 {{ inputs.scripts }}/analyse.py {{ inputs.model }} {{ inputs.calibration }} {{ inputs.converted }} {{ out }}
    {{ options.method }} {{ options.activations }} {{ options.weights }}
  parse: nncase
simulate:
  parse: nncase
  env: {SIMULATED: "1"}
  run: python3 {{ inputs.scripts }}/kmodel.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
time:
  params: {runs: auto}
  run: >-
    python3 -B {{ inputs.scripts }}/kmodel.py time {{ inputs.converted }} {{ inputs.samples }} --runs {{ params.runs }}
    --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 3
infer:
  run: python3 -B {{ inputs.scripts }}/kmodel.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
  parse: model-runner-failure
check:
  run: python3 -B {{ inputs.scripts }}/kmodel.py check
  parse: model-runner-failure
---
# Put the SDK's Xuantie GCC on `PATH`, and run `boardrig run k230-runner`, which says how to supply the SDK's archives.
# Then write `{kind: board-type, name: k230, extends: k230, backends: [nncase-native]}`. For another nncase than 2.11,
# also set `params.version` of that step. A model's `options` go under `nncase-native`. The compiler is this machine's,
# so results are flagged `unpinned`.
kind: backend
name: nncase-native
extends: nncase
description: The same through the native runner, which is linked against your SDK's nncase. The board needs no Python.
# The runtime is in the runner, whose build checks its version.
needs: null
pack:
  run: >-
    python3 {{ inputs.tools }}/pack.py {{ inputs.samples }} {{ out }} --for-runner
    --as {{ 'normalised' if model.input.color == 'none' else 'uint8' }}
time:
  inputs: &runner {runner: k230-runner}
  env: &found {RUNNER: "{{ inputs.runner }}"}
  run: >-
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.kmodel {{ inputs.samples }} --runs {{ params.runs }}
    --warmup {{ warmup }} --outputs {{ inputs.outputs }}
infer:
  inputs: *runner
  env: *found
  run: sh {{ inputs.tools }}/runner.sh infer {{ inputs.converted }}/model.kmodel {{ inputs.samples }} {{ out }}
check:
  inputs: *runner
  env: *found
  run: sh {{ inputs.tools }}/runner.sh check
