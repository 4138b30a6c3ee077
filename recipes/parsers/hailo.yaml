kind: parser
name: hailortcli
description: "`hailortcli benchmark`: its summary; HailoRT 5 gives no latency"
extends: crash
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference, optional: true}
  mean_ms: {regex: '^Latency +\(hw\) += ([\d.]+) ms', statistic: mean, optional: true}
  fps: {regex: '^FPS +\(hw_only\) += ([\d.]+)|^[^|\n]+: FPS: ([\d.]+)', take: last, statistic: mean}
  streaming_fps: {regex: '^ +\(streaming\) += ([\d.]+)', statistic: mean, optional: true}
  power_w: {regex: '^Power in streaming mode \(average\) += ([\d.]+) W', statistic: mean, optional: true}
failures:
  HailoRT reported an error: '\[HailoRT(?: CLI)?\] \[(?:error|critical)\]'
