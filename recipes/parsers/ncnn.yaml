kind: parser
name: ncnn
description: Failures of the ncnn library, which its programs often survive with exit status 0
extends: crash
failures:
  ncnn could not open the model: 'fopen .* failed'
  ncnn could not load the model: 'parse magic failed|network graph not ready|param is too old|load_(?:model|param) .*failed'
  ncnn lacks a layer that the model needs: 'layer .* not exists or registered'
  the inputs or outputs do not fit the model: 'find_blob_index_by_name .* failed|input \d+ tensors while model has \d+ inputs'
  the GPU failed, or Vulkan lost it: '\bvk(?:Queue|Wait|Allocate|Begin|End|Reset|Map|Flush|Invalidate|Bind|Create(?:[^I]|Im))\w* failed'
---
# `latency_ms` is the mean, with dummy weights. It fails if a Vulkan call failed, or if a GPU was asked for and is
# missing or is llvmpipe or SwiftShader.
kind: parser
name: benchncnn
description: "`benchncnn`: a row for each model, and the metrics too if there is only one"
extends: ncnn
rows: '^ *(?<model>\S.*?) +min = +(?<min_ms>[\d.]+) +max = +(?<max_ms>[\d.]+) +avg = +(?<mean_ms>[\d.]+) *$'
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference with dummy weights}
  mean_ms: {regex: ' avg = *([\d.]+)', take: only, statistic: mean, companion: true}
  min_ms: {regex: ' min = *([\d.]+)', take: only, statistic: min}
  max_ms: {regex: ' max = *([\d.]+)', take: only, statistic: max}
facts:
  threads: '^num_threads = (\d+)'
failures:
  # A run on the CPU has `gpu_device = -1`, and needs no Vulkan.
  Vulkan found no GPU: '(?:vk(?:CreateInstance|EnumeratePhysicalDevices) failed|no vulkan device|load vulkan driver failed)(?s:.*)^gpu_device = \d|^gpu_device = \d(?s:.*)no vulkan device'
  the Vulkan device is a program that runs on the CPU: '^\[0 (?:llvmpipe|SwiftShader)(?s:.*)^gpu_device = 0$|^\[1 (?:llvmpipe|SwiftShader)(?s:.*)^gpu_device = 1$'
