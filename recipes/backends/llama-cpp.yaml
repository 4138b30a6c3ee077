kind: toolchain
name: llama-cpp
description: conda-forge's llama.cpp for the CPU, and what sends it to a board.
conda: {packages: ["llama.cpp=9222=cpu*", "libopenblas=*=openmp*", patchelf, python=3.11, pip]}
python: {packages: [gguf]}
env: {GGML_DISABLE_VULKAN: "1", LLAMA_PREFIX: "{{ conda_prefix }}"}
---
kind: step
name: llama-cpp-runtime
description: llama-bench and llama-perplexity with their libraries, as a folder to send to a board.
toolchain: llama-cpp
inputs: {script: ./files/llama-cpp/bundle.sh}
run: sh {{ inputs.script }} "$LLAMA_PREFIX" {{ out }}
---
kind: backend
name: float-gguf
description: Prepares a text, and runs the unquantised GGUF model that every quantisation is scored against.
precisions: [fp32]
takes: gguf
toolchain: llama-cpp
inputs: {scripts: ./files/float-gguf}
# Perplexity needs no reference, so it also fails a file that was ruined before it came here.
expect: ["kl_divergence <= 0.5", "top_token_agreement >= 0.6", "perplexity <= 200", "quantised_pct >= 50"]
prepare:
  run: python {{ inputs.scripts }}/prepare_text.py {{ dataset | tojson }} {{ out }} {{ inputs.dataset | default([]) }}
  parse: {failures: {the text was refused: '^error: '}}
simulate:
  run: >-
    python {{ inputs.scripts }}/logits.py {{ inputs.model }} {{ inputs.samples }} {{ out }}
    {{ [] if model.precision in ['f32', 'f16', 'bf16'] else '--quantised' }}
  parse: {failures: {the model was not scored: '^error: '}}
---
# Needs x86-64 and 1.2 GB of disk on this machine. A file in `f32`, `f16` or `bf16` can become any of those, or `q8_0`,
# `q6_k`, `q5_k_m`, `q5_k_s`, `q5_1`, `q5_0`, `q4_k_m`, `q4_k_s`, `q4_1`, `q4_0`, `iq4_nl`, `iq4_xs`, `q3_k_l`,
# `q3_k_m`, `q3_k_s` or `q2_k`. llama.cpp falls back to other types for some tensors, so `bits_per_weight` and the fact
# `weight_types` say what the file really holds. A model that also has `onnx` or its own `score` is `unsupported`.
#
# - `threads` (1), `prompt_tokens` (64) and `generated_tokens` (16) are axes or parameters. The parameter `runs` (1)
#   repeats each test of `llama-bench`.
# - `latency_ms` and `decode_tps` describe one generated token, from an empty context.
# - `ttft_ms` and `prefill_tps` describe the uncached prompt, without tokenising and sampling.
# - `load_ms` includes one token, and `peak_rss_mib` the mapped weights. The fact `system_info` lists the instructions
#   in use.
# - `kl_divergence` (in nats) and `top_token_agreement` compare each next-token distribution with the unquantised
#   model's. Their default gates are 0.5 and 0.6. `perplexity` must be at most 200, and `float_perplexity` is the
#   unquantised model's.
#
# `llama-perplexity` scores 127 tokens of each passage of 256, and the intervals treat those as independent. The default
# text is 1,000 words of English, written by a language model. Your own is a dataset with `format: text` and at least
# 512 tokens; `count` is then the number of passages, by default up to 8.
kind: backend
name: llama-cpp
description: llama.cpp, on the model's `files.gguf`.
portable: false
bench:
  formats: [gguf]
  send_if_same: uname -m; getconf GNU_LIBC_VERSION | cut -c1-5
  installed:
    check: test -x /usr/local/bin/llama-bench && test -x /usr/local/bin/llama-perplexity
    params: {llama_cpp: /usr/local/bin}
    help: build llama.cpp there, and install it in /usr/local
takes: gguf
as_given: true
precisions: [f16, bf16, f32, q8_0, q6_k, q5_k_m, q5_k_s, q5_1, q5_0, q4_k_m, q4_k_s, q4_1, q4_0, iq4_nl, iq4_xs, q3_k_l, q3_k_m, q3_k_s, q2_k]
accepts: {precisions: [f32, f16, bf16]}
scores_itself: true
toolchain: llama-cpp
inputs: {scripts: ./files/llama-cpp}
convert:
  run: >-
    python {{ inputs.scripts }}/convert.py {{ inputs.model }} {{ out }}/model.gguf
    {{ [] if matrix.precision == model.precision else matrix.precision }}
  outputs: [model.gguf]
  parse: llama-cpp-convert
simulate:
  run: sh {{ inputs.scripts }}/score.sh {{ inputs.converted }}/model.gguf {{ inputs.float }} 1
  parse: llama-perplexity
