#!/bin/sh
# Starts Python on a board: $PYTHON with its own packages, or else one that fits the packages in $RUNTIME.
# shellcheck source=recipes/backends/files/tools/find_python.sh
. "${0%/*}/find_python.sh"
if [ -n "${PYTHON:-}" ]; then
    "$PYTHON" -V >/dev/null 2>&1 && exec "$PYTHON" -B "$@"
    echo "error: the board has no \`$PYTHON\`, which its type's \`params\` name" >&2
    exit 1
fi
find_python && PYTHONPATH="$RUNTIME/packages:$PYTHONPATH" exec "$python" -BS "$@"
echo "error: the runtime that was sent needs Python $version on $machine, and this board is $(uname -m) with" \
    "$(python3 -V 2>/dev/null || echo no Python). Install the runtime there," \
    "and give the board's type \`params: {python: python3}\`" >&2
exit 1
