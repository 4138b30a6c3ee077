# shellcheck shell=sh
# Finds what a script has left running, in a container or on a board. It needs no program, but uses `sleep`, and
# `cat` for a TAG.

# find_leftover SESSION FIRST [TAG]: sets `leftover` to the name of a process in that session whose id is above FIRST.
# With a TAG, a process's environment decides instead, unless it is empty, as it is while a program is being started.
# A bare `sleep` does not count: it is what a stopped loop or timer leaves, and it writes nothing.
find_leftover() {
    leftover='' session=$1 first=$2 tag=${3-}
    for file in /proc/[0-9]*/stat; do
        { read -r stat <"$file"; } 2>/dev/null || continue
        name=${stat#*\(}
        name=${name%\)*}
        # shellcheck disable=SC2086
        set -- ${stat##*\)}
        if [ "$1" = Z ] || [ "$4" != "$session" ] || [ "$name" = sleep ]; then continue; fi
        environment=''
        [ -z "$tag" ] || { environment=$(cat "${file%stat}environ"); } 2>/dev/null || :
        case $environment in
        '') [ "${stat%% *}" -le "$first" ] || leftover=$name ;;
        *"$tag"*) leftover=$name ;;
        esac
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
