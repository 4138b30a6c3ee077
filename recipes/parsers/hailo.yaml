# `latency_ms` is the mean. It also gives `fps`, the `power_w` of all devices together, and on HailoRT 5 `temp_c`.
kind: parser
name: hailortcli
description: "`hailortcli benchmark`: its summary; HailoRT 5 gives a temperature, and no latency"
extends: crash
result: '^FPS +\(hw_only\)|^([^|\n]+): FPS:'
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference, optional: true}
  mean_ms: {regex: '^Latency +\(hw\) += *(\d[\d.e+-]*) *ms', statistic: mean, optional: true, companion: true}
  fps: {regex: '^FPS +\(hw_only\) += *(\d[\d.e+-]*)|^[^|\n]+: FPS: *(\d[\d.e+-]*)', take: last, statistic: mean}
  streaming_fps: {regex: '^ +\(streaming\) += *(\d[\d.e+-]*)', statistic: mean, optional: true, companion: true}
  # One line for each device.
  power_w:
    regex: '^ *Power in streaming mode \(average\) += *(\d[\d.e+-]*) *W|^ +power: mean=(\d[\d.]*)'
    take: sum
    statistic: mean
    optional: true
    companion: true
  temp_c: {regex: '^ +temperature: mean=\S+ min=\S+ max=(-?[\d.]+)', take: max, optional: true, companion: true}
  # The chip lowers its clock from the orange zone on, and says so only in HailoRT's log.
  throttled_now: {regex: 'temperature reached (?:orange|red) zone\. sensor id=(\d+)', value: x >= 0, take: any, optional: true, companion: true}
failures:
  HailoRT reported an error: '\[HailoRT(?: CLI)?\] \[(?:error|critical)\]'
---
kind: parser
name: hailort-runner
description: The native runner on HailoRT, and then perhaps the summary of `hailortcli benchmark`
extends: model-runner
metrics:
  latency_ms: {regex: '^chip: ([0-9.]+) ms', scope: inference}
  with_copies_ms: {regex: '^run: inference ([0-9.]+) ms', scope: inference with copies, companion: true}
  mean_ms: {regex: '^Latency +\(hw\) += *(\d[\d.e+-]*) *ms', statistic: mean, optional: true, companion: true}
  fps: {regex: '^FPS +\(hw_only\) += *(\d[\d.e+-]*)', statistic: mean, optional: true}
  streaming_fps: {regex: '^ +\(streaming\) += *(\d[\d.e+-]*)', statistic: mean, optional: true, companion: true}
  power_w: {regex: '^ *Power in streaming mode \(average\) += *(\d[\d.e+-]*) *W', take: sum, statistic: mean, optional: true, companion: true}
  throttled_now: {regex: 'temperature reached (?:orange|red) zone\. sensor id=(\d+)', value: x >= 0, take: any, optional: true, companion: true}
facts:
  hef_input: '^HEF input: (.+)'
failures:
  HailoRT cannot time this HEF on the chip: 'HW Latency measurement is (?:not )?supported on .*'
  HailoRT reported an error: '\[HailoRT(?: CLI)?\] \[(?:error|critical)\]'
