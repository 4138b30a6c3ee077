#!/bin/sh
# time.sh MODEL THREADS PROMPT_TOKENS GENERATED_TOKENS RUNS: times a GGUF file with llama-bench.
set -eu
# shellcheck source=recipes/backends/files/llama-cpp/programs.sh
. "$(dirname "$0")/programs.sh"
need_count threads "$2"
need_count prompt_tokens "$3"
need_count generated_tokens "$4"
need_count runs "$5"

rm -f model.gguf results pause
# llama-bench splits a path at its commas.
ln -s "$1" model.gguf
mkfifo results pause
# A process's peak memory can be read only while it lives. So its second model is a pipe, at which it waits.
# Generation comes first, because llama.cpp counts the first batch as part of loading, and there that is one token.
llama-bench -m model.gguf -m pause -t "$2" -p 0 -n "$4" -pg "$3,0" -r "$5" -fa 0 -o jsonl -v >results 2>bench.log &
bench=$!
trap '{ kill "$bench" && wait "$bench"; } 2>/dev/null || :' EXIT
exec 3<results
if ! read -r decode <&3 || ! read -r prefill <&3; then
    status=0
    wait "$bench" || status=$?
    fail_with_log "llama-bench ended with status $status" bench.log
fi
printf '%s\n' "$decode" "$prefill"
grep VmHWM "/proc/$bench/status"
grep 'load time' bench.log | head -n 1
