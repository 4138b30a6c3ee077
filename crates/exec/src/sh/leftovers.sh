# shellcheck shell=sh
# Finds what a script has left running, in a container or on a board. It needs no program, but uses `sleep`, and
# `grep` for a TAG.

# find_leftover SESSION FIRST [TAG]: sets `leftover` to the name of a process in that session whose id is above FIRST,
# and that has TAG in its environment. A bare `sleep` does not count: it is what a stopped loop or timer leaves, and it
# writes nothing.
find_leftover() {
    leftover='' session=$1 first=$2 tag=${3-}
    for file in /proc/[0-9]*/stat; do
        { read -r stat <"$file"; } 2>/dev/null || continue
        name=${stat#*\(}
        name=${name%\)*}
        # shellcheck disable=SC2086
        set -- ${stat##*\)}
        if [ "$1" != Z ] && [ "$4" = "$session" ] && [ "${stat%% *}" -gt "$first" ] && [ "$name" != sleep ]; then
            if [ -z "$tag" ] || grep -qs "$tag" "${file%stat}environ"; then leftover=$name; fi
        fi
    done
}

# The same, once it has had two seconds to end.
await_leftovers() {
    ticks=20
    while find_leftover "$@" && [ -n "$leftover" ] && [ "$ticks" != 0 ]; do
        ticks=$((ticks - 1))
        # A small BusyBox sleeps only whole seconds.
        sleep 0.1 2>/dev/null || usleep 100000 2>/dev/null || :
    done
}
