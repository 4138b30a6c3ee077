# Gives `subgraphs`, `min_cosine`, `output_cosine`, `macs` and `est_cycles`.
kind: parser
name: pulsar2
description: "`pulsar2 build`: subgraphs, and cosines from its precision table"
extends: crash
result: 'QuantAxModel macs: *([\d,]+)'
metrics:
  subgraphs: {regex: 'subgraph (\[\d+\], group: \d+), type: GraphType\.NPU', take: distinct, when: 'type: GraphType\.', better: lower}
  min_cosine: &cosine {regex: '│ +(-?\d\.\d+) +│ +\S+ +│$', after: 'Quant Precision Table', take: min, optional: true, better: higher}
  output_cosine: {<<: *cosine, take: last}
  macs: {regex: 'QuantAxModel macs: *([\d,]+)', thousands: true, take: first, optional: true}
  est_cycles: {regex: 'max_cycle = *([\d,]+)', thousands: true, take: sum, optional: true, better: lower}
failures:
  Pulsar2 could not compile the model: 'yamain\.common\.error\.CodeException: '
  an entry of `nodes` cannot be applied: '^error: .*the node `.*'
---
kind: parser
name: ax-run-model
description: "`ax_run_model`, on an Axera chip's own Linux"
extends: crash
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference}
  mean_ms: {regex: '\bavg = *([\d.]+) *ms', statistic: mean, companion: true}
  min_ms: {regex: '\bmin = *([\d.]+) *ms', statistic: min}
  max_ms: {regex: '\bmax = *([\d.]+) *ms', statistic: max}
facts:
  npu_mode: '^ *type: (.+)'
  compiler: 'pulsar2 ver: (.+)'
  runtime: '(?:engine|axclrt) ver: (.+)'
failures:
  the runtime reported an error: '^ *\[ERROR\]|(?:AX_ENGINE_|axclrtEngine)\w+ failed'
---
kind: parser
name: axcl-run-model
description: "`axcl_run_model`, for an Axera card; the time leaves out the copies over PCIe"
extends: ax-run-model
metrics:
  p50_ms: {regex: '\bmedian = *([\d.]+) *ms', statistic: median, optional: true, companion: true}
  p90_ms: {regex: '\b90% = *([\d.]+) *ms', statistic: p90, optional: true}
  p95_ms: {regex: '\b95% = *([\d.]+) *ms', statistic: p95, optional: true}
  p99_ms: {regex: '\b99% = *([\d.]+) *ms', statistic: p99, optional: true}
---
kind: parser
name: ax-samples
description: Axera's demo programs
extends: crash
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference}
  mean_ms: {regex: 'avg time +([\d.]+) *ms', statistic: mean, companion: true}
  min_ms: {regex: 'min_time +([\d.]+) *ms', statistic: min}
  max_ms: {regex: 'max_time +([\d.]+) *ms', statistic: max}
  postprocess_ms: {regex: '(?:post process|topk) cost time: *([\d.]+) *ms', scope: postprocessing, optional: true, companion: true}
failures:
  the runtime reported an error: '^ *\[ERROR\]|(?:AX_ENGINE_|axclrtEngine)\w+ failed'
---
kind: parser
name: axcl-smi
description: "`axcl-smi`: temperature, load and memory of the busiest Axera card"
metrics:
  temp_c: {regex: '^\| +\S+ +(-?\d+)C ', take: max}
  npu_util_pct: {regex: '\| *\d+% +(\d+)% \|', take: max}
  npu_memory_mib: {regex: '% \| +(\d+) MiB /', take: max, optional: true}
facts:
  driver: 'Driver +(\S+)'
