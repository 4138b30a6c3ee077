# - `latency_ms` is a frame's time on the chip at a batch of 1, for `runs` frames. HailoRT cannot measure it for a HEF
#   with several inputs or with NMS on the chip, so such a cell fails.
# - `with_copies_ms` adds writing the frame, reading the outputs as floats, and any postprocessing in HailoRT.
# - `fps`, `streaming_fps`, `mean_ms` and `power_w` come from `hailortcli benchmark`. The parameter `seconds` (5) is the
#   length of each of its three measurements, and 0 skips them.
#
# State `input` for the ONNX model. The runner detects whether the HEF takes pixels or normalised values, and records
# that as the fact `hef_input`. Outputs are paired by size, so those of one shape must be in the ONNX model's order. A
# HEF that takes NV12 or another image size cannot be scored.
#
# To only time every model, write `{kind: backend, name: hailo, extends: hailo, timing_only: true}`. For a HailoRT 4
# after 4.23, supply its headers and extend the backend with `needs: {runtime: "4"}`. The Hailo-10H needs HailoRT 5, for
# which there is only the parser `hailortcli`.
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