time:
  params:
    threads: &threads "{{ matrix.threads | default(1) }}"
    prompt_tokens: "{{ matrix.prompt_tokens | default(64) }}"
    generated_tokens: "{{ matrix.generated_tokens | default(16) }}"
    runs: 1
  inputs: &runtime
    runtime: "{{ './files/llama-cpp' if board.params.llama_cpp is defined else 'llama-cpp-runtime' }}"
  env: &programs
    LLAMA_CPP: "{{ board.params.llama_cpp | default('') }}"
    RUNTIME: "{{ inputs.runtime }}"
  run: >-
    sh {{ inputs.scripts }}/time.sh {{ inputs.converted }}/model.gguf {{ params.threads }}
    {{ params.prompt_tokens }} {{ params.generated_tokens }} {{ params.runs }}
  parse: llama-cpp-time
infer:
  params: {threads: *threads}
  inputs: *runtime
  env: *programs
  run: sh {{ inputs.scripts }}/score.sh {{ inputs.converted }}/model.gguf {{ inputs.float }} {{ params.threads }}
  parse: llama-perplexity
---
kind: parser
name: llama-cpp-convert
extends: model-conversion
description: The catalog's script around llama-quantize
metrics:
  bits_per_weight: {regex: '^bits a weight: ([0-9.]+)'}
facts:
  weight_types: '^weight types: (.+)'
  fallback_note: '^fallback note: (.+)'
---
kind: parser
name: llama-cpp-time
extends: crash
description: The catalog's script around llama-bench, which prints one test of generation and one of a prompt as JSON.
metrics:
  latency_ms: {regex: &decode '"n_prompt": 0,.*"avg_ts": ([0-9.]+)', value: 1000 / x, statistic: mean, scope: one generated token}
  # The latency says the same, and is gated.
  decode_tps: {regex: *decode, unit: /s, statistic: mean, scope: generation from an empty context, companion: true}
  prefill_tps: {regex: '"n_gen": 0,.*"avg_ts": ([0-9.]+)', unit: /s, statistic: mean, scope: prompt}
  ttft_ms:
    regex: '"n_gen": 0,.*"avg_ns": ([0-9]+)'
    unit: ns
    statistic: mean
    scope: uncached prompt tokens to the first token's logits
    companion: true
  load_ms: {regex: 'load time = +([0-9.]+) ms', scope: loading and one token, companion: true}
  peak_rss_mib: {regex: '^VmHWM:\s+(\d+)', unit: KiB, companion: true}
  threads: {regex: '"n_threads": (\d+)', take: first, companion: true}
facts:
  llama_cpp_commit: '"build_commit": "([^"]+)"'
  llama_cpp_backends: '"backends": "([^"]+)"'
  prompt_tokens: '"n_prompt": (\d+), "n_gen": 0'
  generated_tokens: '"n_prompt": 0, "n_gen": (\d+)'
failures:
  llama.cpp failed: '^error: '
---
kind: parser
name: llama-perplexity
extends: crash
description: llama.cpp's `llama-perplexity`, with or without `--kl-divergence`
metrics:
  # Against itself a model may give -0.000001.
  kl_divergence: {regex: '^Mean +KLD: +(-?[0-9.]+)', value: '[x, 0] | max', scope: &text built-in text, optional: true}
  kl_divergence_stderr: {regex: '^Mean +KLD: +\S+ ± +([0-9.]+)', optional: true}
  top_token_agreement: {regex: '^Same top p: +([0-9.]+)', value: x / 100, scope: *text, optional: true}
  perplexity: {regex: '^Mean PPL\(Q\) +: +([0-9.]+)|Final estimate: PPL = ([0-9.]+)', scope: *text}
  perplexity_stderr: {regex: '^Mean PPL\(Q\) +: +\S+ ± +([0-9.]+)|Final estimate: PPL = \S+ \+/- ([0-9.]+)'}
  float_perplexity: {regex: '^Mean PPL\(base\) +: +([0-9.]+)', scope: *text, optional: true}
  float_perplexity_stderr: {regex: '^Mean PPL\(base\) +: +\S+ ± +([0-9.]+)', optional: true}
  # It predicts the second half of each chunk, from that half's second token.
  scored: {regex: 'over (\d+) chunks, n_ctx=(?P<tokens>\d+)', value: 'x * (tokens - 1 - tokens // 2)'}
facts:
  system_info: 'system_info: (.+?)[ |]*$'
  reference_note: '^reference note: (.+)'
  build_note: '^build note: (.+)'
failures:
  llama.cpp failed: '^error: '
  the text is too short: 'you need at least \d+ tokens'
  the model's outputs are not finite: '^Mean +(?:KLD|PPL\(Q\)) *: +-?(?:nan|inf)|^\[1\].*\]-?(?:nan|inf),|Unexpected negative standard deviation'
  # It exits 0 after each of these.
  llama-perplexity stopped early: 'kl_divergence: (?:failed|inconsistent)|does not look like a file containing log-prob|: failed to (?:eval|decode)'
