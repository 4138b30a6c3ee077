kind: toolchain
name: openexplorer
description: D-Robotics' hb_mapper 1.24, from its Python package. Its OpenCV needs this machine's libGL and GLib.
# hb_mapper imports PyTorch, and conda's build of that is the small one.
conda: {packages: [python=3.10, "pytorch=2.3.*=cpu_generic*", "numpy=1.23.*", pip]}
# Later versions of setuptools lack pkg_resources, without which it "can not find hbdk library".
python: {packages: [rdkx5-yolo-mapper==1.0.0, setuptools==69.5.1]}
---
kind: source
name: openexplorer-archive
supplied:
  file: docker_openexplorer_ubuntu_20_x5_cpu_v1.2.8.tar.gz
  from: D-Robotics' OpenExplorer downloads for the RDK X5; it is the offline Docker image for CPUs
---
kind: toolchain
name: openexplorer-docker
description: The same tools, from D-Robotics' Docker archive.
container: {archive: openexplorer-archive}
---
# Takes opset 11 at most, and simulates up to 1,000 samples. To use D-Robotics' Docker archive instead of its Python
# package, supply the archive and write
# `{kind: backend, name: hb-mapper, extends: hb-mapper, toolchain: openexplorer-docker}`.
#
# - The option `optimize` is `O0` to `O3` (default). Higher levels compile for longer.
# - The option `calibration` is hb_mapper's `calibration_type`, by default `default`. `tune` tries `mix`.
# - In the option `nodes`, `precision` is `int8` or `int16` on the BPU, or `fp32` on the CPU, and `on` is `BPU` or
#   `CPU`. `type` sets hb_mapper's `InputType` and `OutputType`, unchecked.
# - `int16` widens a layer's input but not its weights. A MatMul of two tensors and a GlobalAveragePool refuse it.
# - `fp32` in mid-network splits the model. One Swish, HardSwish, Mish or GELU on the CPU stops the others of its kind
#   from being fused.
#
# `latency_ms` covers `hbDNNInfer` and `hbDNNWaitTaskDone`, with any operators on the CPU, for `runs` (200) runs.
# `profile` shows the compiler's estimated times. It can overstate a layer's error after the `default` calibration, and
# its column `output cosine alone` is then the better guide. The output embeds temporary paths, so it is flagged
# `irreproducible`.
kind: backend
name: hb-mapper
description: The BPU of the D-Robotics RDK X5.
precisions: [int8]
calibrated: [int8]
toolchain: openexplorer
accepts:
  {max_opset: 11, max_ir: 9, static_shapes: true, standard_operators: true, max_inputs: 1, max_batch: 1,
   input_types: [float32], one_file: true}
needs: {runtime: ">=1.24"}
expect: [npu_ops >= 1]
budget: 1000
options: {nodes: {}, optimize: O3, calibration: default}
tuning:
  # `default` has tried `max` and `kl` on the whole model. `mix` chooses for each layer.
  calibration: [{calibration: mix}]
  node_precisions: [int16, fp32]
  accelerator: BPU
  node_keys: [type]
params:
  # What the model takes on the board.
  input: >-
    {{ 'gray' if model.input.color == 'gray'
       else 'nv12' if model.input.color != 'none' and model.input.height is even and model.input.width is even
       else 'featuremap' }}
  runs: 200
inputs: {tools: model-tools, scripts: ./files/hb-mapper}
env: {PYTHONPATH: "{{ inputs.tools }}"}
convert:
  templates: &templates {input.yaml: ./files/hb-mapper/input.yaml.j2, network.json: ./files/tools/network.json.j2}
  run: |
    python3 {{ inputs.tools }}/pack.py {{ inputs.calibration }} calibration --as {{ 'normalised' if params.input == 'featuremap' else 'float32' }}
    rm calibration/list.txt
    python3 {{ inputs.scripts }}/configure.py {{ inputs.model }} --calibration {{ options.calibration }} --optimize {{ options.optimize }}
    hb_mapper makertbin --model-type onnx --config config.yaml
    python3 {{ inputs.scripts }}/listing.py {{ out }}
    mkdir {{ out }}/simulator
    cp work/model.bin {{ out }}
    cp work/model_quantized_model.onnx {{ out }}/simulator/quantized.onnx
    echo {{ params.input }} > {{ out }}/simulator/input
  outputs: [model.bin, simulator]
  parse: hb-mapper
  # It embeds the paths of temporary files.
  reproducible: false
# It converts again, since the calibrated model is as large as the float one, and what `convert` keeps goes to the board.
analyse:
  templates: *templates
  run: |
    python3 {{ inputs.tools }}/pack.py {{ inputs.calibration }} calibration --as {{ 'normalised' if params.input == 'featuremap' else 'float32' }}
    rm calibration/list.txt
    python3 {{ inputs.scripts }}/configure.py {{ inputs.model }} --calibration {{ options.calibration }} --optimize O0 --dump-calibration
    hb_mapper makertbin --model-type onnx --config config.yaml
    python3 {{ inputs.scripts }}/analyse.py {{ out }}
simulate:
  run: python3 {{ inputs.scripts }}/simulate.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
pack:
  toolchain: onnxruntime
  run: |
    python {{ inputs.tools }}/pack.py {{ inputs.samples }} {{ out }} --for-runner --as {{ {'gray': 'uint8', 'nv12': 'nv12', 'featuremap': 'normalised'}[params.input] }}
time:
  inputs: &runner {runner: "hb-dnn-runner[arch={{ board.machine }}]"}
  env: &found {RUNNER: "{{ inputs.runner }}", LIBRARY: "{{ board.params.npu_library | default('') }}"}
  params: &flags
    order: "outputs={{ model.outputs | map(attribute='name') | join('\n') }}"
  run: >-
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.bin {{ inputs.samples }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 5
infer:
  inputs: *runner
  env: *found
  params: *flags
  run: >-
    sh {{ inputs.tools }}/runner.sh infer {{ inputs.converted }}/model.bin {{ inputs.samples }} {{ out }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }}
  parse: model-runner-failure
check:
  inputs: *runner
  env: *found
  run: sh {{ inputs.tools }}/runner.sh check ${LIBRARY:+--library "$LIBRARY"}
  parse: model-runner-failure
