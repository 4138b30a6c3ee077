# shellcheck shell=sh
# Finds what a script has left running, in a container or on a board. It needs no program, but uses `sleep`.

# find_leftover SESSION TEST: sets `leftover` to the name of a process in that session for whose id TEST succeeds.
# A bare `sleep` does not count: it is what a stopped loop or timer leaves, and it writes nothing.
find_leftover() {
    leftover='' session=$1 is_of_script=$2
    for file in /proc/[0-9]*/stat; do
        { read -r stat <"$file"; } 2>/dev/null || continue
        name=${stat#*\(}
        name=${name%\)*}
        # shellcheck disable=SC2086
        set -- ${stat##*\)}
        if [ "$1" = Z ] || [ "$4" != "$session" ] || [ "$name" = sleep ]; then continue; fi
        if "$is_of_script" "${stat%% *}"; then leftover=$name; fi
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
