kind: backend
name: hailo
description: HailoRT 4's `hailortcli benchmark`, on the model's `files.hef`.
precisions: [as-given]
takes: hef
timing_only: true
# HailoRT 5 prints no latency.
needs: {runtime: "4"}
params: {seconds: 5}
convert:
  run: cp {{ inputs.model }} {{ out }}/model.hef
time:
  run: hailortcli benchmark {{ inputs.converted }}/model.hef --time-to-run {{ params.seconds }} --batch-size 1
  parse: hailortcli
