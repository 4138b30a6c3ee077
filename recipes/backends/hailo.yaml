kind: backend
name: hailo
description: The Hailo-8, through HailoRT 4, on the model's `files.hef`. It is scored if the model also has `onnx`.
precisions: [as-given]
takes: hef
times_without_reference: true
# The versions whose structures are those of the runner's headers.
needs: {runtime: ">=4.17, <4.24"}
params:
  runs: auto
  # For each of the three measurements of `hailortcli benchmark`, which gives the throughput and the power. 0 leaves it out.
  seconds: 5
inputs: {tools: model-tools}
env: {PYTHONPATH: "{{ inputs.tools }}"}
toolchain: onnxruntime
convert:
  run: cp {{ inputs.model }} {{ out }}/model.hef
# The runner normalises an image's pixels if the HEF does not.
pack:
  run: >-
    python {{ inputs.tools }}/pack.py {{ inputs.samples }} {{ out }} --for-runner --layout nhwc
    --as {{ 'normalised' if model.input.color == 'none' else 'uint8' }}
time:
  inputs: &runner {runner: "hailort-runner[arch={{ board.machine }}]"}
  env: &found {RUNNER: "{{ inputs.runner }}", LIBRARY: "{{ board.params.npu_library | default('') }}", HAILORT_LOGGER_PATH: NONE}
  params: &flags
    mean: "mean={{ model.input.mean | join(',') if model.input.color != 'none' else '' }}"
    std: "std={{ model.input.std | join(',') }}"
  run: |
    set -- ${LIBRARY:+--library "$LIBRARY"} --runs {{ params.runs }} --warmup {{ warmup }}
    {% if inputs.samples is defined %}
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.hef {{ inputs.samples }} "$@" --outputs {{ inputs.outputs }} \
      --set {{ params.mean }} --set {{ params.std }} --set layout={{ model.input.layout }} --set shapes={{ inputs.outputs }}
    {% else %}
    # One run, with no inputs.
    echo 1 0 > tensors.txt
    sh {{ inputs.tools }}/runner.sh time {{ inputs.converted }}/model.hef . "$@"
    {% endif %}
    if [ {{ params.seconds }} != 0 ]; then
      hailortcli benchmark {{ inputs.converted }}/model.hef --time-to-run {{ params.seconds }} --batch-size 1
    fi
  parse: hailort-runner
  warmup: 5
infer:
  inputs: *runner
  env: *found
  params: *flags
  run: >-
    sh {{ inputs.tools }}/runner.sh infer {{ inputs.converted }}/model.hef {{ inputs.samples }} {{ out }} ${LIBRARY:+--library "$LIBRARY"}
    --set {{ params.mean }} --set {{ params.std }} --set layout={{ model.input.layout }} --set shapes={{ inputs.outputs }}
  parse: model-runner-failure
check:
  inputs: *runner
  env: *found
  run: sh {{ inputs.tools }}/runner.sh check ${LIBRARY:+--library "$LIBRARY"}
  parse: model-runner-failure
