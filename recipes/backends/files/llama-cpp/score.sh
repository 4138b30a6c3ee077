#!/bin/sh
# score.sh MODEL FLOAT THREADS: scores a GGUF file with llama-perplexity, on what the backend `float-gguf` left in FLOAT.
set -eu
# shellcheck source=recipes/backends/files/llama-cpp/programs.sh
. "$(dirname "$0")/programs.sh"
model=$1
float=$2
threads=$3
need_count threads "$threads"

read -r passages tokens <"$float/passages"
if [ -e "$float/logits" ]; then
    set -- --kl-divergence --kl-divergence-base "$float/logits"
else
    echo "reference note: the file is already quantised, so there is no unquantised model to compare it with," \
        "and only its perplexity is scored; give an f16 file for kl_divergence and top_token_agreement"
    set -- -f "$float/text.txt" --chunks "$passages"
fi
# As in time.sh, flash attention is off.
LLAMA_ARG_FLASH_ATTN=0 llama-perplexity -m "$model" -t "$threads" -c "$tokens" -b "$tokens" "$@" >score.log 2>&1 ||
    fail_with_log "llama-perplexity ended with status $?" score.log
cat score.log
if grep -q -w avx2 /proc/cpuinfo && grep 'system_info:' score.log | grep -q -v 'AVX2 = 1'; then
    echo "build note: this llama.cpp is built without the processor's AVX2, so it is slower than one built on the" \
        "board; name the folder of such a build as the board type's \`params: {llama_cpp: FOLDER}\`"
fi
