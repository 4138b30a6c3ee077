# shellcheck shell=sh

# Sets `python` to one of the board's that fits the packages in $RUNTIME, which need its `version` and `machine`.
find_python() {
    read -r version machine <"$RUNTIME/needs"
    [ "$(uname -m)" = "$machine" ] || return 1
    for python in "python$version" python3 python; do
        "$python" -SE -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null && return
    done
    return 1
}
