# Gives `npu_ops`, `cpu_ops`, `subgraphs`, `min_cosine`, `output_cosine`, `est_ms` and the fact `cpu_op_names`.
kind: parser
name: hb-mapper
description: "`hb_mapper checker` and `makertbin`: placement, cosines and the BPU time that it estimates"
extends: crash
result: '^ *onnx_model: (\S+)'
metrics:
  # Only the last node table counts, where the console and the log file both have it.
  npu_ops:
    regex: '^\S.* BPU +(?:id\(\d+\)|--) +\S'
    take: count
    after: &table '^Node +ON +Subgraph|\A'
    when: &placed '^\S.* [BC]PU +(?:id\(\d+\)|--) +\S'
  cpu_ops: {regex: '^\S.* CPU +(?:id\(\d+\)|--) +\S', take: count, after: *table, when: *placed, better: lower}
  subgraphs: {regex: ' BPU +id\((\d+)\) ', take: distinct, after: *table, when: *placed, better: lower}
  min_cosine: {regex: ' [BC]PU +(?:id\(\d+\)|--) +\S+ +(-?\d\.\d+) ', take: min, optional: true, better: higher}
  output_cosine:
    regex: '^\S.*? +(-?\d\.\d+)(?: +[\d.e+-]+){3} *$'
    after: 'Cosine Similarity +L1 Distance'
    take: min
    optional: true
    better: higher
  # One line for each subgraph. Operators on the CPU and the copies to them are left out.
  est_ms: {regex: 'FPS=[\d.]+, latency = *([\d.]+) *us', after: 'Start to compile the model|\A', unit: us, take: sum, optional: true, companion: true}
names:
  cpu_op_names: '^(\S.*?) +CPU +(?:id\(\d+\)|--) +(\S+)'
facts:
  compiler: 'hb_mapper version +:? ?(\d\S*)'
failures:
  hb_mapper could not convert the model: 'ERROR-OCCUR-DURING.*(?:\nerror message:.*)?'
  an entry of `nodes` cannot be applied: '^error: .*the node `.*'
---
# `latency_ms` is the mean. It also gives `min_ms`, `max_ms`, `fps` and `load_ms`.
kind: parser
name: hrt-model-exec
description: "`hrt_model_exec perf` and `infer`; with several threads the time includes waiting for the BPU"
extends: crash
result: 'Average +latency +is|^-+Frame 0 begin'
metrics:
  latency_ms: {same_as: mean_ms, statistic: mean, scope: inference}
  mean_ms: {regex: '(?:Average +latency +is|^Infer time): *([\d.]+) *ms', take: mean, statistic: mean, companion: true}
  min_ms: {regex: 'thread min latency: *([\d.]+) *ms', take: min, statistic: min, optional: true}
  max_ms: {regex: 'thread max latency: *([\d.]+) *ms', take: max, statistic: max, optional: true}
  fps: {regex: 'Frame +rate +is: *([\d.]+) *FPS', statistic: mean, optional: true}
  load_ms: {regex: 'Load model to DDR cost +([\d.]+) *ms', statistic: first, scope: loading, optional: true}
facts:
  runtime: 'Runtime version = (.+)'
  threads: 'Thread number is: (\d+)'
failures:
  # Good runs print other errors, such as `keros_authentication failed`.
  the runtime reported an error: 'hbDNN\w+ failed|(?i:load model failed)'
---
kind: parser
name: hrut-somstatus
description: "`hrut_somstatus`: temperature and BPU load of an RDK board"
metrics:
  temp_c: {regex: ': *(-?[\d.]+) *\(C\)', take: max}
  # The X3 and the X5 print three clocks before the load, and the S100 none.
  npu_util_pct: {regex: '\bbpu\d+:(?:(?:[ \t]+\d+){3})?[ \t]+(\d+)[ \t]*$', take: max, optional: true}
