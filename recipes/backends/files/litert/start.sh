#!/bin/sh
# start.sh check | ACTION CONVERTED ARGUMENT...: runs a converted model on a board.
#
# The native runner gets $LIBRARY, or the library in $RUNTIME, or else looks for the board's. $PYTHON runs the board's
# own package instead. So does the package in $RUNTIME, for a file that the C API cannot take. With
# $TRACE, the runner writes each kernel's times into that folder.
set -eu
here=${0%/*}
# shellcheck source=recipes/backends/files/tools/find_python.sh
. "$TOOLS/find_python.sh"

in_python() {
    # The package has no profiler, so its trace is empty.
    [ -z "${TRACE:-}" ] || exec touch "$TRACE/events.tsv"
    exec sh "$TOOLS/python.sh" "$here/run_litert.py" "$@"
}

[ -z "${TRACE:-}" ] || set -- "$@" --set "trace=$TRACE"
if [ -n "${PYTHON:-}" ] && [ "$1" = check ]; then
    exec sh "$TOOLS/python.sh" -c 'import numpy, ai_edge_litert.interpreter; print("runtime: litert", ai_edge_litert.__version__)'
elif [ -n "${PYTHON:-}" ]; then
    in_python "$@"
elif [ -n "${LIBRARY:-}" ] || [ -z "${RUNTIME:-}" ]; then
    exec sh "$TOOLS/runner.sh" "$@" ${LIBRARY:+--library "$LIBRARY"}
elif [ -f "${2:-}/needs-python" ] && [ -f "$RUNTIME/needs" ] && find_python; then
    in_python "$@"
fi
library=$RUNTIME/libLiteRt.so
[ -f "$library" ] || library=$RUNTIME/packages/ai_edge_litert/libLiteRt.so
version=$(grep '^Version: ' "$RUNTIME/METADATA" | head -n 1)
exec sh "$TOOLS/runner.sh" "$@" --library "$library" --set "version=${version#Version: }"
