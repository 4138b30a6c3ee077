# shellcheck shell=sh
# Sourced by the scripts that run on a board. Puts llama.cpp's programs first on PATH: the board's own in $LLAMA_CPP, or
# those that were sent in $RUNTIME. With neither, they are the toolchain's.

fail() {
    echo "error: $*" >&2
    exit 1
}

# need_count NAME VALUE: llama.cpp would read `32,64` as a list and `1.5` as 1.
need_count() {
    case $2 in
    '' | 0* | *[!0-9]*) fail "\`$1\` is a whole number from 1, and not \`$2\`" ;;
    esac
}

# llama.cpp's last words, which are its reason for stopping.
fail_with_log() {
    tail -n 20 "$2" >&2
    fail "$1: $(grep -i -E 'error|failed|illegal|killed' "$2" | head -n 1 | grep . || tail -n 1 "$2")"
}

use_own="Build llama.cpp there, and give the board's type \`params: {llama_cpp: FOLDER}\` with the folder of its programs"
if [ -n "${LLAMA_CPP:-}" ]; then
    for program in llama-bench llama-perplexity; do
        [ -x "$LLAMA_CPP/$program" ] || fail "the board's \`llama_cpp\` is $LLAMA_CPP, which has no $program"
    done
    PATH=$LLAMA_CPP:$PATH
elif [ -n "${RUNTIME:-}" ]; then
    read -r machine <"$RUNTIME/machine"
    [ "$(uname -m)" = "$machine" ] || fail "the llama.cpp that was sent is for $machine, and this board is $(uname -m). $use_own"
    export GGML_DISABLE_VULKAN=1
    refusal=$("$RUNTIME/bin/llama-bench" --help 2>&1 >/dev/null) ||
        fail "the llama.cpp that was sent needs glibc, and does not start on this board. $use_own. It said: $refusal"
    PATH=$RUNTIME/bin:$PATH
fi
