#!/bin/sh
# Starts Python on a board: $PYTHON with its own packages, or else one that fits the packages in $RUNTIME.
[ -z "${PYTHON:-}" ] || exec "$PYTHON" -B "$@"
read -r version machine <"$RUNTIME/needs"
if [ "$(uname -m)" = "$machine" ]; then
    for name in "python$version" python3 python; do
        if "$name" -SE -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null; then
            PYTHONPATH="$RUNTIME/packages:$PYTHONPATH" exec "$name" -BS "$@"
        fi
    done
fi
echo "error: the runtime that was sent needs Python $version on $machine, and this board is $(uname -m) with" \
    "$(python3 -V 2>/dev/null || echo no Python). Install the runtime there," \
    "and give the board's type \`params: {python: python3}\`" >&2
exit 1
