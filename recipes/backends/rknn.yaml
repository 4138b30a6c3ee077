kind: toolchain
name: rknn
description: Rockchip's rknn-toolkit2. Its OpenCV needs this machine's libGL and GLib.
conda: {packages: [python=3.11, "pytorch=2.4.0=cpu_generic*", numpy=1.26.4, pip]}
# Later versions of setuptools lack pkg_resources.
python: {packages: [rknn-toolkit2==2.5.0, setuptools==80.9.0]}
---
# Takes models with the channels first, and simulates up to 1,000 samples. `latency_ms` is `rknn_run`, for `runs` (100)
# runs. Two builds differ in their bytes, so the output is flagged `irreproducible`.
#
# - The axis `cores` is a mask: 1 (default), 2 or 4 for one core, 3 for two, and 7 for all three.
# - The option `target` is the chip, by default `rk3588`.
# - The option `method` is the toolkit's `quantized_algorithm`, by default `normal`. `tune` tries `kl_divergence`.
# - The option `nodes: {PATTERN: {precision: fp16}}` uses hybrid quantisation. Whatever is fused with a node is raised
#   with it, and the added conversions count among `npu_ops`.
#
# `profile` shows the cosines of `accuracy_analysis` for one sample. On a board it times the layers with
# `RKNN_FLAG_COLLECT_PERF_MASK`, which slows them.
kind: backend
name: rknn
description: The NPU of Rockchip's RK3588.
precisions: [int8, fp16]
calibrated: [int8]
toolchain: rknn
accepts: {static_shapes: true, standard_operators: true, max_inputs: 1, max_batch: 1, input_types: [float32], one_file: true}
needs: {runtime: ">=2.5"}
expect: [npu_ops >= 1]
budget: 1000
options: {target: rk3588, method: normal, nodes: {}}
tuning:
  # `mmse` is left out, since it calibrates many times more slowly.
  calibration: [{method: kl_divergence}]
  node_precisions: [fp16]
params:
  # A mask: 1, 2 or 4 for one core, 3 for two, 7 for all three.
  cores: "{{ matrix.cores | default(1) }}"
  runs: 100
inputs: {tools: model-tools, scripts: ./files/rknn}
env: {PYTHONPATH: "{{ inputs.tools }}"}
convert:
  templates: &network {network.json: ./files/tools/network.json.j2}
  run: >-
    python3 {{ inputs.scripts }}/build.py convert {{ inputs.model }} {{ model.input | tojson }} {{ out }}
    --target {{ options.target }} --method {{ options.method }}
    {{ ['--calibration', inputs.calibration] if inputs.calibration is defined }}
  parse: rknn-toolkit2
  reproducible: false
simulate:
  run: >-
    python3 {{ inputs.scripts }}/build.py simulate {{ inputs.model }} {{ model.input | tojson }} {{ out }}
    --target {{ options.target }} --method {{ options.method }} --converted {{ inputs.converted }} --samples {{ inputs.samples }}
    {{ ['--calibration', inputs.calibration] if inputs.calibration is defined }}
analyse:
  templates: *network
  run: >-
    python3 {{ inputs.scripts }}/build.py analyse {{ inputs.model }} {{ model.input | tojson }} {{ out }}
    --target {{ options.target }} --method {{ options.method }} --converted {{ inputs.converted }} --samples {{ inputs.samples }}
    {{ ['--calibration', inputs.calibration] if inputs.calibration is defined }}
# An image's normalisation is in the converted model.
pack:
  toolchain: onnxruntime
  run: >-
    python {{ inputs.tools }}/pack.py {{ inputs.samples }} {{ out }} --for-runner
    --as {{ 'normalised' if model.input.color == 'none' else 'uint8' }}
time:
  inputs: &runner {runner: "rknn-runner[arch={{ board.machine }}]"}
  env: &found {RUNNER: "{{ inputs.runner }}", LIBRARY: "{{ board.params.npu_library | default('') }}"}
  params: &flags
    order: "outputs={{ model.outputs | map(attribute='name') | join('\n') }}"
  run: >-
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.rknn {{ inputs.samples }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }} --set cores={{ params.cores }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: rknn-runner
  warmup: 5
infer:
  inputs: *runner
  env: *found
  params: *flags
  run: >-
    sh {{ inputs.tools }}/runner.sh infer {{ inputs.converted }}/model.rknn {{ inputs.samples }} {{ out }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }} --set cores={{ params.cores }}
  parse: model-runner-failure
trace:
  inputs: *runner
  env: *found
  params: *flags
  run: >-
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.rknn {{ inputs.samples }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }} --set cores={{ params.cores }} --set trace={{ out }}/runs.txt --runs 25 --warmup 0
  parse: model-runner-failure
read_trace:
  templates: *network
  run: python3 {{ inputs.scripts }}/read_trace.py {{ inputs.trace }} {{ inputs.converted }} {{ out }}
  parse: model-runner-failure
check:
  inputs: *runner
  env: *found
  run: sh {{ inputs.tools }}/runner.sh check ${LIBRARY:+--library "$LIBRARY"}
  parse: model-runner-failure
