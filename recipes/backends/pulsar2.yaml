kind: source
name: pulsar2-archive
supplied:
  file: ax_pulsar2_5.2.tar.gz
  from: the Hugging Face repository AXERA-TECH/Pulsar2
---
kind: toolchain
name: pulsar2
description: Axera's compiler and simulator, from its Docker archive.
# The image's profile sets up its PATH.
container: {archive: pulsar2-archive, login: true}
---
# Simulates up to 100 samples. `latency_ms` is `axclrtEngineExecute` on the first card, for `runs` (100) runs. Pulsar2
# reports `subgraphs` but no count of operators, and `profile` shows its cosines but no times.
#
# - The option `cores` is 1 to 3 (default), and is fixed when compiling.
# - The option `method` is `MinMax` (default), `Percentile`, `MSE` or `KL`. `tune` tries `MSE` and `Percentile`.
# - The option `target` is Pulsar2's `--target_hardware`. The default, `AX650`, also serves the AX8850.
# - In the option `nodes`, `precision: int16` is U16, which leaves weights 8 bits wide. `type` passes any `data_type` of
#   Pulsar2's unchecked, such as `S16`.
kind: backend
name: pulsar2
description: The NPU of an Axera AX650 or AX8850 card, through AXCL. Times leave out the copies over PCIe.
precisions: [int8]
calibrated: [int8]
toolchain: pulsar2
accepts: {static_shapes: true, standard_operators: true, max_inputs: 1, max_batch: 1, input_types: [float32], one_file: true}
expect: [subgraphs >= 1]
budget: 100
options: {target: AX650, cores: 3, method: MinMax, nodes: {}}
tuning:
  calibration: [{method: MSE}, {method: Percentile}]
  # Pulsar2 has FP32 for only a few operators, and not for Conv.
  node_precisions: [int16]
  node_keys: [type]
params: {runs: 100}
inputs: {tools: model-tools, scripts: ./files/pulsar2}
env: {PYTHONPATH: "{{ inputs.tools }}"}
convert:
  templates: &templates {network.json: ./files/tools/network.json.j2}
  run: |
    python3 {{ inputs.scripts }}/configure.py {{ inputs.model }} {{ inputs.calibration }} {{ options.method }} {{ options.cores }} {{ out }}
    # On a narrow console its tables lose text.
    COLUMNS=400 pulsar2 build --target_hardware {{ options.target }} --input model.onnx --config config.json --output_dir work --output_name model.axmodel
    cp work/model.axmodel config.json {{ out }}
    python3 {{ inputs.scripts }}/listing.py {{ out }}
  outputs: [model.axmodel, config.json, outputs, precision.txt]
  parse: pulsar2
analyse:
  templates: *templates
  run: python3 {{ inputs.scripts }}/analyse.py {{ inputs.converted }}/precision.txt {{ out }}
pack:
  toolchain: onnxruntime
  run: >-
    python {{ inputs.tools }}/pack.py {{ inputs.samples }} {{ out }} --for-runner
    {{ ['--as', 'normalised'] if model.input.color == 'none' else ['--as', 'uint8', '--layout', 'nhwc'] }}
simulate:
  run: |
    python3 {{ inputs.scripts }}/pack_axera.py {{ inputs.samples }} samples
    mkdir results
    pulsar2 run --model {{ inputs.converted }}/model.axmodel --input_dir samples --output_dir results --list samples/list.txt
    sh {{ inputs.scripts }}/join.sh samples/list.txt {{ inputs.converted }}/outputs results {{ out }}
time:
  inputs: &runner {runner: "axcl-runner[arch={{ board.machine }}]"}
  env: &found {RUNNER: "{{ inputs.runner }}", LIBRARY: "{{ board.params.npu_library | default('') }}"}
  params: &flags
    order: "outputs={{ model.outputs | map(attribute='name') | join('\n') }}"
  run: >-
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.axmodel {{ inputs.samples }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }} --runs {{ params.runs }} --warmup {{ warmup }} --outputs {{ inputs.outputs }}
  parse: model-runner
  warmup: 10
infer:
  inputs: *runner
  env: *found
  params: *flags
  run: >-
    sh {{ inputs.tools }}/runner.sh infer {{ inputs.converted }}/model.axmodel {{ inputs.samples }} {{ out }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.order }}
  parse: model-runner-failure
check:
  inputs: *runner
  env: *found
  run: sh {{ inputs.tools }}/runner.sh check ${LIBRARY:+--library "$LIBRARY"}
  parse: model-runner-failure
---
kind: step
name: axcl-driver
description: Installs AXCL on the Raspberry Pi. The package builds its modules for the running kernel, so repeat it after an update.
board: m4c-hat
inputs: {package: "axcl-host:axcl_host_aarch64.deb"}
env: {DEBIAN_FRONTEND: noninteractive}
cache: false
run: |
  apt-get update
  apt-get install -y gcc make patch "linux-headers-$(uname -r)"
  apt-get install -y --reinstall {{ inputs.package }} || { cat /var/log/axclhost-install.log; exit 1; }
  /usr/bin/axcl/axcl-smi > {{ out }}/axcl-smi.txt
outputs: [axcl-smi.txt]
