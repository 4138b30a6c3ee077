#!/bin/sh
# runner.sh ARGUMENT... [--outputs OUTPUTS_JSON]: starts the native runner in the folder $RUNNER on a board.
#
# $LIBC may be a folder with a C and a C++ library, for a board on whose own the runtime does not load. With `--outputs`,
# `time` goes on to time whole passes if the board has a Python: one that fits the packages in $RUNTIME,
# or one with NumPy.
set -eu
tools=${0%/*}
# shellcheck source=recipes/backends/files/tools/find_python.sh
. "$tools/find_python.sh"

fail() {
    echo "error: $*" >&2
    exit 1
}

outputs='' library='' previous=''
for word; do
    shift
    [ "$previous" != --library ] || library=$word
    if [ "$previous" = --outputs ]; then outputs=$word; elif [ "$word" != --outputs ]; then set -- "$@" "$word"; fi
    previous=$word
done

on_own_libc() { "$RUNNER/runner" "$@"; }

on_sent_libc() {
    for loader in "$LIBC"/ld-linux*; do
        "$loader" --library-path "$LIBC${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$RUNNER/runner" "$@"
    done
}

# explain STATUS OUTPUT: says what keeps the runner from starting, where the runner itself cannot.
explain() {
    read -r built_for <"$RUNNER/arch"
    machine=$(uname -m)
    case $machine:$built_for in
    "$built_for:$built_for" | armv8l:armv7l) ;;
    *) fail "the runner was built for $built_for, and this board is $machine; give the board a type with \`arch: $machine\`" ;;
    esac
    [ "$1" -le 128 ] || fail "the runtime's library crashes as it loads, with signal $(($1 - 128)); is it for this processor? $2"
    case $2 in
    *libstdc++* | *libgcc_s* | *GLIBC*) cause="${2#*error: }" ;;
    *'error: '*) fail "${2#*error: }" ;;
    *) cause="the runner does not start, as on a board without glibc for $built_for: $2" ;;
    esac
    # Only a backend that can send one sets this, to nothing if it has not.
    [ "${LIBC-none}" = '' ] || fail "$cause"
    fail "$cause. To send a C and C++ library along, give the board's type \`params: {send_libc: true}\`"
}

start=on_own_libc
status=0
said=$(on_own_libc check ${library:+--library "$library"} 2>&1) || status=$?
if [ "$status" != 0 ]; then
    [ -n "${LIBC:-}" ] || explain "$status" "$said"
    case $LIBC in *:*) fail "a C library cannot be sent to a \`workdir\` that has a colon in its path" ;; esac
    said=$(on_sent_libc check ${library:+--library "$library"} 2>&1) || explain $? "$said"
    start=on_sent_libc
    echo "libc: sent with the runner"
fi

python_flags=-B
if [ -z "$outputs" ]; then
    "$start" "$@"
    exit
elif [ -f "${RUNTIME:-}/needs" ] && find_python; then
    python_flags=-BS
    export PYTHONPATH="$RUNTIME/packages"
elif python3 -B -c 'import sys, numpy; sys.exit(sys.version_info < (3, 8))' >/dev/null 2>&1; then
    python=python3
else
    "$start" "$@"
    echo "frame: none: the board has no Python with NumPy"
    exit
fi
rm -rf one-run
mkdir one-run
"$start" "$@" one-run
OPENBLAS_NUM_THREADS=1 "$python" "$python_flags" "$tools/passes.py" "$3" one-run "$outputs"
